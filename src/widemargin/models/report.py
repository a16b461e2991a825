"""What is known about how good a fit is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from widemargin.runtime.documentation import documented
from widemargin.runtime.limits import Status

_CERTIFICATE = {
    "primal_objective": ("float", "The model's objective. The optimum is no greater."),
    "dual_objective": ("float", "A bound that the optimum is no less than."),
    "duality_gap": ("float", "The difference between the two."),
    "kkt_violation": (
        "float",
        "The breach of optimality that ``tol`` bounds. For the kernel SVMs it is LIBSVM's measure; for the linear and "
        "logistic models, the duality gap as a share of the objective; and for ridge, the `residual`.",
    ),
    "constraint_violation": (
        "float",
        "The largest breach of the dual's bounds and sums, relative to the largest coefficient. Anything beyond "
        "rounding voids the other figures: the model was not fitted to these data and weights.",
    ),
}


@documented(_CERTIFICATE)
@dataclass(frozen=True)
class Certificate:
    """How far a model is from the optimum. With many classes: sums over the pairs, and the worst violation.

    Each parameter is also an attribute.

    Parameters
    ----------
    {primal_objective, dual_objective, duality_gap, kkt_violation, constraint_violation}

    Examples
    --------
    >>> from widemargin import SVC, certify
    >>> X, y = [[0.0], [2.0]], [0, 1]
    >>> proof = certify(SVC(kernel="linear").fit(X, y), X, y)
    >>> round(proof.primal_objective, 6), round(proof.duality_gap, 6)
    (0.5, 0.0)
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

    @property
    def is_known(self) -> bool:
        """False, with every figure NaN, if ``max_time`` left no time to compute them. `certify` still can."""
        return not math.isnan(self.kkt_violation)

    @staticmethod
    def unknown() -> Certificate:
        """Return the certificate of a fit that had no time to compute one."""
        return Certificate(math.nan, math.nan, math.nan, math.nan, math.nan)

    @staticmethod
    def total(parts: Sequence[Certificate]) -> Certificate:
        """Return the certificate of several problems together: summed objectives, and the worst violations.

        Parameters
        ----------
        parts : sequence of Certificate
            One for each problem. If any is unknown, so is the total.
        """
        if not all(part.is_known for part in parts):
            return Certificate.unknown()
        return Certificate(
            sum(part.primal_objective for part in parts),
            sum(part.dual_objective for part in parts),
            sum(part.duality_gap for part in parts),
            max(part.kkt_violation for part in parts),
            max(part.constraint_violation for part in parts),
        )


@documented(_CERTIFICATE)
@dataclass(frozen=True)
class FitReport(Certificate):
    """A fit's `Certificate`, with how it ended and what it cost.

    Each parameter is also an attribute.

    Parameters
    ----------
    {primal_objective, dual_objective, duality_gap, kkt_violation, constraint_violation}
    status : str
        ``"converged"``, or the reason for stopping: ``"max_iter"``, ``"max_time"``, ``"precision_limit"``,
        ``"degenerate"`` or ``"not_separated"``.
    iterations : int
        The solver's steps.
    seconds : float
        The time by the clock.
    kernel_values : int
        How many were computed or read.
    history : tuple of (int, float)
        Iterations and KKT violation, round by round. With many classes it is the slowest pair's.
    plan : str
        The route that ran, in a line. It is for people to read, and may change between releases.

    Examples
    --------
    >>> from widemargin import SVC
    >>> report = SVC().fit([[0.0], [2.0]], [0, 1]).fit_report_
    >>> report.status, report.plan
    ('converged', 'dual: one float64 block')
    """

    status: Status
    iterations: int
    seconds: float
    kernel_values: int
    history: tuple[tuple[int, float], ...] = field(default=(), repr=False)
    plan: str = ""
