"""One pool of helper threads for the whole process.

The caller always works too, and helpers join only while cores are idle, so nested and concurrent calls
neither deadlock nor oversubscribe.
"""

import functools
import math
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar, cast

import joblib
import psutil

from widemargin.runtime import clock

Item = TypeVar("Item")
Result = TypeVar("Result")

_HAND_OFF_SECONDS = 60e-6  # shorter work is not worth waking a thread for
_SLICE_SECONDS = 0.02  # how long compiled code may keep an interrupt waiting
_MOST_SLICES_EACH = 4  # more than one slice for each thread lets the faster threads make up for the slower
_HAND_OFFS_PER_SLICE = 16  # a thread's share is cut again only if each part still dwarfs the hand-off
_POLL_SECONDS = 0.1  # how long a wait may go without a checkpoint


class CancelledError(BaseException):
    """Ends a helper's share of a job that has failed or was interrupted elsewhere."""


class OutOfTimeError(Exception):
    """Ends a computation that has run past its cutoff. Whoever set the cutoff catches it."""


@functools.cache
def _cores() -> int:
    return int(joblib.cpu_count())  # it honours affinity and container quotas


@functools.cache
def _limit_at_launch() -> str:
    return str(psutil.Process().environ().get("OMP_NUM_THREADS", ""))


def _requested_limit() -> str:
    """``OMP_NUM_THREADS``, which users set, and which joblib and Dask set for their workers.

    A local Dask cluster also sets it in the process that starts the workers, and leaves it there.
    """
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit and "distributed" in sys.modules:
        for_workers = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ", {})
        if all(os.environ.get(name) == str(value) for name, value in for_workers.items() if value is not None):
            return _limit_at_launch()
    return limit


def thread_count(n_jobs: int | None) -> int:
    """Interpret ``n_jobs`` as joblib does, except that None means every core this process should use."""
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning: pass a positive count, or None or -1 for all cores.")
    if n_jobs is None:
        share = _requested_limit()
        if share.isdigit() and int(share) > 0:
            return min(int(share), _cores())
        return _cores()
    return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)


class _Job:
    """Calls that any number of threads take from one queue. It inherits the limits of the thread that made it."""

    def __init__(self, function: Callable[..., object], items: Sequence[object]) -> None:
        self.function = function
        self.pending = iter(enumerate(items))
        self.results: list[object] = [None] * len(items)
        self.error: BaseException | None = None
        self.parent = _local.job
        self.limit = _local.limit
        self.cutoff = _local.cutoff
        self.helping: list[threading.Lock] = []  # each helper holds one until it has finished

    @property
    def cancelled(self) -> bool:
        return self.error is not None or (self.parent is not None and self.parent.cancelled)

    def work(self) -> None:
        outer = _local.job
        _local.job = self
        try:
            for position, item in self.pending:
                checkpoint()
                self.results[position] = self.function(item)
        except BaseException as error:
            self.error = self.error or error
        finally:
            _local.job = outer


class _Local(threading.local):
    job: _Job | None = None
    limit = 0  # 0 outside any `using` block
    cutoff = math.inf


class _Pool:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.size = 0
        self.working: set[int] = set()

    def invite(self, job: _Job, most: int) -> None:
        with self.lock:
            wanted = min(most, job.limit - len(self.working))
            while self.size < wanted:
                threading.Thread(target=self._serve, name="widemargin", daemon=True).start()
                self.size += 1
        for _ in range(wanted):
            self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._help(self.jobs.get())

    def _help(self, job: _Job) -> None:
        done = threading.Lock()
        with done:
            job.helping.append(done)
            _local.limit = job.limit
            _local.cutoff = job.cutoff
            self.working.add(threading.get_ident())
            job.work()
            self.working.discard(threading.get_ident())


_local = _Local()
_pool = _Pool()
if hasattr(os, "register_at_fork"):  # a child inherits the pool's state but none of its threads
    os.register_at_fork(after_in_child=lambda: _Pool.__init__(_pool))


