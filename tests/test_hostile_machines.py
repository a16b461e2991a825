"""Read-only folders, races, full disks, kills and long runs."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import widemargin as wm
from tests.problems import noisy
from widemargin.errors import MissingExtraError

_FIT = """
import numpy as np, widemargin
X = np.random.default_rng(0).normal(size=(80, 3))
print(widemargin.__file__, widemargin.SVC().fit(X, X[:, 0] > 0).intercept_[0].hex())
"""
_SAVE = """
import os, resource, signal, sys, widemargin
model = widemargin.load(sys.argv[1]).set_params(C=7.0)
{fault}
widemargin.save(model, sys.argv[1])
"""


def start(code, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(
        command, env=inherited | environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def output_of(process):
    out, errors = process.communicate(timeout=300)
    assert (process.returncode, errors) == (0, "")
    return out


def test_an_install_and_a_home_where_nothing_can_be_written(tmp_path):
    package = shutil.copytree(Path(wm.__file__).parent, tmp_path / "widemargin", ignore=lambda *_: ["__pycache__"])
    # A file in the place of each cache folder stops root too, which permissions do not.
    for blocked in (*(init.with_name("__pycache__") for init in package.rglob("__init__.py")), tmp_path / "home"):
        blocked.touch()
    assert str(package) in output_of(start(_FIT, PYTHONPATH=str(tmp_path), HOME=str(tmp_path / "home")))
    assert not list(tmp_path.rglob("*.nbc"))


def test_two_processes_compile_at_once_and_a_third_reads_their_cache(tmp_path):
    racing = [start(_FIT, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    outputs = set(map(output_of, racing))
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}
    assert outputs == {output_of(start(_FIT, NUMBA_CACHE_DIR=str(tmp_path)))}
    assert written
    assert written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", 1),
        ("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    ],
    ids=["no room", "killed"],
)
def test_a_save_that_dies_leaves_the_old_model(tmp_path, fault, code):
    (X, y), path = noisy(), tmp_path / "kept.model"
    wm.save(model := wm.SVC().fit(X, y), path)
    process = start(_SAVE.format(fault=fault), path)
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == code
    assert code < 0 or ("OSError" in errors and list(tmp_path.iterdir()) == [path])
    assert wm.load(path).C == 1
    assert_array_equal(wm.load(path).decision_function(X), model.decision_function(X))


def test_a_thousand_fits_leave_nothing_behind():
    def fit(count):
        for seed in range(count):
            X, y = noisy(40 + seed % 50, classes=2 + seed % 2, seed=seed)
            (wm.SVC, wm.SVR, wm.KernelRidge)[seed % 3](kernel="rbf", gamma=1 / (1 + seed)).fit(X, y).predict(X)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    fit(12)
    tracemalloc.start()
    settled, later = fit(300), fit(1000)
    tracemalloc.stop()
    assert later - settled < 200_000


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MissingExtraError, match=r"pip install '\.\[onnx\]'"):
        wm.to_onnx(wm.SVC().fit(*noisy()))
