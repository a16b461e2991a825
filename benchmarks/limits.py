"""How late a fit stops after max_time or Ctrl-C, and how good its model then is."""

import os
import signal
import threading
import time
import warnings

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

import widemargin as wm
from benchmarks.data import Data
from benchmarks.measure import figure, table

MAX_TIME = 1.0
INTERRUPT_AFTER = (0.3, 1.1)  # seconds: once in the set-up, and once in the solver
GRID = {"C": [1, 10, 100], "gamma": [0.01, 0.1]}
CASES = [
    ("SVC", wm.SVC(), 200_000),
    ("SVC, 10 classes", wm.SVC(), 200_000),
    ("SVC, probabilities", wm.SVC(probability=True), 100_000),
    ("SVC, linear kernel", wm.SVC(kernel="linear"), 1_000_000),
    ("NuSVC", wm.NuSVC(), 200_000),
    ("SVR", wm.SVR(), 200_000),
    ("NuSVR", wm.NuSVR(), 200_000),
    ("OneClassSVM", wm.OneClassSVM(), 200_000),
    ("LinearSVC, hinge, 10 classes", wm.LinearSVC(loss="hinge"), 1_000_000),
    ("LinearSVR", wm.LinearSVR(), 2_000_000),
    ("LogisticRegression, 10 classes", wm.LogisticRegression(), 1_000_000),
    ("KernelRidge", wm.KernelRidge(kernel="rbf"), 50_000),
    ("KernelRidge, 3,000 centres", wm.KernelRidge(kernel="rbf", n_centers=3000), 50_000),
    ("KernelRidge, 8,000 centres", wm.KernelRidge(kernel="rbf", n_centers=8000), 50_000),
    ("KernelRidgeCV", wm.KernelRidgeCV(kernel="rbf"), 5000),
    ("KernelLogisticRegression", wm.KernelLogisticRegression(), 50_000),
    ("KernelPerceptron", wm.KernelPerceptron(average=True), 200_000),
    ("GridSearchCV", wm.GridSearchCV(wm.SVC(), GRID), 60_000),
]


def _data(title, model, rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows + 2000, 20))
    y = X[:, 0] + np.sin(2 * X[:, 1]) / 2 + random.normal(scale=0.3, size=len(X))
    if "10 classes" in title:
        y = (X[:, :10] + random.normal(scale=0.3, size=(len(X), 10))).argmax(axis=1)
    elif not is_regressor(model):
        y = y > 0
    return X[:rows], y[:rows], X[rows:], y[rows:]


def _seconds_to_stop(model, X, y, delay):
    """After a real SIGINT, or 0 if the fit ends first."""
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    started = time.perf_counter()
    try:
        timer.start()
        model.fit(X, y)
        timer.cancel()
    except KeyboardInterrupt:
        return time.perf_counter() - started - delay
    return 0.0


def limits(folder, chosen=""):
    warnings.simplefilter("ignore")
    lines = []
    for title, model, rows in (case for case in CASES if chosen in case[0]):
        X, y, test_rows, test_targets = _data(title, model, rows)
        limited = clone(model).set_params(max_time=MAX_TIME)
        limited.fit(X[:7000], y[:7000])  # to compile
        started = time.perf_counter()
        limited.fit(X, y)
        late = time.perf_counter() - started - MAX_TIME
        has_score = is_classifier(model) or is_regressor(model)
        score = limited.score(test_rows, test_targets) if has_score else np.mean(limited.predict(test_rows) > 0)
        stop = max(_seconds_to_stop(clone(model), X, y, delay) for delay in INTERRUPT_AFTER)
        lines.append([f"{title}, {rows:,} rows", f"{max(late, 0):.2f}", f"{score:.2f}", f"{stop:.2f}"])
    return table(["20 features, generated", "Late after `max_time=1`, s", "Its test score", "Ctrl-C, s"], lines)


def hopeless_margins(folder):
    warnings.simplefilter("ignore")
    lines = []
    for model, scaling in ((wm.NuSVC(nu=0.1), ""), (wm.SVC(C=np.inf), "std")):
        X, y = Data("magic", scaling, 8000).load(folder)[:2]
        started = time.perf_counter()
        try:
            outcome = model.fit(X, y).fit_report_.status
        except wm.NotSeparableError:
            outcome = "NotSeparableError"
        lines.append([f"`{model}`, {scaling or 'raw'}", figure(time.perf_counter() - started), f"`{outcome}`"])
    return table(["8,000 rows of magic", "Seconds", "Outcome"], lines)
