"""When iterative refinement ends. Each pass solves for the true residual of the last, in the primal or the dual."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from widemargin.models.report import Certificate
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.solvers.solution import Effort

_MOST_IDLE_PASSES = 3  # one may be bad luck in the rounding


@dataclass
class Refinement:
    control: Control
    iterations: int = 0
    kernel_values: int = 0
    idle_passes: int = 0
    history: dict[int, float] = field(default_factory=dict)  # the residual after so many iterations

    def verdict(self, certificate: Certificate) -> Status | None:
        """Record a pass. Return how the solve ends, or None if it goes on."""
        residual = certificate.residual
        if not math.isfinite(residual):
            raise ValueError("The squared errors overflow float64. Scale the target and the features.")
        self.history[self.iterations] = residual
        self.control.report_error(residual, "residual")
        if residual <= self.control.tol:
            return "converged"
        if limit := self.control.limits.reached(self.iterations):
            return limit
        return "precision_limit" if self.idle_passes >= _MOST_IDLE_PASSES else None

    def is_at_limit(self, more_steps: int) -> bool:
        return self.control.limits.reached(self.iterations + more_steps) is not None

    @property
    def effort(self) -> Effort:
        return Effort(self.iterations, self.kernel_values, tuple(self.history.items()))
