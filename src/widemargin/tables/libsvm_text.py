"""LIBSVM's text format for data: a target, then ``index:value`` for each feature that is not zero."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from widemargin.runtime.arrays import Array
from widemargin.runtime.matrices import canonical
from widemargin.tables.source import Source


def parse(lines: list[str], *, several_targets: bool = False) -> tuple[Any, Any]:
    text = "\n".join(line.rstrip("\r\n") for line in lines).encode()
    X, y = load_svmlight_file(io.BytesIO(text), zero_based=True, multilabel=several_targets)
    if not (np.isfinite(X.data).all() and np.isfinite(y).all()):
        raise ValueError("a value is NaN or infinite")
    return canonical(sp.csr_array(X)), y


def read_libsvm(source: Source, batch: int | None = None) -> Iterator[tuple[Any, Array]]:
    """Yield rows, with feature ``i`` in column ``i``, and their targets: ``batch`` lines at a time, or all."""
    stream, done, rows = source.lines(), 0, 0
    while lines := list(itertools.islice(stream, batch)):
        try:
            X, y = parse(lines)
        except (ValueError, OverflowError):
            at, cause = _first_fault(lines)
            raise ValueError(
                f"{source.name}, line {done + at + 1}: {cause.rstrip('.')}. Expected 'target index:value ...' with "
                f"rising indices, but found {lines[at].strip()[:60]!r}."
            ) from None
        done, rows = done + len(lines), rows + len(y)
        if len(y):
            yield X, y
    if not rows:
        raise ValueError(f"{source.name} has no rows.")


def _first_fault(lines: list[str]) -> tuple[int, str]:
    """The parser does not say where it failed, so halve the lines until one is left."""
    first, last = 0, len(lines)
    while first < last:
        middle = (first + last + 1) // 2
        try:
            parse(lines[first:middle])
            first = middle
        except (ValueError, OverflowError) as error:
            last = middle
            if last - first == 1:
                return first, str(error)
    return 0, "it cannot be read"
