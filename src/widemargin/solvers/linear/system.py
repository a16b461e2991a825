"""Solves each Newton system in the way that its shape, and the steps so far, say is cheapest.

Only rows with curvature take part. For a loss with a kink those are the few near the margin.
"""

from __future__ import annotations

import functools
import itertools

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrs

from widemargin.backends.cpu.lapack import on_symmetric
from widemargin.gram.binding import bind
from widemargin.gram.design import Design
from widemargin.gram.nystrom import NystromDesign
from widemargin.gram.square import Workspace
from widemargin.kernels import Linear
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.control import Control
from widemargin.runtime.matrices import canonical
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.linear.loss import Response
from widemargin.solvers.linear.problem import LinearProblem

LARGEST_FACTOR = 3000
_MOST_FACTORED_ROWS = 6000
_MOST_STEPS = 1000
_SAMPLE_PER_FEATURE = 10
_DIAGONAL_SHARE = 0.05
_SECONDS_PER_FLOP = 2.5e-11


def factor_seconds(size: int) -> float:
    return size**3 / 3 * _SECONDS_PER_FLOP


def factorised(matrix: Array) -> Operator:
    """Return a solver for a positive semi-definite matrix, whose rows may differ wildly in scale."""
    scale = 1 / np.sqrt(matrix.diagonal().clip(min=1e-300))[:, None]
    for ridge in (1e-14, 1e-11, 1e-8, 1e-5, 1e-2, len(matrix)):
        unit = np.multiply(matrix, scale, order="C")
        unit *= scale.T
        np.fill_diagonal(unit, 1 + ridge)
        if len(unit) and not on_symmetric("dpotrf", unit):
            return lambda target: scale * dpotrs(unit.T, scale * target, lower=True)[0]
    return lambda target: scale * scale * target


def _intercept_or_none(moments: Array, fit_intercept: bool) -> Array:
    if not fit_intercept:
        moments[-1] = moments[:, -1] = 0
    return moments


def sampled_moments(design: Design, weights: Array) -> Array:
    """Estimate the moments from rows drawn in proportion to their weights. It serves as a preconditioner."""
    count = max(_SAMPLE_PER_FEATURE * (design.width + 100), design.rows // 20)
    if np.count_nonzero(weights) <= count:
        return design.moments(weights)
    running = np.cumsum(weights)
    rows, repeats = np.unique(
        np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1]), return_counts=True
    )
    return design.take(rows).moments(repeats * (running[-1] / count))


def by_class(design: Design, curvature: Array, penalty: Array, fit_intercept: bool) -> Operator:
    """A preconditioner that treats each output on its own."""

    def block(output: int) -> Operator:
        moments = _intercept_or_none(sampled_moments(design, curvature[:, output]), fit_intercept)
        return factorised(moments + np.diag(penalty[:, output % penalty.shape[1]]))

    blocks = parallel_map(block, range(curvature.shape[1]))
    return lambda residual: np.hstack([block(residual[:, [output]]) for output, block in enumerate(blocks)])


def _products(X: Matrix) -> Array:
    if not sp.issparse(X):
        return X @ X.T
    rows = np.arange(X.shape[0])
    return bind(Linear(), canonical(X), rows).filled(rows, Workspace()).values[:, : len(rows)]


def _centred(precondition: Operator) -> Operator:
    """Moving all classes together changes no loss, so the solution never does."""

    def centred(residual: Array) -> Array:
        result = precondition(residual)
        result -= (result @ np.full(result.shape[1], 1 / result.shape[1]))[:, None]
        return result

    return centred


