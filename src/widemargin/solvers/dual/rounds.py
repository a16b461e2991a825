"""The decomposition's outer rounds on a cluster.

Workers keep their rows' scores and offer their worst violators. The client solves the problem on those with the
one solver, and sends back the coefficients that moved. The same solver then certifies the result.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np

from widemargin.gram.sharded import ShardedGram, own_gram
from widemargin.runtime.arrays import FLOAT32, Array, inner
from widemargin.runtime.control import Control
from widemargin.runtime.matrices import stacked
from widemargin.solvers.dual import decomposition
from widemargin.solvers.dual.ledger import is_too_noisy, rounding_spread
from widemargin.solvers.dual.shard import ACTIVE, Shard, call
from widemargin.solvers.problem import Point, Problem, Start, levels_of, restricted, violation_of

_AIM = 0.8  # of the tolerance, so that the final check seldom calls for more rounds
_INNER_REDUCTION = 0.1
_MOST_IDLE_ROUNDS = 3
_NONE = np.arange(0)


class _LostStateError(Exception):
    """A worker died, and Dask rebuilt its shard as it was at the start."""


class Rounds:
    def __init__(self, gram: ShardedGram, problem: Problem, start: Start, control: Control) -> None:
        self.exact, self.gram, self.problem, self.control = gram, gram.rough(), problem, control
        self.cluster, self.homes = gram.shards.cluster, gram.shards.locate(gram.chosen)
        self.start, self.spent = start, Point(start.beta.copy(), start.beta)
        self.beta, self.rounds = self.spent.beta, 0

    def run(self) -> Point:
        reached = None
        while reached is None:
            with contextlib.suppress(_LostStateError):
                reached = self._descend()
            self.start = Start(self.beta)  # a second attempt rebuilds the scores from the coefficients
        rest = self.control.part(0.05, max_iter=self.control.limits.max_iter - self.spent.iterations)
        finish = Start(self.beta, known=reached)
        return decomposition.solve(self.exact, self.problem, finish, rest).after(self.spent)

    def _ask(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        futures = [
            self.cluster.submit(call, shard, self.calls, method, *own, near=home[0])
            for shard, home, own in zip(self.shards, self.homes, arguments, strict=True)
        ]
        self.calls += 1
        answers = self.cluster.gather(futures)
        if any(answer is None for answer in answers):
            raise _LostStateError
        return [answer[0] for answer in answers]

    def _place(self) -> None:
        """Give each worker its share, and bring the scores of the rows to look at first up to date."""
        problem, known, marks = self.problem, self.start.known, self.start.active
        scores = np.zeros(problem.rows) if known is None else known.scores
        then = np.zeros(problem.rows) if known is None else problem.by_row(known.beta)
        batches = (
            np.zeros(problem.rows, np.int32)
            if marks is None or not self.control.options.shrinking
            else ~marks * np.int32(1)
        )
        self.shards, self.calls, self.chosen = [], 0, [_NONE] * len(self.homes)
        bind = functools.partial(own_gram, self.gram.binder, self.gram.dtype == FLOAT32)
        for number, places, rows in self.homes:
            part, variables = restricted(problem, places)
            state = self.exact.shards.parts[number], rows, part, self.beta[variables], scores[places], batches[places]
            self.shards.append(self.cluster.submit(Shard, bind, *state, near=number))
        # Each dormant batch's size, and the coefficients at which its scores were right.
        self.dormant = {1: (int(batches.sum()), _sparse(then))} if batches.any() else {}
        self.active = problem.rows - int(batches.sum())
        self._add(ACTIVE, self.active, *_sparse(problem.by_row(self.beta) - then))

    def _add(self, batch: int, size: int, columns: Array, weights: Array) -> None:
        self.spent.kernel_values += size * len(columns)
        for step in self.gram.steps(size // len(self.homes), columns, weights):
            self._ask("add", [(batch, *step)] * len(self.homes))

    def _survey(self, *moved: Any, woken: bool = False) -> Array:
        """Tell the workers their candidates' new values, and return the extremes. ``moved`` is a last `_add`."""
        news = []
        for (_, places, _), rows in zip(self.homes, self.chosen, strict=True):
            copies = np.arange(len(self.beta) // self.problem.rows)[:, None]
            values = self.beta[(copies * self.problem.rows + places[rows]).ravel()]
            news.append((*moved, (copies * len(places) + rows).ravel(), values, woken))
        extremes, counts = map(np.array, zip(*self._ask("add" if moved else "survey", news), strict=True))
        self.active = int(counts.sum())
        return np.column_stack([extremes[..., 0].max(axis=0), extremes[..., 1].min(axis=0)])

    def _wake(self) -> Array:
        for batch, (size, (rows, then)) in self.dormant.items():
            change = self.problem.by_row(self.beta)
            change[rows] -= then
            self._add(batch, size, *_sparse(change))
        self.dormant = {}
        return self._survey(woken=True)

    def _descend(self) -> Point | None:
        """Return the point at the end, with every row's score, or None if float32 proves too coarse."""
        problem, control, spent, sensitivity = self.problem, self.control, self.spent, self.exact.sensitivity()
        self._place()
        extremes, idle = self._survey(), 0
        while True:
            violation, allowed = violation_of(extremes), control.tol * problem.unit(levels_of(extremes))
            noise = rounding_spread(self.beta, sensitivity, self.gram.dtype) * sensitivity.mean() ** 0.5
            if self.gram is not self.exact and is_too_noisy(noise, violation, allowed):
                self.gram = self.exact
                return None
            goal = max(_AIM * allowed, noise)
            is_over = idle >= _MOST_IDLE_ROUNDS or control.limits.reached(spent.iterations)
            if violation > goal and not is_over and not self._classes_touch(extremes):
                spent.history.append((spent.iterations, violation * control.tol / max(allowed, goal)))
                control.progress.report(
                    0.95 * decomposition.progress_of(spent.history, control.tol), f"KKT violation {violation:.2g}"
                )
                extremes, gain = self._round(extremes, max(goal, _INNER_REDUCTION * violation))
                idle = 0 if gain > 0 else idle + 1
            elif self.dormant:
                extremes = self._wake()
            else:
                return self._collected()

    def _collected(self) -> Point:
        scores, errors = np.empty((2, self.problem.rows))
        for (_, places, _), own in zip(self.homes, self._ask("all_scores", [()] * len(self.homes)), strict=True):
            scores[places], errors[places] = own
        if self.start.known is not None:
            errors += self.start.known.errors
        return Point(self.beta, scores, errors=errors)

    def _classes_touch(self, extremes: Array) -> bool:
        """Whether every gradient has all but vanished. The finish decides what that means."""
        size = np.abs(self.exact.diagonal()).max() * self.problem.sums[0] if self.problem.relative else 0.0
        return bool(np.abs(extremes).max() < 1e-13 * size)

    def _round(self, extremes: Array, tol: float) -> tuple[Array, float]:
        """Optimise the workers' candidates, and return the new extremes and the objective's gain."""
        self.rounds += 1
        batch, size = (
            (self.rounds + 1) * self.control.options.shrinking,
            max(16, self.exact.working_rows // len(self.homes)),
        )
        offers = self._ask("offer", [(extremes, previous, size, batch) for previous in self.chosen])
        self.chosen, scores, features, dropped = map(list, zip(*offers, strict=True))
        if sum(dropped):
            self.dormant[batch] = sum(dropped), _sparse(self.problem.by_row(self.beta))
        rows = np.concatenate([places[own] for (_, places, _), own in zip(self.homes, self.chosen, strict=True)])
        part, variables = restricted(self.problem, rows)
        before, candidates = self.beta[variables], stacked(features)
        # As a problem in the change of each variable, it needs nothing of the other rows but their scores.
        slope = part.gradient(np.concatenate(scores)) - levels_of(extremes)[part.group]
        local = Problem(slope, part.lower - before, part.upper - before, part.group, 0 * part.sums, len(rows))
        steps = min(50 * len(before), self.control.limits.max_iter - self.spent.iterations)
        point = decomposition.solve(
            self.exact.binder(candidates, np.arange(len(rows)), rough_first=True),
            local,
            Start(np.zeros(len(before))),
            self.control.part(0.0, tol=tol, max_iter=steps, certified=False),
        )
        at_bounds = [point.beta == local.lower, point.beta == local.upper]
        self.beta[variables] = np.select(
            at_bounds, [part.lower, part.upper], (before + point.beta).clip(part.lower, part.upper)
        )
        self.spent.iterations += point.iterations
        self.spent.kernel_values += point.kernel_values
        moved, change = _sparse(part.by_row(self.beta[variables] - before))
        self.active -= sum(dropped)
        # The client has these centres already. Any more than one short task can take go the long way.
        last = self.gram.step(self.active // len(self.homes))
        self._add(ACTIVE, self.active, rows[moved[last:]], change[last:])
        self.spent.kernel_values += self.active * len(moved[:last])
        extremes = self._survey(ACTIVE, candidates[moved[:last]], change[:last]) if len(moved) else self._survey()
        return extremes, inner(slope + local.gradient(point.scores), point.beta) / 2


def _sparse(values: Array) -> tuple[Array, Array]:
    rows = values.nonzero()[0]
    return rows, values[rows]
