"""Each kind of SVM as a translation to the one quadratic program, and back.

``costs`` are each row's weight times ``C``, and ``signs`` are labels in {-1, +1}. A model scores a row as
``K @ coefficients + intercept``. The formulations follow Chang and Lin, "LIBSVM" (2011).
"""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from widemargin.errors import NotSeparableError
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, inner
from widemargin.solvers.feasibility import snap
from widemargin.solvers.optimality import TOP, certificate_of, extremes_of, multipliers_of
from widemargin.solvers.problem import Point, Problem

_NOTICEABLE = 1e-9  # of a group's sum: less than this is rounding
_BOUNDARY_SLACK = 1e-12  # of a score: enough that rounding cannot put a row on the boundary outside it


def _one_group(target: Array, lower: Array, upper: Array, rows: int, total: float = 0.0) -> Problem:
    return Problem(target, lower, upper, np.zeros(len(target), np.int32), np.array([total]), rows)


def _signed_bounds(signs: Array, costs: Array) -> tuple[Array, Array]:
    return np.where(signs > 0, 0.0, -costs), np.where(signs > 0, costs, 0.0)


class PrimalLoss(NamedTuple):
    """A sum of piecewise linear losses: the hinge if ``epsilon`` is None, and else the epsilon-insensitive one."""

    targets: Array
    costs: Array
    epsilon: float | None = None


class Formulation:
    """A subclass's constructor sets ``problem``. For a stack, factors and intercepts have an entry for each problem."""

    problem: Problem
    primal_loss: PrimalLoss | None = None
    can_stack = False  # whether `stacked` works
    owners: Array | int = 0  # the problem of a stack to which each row belongs

    def stacked(self, owners: Array) -> Self:
        """The same rows as several problems, numbered by ``owners``."""
        raise NotImplementedError

    def _multipliers(self, point: Point) -> Array:
        if point.multipliers is not None:
            return point.multipliers
        assert point.scores is not None
        return multipliers_of(self.problem, point.beta, point.scores)

    def model(self, point: Point) -> tuple[Array, Array]:
        """The factors that turn ``beta`` into coefficients, and the intercepts."""
        return np.ones(1), self._multipliers(point).mean(keepdims=True)

    def beta_of(self, coefficients: Array) -> Array:
        """The way back from a model."""
        return snap(self.problem, coefficients)

    def certify(self, coefficients: Array, scores: Array, intercepts: Array) -> Certificate:
        """Judge a model, whose ``scores`` are ``K @ coefficients``."""
        return certificate_of(self.problem, self.beta_of(coefficients), scores, intercepts)

    def with_plane(self, proof: Certificate, coefficients: Array, plane: Array, summed: Array) -> Certificate:
        """Correct a proof whose scores came from ``plane``, where the coefficients sum the rows to ``summed``.

        The primal objective belongs to the one and the dual to the other, so their distance adds to the gap.
        """
        mismatch = (plane - summed) * self._objective_unit(coefficients) / 2
        return replace(
            proof,
            primal_objective=proof.primal_objective + inner(plane, mismatch),
            dual_objective=proof.dual_objective + inner(summed, mismatch),
            duality_gap=proof.duality_gap + inner(plane - summed, mismatch),
        )

    def _objective_unit(self, coefficients: Array) -> float:
        """What the model's ``|w|^2`` is multiplied by in the objective."""
        return 1.0


class SoftMargin(Formulation):
    can_stack = True

    def __init__(self, signs: Array, costs: Array) -> None:
        self.problem = _one_group(signs, *_signed_bounds(signs, costs), len(signs))
        self.primal_loss = PrimalLoss(signs, costs)

    def stacked(self, owners: Array) -> Self:
        stack = copy.copy(self)
        stack.owners = owners
        stack.problem = self.problem._replace(group=owners.astype(np.int32), sums=np.zeros(owners[-1] + 1))
        return stack

    def model(self, point: Point) -> tuple[Array, Array]:
        intercepts = self._multipliers(point)
        return np.ones(len(intercepts)), intercepts


class _ClosestPoints(Formulation):
    """The closest points of the classes' convex hulls, scaled to put the margin at +-1. Each class is a group."""

    def _state(self, signs: Array, bounds: Array, totals: Array, largest_unit: float) -> None:
        group = (2 * self.owners + (signs < 0)).astype(np.int32)
        sums = np.outer(totals, [1.0, -1.0]).ravel()
        self.problem = Problem(
            np.zeros(len(signs)), *_signed_bounds(signs, bounds), group, sums, len(signs), largest_unit
        )

    def model(self, point: Point) -> tuple[Array, Array]:
        positive, negative = self._multipliers(point).reshape(-1, 2).T
        half_gaps = (negative - positive) / 2
        has_margin = (half_gaps > 0) & (point.status != "degenerate")
        factors = 1 / np.where(has_margin, half_gaps, 1.0)
        return factors, factors * (positive + negative) / 2

    def _half_gaps(self, coefficients: Array) -> Array:
        """What each problem's coefficients were divided by, which their fixed sum gives away."""
        sizes = np.bincount(self.problem.group >> 1, np.abs(coefficients))
        return 2 * self.problem.sums[::2] / np.where(sizes > 0, sizes, 1.0)

    def beta_of(self, coefficients: Array) -> Array:
        return super().beta_of(coefficients * self._half_gaps(coefficients)[self.owners])


