"""A start for an SVM with the linear kernel, from the primal solver. The dual solver then only has to finish."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from widemargin.gram.linear import LinearGram
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.dual.starts import solve_cold
from widemargin.solvers.formulations import Formulation, HardMargin
from widemargin.solvers.linear.loss import Piecewise
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.linear.strategy import solve_linear

FEWEST_ROWS = 1500  # below this the dual solver alone is faster
_MOST_WHITENED_FEATURES = 1000


def primal_start(gram: LinearGram, formulation: Formulation, control: Control) -> Array | None:
    """Return nearly optimal coefficients, or None if the primal solver has nothing to offer."""
    if control.limits.max_iter < gram.size:  # such a limit counts the dual solver's steps
        return None
    if isinstance(formulation, HardMargin):
        cost = _sufficient_cost(gram, formulation, control)
        loss = Piecewise(formulation.signs, np.full(gram.size, cost)) if cost else None
    else:
        loss = Piecewise(*formulation.primal) if formulation.primal and gram.size >= FEWEST_ROWS else None
    if loss is None or not np.isfinite(loss.costs).all():
        return None
    wide = gram.design.width > _MOST_WHITENED_FEATURES
    return solve_linear(
        LinearProblem(gram.design, loss), control.part(0.8, tol=1e-5 if wide else 1e-8, max_iter=60)
    ).beta[:, 0]


def _sufficient_cost(gram: LinearGram, formulation: HardMargin, control: Control) -> float:
    """A finite C that gives the hard margin, or 0 if time ran out. Raises if there is no hard margin.

    Separability does not depend on the features' scales, but the precision of the test does, so it is run
    on features of equal scale. Any separating ``w`` bounds every coefficient by ``|w|^2``.
    """
    design = gram.design
    spread = np.sqrt(design.squares_times(np.ones((gram.size, 1)))[:, 0])
    scale = 1 / np.where(spread > 0, spread, 1.0)
    even = LinearGram(design.X @ sp.diags_array(scale) if sp.issparse(design.X) else design.X * scale)
    point = solve_cold(even, formulation.problem, control.part(0.1, tol=0.5))
    factor, _ = formulation.model(point)
    plane = even.design.transposed_times(factor * point.beta[:, None])[:, 0] * scale
    return 4 * float(plane @ plane) * (point.status == "converged")
