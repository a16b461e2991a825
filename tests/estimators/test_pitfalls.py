"""Small inputs that break other SVM libraries."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from tests.problems import blobs, noisy, rbf
from widemargin import (
    SVC,
    SVR,
    KernelLogisticRegression,
    KernelRidge,
    LinearSVC,
    LinearSVR,
    LogisticRegression,
    NuSVC,
    NuSVR,
    OneClassSVM,
    certify,
)

KERNEL_MODELS = [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM(), KernelRidge(kernel="rbf"), KernelLogisticRegression()]
LINEAR_MODELS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVR(),
    LogisticRegression(),
]
MODELS = [*KERNEL_MODELS, *LINEAR_MODELS, SVC(kernel="linear"), KernelRidge(fit_intercept=True)]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)
each_kernel_model = pytest.mark.parametrize("model", KERNEL_MODELS, ids=repr)


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)


def ends_honestly(model, X, y):
    """Fit, and return whether the model claims to be right. If so, check that it is."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(X, y)
        except ValueError as error:
            refusal = str(error)
        else:
            refusal = None
    if refusal is not None:
        assert "flow" in refusal
        return False
    assert np.isfinite(scores(model, X)).all()
    assert bool(caught) == (model.fit_report_.status != "converged")
    assert caught or certify(model, X, y).kkt_violation <= model.tol
    return not caught


@pytest.mark.parametrize("s", [1e3, 1e4, 1e5, 1e6, 1e9])
def test_a_huge_shared_feature(s):
    X, model = np.array([[1, s], [3, s]]), SVC(kernel="poly", degree=2, gamma=0.5)
    assert not ends_honestly(model, X, [0, 1]) or list(model.predict(X)) == [0, 1]


@each_kernel_model
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("X", "y", "parameters"),
    [
        (*load_iris(return_X_y=True), {"degree": 7, "gamma": 4000}),
        (1000 * blobs()[0], blobs()[1], {"degree": 10, "gamma": 1}),
    ],
    ids=["iris", "blobs"],
)
def test_huge_polynomials(model, dtype, X, y, parameters):
    model, X = clone(model).set_params(kernel="poly", **parameters), X.astype(dtype)
    if isinstance(model, SVC):  # its classes are separable, so its coefficients stay as small as the values are large
        assert ends_honestly(model, X, y)
        assert model.score(X, y) == 1
    else:
        with pytest.warns(ConvergenceWarning, match="limit of float64.*Scale the features"):
            model.fit(X, y)
        assert np.isfinite(scores(model, X)).all()


@each_model
@pytest.mark.parametrize("value", [1e120, -1e120, 1e200, 1e-120])
def test_extreme_values(model, value):
    X, model = np.array([[0], [value]]), clone(model)
    if ends_honestly(model, X, [0, 1]) and is_classifier(model) and abs(value) > 1:
        assert list(model.predict(X)) == [0, 1]


@pytest.mark.parametrize("model", [*filter(is_classifier, MODELS)], ids=repr)
@pytest.mark.parametrize("shift", [1e3, 1e9])
def test_moved_blobs_score_as_before(model, shift):
    X, y = blobs(spread=0.3)
    assert clone(model).fit(X + shift, y).score(X + shift, y) == 1


def test_an_infeasible_nu_is_refused_before_any_kernel_value():
    with pytest.raises(ValueError, match=r"largest feasible nu is 0\.15\b"):
        NuSVC(kernel=lambda A, B: 1 / 0).fit(blobs()[0], [0] * 3 + [1] * 37)
    assert NuSVC(nu=0.15).fit(blobs()[0], [0] * 3 + [1] * 37).fit_report_.status == "converged"


def test_a_nu_that_leaves_no_margin_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise nu"):
        NuSVC(nu=0.05, kernel="linear").fit(*noisy(300, 2))


@pytest.mark.parametrize("model", [*filter(is_classifier, MODELS)], ids=repr)
def test_a_class_for_every_row_suggests_regression(model):
    with pytest.raises(ValueError, match="regression"):
        clone(model).fit(np.zeros((47_000, 1)), np.arange(47_000))


