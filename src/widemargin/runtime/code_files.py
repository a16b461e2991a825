"""Compiled code on disk, in files that are never served stale or damaged."""

import hashlib
import os
import secrets
from pathlib import Path


def short_hash(text: str) -> str:
    """Long enough that two texts never meet, and short enough for a file name."""
    return hashlib.sha256(text.encode()).hexdigest()[:20]


class CodeFiles:
    """The files of one function. Numba numbers them, so two processes can swap signatures; these are named."""

    def __init__(self, name: str, variant: str, source_stamp: bytes) -> None:
        self._name = name
        self._variant = variant
        self._source_stamp = source_stamp

    def _path(self, folder: str, key: object) -> Path:
        return Path(folder) / f"{self._name}-{short_hash(repr((key, self._variant)))}.nbc"

    def _seal(self, content: bytes) -> bytes:
        """A checksum that fails if the file is damaged, and also if any source has changed."""
        return hashlib.sha256(self._source_stamp + content).digest()

    def read(self, folder: str, key: object) -> bytes | None:
        """Return what was written, or None if it must be compiled again."""
        try:
            stored = self._path(folder, key).read_bytes()
        except OSError:
            return None
        seal_size = hashlib.sha256().digest_size
        content = stored[seal_size:]
        return content if stored[:seal_size] == self._seal(content) else None

    def write(self, folder: str, key: object, content: bytes) -> None:
        path = self._path(folder, key)
        draft = path.with_suffix(f".{secrets.token_hex(4)}.part")
        try:
            draft.write_bytes(self._seal(content) + content)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