class NuMargin(_ClosestPoints):
    """The hulls are reduced: a row counts for no more than its weight, and each class for ``nu / 2`` of them all."""

    can_stack = True

    def __init__(self, signs: Array, weights: Array, nu: float, owners: Array | int = 0) -> None:
        self._arguments = signs, weights, nu
        self.owners = owners
        by_class = np.bincount(2 * owners + (signs < 0), weights, 2 * int(np.max(owners)) + 2).reshape(-1, 2)
        # Class weights, or a fold's loss of rows, can leave a class with less than nu asks of it.
        totals = np.minimum(nu * by_class.sum(axis=1) / 2, by_class.min(axis=1))
        self._state(signs, weights, totals, largest_unit=1.0)

    def stacked(self, owners: Array) -> Self:
        return type(self)(*self._arguments, owners)

    def _objective_unit(self, coefficients: Array) -> float:
        return float(self._half_gaps(coefficients)[0]) ** 2

    def certify(self, coefficients: Array, scores: Array, intercepts: Array) -> Certificate:
        half_gaps = self._half_gaps(coefficients)
        multipliers = (half_gaps[:, None] * (intercepts[:, None] + [-1, 1])).ravel()
        units = np.minimum(half_gaps, 1.0).repeat(2)
        beta = self.beta_of(coefficients)
        return certificate_of(self.problem, beta, scores * half_gaps[self.owners], multipliers, units)


class HardMargin(_ClosestPoints):
    """The hulls are whole. Unlike the usual dual, this problem is bounded when they overlap."""

    def __init__(self, signs: Array, weights: Array) -> None:
        self.signs = signs
        self._bounds = np.where(weights > 0, np.inf, 0.0)
        self._state(signs, self._bounds, np.ones(1), largest_unit=np.inf)

    def model(self, point: Point) -> tuple[Array, Array]:
        if point.status == "degenerate":
            raise NotSeparableError(
                "The classes cannot be separated: their convex hulls meet in this kernel's feature space, or come "
                "too close for a margin to be found, so there is no hard margin. Use a finite C, such as C=1."
            )
        return super().model(point)

    def certify(self, coefficients: Array, scores: Array, intercepts: Array) -> Certificate:
        proof = certificate_of(SoftMargin(self.signs, self._bounds).problem, coefficients, scores, None)
        # Only a separating model is feasible, once it is scaled up to give its closest row a margin of 1.
        closest = float((self.signs * (scores + intercepts))[self._bounds > 0].min())
        primal = inner(coefficients, scores) / (2 * closest**2) if closest > 0 else np.inf
        return replace(proof, primal_objective=primal, duality_gap=primal - proof.dual_objective)


class EpsilonRegression(Formulation):
    """Each row has one variable that pulls the fit up, and one that pulls it down."""

    def __init__(self, targets: Array, costs: Array, epsilon: float) -> None:
        bounds = _signed_bounds(np.repeat([1, -1], len(costs)), np.tile(costs, 2))
        self.problem = _one_group(np.concatenate([targets - epsilon, targets + epsilon]), *bounds, len(costs))
        self.primal_loss = PrimalLoss(targets, costs, epsilon)

    def beta_of(self, coefficients: Array) -> Array:
        return super().beta_of(np.append(coefficients.clip(min=0), coefficients.clip(max=0)))


class NuRegression(EpsilonRegression):
    """The total pull each way is fixed, and the tube's width is the gap between the groups' multipliers."""

    def __init__(self, targets: Array, costs: Array, nu: float) -> None:
        super().__init__(targets, costs, 0.0)
        total = nu * costs.sum() / 2
        group = np.repeat(np.array([0, 1], np.int32), len(costs))
        self.problem = self.problem._replace(group=group, sums=np.array([total, -total]))
        self.primal_loss = None

    def beta_of(self, coefficients: Array) -> Array:
        # With a tube of no width, a row may pull both ways. Its coefficient hides that, so restore it.
        problem = self.problem
        beta = super().beta_of(coefficients)
        up, down = beta.reshape(2, -1)
        hidden = problem.sums[0] - up.sum()
        if hidden <= _NOTICEABLE * problem.sums[0]:
            return beta
        room = (problem.upper[: problem.rows] - up + down).clip(min=0)
        shared = room * min(1.0, hidden / (room.sum() or 1.0))
        return snap(problem, beta + np.append(shared, -shared))

    def certify(self, coefficients: Array, scores: Array, intercepts: Array) -> Certificate:
        beta = self.beta_of(coefficients)
        above, below = multipliers_of(self.problem, beta, scores)
        half_width = (above - below) / 2
        return certificate_of(self.problem, beta, scores, intercepts + np.array([half_width, -half_width]))


class OneClass(Formulation):
    def __init__(self, weights: Array, nu: float) -> None:
        rows = len(weights)
        self.problem = _one_group(np.zeros(rows), np.zeros(rows), weights, rows, nu * weights.sum())

    def model(self, point: Point) -> tuple[Array, Array]:
        factors, intercepts = super().model(point)
        if point.scores is None or point.is_cut_short:
            return factors, intercepts
        # Rows on the boundary are inliers. At the mean multiplier, tol and rounding would put half of them out.
        intercepts = np.maximum(intercepts, extremes_of(self.problem, point.beta, point.scores)[:, TOP])
        return factors, intercepts + _BOUNDARY_SLACK * np.abs(intercepts)