@contextmanager
def using(n_jobs: int | None) -> Iterator[None]:
    """Let the work inside this block spread over ``n_jobs`` threads."""
    outer = _local.limit
    _local.limit = min(thread_count(n_jobs), outer) if outer else thread_count(n_jobs)
    _pool.working.add(threading.get_ident())
    try:
        yield
    finally:
        _local.limit = outer
        if not outer:
            _pool.working.discard(threading.get_ident())


@contextmanager
def until(cutoff: float) -> Iterator[None]:
    """Stop the work inside this block, on whichever thread, at its first `checkpoint` after ``cutoff``."""
    outer = _local.cutoff
    _local.cutoff = cutoff
    try:
        yield
    finally:
        _local.cutoff = outer


def raise_if_cancelled() -> None:
    if _local.job is not None and _local.job.cancelled:
        raise CancelledError


def checkpoint() -> None:
    """Where long work can be stopped, by a failure or Ctrl-C elsewhere or by the clock. Call it every 0.1 s or less."""
    raise_if_cancelled()
    if _local.cutoff < math.inf and clock.now() >= _local.cutoff:
        raise OutOfTimeError


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item], at_once: int = 1 << 30) -> list[Result]:
    """Apply ``function`` to each item. The first error, or Ctrl-C, stops the others and is raised."""
    if len(items) == 1:
        return [function(items[0])]
    job = _Job(function, items)
    try:
        _pool.invite(job, min(len(items), at_once) - 1)
        job.work()
        for done in job.helping:
            with done:
                pass
    except BaseException as interrupt:
        job.error = interrupt
    if job.error is not None:
        raise job.error
    return cast("list[Result]", job.results)


def in_slices(function: Callable[[slice], object], count: int, seconds: float, grain: int = 1) -> None:
    """Cover ``range(count)``, about ``seconds`` of work, with slices short enough to interrupt between."""
    if seconds < _HAND_OFF_SECONDS:
        function(slice(0, count))
        return
    checkpoint()  # a single slice would meet none, and a caller may loop over many such calls
    # Slices take turns on the GIL as they start, so past this many threads another would add more than it saves.
    useful = max(2, math.isqrt(int(seconds / _HAND_OFF_SECONDS)))
    free = min(max(1, _local.limit - len(_pool.working) + 1), useful)
    for_balance = 1
    if free > 1:
        for_balance = min(_MOST_SLICES_EACH, 1 + int(seconds / (_HAND_OFFS_PER_SLICE * free * _HAND_OFF_SECONDS)))
    for_interrupts = int(seconds / (free * _SLICE_SECONDS))
    parallel_map(function, _slices(count, free * max(for_balance, for_interrupts), grain))


def in_turn(count: int, seconds: float, grain: int = 1) -> Iterator[slice]:
    """The same for work that must stay on this thread, or in order: yield the slices, with checkpoints between."""
    if seconds < _HAND_OFF_SECONDS:
        yield slice(0, count)
        return
    for part in _slices(count, 1 + int(seconds / _SLICE_SECONDS), grain):
        checkpoint()
        yield part


def _slices(count: int, pieces: int, grain: int) -> list[slice]:
    """Cut ``range(count)`` into at most so many pieces, at multiples of ``grain``."""
    step = grain * max(1, math.ceil(count / (pieces * grain)))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def is_nested() -> bool:
    return _local.limit > 0


def may_use_every_core() -> bool:
    return _local.limit >= _cores() and len(_pool.working) <= 1


def in_background(function: Callable[[], Result], while_waiting: Callable[[], None]) -> Result:
    """Wait for a call that cannot be interrupted. On Ctrl-C, or at the cutoff, it is left to finish unseen."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="widemargin", daemon=True).start()
    while not wait([future], _POLL_SECONDS).done:
        checkpoint()
        while_waiting()
    return future.result()
