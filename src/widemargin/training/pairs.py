"""One-against-one classification: every pair of classes is a problem on a subset of one Gram."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.compute.arrays import Array
from widemargin.compute.control import Control
from widemargin.compute.threads import parallel_map
from widemargin.gram.base import Gram
from widemargin.gram.stored import shared
from widemargin.models.machine import class_pairs
from widemargin.solvers.batch import Stack, intercepts_of, solve_stack
from widemargin.solvers.direct import is_small
from widemargin.solvers.formulations import Formulation, SoftMargin
from widemargin.solvers.problem import Point, certificate
from widemargin.training.binary import Solution, train
from widemargin.training.calibration import FOLDS, calibrate, fit_sigmoid

_BUDGET_SHARES = 4
_LEAST_SHARE = 8 << 20  # bytes, even when shared kernel values have taken the whole budget
_WORTH_SHARING = 6  # pairs
_WORTH_STACKING = 10
_STACK_ROWS = 24_000
_MOST_STACKED_ROWS = 2048  # of one pair


@dataclass
class Pairs:
    """Some pairs' rows, end to end. With two classes the second is positive, and otherwise the first of a pair."""

    numbers: Array
    borders: Array
    rows: Array
    signs: Array
    columns: Array  # the row of scikit-learn's ``dual_coef_`` that holds each coefficient


class PairSplitter:
    def __init__(self, labels: Array, present: Array) -> None:
        order, self._labels = np.argsort(labels, kind="stable"), labels
        self._members = np.split(order, np.searchsorted(labels[order], np.arange(1, len(present))))
        self._classes = np.array(class_pairs(len(present)))
        self.sizes = np.bincount(labels, minlength=len(present))[self._classes].sum(axis=0)
        self.contested = np.flatnonzero(present[self._classes].all(axis=0))

    def __call__(self, numbers: Any) -> Pairs:
        first, second = self._classes[:, numbers]
        rows = np.concatenate([self._members[c] for pair in zip(first, second, strict=True) for c in pair])
        if len(numbers) == 1:
            rows.sort()  # back into random order, which the start of a large problem relies on
        first, second = first.repeat(self.sizes[numbers]), second.repeat(self.sizes[numbers])
        is_first, sign = self._labels[rows] == first, -1.0 if len(self._members) == 2 else 1.0
        borders = np.append(0, self.sizes[numbers].cumsum())
        return Pairs(
            np.array(numbers), borders, rows, np.where(is_first, sign, -sign), np.where(is_first, second - 1, first)
        )


@dataclass
class PairsSolution:
    """``solution`` covers all these pairs, and its ``support`` indexes the Gram."""

    numbers: Array
    pair_of: Array  # for each coefficient
    solution: Solution
    intercepts: Array
    squared_norms: Array
    steps: Array
    sigmoids: Array  # slope and offset, as columns


