"""Keeps the scores ``K beta``: current for the active rows, and caught up in one batch for the rest.

It also knows how far rounding may have carried them, and can put right the ones that matter.
"""

from __future__ import annotations

import numpy as np

from widemargin.compute.arrays import FLOAT64, Array, inner
from widemargin.gram.base import Gram
from widemargin.solvers.problem import Problem

DEVIATIONS = 6.0  # rounding errors add up like a random walk, and this many deviations are allowed for
_HEADROOM = 4.0  # over the largest error that `verify` sees
_SPOT_CHECKS = 64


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

    def resume(self, beta: Array, scores: Array) -> None:
        """Adopt known scores, before the first `wake`."""
        self.scores[:] = scores
        self._dormant = [(np.arange(self.problem.rows), self.problem.by_row(beta))]

    def _product(self, gram: Gram, rows: Array, coefficients: Array) -> Array:
        columns = coefficients.nonzero()[0]
        self.kernel_values += len(rows) * len(columns)
        return gram.matvec(rows, columns, coefficients[columns])

    def wake(self, wanted: Array | None = None) -> None:
        """Bring all dormant rows up to date, or those marked in ``wanted``."""
        now, batches = self.problem.by_row(self.beta), self._dormant
        self._dormant, woken = [], [self.active]
        for rows, then in batches:
            if wanted is not None and not wanted[rows].all():
                self._dormant.append((rows[~wanted[rows]], then))
                rows = rows[wanted[rows]]
            change = now - then
            if np.count_nonzero(change) < np.count_nonzero(now):
                self.scores[rows] += self._product(self.gram, rows, change)
            else:
                self.scores[rows] = self._product(self.gram, rows, now)
            woken.append(rows)
        self.active = np.sort(np.concatenate(woken)) if self._dormant else np.arange(self.problem.rows)

    def set_aside(self, marks: Array) -> None:
        self._dormant.append((self.active[marks], self.problem.by_row(self.beta)))
        self.active = self.active[~marks]

    def apply(self, rows: Array, change: Array, effect: Array | None = None) -> None:
        """Record that the coefficients of ``rows`` moved. ``effect`` on the active scores may be known."""
        self._travel += inner(change * change, self._sensitivity[rows])
        if effect is None:
            self.kernel_values += len(self.active) * len(rows)
            effect = self.gram.matvec(self.active, rows, change)
        self.scores[self.active] += effect

    def recompute(self, rows: Array) -> Array:
        """Make some scores exact, and return how far off they were."""
        exact = self._product(self.exact, rows, self.problem.by_row(self.beta))
        error, self.scores[rows] = np.abs(exact - self.scores[rows]), exact
        return error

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

    def verify(self) -> None:
        """Recompute in float64 each score that, allowing for rounding, could decide the KKT violation."""
        problem, epsilon = self.problem, np.finfo(self.gram.dtype).eps
        # The model takes every kernel value to be as large as the diagonal, so start below it and measure.
        allowance = self._spread(self.gram.dtype, self._travel) * np.sqrt(self._sensitivity)
        allowance += 4 * epsilon * np.abs(self.scores)
        rises, falls = self.beta < problem.upper, self.beta > problem.lower
        while True:
            low, high = problem.gradient(self.scores + allowance), problem.gradient(self.scores - allowance)
            doubt = np.zeros(len(low), np.bool_)
            for group in range(len(problem.sums)):
                up, down = rises & (problem.group == group), falls & (problem.group == group)
                doubt |= up & (high >= np.where(up, low, -np.inf).max())
                doubt |= down & (low <= np.where(down, high, np.inf).min())
            doubt[:: 1 + problem.rows // _SPOT_CHECKS] = True
            rows = np.flatnonzero(doubt.reshape(-1, problem.rows).any(axis=0) & (allowance > 0))
            worst = (self.recompute(rows) / allowance[rows]).max(initial=0)
            if worst * _HEADROOM <= 1:
                return
            allowance[rows] = 0
            allowance *= 2 * _HEADROOM * worst
