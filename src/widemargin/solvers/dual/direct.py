"""The short way with a small problem: all variables in one working set, in float64.

Most small problems end here, with none of the bookkeeping that large ones need. The rest go on to the
decomposition from wherever this stopped.
"""

from __future__ import annotations

import numpy as np

from widemargin.gram.base import Gram
from widemargin.gram.square import Workspace, add_rows
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.dual import smo
from widemargin.solvers.dual.ledger import DEVIATIONS, rounding_spread
from widemargin.solvers.problem import AIM, Point, Problem, extremes_of, levels_of, violation_of

_MOST_VARIABLES = 2048
_STEPS_PER_VARIABLE = 20
TINY = 256  # rows, up to which going far beyond tol is free, and makes equivalent inputs agree closely
MOST_PASSES = 5  # a relative tolerance moves as the solution does


def is_small(rows: int, gram: Gram) -> bool:
    """Whether float32 would save less time than checking it costs."""
    return rows**2 * gram.seconds_per_value < 1.5e-3


def polished_tol(tol: float) -> float:
    return max(1e-6 * tol, min(tol, 1e-12))


class Direct:
    """Serves problems that differ only in their bounds and sums, which then share its kernel values."""

    def __init__(self, gram: Gram, problem: Problem) -> None:
        self._layout, self._borders = smo.arrange(problem, np.arange(len(problem.target)))
        self._real = self._layout >= 0
        self._place = np.empty(len(problem.target), np.int64)
        self._place[self._layout[self._real]] = self._real.nonzero()[0]
        self._square = gram.square(self._layout % problem.rows, Workspace())
        self._diagonal, self._sensitivity, self._counted = gram.diagonal(), gram.sensitivity(), 0

    @staticmethod
    def suits(gram: Gram, problem: Problem, control: Control) -> bool:
        variables = len(problem.target)
        return (
            variables <= _MOST_VARIABLES
            and is_small(gram.size, gram)
            and 8 * (variables + 192) ** 2 <= control.limits.budget
        )

    def _scores(self, problem: Problem, beta: Array) -> Array:
        spread = np.zeros(len(self._layout))
        add_rows(self._square, beta[self._layout] * self._real, spread)
        return spread[self._place[: problem.rows]]

    def solve(self, problem: Problem, beta: Array, control: Control) -> Point:
        """Return a converged point, or one with no status."""
        point = Point(beta.copy(), beta, status="")
        most = int(min(_STEPS_PER_VARIABLE * max(len(beta), 512), control.limits.max_iter)) * (
            control.limits.seconds_left > 0
        )
        polished = False
        for attempt in range(MOST_PASSES + 1):
            point.scores = self._scores(problem, point.beta)
            extremes = extremes_of(problem, point.beta, point.scores)
            violation, levels = violation_of(extremes), levels_of(extremes)
            allowed = control.tol * problem.unit(levels)
            if violation <= allowed:
                spread = rounding_spread(point.beta, self._sensitivity, point.scores.dtype)
                if violation + DEVIATIONS * spread * self._sensitivity.max() ** 0.5 < allowed:
                    point.status = "converged"
                break
            if attempt == MOST_PASSES or point.iterations >= most:
                break
            point.history.append((point.iterations, violation * control.tol / allowed if allowed else violation))
            arguments = point.scores, self._diagonal, levels, (self._layout, self._borders), self._square
            tol, steps = AIM * allowed or 1e-3 * violation, most - point.iterations
            if problem.rows <= TINY and allowed and not polished:
                tol, steps, polished = polished_tol(tol), min(steps, 30 * problem.rows), True
            point.iterations += smo.improve(problem, point.beta, *arguments, tol, steps)
        computed = int(self._square.slots[-1]) * len(self._layout)
        point.kernel_values, self._counted = computed - self._counted, computed
        return point
