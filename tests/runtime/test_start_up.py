"""What a new machine meets: an empty or read-only cache, workers, the notice, and no compiler where none is needed."""

import os
import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import widemargin
from tests.test_hostile_machines import output_of, start
from widemargin.runtime import clock, workers

# One small compiled function stands for a fit, as a real one takes seconds to compile.
_SETUP = """
import sys, time, numpy as np, psutil
from widemargin.backends.cpu.sparse import Csr, row_squares
from widemargin.runtime.control import Limits, Options, running

def fit(n_jobs=1, verbose=False, before=lambda control: None):
    with running("SVC", Options(), Limits(), n_jobs=n_jobs, verbose=verbose) as control:
        before(control)
        out = np.zeros(1)
        row_squares(Csr(np.array([3.0, 4.0]), np.array([0, 1]), np.array([0, 2])), out)
        assert out[0] == 25

def hits():
    return sum(row_squares.dispatcher.stats.cache_hits.values())

def children():
    return [child.pid for child in psutil.Process().children() if "filling" in " ".join(child.cmdline())]
"""
_NOTICE = "widemargin is compiling"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs file locks and terminals")


def begin(code, cache, **environment):
    return start(_SETUP + code, NUMBA_CACHE_DIR=str(cache), **environment)


def run(code, cache, **environment):
    return output_of(begin(code, cache, **environment)).strip()


def test_loading_a_model_imports_no_compiler(tmp_path):
    sample = Path(__file__).parents[1] / "formats/samples/version-2/0-SVC.bin"
    code = (
        "import sys, widemargin; widemargin.load(sys.argv[1]); widemargin.GridSearchCV; print('numba' in sys.modules)"
    )
    assert output_of(start(code, sample, NUMBA_CACHE_DIR=str(tmp_path))).strip() == "False"


def test_threads_may_all_be_the_first_to_need_the_compiler(tmp_path):
    code = """
from concurrent.futures import ThreadPoolExecutor
from widemargin.backends.cpu.lapack import on_symmetric
with ThreadPoolExecutor(4) as pool:
    calls = [pool.submit(call) for call in (fit, lambda: on_symmetric("dpotrf", np.eye(2))) * 2]
print([call.result() for call in calls])
"""
    assert run(code, tmp_path) == "[None, 0, None, 0]"


def test_the_clock_stands_still_until_the_last_pause_ends():
    with clock.paused():
        before = clock.now()
        with clock.paused():
            pass
        assert clock.now() == before


# Permissions do not stop root, so the folders are mounted read-only, in a namespace that ends with the process.
def _with_read_only(folder, code, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, str(folder), sys.executable, "-c", code]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


