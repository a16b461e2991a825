"""What Newton's method needs of a loss, and the losses with one score for each row.

A loss *responds* to scores with its dual coefficients ``beta``, which are minus its gradient, and with its
curvature. A loss with a kink responds as its augmented Lagrangian does: smoothly, around the ``beta`` of
the last round. Moving that centre and tightening the smoothing leads to the exact optimum.
"""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin import losses
from widemargin.backends.cpu import vectormath
from widemargin.backends.cpu.simd import Value, Variable, loop, maximum, minimum, staged, where
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit


@jit
def _coupled_times(diagonal: Array, coupling: Array, change: Array, out: Array) -> None:
    for row in range(len(out)):
        shared = 0.0
        for c in range(out.shape[1]):
            shared += coupling[row, c] * change[row, c]
        for c in range(out.shape[1]):
            out[row, c] = diagonal[row, c] * change[row, c] - coupling[row, c] * shared


class Response(NamedTuple):
    """Row ``i`` has the Hessian ``diag(diagonal[i]) - outer(coupling[i], coupling[i])``."""

    beta: Array
    diagonal: Array
    coupling: Array | None = None

    def hessian_times(self, change: Array) -> Array:
        if self.coupling is None:
            return self.diagonal * change
        image = np.empty(change.shape)
        _coupled_times(self.diagonal, self.coupling, change, image)
        return image

    def own_curvature(self) -> Array:
        """The diagonal of each row's Hessian."""
        return self.diagonal if self.coupling is None else (self.diagonal - self.coupling**2).clip(min=0)

    def take(self, rows: Array) -> Response:
        return Response(self.beta[rows], self.diagonal[rows], None if self.coupling is None else self.coupling[rows])


class Loss(ABC):
    """Scores and ``beta`` have a row for each row of data, and a column for each output."""

    outputs = 1
    is_smooth = True
    costs: Array

    @abstractmethod
    def value(self, scores: Array) -> float: ...

    @abstractmethod
    def dual_value(self, beta: Array) -> float:
        """The least that the loss plus ``beta . scores`` can be."""

    @abstractmethod
    def respond(self, scores: Array) -> Response: ...

    @abstractmethod
    def along(self, scores: Array, change: Array, length: float) -> tuple[float, float]:
        """The first and second derivatives at ``scores + length * change``, along ``change``."""

    def balanced(self, beta: Array) -> Array:
        """Shrink ``beta`` until it sums to zero, as a free intercept demands of a dual solution."""
        up, down = beta.clip(min=0), beta.clip(max=0)
        rise, fall = up.sum(), -down.sum()
        return up * (fall / rise) + down if rise > fall else up + down * (rise / fall if fall else 1.0)

    def first_intercept(self) -> float:
        return 0.0

    def margins(self, scores: Array) -> Array | None:
        """Each row's margin, if this loss is a hinge."""
        return None

    def hinge_at(self, costs: Array) -> Loss:
        """The plain hinge on those margins, with other costs."""
        raise NotImplementedError

    def movement(self, beta: Array) -> float:
        """How far ``beta`` is from the centre of the smoothing, in units of the objective."""
        return 0.0

    def recentre(self, beta: Array, tightening: float) -> None:  # noqa: B027
        pass


@functools.cache
def _compiled(rule: Callable[..., tuple[Value, Value]], store: bool) -> Callable[..., tuple[float, float]]:
    """Turn a ``rule`` for one row's response into a vector loop that stores it, or sums it along a line."""

    @staged(float, float)
    def emit(first: Any, second: Any, third: Any, arrays: Any, number: Any) -> Any:
        whole = first.size - (first.size & (first.lanes - 1))
        totals = [Variable(first.constant(0, first.lanes)) for _ in range(2)]
        for start, stop, lanes in ((0, whole, first.lanes), (whole, first.size, 1)):
            for at in loop(start, stop, lanes):
                scores, rest = first.load(at, lanes), [array.load(at, lanes) for array in arrays]
                if store:
                    second[at], third[at] = rule(scores, *rest, number)
                else:
                    change = second.load(at, lanes)
                    beta, curvature = rule(change * third + scores, *rest, number)
                    totals[0].add(-beta * change)
                    totals[1].add(curvature * change * change)
            if lanes > 1:
                totals = [Variable(total.get().fold(operator.add)) for total in totals]
        return [total.get() for total in totals]

    def respond(first: Any, second: Any, third: Any, arrays: Any, number: float) -> Any:
        return emit(first, second, third, arrays, number)

    return jit(respond, variant=f"{rule.__name__} {store}")


