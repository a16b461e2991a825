"""Newton's method for a smooth loss in a kernel's feature space, with no matrix ever stored.

A function is held as one array: its coefficients, then its values at the rows without the intercept, then
the intercept. Dot products are the feature space's own. The preconditioner is the exact inverse Hessian on
the span of a few hundred centres, where nearly all the curvature is, and the identity elsewhere.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widemargin.errors import InvalidKernelError
from widemargin.gram.base import Gram
from widemargin.gram.design import DenseDesign
from widemargin.gram.nystrom import NystromDesign, spread_centres
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.linear.loss import Loss, Response
from widemargin.solvers.linear.newton import line_search
from widemargin.solvers.linear.problem import LinearSolution
from widemargin.solvers.linear.system import by_class

_MOST_IDLE_STEPS = 5
_MOST_CG_STEPS = 200


def bounds(gram: Gram, loss: Loss, coefficients: Array, intercept: Array) -> tuple[float, float]:
    """The primal objective, and a lower bound on the optimum, both from scratch."""
    values = gram.times(coefficients)
    beta = loss.balanced(loss.respond(values + intercept).beta)
    primal = float(np.vdot(coefficients, values)) / 2 + loss.value(values + intercept)
    return primal, loss.dual_value(beta) - float(np.vdot(beta, gram.times(beta))) / 2


@dataclass
class KernelNewton:
    gram: Gram
    loss: Loss
    control: Control
    kernel_values: int = 0

    def _function(self, coefficients: Array, intercept: Array) -> Array:
        self.kernel_values += self.gram.size**2 // 2
        return np.vstack([coefficients, self.gram.times(coefficients), intercept])

    def _scores(self, function: Array) -> Array:
        return function[self.gram.size : -1] + function[-1]

    def _product(self, left: Array, right: Array) -> float:
        return float(np.vdot(left[: self.gram.size], right[self.gram.size : -1]))

    def _rounding(self, function: Array) -> float:
        """How far below zero rounding alone could put a function's squared norm."""
        reach = np.sqrt(self.gram.sensitivity()) @ (np.abs(function[: self.gram.size]) + self.loss.costs[:, None])
        return float(np.finfo(np.float64).eps * reach @ reach)

    def _dot(self, left: Array, right: Array) -> float:
        return self._product(left, right) + float(left[-1] @ right[-1])

    def _unpenalised_pull(self, beta: Array, function: Array, sign: float) -> Array:
        """``beta`` as a function, plus ``sign`` times the penalised part of ``function``."""
        pull = self._function(beta, beta.sum(axis=0))
        pull[:-1] += sign * function[:-1]
        return pull

    def solve(self, start: Array | None = None) -> LinearSolution:
        """Return coefficients and, last, the intercept, as ``theta``."""
        with blas.single_threaded():
            return self._solve(np.zeros((self.gram.size + 1, self.loss.outputs)) if start is None else start)

    def _solve(self, theta: Array) -> LinearSolution:
        gram, loss, control, size = self.gram, self.loss, self.control, self.gram.size
        rank = min(size, max(300, int(4 * size**0.5)), 3000)
        self._centres = NystromDesign(gram, spread_centres(gram, rank))
        self._sample = DenseDesign(self._centres.explicit(slice(max(4 * rank, control.limits.budget // (8 * rank)))))
        function = self._function(theta[:-1], theta[-1]) if theta.any() else np.zeros((2 * size + 1, loss.outputs))
        best, idle = LinearSolution(theta, theta[:0]), 0
        while True:
            scores = self._scores(function)
            response = loss.respond(scores)
            descent = self._unpenalised_pull(response.beta, function, -1)
            primal, distance = (
                self._product(function, function) / 2 + loss.value(scores),
                self._product(descent, descent),
            )
            if any(self._product(f, f) < -1e-7 * abs(primal) - self._rounding(f) for f in (descent, function)):
                raise InvalidKernelError
            if not np.isfinite(primal + distance):
                raise ValueError("The scores overflow float64 and are not finite. Scale the data, or lower C.")
            gap = abs(distance) / 2 / primal + float(np.square(descent[-1]).sum() / loss.costs.sum() / primal)
            best.history.append((best.iterations, gap))
            control.report_error(gap, "relative gap")
            best.status = control.limits.reached(best.iterations) or "precision_limit" * (idle >= _MOST_IDLE_STEPS)
            if gap <= control.tol or best.status:
                best.theta = np.vstack([function[:size], function[-1]])
                best.primal, best.dual = bounds(gram, loss, best.theta[:-1], best.theta[-1])
                self.kernel_values += size**2
                best.status = "converged" if best.gap <= control.tol else best.status
                if best.status:
                    return best
            gain = self._step(function, response, descent, gap)
            best.iterations, idle = best.iterations + 1, idle + (gain < 1e-14 * primal)

    def _step(self, function: Array, response: Response, descent: Array, gap: float) -> float:
        accuracy = min(0.2, max(gap**0.25 / 2, (self.control.tol / max(gap, 1e-300)) ** 0.5 / 10, 1e-3))

        def hessian_times(direction: Array) -> Array:
            return self._unpenalised_pull(response.hessian_times(self._scores(direction)), direction, 1)

        def is_done(steps: int, _: Array, left: float) -> bool:
            self.control.progress.report(0.0)
            return left < accuracy or steps >= _MOST_CG_STEPS or (steps > 0 and self.control.limits.seconds_left < 0)

        direction, _ = conjugate_gradients(hessian_times, self._preconditioner(response), descent, is_done, self._dot)
        scores, change, gain = self._scores(function), self._scores(direction), self._dot(descent, direction)
        reach, size = self._product(function, direction), self._product(direction, direction)

        def derivatives(length: float) -> tuple[float, float]:
            slope, curvature = self.loss.along(scores, change, length)
            return slope + reach + length * size, curvature + size

        length = line_search(derivatives, -gain) if gain > 0 else 0.0
        function += length * direction
        return gain * length

    def _preconditioner(self, response: Response) -> Operator:
        centres, size, count = self._centres, self.gram.size, self._sample.rows
        own = response.take(np.arange(count)).own_curvature() * (size / count)
        inverse = by_class(
            self._sample, own, np.append(np.ones(centres.width), 1e-12 * own.sum() + 1e-100)[:, None], True
        )

        def precondition(function: Array) -> Array:
            inside = np.vstack([centres.whitening.T @ function[size + centres.centres], function[-1]])
            change, result = inverse(inside) - inside, function.copy()
            result[centres.centres] += centres.whitening @ change[:-1]
            result[size:-1] += centres.times(change[:-1])
            result[-1] += change[-1]
            self.kernel_values += size * centres.width
            return result - result.mean(axis=1, keepdims=True) * (result.shape[1] > 1)

        return precondition
