"""The one quadratic program behind every kernel SVM (Chang and Lin, "LIBSVM", 2011, section 4).

    maximise    target . beta - beta' K beta / 2
    subject to  lower <= beta <= upper, and a fixed sum of beta in each group of variables

``beta`` is the papers' ``y * alpha``. There may be several variables for each row of K: variable ``v`` belongs to row
``v % rows``. The *scores* are ``K beta``, one for each row, and a variable's *gradient* is its target minus its row's
score. One problem has one or two groups. A *stack* is many problems end to end, so its K is block diagonal.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from widemargin.gram.store import Store
from widemargin.runtime.arrays import Array
from widemargin.runtime.limits import Status
from widemargin.solvers.solution import Effort


class Problem(NamedTuple):
    target: Array
    lower: Array
    upper: Array
    group: Array  # of each variable
    sums: Array  # the fixed sum of each group
    rows: int
    # Where two groups are classes, scores are later divided by half the gap between the groups' multipliers, and the
    # violation with them. It is then measured in that unit, up to this much. Zero means that it is absolute.
    largest_unit: float = 0.0

    def by_row(self, beta: Array) -> Array:
        """The sum of each row's variables, as a new array."""
        return beta.copy() if len(beta) == self.rows else beta.reshape(-1, self.rows).sum(axis=0)

    def gradient(self, scores: Array) -> Array:
        return (self.target.reshape(-1, self.rows) - scores).ravel()

    def variables_of(self, rows: Array) -> Array:
        return (
            rows
            if len(self.target) == self.rows
            else (np.arange(0, len(self.target), self.rows)[:, None] + rows).ravel()
        )

    def is_free(self, beta: Array) -> Array:
        return (beta > self.lower) & (beta < self.upper)

    def on_rows(self, rows: Array) -> Problem:
        """The problem on some of its rows, with the same sums."""
        kept = self.variables_of(rows)
        arrays = self.target[kept], self.lower[kept], self.upper[kept], self.group[kept]
        return Problem(*arrays, self.sums, len(rows), self.largest_unit)

    def compilable(self) -> Problem:
        """The same with the types that compiled code takes, whatever a formulation gave, or a network made of them."""
        target, lower, upper, sums = (np.require(a, np.float64, ["C", "W"]) for a in (*self[:3], self.sums))
        group = np.require(self.group, np.int32, ["C", "W"])
        return Problem(target, lower, upper, group, sums, int(self.rows), float(self.largest_unit))


# It shows compiled code the types.
EMPTY_PROBLEM = Problem(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, np.int32), np.zeros(0), 0)


@dataclass(frozen=True)
class Point:
    """A feasible ``beta``, with what is known of it and what it cost to get there."""

    beta: Array
    scores: Array | None  # None if there was no time to compute them
    status: Status = "converged"
    effort: Effort = field(default_factory=Effort)
    errors: Array | float = 0.0  # at most how far each score is from one computed afresh in float64
    multipliers: Array | None = None  # only far from the optimum, where the free variables say little about them
    plane: Array | None = None  # the linear kernel's weights, where summing them from beta would lose them
    store: Store | None = None  # kernel values that a solve from near this point can use again

    @property
    def is_cut_short(self) -> bool:
        return self.status in ("max_iter", "max_time")


class Start(NamedTuple):
    beta: Array  # feasible
    active: Array | None = None  # marks the rows to look at first
    known: Point | None = None  # a point nearby, whose scores need only updating
    support: int | None = None  # about how many support vectors to expect
