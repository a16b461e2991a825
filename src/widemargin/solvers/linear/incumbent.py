"""The best point so far of a linear solve, which its methods hand on to each other."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from widemargin.runtime.arrays import Array
from widemargin.runtime.limits import Status
from widemargin.solvers.linear.problem import relative_gap

_TIE = 1e-14  # objectives this close differ by rounding, and the later point is the more accurate


@dataclass
class Incumbent:
    """The ``theta`` of the least primal objective, and the ``beta`` of the greatest dual one."""

    theta: Array
    beta: Array
    primal: float = math.inf
    dual: float = 0.0
    limit: Status | None = None  # the one that stopped the solve
    iterations: int = 0
    history: dict[int, float] = field(default_factory=dict)  # the relative gap after so many iterations
    has_moved: bool = False
    unassessed: tuple[Array, Array] | None = None  # a later theta and beta, whose objectives are not known yet

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)

    @property
    def latest(self) -> tuple[Array, Array]:
        """The ``theta`` and ``beta`` to keep if the time runs out now."""
        return self.unassessed or (self.theta, self.beta)

    def note_step(self, theta: Array, beta: Array) -> None:
        """Keep a new iterate, without a copy, in case the time runs out before it is offered."""
        self.has_moved = True
        self.unassessed = theta, beta

    def offer(self, theta: Array, primal: float, beta: Array | None = None, dual: float = 0.0) -> None:
        """Keep the best of each side."""
        self.unassessed = None
        if primal <= self.primal * (1 + _TIE):
            self.theta = theta.copy()
            self.primal = primal
        if beta is not None and dual >= self.dual * (1 - _TIE):
            self.beta = beta
            self.dual = dual
