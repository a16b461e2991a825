"""Ridge regression on few features, by conjugate gradients on the normal equations."""

from __future__ import annotations

import numpy as np

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.gram import blocked
from widemargin.gram.bands import bands
from widemargin.gram.design import Design
from widemargin.models.report import Certificate
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.runtime.threads import OutOfTimeError, checkpoint
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.preconditioners import add_to_diagonal, factorised, sampled_moments
from widemargin.solvers.ridge.long_calls import interruptibly
from widemargin.solvers.ridge.problem import Ridge
from widemargin.solvers.ridge.refinement import Refinement
from widemargin.solvers.solution import Solution

_MOST_STEPS_PER_PASS = 100  # by then the residual that conjugate gradients keep has drifted from the true one
_PROGRESS = 2  # a pass that divides the residual by less is idle
_LEAST_ALPHA = 1e-11  # of the largest diagonal entry: less does not lift a singular matrix clear of rounding
_ROUNDING_PER_FEATURE = 1e-13  # in the eigenvalues of a matrix with a unit diagonal


def solve_primal(design: Design, ridge: Ridge, control: Control, start: Array | None = None) -> Solution:
    """Solve for the weights of the features. With no iterations allowed, only judge the weights ``start``."""
    with blas.single_threaded(), np.errstate(over="ignore", invalid="ignore"):  # the verdict reports an overflow
        solver = _PrimalSolver(design, ridge, control, start)
        try:
            return solver.run()
        except OutOfTimeError:
            if solver.refinement.iterations == 0:  # each step lowers the objective, so one is progress
                raise
            return solver.solution("max_time")


class _PrimalSolver:
    def __init__(self, design: Design, ridge: Ridge, control: Control, start: Array | None) -> None:
        self.design = design
        self.ridge = ridge
        self.control = control
        self.refinement = Refinement(control)
        self.planes = np.zeros((design.width, ridge.targets.shape[1])) if start is None else start
        self.certificate = Certificate.unknown()
        self.target_means = ridge.mean(ridge.targets)
        self.feature_means = np.zeros((design.width, 1))
        if ridge.fit_intercept:
            self.feature_means = design.transposed_times(ridge.weights) / ridge.weights.sum()
        self.precondition = _inverse(self._hessian(), ridge.alpha, control)

    def run(self) -> Solution:
        descent = self._assess()
        while (status := self.refinement.verdict(self.certificate)) is None:
            residual_before = self.certificate.residual
            change, steps = conjugate_gradients(self._hessian_times, self.precondition, descent, self._is_done)
            self.planes = self.planes + change
            self.certificate = Certificate.unknown()
            self.refinement.iterations += steps
            descent = self._assess()
            if self.certificate.residual > residual_before / _PROGRESS:
                self.refinement.idle_passes += 1
        return self.solution(status)

    def solution(self, status: Status) -> Solution:
        return Solution(status, self.certificate, self.refinement.effort, self._intercepts(), planes=self.planes)

    def _intercepts(self) -> Array:
        return self.target_means - (self.feature_means.T @ self.planes)[0]

    def _hessian(self) -> Array:
        """That of the squared errors, once the intercept is eliminated. Only a stored design's is exact."""
        weights = self.ridge.weights[:, 0]
        moments = self.design.moments(weights) if self.design.is_stored else sampled_moments(self.design, weights)
        for band in bands(*moments.shape):
            require_finite(moments[band])
        hessian = moments[:-1, :-1]
        if self.ridge.fit_intercept:
            sums = moments[-1, :-1]
            means = sums / moments[-1, -1]
            for band in bands(*hessian.shape):
                hessian[band] -= np.outer(sums[band], means)
        return hessian

    def _correlations(self, errors: Array) -> Array:
        """Each feature's weighted dot product with what the intercept leaves of ``errors``."""
        return self.design.transposed_times(self.ridge.weights * (errors - self.ridge.mean(errors)))

    def _hessian_times(self, direction: Array) -> Array:
        return self._correlations(self.design.times(direction)) + self.ridge.alpha * direction

    def _assess(self) -> Array:
        """Certify the planes, and return minus half the gradient there."""
        checkpoint()
        fitted = self.design.times(self.planes) + self._intercepts()
        descent = self._correlations(self.ridge.targets - fitted) - self.ridge.alpha * self.planes
        gaps = np.abs((descent * self.precondition(descent)).sum(axis=0))
        self.certificate = self.ridge.certificate(fitted, float(np.vdot(self.planes, self.planes)), gaps)
        return descent

    def _is_done(self, steps: int, _: Array, share_left: float) -> bool:
        residual = share_left * self.certificate.residual
        self.control.report_error(residual, "residual")
        if steps == 0:
            return False
        is_accurate = residual < self.control.tol / 2  # with room for the true residual to be larger
        return is_accurate or steps >= _MOST_STEPS_PER_PASS or self.refinement.is_at_limit(steps)


def _inverse(matrix: Array, alpha: float, control: Control) -> Operator:
    """Invert ``matrix + alpha I``, which replaces it. Directions that only rounding tells from singular get 0."""
    size = len(matrix)
    is_regular = alpha > _LEAST_ALPHA * matrix.diagonal().max(initial=0)
    add_to_diagonal(matrix, alpha)
    if is_regular or size == 0:
        return factorised(matrix)
    scale = np.sqrt(matrix.diagonal()).clip(min=1e-150)[:, None]
    values, vectors = interruptibly(lambda: np.linalg.eigh(matrix / scale / scale.T), size, control)
    is_sound = values > _ROUNDING_PER_FEATURE * size
    root = vectors[:, is_sound] / np.sqrt(values[is_sound]) / scale
    null_space = interruptibly(lambda: np.linalg.qr(vectors[:, ~is_sound] / scale)[0], size, control)
    root -= blocked.product(null_space, blocked.product(null_space.T, root))  # of the best fits, that of least norm
    return lambda target: root @ (root.T @ target)
