"""What a solver is told beside its problem: options, limits and where to report. It can change none of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from widemargin.runtime import compiling, threads
from widemargin.runtime.limits import Limits
from widemargin.runtime.progress import Bar, Progress


@dataclass(frozen=True)
class Options:
    tol: float = 1e-3
    shrinking: bool = True


@dataclass(frozen=True)
class Control:
    options: Options = Options()
    limits: Limits = field(default_factory=Limits)
    progress: Progress = field(default_factory=Progress)

    @property
    def tol(self) -> float:
        return self.options.tol

    def part(
        self,
        share: float,
        *,
        tol: float | None = None,
        max_iter: float | None = None,
        budget: int | None = None,
    ) -> Control:
        """The control of a sub-problem that is this ``share`` of the work, with any of these changed."""
        options = self.options
        limits = self.limits
        if tol is not None:
            options = replace(options, tol=tol)
        if max_iter is not None:
            limits = replace(limits, max_iter=max_iter)
        if budget is not None:
            limits = replace(limits, budget=budget)
        return Control(options, limits, self.progress.part(share))

    def after(self, iterations: int, share: float = 1.0) -> Control:
        """The control of a later stage, which has that many fewer steps left."""
        return self.part(share, max_iter=self.limits.max_iter - iterations)

    def report_error(self, error: float, name: str) -> None:
        """Report the progress of an error that falls from about 1 to ``tol``."""
        tol = min(max(self.tol, 1e-16), 0.5)  # so that its logarithm is finite and negative
        self.progress.report(math.log(min(1.0, max(tol, error))) / math.log(tol), f"{name} {error:.2g}")


@contextmanager
def running(label: str, options: Options, limits: Limits, *, n_jobs: int | None, verbose: bool) -> Iterator[Control]:
    """Set up the threads and the progress bar of one fit."""
    with ExitStack() as stack:
        bar = None
        if not threads.is_nested():  # a search has one bar for all its fits
            bar = Bar(label, verbose=verbose)
            stack.callback(bar.close)
            stack.enter_context(compiling.for_fit(label, threads.thread_count(n_jobs), verbose=verbose))
        stack.enter_context(threads.using(n_jobs))
        yield Control(options, limits, Progress(bar))
