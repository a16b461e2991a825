"""Kernel ridge regression: iterative refinement in float64, around a factorisation or conjugate gradients."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from widemargin.errors import InvalidKernelError
from widemargin.gram.base import Gram
from widemargin.gram.nystrom import NystromDesign, spread_centres
from widemargin.models.report import Certificate
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array, inner
from widemargin.runtime.control import Control
from widemargin.runtime.limits import Status
from widemargin.runtime.threads import OutOfTimeError, checkpoint
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.preconditioners import add_to_diagonal, factorised
from widemargin.solvers.ridge.factorisation import exact_inverse
from widemargin.solvers.ridge.problem import Ridge
from widemargin.solvers.ridge.refinement import Refinement
from widemargin.solvers.solution import Solution

# The preconditioner, whose rank is its number of centres.
_RANK_PER_ROOT_OF_ROWS = 6  # building it then costs a fixed number of products with the kernel
_RANK_GROWTH = 3  # after a slow pass
_LARGEST_RANK = 6000  # each of its matrices takes 288 MB
_ROWS_PER_RANK = 7  # with fewer, factorising the whole matrix costs about as much as the preconditioner
_LARGEST_FALLBACK = 12_000  # rows to factorise after a slow pass: the matrix takes over 1 GB
_LEAST_MISSED = 1e-13  # of the trace: what the centres miss is known no better

# A pass.
_STEPS_PER_RANK = 40  # after these a larger preconditioner is worth its cost
_MOST_STEPS = 400  # when there is no larger one
_FAST = 30  # a pass that divides the residual by less calls for a larger preconditioner
_PROGRESS = 1.5  # and one that divides it by less than this is idle
_TOL_SHARE = 0.7  # leaves room for the true residual to be larger than that of conjugate gradients
_FLOAT32_REACH = 5e-6  # the share of the residual that is left when rounding stalls a pass
_FLOAT64_REACH = 1e-10
_USEFUL_RESIDUAL = 0.5  # that of no model is 1, and early steps in the dual can predict worse than none

_FLOAT32_ERROR = 2e-7  # of a kernel value, as a share of its sensitivity
_MOST_NOISE = 0.02  # of alpha: float32 may perturb the matrix by this much, and refinement is still fast
_MOST_NEGATIVE_CURVATURE = 0.5  # of alpha's: far beyond that noise, so the kernel is not valid


class RidgeMethod(enum.Enum):
    FACTORISE = "a factorisation"
    CONJUGATE_GRADIENTS = "conjugate gradients"  # for a positive alpha


def solve_dual(gram: Gram, ridge: Ridge, method: RidgeMethod, control: Control, start: Array | None = None) -> Solution:
    """Solve for a coefficient of each row. ``start`` is judged first, whatever the limits, as that is no step.

    Conjugate gradients give way to a factorisation if the kernel proves indefinite, or if they are slow.
    """
    solver = _DualSolver(gram, ridge, method, control)
    try:
        return solver.run(start)
    except OutOfTimeError:
        if solver.useful is None:
            raise
        return solver.solution("max_time", solver.useful)


class _Iterate(NamedTuple):
    coefficients: Array
    intercepts: Array
    certificate: Certificate


class _BorderedInverse:
    """Extends an inverse to the system with an intercept, in which the coefficients sum to zero."""

    def __init__(self, inverse: Operator, ridge: Ridge) -> None:
        self._inverse = inverse
        self._of_ones = None
        if ridge.fit_intercept:
            with blas.single_threaded():
                self._of_ones = inverse(np.ones(ridge.weights.shape))

    def solve(self, target: Array) -> tuple[Array, Array]:
        """Return the coefficients and the intercepts."""
        free = self._inverse(target)
        if self._of_ones is None:
            return free, np.zeros(target.shape[1])
        intercepts = free.sum(axis=0) / (self._of_ones.sum() or 1.0)
        return free - self._of_ones * intercepts, intercepts

    def __call__(self, target: Array) -> Array:
        return self.solve(target)[0]


class _Correction(NamedTuple):
    coefficients: Array
    intercepts: Array
    expected_residual: float


class _DualSolver:
    def __init__(self, gram: Gram, ridge: Ridge, method: RidgeMethod, control: Control) -> None:
        self.gram = gram
        self.ridge = ridge
        self.method = method
        self.control = control
        self.refinement = Refinement(control)
        self.target_means = ridge.mean(ridge.targets)
        self.residual = ridge.targets - self.target_means
        self.scale = np.sqrt(ridge.sizes(self.residual)).clip(min=1e-150)
        zeros = np.zeros(ridge.targets.shape)
        self.iterate = _Iterate(zeros, self.target_means, ridge.dual_certificate(zeros, zeros, self.target_means))
        self.useful: _Iterate | None = None  # what to return if the time runs out
        self.rank = min(int(_RANK_PER_ROOT_OF_ROWS * gram.size**0.5), _LARGEST_RANK)
        self.inverse: _BorderedInverse | None = None
        self.values: Array | None = None  # the kernel matrix, once a factorisation has needed it
        noise = _FLOAT32_ERROR * float(np.linalg.norm(gram.sensitivity() * ridge.weights[:, 0]))
        self.inner_gram = gram.rough() if noise < _MOST_NOISE * ridge.alpha else gram

    def run(self, start: Array | None) -> Solution:
        if start is not None and self.iterate.certificate.residual > self.control.tol:
            self._move_to(start)
        while (status := self.refinement.verdict(self.iterate.certificate)) is None:
            correction = self._correction()
            coefficients = self.iterate.coefficients + correction.coefficients
            if correction.expected_residual < min(_USEFUL_RESIDUAL, self.iterate.certificate.residual):
                intercepts = self.iterate.intercepts + correction.intercepts
                self.useful = _Iterate(coefficients, intercepts, Certificate.unknown())
            self._move_to(coefficients)
        if status == "converged" and self.iterate.certificate.residual + self._rounding() > self.control.tol:
            status = "precision_limit"
        return self.solution(status, self.iterate)

    def solution(self, status: Status, iterate: _Iterate) -> Solution:
        effort = self.refinement.effort
        return Solution(status, iterate.certificate, effort, iterate.intercepts, duals=iterate.coefficients)

    def _move_to(self, coefficients: Array) -> None:
        """Compute the true residual there, and draw the lesson from how far it fell."""
        ridge = self.ridge
        before = self.iterate.certificate.residual
        scores = self._product(self.gram, coefficients)
        residual = ridge.targets - self.target_means - scores - ridge.alpha * coefficients / ridge.weights
        shift = ridge.mean(residual)
        intercepts = self.target_means + shift
        self.residual = residual - shift
        self.iterate = _Iterate(coefficients, intercepts, ridge.dual_certificate(coefficients, scores, intercepts))
        after = self.iterate.certificate.residual
        self.useful = self.iterate if after < _USEFUL_RESIDUAL else None
        if not after < before / _FAST and self._can_strengthen():
            self._strengthen()
        elif not after < before / _PROGRESS:
            self.refinement.idle_passes += 1

    def _can_strengthen(self) -> bool:
        return self.method is RidgeMethod.CONJUGATE_GRADIENTS and self.rank < _LARGEST_RANK

    def _strengthen(self) -> None:
        self.rank = min(_RANK_GROWTH * self.rank, _LARGEST_RANK)
        self.inner_gram = self.gram
        self.inverse = None
        if self.gram.size <= min(_ROWS_PER_RANK * self.rank, _LARGEST_FALLBACK):
            self.method = RidgeMethod.FACTORISE

    def _rounding(self) -> float:
        """How much of the residual may be an accident of the order in which the scores were summed."""
        sensitivity = self.gram.sensitivity()
        spreads = np.array([_rounding_spread(column, sensitivity) for column in self.iterate.coefficients.T])
        return float((spreads / self.scale).max() * (sensitivity @ self.ridge.weights[:, 0]) ** 0.5)

    def _product(self, gram: Gram, coefficients: Array) -> Array:
        checkpoint()
        if self.values is not None:
            with blas.single_threaded():
                return self.values @ coefficients
        self.refinement.kernel_values += gram.size**2 // 2
        return gram.times(coefficients)

    def _correction(self) -> _Correction:
        if self.method is RidgeMethod.CONJUGATE_GRADIENTS:
            try:
                with blas.single_threaded():
                    return self._by_conjugate_gradients()
            except InvalidKernelError:  # they need a valid kernel, and the closed form does not
                self.method = RidgeMethod.FACTORISE
                self.inverse = None
        return self._by_factorisation()

    def _by_factorisation(self) -> _Correction:
        if self.inverse is None:
            self.refinement.kernel_values += self.gram.size**2 // 2
            inverse, self.values = exact_inverse(self.gram, self.ridge, self.control)
            self.inverse = _BorderedInverse(inverse, self.ridge)
        with blas.single_threaded():
            coefficients, intercepts = self.inverse.solve(self.residual)
        self.refinement.iterations += 1
        return _Correction(coefficients, intercepts, expected_residual=0.0)

    def _by_conjugate_gradients(self) -> _Correction:
        """Each target is scaled to a norm of 1, so that all converge together."""
        ridge = self.ridge
        expected_residual = self.iterate.certificate.residual
        reach = _FLOAT64_REACH if self.inner_gram is self.gram else _FLOAT32_REACH
        enough = max(_TOL_SHARE * self.control.tol, reach * expected_residual)
        most_steps = _STEPS_PER_RANK if self._can_strengthen() else _MOST_STEPS
        intercepts = np.zeros(len(self.scale))
        image_means = np.zeros(len(self.scale))

        def product(direction: Array) -> Array:
            image = self._product(self.inner_gram, direction)
            penalty_curvature = ridge.alpha * np.vdot(direction, direction / ridge.weights)
            if np.vdot(direction, image) < -_MOST_NEGATIVE_CURVATURE * penalty_curvature:
                raise InvalidKernelError
            image += ridge.alpha * direction / ridge.weights
            image_means[:] = ridge.mean(image)
            return image - image_means

        def move_intercepts(length: float) -> None:
            intercepts[:] -= length * image_means

        def is_done(steps: int, residual: Array, _: float) -> bool:
            nonlocal expected_residual
            expected_residual = float(ridge.sizes(residual).max() ** 0.5)
            self.control.report_error(expected_residual, "residual")
            return expected_residual < enough or steps >= most_steps or self.refinement.is_at_limit(steps)

        if self.inverse is None:
            self.inverse = _BorderedInverse(self._nystrom_inverse(), ridge)
        target = self.residual / self.scale
        change, steps = conjugate_gradients(product, self.inverse, target, is_done, after_step=move_intercepts)
        self.refinement.iterations += steps
        return _Correction(change * self.scale, intercepts * self.scale, expected_residual)

    def _nystrom_inverse(self) -> Operator:
        """The inverse, but for a factor, if the kernel were its Nystrom approximation: Woodbury's identity."""
        weights = self.ridge.weights
        design = NystromDesign(self.gram, spread_centres(self.gram, self.rank))
        moments = design.moments(weights[:, 0])[:-1, :-1]
        self.refinement.kernel_values += design.rows * design.width
        # What the centres miss acts as more regularisation.
        trace = moments.trace()
        missed = (float(self.gram.diagonal() @ weights[:, 0]) - trace) / self.gram.size
        add_to_diagonal(moments, self.ridge.alpha + max(missed, _LEAST_MISSED * trace))
        inverse = factorised(moments)

        def precondition(residual: Array) -> Array:
            self.refinement.kernel_values += 2 * design.rows * design.width
            return weights * (residual - design.times(inverse(design.transposed_times(weights * residual))))

        return precondition


def _rounding_spread(coefficients: Array, sensitivity: Array) -> float:
    """The likely error of a float64 score, over the root of its row's sensitivity."""
    return float(np.finfo(np.float64).eps) / 2 * inner(coefficients * sensitivity, coefficients) ** 0.5