@dataclass
class PairTraining:
    gram: Gram
    labels: Array
    weights: Array  # with the class weights in them
    present: Array
    formulate: Callable[[Array, Array], Formulation]  # from the signs and weights of a pair's rows
    warm: Array | None = None  # coefficients to start from, as ``[row, column]``
    calibration: tuple[Array, Array] | None = None  # each row's weight without its class's, and its fold

    def run(self, control: Control) -> list[PairsSolution]:
        """Solve the pairs, largest first."""
        self._split = split = PairSplitter(self.labels, self.present)
        numbers = split.contested[np.argsort(-split.sizes[split.contested], kind="stable")]
        largest, left = int(split.sizes[numbers[0]]), control.budget
        if self.calibration or len(numbers) >= _WORTH_SHARING:
            self.gram, spent = shared(self.gram, np.argsort(self.labels, kind="stable"), left)
            left -= spent
        # Each pair's share of the budget is fixed, as it would change the result if the threads set it.
        shares, block_bytes = min(len(numbers), _BUDGET_SHARES), 8 * (largest + 192) ** 2
        budget = max(left // shares, min(control.budget // shares, _LEAST_SHARE))
        groups = list(numbers[:, None])
        if len(numbers) >= _WORTH_STACKING and block_bytes <= budget and self._can_stack(largest, control):
            count = max(2, int(split.sizes[numbers].sum()) // _STACK_ROWS)
            groups = [numbers[first :: min(count, len(numbers))] for first in range(min(count, len(numbers)))]

        def solve(group: Array) -> list[PairsSolution]:
            part = functools.partial(control.part, budget=budget)
            stacked = self._train_stack(split(group), part(len(group) / len(numbers))) if len(group) > 1 else None
            return [stacked] if stacked else [self._train(split([n]), part(1 / len(numbers))) for n in group]

        return [one for some in parallel_map(solve, groups, max(shares, left // (2 * block_bytes))) for one in some]

    def _can_stack(self, largest: int, control: Control) -> bool:
        is_soft = type(self.formulate(np.array([1.0, -1.0]), np.ones(2))) is SoftMargin
        small = largest <= _MOST_STACKED_ROWS and is_small(largest, self.gram)
        return is_soft and small and control.max_iter == np.inf and self.gram.movable_square(1) is not None

    def _train(self, pair: Pairs, control: Control) -> PairsSolution:
        gram = self.gram if len(pair.rows) == self.gram.size else self.gram.subset(pair.rows)
        weights, share, sigmoid = self.weights[pair.rows], 0.4 if self.calibration else 1.0, (1.0, 0.0)
        warm = None if self.warm is None else self.warm[pair.rows, pair.columns]
        solution, point = train(gram, self.formulate(pair.signs, weights), control.part(share), warm)
        if self.calibration:
            counts, folds = (values[pair.rows] for values in self.calibration)
            arguments = (
                pair.signs,
                counts,
                folds,
                point,
                control.part(1 - share),
                FOLDS if len(self.present) == 2 else 1,
            )
            sigmoid, points = calibrate(gram, lambda kept: self.formulate(pair.signs, weights * kept), *arguments)
            solution.kernel_values += sum(fold.kernel_values for fold in points)
            cut_short = [fold.status for fold in points if fold.status in ("max_iter", "max_time")]
            solution.status = cut_short[0] if cut_short else solution.status
        solution.support = pair.rows[solution.support]
        figures = (
            np.array([value]) for value in (solution.intercept, solution.squared_norm, solution.iterations, sigmoid)
        )
        return PairsSolution(pair.numbers, pair.numbers.repeat(len(solution.support)), solution, *figures)

    def _train_stack(self, pairs: Pairs, control: Control) -> PairsSolution | None:
        """Return None if any pair proves too hard for this way."""
        rows, starts, sizes = pairs.rows, pairs.borders[:-1], np.diff(pairs.borders)
        problem, square = self.formulate(pairs.signs, self.weights[rows]).problem, self.gram.movable_square(sizes.max())
        if square is None or control.seconds_left <= 0:
            return None
        folds = self.calibration[1][rows] if self.calibration else np.full(len(rows), -1)
        kept = folds != np.array([-2, *range(FOLDS if self.calibration else 0)])[:, None]
        beta, scores = np.zeros((2, *kept.shape))
        beta[0] = 0 if self.warm is None else self.warm[rows, pairs.columns]
        results = np.empty((len(kept), len(sizes), 2)), np.empty((len(kept), len(sizes)), np.int64)
        stack = Stack(
            rows, pairs.borders, pairs.signs, problem.lower * kept, problem.upper * kept, beta, scores, *results
        )
        solved, computed = solve_stack(
            stack, square, self.gram.diagonal()[rows], self.gram.sensitivity()[rows], control.tol
        )
        if not solved:
            return None
        intercepts, group = intercepts_of(stack), np.arange(len(sizes)).repeat(sizes)
        sigmoids = np.tile([1.0, 0.0], (len(sizes), 1))
        if self.calibration:
            held_out, counts = (
                scores[folds + 1, np.arange(len(rows))] + intercepts[folds + 1, group],
                self.calibration[0][rows],
            )
            parts = map(slice, starts, pairs.borders[1:])
            sigmoids[:] = [fit_sigmoid(held_out[part], pairs.signs[part], counts[part]) for part in parts]
        whole = problem._replace(group=group, sums=np.zeros(len(sizes)))
        proof = certificate(whole, Point(beta[0], scores[0]), intercepts[0], stack.extremes[0])
        support, steps = beta[0].nonzero()[0], stack.steps[0]
        bounds = problem.upper[support] - problem.lower[support]
        solution = Solution(
            rows[support], beta[0, support], bounds, 0.0, 0.0, proof, "converged", int(steps.sum()), computed, []
        )
        control.report(1.0)
        norms = np.add.reduceat(beta[0] * scores[0], starts)
        return PairsSolution(
            pairs.numbers, pairs.numbers[group[support]], solution, intercepts[0], norms, steps, sigmoids
        )
