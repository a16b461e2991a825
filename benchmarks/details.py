"""Start-up, latency, the cost of options, and the LIBSVM guide's known accuracies."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import sklearn.svm
from sklearn.preprocessing import MinMaxScaler

from benchmarks import workloads
from benchmarks.data import Data, read
from benchmarks.measure import figure, seconds, table
from widemargin import SVC, SVR
from widemargin.kernels import RBF, Laplacian, Polynomial

_FIRST_FIT = """
import numpy as np
from {module} import SVC
X = np.random.default_rng(0).normal(size=({rows}, 10))
SVC().fit(X, X[:, 0] * X[:, 1] > 0)
"""


def _process(module, rows, cache):
    command = [sys.executable, "-c", _FIRST_FIT.format(module=module, rows=rows)]
    return lambda: subprocess.run(command, check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache})


def overheads(folder):
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        first = seconds(_process("widemargin", 10_000, cache), most=1)
        rows.append(["First process ever: import, compile and fit 10,000 rows", f"{first:.1f} s", ""])
        _process("widemargin", 200, cache)()
        later = [seconds(_process(module, 200, cache), patience=6) for module in ("widemargin", "sklearn.svm")]
        rows.append(["A later process: import and fit 200 rows", *(f"{value:.2f} s" for value in later)])
    X, y, X_test, _ = Data("heart_scale").load(folder)
    models = [kind().fit(X, y) for kind in (SVC, sklearn.svm.SVC)]
    rows.append(["Fit heart_scale", *(f"{seconds(lambda m=m: m.fit(X, y)) * 1e3:.2f} ms" for m in models)])
    rows.append(["Predict one row", *(f"{seconds(lambda m=m: m.predict(X_test[:1])) * 1e6:.0f} µs" for m in models)])
    return table(["", "widemargin", "scikit-learn"], rows)


def _fit_seconds(model, X, y):
    model.fit(X, y)
    return seconds(lambda: model.fit(X, y), patience=2)


def options(folder):
    rows = []
    for workload in [workloads.TWO_CLASSES[i] for i in (1, 3, 4, 5, 8)] + [workloads.FAMILY[i] for i in (0, 1, 5)]:
        X, y, *_ = workload.data.load(folder)
        plain, calibrated = (_fit_seconds(SVC(**workload.parameters, probability=p), X, y) for p in (False, True))
        rows.append([f"`probability=True` over a plain fit: {workload.title}", figure(calibrated / plain)])
    X, *_ = workloads.MAGIC.load(folder)
    targets = np.random.default_rng(0).normal(size=2000)

    def cost(kernel):
        model = SVR(kernel=kernel, C=0.01).fit(X[:2000], targets)
        model.predict(X)
        return seconds(lambda: model.predict(X), patience=1) / len(model.support_)

    for left, right in ((RBF(0.1), Polynomial(2, 0.1)), (RBF(0.1), RBF(1)), (RBF(0.1), Laplacian(0.1))):
        ratio = cost(left + right) / max(cost(left), cost(right))
        rows.append(
            [
                f"A value of {type(left).__name__} + {type(right).__name__} over the dearer one's",
                figure(ratio),
            ]
        )
    return table(["Cost of", "Times"], rows)


def known_accuracies(folder):
    if folder is None:
        return "These need the svmguide data."
    rows = []
    for name, scaled, C, gamma, known in (
        ("svmguide1", False, 1, 0.25, 66.925),
        ("svmguide1", True, 1, 0.25, 96.15),
        ("svmguide1", True, 2, 2, 96.875),
        ("svmguide3", True, 128, 0.125, 87.8049),
    ):
        X, y, split = read(folder, name)
        X = MinMaxScaler((-1, 1)).fit(X[:split]).transform(X) if scaled else X
        accuracy = 100 * SVC(C=C, gamma=gamma).fit(X[:split], y[:split]).score(X[split:], y[split:])
        rows.append(
            [
                f"{name}, {'scaled' if scaled else 'raw'}, C={C}, gamma={gamma}",
                f"{accuracy:.3f}",
                f"{known:.3f}",
            ]
        )
        if abs(accuracy - known) > 0.05:
            raise AssertionError(f"Not the known accuracy: {rows[-1]}")
    return table(["Test accuracy, %", "widemargin", "LIBSVM guide"], rows)
