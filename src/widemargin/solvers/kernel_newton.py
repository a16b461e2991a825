"""Newton's method for a smooth loss in a kernel's feature space, with no matrix ever stored.

A function is held as one array: its coefficients, then its values at the rows without the intercept, then
the intercept. Dot products are the feature space's own. The preconditioner is the exact inverse Hessian on
the span of a few hundred centres, where nearly all the curvature is, and the identity elsewhere.
"""

from __future__ import annotations

import math

import numpy as np

from widemargin.errors import InvalidKernelError
from widemargin.gram.base import Gram
from widemargin.gram.design import DenseDesign
from widemargin.gram.nystrom import NystromDesign, spread_centres
from widemargin.models.report import Certificate
from widemargin.runtime import blas, threads
from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.line_search import line_search
from widemargin.solvers.linear.loss import Derivatives, Loss
from widemargin.solvers.linear.problem import certificate_of
from widemargin.solvers.preconditioners import block_diagonal
from widemargin.solvers.solution import Effort, Solution

_CENTRES_PER_ROOT_OF_ROWS = 4  # the preconditioner then costs a fixed number of products with the kernel
_FEWEST_CENTRES = 300  # so few cost next to nothing
_MOST_CENTRES = 3000  # each step factorises a matrix of this side for each output
_FEWEST_ROWS_PER_CENTRE = 4  # in the sample that estimates that matrix, whatever the memory budget
_INTERCEPT_DAMPING = 1e-12  # of the total curvature, so that the matrix has an inverse
_LOOSEST_ACCURACY = 0.2  # of conjugate gradients: far from the optimum a rough direction will do
_TIGHTEST_ACCURACY = 1e-3  # near it, another Newton step is cheaper than more accuracy
_MOST_CG_STEPS = 200  # any iterate is a direction of descent, so Newton's method can go on from it
_IDLE_GAIN = 1e-14  # of the objective: a step that gains less is lost in rounding
_MOST_IDLE_STEPS = 5  # the gradient may still fall for a few of those
_MOST_NEGATIVE_NORM = 1e-7  # of the objective: beyond it and rounding, a squared norm proves the kernel invalid


def bounds(gram: Gram, loss: Loss, coefficients: Array, intercept: Array) -> tuple[float, float]:
    """The primal objective, and a lower bound on the optimum, both from scratch."""
    values = gram.times(coefficients)
    scores = values + intercept
    primal = float(np.vdot(coefficients, values)) / 2 + loss.value(scores)
    beta = loss.balanced(loss.derivatives(scores).beta)
    dual = loss.dual_value(beta) - float(np.vdot(beta, gram.times(beta))) / 2
    return primal, dual


def solve_kernel_newton(gram: Gram, loss: Loss, control: Control, start: Array | None = None) -> Solution:
    """Minimise the loss plus half the squared norm. ``start`` holds coefficients and, last, the intercept."""
    with blas.single_threaded():
        solver = _KernelNewton(gram, loss, control, start)
        try:
            return solver.run()
        except threads.OutOfTimeError:
            if not solver.has_moved:
                raise
            return solver.solution("max_time", Certificate.unknown())


