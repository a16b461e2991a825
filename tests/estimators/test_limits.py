"""One contract for the limits of every estimator, on a clock that only work moves."""

import functools
import math
import pickle
import tracemalloc
import warnings
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import roc_auc_score

from tests.problems import blobs, noisy
from widemargin import (
    SVC,
    SVR,
    GridSearchCV,
    KernelLogisticRegression,
    KernelPerceptron,
    KernelRidge,
    KernelRidgeCV,
    LinearSVC,
    LinearSVR,
    LogisticRegression,
    NuSVC,
    NuSVR,
    OneClassSVM,
    certify,
    load,
    save,
)
from widemargin.runtime import clock, threads

LIMIT = 5.0  # seconds
LATEST = LIMIT + 0.7  # the grace and the overtime of `Limits` take 0.49, which leaves some 40 checkpoints
TICK = 0.005  # seconds for each checkpoint, once the limit is reached
CACHE = 2  # MiB: so little that a few thousand rows take the route of a large problem


@dataclass(frozen=True)
class Case:
    estimator: object
    classes: int = 2
    rows: int = 3000

    def new(self, **options):
        return clone(self.estimator).set_params(n_jobs=1, **options)

    def data(self, rows=None, seed=0):
        X, y = noisy(rows or self.rows, 8, self.classes, seed)
        if is_regressor(self.estimator):
            return X, X[:, 0] + np.sin(X[:, 1]) + 0.3 * y
        X[np.arange(len(y)), y] += 1
        return X, y


CASES = {
    "SVC": Case(SVC(cache_size=CACHE)),
    "SVC-many-classes": Case(SVC(cache_size=CACHE), classes=4),
    "NuSVC": Case(NuSVC(nu=0.3, cache_size=CACHE)),
    "SVR": Case(SVR(cache_size=CACHE)),
    "NuSVR": Case(NuSVR(cache_size=CACHE), rows=2000),
    "OneClassSVM": Case(OneClassSVM(cache_size=CACHE)),
    "LinearSVC": Case(LinearSVC()),
    "LinearSVR": Case(LinearSVR()),
    "LogisticRegression": Case(LogisticRegression(), classes=3),
    "KernelRidge": Case(KernelRidge(kernel="rbf")),
    "KernelRidge-centres": Case(KernelRidge(kernel="rbf", n_centers=150)),
    "KernelRidgeCV": Case(KernelRidgeCV(kernel="rbf"), rows=1100),
    "KernelLogisticRegression": Case(KernelLogisticRegression(), rows=2000),
    "KernelPerceptron": Case(KernelPerceptron(gamma=0.5)),
    "GridSearchCV": Case(GridSearchCV(SVC(cache_size=CACHE), {"C": [0.3, 1]}, cv=2)),
}
every_case = pytest.mark.parametrize("name", CASES)


@dataclass
class Work:
    """Counts checkpoints and readings of the clock. Time stands still, jumps at one of them, and then runs."""

    jump_at: float = math.inf
    jump_to: float = LIMIT
    interrupt_at: float = math.inf
    looks: int = 0
    checkpoints: int = 0
    seconds: float = 0.0

    def read(self):
        self.looks += 1
        if self.looks >= self.jump_at:
            self.seconds = max(self.seconds, self.jump_to)
        return self.seconds

    def checkpoint(self):
        self.checkpoints += 1
        if self.checkpoints == self.interrupt_at:
            raise KeyboardInterrupt
        if self.read():
            self.seconds += TICK


@contextmanager
def counting(**options):
    work = Work(**options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now", work.read)
        patch.setattr(threads, "raise_if_cancelled", work.checkpoint)  # modules import `checkpoint` itself by name
        yield work


def inner(model):
    return getattr(model, "best_estimator_", model)


def with_max_iter(model, steps):
    return model.set_params(**{"estimator__max_iter" if isinstance(model, GridSearchCV) else "max_iter": steps})


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X[:200])


def outcome(model, X):
    report = inner(model).fit_report_
    return report.status, report.plan, report.iterations, report.kernel_values, scores(model, X).tobytes()


@functools.cache
def within_limits(name):
    """A fit whose limits are not reached, and the work that it took."""
    with counting() as work:
        return with_max_iter(CASES[name].new(max_time=LIMIT), 10**7).fit(*CASES[name].data()), work


def skill(model, case):
    """On new rows: 0 for chance, and 1 for no error."""
    X, y = case.data(600, seed=1)
    if is_regressor(model):
        return model.score(X, y)
    if is_classifier(model):
        return (model.score(X, y) - 1 / case.classes) / (1 - 1 / case.classes)
    is_usual = np.arange(len(X)) < len(X) / 2
    return 2 * roc_auc_score(is_usual, model.decision_function(np.where(is_usual[:, None], X, 3 * X))) - 1


def assert_honest(model, X, y):
    report = model.fit_report_
    if not report.is_known or isinstance(model, KernelPerceptron):  # which reports its last pass, and not its model
        return
    proof = certify(model, X, y)
    close = functools.partial(pytest.approx, rel=1e-6, abs=1e-9)
    assert report.primal_objective == close(proof.primal_objective)
    if isinstance(model, LinearSVC | LinearSVR | LogisticRegression):  # certify solves for a sharper bound of its own
        assert report.dual_objective <= proof.dual_objective * (1 + 1e-6)
        assert report.kkt_violation >= proof.kkt_violation - 1e-9
    else:
        assert report.dual_objective == close(proof.dual_objective)
        assert report.kkt_violation == close(proof.kkt_violation)


