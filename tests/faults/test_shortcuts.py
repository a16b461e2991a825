"""Inputs on which a shortcut would change the answer, each with the plain way's result."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.kernel_ridge
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone, is_classifier

import widemargin as wm
from tests.problems import counts, one_signal, rbf
from tests.stress import oracle
from tests.stress.midsize import check_report
from widemargin.backends.cpu import tiles, vectormath
from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.backends.gpu.device import Device
from widemargin.kernels import RBF, ChiSquared, Kernel, Laplacian, Linear


@pytest.mark.parametrize(("C", "gamma"), [(1e5, 1e-7), (2**15, 2**-15), (1e6, 1e-9), (1e3, 1e-4)])
@pytest.mark.parametrize("classes", [2, 4])
def test_labels_follow_the_scores_where_kernel_values_are_all_near_one(C, gamma, classes):
    X, y = one_signal(2000, 8, classes)
    model = wm.SVC(C=C, gamma=gamma).fit(X, y)
    expected, is_clear = oracle.labels_of(model, *oracle.scores_of(model, X))
    assert is_clear.mean() > 0.99
    assert_array_equal(model.predict(X)[is_clear], expected[is_clear])
    assert_array_equal(np.concatenate([model.predict(part) for part in np.array_split(X, 7)]), model.predict(X))


def test_outliers_follow_the_scores_where_kernel_values_are_all_near_one():
    X, _ = one_signal(2000, 8)
    model = wm.OneClassSVM(gamma=1e-8, tol=1e-9).fit(X)
    assert_array_equal(model.predict(X), np.where(model.decision_function(X) >= 0, 1, -1))


def with_column(X, column):
    return sp.hstack([X, column[:, None]], format="csr")


@pytest.mark.parametrize(
    "model",
    [wm.SVC(), wm.SVC(kernel="laplacian"), wm.SVR(), wm.KernelRidge(kernel="rbf"), wm.KernelLogisticRegression()],
    ids=repr,
)
def test_an_offset_column_beside_wide_sparse_rows(model):
    X, column = counts(1000, 200_000, 10), np.random.default_rng(0).integers(30, size=1000) * 1.0
    y, near, far = (column > 14) * 1, with_column(X, column), with_column(X, 1.7e9 + column)
    plain, moved = (clone(model).set_params(gamma=0.1).fit(rows, y) for rows in (near, far))
    method = "decision_function" if is_classifier(model) else "predict"
    assert_allclose(getattr(moved, method)(far), getattr(plain, method)(near), atol=5e-3)
    assert wm.certify(moved, far, y).kkt_violation <= moved.tol


def test_an_offset_that_only_some_sparse_rows_have():
    random = np.random.default_rng(0)
    column = (1.7e9 + random.integers(30, size=800)) * (random.random(800) < 0.3)
    X, y = with_column(counts(800, 200_000, 10), column), (column > 1.7e9 + 14) * 1
    model = wm.SVC(gamma=0.1).fit(X, y)
    assert model.score(X, y) > 0.99
    check_report(model, X, y, None)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (RBF(0.1), lambda A, B: rbf(A, B, 0.1)),
        (Laplacian(0.1), lambda A, B: np.exp(-0.1 * cdist(A, B, "cityblock"))),
        (ChiSquared(0.1), lambda A, B: np.exp(-0.1 * ((A[:, None] - B) ** 2 / (A[:, None] + B + 1e-300)).sum(axis=2))),
    ],
    ids=["rbf", "laplacian", "chi_squared"],
)
def test_merged_sparse_rows_give_the_dense_values(kernel, reference):
    column = (1e9 + np.arange(150) % 5) * (np.arange(150) % 3 == 0)
    X = sp.diags_array((np.arange(150) != 4) * 1.0) @ with_column(counts(150, 3000, 6), column)
    assert Pairwise(kernel.traced(), X.sorted_indices(), np.arange(150)).tiling.merged
    assert_allclose(kernel(X[:20], X), reference(X[:20].toarray(), X.toarray()), atol=1e-13)


class Formula(Kernel):
    def __init__(self, rule):
        self.rule = rule

    def formula(self, pair):
        return self.rule(pair.dot, pair.squared_distance, lambda name, term: getattr(term, name)())


RULES = {
    "inverse": lambda dot, apart, call: (1 + apart) ** -1,
    "inverse cube": lambda dot, apart, call: (1 + apart) ** -3.0 + apart**0,
    "quotient": lambda dot, apart, call: 2 / (1 + apart) - (1 - dot) / 7,
    "root": lambda dot, apart, call: call("exp", -call("sqrt", apart)),
    "undefined at zero": lambda dot, apart, call: 1 / dot + call("tanh", call("sqrt", dot)),
}


@pytest.mark.parametrize("name", RULES)
def test_every_operation_of_a_formula_is_numpys(name):
    X = abs(one_signal(37, 3)[0]) + 0.1
    expected = RULES[name](X @ X.T, cdist(X, X, "sqeuclidean"), lambda name, values: getattr(np, name)(values))
    assert_allclose(Formula(RULES[name])(X), expected, rtol=1e-13, atol=1e-13)
    model = wm.KernelRidge(kernel=Formula(RULES[name])).fit(X, X[:, 0])
    assert_allclose(model.predict(X), expected @ model.dual_coef_, atol=1e-9)


@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda dot, apart, _: apart**0.5, "whole powers"), (lambda dot, apart, _: dot if apart == 0 else 0, "branch")],
)
def test_what_a_formula_cannot_do_is_an_error(rule, message):
    with pytest.raises(TypeError, match=message):
        Formula(rule)([[1.0]])


def test_a_formula_that_is_undefined_between_some_rows_is_an_error():
    with pytest.raises(ValueError, match="not finite"):
        wm.SVC(kernel=Formula(lambda dot, apart, call: call("sqrt", dot))).fit(*one_signal(100, 3))


def test_a_quotient_has_no_feature_map():
    with pytest.raises(ValueError, match="no finite feature map"):
        Formula(lambda dot, apart, _: (1 + dot) ** -1).feature_map([[1.0]])


@pytest.mark.parametrize("model", [wm.SVR(), wm.KernelRidge()], ids=repr)
def test_a_subclass_of_the_linear_kernel_keeps_its_formula(model):
    class Squared(Linear):
        def formula(self, pair):
            return pair.dot**2

    X, _ = one_signal(1600, 2)
    assert clone(model).set_params(kernel=Squared()).fit(X, X[:, 0] ** 2).score(X, X[:, 0] ** 2) > 0.99


@pytest.mark.parametrize("classes", [2, 4, 5, 9])
@pytest.mark.parametrize(
    "costs",
    [lambda w: 300 * w / w.sum(), lambda w: 300 * w / len(w), lambda w: np.linspace(0.1, 2, len(w)) * w**2],
    ids=["total", "count", "order"],
)
def test_a_formulation_may_depend_on_all_its_rows(classes, costs):
    class Normalised(wm.SVC):
        def _formulate(self, signs, weights):
            return super()._formulate(signs, costs(weights))

    X, y = (np.concatenate([part, part[:100]]) for part in one_signal(400, 4, classes))
    weights = np.arange(500) % 3
    model = Normalised().fit(X, y, weights)
    proof = wm.certify(model, X, y, weights)
    assert proof.kkt_violation <= model.tol
    assert proof.constraint_violation < 1e-9


@pytest.mark.filterwarnings("ignore:Singular matrix")
@pytest.mark.parametrize("parameters", [{"kernel": "sigmoid"}, {"kernel": "poly", "coef0": -1, "alpha": 3.0}], ids=str)
def test_ridge_with_an_indefinite_kernel_is_the_closed_form(parameters):
    X, y = one_signal(2000, 8)
    ours, theirs = (kind(**parameters).fit(X, y) for kind in (wm.KernelRidge, sklearn.kernel_ridge.KernelRidge))
    assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=1e-4)


def test_a_library_that_truncates_float64_is_left_for_the_host(device, monkeypatch):
    (X, y), put = one_signal(300, 4), Device.put
    rows = device.put(X)
    monkeypatch.setattr(Device, "put", lambda self, values: put(self, np.asarray(values, np.float32)))
    model = wm.SVC(C=1e4).fit(rows, y)
    assert_array_equal(model.decision_function(rows), wm.SVC(C=1e4).fit(X, y).decision_function(X))


@pytest.mark.parametrize(
    "model",
    [wm.SVC(), wm.SVR(), wm.KernelRidge(kernel="rbf"), wm.KernelLogisticRegression(), wm.KernelPerceptron(gamma=5)],
    ids=repr,
)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_certify_catches_a_kernel_that_we_compute_wrongly(model, form, monkeypatch):
    X, y = one_signal(60, 3)
    exp, jit = vectormath.exp, tiles.jit
    monkeypatch.setattr(vectormath, "exp", lambda x: exp(x * (1 + 1e-6)))
    monkeypatch.setattr(tiles, "jit", lambda function, variant: jit(function, f"spoilt {variant}"))
    spoilt = tiles.functools.cache(tiles.compiled_sweep.__wrapped__)
    monkeypatch.setattr("widemargin.backends.cpu.pairwise.compiled_sweep", spoilt)
    fitted = clone(model).fit(form(X), y)
    with pytest.raises(RuntimeError, match="fault in widemargin"):
        wm.certify(fitted, form(X), y)
