"""The linear models' quick methods on wide rows, each against plain Newton steps or plain NumPy."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from tests.problems import counts
from widemargin import LinearSVC, LinearSVR, LogisticRegression
from widemargin.fitting import plan
from widemargin.gram import blocked, design
from widemargin.gram.design import Design
from widemargin.solvers.linear import proximal, system
from widemargin.solvers.linear.solve import LinearMethod

HOSTILE = {
    "plain": lambda X: X,
    "scales": lambda X: X * np.geomspace(1e-3, 1e4, X.shape[1]),
    "offset": lambda X: X + 20,
    "copies": lambda X: np.hstack([X, X[:, :9], X[:, :9] * (1 + 1e-7), np.zeros((len(X), 2)), np.ones((len(X), 1))]),
    "repeated rows": lambda X: X[np.arange(len(X)) // 3],
    "one huge row": lambda X: X * np.where(np.arange(len(X)) == 5, 1e4, 1)[:, None],
    "zeros": lambda X: 0 * X,
}


def correlated(rows, features, classes=2, seed=0):
    random = np.random.default_rng(seed)
    factors = random.normal(size=(rows, 8))
    X = factors @ random.normal(size=(8, features)) / 2 + random.normal(size=(rows, features))
    return X, (factors[:, :classes] + random.normal(size=(rows, classes)) / 2).argmax(axis=1)


def assert_agrees_with_newton(model, X, y, monkeypatch, route):
    """Each one's lower bound must hold for the other's model."""
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    quick = clone(model).fit(X, y, weights).fit_report_
    monkeypatch.setattr(plan, "for_linear", lambda *_, **__: plan.LinearPlan(LinearMethod.NEWTON, None))
    monkeypatch.setattr(system, "has_leading_directions", lambda _: False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its bounds hold all the same
        plain = clone(model).fit(X, y, weights).fit_report_
    assert route.value in quick.plan
    assert quick.status == "converged"
    assert quick.dual_objective <= plain.primal_objective * (1 + 1e-9)
    assert plain.dual_objective <= quick.primal_objective * (1 + 1e-9)


L1_MODELS = [
    LogisticRegression(l1_ratio=1),
    LogisticRegression(l1_ratio=0.5, fit_intercept=False),
    LinearSVC(penalty="l1", C=0.1),
]


@pytest.mark.parametrize("model", L1_MODELS, ids=repr)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", HOSTILE)
def test_proximal_steps(form, classes, model, monkeypatch):
    X, y = correlated(120, 270, classes)
    assert_agrees_with_newton(model, HOSTILE[form](X), y, monkeypatch, LinearMethod.PROXIMAL)


@pytest.mark.parametrize("model", L1_MODELS, ids=repr)
@pytest.mark.parametrize("classes", [2, 3])
def test_proximal_steps_need_no_help_on_text(classes, model, monkeypatch):
    monkeypatch.delattr("widemargin.solvers.linear.solve.solve_on_few_features")
    X = counts(400, 3000, 20) / 3
    y = (X @ np.random.default_rng(0).normal(size=(3000, classes))).argmax(axis=1)
    assert_agrees_with_newton(model, X, y, monkeypatch, LinearMethod.PROXIMAL)


def test_newton_finishes_what_coordinate_descent_cannot(monkeypatch):
    monkeypatch.setattr(proximal, "_MOST_SWEEPS", 1)
    assert_agrees_with_newton(L1_MODELS[0], *correlated(120, 450), monkeypatch, LinearMethod.PROXIMAL)


@pytest.mark.parametrize(
    "model",
    [LinearSVC(), LinearSVC(loss="hinge", fit_intercept=False), LinearSVR(), LogisticRegression()],
    ids=repr,
)
@pytest.mark.parametrize("form", HOSTILE)
def test_the_span_of_the_rows(form, model, monkeypatch):
    X, y = correlated(45, 2400, 3)
    assert_agrees_with_newton(model, HOSTILE[form](X), y, monkeypatch, LinearMethod.ROW_SPACE)


@pytest.mark.parametrize("seed", range(8))
def test_long_unscaled_rows_are_interpolated_to_tol(seed):
    X, y = correlated(45, 2400, 3, seed)
    assert LinearSVR().fit(HOSTILE["scales"](X), y).fit_report_.status == "converged"


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(loss="hinge"), LinearSVR()], ids=repr)
def test_unit_rows_take_the_dual(model, monkeypatch):
    X, y = correlated(500, 120)
    X /= 1.1 * np.linalg.norm(X, axis=1, keepdims=True)
    assert_agrees_with_newton(model, X, y, monkeypatch, LinearMethod.COORDINATE_DESCENT)


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegression(fit_intercept=False)], ids=repr)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", ["plain", "scales", "offset", "copies", "one huge row"])
def test_leading_directions(form, classes, model, monkeypatch):
    X, y = correlated(400, 450, classes)
    monkeypatch.setattr(system, "has_leading_directions", lambda _: True)
    monkeypatch.setattr(system.NewtonSystem, "_woodbury_seconds", lambda *_: np.inf)
    assert_agrees_with_newton(model, HOSTILE[form](X), y, monkeypatch, LinearMethod.NEWTON)


def test_noise_has_no_leading_directions():
    X = correlated(400, 200)[0]
    assert system.has_leading_directions(Design.of(X))
    assert not system.has_leading_directions(Design.of(np.random.default_rng(0).normal(size=X.shape)))


@pytest.mark.parametrize("C", [1e-3, 1, 1e4])
@pytest.mark.parametrize("form", HOSTILE)
def test_the_forecast_is_a_lower_bound(form, C):
    X, y = correlated(1500, 12)
    X = HOSTILE[form](X)
    exact = LogisticRegression(C=C, tol=1e-9).fit(X, y).fit_report_
    for tol in (1e-1, 1e-4):
        report = LogisticRegression(C=C, tol=tol).fit(X, y).fit_report_
        assert report.dual_objective <= exact.primal_objective * (1 + 1e-12)
        assert report.primal_objective <= exact.primal_objective * (1 + tol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("shape", [(901, 403), (300, 1101)])
def test_products_are_in_float64(shape, form, dtype, monkeypatch):
    monkeypatch.setattr(design, "_CACHED_ENTRIES", 5000)
    random = np.random.default_rng(0)
    stored = (random.normal(size=shape) * (random.random(shape) < 0.3)).astype(dtype)
    stored[3] = 0
    rows = Design.of(form(stored))
    X = stored.astype(np.float64)
    close = {"rtol": 0, "atol": 1e-10}
    assert rows.X.dtype == dtype
    for outputs in (1, 3, 8, 10, 16, 23, 37):
        coefficients = random.normal(size=(shape[1], outputs))
        weights = random.normal(size=(shape[0], outputs))
        assert_allclose(rows.times(coefficients), X @ coefficients, **close)
        assert_allclose(rows.transposed_times(weights), X.T @ weights, **close)
        assert_allclose(rows.squares_times(weights), (X * X).T @ weights, **close)
    weights = random.normal(size=shape[0]) * (random.random(shape[0]) < 0.2)
    bordered = np.column_stack([X, np.ones(len(X))])
    moments = bordered.T * weights @ bordered
    vector = random.normal(size=len(moments))
    assert_allclose(rows.transposed_times(weights[:, None])[:, 0], weights @ X, **close)
    assert_allclose(rows.moments(weights), moments, **close)
    assert_allclose(rows.moments_times(weights, vector), moments @ vector, **close)
    assert_allclose(rows.row_squares(), (X * X).sum(axis=1), **close)
    assert_allclose(rows.columns_as_rows(np.array([2, 7])).times(weights[:, None])[:, 0], weights @ X[:, [2, 7]])
    assert_allclose(blocked.row_products(stored), X @ X.T, **close)


ROUTES = [
    (LogisticRegression(), (6000, 300, 3)),
    (LogisticRegression(l1_ratio=1, C=0.01), (2000, 1500, 2)),
    (LinearSVC(), (100, 20_000, 2)),
    (LinearSVC(C=1e-4), (6000, 300, 2)),
]


@pytest.mark.parametrize(("model", "shape"), ROUTES, ids=repr)
def test_float32_rows_are_not_widened(model, shape):
    X, y = correlated(*shape)
    X = X.astype(np.float32)
    model = clone(model).set_params(n_jobs=1)
    wide = clone(model).fit(X.astype(np.float64), y).fit_report_
    model.fit(X, y)  # so that compiling is not measured
    tracemalloc.start()
    try:
        narrow = model.fit(X, y).fit_report_
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * X.nbytes
    assert narrow.primal_objective == pytest.approx(wide.primal_objective, rel=1e-7)


@pytest.mark.parametrize(("model", "shape"), ROUTES, ids=repr)
def test_threads_change_nothing(model, shape):
    X, y = correlated(*shape)
    one, three = (clone(model).set_params(n_jobs=count).fit(X, y) for count in (1, 3))
    assert_array_equal(one.coef_, three.coef_)
