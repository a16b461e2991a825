"""Fits on stored or float32 kernel values must reach the optimum that plain float64 rounds do, and prove it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_regressor

import widemargin as wm
from tests.problems import counts, rbf
from widemargin.fitting import plan
from widemargin.gram.store import Store
from widemargin.solvers.dual import stored

ROWS = 1300


def embeddings(rows=ROWS, width=130):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 6)) @ random.normal(size=(6, width)) + 2 * random.normal(size=(rows, width))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


FORMS = {
    "embeddings": embeddings,
    "float32": lambda: embeddings().astype(np.float32),
    "far from zero": lambda: embeddings() + 1e4,
    "heavy tails": lambda: embeddings() * 10.0 ** np.random.default_rng(1).uniform(-2, 1, (ROWS, 1)),
    "near repeats": lambda: embeddings()[np.arange(ROWS) // 4] + 1e-7 * np.random.default_rng(1).random((ROWS, 130)),
    "text": lambda: counts(ROWS, 4000, 50),
}
MODELS = [
    wm.SVC(),
    wm.SVC(C=1e4, gamma=1e-3),
    wm.SVC(C=0.01, class_weight="balanced", shrinking=False),
    wm.NuSVC(nu=0.8),
    wm.SVR(epsilon=0),
    wm.NuSVR(C=10),
    wm.OneClassSVM(nu=0.2),
]


def targets(model, X, classes=2):
    random = np.random.default_rng(2)
    values = X @ random.normal(size=X.shape[1])
    ranks = values.argsort().argsort() / len(values) + 0.2 * random.normal(size=len(values))
    return ranks if is_regressor(model) else ranks.argsort().argsort() * classes // len(ranks)


def assert_is_optimal(model, X, y):
    """A point's dual objective is within its gap of the optimum, so two optimal points must agree that closely."""
    proof = wm.certify(model, X, y)
    report = model.fit_report_
    assert report.status == "converged"
    assert proof.kkt_violation <= model.tol
    assert report.kkt_violation == pytest.approx(proof.kkt_violation, abs=1e-7)
    assert report.dual_objective == pytest.approx(proof.dual_objective, rel=1e-5)
    plain = clone(model).set_params(tol=1e-5, cache_size=0.1).fit(X, y).fit_report_
    assert "stored" not in plain.plan
    assert "float32 block" not in plain.plan
    slack = 1e-5 * abs(plain.dual_objective)
    assert proof.dual_objective - slack <= plain.primal_objective
    assert plain.dual_objective - slack <= proof.primal_objective


@pytest.fixture
def always_stored(monkeypatch):
    monkeypatch.setattr(plan, "_ROUGH_BLOCK_SECONDS", 0)
    monkeypatch.setattr(plan, "_EXACT_BLOCK_SECONDS", 0)
    monkeypatch.setattr(plan, "_NARROWEST_STORE", 0)
    monkeypatch.setattr(plan, "_COSTLY_SECONDS", 0)
    monkeypatch.setattr(plan, "_FEWEST_ROWS_FOR_PILOTS", 1000)
    monkeypatch.setattr(plan, "_SMALLEST_PILOT", 100)


@pytest.mark.usefixtures("always_stored")
@pytest.mark.parametrize("cache_size", [200, 3.5, 1.5], ids=["all rows", "rows are dropped", "few columns"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_formulation_on_a_store(model, cache_size, monkeypatch):
    stores = []
    monkeypatch.setattr(stored, "Store", lambda *shape: stores.append(shape) or Store(*shape))
    X = embeddings()
    y = targets(model, X)
    model = clone(model).set_params(cache_size=cache_size).fit(X, y)
    assert len(stores) > 0
    assert_is_optimal(model, X, y)


@pytest.mark.usefixtures("always_stored")
@pytest.mark.parametrize("cache_size", [200, 1.5])
@pytest.mark.parametrize("form", FORMS)
def test_hostile_rows_on_a_store(form, cache_size):
    X = FORMS[form]()
    y = targets(wm.SVC(), X)
    assert_is_optimal(wm.SVC(C=3, cache_size=cache_size).fit(X, y), X, y)


@pytest.mark.usefixtures("always_stored")
@pytest.mark.parametrize("cache_size", [0.3, 0.5, 1])
@pytest.mark.parametrize("model", [wm.SVR(), wm.SVC(kernel="linear", class_weight="balanced")], ids=repr)
def test_a_narrow_store_where_the_worst_violators_are_on_one_side(model, cache_size):
    X = embeddings()
    y = np.arange(len(X)) % 3 if is_regressor(model) else np.arange(len(X)) % 40 == 0
    assert_is_optimal(clone(model).set_params(cache_size=cache_size).fit(X, y), X, y)


@pytest.mark.usefixtures("always_stored")
def test_ordinary_rounds_on_a_store(monkeypatch):
    monkeypatch.setattr(stored, "_STEPS_PER_ROW", 0)
    X = embeddings()
    y = targets(wm.SVC(), X)
    assert_is_optimal(wm.SVC(cache_size=3.5).fit(X, y), X, y)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("form", ["far from zero", "heavy tails", "near repeats"])
def test_one_float32_block(form, model):
    X = FORMS[form]()[:800]
    y = targets(model, X)
    model = clone(model).fit(X, y)
    assert "float32 block" in model.fit_report_.plan
    assert_is_optimal(model, X, y)


@pytest.mark.parametrize("cache_size", [200, 12], ids=["blocks are kept", "blocks are not"])
@pytest.mark.parametrize("model", [MODELS[1], MODELS[3]], ids=repr)
@pytest.mark.parametrize("form", FORMS)
def test_stacked_pairs(form, model, cache_size, monkeypatch):
    monkeypatch.setattr(plan, "_KEPT_BLOCKS_SHARE", 0.05)
    X = FORMS[form]()
    y = targets(model, X, classes=5)
    model = clone(model).set_params(cache_size=cache_size).fit(X, y)
    assert "stacked" in model.fit_report_.plan
    assert_is_optimal(model, X, y)


def test_a_function_is_asked_for_each_value_about_once_even_with_folds():
    X = embeddings(2500, 20)
    y = targets(wm.SVC(), X)
    asked = []

    def kernel(left, right):
        asked.append(len(left) * len(right))
        return rbf(left, right, 1.0)

    model = wm.SVC(kernel=kernel, probability=True, random_state=0).fit(X, y)
    assert model.fit_report_.kernel_values <= sum(asked) < 1.3 * len(X) ** 2 / 2


@pytest.mark.usefixtures("always_stored")
@pytest.mark.parametrize(("classes", "cache_size"), [(2, 200), (2, 1.5), (6, 200)])
def test_threads_do_not_change_a_bit(classes, cache_size):
    X = embeddings()
    y = targets(wm.SVC(), X, classes)
    one, many = (wm.SVC(probability=True, random_state=0, cache_size=cache_size, n_jobs=n).fit(X, y) for n in (1, 7))
    assert_array_equal(one.dual_coef_, many.dual_coef_)
    assert_array_equal(one.probA_, many.probA_)
