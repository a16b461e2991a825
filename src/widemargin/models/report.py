"""What is known about how good a fit is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Certificate:
    """How far a model is from the optimum. With many classes: sums over the pairs, and the worst violation.

    Attributes
    ----------
    primal_objective, dual_objective : float
        The optimum lies between them.
    duality_gap : float
        Their difference.
    kkt_violation : float
        The breach of optimality that ``tol`` bounds. For the kernel SVMs it is LIBSVM's measure; for the linear
        and logistic models, the duality gap as a share of the objective; and for ridge, the `residual`.
    constraint_violation : float
        The largest breach of the dual's bounds and sums, relative to the largest coefficient. Anything
        beyond rounding voids the other figures: the model was not fitted to these data and weights.
    """

    primal_objective: float
    dual_objective: float
    duality_gap: float
    kkt_violation: float
    constraint_violation: float

    @property
    def residual(self) -> float:
        """Ridge's name for ``kkt_violation``: the residual of its linear system, relative to the targets."""
        return self.kkt_violation

    @staticmethod
    def unknown() -> Certificate:
        """For a fit that had no time left to compute one."""
        return Certificate(math.nan, math.nan, math.nan, math.nan, math.nan)

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.kkt_violation)

    @staticmethod
    def total(parts: Sequence[Certificate]) -> Certificate:
        if not all(part.is_known for part in parts):
            return Certificate.unknown()
        return Certificate(
            sum(part.primal_objective for part in parts),
            sum(part.dual_objective for part in parts),
            sum(part.duality_gap for part in parts),
            max(part.kkt_violation for part in parts),
            max(part.constraint_violation for part in parts),
        )


@dataclass(frozen=True)
class FitReport(Certificate):
    """A fit's certificate, with how it ended and what it cost.

    Attributes
    ----------
    status : str
        ``"converged"``, or the reason for stopping: ``"max_iter"``, ``"max_time"``, ``"precision_limit"``,
        ``"degenerate"`` or ``"not_separated"``.
    iterations, seconds, kernel_values
        Solver steps, wall-clock time, and kernel values computed or read.
    history : tuple of (int, float)
        Iterations and KKT violation, round by round. With many classes it is the slowest pair's.
    """

    status: str
    iterations: int
    seconds: float
    kernel_values: int
    history: tuple[tuple[int, float], ...] = field(default=(), repr=False)
