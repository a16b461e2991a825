"""Ridge, kernel logistic regression and the perceptron, against closed forms and explicit feature maps."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.kernel_ridge
import sklearn.linear_model
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from tests.problems import blobs, noisy, rbf, wavy
from widemargin import SVC, KernelLogisticRegression, KernelPerceptron, KernelRidge, KernelRidgeCV, certify
from widemargin.kernels import RBF, Polynomial


def closed_form(K, y, alpha, weights, intercept):
    border = np.full((len(y), 1), float(intercept))
    system = np.block([[K + np.diag(alpha / weights), border], [border.T, 1.0 - intercept]])
    return np.split(np.linalg.solve(system, np.append(y, 0)), [-1])


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("rows", "alpha"), [(80, 0.1), (2500, 0.1), (2500, 1e-5)])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_ridge_is_the_closed_form(kernel, rows, alpha, intercept):
    (X, y), weights = wavy(rows), np.random.default_rng(0).uniform(0.5, 2, rows)
    X[:10], K = X[10:20], (lambda A, B: rbf(A, B, 0.5) if kernel == "rbf" else A @ B.T)
    model = KernelRidge(alpha, kernel=kernel, gamma=0.5, fit_intercept=intercept, tol=1e-6).fit(X, y + 3, weights)
    a, b = closed_form(K(X, X), y + 3, alpha, weights, intercept)
    assert_allclose(model.predict(X + 0.01), K(X + 0.01, X) @ a + b, atol=2e-4)
    assert_allclose(model.dual_coef_, a, atol=1e-3 * abs(a).max())
    objective = weights @ (y + 3 - K(X, X) @ a - b) ** 2 + alpha * a @ K(X, X) @ a
    for proof in (model.fit_report_, certify(model, X, y + 3, weights)):
        assert proof.residual <= model.tol
        assert proof.primal_objective == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize(
    "parameters",
    [
        *({"kernel": name} for name in ("linear", "polynomial", "rbf", "laplacian", "cosine", "sigmoid")),
        {"kernel": "poly", "degree": 1.5},
        {"kernel": "chi2", "gamma": 0.5},
        {"kernel": lambda x, z, power: (x @ z) ** power, "kernel_params": {"power": 2}},
        {"kernel": "rbf", "alpha": [0.1, 3, 0.1]},
    ],
)
@pytest.mark.filterwarnings("ignore:Singular matrix")
def test_ridge_is_a_drop_in(parameters):
    X, y = wavy(40)
    X, y = abs(X), np.column_stack([y, y**2, 100 * X[:, 0]])
    ours, theirs = (kind(**parameters).fit(X, y) for kind in (KernelRidge, sklearn.kernel_ridge.KernelRidge))
    assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=1e-7)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-7)
    assert_array_equal(ours.X_fit_, X)


def test_a_constant_target_far_from_the_data():
    model = KernelRidge(kernel="rbf", fit_intercept=True).fit(np.linspace(0, 1, 20)[:, None], np.full(20, 1000.0))
    assert model.predict([[5]]) == pytest.approx([1000])


def test_no_regularisation():
    X, y = wavy(30)
    twice = KernelRidge(0, kernel="rbf", gamma=2).fit(np.vstack([X, X]), np.append(y - 1, y + 1))
    assert_allclose(twice.predict(X), y, atol=1e-8)
    redundant = np.hstack([X, 2 * X[:, :1]])
    assert_allclose(KernelRidge(0).fit(redundant, y).coef_[0], np.linalg.lstsq(redundant, y)[0], atol=1e-9)
    with pytest.warns(ConvergenceWarning, match="regularise more"):
        KernelRidge(0, kernel="rbf", gamma=0.001).fit(*wavy(300))


@pytest.mark.parametrize("model", [KernelRidge(n_centers=50), KernelRidgeCV(), KernelLogisticRegression()], ids=repr)
def test_an_invalid_kernel_is_refused(model):
    with pytest.raises(ValueError, match="not valid"):
        model.set_params(kernel="sigmoid", gamma=2, coef0=-1).fit(*noisy(200))


@pytest.mark.parametrize("intercept", [False, True])
def test_leave_one_out_is_exact(intercept):
    (X, y), alphas, repeats = wavy(25), [0.01, 0.3, 10], 1 + np.arange(25) % 3
    model = KernelRidgeCV(alphas, kernel="rbf", gamma=0.5, fit_intercept=intercept).fit(X, y, repeats)
    K = rbf(X, X, 0.5)
    for row, column in np.ndindex(25, 3):
        a, b = closed_form(K, y, alphas[column], repeats - (np.arange(25) == row) + 1e-13, intercept)
        assert model.cv_results_[row, column] == pytest.approx((y[row] - K[row] @ a - b[0]) ** 2, rel=1e-6)
    assert model.alpha_ == alphas[np.argmin(repeats @ model.cv_results_)]
    a, b = closed_form(K, y, model.alpha_, repeats, intercept)
    assert_allclose(model.predict(X), K @ a + b, atol=1e-9)


@pytest.mark.parametrize("rows", [300, 4000])
def test_nystrom_is_the_linear_model_on_the_centres_features(rows):
    X, y = noisy(rows, 3, 3)
    for ours, theirs, method in (
        (KernelRidge(fit_intercept=True), sklearn.linear_model.Ridge(), "predict"),
        (
            KernelLogisticRegression(),
            sklearn.linear_model.LogisticRegression(solver="newton-cg", tol=1e-10),
            "predict_proba",
        ),
    ):
        centres = ours.set_params(kernel="rbf", gamma=0.5, n_centers=80).fit(X, y).support_vectors_
        features = np.linalg.solve(np.linalg.cholesky(rbf(centres, centres, 0.5)), rbf(centres, X, 0.5)).T
        assert (len(centres), ours.is_approximate_) == (80, True)
        assert_allclose(getattr(ours, method)(X), getattr(theirs.fit(features, y), method)(features), atol=1e-3)
        assert certify(ours, X, y).kkt_violation <= 2 * ours.tol


@pytest.mark.parametrize(("rows", "classes", "C"), [(100, 2, 1), (100, 4, 100), (1200, 2, 10), (1200, 3, 1)])
def test_kernel_logistic_regression_is_logistic_regression_on_an_exact_factor(rows, classes, C):
    (X, y), weights = noisy(rows, 4, classes), np.random.default_rng(0).uniform(0.5, 2, rows)
    values, vectors = np.linalg.eigh(rbf(X, X, 0.5))
    factor = vectors * np.sqrt(values.clip(min=0))
    theirs = sklearn.linear_model.LogisticRegression(C=C, solver="newton-cg", tol=1e-11).fit(factor, y, weights)
    ours = KernelLogisticRegression(C=C, gamma=0.5).fit(X, y, weights)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(factor), atol=5e-4)
    assert certify(ours, X, y, weights).kkt_violation <= 1.01 * ours.tol


def classic_perceptron(X, signs, passes):
    X, plane, total, tallies = np.column_stack([X, np.ones(len(X))]), 0.0 * np.append(X[0], 0), 0, []
    while len(tallies) < passes and (not tallies or tallies[-1].any()):
        tallies.append(np.zeros(len(X), int))
        for i, (x, sign) in enumerate(zip(X, signs, strict=True)):
            tallies[-1][i] = sign * (x @ plane) <= 0
            plane = plane + tallies[-1][i] * sign * x
            total = total + plane
    return X @ plane, X @ total / (len(X) * len(tallies)), np.array(tallies)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(
    ("kernel", "form"), [("linear", np.asarray), ("linear", sp.csr_array), (Polynomial(2), np.asarray)]
)
def test_the_perceptron_is_the_classic_one_on_the_feature_map(kernel, form, average):
    X, y = noisy(2200)
    *scores, tallies = classic_perceptron(X if kernel == "linear" else np.asarray(kernel.feature_map(X)), 2 * y - 1, 4)
    with pytest.warns(ConvergenceWarning, match="did not separate"):
        model = KernelPerceptron(kernel=kernel, max_iter=4, average=average).fit(form(X), y)
    assert_array_equal(model.mistakes_, tallies.sum(axis=0))
    assert_array_equal(model.mistakes_per_pass_, tallies.sum(axis=1))
    online = KernelPerceptron(kernel=kernel, average=average)
    for part in 4 * [slice(0, 900), slice(900, None)]:
        online.partial_fit(form(X[part]), y[part], classes=[0, 1])
    for fitted in (model, online):
        assert_allclose(fitted.decision_function(X), scores[average], atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_the_mistake_bound(seed):
    X, y = blobs(2, 40, spread=0.9, seed=seed)
    model, widest = KernelPerceptron(gamma=1).fit(X, y), SVC(gamma=1, C=np.inf).fit(X, y)
    assert (model.score(X, y), model.mistakes_per_pass_[-1]) == (1, 0)
    assert model.mistakes_.sum() <= 2 * ((2 / widest.margin_) ** 2 + widest.intercept_[0] ** 2)


def test_a_tiny_alpha_does_not_blow_up_the_rounding_of_weights():
    random = np.random.default_rng(0)
    X, y, weights = random.normal(size=(40, 3)), random.normal(size=40), random.uniform(0.1, 9, 40)
    model = KernelRidge(1e-4, kernel=1e12 * RBF(2.0)).fit(X, y, weights)
    assert_allclose(model.predict(X), y, atol=1e-6)
