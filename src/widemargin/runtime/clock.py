"""The clock that ``max_time`` runs on. It stands still while code compiles, or a first fit would get no time."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Pauses:
    """Several threads may wait for the compiler at once."""

    def __init__(self) -> None:
        self.total = 0.0
        self.since = 0.0
        self.forget_threads()

    def forget_threads(self) -> None:
        self.lock = threading.Lock()
        self.depth = 0


_pauses = _Pauses()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pauses.forget_threads)


@contextmanager
def paused() -> Iterator[None]:
    with _pauses.lock:
        if _pauses.depth == 0:
            _pauses.since = time.monotonic()
        _pauses.depth += 1
    try:
        yield
    finally:
        with _pauses.lock:
            if _pauses.depth == 1:
                _pauses.total += time.monotonic() - _pauses.since
            _pauses.depth -= 1


def now() -> float:
    """Seconds since some moment, less those spent compiling."""
    return (_pauses.since if _pauses.depth else time.monotonic()) - _pauses.total
