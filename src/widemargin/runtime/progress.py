"""One progress bar for all the parts of a fit."""

from __future__ import annotations

import math
import sys
import threading
import time
from typing import TYPE_CHECKING

from widemargin.runtime import threads

if TYPE_CHECKING:
    from tqdm import tqdm

_QUIET_SECONDS = 2.0  # a person does not wonder about a shorter wait
_REDRAW_SECONDS = 0.2


def _has_audience() -> bool:
    in_notebook = "ipykernel" in sys.modules and type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


def announce(message: str, *, verbose: bool) -> bool:
    """Print a line above any bar, if someone is watching or it is ``verbose``. Return whether it was printed."""
    try:
        if sys.stderr is None or not (verbose or _has_audience()):
            return False
        if "tqdm" in sys.modules:  # or else there is no bar
            sys.modules["tqdm"].tqdm.write(message, file=sys.stderr)
        else:
            print(message, file=sys.stderr)
    except (OSError, ValueError, AttributeError):  # the stream is closed, or is only half a stream
        return False
    return True


class Bar:
    """It appears only once a person has been kept waiting, unless it is ``verbose``."""

    def __init__(self, label: str, *, verbose: bool) -> None:
        self._label = label
        self._verbose = verbose
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._due = self._started if verbose else self._started + _QUIET_SECONDS
        self._done = 0.0
        self._shown: tqdm | None = None

    def advance(self, share: float, note: str) -> None:
        with self._lock:
            self._done = min(1.0, self._done + share)
            if time.monotonic() >= self._due:
                self._draw(note)

    def _draw(self, note: str) -> None:
        if self._shown is None:
            if not (self._verbose or _has_audience()):
                self._due = math.inf
                return
            from tqdm import tqdm  # slow to import, and most fits never show a bar

            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self._shown = tqdm(total=1.0, desc=self._label, bar_format=layout, leave=self._verbose)
            self._shown.start_t -= time.monotonic() - self._started
        self._shown.n = self._done
        self._shown.set_postfix_str(note)
        self._due = time.monotonic() + _REDRAW_SECONDS

    def close(self) -> None:
        with self._lock:
            self._due = math.inf
            if self._shown is not None:
                self._shown.n = self._done
                self._shown.close()


class Progress:
    """One problem's share of a bar. Without a bar it shows nothing."""

    def __init__(self, bar: Bar | None = None, share: float = 1.0) -> None:
        self._bar = bar
        self._share = share
        self._reported = 0.0

    def part(self, share: float) -> Progress:
        return Progress(self._bar, self._share * share)

    def report(self, done: float, note: str = "") -> None:
        """Say what fraction of this problem is solved. A helper whose job was cancelled stops here."""
        threads.raise_if_cancelled()
        done = min(1.0, max(done, self._reported))
        if self._bar is not None:
            self._bar.advance(self._share * (done - self._reported), note)
        self._reported = done