class _KernelNewton:
    def __init__(self, gram: Gram, loss: Loss, control: Control, start: Array | None) -> None:
        self.gram = gram
        self.loss = loss
        self.control = control
        self.iterations = 0
        self.kernel_values = 0
        self.history: dict[int, float] = {}
        self.has_moved = False
        rank = max(_FEWEST_CENTRES, int(_CENTRES_PER_ROOT_OF_ROWS * gram.size**0.5))
        rank = min(rank, gram.size, _MOST_CENTRES)
        self.nystrom = NystromDesign(gram, spread_centres(gram, rank))
        sampled_rows = max(_FEWEST_ROWS_PER_CENTRE * rank, control.limits.budget // (FLOAT64.itemsize * rank))
        self.sample = DenseDesign(self.nystrom.explicit(slice(sampled_rows)))
        if start is not None and start.any():
            self.function = self._function(start[:-1], start[-1])
        else:
            self.function = np.zeros((2 * gram.size + 1, loss.outputs))

    def run(self) -> Solution:
        idle = 0
        while True:
            scores = self._scores(self.function)
            derivatives = self.loss.derivatives(scores)
            descent = self._pull(derivatives.beta)
            descent[:-1] -= self.function[:-1]
            primal = self._inner(self.function, self.function) / 2 + self.loss.value(scores)
            gap = self._estimate_gap(descent, primal)
            self.history[self.iterations] = gap
            self.control.report_error(gap, "relative gap")
            status = self.control.limits.reached(self.iterations)
            if status is None and idle >= _MOST_IDLE_STEPS:
                status = "precision_limit"
            if gap <= self.control.tol or status:
                certificate = self._certify()
                if certificate.kkt_violation <= self.control.tol:
                    status = "converged"
                if status:
                    self.history[self.iterations] = certificate.kkt_violation
                    return self.solution(status, certificate)
            gain = self._step(derivatives, descent, gap)
            self.iterations += 1
            if gain < _IDLE_GAIN * primal:
                idle += 1

    def solution(self, status: Status, certificate: Certificate) -> Solution:
        effort = Effort(self.iterations, self.kernel_values, tuple(self.history.items()))
        coefficients = self.function[: self.gram.size].copy()
        return Solution(status, certificate, effort, intercepts=self.function[-1].copy(), duals=coefficients)

    def _certify(self) -> Certificate:
        primal, dual = bounds(self.gram, self.loss, self.function[: self.gram.size], self.function[-1])
        self.kernel_values += self.gram.size**2
        return certificate_of(primal, dual)

    def _function(self, coefficients: Array, intercept: Array) -> Array:
        threads.checkpoint()
        self.kernel_values += self.gram.size**2 // 2
        return np.vstack([coefficients, self.gram.times(coefficients), intercept])

    def _scores(self, function: Array) -> Array:
        return function[self.gram.size : -1] + function[-1]

    def _pull(self, beta: Array) -> Array:
        """The transpose of `_scores`."""
        return self._function(beta, beta.sum(axis=0))

    def _inner(self, left: Array, right: Array) -> float:
        """The dot product in the feature space, which leaves out the intercepts."""
        return float(np.vdot(left[: self.gram.size], right[self.gram.size : -1]))

    def _dot(self, left: Array, right: Array) -> float:
        return self._inner(left, right) + float(left[-1] @ right[-1])

    def _rounding(self, function: Array) -> float:
        """How far below zero rounding alone could put a function's squared norm."""
        sizes = np.abs(function[: self.gram.size]) + self.loss.costs[:, None]
        reach = np.sqrt(self.gram.sensitivity()) @ sizes
        return float(np.finfo(np.float64).eps * reach @ reach)

    def _estimate_gap(self, descent: Array, primal: float) -> float:
        """The relative gap, from the size of the gradient. Raises if that shows the kernel or the data unfit."""
        for function in (descent, self.function):
            if self._inner(function, function) < -_MOST_NEGATIVE_NORM * abs(primal) - self._rounding(function):
                raise InvalidKernelError
        squared_norm = self._inner(descent, descent)
        if not math.isfinite(primal + squared_norm):
            raise ValueError("The scores overflow float64 and are not finite. Scale the data, or lower C.")
        of_intercept = float(np.square(descent[-1]).sum() / self.loss.costs.sum() / primal)
        return abs(squared_norm) / 2 / primal + of_intercept

    def _step(self, derivatives: Derivatives, descent: Array, gap: float) -> float:
        """Take a Newton step, and return about twice what it gained."""
        superlinear = gap**0.25 / 2
        enough_to_finish = (self.control.tol / max(gap, 1e-300)) ** 0.5 / 10
        accuracy = min(_LOOSEST_ACCURACY, max(superlinear, enough_to_finish, _TIGHTEST_ACCURACY))

        def hessian_times(direction: Array) -> Array:
            image = self._pull(derivatives.hessian_times(self._scores(direction)))
            image[:-1] += direction[:-1]
            return image

        def is_done(steps: int, _: Array, share_left: float) -> bool:
            self.control.progress.report(0.0)
            is_late = steps > 0 and self.control.limits.seconds_left <= 0
            return share_left < accuracy or steps >= _MOST_CG_STEPS or is_late

        precondition = self._preconditioner(derivatives)
        direction, _ = conjugate_gradients(hessian_times, precondition, descent, is_done, self._dot)
        decrement = self._dot(descent, direction)
        if not decrement > 0:
            return 0.0
        with threads.until(math.inf):  # it needs no kernel values, and without it those of this step are wasted
            length = self._step_length(direction, decrement)
        if length > 0:
            self.function += length * direction
            self.has_moved = True
        return decrement * length

    def _step_length(self, direction: Array, decrement: float) -> float:
        scores = self._scores(self.function)
        change = self._scores(direction)
        penalty_slope = self._inner(self.function, direction)
        penalty_curvature = self._inner(direction, direction)

        def derivatives(length: float) -> tuple[float, float]:
            slope, curvature = self.loss.along(scores, change, length)
            return slope + penalty_slope + length * penalty_curvature, curvature + penalty_curvature

        return line_search(derivatives, -decrement)

    def _preconditioner(self, derivatives: Derivatives) -> Operator:
        nystrom = self.nystrom
        size = self.gram.size
        curvature = derivatives.take(np.arange(self.sample.rows)).hessian_diagonal() * (size / self.sample.rows)
        penalty = np.ones((nystrom.width + 1, 1))
        penalty[-1] = _INTERCEPT_DAMPING * curvature.sum() + 1e-100
        inverse = block_diagonal(self.sample, curvature, penalty, fit_intercept=True)

        def precondition(function: Array) -> Array:
            values_at_centres = function[size + nystrom.centres]
            projection = np.vstack([nystrom.whitening.T @ values_at_centres, function[-1]])
            change = inverse(projection) - projection
            result = function.copy()
            result[nystrom.centres] += nystrom.whitening @ change[:-1]
            result[size:-1] += nystrom.times(change[:-1])
            result[-1] += change[-1]
            self.kernel_values += size * nystrom.width
            if self.loss.outputs > 1:  # moving all classes together changes no loss
                result -= result.mean(axis=1, keepdims=True)
            return result

        return precondition
