"""Lets processes that share a cache agree on who compiles what, so that none of them repeats another's work."""

import contextlib
import errno
import sys
import time
import zlib
from collections.abc import Iterator

from widemargin.runtime import code_files

ARE_POSSIBLE = sys.platform != "win32"

_POLL_SECONDS = 0.02  # short beside any compilation
_PATIENCE_SECONDS = 30.0  # several times the longest compilation: after that, the holder must have been suspended


class TakenError(BaseException):
    """Another process is compiling this function. It is no `Exception`, which a search would catch."""


def _is_taken(descriptor: int, name: str) -> bool:
    """Try to lock one byte that stands for ``name``. The system unlocks it if its holder dies, and forks hold none."""
    import fcntl

    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(name.encode()) >> 1)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EAGAIN)  # any other error means that there are no locks here
    return False


@contextlib.contextmanager
def claim(name: str, *, wait: bool) -> Iterator[None]:
    """Be the one process that works on the file ``name``. Where that cannot be arranged, just go ahead."""
    folder = code_files.folders().writable
    with contextlib.ExitStack() as stack:
        if ARE_POSSIBLE and folder is not None:
            with contextlib.suppress(OSError):
                locks = stack.enter_context((folder / "claims").open("ab"))
                give_up = time.monotonic() + _PATIENCE_SECONDS
                while _is_taken(locks.fileno(), name) and time.monotonic() < give_up:
                    if not wait:
                        raise TakenError(name)
                    time.sleep(_POLL_SECONDS)
        yield
