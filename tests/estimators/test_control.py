"""Limits, interruption, progress, warm starts, threads and memory."""

import io
import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

from tests.problems import blobs, noisy, wavy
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
from widemargin.runtime import progress

MODELS = [SVC(), NuSVC(nu=0.8), SVR(), NuSVR(), OneClassSVM()]
OTHERS = [
    LinearSVC(loss="hinge"),
    LinearSVR(),
    LogisticRegression(),
    KernelLogisticRegression(),
    KernelRidge(kernel="rbf"),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


@pytest.mark.parametrize("model", OTHERS, ids=repr)
@pytest.mark.parametrize(("limit", "value"), [("max_iter", 1), ("max_time", 0.0)])
def test_the_other_solvers_have_the_same_limits(model, limit, value):
    (X, y), model = wavy(3000), clone(model).set_params(**{limit: value})
    y = y > 0 if is_classifier(model) else y
    with pytest.warns(ConvergenceWarning, match=limit):
        model.fit(X, y)
    assert model.fit_report_.status == limit
    assert certify(model, X, y).primal_objective == pytest.approx(model.fit_report_.primal_objective)


@pytest.mark.parametrize("model", [LinearSVC(), LogisticRegression(), KernelLogisticRegression()], ids=repr)
def test_the_other_solvers_start_warm(model):
    (X, y), model = noisy(3000, classes=3), clone(model).set_params(warm_start=True)
    assert model.fit(X, y).fit_report_.iterations > model.fit(X, y).fit_report_.iterations


@pytest.mark.parametrize("model", OTHERS, ids=repr)
def test_the_other_solvers_give_the_same_bytes_on_any_threads(model):
    X, y = noisy(*(2500, 4) if hasattr(model, "kernel") else (30_000, 40), classes=3)
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda n_jobs: clone(model).set_params(n_jobs=n_jobs).fit(X, y), (1, 2, 5)))
    assert len({getattr(fit, "dual_coef_" if hasattr(fit, "kernel") else "coef_").tobytes() for fit in fits}) == 1


@each_model
@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize(("limit", "value"), [("max_iter", 2), ("max_time", 0.0)])
def test_a_limit_returns_the_model_so_far(model, rows, limit, value):
    (X, y), model = noisy(rows), clone(model).set_params(**{limit: value})
    with pytest.warns(ConvergenceWarning, match=limit):
        model.fit(X, y)
    report, proof = model.fit_report_, certify(model, X, y)
    assert (report.status, len(model.predict(X))) == (limit, rows)
    assert report.iterations <= 2
    assert proof.kkt_violation == pytest.approx(report.kkt_violation, rel=1e-3)
    assert proof.constraint_violation < 1e-9


@each_model
@pytest.mark.parametrize(("rows", "classes"), [(300, 3), (3000, 2)])
def test_a_warm_start_reuses_the_last_solution(model, rows, classes):
    X, y = noisy(rows, classes=classes)
    model = clone(model).set_params(warm_start=True)
    cold = model.fit(X, y).fit_report_
    assert model.fit(X, y).fit_report_.iterations <= cold.iterations / 5
    model.set_params(**{"nu": 0.85} if hasattr(model, "nu") else {"C": 0.3})
    for data in ((X, y), (X, y[::-1]), (X[:100, :2], y[:100])):
        proof = certify(model.fit(*data), *data)
        assert proof.kkt_violation <= model.tol
        assert proof.constraint_violation < 1e-9


@each_model
@pytest.mark.parametrize("classes", [2, 4])
def test_threads_do_not_change_a_bit(model, classes):
    X, y = noisy(6400, classes=classes)
    one, three = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(one.dual_coef_, three.dual_coef_)
    assert_array_equal(one.predict(X), three.predict(X))


def fitted_intercept(_=None):
    return SVC(n_jobs=2).fit(*noisy(4000)).intercept_[0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_from_many_threads_after_a_fork_and_under_joblib():
    expected = fitted_intercept()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(fitted_intercept, range(16))) == {expected}
    queue = (fork := multiprocessing.get_context("fork")).Queue()
    child = fork.Process(target=lambda: queue.put(fitted_intercept()), daemon=True)
    child.start()
    assert queue.get(timeout=60) == expected
    assert_array_equal(*(cross_val_score(SVC(), *noisy(), cv=2, n_jobs=n_jobs) for n_jobs in (1, 2)))


@pytest.mark.parametrize("classes", [2, 3])
def test_ctrl_c_ends_a_fit_and_keeps_the_old_model(classes):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    small, labels = blobs()
    model, (X, y) = SVC().fit(small, labels), noisy(100_000, 8, classes)
    SVC().fit(X[:7000], y[:7000])
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(C=1e5).fit(X, y)
    assert_array_equal(model.predict(small), labels)


@pytest.mark.parametrize("terminal", [True, False])
def test_the_bar_shows_in_a_terminal_and_not_in_a_pipe(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.0)
    SVC().fit(*noisy(4000))
    assert "KKT violation" in stream.getvalue() if terminal else not stream.getvalue()


def test_memory_is_the_budget_and_a_term_linear_in_the_rows():
    X, y = noisy(20_000)
    SVC().fit(X[:7000], y[:7000])
    tracemalloc.start()
    SVC(cache_size=4).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**20 + X.nbytes + 420 * len(y)
