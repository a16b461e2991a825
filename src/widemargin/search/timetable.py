"""Divides ``max_time`` between the trials and the refit. It only ever stops work: it never chooses how to do it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from sklearn.exceptions import ConvergenceWarning

from widemargin.estimators.base import Estimator
from widemargin.runtime.limits import Limits
from widemargin.search.candidates import Outcome

_MOST_KEPT_BACK = 0.5  # of the limit: the refit is worth no more than the whole search
_LEAST_KEPT_BACK_BLIND = 0.2  # of the limit, while no fit has ended: enough to compare candidates on a sample
_REFIT_MARGIN = 2.0  # a trial starts from its neighbour's solution, and the refit from nothing
_OVERTIME_SECONDS = 0.3  # of the second that a search may be late; a fit that is stopped needs the rest
_MOMENT_SECONDS = 1e-3  # still gets a small sample fitted, whereas 0 asks for no work


class Timetable:
    """``refit_growth`` is how many times longer the refit should take than a trial, or 0 if there is no refit."""

    def __init__(self, limits: Limits, refit_growth: float) -> None:
        self.limits = limits
        self.refit_growth = refit_growth
        self.is_cut_short = False
        self._length = max(0.0, limits.seconds_left)
        self._pending = 0
        self._side_by_side = 1
        self._fitted = 0
        self._spent = 0.0
        self._first_fit = 0.0
        self._leading_fit = 0.0

    def expect(self, trials: int, side_by_side: int) -> None:
        self._pending = trials
        self._side_by_side = side_by_side

    def note(self, outcome: Outcome | None, *, is_leading: bool) -> None:
        """Learn from a trial that has ended, or that had no time to."""
        if outcome is None:
            self.is_cut_short = True
            return
        self._pending -= 1
        if outcome.error is not None:
            return
        if not self._fitted:
            self._first_fit = outcome.fit_seconds
        if is_leading:
            self._leading_fit = outcome.fit_seconds
        self._fitted += 1
        self._spent += outcome.fit_seconds + outcome.score_seconds

    def seconds_for_trials(self) -> float:
        if self.limits.deadline == math.inf:
            return math.inf
        return self.limits.seconds_left - self._kept_back()

    def enforced(self) -> AbstractContextManager[None]:
        """Inside this block, predictions and kernel values raise `OutOfTimeError` when the trials' time is up."""
        if self.limits.deadline == math.inf:
            return self.limits.enforced()
        return replace(self.limits, cutoff=self.limits.deadline - self._kept_back()).enforced()

    def _kept_back(self) -> float:
        most = _MOST_KEPT_BACK * self._length
        waiting = max(0, self._pending - self._side_by_side)
        if not self._fitted:  # if the first fits take half of the time, those that wait cannot finish either
            return most if waiting else _LEAST_KEPT_BACK_BLIND * self._length
        # The first fit also paid for the preprocessing and the shared distances, as the refit will.
        ample = _REFIT_MARGIN * self.refit_growth * max(self._leading_fit, self._first_fit)
        if self.is_cut_short:
            return min(most, ample)
        # A margin must not stop a search that can finish. The refit has all the cores that the trials now share.
        work_left = self.refit_growth * self._leading_fit + waiting * self._spent / self._fitted
        return min(most, ample, work_left / self._side_by_side)

    def _seconds_with_overtime(self) -> float:
        return self.limits.seconds_left + _OVERTIME_SECONDS

    def seconds_for_a_sample(self) -> float:
        if not self.limits.may_solve_late:
            return 0.0
        share = 1 - _MOST_KEPT_BACK if self.refit_growth else 1.0
        return max(0.0, share * self._seconds_with_overtime())

    def seconds_for_the_refit(self, preprocessing_seconds: float) -> float:
        """The model's own limit, which starts to run only after the preprocessing."""
        if not self.limits.may_solve_late:
            return 0.0
        return max(_MOMENT_SECONDS, self._seconds_with_overtime() - preprocessing_seconds)


@contextmanager
def held_to(seconds: float, model: Estimator) -> Iterator[None]:
    """Lower the model's ``max_time`` for one fit, and then give it the user's own again."""
    own = model.max_time
    if _is_tighter(seconds, model):
        model.max_time = seconds
    try:
        yield
    finally:
        model.max_time = own


@contextmanager
def quietly_held_to(seconds: float, model: Estimator) -> Iterator[None]:
    """The same around a public ``fit``, whose warning would name a ``max_time`` that the user never set."""
    if not _is_tighter(seconds, model):
        yield
        return
    with held_to(seconds, model), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*max_time", ConvergenceWarning)
        yield


def was_stopped_by(seconds: float, model: Estimator) -> bool:
    """Whether that limit ended the fit, and not the model's own."""
    return _is_tighter(seconds, model) and status_of(model) == "max_time"


def status_of(model: Estimator) -> str:
    """A subclass's ``fit`` need not leave a report."""
    return model.fit_report_.status if hasattr(model, "fit_report_") else "converged"


def _is_tighter(seconds: float, model: Estimator) -> bool:
    own = model.max_time
    return seconds < (math.inf if own is None else own)