@every_case
def test_limits_that_are_not_reached_change_nothing(name):
    X, y = CASES[name].data()
    free = with_max_iter(CASES[name].new(), -1).fit(X, y)
    assert outcome(within_limits(name)[0], X) == outcome(free, X)


@every_case
@pytest.mark.parametrize("late", [0.0, 0.31], ids=["deadline", "cutoff"])
@pytest.mark.parametrize("share", [0.0, 0.5], ids=["early", "midway"])
def test_a_fit_that_runs_out_of_time_stops_with_a_useful_model(name, share, late):
    case = CASES[name]
    X, y = case.data()
    jump_at = max(2, share * within_limits(name)[1].looks)  # the first look starts the clock
    with counting(jump_at=jump_at, jump_to=LIMIT + late) as work, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = case.new(max_time=LIMIT).fit(X, y)
    assert LIMIT <= work.seconds <= LATEST
    if name == "KernelRidgeCV" and not late:  # it has no steps to stop between, so it runs on and ends in the grace
        assert outcome(model, X) == outcome(within_limits(name)[0], X)
        return
    if name != "GridSearchCV" or late:  # a search's refit, too, may end in the grace
        assert inner(model).fit_report_.status == "max_time"
    assert any(one.category is ConvergenceWarning and "max_time" in str(one.message) for one in caught)
    assert skill(model, case) > 0.5
    assert_honest(inner(model), X, y)


@every_case
def test_max_iter_bounds_the_steps(name):
    steps = 2
    X, y = CASES[name].data()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = inner(with_max_iter(CASES[name].new(), steps).fit(X, y))
    assert np.max(model.n_iter_) <= steps
    if np.max(inner(within_limits(name)[0]).n_iter_) > steps:
        assert model.fit_report_.status == ("not_separated" if name == "KernelPerceptron" else "max_iter")
        assert any(f"max_iter={steps}" in str(one.message) for one in caught)
    assert model.fit_report_.is_known
    assert_honest(model, X, y)


@every_case
def test_an_interrupt_leaves_an_unfitted_estimator_unfitted(name):
    X, y = CASES[name].data()
    model = CASES[name].new()
    before = set(vars(model))
    with counting(interrupt_at=1) as work, pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert work.checkpoints == 1
    assert set(vars(model)) == before
    with pytest.raises(NotFittedError):
        model.predict(X)


@every_case
def test_an_interrupt_midway_leaves_the_last_fit(name):
    X, y = CASES[name].data()
    model = CASES[name].new().fit(X[:100, :5], y[:100])
    before = pickle.dumps(model)
    midway = math.ceil(within_limits(name)[1].checkpoints / 2)
    with counting(interrupt_at=midway) as work, pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert work.checkpoints == midway
    assert pickle.dumps(model) == before


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


# KernelRidgeCV factorises the whole matrix, and limits its rows instead.
@pytest.mark.parametrize("name", [name for name in CASES if name != "KernelRidgeCV"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_memory_stays_far_below_the_kernel_matrix(name):
    within_limits(name)  # so that loading the code is not counted
    model = CASES[name].new()
    has_default_budget = name in ("KernelRidge", "KernelLogisticRegression", "KernelPerceptron")
    rows = 11_000 if has_default_budget else 4000  # the matrix must dwarf that budget, of 200 MiB
    X, y = CASES[name].data(rows)
    if has_default_budget:
        model.set_params(max_iter=2)  # later steps are like these, and slow at this size
    peak = peak_bytes(lambda: model.fit(X, y).predict(X))
    assert peak < 8 * rows**2 / (4 if has_default_budget else 10)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_one_row_for_each_class_is_fitted():
    X, y = blobs(250, size=1, spread=0)
    assert_array_equal(SVC(gamma=1, n_jobs=1).fit(X, y).predict(X), y)


def test_many_classes_keep_their_route_under_limits():
    X, y = blobs(200, size=30)
    with counting() as free_work:
        free = SVC(gamma=1, n_jobs=1).fit(X, y)
    with counting() as work:
        limited = SVC(gamma=1, n_jobs=1, max_iter=100_000, max_time=LIMIT).fit(X, y)
    assert work.checkpoints == free_work.checkpoints
    assert outcome(limited, X) == outcome(free, X)


@pytest.mark.parametrize(
    "estimator",
    [SVC(), SVC(kernel="linear"), LinearSVC(), LogisticRegression(), KernelRidge(), KernelPerceptron(kernel="linear")],
    ids=repr,
)
def test_memory_and_file_follow_the_values_and_not_the_columns(estimator, tmp_path):
    rows, filled, width = 2000, 10, 1 << 27
    random = np.random.default_rng(0)
    places = np.repeat(np.arange(rows), filled), random.integers(width, size=rows * filled)
    X = sp.csr_array((random.uniform(0.5, 1, rows * filled), places), shape=(rows, width))
    y = np.arange(rows) % 2
    path = tmp_path / "model"
    model = clone(estimator).set_params(n_jobs=1)

    def use():
        save(model.fit(X, y), path)
        assert_array_equal(load(path).predict(X[:200]) > 0.5, y[:200])

    assert peak_bytes(use) < width  # not even a byte for each column
    assert path.stat().st_size < 50 * X.nnz
