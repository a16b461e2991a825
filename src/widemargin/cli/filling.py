"""Fills the compile cache by running `examples`, in this process and in `runtime.workers`."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from widemargin.runtime import claims, code_files, collector, compiling, threads, workers
from widemargin.runtime.progress import Bar

if TYPE_CHECKING:
    from widemargin.cli.examples import Example, Search

_MOST_WORKERS = 15  # by then the time is that of the imports and of the longest function
_LOOK_AHEAD = 20  # examples: if so many are held up, it is by a function that nearly all of them need


def _run(examples: Sequence["Example | Search"], *, certify: bool, done: Callable[[], None] = lambda: None) -> None:
    """Always run the first example whose code no other process is compiling. Wait only if there is none."""
    pending = list(examples)
    with warnings.catch_warnings(), threads.using(1), compiling.only_filling():
        warnings.simplefilter("ignore")
        while pending:
            taken = []
            for at, example in enumerate(pending[:_LOOK_AHEAD]):
                try:
                    example.run(certify=certify)
                except claims.TakenError as error:
                    taken.append(str(error))
                else:
                    del pending[at]
                    done()
                    break
            else:
                with claims.claim(taken[0], wait=True):
                    pass


def serve(parent: int, task: str) -> None:
    """A worker's program. Its task is a share of the examples, such as ``2/8``, or the model that is being fitted."""
    workers.end_with(parent)
    with collector.paused():
        from widemargin.cli import examples

    if "/" in task:
        share, shares = map(int, task.split("/"))
        _run(examples.everything()[share::shares], certify=True)
    else:
        _run(examples.small(task), certify=False)
        _run(examples.large(), certify=False)
    sys.exit(1 if code_files.failed_writes else 0)


def fill(n_jobs: int | None) -> None:
    """Run every example. This process takes one share, and also that of any worker that fails."""
    shares = 1 + workers.affordable(min(threads.thread_count(n_jobs) - 1, _MOST_WORKERS))
    started = {share: workers.start(f"{share}/{shares}") for share in range(1, shares)}
    bar = Bar("Compiling", verbose=False)
    try:
        from widemargin.cli import examples

        own = examples.everything()[::shares]
        _run(own, certify=True, done=lambda: bar.advance(1 / len(own), ""))
        for share, worker in started.items():
            if worker is None or worker.wait() != 0:
                _run(examples.everything()[share::shares], certify=True)
    finally:
        bar.close()
        workers.stop(list(started.values()))
