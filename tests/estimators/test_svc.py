import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.problems import blobs, counts, noisy, rbf
from widemargin import SVC, NotSeparableError, NuSVC, certify

XOR = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]


def test_two_points_on_a_line():
    model = SVC(kernel="linear", C=np.inf).fit([[0], [2]], [-1, 1])
    assert_allclose([model.coef_[0, 0], model.intercept_[0], model.margin_], [1, -1, 2])
    assert_allclose(model.dual_coef_, [[-0.5, 0.5]])


def test_xor():
    model = SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=np.inf, tol=1e-9).fit(*XOR)
    assert_allclose(abs(model.dual_coef_), np.full((1, 4), 1 / 8))
    assert model.intercept_[0] == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(
    ("kernel", "data"),
    [
        ("linear", XOR),
        ("linear", ([[0], [1], [2]], [0, 1, 0])),
        ("linear", noisy(5000, 10)),
        ("poly", noisy(3000, 3)),
        ("rbf", noisy(3000, 2)),
        ("rbf", ([[0], [1], [1]], [0, 1, 0])),
    ],
)
def test_inseparable_data_has_no_hard_margin(kernel, data):
    with pytest.raises(NotSeparableError, match="finite C"):
        SVC(kernel=kernel, C=np.inf).fit(*data)


def test_with_no_free_vector_the_intercept_is_the_midpoint():
    model = SVC(kernel="linear", C=0.01).fit([[0], [2]], [0, 1])
    assert (len(model.free_support_), list(model.bounded_support_)) == (0, [0, 1])
    assert model.intercept_[0] == pytest.approx(-0.02)


@pytest.mark.parametrize("seed", range(6))
def test_feasibility_duality_and_geometry(seed):
    (X, y), C = noisy(150, seed=seed), 10.0 ** (seed - 2)
    model = SVC(C=C, gamma=0.3).fit(X, y)
    beta, slack, report = model.dual_coef_[0], model.slack(X, y), model.fit_report_
    norm = beta @ rbf(model.support_vectors_, model.support_vectors_, 0.3) @ beta
    assert abs(beta.sum()) < 1e-11 * C
    assert (beta * (2 * y - 1)[model.support_] > 0).all()
    assert_array_equal(model.bounded_support_, model.support_[abs(beta) >= C])
    assert abs(beta).max() <= C
    assert slack[model.free_support_].max(initial=0) <= 1e-3
    assert model.margin_ == pytest.approx(2 / norm**0.5)
    assert report.primal_objective == pytest.approx(norm / 2 + C * slack.sum())
    assert report.dual_objective == pytest.approx(abs(beta).sum() - norm / 2)
    assert report.duality_gap == pytest.approx(report.primal_objective - report.dual_objective, abs=1e-9)
    assert report.duality_gap >= 0


def test_the_hinge_form_is_the_same_problem():
    (X, y), strength, random = noisy(), 0.02, np.random.default_rng(0)
    model = SVC(kernel="linear", C=1 / (2 * strength * len(y)), tol=1e-9).fit(X, y)

    def objective(wb):
        return np.maximum(0, 1 - (2 * y - 1) * (X @ wb[:-1] + wb[-1])).mean() + strength * wb[:-1] @ wb[:-1]

    best = np.append(model.coef_, model.intercept_)
    assert objective(best) == pytest.approx(2 * strength * model.fit_report_.dual_objective)
    assert all(objective(best + 1e-3 * random.normal(size=5)) > objective(best) for _ in range(200))


@pytest.mark.parametrize("rows", [100, 3000])
def test_row_order_label_swap_and_shift_change_nothing(rows):
    X, y = noisy(rows)
    order = np.random.default_rng(0).permutation(rows)

    def scores(X, y):
        return SVC(gamma=0.3, tol=1e-7).fit(X, y).decision_function(X)

    assert_allclose(scores(X[order], y[order]), scores(X, y)[order], atol=1e-11)
    assert_allclose(-scores(X, 1 - y), scores(X, y), atol=1e-5)
    assert_allclose(scores(X + 1e6, y), scores(X, y), atol=1e-5)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-7.0, 3.0], pd.Categorical(["a", "b"])])
def test_any_labels_data_frames_and_pickling(labels):
    X, y = blobs()
    frame, y = pd.DataFrame(X, columns=["u", "v"]), pd.Series(labels).iloc[y]
    model = pickle.loads(pickle.dumps(SVC().fit(frame, y)))
    assert list(model.predict(frame)) == list(y)
    assert model.slack(frame, y).max() < 1
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["v", "u"]])


