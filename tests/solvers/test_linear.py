"""The linear models against a QP solver, and against scikit-learn where the problems are the same."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer

from tests.problems import blobs, counts, noisy, solve_qp, wavy
from widemargin import SVC, SVR, LinearSVC, LinearSVR, LogisticRegression, certify, losses

MODELS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(penalty="l1"),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVR(),
    LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1),
    LogisticRegression(),
    LogisticRegression(l1_ratio=1),
    LogisticRegression(l1_ratio=0.5),
]


def qp_optimum(rows, needs, owners, costs, width, *, squared=False, l1=False):
    """Minimise the first ``width`` unknowns' penalty plus the slack's cost, with ``rows @ x + slack >= needs``."""
    size, count = rows.shape[1], len(costs)
    slack, weights, sizes = sp.eye(count, format="csr"), sp.eye(width, size), sp.eye(width)
    G = sp.bmat(
        [
            [-sp.csr_matrix(rows), -slack[owners], None],
            [None, -slack, None],
            [weights, None, -sizes],
            [-weights, None, -sizes],
        ]
    )
    P = sp.diags(
        np.concatenate([np.full(width, 1.0 - l1), np.zeros(size - width), 2 * costs * squared, np.zeros(width)])
    )
    q = np.concatenate([np.zeros(size), costs * (not squared), np.full(width, l1 + 1e-12)])
    return solve_qp(P, q, np.zeros((0, len(q))), [], G, np.append(-needs, np.zeros(count + 2 * width)))[1]


def assert_optimal(model, X, y, weights, optimum):
    for proof in (model.fit_report_, certify(model, X, y, weights)):
        assert optimum * (1 - 1e-7) <= proof.primal_objective <= optimum * (1 + 1e-4)
        assert optimum * (1 - 1e-4) <= proof.dual_objective <= optimum * (1 + 1e-7)


def ones_beside(X):
    return sp.hstack([sp.csr_matrix(X), np.ones((X.shape[0], 1))]).tocsr()


def wide_sparse():
    X = counts(400, 3000, 20) / 3
    return X, (X @ np.random.default_rng(0).normal(size=3000) > 0.3).astype(int)


@pytest.mark.parametrize("C", [0.1, 30])
@pytest.mark.parametrize("data", [noisy(600, 20), noisy(40, 500), wide_sparse()], ids=["tall", "wide", "sparse"])
@pytest.mark.parametrize(("penalty", "loss"), [("l2", "hinge"), ("l2", "squared_hinge"), ("l1", "squared_hinge")])
def test_two_classes(penalty, loss, data, C):
    X, y = data
    weights, rows = np.random.default_rng(0).uniform(0.5, 2, len(y)), sp.diags(2.0 * y - 1) @ ones_beside(X)
    shape = {"squared": loss != "hinge", "l1": penalty == "l1"}
    optimum = qp_optimum(rows, np.ones(len(y)), np.arange(len(y)), C * weights, X.shape[1], **shape)
    assert_optimal(LinearSVC(penalty, loss, C=C).fit(X, y, weights), X, y, weights, optimum)


@pytest.mark.parametrize("data", [wavy(500, 20), wide_sparse()], ids=["tall", "sparse"])
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_regression(epsilon, loss, data):
    X, y = data[0], data[1] + 5.0
    rows, needs = sp.vstack([ones_beside(X), -ones_beside(X)]), np.append(y, -y) - epsilon
    optimum = qp_optimum(rows, needs, np.tile(np.arange(len(y)), 2), np.ones(len(y)), X.shape[1], squared="sq" in loss)
    assert_optimal(LinearSVR(epsilon=epsilon, loss=loss).fit(X, y), X, y, None, optimum)


@pytest.mark.parametrize(("classes", "features"), [(2, 3), (4, 5), (3, 80)])
def test_crammer_singer(classes, features):
    X, y = noisy(150, features, classes)
    owners, rivals = np.nonzero(y[:, None] != np.arange(classes))
    leads = np.eye(classes)[y[owners]] - np.eye(classes)[rivals]
    rows = np.array([np.kron(x, lead) for x, lead in zip(ones_beside(X).toarray()[owners], leads, strict=True)])
    optimum = qp_optimum(rows, np.ones(len(rows)), owners, np.ones(150), features * classes)
    assert_optimal(LinearSVC(multi_class="crammer_singer").fit(X, y), X, y, None, optimum)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "parameters", [{}, {"fit_intercept": False}, {"C": np.inf}, {"l1_ratio": 1, "C": 0.1}, {"l1_ratio": 0.4}]
)
@pytest.mark.filterwarnings("ignore:Setting penalty=None")
def test_logistic_regression_matches_scikit_learn(parameters, classes):
    X, y = noisy(300, 30, classes)
    solver = "saga" if "l1_ratio" in parameters else "newton-cg"
    theirs = sklearn.linear_model.LogisticRegression(**parameters, solver=solver, tol=1e-10, max_iter=20000).fit(X, y)
    ours = LogisticRegression(**parameters, tol=1e-10).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert ours.coef_.shape == theirs.coef_.shape
    assert np.count_nonzero(ours.coef_) == pytest.approx(np.count_nonzero(theirs.coef_), abs=2)


def test_one_against_the_rest_matches_liblinear_without_an_intercept():
    X, y = noisy(200, 6, 4)
    theirs = sklearn.svm.LinearSVC(fit_intercept=False, tol=1e-12).fit(X, y)
    assert_allclose(LinearSVC(fit_intercept=False).fit(X, y).coef_, theirs.coef_, atol=1e-5)


def awkward(name, classes):
    X, y = noisy(600, 15, classes)
    return {
        "redundant": lambda: (np.hstack([X, X[:, :3], np.zeros((600, 1)), np.full((600, 1), 7.0)]), y),
        "scales": lambda: (X * np.geomspace(1e-4, 1e5, 15), y),
        "huge scales": lambda: (X * np.geomspace(1, 1e9, 15), y),
        "offset": lambda: (X + 1e7, y),
        "wide": lambda: noisy(30, 400, classes),
        "empty rows": lambda: (sp.diags_array(np.arange(600) % 3 * 1.0) @ counts(600, 2000, 15), y),
        "separable": lambda: blobs(classes, 200, spread=0.2),
    }[name]()


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["redundant", "scales", "huge scales", "offset", "wide", "empty rows", "separable"])
def test_awkward_data_converges_with_the_defaults(name, classes, model):
    (X, y), model = awkward(name, classes), clone(model).set_params(C=1e6 if name == "separable" else 1)
    assert model.fit(X, y).fit_report_.status == "converged"
    proof = certify(model, X, y)
    assert proof.kkt_violation <= 1.01e-4
    assert proof.primal_objective == pytest.approx(model.fit_report_.primal_objective, rel=1e-6)


@pytest.mark.parametrize("model", [SVC(kernel="linear", C=10), SVR(kernel="linear")], ids=repr)
@pytest.mark.parametrize(
    "form", [np.asarray, sp.csr_array, lambda X: X + 1e6, lambda X: X * np.geomspace(0.01, 100, 6)]
)
def test_the_linear_kernel_still_gives_the_dual_solution(model, form):
    X, y = noisy(2500, 6)
    X = form(X)
    proof = certify(clone(model).fit(X, y), X, y)
    primal = LinearSVC(loss="hinge", C=10) if hasattr(model, "probability") else LinearSVR(epsilon=0.1)
    assert proof.kkt_violation <= 1e-3
    assert proof.constraint_violation < 1e-9
    assert proof.dual_objective == pytest.approx(primal.fit(X, y).fit_report_.primal_objective, rel=2e-4)


@pytest.mark.filterwarnings("ignore:Solver reached the limit")
def test_a_hard_margin_far_narrower_than_the_largest_feature():
    X, y = load_breast_cancer(return_X_y=True)
    assert SVC(kernel="linear", C=np.inf).fit(X, y).score(X, y) == 1


def test_losses_and_conversions():
    assert_allclose(losses.hinge([-1, 0.5, 2]), [2, 0.5, 0])
    assert_allclose(losses.squared_hinge([-1, 0.5, 2]), [4, 0.25, 0])
    assert_allclose(losses.logistic([-1000, 0, 40]), [1000, np.log(2), np.exp(-40)])
    assert (losses.C_from_lambda(0.01, 25), losses.lambda_from_C(2, 25), losses.C_from_lambda(4)) == (2, 0.01, 0.25)


@pytest.mark.parametrize("scale", [1e3, 1e5, 1e8])
@pytest.mark.parametrize("features", [30, 500])
@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(loss="hinge")], ids=repr)
def test_separable_rows_of_a_huge_scale_get_the_hard_margin(model, features, scale):
    X = np.random.default_rng(0).normal(size=(40, features)) + 1
    y = X[:, 0] > X[:, 1]
    hard = SVC(kernel="linear", C=np.inf, tol=1e-8).fit(X, y)
    assert clone(model).fit(X * scale, y).margin_ / scale == pytest.approx(hard.margin_, rel=1e-3)


@pytest.mark.parametrize("scale", [1e3, 1e6])
@pytest.mark.parametrize("model", [LinearSVC(multi_class="crammer_singer"), LogisticRegression()], ids=repr)
def test_many_separable_classes_of_a_huge_scale_converge(model, scale):
    X = np.random.default_rng(0).normal(size=(200, 20))
    y = X[:, :4].argmax(axis=1)
    assert clone(model).fit((X + 1) * scale, y).score((X + 1) * scale, y) == 1


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVC(loss="hinge"), LinearSVR(), LogisticRegression()], ids=repr)
def test_wide_dense_rows_have_the_optimum_of_their_row_space(model):
    X = np.random.default_rng(0).normal(size=(60, 403))
    y, rotated = X[:, :5].sum(axis=1) > 0, np.linalg.qr(X.T)[1].T
    wide, square = (clone(model).fit(rows, y).fit_report_ for rows in (X, rotated))
    assert wide.primal_objective == pytest.approx(square.primal_objective, rel=1e-4)
