"""Ridge regression: minimise ``sum(weights * (y - f)^2) + alpha |w|^2``, for several targets at once.

In the dual that is ``(K + alpha / weights) a + b = y``, and ``sum(a) = 0`` if there is an intercept ``b``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.errors import InvalidKernelError
from widemargin.gram.base import Gram
from widemargin.gram.design import Design
from widemargin.gram.nystrom import NystromDesign, spread_centres
from widemargin.gram.square import Workspace
from widemargin.models.report import Certificate
from widemargin.runtime import blas
from widemargin.runtime.arrays import FLOAT64, Array
from widemargin.runtime.control import Control
from widemargin.runtime.memory import require_room
from widemargin.runtime.threads import in_background
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.dual.ledger import rounding_spread
from widemargin.solvers.linear.system import factorised, sampled_moments

_ALWAYS_DIRECT = 1500  # rows
_LARGEST_DIRECT = 12_000
_LARGEST_RANK = 6000
_STEPS_PER_RANK = 40  # after these a larger preconditioner is worth its cost
_MOST_IDLE_PASSES = 3


@dataclass
class Ridge:
    targets: Array  # a column for each
    weights: Array  # one column
    alpha: float
    fit_intercept: bool

    def mean(self, values: Array) -> Array:
        return (self.weights * values).sum(axis=0) / self.weights.sum() * self.fit_intercept

    def sizes(self, values: Array) -> Array:
        return (self.weights * values * values).sum(axis=0)

    def certificate(self, fitted: Array, squared_norm: float, gaps: Array) -> Certificate:
        """``gaps`` bound each target's distance from the optimum. Their relative roots are the residual."""
        primal = float(self.sizes(self.targets - fitted).sum() + self.alpha * squared_norm)
        spread = self.sizes(self.targets - self.mean(self.targets)) + 1e-16 * self.sizes(self.targets) + 1e-300
        return Certificate(
            primal, primal - float(gaps.sum()), float(gaps.sum()), float((gaps / spread).max() ** 0.5), 0.0
        )

    def dual_certificate(self, coefficients: Array, scores: Array, intercept: Array) -> Certificate:
        residual = self.targets - intercept - scores - self.alpha * coefficients / self.weights
        return self.certificate(scores + intercept, float(np.vdot(coefficients, scores)), self.sizes(residual))


@dataclass
class RidgeSolution:
    coefficients: Array
    intercept: Array
    certificate: Certificate
    status: str = ""
    iterations: int = 0
    kernel_values: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)

    def settle(self, control: Control, idle: int) -> bool:
        """Record a pass, and return whether it is the last."""
        residual = self.certificate.kkt_violation
        if not math.isfinite(residual):
            raise ValueError("The squared errors overflow float64. Scale the target and the features.")
        self.history.append((self.iterations, residual))
        control.report_error(residual, "residual")
        stalled = "precision_limit" * (idle >= _MOST_IDLE_PASSES)
        self.status = "converged" if residual <= control.tol else control.limits.reached(self.iterations) or stalled
        return bool(self.status)


@np.errstate(over="ignore", invalid="ignore")  # `settle` reports an overflow
def solve_primal(design: Design, ridge: Ridge, control: Control, start: Array | None = None) -> RidgeSolution:
    """Solve for the weights of few features. With no iterations allowed, only judge the weights ``start``."""
    ones, offset = np.ones((design.rows, 1)), ridge.mean(ridge.targets)
    with blas.single_threaded():
        means = design.transposed_times(ridge.weights) / ridge.weights.sum() * ridge.fit_intercept
        measure = sampled_moments if isinstance(design, NystromDesign) else type(design).moments
        moments = measure(design, ridge.weights[:, 0])
        require_finite(moments)
        hessian = moments[:-1, :-1] - ridge.fit_intercept * np.outer(
            moments[-1, :-1], moments[-1, :-1] / moments[-1, -1]
        )
        precondition = _inverse(hessian, ridge.alpha)

        def pull(residual: Array) -> Array:
            return design.transposed_times(ridge.weights * (residual - ridge.mean(residual)))

        def judge(planes: Array) -> tuple[Certificate, Array]:
            fitted = design.times(planes) + (offset - means.T @ planes) * ones
            descent = pull(ridge.targets - fitted) - ridge.alpha * planes
            gaps = np.abs((descent * precondition(descent)).sum(axis=0))
            return ridge.certificate(fitted, float(np.vdot(planes, planes)), gaps), descent

        def is_done(steps: int, _: Array, left: float) -> bool:
            residual = left * found.certificate.kkt_violation
            control.report_error(residual, "residual")
            return steps > 0 and (
                residual < control.tol / 2 or steps >= 100 or bool(control.limits.reached(found.iterations + steps))
            )

        planes = np.zeros((design.width, ridge.targets.shape[1])) if start is None else start
        proof, descent = judge(planes)
        found, idle = RidgeSolution(planes, offset, proof), 0
        while not found.settle(control, idle):
            change, steps = conjugate_gradients(
                lambda d: pull(design.times(d)) + ridge.alpha * d, precondition, descent, is_done
            )
            found.coefficients, found.iterations = found.coefficients + change, found.iterations + steps
            found.certificate, descent = judge(found.coefficients)
            idle += found.certificate.kkt_violation > found.history[-1][1] / 2
        found.intercept = offset - (means.T @ found.coefficients)[0]
    return found


