"""Kernel ridge and kernel logistic regression beside what scikit-learn offers for the same job."""

import os
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from unittest import mock

import numpy as np
import scipy.linalg
import sklearn.kernel_ridge
import sklearn.linear_model
import sklearn.model_selection
import sklearn.pipeline
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

import widemargin
from benchmarks import workloads
from benchmarks.data import Data
from benchmarks.measure import figure, fit_cost, isolated, table

RIDGE = {"kernel": "rbf", "alpha": 0.1}


def _row(title, ours, theirs, check):
    times = [figure(theirs[0]), figure(theirs[0] / ours[0])] if theirs else ["", ""]
    return [title, figure(ours[0]), *times, f"{ours[1]:,.0f}" + (f" / {theirs[1]:,.0f}" if theirs else ""), check]


def _cost(model, X, y):
    if type(model).__module__.startswith("widemargin"):
        model.fit(X[:2500], y[:2500])
    return fit_cost(partial(model.fit, X, y))


def _ridge(data, folder):
    X, y, X_test, _ = data.load(folder)
    models = widemargin.KernelRidge(**RIDGE), sklearn.kernel_ridge.KernelRidge(**RIDGE)
    costs = [_cost(model, X, y) for model in models]
    difference = np.abs(models[0].predict(X_test[:4000]) - models[1].predict(X_test[:4000])).max()
    return _row(f"KernelRidge, {data.name}, {len(y):,} rows", *costs, f"predictions within {difference:.0e}")


def _waves(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows + 10_000, 8))
    y = np.sin(X @ random.normal(size=(8, 4)) / 2).sum(axis=1) + 0.1 * random.normal(size=len(X))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def _large_ridge(_):
    (X, y, *_), model = _waves(100_000), widemargin.KernelRidge(**RIDGE)
    return _row(
        "KernelRidge, 100,000 x 8, generated", _cost(model, X, y), None, f"residual {model.fit_report_.residual:.0e}"
    )


def _nystrom(_):
    """scikit-learn's features would take 16 GB, and twice that at the peak, so it gets a quarter of the rows."""
    X, y, X_test, y_test = _waves(10**6)
    ours = widemargin.KernelRidge(**RIDGE, n_centers=2000)
    theirs = sklearn.pipeline.make_pipeline(
        Nystroem(n_components=2000, random_state=0), sklearn.linear_model.Ridge(0.1)
    )
    cost, (quarter, memory) = _cost(ours, X, y), _cost(theirs, X[: len(y) // 4], y[: len(y) // 4])
    errors = " / ".join(f"{np.mean((model.predict(X_test) - y_test) ** 2):.5f}" for model in (ours, theirs))
    title = "`n_centers=2000`, 1 million x 8; the peer's figures are 4 times those of 250,000 rows"
    return _row(title, cost, (4 * quarter, 4 * memory), f"test errors {errors}")


def _leave_one_out(folder):
    (X, y, *_), alphas = Data("kin40k", "std", 4000, labels="real").load(folder), np.logspace(-4, 1, 20)
    ours = widemargin.KernelRidgeCV(alphas, kernel="rbf")
    theirs = sklearn.model_selection.GridSearchCV(sklearn.kernel_ridge.KernelRidge(kernel="rbf"), {"alpha": alphas})
    costs = _cost(ours, X, y), _cost(theirs, X, y)
    return _row(
        "KernelRidgeCV, 20 values, 4,000 rows", *costs, f"alpha {ours.alpha_:.2g} / {theirs.best_params_['alpha']:.2g}"
    )


def _logistic(folder):
    (X, y, *_), ours, found = workloads.MAGIC.load(folder), widemargin.KernelLogisticRegression(), {}

    def on_a_factor():
        K = rbf_kernel(X, gamma=ours.kernel_.gamma)
        K.flat[:: len(K) + 1] += 1e-9
        found["factor"] = scipy.linalg.cholesky(K.T, overwrite_a=True, check_finite=False).T
        found["model"] = sklearn.linear_model.LogisticRegression(tol=1e-6, max_iter=1000).fit(found["factor"], y)

    costs = _cost(ours, X, y), fit_cost(on_a_factor)
    difference = np.abs(ours.predict_proba(X) - found["model"].predict_proba(found["factor"])).max()
    return _row("KernelLogisticRegression, magic", *costs, f"probabilities within {difference:.0e}")


def _surviving(case, folder):
    """The peer's threaded Cholesky can crash in OpenBLAS's AVX-512 code on 15,000 rows. Then both sides use AVX2."""
    try:
        return isolated(case, folder)
    except BrokenProcessPool:
        with mock.patch.dict(os.environ, OPENBLAS_CORETYPE="Haswell"):
            title, *rest = isolated(case, folder)
        return [f"{title} (AVX2 BLAS)", *rest]


def ridge_and_logistic(folder):
    cases = [partial(_ridge, data) for data in (Data("kin40k", "std", 12_000, labels="real"), workloads.CADATA)]
    rows = [_surviving(case, folder) for case in (*cases, _large_ridge, _nystrom, _leave_one_out, _logistic)]
    return table(["Workload", "Fit, s", "Peer, s", "x", "Peak MiB (ours / peer's)", "Check"], rows)
