"""Checks our own arithmetic: a sample of the kernel values behind a certificate, against plain NumPy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from widemargin.kernels.base import Kernel
from widemargin.kernels.reference import reference_values
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import in_float64, row_bands

_SAMPLE_ROWS = 12  # each is checked against every centre


def audit(
    kernel: Kernel,
    X: Matrix,
    centres: Matrix,
    values_of: Callable[[Array], Array],
    sums_of: Callable[[Array], Array],
    weights: Matrix,
) -> None:
    """Raise unless, on a sample of the rows of ``X``, our values and our sums of them are those of the formula.

    ``values_of(rows)`` should be ``kernel(X[rows], centres)``, and ``sums_of(rows)`` that times ``weights``.
    """
    sizes = np.concatenate([np.ravel(abs(in_float64(X[part])).sum(axis=1)) for part in row_bands(X)])
    largest = np.argmax(sizes)  # where rounding does most harm
    rows = np.unique(np.append(np.linspace(0, X.shape[0] - 1, _SAMPLE_ROWS).astype(np.int64), largest))
    for row, values, sums in zip(rows, values_of(rows), sums_of(rows), strict=True):
        with np.errstate(all="ignore"):
            expected, slack = reference_values(kernel, X[[row]], centres)
        _require_close(values, expected, slack, f"a value of {kernel!r} at row {row}")
        _require_close(sums, expected @ weights, slack @ abs(weights), f"a sum of {kernel!r} at row {row}")


def _require_close(found: Array, expected: Array, slack: Array, what: str) -> None:
    wrong = np.flatnonzero(~(np.abs(found - expected) <= slack))
    if len(wrong):
        raise RuntimeError(
            f"No certificate can be given: widemargin computed {found[wrong[0]]:.17g} for {what}, where the formula "
            f"gives {expected[wrong[0]]:.17g} in NumPy. This is a fault in widemargin: please report it."
        )