class NewtonSystem:
    def __init__(self, problem: LinearProblem, control: Control) -> None:
        self.problem, self.control = problem, control
        self.expected_steps = 8.0
        self._kept: tuple[Array, Array] | None = None
        self._all_products: Array | None = None

    def solve(self, response: Response, penalty: Array, target: Array, accuracy: float) -> Array:
        """Solve with the loss's Hessian plus ``diag(penalty)``, where ``penalty`` broadcasts to ``target``."""
        design, (size, outputs) = self.problem.design, target.shape
        penalty = np.broadcast_to(penalty, target.shape)
        curved = response.diagonal[:, 0] > 0 if outputs == 1 else response.diagonal.any(axis=1)
        count = int(np.count_nonzero(curved))
        product = (
            5e-5
            + (count * design.entries / design.rows + 4 * size) * (1.5e-9 + 2e-10 * outputs)
            + count * outputs * 2e-9
        )
        iterating = self.expected_steps * product
        forming = count * design.moments_seconds() * min(outputs**2 - outputs + 1, 2 * outputs) + 1e-4 * (
            outputs**2 - outputs
        )
        factoring = forming + factor_seconds(target.size)
        is_few = outputs == 1 and 0 < count <= min(size, _MOST_FACTORED_ROWS) and not isinstance(design, NystromDesign)
        is_by_rows = is_few and self._row_seconds(count) + 2 * product < min(iterating, factoring / 2)
        is_factored = target.size <= 64 or (target.size <= LARGEST_FACTOR and factoring < iterating and not is_by_rows)
        self.expected_steps = max(8.0, 0.9 * self.expected_steps)
        if is_factored and outputs == 1:
            return self._whole(self._updated(response.diagonal[:, 0]).copy(), penalty)(target)
        rows = np.flatnonzero(curved)
        if 0 < count < design.rows / 2 or (is_by_rows and count < design.rows):
            design, response = design.take(rows), response.take(rows)
        sampling = min(count, _SAMPLE_PER_FEATURE * size) * design.moments_seconds() + factor_seconds(size)
        if is_factored:
            precondition = self._whole(self._by_class_pairs(design, response), penalty)
        elif is_by_rows:
            precondition = self._by_rows(design, rows, response, penalty)
        elif isinstance(design, NystromDesign) or (size <= LARGEST_FACTOR and sampling * outputs < 2 * iterating):
            precondition = by_class(design, response.own_curvature(), penalty, self.problem.fit_intercept)
        else:
            precondition = self._by_diagonal(design, response, penalty)
        if outputs > 1 and not self.problem.l1:
            precondition = _centred(precondition)

        def hessian_times(direction: Array) -> Array:
            image = self.problem.pull(response.hessian_times(self.problem.scores(direction, design)), design)
            image += penalty * direction
            return image

        def is_done(steps: int, _: Array, left: float) -> bool:
            self.control.progress.report(0.0)
            return left < accuracy or steps >= _MOST_STEPS or (steps > 0 and self.control.limits.seconds_left < 0)

        direction, steps = conjugate_gradients(hessian_times, precondition, target, is_done)
        self.expected_steps = max(self.expected_steps, 1.5 * steps)
        return direction

    def _moments(self, weights: Array) -> Array:
        return _intercept_or_none(self.problem.design.moments(weights), self.problem.fit_intercept)

    @staticmethod
    def _whole(hessian: Array, penalty: Array) -> Operator:
        hessian.flat[:: len(hessian) + 1] += penalty.ravel()
        solve = factorised(hessian)
        return lambda target: solve(target.reshape(-1, 1)).reshape(target.shape)

    def _by_class_pairs(self, design: Design, response: Response) -> Array:
        """The Hessian as a sum over pairs of classes, less the many rows for which a pair is not in contest."""
        assert response.coupling is not None
        coupling, (size, outputs) = (
            np.ascontiguousarray(response.coupling.T),
            (design.width + 1, response.beta.shape[1]),
        )
        blocks, least = np.zeros((size, outputs, size, outputs)), 1e-3 / outputs * response.own_curvature().mean(axis=0)
        for a, b in itertools.combinations(range(outputs), 2):
            weights = coupling[a] * coupling[b]
            moments = _intercept_or_none(
                design.moments(weights * (weights > min(least[a], least[b]))), self.problem.fit_intercept
            )
            blocks[:, a, :, b] = blocks[:, b, :, a] = -moments
            blocks[:, a, :, a] += moments
            blocks[:, b, :, b] += moments
        return blocks.reshape(size * outputs, -1)

    def _updated(self, weights: Array) -> Array:
        """Between steps, only the rows that cross a kink change the Hessian."""
        if self._kept is not None and self.problem.design.width > 30:
            change = weights - self._kept[0]
            if 2 * np.count_nonzero(change) < np.count_nonzero(weights):
                self._kept = weights, self._kept[1] + self._moments(change)
                return self._kept[1]
        self._kept = weights, self._moments(weights)
        return self._kept[1]

    def _by_diagonal(self, design: Design, response: Response, penalty: Array) -> Operator:
        own = response.own_curvature()
        # The full diagonal would undo the clustering that the penalty gives the eigenvalues of wide data.
        diagonal = np.vstack([design.squares_times(own), own.sum(axis=0)])
        return functools.partial(np.multiply, 1 / (penalty + _DIAGONAL_SHARE * diagonal))

    def _row_seconds(self, count: int) -> float:
        design = self.problem.design
        known = self._all_products is not None
        return (
            1e-4
            + factor_seconds(count)
            + count**2 * (1e-8 + (not known) * design.entries / design.rows * _SECONDS_PER_FLOP)
        )

    def _row_products(self, design: Design, rows: Array, freedom: Array) -> Array:
        """The dot products of ``design``, some ``rows`` of the whole, with features weighed by ``freedom``."""
        whole = self.problem.design
        if self.problem.l1 or (self._all_products is None and whole.rows > min(4 * len(rows), _MOST_FACTORED_ROWS)):
            roots = np.sqrt(freedom)
            return _products(design.X @ sp.diags_array(roots) if sp.issparse(design.X) else design.X * roots)
        if self._all_products is None:
            self._all_products = _products(whole.X)
        return self._all_products[rows].take(rows, axis=1) * freedom[0]

    def _by_rows(self, design: Design, rows: Array, response: Response, penalty: Array) -> Operator:
        """With fewer rows than features, the Woodbury identity needs only a factor of the rows' Gram matrix."""
        freedom = 1 / penalty
        gram = self._row_products(design, rows, freedom[:-1, 0])
        freedom[-1] = min(freedom[-1, 0], 1e3 * gram.diagonal().mean() + 1e3 / response.diagonal.mean())
        gram += freedom[-1] * self.problem.fit_intercept
        gram.flat[:: len(gram) + 1] += 1 / response.diagonal[:, 0].clip(min=1e-200) + 1e-11 * gram.diagonal()
        solve = factorised(gram)

        def precondition(residual: Array) -> Array:
            inner = solve(self.problem.scores(freedom * residual, design))
            return freedom * (residual - self.problem.pull(inner, design))

        return precondition
