"""One worker's share of a problem on a cluster: its rows' variables and scores, and which are shrunk away."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array, Matrix
from widemargin.solvers.dual import selection
from widemargin.solvers.optimality import extremes_of
from widemargin.solvers.problem import Problem

Answer = TypeVar("Answer")

ACTIVE = 0  # the batch of the rows that are not shrunk away
_ARRAYS_BY_VARIABLE = 5  # the problem's four, and beta


class News(NamedTuple):
    rows: Array
    beta: Array  # of those rows' variables
    moved: tuple[Matrix, Array] | None  # centres whose coefficients changed, and by how much
    unshrink: bool


class Offer(NamedTuple):
    rows: Array
    scores: Array
    features: Matrix
    shrunk: int  # how many rows were shrunk away first


class Shard:
    """``rows`` are positions in ``X``, and ``batches`` says with which others each was shrunk away."""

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
        self._bind = bind
        self._X = X
        self._rows = rows
        # Copies, as arrays can arrive read-only.
        self._problem = problem.compilable()
        self._beta = beta.copy()
        self._scores = scores.copy()
        self._batches = batches.copy()
        self._errors = np.zeros(len(scores))  # the most that rounding here has added to each score
        self.calls = 0

    @functools.cached_property
    def _gram(self) -> Gram:
        return self._bind(self._X, self._rows)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_gram"}  # packed for this processor

    def __sizeof__(self) -> int:
        """Dask weighs this before it moves a task."""
        return self._beta.itemsize * (self._X.size + _ARRAYS_BY_VARIABLE * len(self._beta))

    def _members(self, batch: int) -> Array:
        return np.flatnonzero(self._batches == batch)

    def add(self, batch: int, centres: Matrix, weights: Array) -> None:
        """Update a batch's scores."""
        members = self._members(batch)
        if len(members):
            effect, errors = self._gram.bounded_against(members, centres, weights)
            self._scores[members] += effect
            self._errors[members] += errors

    def hear(self, news: News) -> tuple[Array, int]:
        """Return the extremes among the active rows, and their count."""
        if news.moved is not None:
            self.add(ACTIVE, *news.moved)
        self._beta[self._problem.variables_of(news.rows)] = news.beta
        if news.unshrink:
            self._batches[:] = ACTIVE
        active = self._members(ACTIVE)
        return extremes_of(self._problem, self._beta, self._scores, active), len(active)

    def offer(self, extremes: Array, previous: Array, size: int, batch: int | None) -> Offer:
        """Shrink away the settled rows as ``batch``, unless that is None. Then choose about ``size`` candidates."""
        problem = self._problem
        active = self._members(ACTIVE)
        shrunk = 0
        if batch is not None and len(active) > size:
            marks = selection.rows_to_keep(problem, self._beta, self._scores, active, extremes)
            if marks is not None:
                self._batches[active[~marks]] = batch
                shrunk = len(active) - int(np.count_nonzero(marks))
                active = active[marks]
        if len(active) > size:
            previous = previous[self._batches[previous] == ACTIVE]
            newest_first = problem.variables_of(previous).reshape(-1, max(1, len(previous))).T.ravel()
            chosen = selection.working_set(problem, self._beta, self._scores, active, extremes, newest_first, size)
            rows = chosen % problem.rows
            active = rows[np.sort(np.unique(rows, return_index=True)[1])]
        return Offer(active, self._scores[active], self._X[self._rows[active]], shrunk)

    def all_scores(self) -> tuple[Array, Array]:
        return self._scores, self._errors


def call(shard: Shard, calls: int, method: Callable[..., Answer], *arguments: object) -> list[Answer] | None:
    """Run a method, unless Dask has rebuilt or copied this shard, so that it has missed some of the ``calls``."""
    if shard.calls != calls:
        return None
    shard.calls += 1
    return [method(shard, *arguments)]
