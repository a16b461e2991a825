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
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FORMATS = {".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "excel")
_FORMATS |= dict.fromkeys((".csv", ".tsv"), "csv")
_LIBSVM_LINE = re.compile(r"[^\s,;]+[ \t]+(qid|\d+):[^\s,;:]+([ \t]|$)")
LONGEST_LINE = 1 << 24


@dataclass
class Reading:
    """None leaves a choice to the file's content."""

    format: str | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()


@dataclass
class Source:
    path: Path
    name: str
    reading: Reading = field(default_factory=Reading)
    notes: list[str] = field(default_factory=list)  # what was done that the user should hear of

    def binary(self) -> IO[bytes]:
        return _OPENERS.get(self.path.suffix.lower(), open)(self.path, "rb")

    def lines(self) -> Iterator[str]:
        opener = _OPENERS.get(self.path.suffix.lower(), open)
        with opener(self.path, "rt", encoding=self.reading.encoding, newline="") as stream:
            while line := stream.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"{self.name} has a line longer than the limit of {LONGEST_LINE >> 20} MiB.")
                yield line

    @property
    def format(self) -> str:
        suffixes = [suffix.lower() for suffix in self.path.suffixes if suffix.lower() not in _OPENERS]
        if known := self.reading.format or _FORMATS.get("".join(suffixes[-1:])):
            return known
        lines = [line.split("#")[0].strip() for line in itertools.islice(self.lines(), 200)]
        rows = [line for line in lines if len(line.split()) > 1 or re.search("[,;|]", line)]
        return "libsvm" if 2 * sum(map(bool, map(_LIBSVM_LINE.match, rows))) > len(rows) else "csv"


@contextmanager
def opened(file: str, reading: Reading) -> Iterator[Source]:
    """``-`` is standard input. A stream is copied to a temporary file, as a fault's line takes a second pass."""
    name = "standard input" if file == "-" else file
    try:
        if file != "-" and Path(file).is_file():
            yield Source(Path(file), name, reading)
            return
        with tempfile.TemporaryDirectory() as folder, sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
            with open(copy := Path(folder, "input"), "wb") as sink:
                shutil.copyfileobj(stream, sink)
            yield Source(copy, name, reading)
    except UnicodeError as error:
        raise ValueError(
            f"{name} is not {reading.encoding.removesuffix('-sig')} text. Name its encoding, for example with "
            "--encoding cp1252 or --encoding utf-16, or its kind with --format."
        ) from error
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise ValueError(f"{name} is damaged, or is not compressed as its name says: {error}") from error
