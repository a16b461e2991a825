"""The Gram of rows that are spread over a cluster. Products run where the rows are."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from widemargin.backends.cluster.shards import Shards
from widemargin.gram.base import Gram, Product
from widemargin.gram.square import Square, Workspace
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix

Binder = Callable[..., Gram]  # takes a matrix, its chosen rows and ``rough_first``

_STEP_SECONDS = 1.0  # a worker cannot be interrupted within a task
_STEP_ENTRIES = 1 << 22  # of the centres that one task is sent: 32 MiB
_FEWEST_STEP_COLUMNS = 256  # a shorter task would be mostly the scheduler's time


class _Description(NamedTuple):
    diagonal: Array
    sensitivity: Array
    seconds_per_value: float
    rough_seconds: float  # NaN if float32 will not do


def own_gram(binder: Binder, rough: bool, X: Matrix, rows: Array) -> Gram:
    """On a worker: the Gram of some of its rows."""
    gram = binder(X, rows, rough_first=rough)
    return gram.rough() if rough else gram


def _product(binder: Binder, rough: bool, X: Matrix, rows: Array, centres: Matrix, weights: Array) -> Array:
    return own_gram(binder, rough, X, rows).against(np.arange(len(rows)), centres, weights)


def _bounded_product(binder: Binder, rough: bool, X: Matrix, rows: Array, centres: Matrix, weights: Array) -> Array:
    return np.column_stack(own_gram(binder, rough, X, rows).bounded_against(np.arange(len(rows)), centres, weights))


def _describe(binder: Binder, X: Matrix, rows: Array) -> _Description:
    gram = binder(X, rows, rough_first=True)
    rough = gram.rough()
    rough_seconds = math.nan if rough is gram else rough.seconds_per_value
    return _Description(gram.diagonal(), gram.sensitivity(), gram.seconds_per_value, rough_seconds)


class ShardedGram(Gram):
    """``working_rows`` is how many rows the client may fetch to work on by itself."""

    def __init__(self, binder: Binder, shards: Shards, chosen: Array, working_rows: int) -> None:
        self.binder = binder
        self.shards = shards
        self.chosen = chosen
        self.working_rows = working_rows
        self.size = len(chosen)
        self._diagonal, self._sensitivity = np.empty((2, len(chosen)))
        found = shards.map(functools.partial(_describe, binder), chosen)
        for places, own in found:
            self._diagonal[places] = own.diagonal
            self._sensitivity[places] = own.sensitivity
        self.seconds_per_value = max(own.seconds_per_value for _, own in found)
        self._rough_seconds = float(np.max([own.rough_seconds for _, own in found]))  # NaN if any is

    def diagonal(self) -> Array:
        return self._diagonal

    def sensitivity(self) -> Array:
        return self._sensitivity

    def rough(self) -> ShardedGram:
        if self.dtype == FLOAT32 or math.isnan(self._rough_seconds):
            return self
        rough = copy.copy(self)
        rough.dtype = FLOAT32
        rough.seconds_per_value = self._rough_seconds
        return rough

    def fetched(self, rows: Array) -> Gram:
        """The Gram of a few rows, on the client and in float64."""
        return self.binder(self.shards[self.chosen[rows]], np.arange(len(rows)), rough_first=False)

    def subset(self, rows: Array) -> Gram:
        if len(rows) <= self.working_rows and self.dtype == FLOAT64:
            return self.fetched(rows)
        part = copy.copy(self)
        vars(part).pop("_root_sensitivity", None)
        part.chosen = self.chosen[rows]
        part.size = len(rows)
        part._diagonal = self._diagonal[rows]
        part._sensitivity = self._sensitivity[rows]
        return part

    def block(self, rows: Array, columns: Array) -> Array:
        both = self.fetched(np.concatenate([rows, columns]))
        return both.block(np.arange(len(rows)), np.arange(len(rows), both.size)).astype(self.dtype, copy=False)

    def filled(self, rows: Array, workspace: Workspace) -> Square:
        near = self.fetched(rows)
        return (near.rough() if self.dtype == FLOAT32 else near).filled(np.arange(len(rows)), workspace)

    def step(self, height: int) -> int:
        """How many columns of a product make a short task for a worker with ``height`` rows."""
        by_time = _STEP_SECONDS / (max(height, 1) * self.seconds_per_value)
        return max(_FEWEST_STEP_COLUMNS, int(min(by_time, _STEP_ENTRIES * len(self.shards) / max(self.shards.size, 1))))

    def steps(self, height: int, columns: Array, weights: Array) -> Iterator[tuple[object, Array]]:
        """Cut a product into such tasks: a future of centres, and their weights."""
        step = self.step(height)
        pieces = [slice(first, first + step) for first in range(0, len(columns), step)]
        tasks = ((self.shards.take(self.chosen[columns[piece]]), weights[piece]) for piece in pieces)
        # Each is held back until the next has been asked for, whose centres are then on their way during it.
        for task, _ in itertools.pairwise(itertools.chain(tasks, [None])):
            assert task is not None
            yield task

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        return self._sum_steps(_product, rows, columns, weights, np.zeros((len(rows), *weights.shape[1:])))

    def product(self, rows: Array, columns: Array, weights: Array) -> Product:
        if self.dtype == FLOAT64:
            return super().product(rows, columns, weights)
        values, errors = self._sum_steps(_bounded_product, rows, columns, weights, np.zeros((len(rows), 2))).T
        return Product(values, errors, len(rows) * len(columns))

    def _sum_steps(
        self, product: Callable[..., Array], rows: Array, columns: Array, weights: Array, out: Array
    ) -> Array:
        shards = self.shards
        found = shards.locate(self.chosen[rows])
        multiply = functools.partial(product, self.binder, self.dtype == FLOAT32)
        if found:
            for step in self.steps(max(len(own) for *_, own in found), columns, weights):
                futures = [shards.cluster.submit(multiply, shards.parts[n], own, *step, near=n) for n, _, own in found]
                for (_, places, _), result in zip(found, shards.cluster.gather(futures), strict=True):
                    out[places] += result
        return out
