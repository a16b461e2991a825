"""One worker's share of a problem on a cluster: its rows' variables and scores, and which are set aside."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array, Matrix
from widemargin.solvers.dual import selection
from widemargin.solvers.problem import Problem, extremes_of

ACTIVE = 0


class Shard:
    """``batches`` numbers each row's dormant batch, or is `ACTIVE`. ``rows`` are positions in ``X``."""

    def __init__(
        self,
        bind: Callable[[Matrix, Array], Gram],
        X: Matrix,
        rows: Array,
        problem: Problem,
        beta: Array,
        scores: Array,
        batches: Array,
    ) -> None:
        # Copies, as arrays can arrive read-only, for which Numba would compile again.
        self.X, self.rows, self.problem = X, rows, Problem._make([*map(np.array, problem[:5]), *problem[5:]])
        self.beta, self.scores, self.batches, self.calls = beta.copy(), scores.copy(), batches.copy(), 0
        self._bind = bind
        self.errors = np.zeros(len(scores))  # the most that rounding here has added to each score

    @functools.cached_property
    def _gram(self) -> Gram:
        return self._bind(self.X, self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_gram"}  # packed for this processor

    def __sizeof__(self) -> int:
        return 8 * (self.X.size + 5 * len(self.beta))  # Dask weighs this before it moves a task

    def _members(self, batch: int) -> Array:
        return np.flatnonzero(self.batches == batch)

    def add(self, batch: int, centres: Matrix, weights: Array, *news: Any) -> tuple[Array, int] | None:
        """Update a batch's scores. With ``news``, go on to a survey, which saves a trip."""
        members = self._members(batch)
        if len(members):
            effect, errors = self._gram.bounded_against(members, centres, weights)
            self.scores[members] += effect
            self.errors[members] += errors
        return self.survey(*news) if news else None

    def survey(self, variables: Array, values: Array, woken: bool) -> tuple[Array, int]:
        """Take new values of some variables. Return the extremes among the active rows, and their count."""
        self.beta[variables] = values
        if woken:
            self.batches[:] = ACTIVE
        active = self._members(ACTIVE)
        return extremes_of(self.problem, self.beta, self.scores, active), len(active)

    def offer(self, extremes: Array, previous: Array, size: int, batch: int) -> tuple[Array, Array, Matrix, int]:
        """Set aside settled rows as ``batch``. Return candidates, their scores and features, and the rows set aside."""
        active, state, dropped = self._members(ACTIVE), (self.problem, self.beta, self.scores), 0
        if batch != ACTIVE and len(active) > size:
            keep = selection.contenders(*state, active, extremes)
            if np.count_nonzero(keep) < 0.8 * len(keep):
                self.batches[active[~keep]], dropped = batch, int(np.count_nonzero(~keep))
                active = active[keep]
        if len(active) > size:
            previous = previous[self.batches[previous] == ACTIVE]
            twins = (np.arange(0, len(self.beta), self.problem.rows) + previous[:, None]).ravel()
            chosen = selection.working_set(*state, active, extremes, twins, size) % self.problem.rows
            active = chosen[np.sort(np.unique(chosen, return_index=True)[1])]
        return active, self.scores[active], self.X[self.rows[active]], dropped

    def all_scores(self) -> tuple[Array, Array]:
        return self.scores, self.errors


def call(shard: Shard, calls: int, method: str, *arguments: Any) -> list[Any] | None:
    """Run a method, unless Dask has rebuilt or copied this shard, so that it has missed some of the ``calls``."""
    if shard.calls != calls:
        return None
    shard.calls += 1
    return [getattr(shard, method)(*arguments)]