@pytest.mark.parametrize("place", ["beside the package", "NUMBA_CACHE_DIR"])
def test_a_read_only_cache_is_used_even_after_a_move(tmp_path, place):
    if not shutil.which("unshare") or _with_read_only(tmp_path, "").returncode:
        pytest.skip("cannot mount a folder read-only")

    def settings(root):
        chosen = {"NUMBA_CACHE_DIR": str(root / "cache")} if place == "NUMBA_CACHE_DIR" else {}
        return {"PYTHONPATH": str(root), "HOME": str(root / "home"), **chosen}

    built = tmp_path / "built"
    shutil.copytree(Path(widemargin.__file__).parent, built / "widemargin", ignore=lambda *_: ["__pycache__"])
    code = _SETUP + "fit(); from widemargin.runtime.code_files import folders; print(hits(), not folders().writable)"
    assert output_of(start(code, **settings(built))).split() == ["0", "False"]
    image = built.rename(tmp_path / "image")
    assert _with_read_only(image, code, **settings(image)).stdout.split() == ["1", "True"]
    with_a_home = settings(image) | {"HOME": str(tmp_path / "home")}
    assert _with_read_only(image, code, **with_a_home).stdout.split() == ["1", "False"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64 processors")
def test_code_is_reused_only_for_the_same_processor(tmp_path):
    named = {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": "+sse4.2"}
    another_host = """
from llvmlite import binding
binding.get_host_cpu_name = lambda: "nehalem"
binding.get_host_cpu_features = lambda: binding.FeatureMap({"sse2": True})
"""
    code = "fit(); print(hits())"
    assert run(code, tmp_path) == "0"
    assert run(another_host + code, tmp_path) == "0"
    assert run(code, tmp_path, **named) == "0"
    assert run(another_host + code, tmp_path, **named) == "1"


@posix_only
def test_a_terminal_is_told_once_and_only_if_code_is_compiled(tmp_path):
    code = """
import os
screen, terminal = os.openpty()
sys.stderr = open(terminal, "w", buffering=1)
fit()
row_squares(Csr(np.ones(1, np.float32), np.array([0]), np.array([0, 1])), np.zeros(1))
print("end", file=sys.stderr)
shown = b""
while b"end" not in shown:
    shown += os.read(screen, 1000)
print(shown.decode())
"""
    assert run(code, tmp_path).count(_NOTICE) == 1
    assert run(code, tmp_path) == "end"


def test_the_notice_has_a_line_of_its_own_above_the_bar(tmp_path):
    process = begin("fit(verbose=True, before=lambda control: control.progress.report(0.5))", tmp_path)
    lines = process.communicate(timeout=300)[1].splitlines()
    (at,) = (at for at, line in enumerate(lines) if _NOTICE in line)
    assert lines[at].startswith(_NOTICE)
    assert "50%" in "".join(lines[:at])
    assert "50%" in "".join(lines[at + 1 :])


@posix_only
def test_a_process_waits_for_code_that_another_is_compiling(tmp_path):
    slow = """
from widemargin.runtime import code_files
write = code_files.write
def write_when_awaited(name, content):
    print("compiled", flush=True)
    while not (code_files.folders().writable / "waiting").exists():
        time.sleep(0.01)
    write(name, content)
code_files.write = write_when_awaited
fit()
"""
    waiting = """
from widemargin.runtime import claims, code_files, compiling
try:
    with compiling.only_filling():
        fit()
except claims.TakenError:
    print("taken")
time.sleep = lambda _: (code_files.folders().writable / "waiting").touch()
fit()
print(hits())
"""
    first = begin(slow, tmp_path)
    try:
        assert first.stdout.readline() == "compiled\n"
        assert run(waiting, tmp_path).split() == ["taken", "1"]
    finally:
        first.kill()
        first.communicate()


@pytest.mark.parametrize(
    "code",
    [
        "fit(n_jobs=1)",
        "import os; os.environ['OMP_NUM_THREADS'] = '1'; fit(n_jobs=None)",
        "sys.frozen = True; fit(n_jobs=2)",
        "sys.executable = '/nowhere/python'; fit(n_jobs=2)",
        "from widemargin.runtime import memory; memory.TOTAL_BYTES = 1 << 28; fit(n_jobs=2)",
    ],
    ids=["n_jobs", "OMP_NUM_THREADS", "frozen", "no interpreter", "little memory"],
)
def test_code_is_compiled_without_workers(tmp_path, code):
    assert run(f"{code}; print(children())", tmp_path) == "[]"


@posix_only
def test_a_daemonic_process_compiles_without_workers(tmp_path):
    code = """
import multiprocessing
def work(_):
    fit(n_jobs=2)
    return children()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(work, [0]))
"""
    assert run(code, tmp_path) == "[[]]"


def _has_ended(pid):
    for _ in range(1200):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.skipif(not workers.affordable(1), reason="no worker can be started here")
@pytest.mark.parametrize("ending", ["", "psutil.Process().kill()", "while children(): time.sleep(0.1)"])
def test_a_worker_is_silent_and_does_not_outlive_its_use(tmp_path, ending):
    process = begin(f"fit(n_jobs=2); print(*children(), flush=True)\n{ending}", tmp_path)
    out, errors = process.communicate(timeout=300)
    assert errors == ""
    assert _has_ended(int(out))
    assert len(list(tmp_path.rglob("*.nbc"))) < 25  # it was stopped, and did not just run out of work


@pytest.mark.skipif(not workers.affordable(1), reason="no worker can be started here")
def test_a_worker_compiles_what_a_fit_then_finds(tmp_path):
    code = """
from widemargin.runtime import code_files, compiling
compiling._LINGER_SECONDS = 300
fit(n_jobs=2)
while not list(code_files.folders().writable.glob("_hash_dense*.nbc")):
    assert children()
    time.sleep(0.1)
import widemargin
from widemargin.fitting.hashing import _hash_dense
widemargin.KernelRidge().fit(np.eye(3), [1, 2, 3])
print(sum(_hash_dense.dispatcher.stats.cache_hits.values()))
"""
    assert run(code, tmp_path) == "1"
