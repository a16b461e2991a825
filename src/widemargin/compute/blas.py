"""Holds BLAS to one thread while ours do the splitting, so that ``n_jobs`` rules and results repeat."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

from widemargin.compute import threads


@functools.cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Holders:
    """The limit is the whole process's, so only the last of several concurrent fits may lift it."""

    def __init__(self) -> None:
        self.lock, self.count = threading.Lock(), 0
        self.limit: Any = None


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Holders.__init__(_holders))


@contextmanager
def single_threaded() -> Iterator[None]:
    with _holders.lock:
        if not _holders.count:
            _holders.limit = _libraries().limit(limits=1)
        _holders.count += 1
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if not _holders.count:
                _holders.limit.restore_original_limits()


def for_this_fit() -> AbstractContextManager[None]:
    """For one large factorisation: leave BLAS its own threads, unless the fit must share the machine."""
    return nullcontext() if threads.may_use_every_core() else single_threaded()
