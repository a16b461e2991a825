import os
import signal
import threading
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn.model_selection as plain
import sklearn.svm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.problems import noisy, rbf, wavy
from widemargin import SVC, SVR, GridSearchCV, KernelRidge, LogisticRegression, NuSVC, plot
from widemargin.search.values import SharedValues

GRID = {"C": [10, 0.1, 1], "gamma": ["scale", 0.003]}


def assert_same_search(estimator, grid, X, y, fit={}, atol=0.002, **options):  # noqa: B006
    ours, theirs = (kind(estimator, grid, **options).fit(X, y, **fit) for kind in (GridSearchCV, plain.GridSearchCV))
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for name in ours.cv_results_:
        if name.startswith(("mean_test", "mean_train")):
            assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=atol)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=atol)
    assert {name for name in vars(theirs) if name.endswith("_")} <= set(vars(ours))
    return ours


@pytest.mark.parametrize(
    ("estimator", "grid", "data"),
    [
        (SVC(class_weight="balanced"), GRID, noisy(400)),
        (SVC(), GRID, noisy(900, 6, 6)),
        (SVR(), [GRID, {"kernel": ["linear"], "epsilon": [0.1, 0.5]}], wavy(300)),
        (NuSVC(), {"nu": [0.6, 0.8]}, noisy(300)),
        (KernelRidge(kernel="rbf"), {"alpha": [0.1, 1]}, wavy()),
        (LogisticRegression(), {"C": [0.01, 1]}, noisy(classes=3)),
        (SVC(kernel="precomputed"), {"C": [1, 10]}, (rbf(noisy()[0], noisy()[0], 0.2), noisy()[1])),
        (sklearn.svm.SVC(), GRID, noisy()),
    ],
)
def test_the_scores_are_those_of_the_plain_search(estimator, grid, data):
    assert assert_same_search(estimator, grid, *data).predict(data[0]).shape == data[1].shape


