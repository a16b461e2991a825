"""Solves each Newton system in the way that its shape, and the steps so far, say is cheapest.

Only rows with curvature take part. For a loss with a kink those are the few near the margin.
"""

from __future__ import annotations

import functools

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrs

from widemargin.compute.arrays import Array
from widemargin.compute.control import Control
from widemargin.compute.threads import parallel_map
from widemargin.gram.design import Design
from widemargin.gram.nystrom import NystromDesign
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.linear.loss import Response
from widemargin.solvers.linear.problem import LinearProblem

LARGEST_FACTOR = 3000
_MOST_STEPS = 1000
_SAMPLE_PER_FEATURE = 10
_DIAGONAL_SHARE = 0.05
_SECONDS_PER_FLOP = 2.5e-11


def factorised(matrix: Array) -> Operator:
    """Return a solver for a positive semi-definite matrix, whose rows may differ wildly in scale."""
    scale = 1 / np.sqrt(matrix.diagonal().clip(min=1e-300))[:, None]
    unit = matrix * scale
    unit *= scale.T
    for ridge in (1e-14, 1e-11, 1e-8, 1e-5, 1e-2, len(matrix)):
        np.fill_diagonal(unit, 1 + ridge)
        try:
            factor = np.linalg.cholesky(unit).T
        except np.linalg.LinAlgError:
            continue
        return lambda target: scale * dpotrs(factor, scale * target)[0]
    return lambda target: scale * scale * target


def _intercept_or_none(moments: Array, fit_intercept: bool) -> Array:
    if not fit_intercept:
        moments[-1] = moments[:, -1] = 0
    return moments


def sampled_moments(design: Design, weights: Array) -> Array:
    """Estimate the moments from rows drawn in proportion to their weights. It serves as a preconditioner."""
    count = _SAMPLE_PER_FEATURE * (design.width + 100)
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

    def solve(self, response: Response, penalty: Array, target: Array, accuracy: float) -> Array:
        """Solve with the loss's Hessian plus ``diag(penalty)``, where ``penalty`` broadcasts to ``target``."""
        design, (size, outputs) = self.problem.design, target.shape
        penalty = np.broadcast_to(penalty, target.shape)
        if target.size <= 64:
            return self._solve_exactly(response, penalty, target)
        curved = response.diagonal[:, 0] > 0 if outputs == 1 else response.diagonal.any(axis=1)
        count = int(np.count_nonzero(curved))
        product = 5e-5 + (count * design.entries / design.rows + 4 * size) * (1.5e-9 + 2e-10 * outputs)
        iterating = self.expected_steps * product
        forming = count * design.moments_seconds() * outputs * (outputs + 1) / 2 + 5e-5 * outputs**2
        if target.size <= LARGEST_FACTOR and forming + target.size**3 / 3 * _SECONDS_PER_FLOP < iterating:
            return self._solve_exactly(response, penalty, target)
        if 0 < count < design.rows / 2 or 0 < count < min(size, LARGEST_FACTOR):
            design, response = design.take(rows := np.flatnonzero(curved)), response.take(rows)
        sampling = min(count, _SAMPLE_PER_FEATURE * size) * design.moments_seconds() + size**3 / 3 * _SECONDS_PER_FLOP
        if isinstance(design, NystromDesign) or (size <= LARGEST_FACTOR and sampling * outputs < 2 * iterating):
            precondition = by_class(design, response.own_curvature(), penalty, self.problem.fit_intercept)
        elif outputs == 1 and design.rows <= min(size, LARGEST_FACTOR) and self._row_seconds(design) < iterating:
            precondition = self._by_rows(design, response, penalty)
        else:
            precondition = self._by_diagonal(design, response, penalty)
        if outputs > 1 and not self.problem.l1:
            precondition = _centred(precondition)

        def hessian_times(direction: Array) -> Array:
            image = self.problem.pull(response.hessian_times(self.problem.scores(direction, design)), design)
            image += penalty * direction
            return image

        def is_done(steps: int, _: Array, left: float) -> bool:
            self.control.report(0.0)
            return left < accuracy or steps >= _MOST_STEPS or (steps > 0 and self.control.seconds_left < 0)

        direction, steps = conjugate_gradients(hessian_times, precondition, target, is_done)
        self.expected_steps = max(self.expected_steps, 1.5 * steps)
        return direction

    def _moments(self, weights: Array) -> Array:
        return _intercept_or_none(self.problem.design.moments(weights), self.problem.fit_intercept)

    def _solve_exactly(self, response: Response, penalty: Array, target: Array) -> Array:
        size, outputs = target.shape
        if response.coupling is None:
            hessian = self._updated(response.diagonal[:, 0]).copy()
        else:
            blocks = np.empty((size, outputs, size, outputs))
            for a, b in zip(*np.triu_indices(outputs), strict=True):
                weights = response.diagonal[:, a] * (a == b) - response.coupling[:, a] * response.coupling[:, b]
                blocks[:, a, :, b] = blocks[:, b, :, a] = self._moments(weights)
            hessian = blocks.reshape(target.size, target.size)
        hessian.flat[:: target.size + 1] += penalty.ravel()
        return factorised(hessian)(target.reshape(-1, 1)).reshape(target.shape)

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

    @staticmethod
    def _row_seconds(design: Design) -> float:
        each = 2e-9 if sp.issparse(design.X) else _SECONDS_PER_FLOP
        return design.rows * design.entries * each / 4 + design.rows**3 / 3 * _SECONDS_PER_FLOP

    def _by_rows(self, design: Design, response: Response, penalty: Array) -> Operator:
        """With fewer rows than features, the Woodbury identity needs only a factor of the rows' Gram matrix."""
        freedom = 1 / penalty
        rooted = (
            design.X * np.sqrt(freedom[:-1].T)
            if not sp.issparse(design.X)
            else design.X.multiply(np.sqrt(freedom[:-1].T)).tocsr()
        )
        gram = rooted @ rooted.T
        gram = gram.toarray() if sp.issparse(gram) else gram
        freedom[-1] = min(freedom[-1, 0], 1e3 * gram.diagonal().mean() + 1e3 / response.diagonal.mean())
        gram += freedom[-1] * self.problem.fit_intercept
        gram.flat[:: len(gram) + 1] += 1 / response.diagonal[:, 0].clip(min=1e-200) + 1e-11 * gram.diagonal()
        solve = factorised(gram)

        def precondition(residual: Array) -> Array:
            inner = solve(self.problem.scores(freedom * residual, design))
            return freedom * (residual - self.problem.pull(inner, design))

        return precondition
