"""Whole processes on a new machine, whose compile cache is empty."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import figure, table

_ROUNDS = 3
_OURS = """
from widemargin import SVC, SVR, GridSearchCV, KernelRidge, LinearSVC, LogisticRegression
"""
_THEIRS = """
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, SVR, LinearSVC
"""
_ELEVEN_MODELS = """
import scipy.sparse as sp
from sklearn.datasets import load_diabetes, load_digits, load_iris

iris = load_iris(return_X_y=True)
diabetes = load_diabetes(return_X_y=True)
pixels, labels = load_digits(return_X_y=True)
digits = pixels / 16, labels
for model, (X, y) in [
    (SVC(), iris),
    (SVC(), digits),
    (SVC(kernel="poly"), digits),
    (SVC(kernel="linear"), digits),
    (SVC(probability=True), digits),
    (SVC(), (sp.csr_array(pixels / 16), labels)),
    (SVR(), diabetes),
    (LinearSVC(), digits),
    (LogisticRegression(), digits),
    (KernelRidge(kernel="rbf"), diabetes),
    (GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.1, 1]}), iris),
]:
    model.fit(X, y).predict(X)
"""
_SAVE = """
import pickle, sklearn.svm, widemargin
from sklearn.datasets import load_digits

X, y = load_digits(return_X_y=True)
widemargin.save(widemargin.SVC().fit(X, y), "ours.model")
with open("theirs.pickle", "wb") as file:
    pickle.dump(sklearn.svm.SVC().fit(X, y), file)
"""
_LOAD_OURS = "import widemargin; widemargin.load('ours.model').predict([[0.0] * 64])"
_LOAD_THEIRS = "import pickle; pickle.load(open('theirs.pickle', 'rb')).predict([[0.0] * 64])"


def _process_seconds(code, folder, cache):
    """Bytecode is kept in ``folder``, so that it is compiled whether or not the installer did that."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def start_up(folder):
    cases = [
        ("Fit and use eleven models, empty cache", _OURS + _ELEVEN_MODELS, _THEIRS + _ELEVEN_MODELS, "empty-{}"),
        ("The same, in a later process", _OURS + _ELEVEN_MODELS, _THEIRS + _ELEVEN_MODELS, "full"),
        ("Load a model and predict one row, empty cache", _LOAD_OURS, _LOAD_THEIRS, "unused-{}"),
    ]
    lines = []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for code in (_OURS + _ELEVEN_MODELS, _THEIRS + _ELEVEN_MODELS, _SAVE):
            _process_seconds(code, scratch, "full")
        for title, *programs, cache in cases:
            rounds = [[_process_seconds(code, scratch, cache.format(i)) for code in programs] for i in range(_ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            lines.append([title, f"{ours:.2f}", f"{theirs:.2f}", figure(ours / theirs), f"{ours - theirs:+.2f}"])
    return table(["A whole process", "widemargin, s", "scikit-learn, s", "Ratio", "Difference, s"], lines)
