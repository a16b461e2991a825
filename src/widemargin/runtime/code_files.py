"""Compiled code on disk, in files that are never served stale or damaged."""

import functools
import hashlib
import os
import secrets
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]

# These layers compile nothing, and compiled code cannot import from them.
UNCOMPILED_FOLDERS = ("cli", "report", "plot", "search", "formats", "columns", "tables", "estimators")


def short_hash(text: str) -> str:
    """Long enough that two texts never meet, and short enough for a file name."""
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _hash_sources() -> bytes:
    """Hash all that compiled code can depend on. Numba's own stamp misses an edit to a helper in another file."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        if path.relative_to(_PACKAGE).parts[0] not in UNCOMPILED_FOLDERS:
            digest.update(path.read_bytes())
    if not Path(__file__).with_suffix(".py").is_file():  # a frozen program, an archive or bytecode alone
        holder = next((path for path in Path(__file__).parents if path.is_file()), Path(sys.executable))
        for path in (holder, *sorted(_PACKAGE.rglob("*.pyc"))):
            digest.update(repr((path.stat().st_size, path.stat().st_mtime_ns)).encode())
    return digest.digest()


_SOURCE_STAMP = _hash_sources()  # taken on import, so that it describes the code that is running

failed_writes: list[str] = []  # a fit goes on regardless, but `widemargin compile` must say so


class Folders(NamedTuple):
    readable: tuple[Path, ...]
    writable: Path | None


def _user_cache() -> str:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA", "")
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Caches")
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@functools.cache
def folders() -> Folders:
    """Code is written to the first folder that allows it, and read from that and the read-only ones before it."""
    own = Path("widemargin", _SOURCE_STAMP.hex()[:16])  # other releases may use the same shared folder
    candidates = []
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        candidates.append(Path(chosen).absolute() / own)
    candidates.append(_PACKAGE / "__pycache__" / "compiled")
    if os.path.isabs(_user_cache()):  # a user may have no home
        candidates.append(Path(_user_cache()) / own)
    for count, folder in enumerate(candidates, start=1):
        if _can_write(folder):
            return Folders(tuple(candidates[:count]), folder)
    return Folders(tuple(candidates), None)


def file_name(function: str, key: object) -> str:
    """Numba numbers its files, so two processes can swap signatures. These are named."""
    return f"{function}-{short_hash(repr(key))}.nbc"


def _seal(content: bytes) -> bytes:
    """A checksum that fails if the file is damaged, and also if any source has changed."""
    return hashlib.sha256(_SOURCE_STAMP + content).digest()


def read(name: str) -> bytes | None:
    """Return what was written, or None if it must be compiled again."""
    seal_size = hashlib.sha256().digest_size
    for folder in folders().readable:
        try:
            stored = (folder / name).read_bytes()
        except OSError:
            continue
        if stored[:seal_size] == _seal(stored[seal_size:]):
            return stored[seal_size:]
    return None


def write(name: str, content: bytes) -> None:
    folder = folders().writable
    if folder is None:
        return
    draft = folder / f"{name}.{secrets.token_hex(4)}.part"
    try:
        draft.write_bytes(_seal(content) + content)
        os.replace(draft, folder / name)
    except OSError as error:
        failed_writes.append(str(error))
    finally:
        draft.unlink(missing_ok=True)
