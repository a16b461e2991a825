"""Limits on a fit, and its progress bar."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from widemargin.compute import threads

_QUIET_SECONDS = 2.0


def _has_audience() -> bool:
    notebook = "ipykernel" in sys.modules and type(sys.stderr).__module__.startswith("ipykernel")
    return notebook or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """One bar for all parts of a fit. It appears only once a person has been kept waiting."""

    def __init__(self, label: str = "", *, verbose: bool = False) -> None:
        self._label, self._started, self._lock = label, time.monotonic(), threading.Lock()
        self._due = self._started if verbose else self._started + _QUIET_SECONDS if label else math.inf
        self._verbose, self._done = verbose, 0.0
        self._bar: Any = None

    def advance(self, share: float, note: str) -> None:
        with self._lock:
            self._done = min(1.0, self._done + share)
            if time.monotonic() >= self._due:
                self._draw(note)

    def _draw(self, note: str) -> None:
        if self._bar is None:
            if not (self._verbose or _has_audience()):
                self._due = math.inf
                return
            from tqdm import tqdm  # slow to import, and most fits never show a bar

            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self._bar = tqdm(total=1.0, desc=self._label, bar_format=layout, leave=self._verbose)
            self._bar.start_t -= time.monotonic() - self._started
        self._bar.n = self._done
        self._bar.set_postfix_str(note)
        self._due = time.monotonic() + 0.2

    def close(self) -> None:
        with self._lock:
            self._due = math.inf
            if self._bar is not None:
                self._bar.n = self._done
                self._bar.close()


@dataclass
class Control:
    """What a solver may spend, and where it reports. Each problem gets its own, from `part`."""

    tol: float = 1e-3
    max_iter: float = math.inf
    deadline: float = math.inf
    budget: int = 200 << 20  # bytes of kernel values
    shrinking: bool = True
    certified: bool = True  # False for a pilot, whose result is only a starting point
    separable: bool = False  # whether a hard margin is already known to exist
    progress: Progress = field(default_factory=Progress)
    share: float = 1.0
    _reported: float = 0.0

    def part(self, share: float, **changes: Any) -> Control:
        return replace(self, share=self.share * share, _reported=0.0, **changes)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def limit_reached(self, iterations: int) -> str:
        return "max_iter" if iterations >= self.max_iter else "max_time" * (self.seconds_left <= 0)

    def report_error(self, error: float, name: str) -> None:
        """Report the progress of an error that falls from about 1 to ``tol``."""
        tol = min(max(self.tol, 1e-16), 0.5)
        self.report(math.log(min(1.0, max(tol, error))) / math.log(tol), f"{name} {error:.2g}")

    def report(self, done: float, note: str = "") -> None:
        """Say what fraction of this problem is solved. It is also where a cancelled helper stops."""
        threads.raise_if_cancelled()
        done = min(1.0, max(done, self._reported))
        self.progress.advance(self.share * (done - self._reported), note)
        self._reported = done


@contextmanager
def running(
    label: str, *, n_jobs: int | None, max_time: float | None, verbose: bool, **limits: Any
) -> Iterator[Control]:
    """Set up the threads, clock and progress bar of one fit."""
    deadline = math.inf if max_time is None else time.monotonic() + max_time
    progress = Progress() if threads.is_nested() else Progress(label, verbose=verbose)  # a search has one bar
    try:
        with threads.using(n_jobs):
            yield Control(deadline=deadline, progress=progress, **limits)
    finally:
        progress.close()
