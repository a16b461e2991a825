"""The scores of a large problem: current for the active rows, and caught up in batches for those shrunk away.

Each score carries a worst-case bound on its error, so that only those that matter need be recomputed in float64.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.gram.base import Gram, Product
from widemargin.gram.store import Store
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.jit import jit
from widemargin.solvers.dual import doubt, noise
from widemargin.solvers.dual.loop import DEVIATIONS
from widemargin.solvers.optimality import gap_terms, multipliers_of
from widemargin.solvers.problem import Point, Problem

_SPOT_CHECKS = (64, 1024)  # scores whose true errors stand for the rest's: more, if few leave it in doubt
_UPDATE_NOISE = 1 / 8  # of a fresh sum's: an update's values are mostly those that the sum had, with the same errors


class _Shrunk(NamedTuple):
    rows: Array
    coefficients: Array  # at which their scores were right


@jit
def _add(rows: Array, effect: Array, bounds: Array, scores: Array, errors: Array) -> None:
    for at in range(len(rows)):
        row = rows[at]
        scores[row] += effect[at]
        errors[row] += bounds[at] + noise.ROUNDOFF_64 * abs(scores[row])


class KeptScores:
    """``beta`` is the caller's, who tells of each change to it. At first no row is active."""

    def __init__(self, exact: Gram, gram: Gram, problem: Problem, beta: Array, known: Point | None) -> None:
        self.exact = exact
        self.gram = gram  # the float32 form of `exact`, or that itself
        self.problem = problem
        self.beta = beta
        self.scores = np.zeros(problem.rows)
        self.errors = np.zeros(problem.rows)
        self.active = np.arange(0)
        self.kernel_values = 0
        self.store: Store | None = None  # of the values of `gram`
        self._sensitivity = exact.sensitivity()
        self._typical_sensitivity = float(self._sensitivity.mean())
        self._travel = 0.0  # the weighted squares of all the updates
        then = np.zeros(problem.rows)
        if known is not None and known.scores is not None:
            self.scores[:] = known.scores
            self.errors[:] = known.errors
            then = problem.by_row(known.beta)
        self._shrunk = [_Shrunk(np.arange(problem.rows), then)]

    @property
    def is_rough(self) -> bool:
        return self.gram is not self.exact

    @property
    def is_whole(self) -> bool:
        return not self._shrunk

    def noises(self) -> tuple[float, float]:
        """The likely rounding error of a typical score as it stands, and of one computed afresh in float64."""
        squares = noise.weighted_squares(self.beta, self._sensitivity)
        roundoff = noise.ROUNDOFF_32 if self.is_rough else noise.ROUNDOFF_64
        as_it_stands = roundoff * ((squares + _UPDATE_NOISE * self._travel) * self._typical_sensitivity) ** 0.5
        return as_it_stands, noise.ROUNDOFF_64 * (squares * self._typical_sensitivity) ** 0.5

    def _add_product(self, rows: Array, columns: Array, weights: Array) -> None:
        if len(rows) and len(columns):
            product = self._product(self.gram, rows, columns, weights)
            _add(rows, product.values, product.errors, self.scores, self.errors)

    def _product(self, gram: Gram, rows: Array, columns: Array, weights: Array) -> Product:
        source = self.store if self.store and gram is self.gram else gram
        product = source.product(rows, columns, weights)
        self.kernel_values += product.computed
        return product

    def update(self, rows: Array, change: Array, effect: Array | None = None) -> None:
        """Record that the coefficients of ``rows`` moved. Their ``effect`` on the active scores may be known."""
        self._travel += inner(change * change, self._sensitivity[rows])
        if effect is None:
            self._add_product(self.active, rows, change)
        else:
            _add(self.active, effect, self.gram.error_bound(self.active, rows, change), self.scores, self.errors)

    def shrink(self, is_kept: Array) -> None:
        self._shrunk.append(_Shrunk(self.active[~is_kept], self.problem.by_row(self.beta)))
        self.active = self.active[is_kept]

    def unshrink(self, is_wanted: Array | None = None) -> None:
        """Bring all the rows up to date and make them active, or only those that are wanted."""
        now = self.problem.by_row(self.beta)
        batches, self._shrunk = self._shrunk, []
        active = [self.active]
        for rows, then in batches:
            if is_wanted is not None and not is_wanted[rows].all():
                self._shrunk.append(_Shrunk(rows[~is_wanted[rows]], then))
                rows = rows[is_wanted[rows]]
            self._catch_up(rows, now, then)
            active.append(rows)
        self.active = np.sort(np.concatenate(active)) if self._shrunk else np.arange(self.problem.rows)

    def begin(self, is_wanted: Array | None) -> None:
        """Make the first rows active. The support vectors are scored with them, as their values are symmetric."""
        if is_wanted is None or self._shrunk[0].coefficients.any():
            self.unshrink(is_wanted)
            return
        self.unshrink(is_wanted | (self.problem.by_row(self.beta) != 0))
        if not is_wanted[self.active].all():
            self.shrink(is_wanted[self.active])

    def _catch_up(self, rows: Array, now: Array, then: Array) -> None:
        change = now - then
        moved = change.nonzero()[0]
        support = now.nonzero()[0]
        if len(moved) < len(support):
            self._add_product(rows, moved, change[moved])
            return
        self.scores[rows] = 0
        self.errors[rows] = 0
        self._add_product(rows, support, now[support])
        if not self.is_rough:
            self.errors[rows] = 0

    def use_float64(self) -> None:
        """Forget the scores, and with them their errors."""
        self.gram = self.exact
        self.store = None
        self._travel = 0.0
        was_active = np.zeros(self.problem.rows, np.bool_)
        was_active[self.active] = True
        self.active = self.active[:0]
        self._shrunk = [_Shrunk(np.arange(self.problem.rows), np.zeros(self.problem.rows))]
        self.unshrink(was_active)

    def recompute(self, rows: Array) -> Array:
        """Make some scores exact, and return how far off they were."""
        if not len(rows):
            return np.zeros(0)
        coefficients = self.problem.by_row(self.beta)
        support = coefficients.nonzero()[0]
        exact = self._product(self.exact, rows, support, coefficients[support]).values
        drift = self.scores[rows] - exact
        self.scores[rows] = exact
        self.errors[rows] = 0
        return drift

    def verify(self, negligible: float) -> None:
        """Recompute each score that, at its worst, could be one of its group's extremes."""
        self.errors[np.isnan(self.errors)] = np.inf
        rows = np.empty(self.problem.rows, np.int64)
        for share in doubt.SHARES:
            count = doubt.rows_in_doubt(self.problem, self.beta, self.scores, self.errors, share, negligible, rows)
            self.recompute(rows[:count])

    def sharpen_objectives(self) -> None:
        """Recompute the scores that enter the objectives, if a sample's true errors say that they would move them.

        The objectives decide no status and no label, so an estimate will do here.
        """
        problem = self.problem
        beta = self.beta
        gradient = problem.gradient(self.scores)
        dual = inner(problem.target + gradient, beta) / 2
        self._sharpen(problem.by_row(beta) / 2, dual)
        if np.isfinite(problem.upper).all():
            excess = gradient - multipliers_of(problem, beta, self.scores)[problem.group]
            terms = gap_terms(problem, beta, excess)
            self._sharpen(problem.by_row(terms), dual + inner(terms, excess))

    def _sharpen(self, influence: Array, objective: float) -> None:
        """``influence`` is how far a unit of error in each score moves the objective."""
        allowed = doubt.OBJECTIVE_ACCURACY * abs(objective)
        for count in _SPOT_CHECKS:
            rows = np.flatnonzero((influence != 0) & (self.errors != 0))
            worst = np.abs(influence[rows]) * self.errors[rows]
            if worst.sum() <= allowed:
                return
            if np.isfinite(worst.sum()) and self._likely_error(rows, influence, worst, count) <= allowed:
                return
        self.recompute(np.flatnonzero((influence != 0) & (self.errors != 0)))

    def _likely_error(self, rows: Array, influence: Array, worst: Array, count: int) -> float:
        """Rows are drawn in proportion to their ``worst`` cases, and each tells what share of that came true."""
        drawn = np.searchsorted(worst.cumsum(), (np.arange(count) + 0.5) / count * worst.sum())
        sample, repeats = np.unique(drawn, return_inverse=True)
        shares = (influence[rows[sample]] * self.recompute(rows[sample]) / worst[sample])[repeats]
        shared = abs(shares.mean()) * worst.sum()  # errors can follow the labels, as where all values are near 1
        scattered = DEVIATIONS * (np.mean(shares**2) * inner(worst, worst)) ** 0.5
        return float(shared + scattered)
