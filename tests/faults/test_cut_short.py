"""A fit that a limit cuts short is still of use, and an edited model still saves."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import widemargin as wm
from widemargin import plot
from widemargin.fitting import pairs, ridge
from widemargin.fitting.problems import unsolved
from widemargin.runtime import clock

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2000, 8))
VALUES = X[:, 0] + X[:, 1] + 0.4 * RANDOM.normal(size=len(X))


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("calls_lost", [1, 2], ids=["sampled", "unsolved"])
def test_unreached_pairs_keep_the_classes_shares(probability, calls_lost, monkeypatch):
    random = np.random.default_rng(0)
    y = random.choice(20, 6000, p=[0.81, *[0.01] * 19])
    rows = random.normal(size=(len(y), 10)) + random.normal(size=(20, 10))[y] / 2
    plain, calls = pairs._solve_in_turn, iter(range(2))

    def late(gram, task, split, numbers, control):
        return [unsolved(numbers)] if next(calls) < calls_lost else plain(gram, task, split, numbers, control)

    monkeypatch.setattr(pairs, "_solve_in_turn", late)
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    model = wm.SVC(probability=probability, max_time=1, random_state=0).fit(rows, y)
    assert model.fit_report_.status == "max_time"
    assert model.score(rows, y) > 0.77


@pytest.mark.parametrize("steps", [0, 1, 2, 5, 10])
def test_a_regression_is_never_far_worse_than_a_constant(steps):
    assert wm.SVR(kernel="linear", C=100, max_iter=steps).fit(X, VALUES).score(X, VALUES) > -0.1


def test_a_hard_margin_has_a_certificate_at_max_iter():
    y = X[:, 0] + X[:, 1] > 0
    model = wm.SVC(C=np.inf, kernel="linear", max_iter=50).fit(X, y)
    assert model.fit_report_.kkt_violation == pytest.approx(wm.certify(model, X, y).kkt_violation)


def test_ridge_is_fitted_even_if_choosing_alpha_took_all_the_time(monkeypatch):
    plain, times = ridge.leave_one_out, [0.0]

    def slow(*arguments):
        found = plain(*arguments)
        times.append(times[-1] + 100)
        return found

    monkeypatch.setattr(ridge, "leave_one_out", slow)
    monkeypatch.setattr(clock, "now", lambda: times[-1])
    assert wm.KernelRidgeCV(max_time=1).fit(X[:200], VALUES[:200]).score(X, VALUES) > 0.9


def test_a_fit_with_no_history_can_be_plotted():
    model = wm.SVC(kernel="linear", max_time=0).fit(X, np.arange(len(X)) % 5)
    assert plot.convergence(model).get_ylabel() == "kkt_violation"


def test_a_pruned_model_saves_and_loads(tmp_path):
    model = wm.SVR().fit(X[:200], VALUES[:200])
    kept = abs(model.dual_coef_[0]) > 0.5
    model.support_vectors_ = model.support_vectors_[kept]
    model.dual_coef_ = model.dual_coef_[:, kept]
    model.support_ = model.support_[kept]
    wm.save(model, tmp_path / "m")
    assert_array_equal(wm.load(tmp_path / "m").predict(X), model.predict(X))


def test_reading_an_attribute_does_not_grow_the_pickle():
    model = wm.SVR().fit(X[:200], VALUES[:200])
    size = len(pickle.dumps(model))
    assert len(model.support_vectors_)
    assert len(pickle.dumps(model)) == size


def test_a_subclass_keeps_what_it_set_before_the_fit():
    class Centred(wm.SVR):
        def fit(self, X, y):
            self.mean_ = y.mean()
            return super().fit(X, y - self.mean_)

    assert Centred().fit(X[:50], VALUES[:50]).mean_ == VALUES[:50].mean()
