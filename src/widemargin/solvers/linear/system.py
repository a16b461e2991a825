"""Solves each Newton system in the way that its shape, and the steps so far, say is cheapest.

Only rows with curvature take part. For a loss with a kink those are the few near the margin. They change from
step to step, so this choice cannot be planned beforehand. Its costs are estimates, and never read a clock.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math

import numpy as np
import scipy.sparse as sp

from widemargin.gram import blocked
from widemargin.gram.binding import bind
from widemargin.gram.design import Design
from widemargin.gram.square import Workspace
from widemargin.kernels import Linear
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.matrices import canonical
from widemargin.runtime.threads import checkpoint
from widemargin.solvers.cg import Operator, conjugate_gradients
from widemargin.solvers.linear.leading import DIAGONAL_SHARE, has_leading_directions, in_leading_directions
from widemargin.solvers.linear.loss import Derivatives
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.preconditioners import (
    add_to_diagonal,
    block_diagonal,
    factorised,
    masking_intercept,
    sample_size,
)

LARGEST_FACTOR = 3000  # unknowns: their Hessian takes 72 MB, and its factor a quarter of a second
_ALWAYS_FACTORED = 64  # unknowns: their factor costs less than the Python of one iteration
_MOST_FACTORED_ROWS = 6000  # their dot products take 288 MB
_MOST_CG_STEPS = 1000  # any iterate is a direction of descent, so Newton's method can go on from it
_FEWEST_EXPECTED_STEPS = 5.0  # of conjugate gradients, on a well-conditioned system
_EXPECTED_GROWTH = 1.5  # systems get harder as the smoothing tightens
_EXPECTED_DECAY = 0.9  # so that iterating is tried again after a hard system
_SECONDS_PER_FLOP = 2.5e-11
_CALL_SECONDS = 1e-4  # of Python around a factorisation or a sum of moments
_CALLS_PER_BLOCK = 3  # drawing its sample, summing it, and factorising
_NARROWEST_UPDATE = 30  # features: up to here, finding the rows that changed costs as much as summing all
_LEAST_CONTEST = 1e-3  # of a class's mean curvature: a row with less is left out of a pair's moments
_MOST_ROWS_PER_CURVED_ROW = 4  # up to here, the dot products of all rows are worth keeping for later steps
_INTERCEPT_FREEDOM = 1e3  # times the rest of the matrix: nearly unpenalised, yet not swamping its digits
_ROW_JITTER = 1e-11  # of the diagonal, as repeated rows make their dot products singular


class _Preconditioner(enum.Enum):
    HESSIAN = enum.auto()
    WOODBURY = enum.auto()
    BLOCK_DIAGONAL = enum.auto()
    LEADING = enum.auto()
    DIAGONAL = enum.auto()


def factor_seconds(size: int) -> float:
    return size**3 / 3 * _SECONDS_PER_FLOP


def _row_products(design: Design, scales: Array | None = None) -> Array:
    """The dot products of the rows, after each feature is multiplied by its scale."""
    X = design.X
    if not design.is_sparse:
        return blocked.row_products(X if scales is None else X * scales)
    if scales is not None:
        X = X @ sp.diags_array(scales)
    rows = np.arange(design.rows)
    return bind(Linear(), canonical(X), rows).filled(rows, Workspace()).values[:, : len(rows)]


def _centred(precondition: Operator) -> Operator:
    """Moving all classes together changes no loss, so the solution never does."""

    def centred(residual: Array) -> Array:
        result = precondition(residual)
        outputs = result.shape[1]
        result -= (result @ np.full(outputs, 1 / outputs))[:, None]
        return result

    return centred


def _inverse(hessian: Array, penalty: Array) -> Operator:
    """Invert the Hessian, to which the penalty is added in place."""
    add_to_diagonal(hessian, penalty.ravel())
    solve = factorised(hessian)
    return lambda target: solve(target.reshape(-1, 1)).reshape(target.shape)


class NewtonSystem:
    def __init__(self, problem: LinearProblem, control: Control) -> None:
        self.problem = problem
        self.control = control
        self.expected_steps = _FEWEST_EXPECTED_STEPS
        self.was_exact = False  # of the last solve
        self._last_curvature: Array | None = None
        self._last_hessian = np.empty((0, 0))
        self._all_products: Array | None = None

    def solve(self, derivatives: Derivatives, penalty: Array, target: Array, accuracy: float) -> Array:
        """Solve with the loss's Hessian plus ``diag(penalty)``, where ``penalty`` broadcasts to ``target``."""
        problem = self.problem
        design = problem.design
        outputs = target.shape[1]
        penalty = np.broadcast_to(penalty, target.shape)
        is_curved = derivatives.diagonal[:, 0] > 0 if outputs == 1 else derivatives.diagonal.any(axis=1)
        count = int(np.count_nonzero(is_curved))
        kind = self._cheapest(count)
        self.expected_steps = max(_FEWEST_EXPECTED_STEPS, _EXPECTED_DECAY * self.expected_steps)
        self.was_exact = kind is _Preconditioner.HESSIAN and outputs == 1
        if self.was_exact:
            return _inverse(self._hessian(derivatives.diagonal[:, 0]).copy(), penalty)(target)
        rows = np.flatnonzero(is_curved)
        whole = derivatives
        is_fused = outputs == 1 and design.is_stored  # and skips the rows that have no curvature
        is_worth_copying = 0 < count < design.rows / 2 and not is_fused
        if is_worth_copying or (kind is _Preconditioner.WOODBURY and count < design.rows):
            design = design.take(rows)
            derivatives = derivatives.take(rows)
        if kind is _Preconditioner.HESSIAN:
            precondition = _inverse(self._hessian_by_class_pairs(design, derivatives), penalty)
        elif kind is _Preconditioner.WOODBURY:
            precondition = self._woodbury(design, rows, derivatives, penalty)
        elif kind is _Preconditioner.BLOCK_DIAGONAL:
            precondition = block_diagonal(design, derivatives.hessian_diagonal(), penalty, problem.fit_intercept)
        elif kind is _Preconditioner.LEADING:
            precondition = in_leading_directions(problem, whole.hessian_diagonal(), penalty)
        else:
            precondition = self._diagonal(design, derivatives, penalty)
        if outputs > 1 and not problem.l1 and kind is not _Preconditioner.DIAGONAL:
            precondition = _centred(precondition)

        def hessian_times(direction: Array) -> Array:
            if is_fused:
                image = design.moments_times(derivatives.diagonal.ravel(), direction.ravel())[:, None]
                image[-1] *= problem.fit_intercept
            else:
                image = problem.pull(derivatives.hessian_times(problem.scores(direction, design)), design)
            image += penalty * direction
            return image

        most_steps = self._most_steps(kind, count)

        def is_done(steps: int, _: Array, share_left: float) -> bool:
            self.control.progress.report(0.0)
            is_late = steps > 0 and self.control.limits.seconds_left <= 0
            return share_left < accuracy or steps >= most_steps or is_late

        direction, steps = conjugate_gradients(hessian_times, precondition, target, is_done)
        self.expected_steps = max(self.expected_steps, _EXPECTED_GROWTH * steps)
        return direction

    def _cheapest(self, count: int) -> _Preconditioner:
        """Choose for a system in which ``count`` rows have curvature."""
        design = self.problem.design
        outputs = self.problem.loss.outputs
        size = design.width + 1
        unknowns = size * outputs
        if unknowns <= _ALWAYS_FACTORED:
            return _Preconditioner.HESSIAN
        product = self._product_seconds(count)
        iterating = self.expected_steps * product
        factoring = self._factoring_seconds(count)
        has_few_rows = outputs == 1 and design.is_stored and 0 < count <= min(size, _MOST_FACTORED_ROWS)
        # Woodbury's identity loses digits, so it still takes about two iterations, and must win clearly.
        if has_few_rows and self._woodbury_seconds(count) + 2 * product < min(iterating, factoring / 2):
            return _Preconditioner.WOODBURY
        if unknowns <= LARGEST_FACTOR and factoring < iterating:
            return _Preconditioner.HESSIAN
        if not design.is_stored:  # its diagonal would cost as much as its blocks
            return _Preconditioner.BLOCK_DIAGONAL
        if self._blocks_seconds(count) < iterating:
            return _Preconditioner.BLOCK_DIAGONAL
        is_led = not self.problem.l1 and design.derived(has_leading_directions)
        return _Preconditioner.LEADING if is_led else _Preconditioner.DIAGONAL

    def _factoring_seconds(self, count: int) -> float:
        unknowns = (self.problem.design.width + 1) * self.problem.loss.outputs
        return self._hessian_seconds(count) + factor_seconds(unknowns)

    def _blocks_seconds(self, count: int) -> float:
        design = self.problem.design
        size = design.width + 1
        if size > LARGEST_FACTOR:
            return math.inf
        moments = min(count, sample_size(design)) * design.moments_seconds()
        return self.problem.loss.outputs * (_CALLS_PER_BLOCK * _CALL_SECONDS + moments + factor_seconds(size))

    def _most_steps(self, kind: _Preconditioner, count: int) -> float:
        """A cheap preconditioner is given up once it has cost more than a better one, which the next step takes."""
        if kind not in (_Preconditioner.LEADING, _Preconditioner.DIAGONAL):
            return _MOST_CG_STEPS
        break_even = self._blocks_seconds(count) / self._product_seconds(count)
        return min(_MOST_CG_STEPS, break_even + _FEWEST_EXPECTED_STEPS)

    def _product_seconds(self, count: int) -> float:
        """One step of conjugate gradients: its Python, its passes over the data and the weights, and the loss."""
        design = self.problem.design
        outputs = self.problem.loss.outputs
        is_plain = design.is_stored and not design.is_sparse
        per_entry = 4e-10 + 1e-10 * outputs if is_plain else 1.5e-9 + 2e-10 * outputs
        entries = count * design.entries / design.rows + 4 * (design.width + 1)
        return 5e-5 + entries * per_entry + count * outputs * 5e-9

    def _hessian_seconds(self, count: int) -> float:
        outputs = self.problem.loss.outputs
        ordered_pairs = outputs**2 - outputs
        passes = min(ordered_pairs + 1, 2 * outputs)  # a row is in contest for only a few pairs
        return count * self.problem.design.moments_seconds() * passes + _CALL_SECONDS * ordered_pairs

    def _woodbury_seconds(self, count: int) -> float:
        design = self.problem.design
        per_product = 1e-8  # to gather and scale it
        if self._all_products is None:
            per_product += design.entries / design.rows * _SECONDS_PER_FLOP
        return _CALL_SECONDS + factor_seconds(count) + count**2 * per_product

    def _moments(self, design: Design, weights: Array) -> Array:
        return masking_intercept(design.moments(weights), self.problem.fit_intercept)

    def _hessian(self, curvature: Array) -> Array:
        """The Hessian for one output. Between steps, only the rows that cross a kink change it."""
        design = self.problem.design
        change = None
        if self._last_curvature is not None and design.width > _NARROWEST_UPDATE:
            change = curvature - self._last_curvature
        if change is not None and 2 * np.count_nonzero(change) < np.count_nonzero(curvature):
            self._last_hessian += self._moments(design, change)
        else:
            self._last_hessian = self._moments(design, curvature)
        self._last_curvature = curvature
        return self._last_hessian

    def _hessian_by_class_pairs(self, design: Design, derivatives: Derivatives) -> Array:
        """The Hessian as a sum over pairs of classes, less the many rows for which a pair is not in contest."""
        assert derivatives.coupling is not None
        size = design.width + 1
        outputs = self.problem.loss.outputs
        least = _LEAST_CONTEST / outputs * derivatives.hessian_diagonal().mean(axis=0)
        checkpoint()
        coupling = np.ascontiguousarray(derivatives.coupling.T)
        blocks = np.zeros((size, outputs, size, outputs))
        for a, b in itertools.combinations(range(outputs), 2):
            checkpoint()
            weights = coupling[a] * coupling[b]
            moments = self._moments(design, np.where(weights > min(least[a], least[b]), weights, 0.0))
            blocks[:, a, :, b] = blocks[:, b, :, a] = -moments
            blocks[:, a, :, a] += moments
            blocks[:, b, :, b] += moments
        return blocks.reshape(size * outputs, -1)

    def _diagonal(self, design: Design, derivatives: Derivatives, penalty: Array) -> Operator:
        curvature = derivatives.hessian_diagonal()
        if not self.problem.l1:  # one diagonal for all classes is cheaper, and needs no centring
            curvature = curvature.mean(axis=1, keepdims=True)
            penalty = penalty[:, :1]
        diagonal = np.vstack([design.squares_times(curvature), curvature.sum(axis=0)])
        return functools.partial(np.multiply, 1 / (penalty + DIAGONAL_SHARE * diagonal))

    def _weighted_products(self, design: Design, rows: Array, freedom: Array) -> Array:
        """The dot products of ``design``, some ``rows`` of the whole, with features weighed by ``freedom``."""
        whole = self.problem.design
        is_worth_keeping = whole.rows <= min(_MOST_ROWS_PER_CURVED_ROW * len(rows), _MOST_FACTORED_ROWS)
        if self.problem.l1 or (self._all_products is None and not is_worth_keeping):
            return _row_products(design, np.sqrt(freedom))
        if self._all_products is None:
            self._all_products = whole.derived(_row_products)
        checkpoint()
        products = self._all_products[rows]
        checkpoint()
        products = products.take(rows, axis=1)
        products *= freedom[0]  # without an L1 penalty, all features have the same
        return products

    def _woodbury(self, design: Design, rows: Array, derivatives: Derivatives, penalty: Array) -> Operator:
        """With fewer rows than features, the Woodbury identity needs only a factor of the rows' Gram matrix."""
        problem = self.problem
        curvature = derivatives.diagonal[:, 0]
        freedom = 1 / penalty
        gram = self._weighted_products(design, rows, freedom[:-1, 0])
        checkpoint()
        most_freedom = _INTERCEPT_FREEDOM * gram.diagonal().mean() + _INTERCEPT_FREEDOM / curvature.mean()
        freedom[-1] = min(freedom[-1, 0], most_freedom)
        if problem.fit_intercept:
            gram += freedom[-1]
        add_to_diagonal(gram, 1 / curvature.clip(min=1e-200) + _ROW_JITTER * gram.diagonal())
        solve = factorised(gram)

        def precondition(residual: Array) -> Array:
            inner = solve(problem.scores(freedom * residual, design))
            return freedom * (residual - problem.pull(inner, design))

        return precondition