class _Scalar(Loss):
    rule: Callable[..., tuple[Value, Value]]
    arrays: tuple[Array, ...]
    epsilon = 0.0

    def respond(self, scores: Array) -> Response:
        response = Response(np.empty(scores.shape), np.empty(scores.shape))
        _compiled(self.rule, True)(scores, response.beta, response.diagonal, self.arrays, self.epsilon)
        return response

    def along(self, scores: Array, change: Array, length: float) -> tuple[float, float]:
        return _compiled(self.rule, False)(scores, change, length, self.arrays, self.epsilon)


def _logistic(score: Value, signed_cost: Value, _: Value) -> tuple[Value, Value]:
    margin = where(signed_cost > 0, score, -score)
    odds = vectormath.exp(-abs(margin))
    likelier = 1 / (odds + 1)
    return signed_cost * where(margin > 0, odds * likelier, likelier), abs(signed_cost) * odds * likelier * likelier


class Logistic(_Scalar):
    rule = staticmethod(_logistic)

    def __init__(self, signs: Array, costs: Array) -> None:
        self.signs, self.costs, self.arrays = signs, costs, (signs * costs,)

    def value(self, scores: Array) -> float:
        return float(self.costs @ losses.logistic(self.signs * scores[:, 0]))

    def dual_value(self, beta: Array) -> float:
        share = np.minimum(np.abs(beta[:, 0]) / np.maximum(self.costs, 1e-300), 1 - 1e-16)
        return float(self.costs @ (-share * np.log(share + 1e-300) - (1 - share) * np.log1p(-share)))


def _piecewise(
    score: Value, target: Value, lower: Value, upper: Value, centre: Value, stiffness: Value, epsilon: Value
) -> tuple[Value, Value]:
    pull, slack = stiffness * (target - score) + centre, stiffness * epsilon
    beta = pull - minimum(maximum(pull, -slack), slack)
    curved = (beta > lower) & (beta < upper) & (abs(pull) >= slack)
    return minimum(maximum(beta, lower), upper), where(curved, stiffness, 0.0)


class Piecewise(_Scalar):
    """The hinge if ``epsilon`` is None, and else the epsilon-insensitive loss; or the square of either."""

    rule = staticmethod(_piecewise)

    def __init__(self, targets: Array, costs: Array, epsilon: float | None = None, *, squared: bool = False) -> None:
        self.targets, self.costs, self.is_smooth = np.array(targets, np.float64), costs, squared
        self.is_hinge, self.epsilon = epsilon is None, float(epsilon or 0)
        reach = np.full(len(costs), np.inf) if squared else costs
        self.lower = np.where(targets > 0, 0.0, -reach) if self.is_hinge else -reach
        self.upper = np.where(targets > 0, reach, 0.0) if self.is_hinge else reach.copy()
        # The smoothing starts wide enough for most rows to feel it.
        width = 1.5 if self.is_hinge else 2 * np.abs(targets - self.first_intercept()) @ costs / costs.sum() or 1.0
        self.centre, self.stiffness = np.zeros(len(costs)), costs * 2 if squared else costs / width
        self.arrays = self.targets, self.lower, self.upper, self.centre, self.stiffness

    def first_intercept(self) -> float:
        return 0.0 if self.is_hinge else float(self.targets @ self.costs / self.costs.sum())

    def margins(self, scores: Array) -> Array | None:
        return self.targets * scores[:, 0] if self.is_hinge else None

    def hinge_at(self, costs: Array) -> Loss:
        return Piecewise(self.targets, costs)

    def value(self, scores: Array) -> float:
        if (margins := self.margins(scores)) is not None:
            each = (losses.squared_hinge if self.is_smooth else losses.hinge)(margins)
        else:
            each = losses.epsilon_insensitive(self.targets - scores[:, 0], self.epsilon) ** (1 + self.is_smooth)
        return float(self.costs @ each)

    def dual_value(self, beta: Array) -> float:
        beta = beta[:, 0]
        value = self.targets @ beta - (self.epsilon and self.epsilon * np.abs(beta).sum())
        return float(value - (self.is_smooth and beta @ (beta / np.maximum(self.stiffness, 1e-300)) / 2))

    def movement(self, beta: Array) -> float:
        if self.is_smooth:
            return 0.0
        change = beta.ravel() - self.centre
        return float(change @ (change / (self.stiffness + 1e-300)))

    def recentre(self, beta: Array, tightening: float) -> None:
        if not self.is_smooth:
            self.centre[:] = beta.ravel()
            self.stiffness *= tightening
