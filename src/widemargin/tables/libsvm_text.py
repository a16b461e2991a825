"""LIBSVM's text format for data: a target, then ``index:value`` for each feature that is not zero."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import canonical
from widemargin.tables.source import Source
from widemargin.tables.wording import MOST_QUOTED_CHARACTERS

_PARSING_ERRORS = (ValueError, OverflowError)  # an index beyond 32 bits overflows


def parse(lines: list[str], *, several_targets: bool = False) -> tuple[Matrix, Array]:
    """Return the rows, with feature ``i`` in column ``i``, and their targets."""
    text = "\n".join(line.rstrip("\r\n") for line in lines)
    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, multilabel=several_targets)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a value is NaN or infinite")
    return canonical(sp.csr_array(X)), y


def read_libsvm(source: Source, batch: int | None = None) -> Iterator[tuple[Matrix, Array]]:
    """Yield what `parse` makes of a file: ``batch`` lines at a time, or all at once."""
    stream = source.lines()
    lines_done = 0
    has_rows = False
    while lines := list(itertools.islice(stream, batch)):
        try:
            X, y = parse(lines)
        except _PARSING_ERRORS:
            at, cause = _first_fault(lines)
            raise ValueError(
                f"{source.name}, line {lines_done + at + 1}: {cause.rstrip('.')}. Expected 'target index:value ...' "
                f"with rising indices, but found {lines[at].strip()[:MOST_QUOTED_CHARACTERS]!r}."
            ) from None
        lines_done += len(lines)
        if len(y):
            has_rows = True
            yield X, y
    if not has_rows:
        raise ValueError(f"{source.name} has no rows.")


def _first_fault(lines: list[str]) -> tuple[int, str]:
    """The first bad line's position and error. The parser does not say where it failed, so bisect."""
    start = 0
    stop = len(lines)
    while start < stop:
        middle = (start + stop + 1) // 2
        try:
            parse(lines[start:middle])
        except _PARSING_ERRORS as error:
            stop = middle
            if stop - start == 1:
                return start, str(error)
        else:
            start = middle
    return 0, "it cannot be read"
