"""The one quadratic program behind every kernel SVM.

    maximise    target . beta - beta' K beta / 2
    subject to  lower <= beta <= upper, and a fixed sum of beta in each of one or two groups

There may be several variables for each row of K: variable ``v`` belongs to row ``v % rows``. The *scores*
are ``K beta``, one for each row, and a variable's *gradient* is its target minus its row's score.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.jit import jit

AIM = 0.9  # of the tolerance, which leaves room for rounding


class Problem(NamedTuple):
    target: Any
    lower: Any
    upper: Any
    group: Any  # uint8
    sums: Any  # the fixed sum of each group
    rows: int
    relative: float = 0.0  # if not 0, violations count against the gap between the groups, up to this much

    def by_row(self, beta: Array) -> Array:
        """The coefficient of each row, as a new array."""
        return beta.copy() if len(beta) == self.rows else beta.reshape(-1, self.rows).sum(axis=0)

    def gradient(self, scores: Array) -> Array:
        return (self.target.reshape(-1, self.rows) - scores).ravel()

    def unit(self, levels: Array) -> float:
        """The violation that counts as 1."""
        if not self.relative:
            return 1.0
        half_gap = max(0.0, float(levels[1] - levels[0]) / 2)
        # Without a cap the model is judged as one group, in which the two groups' violations can add up.
        return half_gap / 2 if self.relative == np.inf else min(half_gap, self.relative)


def restricted(problem: Problem, rows: Array) -> tuple[Problem, Array]:
    """The problem on some of its rows, and the variables that belong to those."""
    kept = (np.arange(0, len(problem.target), problem.rows)[:, None] + rows).ravel()
    parts = {name: getattr(problem, name)[kept] for name in ("target", "lower", "upper", "group")}
    return problem._replace(rows=len(rows), **parts), kept


@dataclass
class Point:
    """A feasible point with its scores, and what it cost to get there."""

    beta: Array
    scores: Array
    status: str = "converged"
    iterations: int = 0
    kernel_values: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)
    direct: Any = None  # the `Direct` that found it, whose kernel values a related problem can use
    errors: Array | float = 0.0  # at most how far each score is from one computed afresh in float64
    plane: Array | None = None  # the linear kernel's weights, where summing them from beta would lose them

    def after(self, earlier: Point) -> Point:
        """Count in what an earlier stage cost."""
        self.history = earlier.history + [(earlier.iterations + steps, value) for steps, value in self.history]
        self.iterations += earlier.iterations
        self.kernel_values += earlier.kernel_values
        return self


class Start(NamedTuple):
    beta: Array
    active: Array | None = None  # marks the rows to look at first
    known: Point | None = None  # a point nearby, whose scores need only updating


@jit
def find_extremes(problem: Problem, beta: Array, scores: Array, rows: Array, extremes: Array) -> None:
    target, lower, upper, group = problem.target, problem.lower, problem.upper, problem.group
    for which in range(len(extremes)):
        top, bottom = -np.inf, np.inf
        for offset in range(0, len(beta), problem.rows):
            for row in rows:
                v = offset + row
                gradient, member = target[v] - scores[row], group[v] == which
                rising = gradient if member & (beta[v] < upper[v]) else -np.inf
                falling = gradient if member & (beta[v] > lower[v]) else np.inf
                top = rising if rising > top else top
                bottom = falling if falling < bottom else bottom
        extremes[which, 0], extremes[which, 1] = top, bottom


def extremes_of(problem: Problem, beta: Array, scores: Array, rows: Array | None = None) -> Array:
    """For each group, the largest gradient that may rise and the smallest that may fall."""
    extremes = np.empty((len(problem.sums), 2))
    find_extremes(problem, beta, scores, np.arange(problem.rows) if rows is None else rows, extremes)
    return extremes


def violation_of(extremes: Array) -> float:
    return max(0.0, *(top - bottom for top, bottom in extremes.tolist()))


def levels_of(extremes: Array) -> Array:
    """The middle of each group's extremes, or the one that is finite."""
    finite = [[value for value in pair if math.isfinite(value)] for pair in extremes.tolist()]
    return np.array([sum(pair) / max(1, len(pair)) for pair in finite])


def multipliers(problem: Problem, point: Point) -> Array:
    """Each group's Lagrange multiplier: the mean gradient of its free variables, or else a midpoint."""
    gradient = problem.gradient(point.scores)
    free = np.flatnonzero((point.beta > problem.lower) & (point.beta < problem.upper))
    found = np.zeros(len(problem.sums))
    for which in range(len(found)):
        values = gradient[free if len(found) == 1 else free[problem.group[free] == which]]
        if len(values):
            found[which] = values.sum() / len(values)
        else:
            found[which] = levels_of(extremes_of(problem, point.beta, point.scores))[which]
    return found


def certificate(problem: Problem, point: Point, levels: Array | None, extremes: Array | None = None) -> Certificate:
    """Judge a point, with ``levels`` as the multipliers. Without them the primal objective is unknown."""
    beta, gradient = point.beta, problem.gradient(point.scores)
    dual, gap = inner(problem.target + gradient, beta) / 2, np.inf
    if levels is not None:  # a sum of terms that are never negative, so nothing cancels
        excess = gradient - levels[problem.group]
        gap = inner(np.where(excess > 0, problem.upper, np.where(excess < 0, problem.lower, 0.0)) - beta, excess)
    outside = np.maximum(problem.lower - beta, beta - problem.upper).max(initial=0)
    unbalanced = np.abs(np.bincount(problem.group, beta, len(problem.sums)) - problem.sums).max()
    breach = float(max(outside, unbalanced) / (np.abs(beta).max() or 1.0))
    extremes = extremes_of(problem, beta, point.scores) if extremes is None else extremes
    return Certificate(dual + gap, dual, gap, violation_of(extremes), breach)


def snap(problem: Problem, beta: Array) -> Array:
    """Put back on its bound each variable that scaling has moved off it by a rounding error."""
    bound = np.where(beta > 0, problem.upper, problem.lower)
    return np.where(np.abs(beta - bound) <= 1e-11 * np.abs(beta), bound, beta)


def fill(problem: Problem, beta: Array, preference: Array | None = None) -> Array:
    """Make ``beta`` feasible. Free variables move first, or those of highest ``preference`` rise first."""
    beta = np.clip(beta, problem.lower, problem.upper)
    for which, wanted in enumerate(problem.sums):
        members = np.flatnonzero(problem.group == which)
        missing = wanted - beta[members].sum()
        if abs(missing) <= 1e-14 * np.abs(beta[members]).sum():
            continue
        limits = problem.upper if missing > 0 else problem.lower
        movable = members[beta[members] != limits[members]]
        if preference is None:
            order = (beta[movable] == problem.lower[movable]) | (beta[movable] == problem.upper[movable])
        else:
            order = -np.sign(missing) * preference[movable]
        everyone, members = members, movable[np.argsort(order, kind="stable" if preference is None else None)]
        limit = limits[members]
        reach = np.cumsum(np.abs(limit - beta[members]))
        full = int(np.searchsorted(reach, abs(missing) * (1 + 1e-12), side="right"))
        beta[members[:full]] = limit[:full]
        rest = wanted - beta[everyone].sum()
        if full < len(members) and rest / missing > 1e-12:
            beta[members[full]] += rest
    return np.clip(beta, problem.lower, problem.upper)
