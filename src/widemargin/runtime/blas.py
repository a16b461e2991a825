"""Holds BLAS to one thread while ours do the splitting, so that ``n_jobs`` rules and results repeat."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


@functools.cache
def _libraries(*, per_thread: bool) -> list[LibController]:
    """The BLAS libraries whose limit is each thread's own, or those whose limit is the whole process's."""

    def is_per_thread(library: LibController) -> bool:
        if library.internal_api == "openblas":
            return library.threading_layer == "openmp"
        return library.internal_api == "mkl"

    loaded = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in loaded if is_per_thread(library) == per_thread]


def _swap_limits(libraries: list[LibController], limits: list[int]) -> list[int]:
    """Set each library's limit, and return those that they had."""
    before = [library.num_threads for library in libraries]
    for library, limit in zip(libraries, limits, strict=True):
        library.set_num_threads(limit)
    # threadpoolctl would now ignore every other thread, and the fit that ends last may run on one of those.
    OpenBLASController.clear_controlling_thread()
    return before


class _ProcessLimit:
    """A limit that concurrent fits share: the first sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._original: list[int] = []

    def __enter__(self) -> None:
        libraries = _libraries(per_thread=False)
        with self._lock:
            if self._holders == 0:
                self._original = _swap_limits(libraries, [1] * len(libraries))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                _swap_limits(_libraries(per_thread=False), self._original)

    def forget_holders(self) -> None:
        """For a forked child, which inherits the limit but none of the threads that would lift it."""
        if self._holders:
            _swap_limits(_libraries(per_thread=False), self._original)
        _ProcessLimit.__init__(self)


_process_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process_limit.forget_holders)


@contextmanager
def single_threaded() -> Iterator[None]:
    own = _libraries(per_thread=True)
    with _process_limit:
        original = _swap_limits(own, [1] * len(own))
        try:
            yield
        finally:
            _swap_limits(own, original)
