"""The clock that ``max_time`` runs on. It stands still while code compiles, or a first fit would get no time."""

import time

from numba.core import event  # despite its place, it is documented: see Numba's "Event API"


class _CompileTimer(event.Listener):
    """Numba compiles under one lock, which a thread may take again while it holds it."""

    def __init__(self) -> None:
        self.total = 0.0
        self.since = 0.0
        self.depth = 0

    def on_start(self, _: object) -> None:
        if self.depth == 0:
            self.since = time.monotonic()
        self.depth += 1

    def on_end(self, _: object) -> None:
        if self.depth == 1:
            self.total += time.monotonic() - self.since
        self.depth -= 1


_timer = _CompileTimer()
event.register("numba:compile", _timer)


def now() -> float:
    """Seconds since some moment, less those spent compiling."""
    return (_timer.since if _timer.depth else time.monotonic()) - _timer.total
