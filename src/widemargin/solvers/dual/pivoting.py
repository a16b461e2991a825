"""An active-set Newton method for the working sets on which SMO crawls.

A large C or a nearly singular kernel makes long, flat valleys, which pairs of variables descend only by
millions of steps. Here all free variables move at once, each against its group's *anchor*, which keeps the
sum fixed. The Cholesky factor of their Hessian is updated as variables join and leave the basis.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from widemargin.backends.cpu.simd import dot, staged
from widemargin.gram.square import Square, add_rows
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.solvers.problem import Problem

_SECONDS_PER_ENTRY = 2e-10
_SECONDS_PER_STEP = 4e-5
_RIDGE = 4e-15  # times the diagonal: about what rounding leaves of a pivot that should be zero


@staged(float)
def _dot(left: Any, right: Any) -> Any:
    return dot(left, 0, right, left.size)


@jit
def _forward(factor: Array, vector: Array) -> None:
    for i in range(len(vector)):
        vector[i] /= factor[i, i]
        value, row, rest = vector[i], factor[i, i + 1 :], vector[i + 1 :]
        for j in range(len(rest)):
            rest[j] -= value * row[j]


@jit
def _backward(factor: Array, vector: Array) -> None:
    size = len(vector)
    for i in range(size - 1, -1, -1):
        vector[i] = (vector[i] - _dot(factor[i, i + 1 : size], vector[i + 1 :])) / factor[i, i]


@jit
def _delete(factor: Array, size: int, column: int, spare: Array) -> None:
    """Drop a column of an upper triangular factor, and rotate the rows below back into shape."""
    for i in range(size):
        row = factor[i, column if i <= column else i - 1 : size]
        for j in range(len(row) - 1):
            spare[j] = row[j + 1]
        for j in range(len(row) - 1):
            row[j] = spare[j]
    for i in range(column, size - 1):
        above, below = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        length = np.hypot(above[0], below[0])
        cosine, sine = above[0] / length, below[0] / length
        for j in range(len(above)):
            above[j], below[j] = cosine * above[j] + sine * below[j], cosine * below[j] - sine * above[j]


def seconds_to_start(free: int) -> float:
    """The modelled cost of a basis of this many variables, before which no step can be taken."""
    return free * _SECONDS_PER_STEP / 2 + free**3 / 6 * _SECONDS_PER_ENTRY


class Pivoting:
    """Improves the variables ``chosen``, whose float64 block is ``square``, in its own copy of ``beta``."""

    def __init__(self, problem: Problem, chosen: Array, beta: Array, gradient: Array, square: Square) -> None:
        self.lower, self.upper, self.group = (
            problem.lower[chosen],
            problem.upper[chosen],
            problem.group[chosen],
        )
        self.beta, self.gradient, self.square = beta[chosen], gradient, square
        self.groups = [np.flatnonzero(self.group == g) for g in range(len(problem.sums))]
        self.factor, self.spare = np.empty((len(chosen), len(chosen))), np.empty(len(chosen))
        self.steps, self.seconds = 0, 0.0  # modelled seconds: a clock would make fits irreproducible
        self._choose_anchors()

    def _choose_anchors(self) -> None:
        room = np.minimum(self.upper - self.beta, self.beta - self.lower)
        self.anchors = np.array([members[room[members].argmax()] if len(members) else 0 for members in self.groups])
        self.basis = np.arange(0)

    def run(self, tol: float, seconds: float, max_steps: float, control: Control) -> bool:
        """Return whether the violation fell to ``tol`` within the modelled time."""
        self._limits = seconds, max_steps, control
        while self._may_go_on():
            violation, riser, faller = self._worst_pair()
            if violation <= tol:
                return True
            before, group = self.beta.copy(), self.group[riser]
            free = (self.beta > self.lower) & (self.beta < self.upper)
            if not free[self.anchors[group]]:
                self._choose_anchors()
                if not free[self.anchors[group]]:
                    self.anchors[group] = faller
            free[self.basis] = free[self.anchors] = False
            level = self.gradient[self.anchors[group]]
            worst = riser if self.gradient[riser] - level >= level - self.gradient[faller] else faller
            joining = np.flatnonzero(free) if free.any() else [] if worst in self.basis else [worst]
            self._descend_with(joining)
            moved = np.count_nonzero(before != self.beta)
            if not moved and not free.any() and not len(joining):
                return False
            add_rows(self.square, before - self.beta, self.gradient)
            self.seconds += _SECONDS_PER_STEP + moved * len(before) * _SECONDS_PER_ENTRY
        return False

    def _may_go_on(self) -> bool:
        seconds, max_steps, control = self._limits
        control.progress.report(0.0)
        return self.seconds < seconds and self.steps < max_steps and control.limits.seconds_left > 0

    def _worst_pair(self) -> tuple[float, int, int]:
        rising = np.where(self.beta < self.upper, self.gradient, -np.inf)
        falling = np.where(self.beta > self.lower, self.gradient, np.inf)
        pairs = [(m[rising[m].argmax()], m[falling[m].argmin()]) for m in self.groups if len(m)]
        return max((rising[i] - falling[j], i, j) for i, j in pairs)

    def _descend_with(self, joining: Any) -> None:
        """Add variables to the basis and minimise over it. A flat direction ends the joining early."""
        for variable in joining:
            if not (self._join(variable) and self._may_go_on()):
                break
        slope = self.gradient[self.basis] - self.gradient[self.anchors[self.group[self.basis]]]
        while len(self.basis):
            length, blocker = self._step(slope)
            if blocker < 0:
                return
            if blocker >= len(self.basis):
                self._choose_anchors()
                return
            _delete(self.factor, len(self.basis), blocker, self.spare)
            stays = np.arange(len(slope)) != blocker
            self.basis, slope = self.basis[stays], slope[stays] * (1 - length)
            if not self._may_go_on():
                return

    def _join(self, variable: int) -> bool:
        """Extend the factor by a column, and return whether the new direction has any curvature."""
        values, size = self.square.values, len(self.basis)
        anchor = self.anchors[self.group[variable]]
        self.basis = np.append(self.basis, variable)
        difference = values[variable] - values[anchor]
        column = difference[self.basis] - difference[self.anchors[self.group[self.basis]]]
        _forward(self.factor, column[:size])
        ridge = _RIDGE * (abs(values[variable, variable]) + abs(values[anchor, anchor])) + 1e-100
        pivot = column[size] - inner(column[:size], column[:size])
        column[size] = np.sqrt(max(pivot, 0) + ridge)
        self.factor[: size + 1, size] = column
        self.seconds += _SECONDS_PER_STEP / 2 + size * size / 2 * _SECONDS_PER_ENTRY
        return bool(pivot > 30 * ridge)

    def _step(self, slope: Array) -> tuple[float, int]:
        """Take the Newton step as far as the bounds allow. Return the length, and who blocked it or -1."""
        direction = slope.copy()
        _forward(self.factor, direction)
        _backward(self.factor, direction)
        balance = -np.bincount(self.group[self.basis], direction, len(self.anchors))
        moving, direction = np.append(self.basis, self.anchors), np.append(direction, balance)
        bound = np.where(direction > 0, self.upper[moving], self.lower[moving])
        with np.errstate(all="ignore"):
            reach = np.where(direction != 0, (bound - self.beta[moving]) / direction, np.inf)
        blocker = int(reach.argmin())
        length = min(1.0, reach[blocker])
        stepped = np.where(reach <= length * (1 + 1e-14), bound, self.beta[moving] + length * direction)
        self.beta[moving[direction != 0]] = stepped[direction != 0]
        self.steps += 1
        self.seconds += _SECONDS_PER_STEP + 2 * len(slope) ** 2 * _SECONDS_PER_ENTRY
        return length, blocker if reach[blocker] <= 1 else -1
