"""Dual coordinate descent (Hsieh et al., 2008), which is hard to beat on wide, well-scaled data.

The dual's constraint, a zero sum, is kept by a multiplier. That multiplier is the unpenalised intercept.
"""

from __future__ import annotations

import numpy as np

from widemargin.backends.cpu.sparse import Csr, add_row, prefetch_row, row_dot
from widemargin.gram.design import SparseDesign
from widemargin.runtime.arrays import Array, frozen
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.problem import LinearProblem, LinearSolution
from widemargin.solvers.linear.system import LARGEST_FACTOR, factor_seconds

_LEAST_PATIENCE = 200  # passes over all the data
_PASSES_PER_ROUND = 6
_BIAS = 0.02  # the multiplier's step, as a share of a typical row's squared norm


@jit
def _epoch(
    X: Csr | Array, order: Array, table: Array, beta: Array, theta: Array, epsilon: float, bias: float, far: float
) -> tuple[int, float, float]:
    """Update each row of ``order``. Move to its front the rows worth another visit, and return their count,
    the gain in the objective and the largest violation."""
    kept, gain, worst, intercept = 0, 0.0, 0.0, theta[-1, 0]
    for at, row in enumerate(order):
        prefetch_row(X, order[min(at + 2, len(order) - 1)])
        target, lower, upper, softness, norm = table[row]
        old, curvature = beta[row], norm + bias + softness
        slope = target - row_dot(X, row, theta) - intercept - softness * old
        up, down = slope - (epsilon if old >= 0 else -epsilon), slope + (epsilon if old <= 0 else -epsilon)
        rise, fall = up if old < upper else -np.inf, -down if old > lower else -np.inf
        violation = rise if rise > fall else fall
        if violation > 0:
            pulled = old + slope / curvature
            new = min(max(pulled - min(max(pulled, -epsilon / curvature), epsilon / curvature), lower), upper)
            add_row(X, row, new - old, theta)
            beta[row], intercept = new, intercept + bias * (new - old)
            gain, worst = gain + abs(new - old) * violation, max(worst, violation)
        order[kept] = row
        kept += violation > -far
    theta[-1, 0] = intercept
    return kept, gain, worst


def descend(problem: LinearProblem, best: LinearSolution, control: Control, aim: float) -> None:
    """Improve ``best`` for as long as the gap falls quickly."""
    design, loss = problem.design, problem.loss
    assert isinstance(loss, Piecewise)
    X, norms = design.csr if isinstance(design, SparseDesign) else frozen(design.X), design.row_squares()
    # Newton's method takes over once the passes have cost as much as a few of its steps would.
    pass_seconds = 2e-5 + design.entries * 1e-9 + design.rows * 2e-8
    most = max(_LEAST_PATIENCE, 5 * factor_seconds(min(design.rows, design.width, LARGEST_FACTOR)) / pass_seconds)
    softness = 1 / np.maximum(loss.stiffness, 1e-300) if loss.is_smooth else np.zeros(design.rows)
    table = np.column_stack([loss.targets, loss.lower, loss.upper, softness, norms + 1e-300])
    bias = _BIAS * float(np.median(norms) or norms.mean()) * problem.fit_intercept
    theta, beta, random = problem.first_theta(), np.zeros(design.rows), np.random.default_rng(0)
    everyone, passes, patience = np.flatnonzero(loss.costs), 0.0, 1.0
    while passes < most and best.gap > aim and not best.status:
        order, far, budget = everyone.copy(), np.inf, passes + max(_PASSES_PER_ROUND, passes / 5)
        while passes < budget and len(order) and control.limits.seconds_left > 0:
            control.progress.report(0.0)
            random.shuffle(order)
            passes += max(len(order) / design.rows, 0.02)
            kept, gain, far = _epoch(X, order, table, beta, theta, loss.epsilon, bias, far)
            theta[-1] += bias * beta.sum()
            order = order[:kept]
            # A smooth loss's gap is of the order of the gain, and a kinked one's of its root.
            if gain < patience * (aim if loss.is_smooth else aim**1.5) * loss.dual_value(beta[:, None]):
                patience /= 4
                break
        dual = beta[:, None].copy()
        best.offer(theta, problem.primal(theta, problem.scores(theta)), dual, problem.dual(dual))
        best.iterations, passes = best.iterations + 1, passes + 2
        best.history.append((best.iterations, best.gap))
        control.report_error(best.gap, "relative gap")
        best.status = control.limits.reached(best.iterations) or ""
