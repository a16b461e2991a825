"""Processes that fill the compile cache, since Numba compiles only one function at a time in each.

They are plain subprocesses. Those of `multiprocessing` would import the user's script again, or fork its threads.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import psutil

from widemargin.runtime import claims, code_files, memory

Worker: TypeAlias = "subprocess.Popen[bytes]"

_BYTES_EACH = 600 << 20  # a worker that has compiled everything holds about this much
_MEMORY_SHARE = 1 / 2  # of what is free: the fit needs the rest
_POLL_SECONDS = 0.2  # how long a worker may outlive its parent

# A worker runs example fits, so its program is in the top layer. It must import the same packages as its parent.
_PROGRAM = """
import sys
parent, task, *sys.path[:] = sys.argv[1:]
from widemargin.cli.filling import serve
serve(int(parent), task)
"""


def affordable(wanted: int) -> int:
    """How many of the ``wanted`` workers can be started here."""
    # In a frozen program, or one that embeds Python, the executable is the application itself.
    is_python = not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")
    if not is_python or not claims.ARE_POSSIBLE or code_files.folders().writable is None:
        return 0
    free = min(psutil.virtual_memory().available, memory.TOTAL_BYTES - psutil.Process().memory_info().rss)
    return max(0, min(wanted, int(free * _MEMORY_SHARE / _BYTES_EACH)))


def start(task: str) -> Worker | None:
    """Start a silent worker of one thread, for a task of `cli.filling.serve`, unless the system refuses."""
    command = [sys.executable, "-B", "-c", _PROGRAM, str(os.getpid()), task, *map(str, sys.path)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    silent = subprocess.DEVNULL
    try:
        return subprocess.Popen(command, env=environment, stdin=silent, stdout=silent, stderr=silent)
    except OSError:
        return None


def stop(started: Sequence[Worker | None]) -> None:
    for worker in filter(None, started):
        worker.kill()  # files appear whole or not at all, so any moment will do
        worker.wait()


def end_with(parent: int) -> None:
    """In a worker: exit when the parent does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
