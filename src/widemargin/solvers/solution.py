"""What every solver returns."""

from __future__ import annotations

from dataclasses import dataclass

from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array
from widemargin.runtime.limits import Status


@dataclass(frozen=True)
class Effort:
    iterations: int = 0
    kernel_values: int = 0
    history: tuple[tuple[int, float], ...] = ()  # iterations so far and the KKT violation, round by round

    def then(self, later: Effort) -> Effort:
        """This stage, followed by another."""
        history = self.history + tuple((self.iterations + steps, violation) for steps, violation in later.history)
        return Effort(self.iterations + later.iterations, self.kernel_values + later.kernel_values, history)


@dataclass(frozen=True)
class Solution:
    """Functions of the rows: ``K @ duals + intercepts``, or ``X @ planes + intercepts``, a column for each output.

    A solver in the dual has no ``planes`` unless it knows them better than their sum would.
    """

    status: Status
    certificate: Certificate
    effort: Effort
    intercepts: Array  # [output]
    duals: Array | None = None  # [row, output]
    planes: Array | None = None  # [feature, output]
