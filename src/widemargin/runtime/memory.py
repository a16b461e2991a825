"""How much memory this process may use."""

import contextlib
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _total_bytes() -> int:
    total = int(psutil.virtual_memory().total)
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            total = min(total, int(Path(path).read_text()))
    return total


TOTAL_BYTES = _total_bytes()


def budget_bytes(megabytes: float) -> int:
    """A requested budget, held to a quarter of the machine's or the container's memory."""
    return int(min(megabytes * 2**20, TOTAL_BYTES / 4))


def require_room(needed: float, what: str, cure: str) -> None:
    if needed > TOTAL_BYTES / 2:
        raise ValueError(
            f"{what} is too large for memory: it needs {needed / 2**30:,.1f} GiB, and the limit is half of "
            f"the {TOTAL_BYTES / 2**30:.1f} GiB here. {cure}"
        )
