"""Dual coordinate descent (Hsieh et al., 2008), which is hard to beat on wide, well-scaled data.

The dual's constraint, a zero sum, is kept by an augmented Lagrangian. Its multiplier is the unpenalised intercept.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.backends.cpu.sparse import Csr, add_row, prefetch_row, row_dot
from widemargin.gram.bands import bands
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.solvers.linear.incumbent import Incumbent
from widemargin.solvers.linear.loss import TINY, Piecewise
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.linear.system import LARGEST_FACTOR, factor_seconds

# Work is counted in passes over all the data.
_LEAST_PATIENCE = 200  # passes before Newton's method takes over
_NEWTON_STEPS_OF_PATIENCE = 5  # or as many as cost these steps of it, if that is more
_PASSES_PER_GAP = 2  # what computing the duality gap costs
_PASSES_PER_ROUND = 6  # so that the gap is a small part of a round
_ROUND_GROWTH = 5  # later rounds last one part in this many of the passes so far
_LEAST_PASS = 0.02  # what an epoch costs however few rows are left in it
_PATIENCE_DECAY = 4  # each time that the gain suggests convergence, it must be this much smaller the next time
_BIAS = 0.02  # the multiplier's step, as a share of a typical row's squared norm
_PREFETCH_DISTANCE = 2  # rows ahead, whose loading the present row's work hides
_ENTRIES_PER_VISIT = 20  # a visit to a row costs this many entries beyond its own, in cache misses


@jit
def _visit(
    X: Csr | Array,
    order: Array,
    table: Array,
    beta: Array,
    theta: Array,
    epsilon: float,
    bias: float,
    slack: float,
) -> tuple[int, float, float]:
    """Update each row of ``order``. Move to its front those within ``slack`` of violating, and shrink the rest.

    Return the number kept, the gain in the objective and the largest violation.
    """
    kept = 0
    gain = worst = 0.0
    intercept = theta[-1, 0]
    for at, row in enumerate(order):
        prefetch_row(X, order[min(at + _PREFETCH_DISTANCE, len(order) - 1)])
        target, lower, upper, softness, norm = table[row]
        old = beta[row]
        slope = target - row_dot(X, row, theta) - intercept - softness * old
        slope_above = slope - (epsilon if old >= 0 else -epsilon)
        slope_below = slope + (epsilon if old <= 0 else -epsilon)
        rise = slope_above if old < upper else -np.inf
        fall = -slope_below if old > lower else -np.inf
        violation = rise if rise > fall else fall
        if violation > 0:
            curvature = norm + bias + softness
            unconstrained = old + slope / curvature
            threshold = epsilon / curvature
            shrunk = unconstrained - min(max(unconstrained, -threshold), threshold)
            new = min(max(shrunk, lower), upper)
            add_row(X, row, new - old, theta)
            beta[row] = new
            intercept += bias * (new - old)
            gain += abs(new - old) * violation
            worst = max(worst, violation)
        order[kept] = row
        kept += 1 if violation > -slack else 0
    theta[-1, 0] = intercept
    return kept, gain, worst


class CoordinateDescent:
    def __init__(self, problem: LinearProblem, best: Incumbent, control: Control) -> None:
        design = problem.design
        loss = problem.loss
        assert isinstance(loss, Piecewise)
        assert (problem.l2, problem.l1) == (1, 0)
        self._problem = problem
        self._loss = loss
        self._best = best
        self._control = control
        self._X = design.compiled_rows()
        norms = design.row_squares()
        softness = 1 / np.maximum(loss.stiffness, TINY) if loss.is_smooth else np.zeros(design.rows)
        # All that a visit needs of a row lies side by side.
        self._table = np.column_stack([loss.targets, loss.lower, loss.upper, softness, norms + TINY])
        self._bias = _BIAS * float(np.median(norms) or norms.mean()) if problem.fit_intercept else 0.0
        self._theta = problem.first_theta()
        self._beta = np.zeros(design.rows)
        self._random = np.random.default_rng(0)
        self._passes = 0.0
        self._gain_share = 1.0

    def run(self, aim: float) -> None:
        """Improve ``best`` for as long as the gap falls quickly."""
        problem = self._problem
        best = self._best
        everyone = np.flatnonzero(self._loss.costs)
        most_passes = self._most_passes()
        while self._passes < most_passes and best.gap > aim and not best.limit:
            if not self._control.limits.reached(best.iterations):
                self._round(everyone.copy(), aim)
                best.iterations += 1
            beta = self._beta[:, None].copy()
            primal = problem.primal(self._theta, problem.scores(self._theta))
            best.offer(self._theta, primal, beta, problem.dual(beta))
            self._passes += _PASSES_PER_GAP
            best.history[best.iterations] = best.gap
            self._control.report_error(best.gap, "relative gap")
            best.limit = self._control.limits.reached(best.iterations)

    def _most_passes(self) -> float:
        design = self._problem.design
        pass_seconds = 2e-5 + design.entries * 1e-9 + design.rows * 2e-8  # the call, the entries, the cache misses
        step_seconds = factor_seconds(min(design.rows, design.width, LARGEST_FACTOR))
        return max(_LEAST_PATIENCE, _NEWTON_STEPS_OF_PATIENCE * step_seconds / pass_seconds)

    def _round(self, order: Array, aim: float) -> None:
        """Run epochs over ever fewer rows, until it is time to compute the gap."""
        end = self._passes + max(_PASSES_PER_ROUND, self._passes / _ROUND_GROWTH)
        # A smooth loss's gap is of the order of the gain, and a kinked one's falls more slowly.
        enough = aim if self._loss.is_smooth else aim**1.5
        violation = math.inf
        while self._passes < end and len(order) and self._control.limits.seconds_left > 0:
            self._control.progress.report(0.0)
            self._random.shuffle(order)
            self._passes += max(len(order) / self._problem.design.rows, _LEAST_PASS)
            order, gain, violation = self._epoch(order, violation)
            self._theta[-1] += self._bias * self._beta.sum()
            beta = self._beta[:, None]
            self._best.note_step(self._theta, beta)
            if gain < self._gain_share * enough * self._loss.dual_value(beta):
                self._gain_share /= _PATIENCE_DECAY
                return

    def _epoch(self, order: Array, slack: float) -> tuple[Array, float, float]:
        """Return the rows that are worth another visit, the gain and the largest violation."""
        design = self._problem.design
        count = 0
        total_gain = worst = 0.0
        for band in bands(len(order), design.entries / design.rows + _ENTRIES_PER_VISIT):
            rows = order[band]
            kept, gain, violation = _visit(
                self._X, rows, self._table, self._beta, self._theta, self._loss.epsilon, self._bias, slack
            )
            order[count : count + kept] = rows[:kept]
            count += kept
            total_gain += gain
            worst = max(worst, violation)
        return order[:count], total_gain, worst
