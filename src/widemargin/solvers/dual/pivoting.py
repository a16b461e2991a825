"""An active-set Newton method (Scheinberg, 2006) for the working sets on which SMO crawls.

A large C or a nearly singular kernel makes long, flat valleys, which pairs of variables descend only by
millions of steps. Here all free variables move at once, each against its group's *anchor*, which keeps the
sum fixed. The Cholesky factor of their Hessian is updated as variables join and leave the *basis*.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from widemargin.gram.square import Square, add_rows
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.control import Control
from widemargin.solvers.dual import cholesky
from widemargin.solvers.problem import Problem

_SECONDS_PER_ENTRY = 2e-10  # of the factor or the block, streamed from the cache
_SECONDS_PER_STEP = 4e-5  # of Python
_RIDGE = 4e-15  # times the diagonal: about what rounding leaves of a pivot that should be zero
_LEAST_PIVOT = 30  # times that: a smaller one means a direction with no curvature
_TIE = 1 + 1e-14  # variables that reach their bounds this nearly together all go onto them


def seconds_to_start(free: int) -> float:
    """The modelled cost of a basis of this many variables, before which no step can be taken."""
    return free * _SECONDS_PER_STEP / 2 + free**3 / 6 * _SECONDS_PER_ENTRY


class Pivoting:
    """Improves the variables ``chosen``, whose float64 block is ``square``, in its own copy of ``beta``."""

    def __init__(self, problem: Problem, chosen: Array, beta: Array, gradient: Array, square: Square) -> None:
        self.beta = beta[chosen]
        self.steps = 0
        self.seconds = 0.0  # modelled
        self._lower = problem.lower[chosen]
        self._upper = problem.upper[chosen]
        self._group = problem.group[chosen]
        self._gradient = gradient
        self._square = square
        self._members = [np.flatnonzero(self._group == group) for group in range(len(problem.sums))]
        self._factor = np.empty((len(chosen), len(chosen)))
        self._spare = np.empty(len(chosen))
        self._choose_anchors()

    def _choose_anchors(self) -> None:
        """Take each group's variable with the most room, and empty the basis."""
        room = np.minimum(self._upper - self.beta, self.beta - self._lower)
        self._anchors = np.array([own[room[own].argmax()] if len(own) else 0 for own in self._members])
        self._basis = np.arange(0)

    def run(self, tol: float, seconds: float, max_steps: float, control: Control) -> None:
        """Go on until the violation is within ``tol``, or the modelled time or a limit is used up."""

        def may_go_on() -> bool:
            control.progress.report(0.0)
            return self.seconds < seconds and self.steps < max_steps and control.limits.seconds_left > 0

        while may_go_on():
            violation, riser, faller = self._worst_pair()
            if violation <= tol:
                return
            before = self.beta.copy()
            joining = self._next_to_join(riser, faller)
            self._descend_with(joining, may_go_on)
            moved = np.count_nonzero(before != self.beta)
            if not moved and not joining:
                return
            add_rows(self._square, before - self.beta, self._gradient, self._gradient)
            self.seconds += _SECONDS_PER_STEP + moved * len(before) * _SECONDS_PER_ENTRY

    def _worst_pair(self) -> tuple[float, int, int]:
        rising = np.where(self.beta < self._upper, self._gradient, -np.inf)
        falling = np.where(self.beta > self._lower, self._gradient, np.inf)
        pairs = [(own[rising[own].argmax()], own[falling[own].argmin()]) for own in self._members if len(own)]
        return max((rising[i] - falling[j], i, j) for i, j in pairs)

    def _next_to_join(self, riser: int, faller: int) -> list[int]:
        """The free variables outside the basis or, if there are none, the worse of the worst pair."""
        group = self._group[riser]
        is_free = (self.beta > self._lower) & (self.beta < self._upper)
        if not is_free[self._anchors[group]]:
            self._choose_anchors()
            if not is_free[self._anchors[group]]:
                self._anchors[group] = faller
        is_free[self._basis] = False
        is_free[self._anchors] = False
        if is_free.any():
            return list(np.flatnonzero(is_free))
        multiplier = self._gradient[self._anchors[group]]
        worst = riser if self._gradient[riser] - multiplier >= multiplier - self._gradient[faller] else faller
        return [] if worst in self._basis else [worst]

    def _descend_with(self, joining: list[int], may_go_on: Callable[[], bool]) -> None:
        """Add variables to the basis and minimise over it. A flat direction ends the joining early."""
        for variable in joining:
            if not (self._join(variable) and may_go_on()):
                break
        slope = self._gradient[self._basis] - self._gradient[self._anchors[self._group[self._basis]]]
        while len(self._basis):
            length, blocker = self._step(slope)
            if blocker is None:
                return
            if blocker >= len(self._basis):  # an anchor has reached its bound
                self._choose_anchors()
                return
            cholesky.delete_column(self._factor, len(self._basis), blocker, self._spare)
            stays = np.arange(len(slope)) != blocker
            self._basis = self._basis[stays]
            slope = slope[stays] * (1 - length)
            if not may_go_on():
                return

    def _join(self, variable: int) -> bool:
        """Extend the factor by a column, and return whether the new direction has any curvature."""
        values = self._square.values
        size = len(self._basis)
        anchor = self._anchors[self._group[variable]]
        self._basis = np.append(self._basis, variable)
        difference = values[variable] - values[anchor]
        column = difference[self._basis] - difference[self._anchors[self._group[self._basis]]]
        cholesky.solve_transposed(self._factor, column[:size])
        ridge = _RIDGE * (abs(values[variable, variable]) + abs(values[anchor, anchor])) + 1e-100  # never zero
        pivot = column[size] - inner(column[:size], column[:size])
        column[size] = np.sqrt(max(pivot, 0) + ridge)
        self._factor[: size + 1, size] = column
        self.seconds += _SECONDS_PER_STEP / 2 + size * size / 2 * _SECONDS_PER_ENTRY
        return bool(pivot > _LEAST_PIVOT * ridge)

    def _step(self, slope: Array) -> tuple[float, int | None]:
        """Take the Newton step as far as the bounds allow. Return its length, and who blocked it, if any did."""
        direction = slope.copy()
        cholesky.solve_transposed(self._factor, direction)
        cholesky.solve(self._factor, direction)
        balance = -np.bincount(self._group[self._basis], direction, len(self._anchors))
        direction = np.append(direction, balance)
        moving = np.append(self._basis, self._anchors)
        bound = np.where(direction > 0, self._upper[moving], self._lower[moving])
        with np.errstate(all="ignore"):
            reach = np.where(direction != 0, (bound - self.beta[moving]) / direction, np.inf)
        blocker = int(reach.argmin())
        length = min(1.0, reach[blocker])
        stepped = np.where(reach <= length * _TIE, bound, self.beta[moving] + length * direction)
        self.beta[moving[direction != 0]] = stepped[direction != 0]
        self.steps += 1
        self.seconds += _SECONDS_PER_STEP + 2 * len(slope) ** 2 * _SECONDS_PER_ENTRY
        return length, blocker if reach[blocker] <= 1 else None