def _inverse(matrix: Array, alpha: float) -> Operator:
    """Invert ``matrix + alpha I``. Directions that only rounding tells from singular get no weight."""
    if alpha > 1e-11 * matrix.diagonal().max(initial=0) or not len(matrix):
        return factorised(matrix + alpha * np.eye(len(matrix)))
    scale = np.sqrt(matrix.diagonal() + alpha).clip(min=1e-150)[:, None]
    values, vectors = np.linalg.eigh((matrix + alpha * np.eye(len(matrix))) / scale / scale.T)
    sound = values > 1e-13 * len(values)
    root, null = vectors[:, sound] / np.sqrt(values[sound]) / scale, np.linalg.qr(vectors[:, ~sound] / scale)[0]
    root -= null @ (null.T @ root)  # of all the best fits, the one of least norm
    return lambda target: root @ (root.T @ target)


def solve_dual(gram: Gram, ridge: Ridge, control: Control, start: Array | None = None) -> RidgeSolution:
    return _DualSolver(gram, ridge, control).run(start)


class _DualSolver:
    """Iterative refinement on true float64 residuals, around a factorisation or conjugate gradients."""

    def __init__(self, gram: Gram, ridge: Ridge, control: Control) -> None:
        self.gram, self.ridge, self.control = gram, ridge, control
        zeros, self.offset = np.zeros(ridge.targets.shape), ridge.mean(ridge.targets)
        self.found = RidgeSolution(zeros, self.offset, ridge.dual_certificate(zeros, zeros, self.offset))
        self.scale = np.sqrt(ridge.sizes(ridge.targets - self.offset)).clip(min=1e-150)
        self.rank = min(int(6 * gram.size**0.5), _LARGEST_RANK)
        # Rounding to float32 perturbs K by a matrix of about this norm, which alpha must dwarf.
        noise = 2e-7 * float(np.linalg.norm(gram.sensitivity() * ridge.weights[:, 0]))
        self.fast = gram.rough() if noise < 0.02 * ridge.alpha else gram
        self.precondition: Operator | None = None
        self.is_direct = gram.size <= _ALWAYS_DIRECT or ridge.alpha == 0

    def run(self, start: Array | None) -> RidgeSolution:
        ridge, found, idle = self.ridge, self.found, 0
        residual = ridge.targets - self.offset
        while not found.settle(self.control, idle):
            coefficients, start = found.coefficients + self._correction(residual) if start is None else start, None
            scores = self._product(self.gram, coefficients)
            residual = ridge.targets - self.offset - scores - ridge.alpha * coefficients / ridge.weights
            intercept = self.offset + ridge.mean(residual)
            residual -= ridge.mean(residual)
            proof = ridge.dual_certificate(coefficients, scores, intercept)
            slow = not proof.kkt_violation < found.certificate.kkt_violation / 30
            idle += not proof.kkt_violation < found.certificate.kkt_violation / 1.5 and not (
                slow and self._can_strengthen()
            )
            found.coefficients, found.intercept, found.certificate = coefficients, intercept, proof
            if slow and self._can_strengthen():
                self.rank, self.fast, self.precondition = min(3 * self.rank, _LARGEST_RANK), self.gram, None
                self.is_direct = self.gram.size <= min(7 * self.rank, _LARGEST_DIRECT)
        if found.status == "converged" and found.certificate.kkt_violation + self._rounding() > self.control.tol:
            found.status = "precision_limit"
        return found

    def _rounding(self) -> float:
        """How much of the residual may be an accident of the order in which the scores were summed."""
        sensitivity = self.gram.sensitivity()
        spreads = [rounding_spread(column, sensitivity, FLOAT64) for column in self.found.coefficients.T]
        return float((spreads / self.scale).max() * (sensitivity @ self.ridge.weights[:, 0]) ** 0.5)

    def _can_strengthen(self) -> bool:
        return not self.is_direct and self.rank < _LARGEST_RANK

    def _product(self, gram: Gram, coefficients: Array) -> Array:
        self.found.kernel_values += gram.size**2 // 2
        return gram.times(coefficients)

    def _correction(self, residual: Array) -> Array:
        if not self.is_direct:
            try:
                return self._iterate(residual)
            except InvalidKernelError:  # conjugate gradients need a valid kernel, and the closed form does not
                self.is_direct, self.precondition = True, None
        self.precondition = self.precondition or self._balanced(self._factorisation())
        self.found.iterations += 1
        with blas.single_threaded():
            return self.precondition(residual)

    def _iterate(self, residual: Array) -> Array:
        ridge, found, control = self.ridge, self.found, self.control
        first = found.certificate.kkt_violation

        def product(direction: Array) -> Array:
            image = self._product(self.fast, direction)
            if np.vdot(direction, image) < -0.5 * ridge.alpha * np.vdot(direction, direction / ridge.weights):
                raise InvalidKernelError
            image += ridge.alpha * direction / ridge.weights
            return image - ridge.mean(image)

        def is_done(steps: int, left: Array, _: float) -> bool:
            size = float(ridge.sizes(left).max() ** 0.5)
            control.report_error(size, "residual")
            enough = max(0.7 * control.tol, first * (5e-6 if self.fast is not self.gram else 1e-10))
            patience = _STEPS_PER_RANK * (1 if self._can_strengthen() else 10)
            return size < enough or steps >= patience or bool(control.limits.reached(found.iterations + steps))

        with blas.single_threaded():
            self.precondition = self.precondition or self._balanced(self._nystrom())
            change, steps = conjugate_gradients(product, self.precondition, residual / self.scale, is_done)
        found.iterations += steps
        return change * self.scale

    def _balanced(self, inverse: Operator) -> Operator:
        """Restrict an inverse to coefficients that sum to zero."""
        if not self.ridge.fit_intercept:
            return inverse
        with blas.single_threaded():
            lift = inverse(np.ones((self.gram.size, 1)))

        def restricted(target: Array) -> Array:
            free = inverse(target)
            return free - lift * (free.sum(axis=0) / (lift.sum() or 1.0))

        return restricted

    def _factorisation(self) -> Operator:
        size, root = self.gram.size, np.sqrt(self.ridge.weights)
        what = f"An exact fit of {size:,} rows with alpha=0, or with a kernel that is not valid,"
        require_room(32.0 * size**2, what, "Use a positive alpha and a valid kernel.")
        self.found.kernel_values += size**2 // 2
        matrix = weighted_matrix(self.gram, root)
        matrix += self.ridge.fit_intercept * matrix.diagonal().mean() / self.ridge.weights.mean() * root * root.T
        scale = matrix.diagonal().max()
        matrix.flat[:: size + 1] += self.ridge.alpha
        try:
            factor = interruptibly(np.linalg.cholesky, matrix, self.control).T
            if factor.diagonal().min() ** 2 > 1e-13 * scale:
                return lambda target: root * scipy.linalg.lapack.dpotrs(factor, root * target)[0]
        except np.linalg.LinAlgError:
            # Singular, or the kernel is not valid. The closed form may still exist.
            lower_upper, pivots, _ = interruptibly(scipy.linalg.lapack.dgetrf, matrix, self.control)
            if scipy.linalg.lapack.dgecon(lower_upper, np.abs(matrix).sum(axis=0).max())[0] > 1e-13:
                return lambda target: root * scipy.linalg.lapack.dgetrs(lower_upper, pivots, root * target)[0]
        values, vectors = interruptibly(np.linalg.eigh, matrix, self.control)
        sound = np.abs(values) > 1e-15 * size**0.5 * np.abs(values).max()
        values, vectors = values[sound, None], vectors[:, sound] * root
        return lambda target: vectors @ (vectors.T @ target / values)

    def _nystrom(self) -> Operator:
        design, weights = NystromDesign(self.gram, spread_centres(self.gram, self.rank)), self.ridge.weights
        moments = design.moments(weights[:, 0])[:-1, :-1]
        self.found.kernel_values += design.rows * design.width
        # What the centres miss acts as more regularisation.
        missed = (float(self.gram.diagonal() @ weights[:, 0]) - moments.trace()) / self.gram.size
        inverse = factorised(moments + (self.ridge.alpha + max(missed, 1e-13 * moments.trace())) * np.eye(len(moments)))

        def precondition(residual: Array) -> Array:
            self.found.kernel_values += 2 * design.rows * design.width
            return weights * (residual - design.times(inverse(design.transposed_times(weights * residual))))

        return precondition


def interruptibly(factorise: Callable[[Array], Any], matrix: Array, control: Control) -> Any:
    """Run one long LAPACK call, on as many threads as the fit may use, while Ctrl-C and the bar still work."""
    # Threads change BLAS's rounding, and gain little on a small matrix.
    # OpenBLAS's threaded Cholesky has been seen to crash on 16,000 rows.
    with blas.for_this_fit() if _ALWAYS_DIRECT < len(matrix) <= _LARGEST_DIRECT else blas.single_threaded():
        if len(matrix) <= _ALWAYS_DIRECT:
            return factorise(matrix)
        return in_background(lambda: factorise(matrix), lambda: control.progress.report(0.0, "factorising"))


def weighted_matrix(gram: Gram, root: Array) -> Array:
    matrix = gram.filled(np.arange(gram.size), Workspace()).values[:, : gram.size] * root
    matrix *= root.T
    return matrix