@pytest.mark.parametrize(
    ("X", "y", "parameters", "message"),
    [
        ([[np.nan], [1]], [0, 1], {}, "NaN"),
        (np.array([[np.inf], [1]]), np.array([0, 1]), {}, "infinity"),
        ([[0], [1]], [1, 1], {}, "1 class"),
        ([[0], [1]], [0.5, 1.2], {}, "continuous"),
        ([[0], [1]], ["a", None], {}, "missing labels"),
        (np.empty((0, 2)), [], {}, "0 sample"),
        ([[0], [1]], [0, 1, 1], {}, "inconsistent"),
        ([[0], [1]], [0, 1], {"C": -1}, "'C' parameter"),
        ([[0], [1]], [0, 1], {"kernel": "gauss"}, "'kernel' parameter"),
        ([[0], [1]], [0, 1], {"n_jobs": 0}, "n_jobs"),
        ([[1, 0.9], [0, 1]], [0, 1], {"kernel": "precomputed"}, "not symmetric"),
        ([[0], [1]], [0, 1], {"kernel": lambda A, B: np.ones(3)}, "returned shape"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(X, y, parameters, message):
    good, labels = blobs()
    fitted, fresh = SVC().fit(good, labels), SVC(**parameters)
    before = fitted.decision_function(good)
    for model in (fitted.set_params(**parameters), fresh):
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)
    assert_array_equal(fitted.set_params(n_jobs=None).decision_function(good), before)
    with pytest.raises(NotFittedError):
        fresh.predict(good)


def test_certify_reads_the_model_and_the_data():
    X, y = noisy()
    model = SVC().fit(X, y)
    assert certify(model, X, 1 - y).constraint_violation > 0.5
    with pytest.raises(ValueError, match="same order"):
        certify(model, X[::-1], y[::-1])
    model.dual_coef_ = model.dual_coef_ / 2
    assert certify(model, X, y).kkt_violation > 0.1


def test_screening_in_float32_never_changes_a_label():
    X, y = noisy(3000, 3)
    model = SVC(C=100).fit(X, y)
    left, right = X[model.predict(X) == 0][:1000], X[model.predict(X) == 1][:1000]
    for _ in range(30):  # bisect onto the boundary
        middle = (left + right) / 2
        positive = (model.decision_function(middle) > 0)[:, None]
        left, right = np.where(positive, left, middle), np.where(positive, middle, right)
    rows = np.vstack([X, left, right, X * 1e30])
    assert_array_equal(model.predict(rows), model.decision_function(rows) > 0)


def test_a_function_is_asked_only_for_blocks():
    (X, y), sizes = noisy(4000), []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return rbf(A, B, 0.3)

    model = SVC(kernel=kernel).fit(X, y)
    assert_allclose(model.decision_function(X), SVC(gamma=0.3).fit(X, y).decision_function(X), atol=0.01)
    assert max(sizes) <= 4000**2 / 3


def test_a_function_can_compare_strings():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    model = SVC(kernel=shared_letters).fit(["abc", "abd", "xyz", "xyw"], [0, 0, 1, 1])
    assert list(model.predict(["ab", "zy"])) == [0, 1]


@pytest.mark.parametrize(("features", "filled", "classes"), [(200, 10, 2), (20000, 80, 5)])
def test_sparse_rows_give_the_dense_optimum(features, filled, classes):
    X = counts(1800, features, filled)
    y = (X @ np.random.default_rng(0).normal(size=features)).argsort().argsort() * classes // 1800
    model = SVC(tol=1e-5, decision_function_shape="ovo").fit(X, y)
    squares = X.multiply(X).sum(axis=1)
    K = np.exp(-model.kernel_.gamma * (squares[:, None] + squares - 2 * (X @ X.T).toarray()))
    reference = SVC(kernel="precomputed", tol=1e-5, decision_function_shape="ovo").fit(K, y)
    assert_allclose(model.decision_function(X), reference.decision_function(K), atol=1e-3)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize(("rows", "classes"), [(300, 2), (4000, 2), (400, 4), (1200, 6)])
def test_probabilities(kind, rows, classes):
    X, y = noisy(2 * rows, 4, classes)
    parameters = {"probability": True, "random_state": 3} | ({"nu": 0.8} if kind is NuSVC else {})
    model = kind(**parameters).fit(X[:rows], y[:rows])
    held, truth = X[rows:], y[rows:]
    probabilities = model.predict_proba(held)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(held), probabilities.argmax(axis=1))
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(held, truth), abs=0.07)
    assert_array_equal(kind(**parameters, n_jobs=1).fit(X[:rows], y[:rows]).predict_proba(held), probabilities)
    if classes == 2:
        assert (np.diff(probabilities[model.decision_function(held).argsort(), 1]) >= 0).all()


def test_probabilities_come_from_held_out_scores():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 5)), random.integers(2, size=400)
    model = SVC(C=100, gamma=2, probability=True, random_state=0).fit(X, y)
    assert ((model.decision_function(X) > 0) == y).all()
    assert model.predict_proba(X).max() < 0.7


@pytest.mark.parametrize("model", [SVC(C=3), NuSVC(nu=0.3)], ids=repr)
@pytest.mark.parametrize("probability", [False, True])
def test_many_small_pairs_solved_at_once_agree_with_libsvm(model, probability):
    random = np.random.default_rng(0)
    y = random.integers(9, size=400)
    X = random.normal(size=(400, 4)) + random.normal(size=(9, 4))[y]
    ours = clone(model).set_params(tol=1e-6, probability=probability, decision_function_shape="ovo").fit(X, y)
    options = {
        name: value
        for name, value in ours.get_params().items()
        if name in ("C", "nu", "tol", "decision_function_shape")
    }
    theirs = getattr(sklearn.svm, type(model).__name__)(**options).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-3)
    for name, value in vars(certify(ours, X, y)).items():
        assert getattr(ours.fit_report_, name) == pytest.approx(value, rel=1e-6, abs=1e-8)
