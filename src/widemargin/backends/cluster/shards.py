"""Rows that stay on the workers of a Dask cluster. Dask is imported only if the caller has done so."""

from __future__ import annotations

import copy
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from sklearn.utils import check_array

from widemargin.runtime import threads
from widemargin.runtime.arrays import Array, Matrix, UserData
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical, stacked

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

Answer: TypeAlias = Any  # what a future holds, which Dask's types do not say
Result = TypeVar("Result")

_POLL_SECONDS = 0.1  # how long a wait may go without a checkpoint
_submitting = threading.Lock()  # Dask's configuration belongs to the whole process


def is_lazy(X: object) -> bool:
    return hasattr(type(X), "__dask_graph__")


def blocks_of(X: UserData) -> list[Delayed]:
    """The pieces of a Dask array or data frame, as delayed blocks of whole rows."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, got a Dask collection with {X.ndim} dimension(s).")
    if hasattr(X, "columns"):
        return list(X.to_delayed())
    return list(X.rechunk({1: -1}).to_delayed().ravel())


def _on_worker(function: Callable[..., Result], *arguments: object) -> Result:
    from distributed import get_worker

    with threads.using(get_worker().state.nthreads):
        return function(*arguments)


class Cluster:
    """The tasks of one fit or search. None outlives the `connected` block."""

    def __init__(self, client: Client) -> None:
        if not client.nthreads():
            client.wait_for_workers(1)
        self.client = client
        self.workers = sorted(client.nthreads())
        self.futures: weakref.WeakSet[Future] = weakref.WeakSet()

    def submit(self, function: Callable[..., object], *arguments: object, near: int | None = None) -> Future:
        """Run a call on worker number ``near`` or, if that has died, on another."""
        import dask

        place = {} if near is None else {"workers": [self.workers[near]], "allow_other_workers": True}
        # Arguments travel in the task, not by scatter, so that the scheduler can rebuild what a worker loses.
        with _submitting, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            future = self.client.submit(_on_worker, function, *arguments, pure=False, **place)
            self.futures.add(future)
        return future

    def gather(self, futures: Sequence[Future]) -> list[Answer]:
        """Wait for results, in steps between which an interrupt gets through."""
        from distributed import wait

        while not all(future.done() for future in futures):
            threads.checkpoint()
            with suppress(TimeoutError):
                wait(futures, _POLL_SECONDS)
        return list(self.client.gather(futures))

    def as_completed(self, futures: Sequence[Future]) -> Iterator[tuple[Future, Answer]]:
        from distributed import as_completed

        return iter(as_completed(futures, with_results=True))


@contextmanager
def connected() -> Iterator[Cluster | None]:
    """The cluster of the caller's current ``distributed.Client``, if there is one."""
    client = None
    if "distributed" in sys.modules:
        with suppress(ValueError):
            client = sys.modules["distributed"].Client.current()
    if client is None:
        yield None
        return
    cluster = Cluster(client)
    try:
        yield cluster
    finally:
        with _submitting:
            # Releasing also drops tasks that have not started. Client.cancel can crash the scheduler's handler
            # when a future's dependents have been released already.
            for future in list(cluster.futures):
                future.release()


def _validated(block: UserData) -> Matrix | None:
    return canonical(check_array(block, input_name="X", **MATRIX_FORMAT)) if block.shape[0] else None


def _measure(block: Matrix | None) -> tuple[int, int]:
    return (0, 0) if block is None else (block.shape[0], block.size)


def _joined(blocks: list[Matrix], ends: list[tuple[int, int]]) -> Matrix:
    return stacked([block[first:last] for block, (first, last) in zip(blocks, ends, strict=True)])


def _taken(shard: Matrix, rows: Array) -> Matrix:
    return shard[rows]


def _in_order(pieces: list[Matrix], order: Array) -> Matrix:
    return stacked(pieces)[order]


class Shards:
    """A validated matrix, as one run of rows on each worker. Indexing it fetches rows."""

    def __init__(self, cluster: Cluster, X: UserData) -> None:
        import dask

        blocks = cluster.client.compute([dask.delayed(_validated)(block) for block in blocks_of(X)])
        cluster.futures.update(blocks)
        sizes = cluster.gather([cluster.submit(_measure, block) for block in blocks])
        counts, entries = np.array(sizes).T
        rows = int(counts.sum())
        if not rows:
            raise ValueError("Found a Dask collection with 0 samples while a minimum of 1 is required.")
        self.cluster = cluster
        self.shape = rows, int(X.shape[1])
        self.size = int(entries.sum())
        self.columns: UserData = getattr(X, "columns", None)
        count = min(len(cluster.workers), rows)
        self.borders = np.arange(count + 1) * rows // count
        self.parts: list[Future] = []
        block_starts = np.cumsum(counts) - counts
        for number, (start, stop) in enumerate(itertools.pairwise(self.borders)):
            first = np.clip(start - block_starts, 0, counts)  # of this shard's rows, within each block
            last = np.clip(stop - block_starts, 0, counts)
            used = np.flatnonzero(last > first)
            ends = [(int(first[i]), int(last[i])) for i in used]
            self.parts.append(cluster.submit(_joined, [blocks[i] for i in used], ends, near=number))

    def __len__(self) -> int:
        return self.shape[0]

    def locate(self, rows: Array) -> list[tuple[int, Array, Array]]:
        """For each shard that has any of ``rows``: its number, their places in ``rows``, and theirs in it."""
        owners = np.searchsorted(self.borders, rows, side="right") - 1
        order = np.argsort(owners, kind="stable")
        counts = np.bincount(owners, minlength=len(self.parts))
        places = enumerate(np.split(order, np.cumsum(counts)[:-1]))
        return [(number, at, rows[at] - self.borders[number]) for number, at in places if len(at)]

    def take(self, rows: Array) -> Future:
        """A future of these rows, which go from worker to worker."""
        found = self.locate(rows) or [(0, rows, rows)]
        pieces = [self.cluster.submit(_taken, self.parts[number], own, near=number) for number, _, own in found]
        order = np.argsort(np.concatenate([at for _, at, _ in found]))
        return self.cluster.submit(_in_order, pieces, order)

    def __getitem__(self, rows: slice | Sequence[int] | Array) -> Matrix:
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows, np.int64)
        return self.cluster.gather([self.take(numbers)])[0]

    def map(self, function: Callable[..., Result], rows: Array, *by_row: Array) -> list[tuple[Array, Result]]:
        """Call ``function(shard, its rows, its share of each of by_row)``. Return places in ``rows`` and results."""
        found = self.locate(rows)
        futures = [
            self.cluster.submit(function, self.parts[number], own, *(values[at] for values in by_row), near=number)
            for number, at, own in found
        ]
        return [(at, result) for (_, at, _), result in zip(found, self.cluster.gather(futures), strict=True)]

    def transformed(self, function: Callable[..., Matrix], *arguments: object) -> Shards:
        changed = copy.copy(self)
        changed.parts = [self.cluster.submit(function, part, *arguments, near=n) for n, part in enumerate(self.parts)]
        return changed
