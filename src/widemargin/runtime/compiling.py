"""What happens around a compilation: the user is told, and idle cores compile what is likely to be needed next."""

from __future__ import annotations

import atexit
import contextlib
import math
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from widemargin.runtime import claims, code_files, collector, progress, workers

_MOST_WORKERS = 3  # the longest function takes a third of the time, and one process must compile it alone
_LINGER_SECONDS = 2.0  # with no new code needed for this long, a fit is under way, and wants the cores back
_POLL_SECONDS = 0.2


class _Fit(NamedTuple):
    label: str
    cores: int
    verbose: bool


class _State:
    """Numba's one lock guards it."""

    def __init__(self) -> None:
        self.fits: list[_Fit] = []
        self.found = 0
        self.missed = 0
        self.has_told = False
        self.may_start_workers = True
        self.waits_for_others = True
        self.workers: list[workers.Worker | None] = []
        self.idle_since = math.inf


_state = _State()
atexit.register(lambda: workers.stop(_state.workers))
if hasattr(os, "register_at_fork"):  # the workers are the parent's
    os.register_at_fork(after_in_child=lambda: _state.workers.clear())


@contextlib.contextmanager
def for_fit(label: str, cores: int, *, verbose: bool) -> Iterator[None]:
    """Say on whose behalf code is compiled inside this block, on whichever thread."""
    fit = _Fit(label, cores, verbose)
    _state.fits.append(fit)
    try:
        yield
    finally:
        _state.fits.remove(fit)


@contextlib.contextmanager
def only_filling() -> Iterator[None]:
    """For work that is done just to fill the cache. It ends with `claims.TakenError` where a fit would wait."""
    _state.has_told = True
    _state.waits_for_others = False
    try:
        yield
    finally:
        _state.waits_for_others = True


@contextlib.contextmanager
def obtaining(file_name: str | None) -> Iterator[None]:
    """Surround the loading or compiling of one function. It has no file if it cannot be cached."""
    _state.idle_since = math.inf
    try:
        with contextlib.ExitStack() as stack:
            if file_name is not None and code_files.read(file_name) is not None:
                _state.found += 1
            else:
                _state.missed += 1
                fits = list(_state.fits)
                _tell(verbose=any(fit.verbose for fit in fits))
                if file_name is not None:
                    _start_workers(fits)
                    stack.enter_context(claims.claim(file_name, wait=_state.waits_for_others))
                stack.enter_context(collector.paused())
            yield
    finally:
        _state.idle_since = time.monotonic()


def _is_in_a_pool() -> bool:
    return multiprocessing.parent_process() is not None


def _tell(*, verbose: bool) -> None:
    if _state.has_told or (_is_in_a_pool() and not verbose):
        return
    if code_files.folders().writable is None:
        outlook = "No cache folder can be written, so each process will do it again: set NUMBA_CACHE_DIR."
    else:
        outlook = "This happens once for each kind of model and data."
    _state.has_told = progress.announce(f"widemargin is compiling for this machine. {outlook}", verbose=verbose)


def _start_workers(fits: list[_Fit]) -> None:
    # A worker takes seconds to start, so it is of no use where the cache lacks just a function or two.
    if not _state.may_start_workers or _state.missed <= _state.found or len(fits) != 1:
        return
    if _is_in_a_pool():  # whose other members have the other cores
        return
    with contextlib.suppress(Exception):  # a sandbox may hide the memory, or allow no more threads
        count = workers.affordable(min(fits[0].cores - 1, _MOST_WORKERS))
        if count:
            _state.may_start_workers = False
            _state.workers = [workers.start(fits[0].label) for _ in range(count)]
            threading.Thread(target=_dismiss_workers, name="widemargin", daemon=True).start()


def _dismiss_workers() -> None:
    while time.monotonic() - _state.idle_since < _LINGER_SECONDS:
        time.sleep(_POLL_SECONDS)
    workers.stop(_state.workers)
