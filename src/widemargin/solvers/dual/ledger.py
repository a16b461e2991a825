"""Keeps the scores ``K beta``: current for the active rows, and caught up in one batch for the rest.

It also keeps a worst-case bound on the error of each, and can put right the ones that matter.
"""

from __future__ import annotations

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import FLOAT64, Array, inner
from widemargin.solvers.problem import Point, Problem

DEVIATIONS = 6.0  # rounding errors add up like a random walk, and this many deviations are allowed for
_SPOT_CHECKS = 64  # support vectors whose true errors stand for those of the rest
_OBJECTIVE_ACCURACY = 1e-5  # the share of the objective by which float32 scores may move it


def rounding_spread(beta: Array, sensitivity: Array, dtype: np.dtype, travel: float = 0.0) -> float:
    """The likely error of a score, over the root of its row's sensitivity. ``travel`` adds that of updates.

    A row's twin variables count apart: where they cancel, their rounding errors do not.
    """
    weight = inner(beta.reshape(-1, len(sensitivity)) * sensitivity, beta) + travel / 8
    return float(np.finfo(dtype).eps) / 2 * weight**0.5


def is_too_noisy(noise: float, violation: float, allowed: float) -> bool:
    """Whether float32 can take a solve no further. The model of ``noise`` is pessimistic."""
    return noise > 100 * max(allowed, 1e-3 * violation)


