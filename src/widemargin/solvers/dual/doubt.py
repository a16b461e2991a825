"""Which rough scores must be recomputed in float64, before the KKT violation can be trusted."""

from __future__ import annotations

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.solvers.problem import Problem

OBJECTIVE_ACCURACY = 1e-5  # the share of an objective by which float32 scores may move it
# The extremes are most likely where they seem to be, as a true error is about a thousandth of its bound. Assuming so
# halves the rows in doubt. Once those are exact, a second pass assumes nothing, and seldom finds more.
SHARES = (0.01, 1.0)


@jit
def rows_in_doubt(
    problem: Problem, beta: Array, scores: Array, errors: Array, share: float, negligible: float, out: Array
) -> int:
    """List the rows that could pass an extreme, if that is off by no more than this share of its own bound.

    Return how many there are. A row whose error is ``negligible`` is left out.
    """
    for row in range(problem.rows):
        out[row] = False
    for group in range(len(problem.sums)):
        highest = -np.inf
        lowest = np.inf
        for is_marking in range(2):
            for offset in range(0, len(beta), problem.rows):
                for row in range(problem.rows):
                    v = offset + row
                    gradient = problem.target[v] - scores[row]
                    may_rise = (problem.group[v] == group) & (beta[v] < problem.upper[v])
                    may_fall = (problem.group[v] == group) & (beta[v] > problem.lower[v])
                    if is_marking:
                        out[row] |= may_rise & (gradient + errors[row] >= highest)
                        out[row] |= may_fall & (gradient - errors[row] <= lowest)
                        continue
                    rising = gradient - share * errors[row] if may_rise else -np.inf
                    falling = gradient + share * errors[row] if may_fall else np.inf
                    highest = rising if rising > highest else highest
                    lowest = falling if falling < lowest else lowest
    count = 0
    for row in range(problem.rows):
        is_in_doubt = out[row] != 0 and errors[row] > negligible
        out[count] = row
        count += is_in_doubt
    return count