def test_groups_weights_and_several_scorers():
    X, y = noisy(300)
    fit = {"groups": np.arange(300) // 7, "sample_weight": 1 + np.arange(300) % 3}
    options = {"scoring": ["roc_auc", "f1"], "refit": "f1", "cv": plain.GroupKFold(3), "return_train_score": True}
    assert_same_search(SVC(), GRID, X, y, fit, **options)


@pytest.mark.parametrize("scaled", [False, True])
def test_wide_data_shares_its_distances(scaled, monkeypatch):
    calls, matrix = [], SharedValues.matrix
    monkeypatch.setattr(SharedValues, "matrix", lambda *arguments: calls.append(1) or matrix(*arguments))
    estimator = make_pipeline(*[StandardScaler()] * scaled, SVC())
    grid = {f"svc__{name}": values for name, values in GRID.items()}
    assert_same_search(
        estimator, grid, *noisy(300, 400), {"svc__sample_weight": 1 + np.arange(300) % 2}, scoring="roc_auc"
    )
    assert len(calls) == 2 * 5 * 2


def test_preprocessing_is_fitted_once_a_fold_on_its_training_rows():
    sizes = []

    class Recorder(StandardScaler):
        def fit(self, X, y=None):
            sizes.append(len(X))
            return super().fit(X)

    grid = {"recorder__with_mean": [True, False], "svc__C": [1, 2, 3], "svc__gamma": [0.1, 1]}
    GridSearchCV(make_pipeline(Recorder(), SVC()), grid, cv=3, refit=False).fit(*noisy(120))
    assert sizes == [80] * 6


def test_nothing_leaks_from_a_validation_fold():
    (X, y), (train, test), seen = noisy(300), (np.arange(200), np.arange(200, 300)), []

    def record(model, *_):
        if model[-1].shape_fit_[0] == 200:
            seen.append([model[-1].kernel_.gamma, *model[-1].class_weight_, *model.decision_function(X[:20])])
        return 0.0

    estimator, others = (
        make_pipeline(StandardScaler(), SVC(class_weight="balanced")),
        (np.arange(50, 300), np.arange(50)),
    )
    for rows, labels in ((X, y), (np.vstack([X[train], 50 * X[test]]), np.append(y[train], 0 * y[test]))):
        GridSearchCV(estimator, {"svc__C": [1, 10]}, scoring=record, cv=[others, (train, test)]).fit(rows, labels)
    assert_allclose(seen[:2], seen[2:], atol=1e-3)


def test_a_failing_candidate_follows_error_score():
    X, y = noisy()
    y[:60] = 0
    with pytest.warns(FitFailedWarning):
        assert (
            GridSearchCV(NuSVC(), {"nu": [0.3, 0.99]}, error_score=-1).fit(X, y).cv_results_["mean_test_score"][1] == -1
        )
    with pytest.raises(ValueError, match="infeasible"):
        GridSearchCV(NuSVC(), {"nu": [0.3, 0.99]}, error_score="raise").fit(X, y)


@pytest.mark.parametrize(
    ("grid", "rare", "message"),
    [
        ({}, 0, "empty"),
        ([], 0, "empty"),
        ({"C": []}, 0, "non-empty"),
        ({"cost": [1]}, 0, "'cost'"),
        ({"C": [1]}, 2, "class 7"),
    ],
)
def test_mistakes_are_named_before_any_work(grid, rare, message):
    X, y = noisy()
    y[:rare] = 7
    with pytest.raises(ValueError, match=message):
        GridSearchCV(SVC(kernel=lambda *_: pytest.fail("work began")), grid).fit(X, y)


def test_auto_widens_its_range_and_drops_the_hopeless():
    X = np.random.default_rng(0).uniform(0, 8, (2500, 2))
    search = GridSearchCV(SVC(), "auto").fit(X, X.astype(int).sum(axis=1) % 2)
    assert search.best_score_ > 0.9
    assert search.best_params_["gamma"] > 4.1 / (2 * X.var())
    assert np.isnan(search.cv_results_["mean_test_score"]).any()
    assert plot.heat_map(search, ax=Figure().subplots()).get_xlabel() == "C"


def fails_on_small_C(model, X, y):
    if model.C < 1:
        raise ZeroDivisionError("no score")
    return np.float32(model.score(X, y))


def two_scores(model, X, y):
    return {"first": model.score(X, y), "second": -abs(model.C - 1)}


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": fails_on_small_C},
        {"scoring": {"plain": "accuracy", "frail": fails_on_small_C}, "refit": "frail", "error_score": -1},
        {"scoring": ("f1", "accuracy"), "refit": False, "return_train_score": True},
        {"scoring": two_scores, "refit": "second"},
        {"refit": lambda results: 1, "cv": [(np.arange(120) < 80, np.arange(120) >= 80)]},
    ],
)
def test_the_table_and_the_warnings_are_those_of_the_plain_search(options):
    def search(kind):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = kind(SVC(), {"C": [-1, 0.1, 1]}, **options).fit(*noisy())
        return found, {(one.category, str(one.message).strip()[:40]) for one in caught}

    ours, our_warnings = search(GridSearchCV)
    theirs, their_warnings = search(plain.GridSearchCV)
    assert our_warnings == their_warnings
    assert {name for name in vars(ours) if name.endswith("_")} == {name for name in vars(theirs) if name.endswith("_")}
    assert getattr(ours, "best_index_", None) == getattr(theirs, "best_index_", None)
    assert type(ours.scorer_) is type(theirs.scorer_)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for name, column in theirs.cv_results_.items():
        assert type(ours.cv_results_[name]) is type(column)
        if "_test_" in name or "_train_" in name:
            assert ours.cv_results_[name].dtype == column.dtype
            assert_allclose(ours.cv_results_[name], column, atol=0.002)


@pytest.mark.parametrize(
    "container", [np.ndarray.tolist, pd.DataFrame, sp.coo_array, lambda X: pa.table(list(X.T), list("abcd"))]
)
def test_any_container_of_rows(container):
    X, y = noisy()
    assert_same_search(SVC(), {"C": [1, 10]}, container(X), y.tolist(), {"sample_weight": [1, 2] * 60})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_time": -1}, "max_time"),
        ({"max_time": np.nan}, "max_time"),
        ({"cache_size": "big"}, "cache_size"),
        ({"param_grid": "all"}, "param_grid"),
        ({"error_score": "skip"}, "error_score"),
        ({"scoring": ["f1", "accuracy"]}, "refit must be set"),
        ({"scoring": lambda *_: "good"}, "must return a number"),
    ],
)
def test_a_wrong_parameter_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        GridSearchCV(SVC(), {"C": [1]}).set_params(**options).fit(*noisy())


def test_ctrl_c_ends_a_search():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    search, (X, y) = GridSearchCV(SVC(), {"C": [1e5, 1e6]}), noisy(60_000, 8)
    SVC().fit(X[:7000], y[:7000])
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)
    assert not hasattr(search, "cv_results_")
