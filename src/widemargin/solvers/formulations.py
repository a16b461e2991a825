"""Each kind of SVM as a translation to the one quadratic program, and back.

``costs`` are each row's weight times ``C``, and ``signs`` are labels in {-1, +1}. A model scores a row as
``K @ coefficients + intercept``. The formulations follow Chang and Lin, "LIBSVM" (2011).
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin.errors import NotSeparableError
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import Array, inner
from widemargin.solvers.problem import Point, Problem, certificate, extremes_of, multipliers, snap


def _problem(
    target: Array, lower: Array, upper: Array, rows: int, total: float = 0.0, second: Array | None = None
) -> Problem:
    """One group that sums to ``total``, or two opposite ones if ``second`` marks the latter's members."""
    if second is None:
        return Problem(target, lower, upper, np.zeros(len(target), np.uint8), np.array([total]), rows)
    return Problem(target, lower, upper, second.astype(np.uint8), np.array([total, -total]), rows)


def _signed_bounds(signs: Array, costs: Array) -> tuple[Array, Array]:
    return np.where(signs > 0, 0.0, -costs), np.where(signs > 0, costs, 0.0)


class Formulation:
    problem: Problem
    primal: tuple[Any, ...] = ()  # if it is a sum of piecewise linear losses, their targets, costs and epsilon

    def model(self, point: Point) -> tuple[float, float]:
        """The factor that turns ``beta`` into coefficients, and the intercept."""
        factor, intercept = self.model_at(multipliers(self.problem, point))
        return float(factor), float(intercept)

    def model_at(self, levels: Array) -> tuple[Array, Array]:
        """The same from the groups' multipliers, which lie along the last axis."""
        return np.ones(levels.shape[:-1]), levels.sum(axis=-1) / levels.shape[-1]

    def point(self, coefficients: Array, scores: Array) -> Point:
        """The way back from a model, whose ``scores`` are ``K @ coefficients``."""
        return Point(snap(self.problem, coefficients), scores)

    def certify(self, coefficients: Array, scores: Array, intercept: float) -> Certificate:
        return certificate(self.problem, self.point(coefficients, scores), np.array([intercept]))

    def with_plane(self, proof: Certificate, coefficients: Array, plane: Array, summed: Array) -> Certificate:
        """Correct a proof whose scores came from ``plane``, where the coefficients sum the rows to ``summed``.

        The primal objective belongs to the one and the dual to the other, so their distance adds to the gap.
        """
        mismatch = (plane - summed) * self._objective_unit(coefficients) / 2
        primal, dual = inner(plane, mismatch), inner(summed, mismatch)
        return replace(
            proof,
            primal_objective=proof.primal_objective + primal,
            dual_objective=proof.dual_objective + dual,
            duality_gap=proof.duality_gap + inner(plane - summed, mismatch),
        )

    def _objective_unit(self, coefficients: Array) -> float:
        """What the model's ``|w|^2`` is multiplied by in the objective."""
        return 1.0


class SoftMargin(Formulation):
    def __init__(self, signs: Array, costs: Array) -> None:
        self.problem = _problem(signs, *_signed_bounds(signs, costs), len(signs))
        self.primal = signs, costs


def nu_total(nu: float, positive: Any, negative: Any) -> Any:
    """What each class's variables sum to. Class weights, or a fold's loss of rows, can leave less than nu asks."""
    return np.minimum(nu * (positive + negative) / 2, np.minimum(positive, negative))


class NuMargin(Formulation):
    """The closest points of the classes' reduced convex hulls, scaled to put the margin at +-1."""

    def __init__(self, signs: Array, weights: Array, total: float, unit: float = 1.0) -> None:
        problem = _problem(np.zeros(len(signs)), *_signed_bounds(signs, weights), len(signs), total, signs < 0)
        self.problem = problem._replace(relative=unit)

    def model(self, point: Point) -> tuple[float, float]:
        factor, intercept = super().model(point)
        return (1.0, intercept / factor) if point.status == "degenerate" else (factor, intercept)

    def model_at(self, levels: Array) -> tuple[Array, Array]:
        half_gap = (levels[..., 1] - levels[..., 0]) / 2
        factor = 1 / np.where(half_gap > 0, half_gap, 1.0)
        return factor, factor * levels.sum(axis=-1) / 2

    def _half_gap(self, coefficients: Array) -> float:
        return float(2 * self.problem.sums[0] / (np.abs(coefficients).sum() or 1.0))

    def _objective_unit(self, coefficients: Array) -> float:
        return self._half_gap(coefficients) ** 2

    def point(self, coefficients: Array, scores: Array) -> Point:
        half_gap = self._half_gap(coefficients)
        return super().point(coefficients * half_gap, scores * half_gap)

    def certify(self, coefficients: Array, scores: Array, intercept: float) -> Certificate:
        half_gap = self._half_gap(coefficients)
        levels = half_gap * np.array([intercept - 1, intercept + 1])
        proof = certificate(self.problem, self.point(coefficients, scores), levels)
        return replace(proof, kkt_violation=proof.kkt_violation / min(1.0, half_gap))


