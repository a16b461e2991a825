"""What a fit may spend. A limit only ever stops a fit: it never changes the way there."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from widemargin.runtime import clock, threads

Status: TypeAlias = Literal["converged", "max_iter", "max_time", "precision_limit", "degenerate", "not_separated"]

# A fit may end a second late, or a tenth of a longer limit. The grace is under half of that, which leaves the rest
# for overtime, for work that cannot be interrupted, and for laying out the model.
_LEAST_GRACE_SECONDS = 0.3
_GRACE_SHARE = 0.04


@dataclass(frozen=True)
class Limits:
    """At the ``deadline`` a solver takes no new step, and turns to its certificate. The ``cutoff`` ends that too."""

    max_iter: float = math.inf
    deadline: float = math.inf
    cutoff: float = math.inf
    budget: int = 200 << 20  # bytes of kernel values
    may_solve_late: bool = True  # whether a tiny problem may be solved after the deadline; max_time=0 asks for none

    @classmethod
    def starting_now(cls, max_time: float | None, max_iter: float = math.inf, budget: int = 200 << 20) -> Limits:
        if max_time is None:
            return cls(max_iter, budget=budget)
        deadline = clock.now() + max_time
        grace = max(_LEAST_GRACE_SECONDS, _GRACE_SHARE * max_time)
        return cls(max_iter, deadline, deadline + grace, budget, may_solve_late=max_time > 0)

    @property
    def seconds_left(self) -> float:
        return self.deadline - clock.now()

    @property
    def is_past_cutoff(self) -> bool:
        return clock.now() >= self.cutoff

    @property
    def overtime_seconds(self) -> float:
        return (self.cutoff - self.deadline) / 2 if self.cutoff < math.inf else math.inf

    def overtime(self) -> Limits:
        """The limits of what a fit that was cut short does to have a useful model, such as solving a sample."""
        deadline = self.cutoff + self.overtime_seconds
        return replace(self, deadline=deadline, cutoff=deadline + self.overtime_seconds / 4)

    def reached(self, iterations: int) -> Status | None:
        if iterations >= self.max_iter:
            return "max_iter"
        return "max_time" if self.seconds_left <= 0 else None

    def enforced(self) -> AbstractContextManager[None]:
        """Inside this block, any `threads.checkpoint` after the cutoff raises `threads.OutOfTimeError`."""
        return threads.until(self.cutoff)
