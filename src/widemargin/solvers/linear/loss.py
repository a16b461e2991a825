"""What Newton's method needs of a loss, and the losses with one score for each row.

The dual coefficients ``beta`` are minus the loss's gradient with respect to the scores. A loss with a kink gives
the derivatives of its augmented Lagrangian, which is smooth. Its *centre* is the multipliers, the ``beta`` of the
last round, and its *stiffness* is the penalty parameter. Updating the one and raising the other leads to the
exact optimum.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin import losses
from widemargin.backends.cpu import vectormath
from widemargin.backends.cpu.simd import Buffer, Value, Variable, maximum, minimum, staged, vector_loop, where
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit

TINY = 1e-300  # stands in for a cost of zero in a denominator or a logarithm
_FIRST_HINGE_SMOOTHING = 1.5  # margins start at 0, so every row is inside a band of this width below 1

# One row's beta and curvature, from its score, its entry in each of the loss's arrays, and epsilon.
_Rule = Callable[..., tuple[Value, Value]]


@jit
def _coupled_times(diagonal: Array, coupling: Array, change: Array, out: Array) -> None:
    for row in range(len(out)):
        shared = 0.0
        for c in range(out.shape[1]):
            shared += coupling[row, c] * change[row, c]
        for c in range(out.shape[1]):
            out[row, c] = diagonal[row, c] * change[row, c] - coupling[row, c] * shared


class Derivatives(NamedTuple):
    """Row ``i`` has gradient ``-beta[i]`` and Hessian ``diag(diagonal[i]) - outer(coupling[i], coupling[i])``."""

    beta: Array
    diagonal: Array
    coupling: Array | None = None

    def hessian_times(self, change: Array) -> Array:
        if self.coupling is None:
            return self.diagonal * change
        image = np.empty(change.shape)
        _coupled_times(self.diagonal, self.coupling, change, image)
        return image

    def hessian_diagonal(self) -> Array:
        if self.coupling is None:
            return self.diagonal
        result = np.square(self.coupling)
        np.subtract(self.diagonal, result, out=result)
        return np.maximum(result, 0, out=result)

    def take(self, rows: Array) -> Derivatives:
        coupling = None if self.coupling is None else self.coupling[rows]
        return Derivatives(self.beta[rows], self.diagonal[rows], coupling)


class Loss(ABC):
    """Scores and ``beta`` have a row for each row of data, and a column for each output."""

    outputs = 1
    is_smooth = True
    has_bounded_rows = False  # whether most of beta stays at its bounds from one step to the next
    costs: Array

    @abstractmethod
    def value(self, scores: Array) -> float: ...

    @abstractmethod
    def dual_value(self, beta: Array) -> float:
        """The least that the loss plus ``beta . scores`` can be."""

    @abstractmethod
    def derivatives(self, scores: Array) -> Derivatives: ...

    @abstractmethod
    def along(self, scores: Array, change: Array, length: float) -> tuple[float, float]:
        """The first and second derivatives at ``scores + length * change``, along ``change``."""

    def balanced(self, beta: Array) -> Array:
        """Shrink ``beta`` until it sums to zero, as a free intercept demands of a dual solution."""
        positive = beta.clip(min=0)
        negative = beta.clip(max=0)
        rise = positive.sum()
        fall = -negative.sum()
        if rise > fall:
            return positive * (fall / rise) + negative
        return positive + negative * (rise / fall if fall else 1.0)

    def forecast(self, derivatives: Derivatives, change: Array) -> Array | None:
        """The ``beta`` that the quadratic model expects after this change of the scores, if it is worth having.

        After an exact Newton step it matches the new weights exactly, so it bounds the optimum far more closely than
        the true ``beta`` does, whose small errors the dual objective squares and sums over all rows.
        """
        return None

    def first_intercept(self) -> float:
        return 0.0

    def intercept_damping(self) -> float:
        """Curvature to lend the intercept, if it can happen that no row has any."""
        return 0.0

    def margins(self, scores: Array) -> Array | None:
        """Each row's margin, if this loss is a hinge."""
        return None

    def hinge_at(self, costs: Array) -> Loss:
        """The plain hinge on those margins, with other costs."""
        raise NotImplementedError

    def movement(self, beta: Array) -> float:
        """How far ``beta`` is from the centre, in units of the objective."""
        return 0.0

    def recentre(self, beta: Array, tightening: float) -> None:  # noqa: B027
        """Make ``beta`` the centre, and multiply the stiffness by ``tightening``."""