@pytest.mark.parametrize("model", [*filter(is_classifier, MODELS), SVC(probability=True)], ids=repr)
def test_a_weightless_class_is_never_predicted(model):
    X, y = blobs(3)
    model = clone(model).fit(X, y, sample_weight=y > 0)
    assert model.decision_function(X).shape == (60, 3)
    assert 0 not in model.predict(np.vstack([X, -100 * X]))
    assert_array_equal(model.predict(X)[20:], y[20:])
    assert certify(model, X, y, y > 0).kkt_violation <= model.tol


@each_kernel_model
def test_weightless_rows_keep_their_numbers(model):
    (X, y), weights = blobs(spread=1), np.arange(40) >= 5
    named = clone(model).set_params(gamma=0.5, tol=1e-8).fit(X, y, weights)
    given = clone(model).set_params(kernel="precomputed", tol=1e-8).fit(rbf(X, X, 0.5), y, weights)
    assert named.support_[np.atleast_2d(named.dual_coef_)[0] != 0].min() >= 5
    assert_array_equal(named.support_vectors_, X[named.support_])
    assert_allclose(scores(named, X), scores(given, rbf(X, X, 0.5)), atol=1e-5)


@each_model
def test_a_weight_is_a_repeat_count(model):
    (X, y), repeats = noisy(60, classes=3), np.random.default_rng(0).integers(4, size=60)
    model = clone(model).set_params(**{"class_weight": "balanced"} if hasattr(model, "class_weight") else {})
    repeated = clone(model).fit(X.repeat(repeats, axis=0), y.repeat(repeats))
    assert_allclose(scores(model.fit(X, y, repeats), X), scores(repeated, X), atol=1e-6)
    proof = certify(repeated, X.repeat(repeats, axis=0), y.repeat(repeats))
    assert proof.kkt_violation <= model.tol
    assert proof.constraint_violation < 1e-10


def test_class_weights_move_a_nu_boundary():
    X, y = noisy(200)
    shares = [NuSVC(nu=0.09, gamma=0.2, class_weight={c: 20}).fit(X, y).decision_function(X + 1).mean() for c in (0, 1)]
    assert shares[0] < shares[1]
    assert_allclose(
        NuSVC(nu=0.09, gamma=0.2, class_weight={1: 20}).fit(X, y).dual_coef_,
        NuSVC(nu=0.09, gamma=0.2).fit(X, y, 1 + 19 * y).dual_coef_,
    )


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("classes", [2, 3, 6])
def test_one_point_for_each_class(kind, classes):
    X, y = blobs(classes, 1)
    model = kind(probability=True).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert model.predict_proba(X).diagonal().min() >= 1 / classes


def test_broken_ties_follow_the_scores():
    random = np.random.default_rng(0)
    model = SVC(break_ties=True).fit(random.normal(size=(200, 2)), random.integers(4, size=200))
    grid = random.normal(size=(5000, 2))
    assert_array_equal(model.predict(grid), model.decision_function(grid).argmax(axis=1))
    assert (model.predict(grid) != model.set_params(break_ties=False).predict(grid)).any()


@pytest.mark.parametrize("points", [[[1.0, 2.0]], [[1.0, 2.0], [1.5, 2.0], [1.0, 3.1]]])
@pytest.mark.parametrize("nu", [0.1, 0.5])
def test_repeated_rows_are_inliers(points, nu):
    model = OneClassSVM(nu=nu).fit(np.repeat(points, 12, axis=0))
    assert list(model.predict([*points, [50.0, 50.0]])) == [1] * len(points) + [-1]


def wide_indices(X):
    X = sp.csr_matrix(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def unsorted(X):
    X = sp.csr_matrix(X[:, ::-1])
    return sp.csr_matrix((X.data, X.shape[1] - 1 - X.indices, X.indptr), shape=X.shape)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@each_model
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        np.float32,
        read_only,
        wide_indices,
        unsorted,
        sp.csc_array,
        sp.coo_matrix,
        np.ndarray.tolist,
    ],
)
def test_any_layout_gives_the_same_model_and_is_left_alone(model, layout):
    X, y = noisy(60)
    X = np.where(X > -0.5, X, 0).astype(np.float32).astype(float)
    given, plain = layout(X), clone(model).fit(X, y)
    assert_allclose(scores(clone(model).fit(given, y), X), scores(plain, X), atol=1e-9)
    assert_allclose(scores(plain, given), scores(plain, X), atol=1e-9)
    assert_array_equal(given.toarray() if sp.issparse(given) else given, X)
    assert not hasattr(given, "indices") or (given.indices == layout(X).indices).all()
