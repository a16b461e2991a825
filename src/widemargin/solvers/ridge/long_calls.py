"""Runs a LAPACK call that cannot be cut into tiles, so that Ctrl-C, the cutoff and the progress bar still work."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TypeVar

from widemargin.runtime import blas, threads
from widemargin.runtime.control import Control

Result = TypeVar("Result")

LARGEST_IN_FOREGROUND = 1000  # rows: even an eigendecomposition of so few takes only about 0.2 s
_FEWEST_THREADED = 1500  # rows: threads change BLAS's rounding, and gain little on a smaller matrix
_MOST_THREADED = 12_000  # rows: OpenBLAS's threads have been seen to crash on 16,000


def interruptibly(call: Callable[[], Result], size: int, control: Control) -> Result:
    """Run ``call``, which works on a matrix of this ``size``. If the fit is stopped, it is left to finish unseen."""
    threads.checkpoint()
    is_threaded = _FEWEST_THREADED < size <= _MOST_THREADED and threads.may_use_every_core()

    def within_limit() -> Result:
        # The thread that calls BLAS holds the limit: some libraries keep one for each, and it may outlive the fit.
        with nullcontext() if is_threaded else blas.single_threaded():
            return call()

    if size <= LARGEST_IN_FOREGROUND:
        return within_limit()
    return threads.in_background(within_limit, lambda: control.progress.report(0.0, "factorising"))