class Ledger:
    def __init__(self, exact: Gram, gram: Gram, problem: Problem, beta: Array) -> None:
        self.exact, self.gram, self.problem, self.beta = exact, gram, problem, beta
        self.scores = np.zeros(problem.rows)
        self.errors = np.zeros(problem.rows)
        self.active = np.arange(0)
        self.kernel_values = 0
        self._sensitivity = exact.sensitivity()
        self._typical_sensitivity = float(self._sensitivity.sum()) / problem.rows
        self._travel = 0.0
        # Rows set aside, with the coefficients at which their scores were right.
        self._dormant = [(np.arange(problem.rows), np.zeros(problem.rows))]

    @property
    def is_rough(self) -> bool:
        return self.gram is not self.exact

    @property
    def is_current(self) -> bool:
        return not self._dormant

    @property
    def pending_values(self) -> int:
        """At most how many kernel values `wake` needs."""
        return (self.problem.rows - len(self.active)) * int(np.count_nonzero(self.beta))

    def resume(self, known: Point) -> None:
        """Adopt known scores, before the first `wake`."""
        self.scores[:] = known.scores
        self.errors[:] = known.errors
        self._dormant = [(np.arange(self.problem.rows), self.problem.by_row(known.beta))]

    def _add_product(self, rows: Array, columns: Array, weights: Array) -> None:
        if len(rows) and len(columns):
            self.kernel_values += len(rows) * len(columns)
            self._add(rows, *self.gram.bounded_matvec(rows, columns, weights))

    def _add(self, rows: Array, effect: Array, errors: Array) -> None:
        scores = self.scores[rows] + effect
        self.scores[rows] = scores
        self.errors[rows] += errors + np.finfo(FLOAT64).eps * np.abs(scores)

    def wake(self, wanted: Array | None = None) -> None:
        """Bring all dormant rows up to date, or those marked in ``wanted``."""
        now, batches = self.problem.by_row(self.beta), self._dormant
        self._dormant, woken = [], [self.active]
        for rows, then in batches:
            if wanted is not None and not wanted[rows].all():
                self._dormant.append((rows[~wanted[rows]], then))
                rows = rows[wanted[rows]]
            change = now - then
            is_afresh = np.count_nonzero(change) >= np.count_nonzero(now)
            if is_afresh:
                self.scores[rows] = self.errors[rows] = 0
                change = now
            columns = change.nonzero()[0]
            self._add_product(rows, columns, change[columns])
            if is_afresh and not self.is_rough:
                self.errors[rows] = 0
            woken.append(rows)
        self.active = np.sort(np.concatenate(woken)) if self._dormant else np.arange(self.problem.rows)

    def set_aside(self, marks: Array) -> None:
        self._dormant.append((self.active[marks], self.problem.by_row(self.beta)))
        self.active = self.active[~marks]

    def apply(self, rows: Array, change: Array, effect: Array | None = None) -> None:
        """Record that the coefficients of ``rows`` moved. ``effect`` on the active scores may be known."""
        self._travel += inner(change * change, self._sensitivity[rows])
        if effect is None:
            self._add_product(self.active, rows, change)
        else:
            self._add(self.active, effect, self.gram.error_bound(self.active, rows, change))

    def recompute(self, rows: Array) -> Array:
        """Make some scores exact, and return how far off they were."""
        if not len(rows):
            return np.zeros(0)
        coefficients = self.problem.by_row(self.beta)
        support = coefficients.nonzero()[0]
        self.kernel_values += len(rows) * len(support)
        exact = self.exact.matvec(rows, support, coefficients[support])
        drift = self.scores[rows] - exact
        self.scores[rows] = exact
        self.errors[rows] = 0
        return drift

    def restart_exactly(self) -> None:
        """Forget the scores, and with them their errors, and go on in float64."""
        self.gram, self._travel = self.exact, 0.0
        wanted = np.zeros(self.problem.rows, np.bool_)
        wanted[self.active] = True
        self.active, self._dormant = self.active[:0], [(np.arange(len(wanted)), np.zeros(len(wanted)))]
        self.wake(wanted)

    def _spread(self, dtype: np.dtype, travel: float) -> float:
        return rounding_spread(self.beta, self._sensitivity, dtype, travel)

    def noise(self) -> float:
        """The likely rounding error of a typical score."""
        return self._spread(self.gram.dtype, self._travel) * self._typical_sensitivity**0.5

    def least_noise(self) -> float:
        """The same for a score that is computed afresh in float64."""
        return self._spread(FLOAT64, 0.0) * self._typical_sensitivity**0.5

    def verify(self, negligible: float) -> None:
        """Recompute each score that, at its worst, could decide the KKT violation, unless its error is negligible."""
        problem = self.problem
        errors = np.where(np.isfinite(self.errors), self.errors, np.inf)
        if errors.max() <= negligible:
            return
        low, high = problem.gradient(self.scores + errors), problem.gradient(self.scores - errors)
        rises, falls = self.beta < problem.upper, self.beta > problem.lower
        doubt = np.zeros(len(low), np.bool_)
        for group in range(len(problem.sums)):
            up, down = rises & (problem.group == group), falls & (problem.group == group)
            doubt |= up & (high >= np.where(up, low, -np.inf).max())
            doubt |= down & (low <= np.where(down, high, np.inf).min())
        self.recompute(np.flatnonzero(doubt.reshape(-1, problem.rows).any(axis=0) & (errors > negligible)))

    def sharpen_objective(self) -> None:
        """Recompute the support vectors' scores, if a sample's true errors say that they would move the objective.

        The objective decides no status and no label, so an estimate will do here.
        """
        coefficients = self.problem.by_row(self.beta)
        inexact = np.flatnonzero((coefficients != 0) & (self.errors != 0))
        objective = inner(self.problem.target, self.beta) - inner(coefficients, self.scores) / 2
        allowed = _OBJECTIVE_ACCURACY * abs(objective)
        if inner(np.abs(coefficients[inexact]), self.errors[inexact]) <= allowed:
            return
        sample = inexact[:: 1 + len(inexact) // _SPOT_CHECKS].copy()
        terms = coefficients[sample] * self.recompute(sample)
        shared = len(inexact) * abs(terms.mean())  # errors can follow the labels, as where all values are near 1
        scattered = DEVIATIONS * np.sqrt(len(inexact) * np.mean(terms**2))
        if (shared + scattered) / 2 > allowed:
            self.recompute(inexact[self.errors[inexact] != 0])