@functools.cache
def _compiled_derivatives(rule: _Rule) -> Callable[..., None]:
    @staged()
    def emit(scores: Buffer, arrays: tuple[Buffer, ...], epsilon: Value, beta: Buffer, curvature: Buffer) -> None:
        for at, lanes in vector_loop(scores.size, scores.lanes):
            entries = [array.load(at, lanes) for array in arrays]
            beta[at], curvature[at] = rule(scores.load(at, lanes), *entries, epsilon)

    def derivatives(scores: Array, arrays: tuple[Array, ...], epsilon: float, beta: Array, curvature: Array) -> None:
        emit(scores, arrays, epsilon, beta, curvature)

    return jit(derivatives, variant=rule.__name__)


@functools.cache
def _compiled_along(rule: _Rule) -> Callable[..., tuple[float, float]]:
    @staged(float, float)
    def emit(scores: Buffer, arrays: tuple[Buffer, ...], epsilon: Value, changes: Buffer, length: Value) -> list[Value]:
        slopes = {lanes: Variable(scores.constant(0, lanes)) for lanes in (scores.lanes, 1)}
        curvatures = {lanes: Variable(scores.constant(0, lanes)) for lanes in (scores.lanes, 1)}
        for at, lanes in vector_loop(scores.size, scores.lanes):
            entries = [array.load(at, lanes) for array in arrays]
            change = changes.load(at, lanes)
            beta, curvature = rule(change * length + scores.load(at, lanes), *entries, epsilon)
            slopes[lanes].add(-beta * change)
            curvatures[lanes].add(curvature * change * change)
        return [totals[scores.lanes].get().fold(operator.add) + totals[1].get() for totals in (slopes, curvatures)]

    def along(
        scores: Array, arrays: tuple[Array, ...], epsilon: float, changes: Array, length: float
    ) -> tuple[float, float]:
        return emit(scores, arrays, epsilon, changes, length)

    return jit(along, variant=rule.__name__)


class _Scalar(Loss):
    """A loss whose ``rule`` for one row is compiled into vector loops."""

    rule: _Rule
    arrays: tuple[Array, ...]
    epsilon = 0.0

    def derivatives(self, scores: Array) -> Derivatives:
        beta = np.empty(scores.shape)
        curvature = np.empty(scores.shape)
        _compiled_derivatives(self.rule)(scores, self.arrays, self.epsilon, beta, curvature)
        return Derivatives(beta, curvature)

    def along(self, scores: Array, change: Array, length: float) -> tuple[float, float]:
        return _compiled_along(self.rule)(scores, self.arrays, self.epsilon, change, length)


def _logistic(score: Value, signed_cost: Value, _: Value) -> tuple[Value, Value]:
    margin = where(signed_cost > 0, score, -score)
    odds = vectormath.exp(-abs(margin))  # of the less likely class, so it cannot overflow
    likelier = 1 / (odds + 1)
    beta = signed_cost * where(margin > 0, odds * likelier, likelier)
    curvature = abs(signed_cost) * odds * likelier * likelier
    return beta, curvature


