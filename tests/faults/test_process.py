"""A fit leaves the process as it found it, and the cache of compiled code never serves stale or damaged code."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import widemargin as wm
from tests.problems import noisy
from tests.test_hostile_machines import output_of, start
from widemargin.runtime import blas, code_files


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    with threadpool_limits(3, "blas"):
        OpenBLASController.clear_controlling_thread()  # as in a process that started with three
        yield


def test_searches_and_concurrent_fits_leave_blas_as_it_was(three_threads):
    X, y = noisy(3000, 10, 3)
    for _ in range(2):
        wm.GridSearchCV(wm.LogisticRegression(), {"C": [0.1, 1], "l1_ratio": [0, 0.5]}).fit(X, y)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda model: model().fit(X, y), [wm.LinearSVC, wm.KernelRidge] * 3))
        assert blas_threads() == {3}


def test_the_thread_that_ends_last_lifts_the_limit(three_threads):
    entered, may_leave = threading.Event(), threading.Event()

    def hold():
        with blas.single_threaded():
            entered.set()
            may_leave.wait()

    with blas.single_threaded():
        (other := threading.Thread(target=hold)).start()
        entered.wait()
    while_held = blas_threads()
    may_leave.set()
    other.join()
    assert (while_held, blas_threads()) == ({1}, {3})


_AFTER_DASK = """
import os, joblib
from distributed import Client
Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50).close()
from widemargin.runtime.threads import thread_count
after = thread_count(None)
os.environ["OMP_NUM_THREADS"] = "2"
print(after == joblib.cpu_count(), thread_count(None) == min(2, after))
"""


def test_a_closed_dask_client_leaves_all_cores():
    assert output_of(start(_AFTER_DASK, OMP_NUM_THREADS="")).split() == ["True", "True"]


_HELPER = """
from widemargin.backends.cpu.simd import staged

@staged(float)
def scaled(x):
    return x * -2.0
"""
_CALLER = """
from widemargin.runtime.jit import jit
from widemargin.solvers.linear.helper import scaled

@jit
def answer(x):
    return scaled(x)
"""
_PROJECT = "from widemargin.solvers.linear.caller import answer; print(answer(1.0))"


def test_edited_source_and_damaged_cache_files_are_compiled_again(tmp_path):
    package = shutil.copytree(Path(wm.__file__).parent, tmp_path / "widemargin", ignore=lambda *_: ["__pycache__"])
    helper = package / "solvers/linear/helper.py"
    helper.write_text(_HELPER)
    helper.with_name("caller.py").write_text(_CALLER)

    def run():
        return float(output_of(start(_PROJECT, PYTHONPATH=str(tmp_path))))

    assert run() == -2
    helper.write_text(_HELPER.replace("-2.0", "-5.00"))  # in another file, where Numba itself would not look
    assert run() == -5
    (cached,) = package.rglob("*.nbc")
    whole = cached.read_bytes()
    for damaged in (b"", whole[:2000] + bytes(64) + whole[2064:]):
        cached.write_bytes(damaged)
        assert run() == -5
        assert cached.read_bytes() != damaged


def test_the_folders_that_the_stamp_leaves_out_compile_nothing():
    files = [path for name in code_files.UNCOMPILED_FOLDERS for path in (Path(wm.__file__).parent / name).rglob("*.py")]
    assert len(files) > 20
    assert not [path for path in files if "jit" in path.read_text() or "numba" in path.read_text()]
