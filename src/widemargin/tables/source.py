"""A data file, or standard input, and the options that say how to read it."""

from __future__ import annotations

import bz2
import gzip
import itertools
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

LONGEST_LINE = 16 * 2**20  # so that a file without line ends is not read into memory whole
_LINES_TO_GUESS_FORMAT = 200  # enough to see past comments at the top

_DECOMPRESSORS: dict[str, Callable[..., IO]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "excel",
    ".xlsm": "excel",
    ".xls": "excel",
    ".ods": "excel",
}
_LIBSVM_LINE = re.compile(r"[^\s,;]+[ \t]+(qid|\d+):[^\s,;:]+([ \t]|$)")


@dataclass
class Reading:
    """The user's options for reading a file. None leaves a choice to the file's content."""

    format: str | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()

    @property
    def plain_encoding(self) -> str:
        """Without Python's suffix for skipping a byte order mark, which neither Arrow nor most users know."""
        return self.encoding.removesuffix("-sig")


@dataclass
class Source:
    """A file that can be read more than once, and is decompressed if its suffix says so."""

    path: Path
    name: str  # for messages
    reading: Reading = field(default_factory=Reading)
    notes: list[str] = field(default_factory=list)  # what was done that the user should hear of

    def binary(self) -> IO[bytes]:
        return self._opener(self.path, "rb")

    def lines(self) -> Iterator[str]:
        with self._opener(self.path, "rt", encoding=self.reading.encoding, newline="") as stream:
            while line := stream.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"{self.name} has a line longer than the limit of {LONGEST_LINE // 2**20} MiB.")
                yield line

    @property
    def format(self) -> str:
        """As the user said, or else as the file's name says, or else as its first lines look."""
        if self.reading.format:
            return self.reading.format
        suffixes = [suffix.lower() for suffix in self.path.suffixes if suffix.lower() not in _DECOMPRESSORS]
        if suffixes and suffixes[-1] in _FORMATS:
            return _FORMATS[suffixes[-1]]
        head = itertools.islice(self.lines(), _LINES_TO_GUESS_FORMAT)
        return "libsvm" if _is_mostly_libsvm(head) else "csv"

    @property
    def _opener(self) -> Callable[..., IO]:
        return _DECOMPRESSORS.get(self.path.suffix.lower(), open)


@contextmanager
def opened(file: str, reading: Reading) -> Iterator[Source]:
    """Yield a source, and explain any failure to decode or decompress it in the block. ``-`` is standard input."""
    name = "standard input" if file == "-" else file
    try:
        with _on_disk(file) as path:
            yield Source(path, name, reading)
    except UnicodeError as error:
        raise encoding_fault(name, reading) from error
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise ValueError(f"{name} is damaged, or is not compressed as its name says: {error}") from error


def encoding_fault(name: str, reading: Reading) -> ValueError:
    return ValueError(
        f"{name} is not {reading.plain_encoding} text. Name its encoding, for example with "
        "--encoding cp1252 or --encoding utf-16, or its kind with --format."
    )


@contextmanager
def _on_disk(file: str) -> Iterator[Path]:
    """A stream is copied to a temporary file, as guessing its layout and finding a fault's line take more passes."""
    if file != "-" and Path(file).is_file():
        yield Path(file)
        return
    with tempfile.TemporaryDirectory() as folder, _open_stream(file) as stream:
        copy = Path(folder, "input")
        with open(copy, "wb") as sink:
            shutil.copyfileobj(stream, sink)
        yield copy


def _open_stream(file: str) -> IO[bytes]:
    if file == "-":
        return sys.stdin.buffer
    return open(file, "rb")


def _is_mostly_libsvm(lines: Iterable[str]) -> bool:
    uncommented = [line.split("#")[0].strip() for line in lines]
    # A line of one field could be either: a row of zeros, or a table of one column.
    telling = [line for line in uncommented if len(line.split()) > 1 or re.search("[,;|]", line)]
    matching = [line for line in telling if _LIBSVM_LINE.match(line)]
    return len(matching) > len(telling) / 2