class Logistic(_Scalar):
    rule = staticmethod(_logistic)

    def __init__(self, signs: Array, costs: Array) -> None:
        self.signs = signs
        self.costs = costs
        self.arrays = (signs * costs,)

    def value(self, scores: Array) -> float:
        return float(self.costs @ losses.logistic(self.signs * scores[:, 0]))

    def forecast(self, derivatives: Derivatives, change: Array) -> Array:
        beta = derivatives.beta - derivatives.diagonal * change
        signed_costs = self.arrays[0][:, None]
        return beta.clip(np.minimum(signed_costs, 0), np.maximum(signed_costs, 0), out=beta)

    def dual_value(self, beta: Array) -> float:
        share = np.abs(beta[:, 0]) / np.maximum(self.costs, TINY)
        share = np.minimum(share, 1 - 1e-16)  # so that the second logarithm is finite
        entropy = -share * np.log(share + TINY) - (1 - share) * np.log1p(-share)
        return float(self.costs @ entropy)


def _piecewise(
    score: Value, target: Value, lower: Value, upper: Value, centre: Value, stiffness: Value, epsilon: Value
) -> tuple[Value, Value]:
    unconstrained = stiffness * (target - score) + centre
    threshold = stiffness * epsilon
    beta = unconstrained - minimum(maximum(unconstrained, -threshold), threshold)  # soft thresholding
    is_free = (beta > lower) & (beta < upper) & (abs(unconstrained) >= threshold)
    return minimum(maximum(beta, lower), upper), where(is_free, stiffness, 0.0)


class Piecewise(_Scalar):
    """The hinge if ``epsilon`` is None, and else the epsilon-insensitive loss; or the square of either."""

    rule = staticmethod(_piecewise)

    def __init__(self, targets: Array, costs: Array, epsilon: float | None = None, *, squared: bool = False) -> None:
        self.targets = np.array(targets, np.float64)
        self.costs = costs
        self.is_smooth = squared
        self.has_bounded_rows = not squared
        self.is_hinge = epsilon is None
        self.epsilon = float(epsilon or 0)
        bound = np.full(len(costs), np.inf) if squared else costs
        if self.is_hinge:
            self.lower = np.where(targets > 0, 0.0, -bound)
            self.upper = np.where(targets > 0, bound, 0.0)
        else:
            self.lower = -bound
            self.upper = bound.copy()
        self.centre = np.zeros(len(costs))
        self.stiffness = costs * 2 if squared else costs / self._first_smoothing()
        self.arrays = self.targets, self.lower, self.upper, self.centre, self.stiffness

    def _first_smoothing(self) -> float:
        """The width over which the kink is smoothed at first: enough for most rows to feel it."""
        if self.is_hinge:
            return _FIRST_HINGE_SMOOTHING
        mean_error = np.abs(self.targets - self.first_intercept()) @ self.costs / self.costs.sum()
        return 2 * mean_error or 1.0

    def first_intercept(self) -> float:
        return 0.0 if self.is_hinge else float(self.targets @ self.costs / self.costs.sum())

    def intercept_damping(self) -> float:
        # Around a kink it is common that no row has curvature, and for a squared loss it is rare.
        return (1e-12 if self.is_smooth else 1e-6) * self.costs.mean()

    def margins(self, scores: Array) -> Array | None:
        return self.targets * scores[:, 0] if self.is_hinge else None

    def hinge_at(self, costs: Array) -> Loss:
        return Piecewise(self.targets, costs)

    def value(self, scores: Array) -> float:
        margins = self.margins(scores)
        if margins is None:
            each = losses.epsilon_insensitive(self.targets - scores[:, 0], self.epsilon)
        else:
            each = losses.hinge(margins)
        return float(self.costs @ (np.square(each) if self.is_smooth else each))

    def dual_value(self, beta: Array) -> float:
        beta = beta[:, 0]
        value = self.targets @ beta
        if self.epsilon:
            value -= self.epsilon * np.abs(beta).sum()
        if self.is_smooth:
            value -= beta @ (beta / np.maximum(self.stiffness, TINY)) / 2
        return float(value)

    def movement(self, beta: Array) -> float:
        if self.is_smooth:
            return 0.0
        change = beta.ravel() - self.centre
        return float(change @ (change / (self.stiffness + TINY)))

    def recentre(self, beta: Array, tightening: float) -> None:
        if not self.is_smooth:
            self.centre[:] = beta.ravel()
            self.stiffness *= tightening
