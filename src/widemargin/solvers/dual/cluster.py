"""The rounds of a problem whose rows and scores are on the workers of a cluster.

Workers offer their worst violators. The client solves the problem on those, and sends back the coefficients that moved.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from widemargin.gram.sharded import ShardedGram, own_gram
from widemargin.runtime.arrays import Array, Matrix, inner
from widemargin.runtime.control import Control
from widemargin.runtime.matrices import stacked
from widemargin.runtime.threads import OutOfTimeError
from widemargin.solvers.dual import noise
from widemargin.solvers.dual.local import Rounds, solve_locally
from widemargin.solvers.dual.loop import Round, Rule, Survey, optimise
from widemargin.solvers.dual.record import Record
from widemargin.solvers.dual.shard import ACTIVE, News, Shard, call
from widemargin.solvers.optimality import BOTTOM, TOP, measure
from widemargin.solvers.problem import Point, Problem, Start
from widemargin.solvers.solution import Effort

Answer = TypeVar("Answer")

_HEAD_START = 0.9  # of the tolerance, so that the final check seldom calls for more rounds
_REDUCTION = 0.1  # of the violation, in a round: more than on one machine, as a round costs trips through the scheduler
_STEPS_PER_VARIABLE = 50  # in a round
_FEWEST_CANDIDATES = 16  # from a worker, so that each side of each group has a few
_FIRST_SHRUNK = ACTIVE + 1


class _LostStateError(Exception):
    """A worker died, and Dask rebuilt its shard as it was at the start."""


class _Sparse(NamedTuple):
    rows: Array
    values: Array

    @classmethod
    def of(cls, dense: Array) -> _Sparse:
        rows = dense.nonzero()[0]
        return cls(rows, dense[rows])


class _Shrunk(NamedTuple):
    size: int
    coefficients: _Sparse  # at which the batch's scores were right


class ClusterScores(Record):
    """A `loop.Scores`, for a solve that needs no proof: `solve_on_cluster` has that done on the client."""

    def __init__(self, gram: ShardedGram, problem: Problem, beta: Array, rounds: Rounds, control: Control) -> None:
        super().__init__(control)
        self.problem = problem
        self.beta = beta.copy()
        self.effort = Effort()
        self._exact = gram
        self._gram = gram.rough() if rounds.in_float32 else gram
        self._rounds = rounds
        self._homes = gram.shards.locate(gram.chosen)
        self._midpoints = np.empty(len(problem.sums))

    def place(self, start: Start) -> None:
        """Give each worker its share, and bring the scores of the rows to look at first up to date."""
        problem = self.problem
        known = start.known
        scores = then = np.zeros(problem.rows)
        self._known_errors: Array | float = 0.0
        if known is not None and known.scores is not None:
            scores = known.scores
            then = problem.by_row(known.beta)
            self._known_errors = known.errors
        batches = np.full(problem.rows, ACTIVE, np.int32)
        if start.active is not None and self.control.options.shrinking:
            batches[~start.active] = _FIRST_SHRUNK

        bind = functools.partial(own_gram, self._gram.binder, self._gram is not self._exact)
        self._shards = []
        for number, places, rows in self._homes:
            own = problem.on_rows(places), self.beta[problem.variables_of(places)], scores[places], batches[places]
            part = self._exact.shards.parts[number]
            self._shards.append(self._exact.shards.cluster.submit(Shard, bind, part, rows, *own, near=number))
        self._calls = 0
        self._last_batch = _FIRST_SHRUNK
        self._offered = [np.arange(0)] * len(self._homes)
        self._active = int(np.count_nonzero(batches == ACTIVE))
        self._shrunk = {}
        if self._active < problem.rows:
            self._shrunk[_FIRST_SHRUNK] = _Shrunk(problem.rows - self._active, _Sparse.of(then))
        self._add(ACTIVE, self._active, _Sparse.of(problem.by_row(self.beta) - then))
        self._tell()

    def _ask(self, method: Callable[..., Answer], arguments: Sequence[tuple[object, ...]]) -> list[Answer]:
        """Call a method of every shard, each with its own arguments."""
        cluster = self._exact.shards.cluster
        futures = [
            cluster.submit(call, shard, self._calls, method, *own, near=home[0])
            for shard, home, own in zip(self._shards, self._homes, arguments, strict=True)
        ]
        self._calls += 1
        answers = cluster.gather(futures)
        if any(answer is None for answer in answers):
            raise _LostStateError
        return [answer[0] for answer in answers]

    def _add(self, batch: int, size: int, change: _Sparse) -> None:
        self.effort = self.effort.then(Effort(kernel_values=size * len(change.rows)))
        for centres, weights in self._gram.steps(size // len(self._homes), *change):
            self._ask(Shard.add, [(batch, centres, weights)] * len(self._homes))

    def _tell(self, moved: tuple[Matrix, Array] | None = None, *, unshrink: bool = False) -> None:
        """Tell the workers their candidates' new values, and learn the extremes. A last `_add` can share the trip."""
        news = []
        for (_, places, _), rows in zip(self._homes, self._offered, strict=True):
            news.append((News(rows, self.beta[self.problem.variables_of(places[rows])], moved, unshrink),))
        answers = self._ask(Shard.hear, news)
        extremes = np.array([own for own, _ in answers])
        self._extremes = np.column_stack([extremes[..., TOP].max(axis=0), extremes[..., BOTTOM].min(axis=0)])
        self._active = sum(count for _, count in answers)

    def survey(self) -> Survey:
        problem = self.problem
        sensitivity = self._exact.sensitivity()
        violation, unit = measure(self._extremes, problem.largest_unit, self._midpoints)
        spread = (noise.weighted_squares(self.beta, sensitivity) * sensitivity.mean()) ** 0.5
        is_rough = self._gram is not self._exact
        roundoff = noise.ROUNDOFF_32 if is_rough else noise.ROUNDOFF_64
        # Every gradient has all but vanished. The client's check decides what that means.
        size = np.abs(self._exact.diagonal()).max() * problem.sums[0]
        classes_touch = bool(problem.largest_unit and np.abs(self._extremes).max() < noise.VANISHING * size)
        return Survey(violation, unit, roundoff * spread, noise.ROUNDOFF_64 * spread, is_rough, classes_touch)

    def unshrink(self) -> bool:
        if not self._shrunk:
            return False
        for batch, (size, then) in self._shrunk.items():
            change = self.problem.by_row(self.beta)
            change[then.rows] -= then.values
            self._add(batch, size, _Sparse.of(change))
        self._shrunk = {}
        self._tell(unshrink=True)
        return True

    def verify(self, negligible: float) -> None:
        raise NotImplementedError

    def use_float64(self) -> None:
        self._gram = self._exact
        self.place(Start(self.beta))

    def _gather_candidates(self) -> tuple[Array, Array, Matrix]:
        """Have the workers shrink, and return their candidates' row numbers, scores and features."""
        self._last_batch += 1
        batch = self._last_batch if self.control.options.shrinking else None
        size = max(_FEWEST_CANDIDATES, self._exact.working_rows // len(self._homes))
        offers = self._ask(Shard.offer, [(self._extremes, previous, size, batch) for previous in self._offered])
        self._offered = [offer.rows for offer in offers]
        shrunk = sum(offer.shrunk for offer in offers)
        if shrunk:
            self._shrunk[self._last_batch] = _Shrunk(shrunk, _Sparse.of(self.problem.by_row(self.beta)))
            self._active -= shrunk
        rows = np.concatenate([places[own] for (_, places, _), own in zip(self._homes, self._offered, strict=True)])
        return rows, np.concatenate([offer.scores for offer in offers]), stacked([offer.features for offer in offers])

    def improve(self, violation: float, goal: float, max_steps: float) -> Round:
        rows, scores, features = self._gather_candidates()
        part = self.problem.on_rows(rows)
        variables = self.problem.variables_of(rows)
        before = self.beta[variables]

        # As a problem in the change of each variable, it needs nothing of the other rows but their scores.
        gradient = part.gradient(scores) - self._midpoints[part.group]
        changes = Problem(gradient, part.lower - before, part.upper - before, part.group, 0 * part.sums, len(rows))
        rule = Rule(max(goal, _REDUCTION * violation), min(_STEPS_PER_VARIABLE * len(before), max_steps), False)
        gram = self._exact.binder(features, np.arange(len(rows)), rough_first=True)
        control = self.control.part(0.0, tol=rule.tol)
        point = solve_locally(gram, changes, Start(np.zeros(len(before))), rule, self._rounds, control)
        if point.scores is None:
            raise OutOfTimeError
        after = (before + point.beta).clip(part.lower, part.upper)
        on_bounds = [point.beta == changes.lower, point.beta == changes.upper]  # which the sum may miss by a rounding
        self.beta[variables] = np.select(on_bounds, [part.lower, part.upper], after)
        self.effort = self.effort.then(replace(point.effort, history=()))

        # The client has these centres already. Any more than one short task can take go the long way.
        moved, change = _Sparse.of(part.by_row(self.beta[variables] - before))
        last = self._gram.step(self._active // len(self._homes))
        self._add(ACTIVE, self._active, _Sparse(rows[moved[last:]], change[last:]))
        self.effort = self.effort.then(Effort(kernel_values=self._active * len(moved[:last])))
        self._tell((features[moved[:last]], change[:last]) if len(moved) else None)
        return Round(point.effort.iterations, inner(gradient + changes.gradient(point.scores), point.beta) / 2)

    def collected(self) -> Point:
        """The point, with every row's score."""
        self.unshrink()
        scores, errors = np.empty((2, self.problem.rows))
        answers = self._ask(Shard.all_scores, [()] * len(self._homes))
        for (_, places, _), (own_scores, own_errors) in zip(self._homes, answers, strict=True):
            scores[places] = own_scores
            errors[places] = own_errors
        return Point(self.beta, scores, errors=errors + self._known_errors)


def solve_on_cluster(
    gram: ShardedGram, problem: Problem, start: Start, rule: Rule, rounds: Rounds, control: Control
) -> Point:
    """Run the loop on the workers' scores, and then once more on the client's copy of them, for the proof."""
    scores = ClusterScores(gram, problem, start.beta, rounds, control.part(0.95))
    reached = None
    try:
        while reached is None:
            with contextlib.suppress(_LostStateError):
                scores.place(start)
                steps_left = rule.max_steps - scores.effort.iterations
                optimise(scores, rule._replace(tol=_HEAD_START * rule.tol, max_steps=steps_left, needs_proof=False))
                reached = scores.collected()
            start = Start(scores.beta)  # a second attempt rebuilds the scores from the coefficients
    except OutOfTimeError:
        return Point(scores.beta, None, "max_time", scores.effort)
    spent = replace(scores.effort, history=tuple(scores.history))
    rest = rule._replace(max_steps=rule.max_steps - spent.iterations)
    point = solve_locally(gram, problem, Start(scores.beta, known=reached), rest, rounds, control.part(0.05))
    return replace(point, effort=spent.then(point.effort))
