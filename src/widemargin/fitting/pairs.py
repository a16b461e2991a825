"""One-against-one classification: every pair of classes is a problem on a subset of one Gram."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.fitting.binary import Solution, train
from widemargin.fitting.calibration import FOLDS, calibrate, fit_sigmoid
from widemargin.gram.base import Gram
from widemargin.gram.stored import shared
from widemargin.models.machine import class_pairs
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.dual.batch import Stack, multipliers_of, solve_stack, violations_of
from widemargin.solvers.dual.direct import TINY, is_small, polished_tol
from widemargin.solvers.dual.smo import PADDING
from widemargin.solvers.formulations import Formulation, HardMargin, nu_total
from widemargin.solvers.problem import Point, Problem, certificate

_BUDGET_SHARES = 4
_LEAST_SHARE = 8 << 20  # bytes, even when shared kernel values have taken the whole budget
_WORTH_SHARING = 6  # pairs
_FEWEST_PARALLEL_ROWS = 400  # smaller problems are mostly Python, and threads would only queue for the GIL
_WORTH_STACKING = 10  # solves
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

    def padded(self, multiple: int) -> tuple[Pairs, Array]:
        """Pad each class to a ``multiple`` of rows, and mark the real ones. The new borders part the classes too."""
        starts = np.flatnonzero(np.diff(self.signs, prepend=0))
        sizes = np.diff(starts, append=len(self.rows))
        borders = np.append(0, (sizes + -sizes % multiple).cumsum())
        run = np.arange(len(sizes)).repeat(np.diff(borders))
        offsets = np.arange(len(run)) - borders[run]
        source = starts[run] + np.minimum(offsets, sizes[run] - 1)
        parts = self.rows[source], self.signs[source], self.columns[source]
        return Pairs(self.numbers, borders, *parts), offsets < sizes[run]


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
    nu: float = 0.0  # that of `formulate`, if it has one
    warm: Array | None = None  # coefficients to start from, as ``[row, column]``
    calibration: tuple[Array, Array] | None = None  # each row's weight without its class's, and its fold
    may_stack: bool = True  # whether `formulate` treats each row on its own, so that pairs can go end to end

    def run(self, control: Control) -> list[PairsSolution]:
        """Solve the pairs, largest first."""
        self._split = split = PairSplitter(self.labels, self.present)
        numbers = split.contested[np.argsort(-split.sizes[split.contested], kind="stable")]
        largest, left = int(split.sizes[numbers[0]]), control.limits.budget
        if self.calibration or len(numbers) >= _WORTH_SHARING:
            self.gram, spent = shared(self.gram, np.argsort(self.labels, kind="stable"), left)
            left -= spent
        # Each pair's share of the budget is fixed, as it would change the result if the threads set it.
        shares, block_bytes = min(len(numbers), _BUDGET_SHARES), 8 * (largest + 192) ** 2
        budget = max(left // shares, min(control.limits.budget // shares, _LEAST_SHARE))
        groups = list(numbers[:, None])
        solves, total = len(numbers) * (1 + FOLDS * bool(self.calibration)), int(split.sizes[numbers].sum())
        at_once = max(shares, left // (2 * block_bytes)) if largest >= _FEWEST_PARALLEL_ROWS else 1
        if solves >= _WORTH_STACKING and block_bytes <= budget and self._can_stack(largest, control):
            count = max(1 + (total >= 4 * _FEWEST_PARALLEL_ROWS), total // _STACK_ROWS)
            at_once = max(shares, at_once)
            groups = [numbers[first :: min(count, len(numbers))] for first in range(min(count, len(numbers)))]

        def solve(group: Array) -> list[PairsSolution]:
            part = functools.partial(control.part, budget=budget)
            stacked = self._train_stack(split(group), part(len(group) / len(numbers))) if len(group) > 1 else None
            return [stacked] if stacked else [self._train(split([n]), part(1 / len(numbers))) for n in group]

        return [one for some in parallel_map(solve, groups, at_once) for one in some]

    def _can_stack(self, largest: int, control: Control) -> bool:
        if not self.may_stack:
            return False
        is_soft = not isinstance(self.formulate(np.array([1.0, -1.0]), np.ones(2)), HardMargin)
        small = largest <= _MOST_STACKED_ROWS and is_small(largest, self.gram)
        return is_soft and small and control.limits.max_iter == np.inf and self.gram.movable_square(1) is not None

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

    def _stack(self, pairs: Pairs, problem: Problem, folds: Array) -> Stack:
        kept = folds != np.array([-2, *range(FOLDS if self.calibration else 0)])[:, None]
        lower, upper, (beta, scores) = problem.lower * kept, problem.upper * kept, np.zeros((2, *kept.shape))
        beta[0] = 0 if self.warm is None or self.nu else self.warm[pairs.rows, pairs.columns]
        shape = len(kept), len(pairs.numbers), len(problem.sums)
        room = np.add.reduceat(upper - lower, pairs.borders[:-1], axis=1).reshape(shape)
        sums = nu_total(self.nu, room[..., :1], room[..., -1:]) * np.array([1, -1][: shape[2]])
        results = np.empty((*shape, 2)), np.zeros(shape[:2], np.int64)
        return Stack(
            pairs.rows, pairs.borders, problem.group, problem.target, lower, upper, sums, beta, scores, *results
        )

    def _train_stack(self, pairs: Pairs, control: Control) -> PairsSolution | None:
        """Return None if any pair proves too hard for this way."""
        pairs, real = pairs.padded(PADDING) if self.nu else (pairs, np.True_)
        rows, formulation = pairs.rows, self.formulate(pairs.signs, self.weights[pairs.rows] * real)
        problem, groups = formulation.problem, len(formulation.problem.sums)
        borders = pairs.borders[::groups]
        square = self.gram.movable_square(np.diff(borders).max())
        if square is None or control.limits.seconds_left <= 0:
            return None
        folds = self.calibration[1][rows] if self.calibration else np.full(len(rows), -1)
        stack = self._stack(pairs, problem, folds)
        aim = polished_tol(control.tol) if self.gram.size <= 1.5 * TINY else control.tol
        computed = solve_stack(stack, square, self.gram.diagonal()[rows], aim)
        levels, (violations, hidden) = multipliers_of(stack), violations_of(stack, self.gram.sensitivity()[rows])
        factors, intercepts = formulation.model_at(levels)
        has_margins = not self.nu or (np.diff(levels) > 0).all()
        if not (
            has_margins
            and np.isfinite(stack.scores).all()
            and ((violations + hidden) * factors.clip(min=1) < control.tol).all()
        ):
            return None
        owner, sigmoids = (
            np.arange(len(pairs.numbers)).repeat(np.diff(borders)),
            np.tile([1.0, 0.0], (len(levels[0]), 1)),
        )
        if self.calibration:
            own, counts = (folds + 1, owner), self.calibration[0][rows] * real
            held_out = stack.scores[folds + 1, np.arange(len(rows))] * factors[own] + intercepts[own]
            parts = map(slice, borders[:-1], borders[1:])
            sigmoids[:] = [fit_sigmoid(held_out[part], pairs.signs[part], counts[part]) for part in parts]
        beta, scores, steps = stack.beta[0], stack.scores[0], stack.steps[0]
        whole = problem._replace(group=owner * groups + problem.group, sums=stack.sums[0].ravel())
        proof = certificate(whole, Point(beta, scores), levels[0].ravel(), np.zeros((1, 2)))
        proof = replace(proof, kkt_violation=float((violations[0] * factors[0].clip(min=1)).max()))
        support = beta.nonzero()[0]
        scaled = np.array([beta, problem.upper - problem.lower])[:, support] * factors[0, owner[support]]
        solution = Solution(
            rows[support], scaled[0], scaled[1], 0.0, 0.0, proof, "converged", int(steps.sum()), computed, []
        )
        control.progress.report(1.0)
        norms = np.add.reduceat(beta * scores, borders[:-1]) * factors[0] ** 2
        return PairsSolution(
            pairs.numbers, pairs.numbers[owner[support]], solution, intercepts[0], norms, steps, sigmoids
        )
