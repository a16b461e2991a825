"""The history of a solve that runs in rounds, with its progress bar and its clock."""

from __future__ import annotations

import math

from widemargin.runtime.control import Control

_LAST_ROUND = 0.7  # of tol: about where the violation ends, so that the bar is not full too soon


class Record:
    def __init__(self, control: Control) -> None:
        self.control = control
        self.history: list[tuple[int, float]] = []

    def may_go_on(self, steps: int, violation: float) -> bool:
        """See `loop.Scores`. The bar shows how far the violation has come towards ``tol``, on a log scale."""
        self.history.append((steps, violation))
        first = self.history[0][1]
        done = math.log(first / violation) / math.log(first / (_LAST_ROUND * self.control.tol))
        self.control.progress.report(min(done, 0.99), f"KKT violation {violation:.2g}")
        return self.control.limits.seconds_left > 0
