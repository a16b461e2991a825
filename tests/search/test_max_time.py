"""``max_time``, on a clock that only fits and predictions move."""

import functools
import warnings
from dataclasses import dataclass, field

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from tests.problems import noisy
from widemargin import SVC, GridSearchCV, plot
from widemargin.runtime import clock, threads
from widemargin.search import sample
from widemargin.search.values import SharedValues

GRID = {"C": [1e-4, 1, 3], "gamma": [100, 0.1]}
STOPPING_SECONDS = 0.5  # how late an estimator may be


class OwnSVC(SVC):
    pass


@dataclass
class Time:
    now: float = 0.0
    fit_seconds: float = 1.0  # for 100 rows, and quadratic in them
    predict_seconds: float = 0.0
    fits: list = field(default_factory=list)

    def read(self):
        self.now += 1e-9  # so that a limit of 0 is past at the next look
        return self.now


@pytest.fixture
def time(monkeypatch):
    """A fit that does not have its seconds runs as late as it may, and returns a model of status "max_time"."""
    time = Time()
    fit = SVC._fit_quietly
    predict = SVC.predict

    def timed_fit(model, X, y, *arguments, **options):
        needed = time.fit_seconds * (len(y) / 100) ** 2
        limit = model.max_time
        is_stopped = limit is not None and limit < needed
        model.max_time = 0 if is_stopped else limit
        fit(model, X, y, *arguments, **options)
        model.max_time = limit
        time.now += min(needed, limit + STOPPING_SECONDS) if is_stopped else needed
        time.fits.append((len(y), limit))

    @functools.wraps(predict)
    def timed_predict(model, X):
        for _ in range(round(time.predict_seconds / 0.1)):
            time.now += 0.1
            threads.checkpoint()
        return predict(model, X)

    monkeypatch.setattr(clock, "now", time.read)
    monkeypatch.setattr(SVC, "_fit_quietly", timed_fit)
    monkeypatch.setattr(SVC, "predict", timed_predict)
    return time


def search(estimator, grid, data, **options):
    """The fitted search, and the text of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = GridSearchCV(estimator, grid, n_jobs=1, **options).fit(*data)
    assert all(one.category is ConvergenceWarning for one in caught), [str(one.message) for one in caught]
    return found, " ".join(str(one.message) for one in caught)


@pytest.mark.parametrize("limit", [0.01, 1, 4, 12, 25])
@pytest.mark.parametrize(("model", "grid"), [(SVC(), GRID), (SVC(), "auto"), (OwnSVC(), GRID)])
@pytest.mark.parametrize("refit", [True, False])
def test_the_whole_fit_ends_in_time(time, model, grid, limit, refit, monkeypatch):
    monkeypatch.setattr(sample, "_SAMPLE_ROWS", 10)  # whose fits are quick, as a real sample's are
    time.predict_seconds = 0.2
    found, _ = search(model, grid, noisy(125), max_time=limit, refit=refit)
    assert time.now <= limit + max(1, limit / 10)
    assert found.best_params_


@pytest.mark.parametrize("grid", [{f"svc__{name}": values for name, values in GRID.items()}, {"svc__C": [1]}, "auto"])
def test_a_limit_that_is_only_just_not_reached_changes_nothing(time, grid, monkeypatch):
    shared = []
    matrix = SharedValues.matrix
    monkeypatch.setattr(SharedValues, "matrix", lambda *arguments: shared.append(1) or matrix(*arguments))
    pipeline = make_pipeline(StandardScaler(), SVC())
    free, _ = search(pipeline, grid, noisy(90, 400), cv=3)
    seconds = time.now
    shared_when_free = len(shared)
    limited, said = search(pipeline, grid, noisy(90, 400), cv=3, max_time=1.02 * seconds)
    assert not said
    assert time.now == pytest.approx(2 * seconds)
    assert len(shared) == 2 * shared_when_free
    assert_array_equal(limited.cv_results_["mean_test_score"], free.cv_results_["mean_test_score"])
    assert limited.best_estimator_[-1].dual_coef_.tobytes() == free.best_estimator_[-1].dual_coef_.tobytes()
    assert limited.best_estimator_[-1].max_time is None


def test_a_grid_is_ranked_on_the_folds_that_it_finished_and_the_refit_has_its_time(time):
    found, said = search(SVC(max_time=50), GRID, noisy(125), max_time=17)
    table = found.cv_results_
    assert "2 of 5 folds" in said
    assert "refit" not in said
    assert_allclose(table["mean_test_score"], (table["split0_test_score"] + table["split1_test_score"]) / 2)
    assert np.isnan(table["split4_test_score"]).all()
    assert found.best_params_["gamma"] == 0.1
    assert found.best_estimator_.fit_report_.status == "converged"
    assert found.best_estimator_.max_time == 50


def test_auto_ranks_only_finished_candidates(time):
    found, said = search(SVC(), "auto", noisy(125), max_time=20)
    assert not said
    assert np.isfinite(found.cv_results_["split4_test_score"][found.best_index_])
    assert np.isnan(found.cv_results_["mean_test_score"]).any()


def test_if_no_fit_can_finish_a_sample_decides_and_the_refit_gets_the_rest(time, monkeypatch):
    monkeypatch.setattr(sample, "_SAMPLE_ROWS", 100)
    time.fit_seconds = 0.01  # on the sample, and 0.64 s on a fold
    found, said = search(SVC(), GRID, noisy(1000), max_time=1)
    assert time.now <= 2
    assert "ranked on a sample" in said
    assert "refit was cut short" in said
    assert found.best_params_["C"] >= 1
    assert found.best_params_["gamma"] == 0.1
    assert found.best_score_ > 0.65
    assert found.best_estimator_.max_time is None
    rows, limit = time.fits[-1]
    assert rows == 1000
    assert limit > 0.3


@pytest.mark.parametrize("options", [{}, {"error_score": "raise"}, {"scoring": ["f1", "accuracy"], "refit": "f1"}])
def test_slow_scoring_is_stopped_and_is_no_failure(time, options):
    time.fit_seconds = 0.01
    time.predict_seconds = 100
    found, said = search(SVC(), GRID, noisy(), max_time=2, **options)
    assert time.now <= 3
    assert "first candidate" in said
    assert found.best_estimator_.fit_report_.status == "converged"


def test_the_refit_allows_for_its_preprocessing(time):
    def slow(X):
        time.now += len(X) / 60
        return X

    time.fit_seconds = 100
    search(make_pipeline(FunctionTransformer(slow), SVC()), {"svc__C": [1, 2]}, noisy(), max_time=10)
    assert time.now <= 11


def test_a_fit_that_its_own_limit_stops_still_counts(time):
    found, said = search(SVC(max_time=0.5), {"C": [1, 2]}, noisy(125), max_time=100)
    assert np.isfinite(found.cv_results_["mean_test_score"]).all()
    assert "max_time=0.5" in said
    assert "cut short" not in said


@pytest.mark.parametrize("grid", ["auto", GRID])
def test_no_time_means_no_work(time, grid):
    found, said = search(SVC(), grid, noisy(), max_time=0)
    assert time.fits == [(120, 0)]
    assert "first candidate" in said
    assert len(found.cv_results_["params"]) == 1
    assert np.isnan(found.best_score_)
    assert plot.heat_map(found, ax=Figure().subplots()).get_xlabel() == "C"
