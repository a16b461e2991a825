"""How much memory this process may use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_V1_LIMITS = ("memory.limit_in_bytes",)
_V2_LIMITS = ("memory.max", "memory.high")  # past the first a process is killed, and past the second it is stalled
_BUDGET_SHARE = 1 / 4  # a cache must leave room for the data, its copies and other fits
_ARRAY_SHARE = 1 / 2  # one array must leave room for the data that it is computed from


def _own_cgroups(root: Path) -> dict[str, str]:
    """This process's cgroup under each controller. Version 2 has one tree for all, listed under no name."""
    cgroups = {}
    with contextlib.suppress(OSError, ValueError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, cgroup = line.split(":", 2)
            for controller in controllers.split(","):
                cgroups[controller] = cgroup
    return cgroups


def _limits_up_from(cgroup: str, mount: Path, names: tuple[str, ...]) -> Iterator[int]:
    """The limits of a cgroup and of its ancestors, all of which bind it.

    A container may see only its own cgroup, at the mount point, so any folder may be missing.
    """
    steps = PurePosixPath(cgroup).parts[1:]
    if ".." in steps:  # the cgroup is outside the tree that this process can see
        steps = ()
    for depth in range(len(steps) + 1):
        for name in names:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                yield int(mount.joinpath(*steps[:depth], name).read_text())


def total_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the least limit that a container or a scheduler such as Slurm has set."""
    cgroups = _own_cgroups(root)
    mount = root / "sys/fs/cgroup"
    version_1 = _limits_up_from(cgroups.get("memory", "/"), mount / "memory", _V1_LIMITS)
    version_2 = _limits_up_from(cgroups.get("", "/"), mount, _V2_LIMITS)
    return min([int(psutil.virtual_memory().total), *version_1, *version_2])


TOTAL_BYTES = total_bytes()


def budget_bytes(megabytes: float) -> int:
    """A requested budget, held to a quarter of the machine's or the container's memory."""
    return int(min(megabytes * 2**20, TOTAL_BYTES * _BUDGET_SHARE))


def require_room(needed: float, what: str, cure: str) -> None:
    if needed > TOTAL_BYTES * _ARRAY_SHARE:
        raise ValueError(
            f"{what} is too large for memory: it needs {needed / 2**30:,.1f} GiB, and the limit is half of "
            f"the {TOTAL_BYTES / 2**30:.1f} GiB here. {cure}"
        )