class HardMargin(NuMargin):
    """The closest points of the full hulls. Unlike the usual dual, it is bounded when they overlap."""

    def __init__(self, signs: Array, weights: Array) -> None:
        self.signs, self._present = signs, weights > 0
        super().__init__(signs, np.where(self._present, np.inf, 0.0), 1.0, np.inf)

    def model(self, point: Point) -> tuple[float, float]:
        if point.status == "degenerate":
            raise NotSeparableError(
                "The classes cannot be separated: their convex hulls meet in this kernel's feature space, to "
                "the precision of float64, so there is no hard margin. Use a finite C, such as C=1."
            )
        return super().model(point)

    def _objective_unit(self, coefficients: Array) -> float:
        return 1.0

    def certify(self, coefficients: Array, scores: Array, intercept: float) -> Certificate:
        problem = SoftMargin(self.signs, np.where(self._present, np.inf, 0.0)).problem
        proof = certificate(problem, Point(coefficients, scores), None)
        # Only a separating model is feasible, once it is scaled up to give its closest row a margin of 1.
        closest = float((self.signs * (scores + intercept))[self._present].min())
        primal = inner(coefficients, scores) / (2 * closest**2) if closest > 0 else np.inf
        return replace(proof, primal_objective=primal, duality_gap=primal - proof.dual_objective)


class EpsilonRegression(Formulation):
    """Each row has one variable that pulls the fit up, and one that pulls it down."""

    def __init__(self, targets: Array, costs: Array, epsilon: float) -> None:
        bounds = _signed_bounds(np.repeat([1, -1], len(costs)), np.tile(costs, 2))
        self.problem = _problem(np.concatenate([targets - epsilon, targets + epsilon]), *bounds, len(costs))
        self.primal = targets, costs, epsilon

    def point(self, coefficients: Array, scores: Array) -> Point:
        return super().point(np.append(coefficients.clip(min=0), coefficients.clip(max=0)), scores)


class NuRegression(EpsilonRegression):
    """The total pull each way is fixed, and the tube's width is the gap between the groups' multipliers."""

    def __init__(self, targets: Array, costs: Array, nu: float) -> None:
        super().__init__(targets, costs, 0.0)
        second = np.repeat([False, True], len(costs))
        self.problem = _problem(*self.problem[:3], len(costs), nu * costs.sum() / 2, second)
        self.primal = ()

    def point(self, coefficients: Array, scores: Array) -> Point:
        # With a tube of no width, a row may pull both ways. Its coefficient hides that, so restore it.
        problem, rows = self.problem, self.problem.rows
        beta = super().point(coefficients, scores).beta
        hidden = problem.sums[0] - beta[:rows].sum()
        if hidden > 1e-9 * problem.sums[0]:
            room = (problem.upper[:rows] - beta[:rows] + beta[rows:]).clip(min=0)
            shared = room * min(1.0, hidden / (room.sum() or 1.0))
            beta = snap(problem, beta + np.append(shared, -shared))
        return Point(beta, scores)

    def certify(self, coefficients: Array, scores: Array, intercept: float) -> Certificate:
        point = self.point(coefficients, scores)
        above, below = multipliers(self.problem, point)
        return certificate(self.problem, point, intercept + np.array([above - below, below - above]) / 2)


class OneClass(Formulation):
    def __init__(self, weights: Array, nu: float) -> None:
        rows = len(weights)
        self.problem = _problem(np.zeros(rows), np.zeros(rows), weights, rows, nu * weights.sum())

    def model(self, point: Point) -> tuple[float, float]:
        # Rows on the boundary are inliers. At the mean level, tol and rounding would put half of them out.
        level = max(super().model(point)[1], extremes_of(self.problem, point.beta, point.scores)[0, 0].item())
        return 1.0, level + 1e-12 * abs(level)
