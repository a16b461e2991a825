"""Every formulation against a general QP solver, and against LIBSVM as scikit-learn ships it."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose

import widemargin
from tests.problems import KERNELS, noisy, rbf, solve_box_qp, wavy
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, certify

TIGHT = {"gamma": 0.5, "tol": 1e-8}


def assert_optimal(model, X, y, weights, optimum):
    for proof in (model.fit_report_, certify(model, X, y, weights)):
        assert (proof.primal_objective, proof.dual_objective) == pytest.approx((optimum, optimum), rel=1e-5)
        assert proof.kkt_violation <= model.tol
        assert proof.constraint_violation < 1e-10


@pytest.mark.parametrize("C", [0.1, 10.0, 1e4])
@pytest.mark.parametrize("name", ["linear", "polynomial", "rbf", "laplacian"])
def test_soft_margin(name, C):
    (X, y), (kernel, reference) = noisy(80, seed=int(C)), KERNELS[name]
    signs, weights, K = 2.0 * y - 1, np.random.default_rng(0).uniform(0.5, 2, 80), reference(X, X)
    alpha, optimum, (b,) = solve_box_qp(K * np.outer(signs, signs), -np.ones(80), signs, 0, C * weights)
    model = SVC(kernel=kernel, C=C, tol=1e-9 if C < 100 else 3e-8).fit(X, y, weights)
    assert model.fit_report_.dual_objective == pytest.approx(-optimum, rel=1e-7)
    assert model.fit_report_.primal_objective >= -optimum * (1 - 1e-8)
    assert_allclose(model.decision_function(X), K @ (alpha * signs) + b, atol=1e-3)
    assert model.margin_ == pytest.approx(2 / np.sqrt((alpha * signs) @ K @ (alpha * signs)), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_hard_margin(seed):
    X, y = noisy(60, seed=seed)
    signs = 2.0 * y - 1
    _, optimum, _ = solve_box_qp(rbf(X, X, 0.5) * np.outer(signs, signs), -np.ones(60), signs, 0, np.full(60, np.inf))
    model = SVC(C=np.inf, **TIGHT).fit(X, y)
    assert_optimal(model, X, y, None, -optimum)
    assert model.slack(X, y).max() < 1e-7


@pytest.mark.parametrize("nu", [0.2, 0.7])
def test_nu_classification_and_one_class(nu):
    X, y = noisy(70)
    signs, weights, K = 2.0 * y - 1, np.random.default_rng(0).uniform(0.5, 2, 70), rbf(X, X, 0.5)
    total, zeros = nu * weights.sum(), np.zeros(70)
    _, optimum, _ = solve_box_qp(K * np.outer(signs, signs), zeros, [signs, signs**2], [0, total], weights)
    assert_optimal(NuSVC(nu=nu, **TIGHT).fit(X, y, weights), X, y, weights, -optimum)
    _, optimum, _ = solve_box_qp(K, zeros, signs**2, total, weights)
    assert_optimal(OneClassSVM(nu=nu, **TIGHT).fit(X, None, weights), X, None, weights, -optimum)


@pytest.mark.parametrize(("C", "nu"), [(0.5, 0.3), (5.0, 0.95)])
def test_regression(C, nu):
    X, y = wavy(50)
    signs, weights = np.repeat([1.0, -1.0], 50), np.random.default_rng(0).uniform(0.5, 2, 50)
    P, upper = np.tile(rbf(X, X, 0.5), (2, 2)) * np.outer(signs, signs), C * np.tile(weights, 2)
    _, optimum, _ = solve_box_qp(P, 0.1 - signs * np.tile(y, 2), signs, 0, upper)
    assert_optimal(SVR(C=C, **TIGHT).fit(X, y, weights), X, y, weights, -optimum)
    _, optimum, _ = solve_box_qp(P, -signs * np.tile(y, 2), [signs, signs**2], [0, C * nu * weights.sum()], upper)
    assert_optimal(NuSVR(C=C, nu=nu, **TIGHT).fit(X, y, weights), X, y, weights, -optimum)


@pytest.mark.parametrize("C", [1e3, 1e4, 1e5])
def test_a_nearly_flat_kernel_under_a_large_C(C):
    X, y = noisy(200, 2)
    signs = 2.0 * y - 1
    centring = np.eye(200) - 1 / 200  # it changes nothing where the coefficients sum to 0, but helps the oracle
    P = C * centring @ rbf(X, X, 0.001) @ centring * np.outer(signs, signs) + 1e-9 * np.eye(200)
    _, optimum, _ = solve_box_qp(P, -np.ones(200), signs, 0, np.ones(200))
    proof = certify(SVC(C=C, gamma=0.001).fit(X, y), X, y)
    assert proof.kkt_violation <= 1e-3
    assert proof.dual_objective == pytest.approx(-C * optimum, rel=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize(
    ("name", "classes"),
    [("SVC", 2), ("SVC", 4), ("NuSVC", 2), ("NuSVC", 3), ("SVR", 0), ("NuSVR", 0), ("OneClassSVM", 0)],
)
def test_attributes_match_libsvm(name, classes, kernel):
    X, y = noisy(90, 6, classes) if classes else wavy(90, 6)
    X = X + (name == "OneClassSVM")
    parameters = {"kernel": kernel, "coef0": 1, "tol": 1e-8} | ({"nu": 0.77} if name == "NuSVC" else {})
    ours, theirs = (getattr(module, name)(**parameters).fit(X, y) for module in (widemargin, sklearn.svm))
    exact = ["support_", "n_support_", "support_vectors_", "shape_fit_", "fit_status_"]
    for attribute in [*exact, "dual_coef_", "intercept_"] + ["coef_"] * (kernel == "linear"):
        assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=2e-3, err_msg=attribute)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    for method in {"predict", "decision_function", "score_samples"} & set(dir(theirs)):
        assert_allclose(getattr(ours, method)(X + 0.1), getattr(theirs, method)(X + 0.1), atol=1e-3)
    assert certify(theirs, X, y).dual_objective == pytest.approx(ours.fit_report_.dual_objective, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "rows", "parameters"),
    [
        ("SVC", 7000, {}),
        ("SVC", 3000, {"C": 100, "shrinking": False}),
        ("SVC", 3000, {"cache_size": 0.5, "tol": 1e-6}),
        ("NuSVC", 6500, {"nu": 0.7}),
        ("SVR", 6500, {}),
        ("NuSVR", 3000, {}),
        ("OneClassSVM", 6500, {"nu": 0.3}),
    ],
)
def test_large_problems_reach_libsvms_optimum(name, rows, parameters):
    X, y = wavy(rows) if "SVR" in name else noisy(rows)
    ours = getattr(widemargin, name)(**parameters).fit(X, y)
    theirs = getattr(sklearn.svm, name)(**parameters | {"cache_size": 200, "shrinking": True}).fit(X, y)
    proof = certify(ours, X, y)
    assert proof.kkt_violation <= ours.tol
    assert ours.fit_report_.kkt_violation == pytest.approx(proof.kkt_violation, abs=1e-8)
    assert ours.fit_report_.primal_objective == pytest.approx(proof.primal_objective, rel=1e-5)
    assert proof.dual_objective == pytest.approx(certify(theirs, X, y).dual_objective, rel=1e-5)


@pytest.mark.parametrize(("C", "gamma"), [(1e3, 0.5), (1e5, 0.5), (1e5, 0.001)])
def test_converged_means_float64_even_when_float32_would_not_do(C, gamma):
    X, y = noisy(3000, 2)
    model = SVC(C=C, gamma=gamma).fit(X, y)
    beta, signs = np.zeros(3000), 2.0 * y - 1
    beta[model.support_] = model.dual_coef_[0]
    gradient = signs - rbf(X, X, gamma) @ beta
    rises, falls = beta < np.where(signs > 0, C, 0), beta > np.where(signs > 0, 0, -C)
    assert gradient[rises].max() - gradient[falls].min() <= 1e-3


@pytest.mark.parametrize("parameters", [{}, {"C": 1e4, "gamma": 0.01}, {"kernel": "linear", "probability": True}])
def test_many_small_pairs_reach_libsvms_optimum(parameters):
    X, y = noisy(700, 4, 7)
    ours = SVC(**parameters, decision_function_shape="ovo").fit(X, y)
    theirs = sklearn.svm.SVC(**parameters | {"probability": "deprecated"}, decision_function_shape="ovo").fit(X, y)
    proof = certify(ours, X, y)
    assert ours.fit_report_.kkt_violation == pytest.approx(proof.kkt_violation, abs=1e-7)
    assert ours.fit_report_.primal_objective == pytest.approx(proof.primal_objective)
    assert proof.kkt_violation <= 1e-3
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.05, rtol=0.02)
