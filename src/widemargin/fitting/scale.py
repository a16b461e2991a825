"""The kernel width that ``gamma="scale"`` stands for: ``1 / (n_features * X.var())``, with weights as repeats."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cluster.shards import Shards
from widemargin.backends.cpu.layout import dense_if_small
from widemargin.backends.cpu.packing import moments
from widemargin.runtime.arrays import Array, Matrix, frozen, inner
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices

_SECONDS_PER_ENTRY = 5e-10
_LARGEST_VARIANCE = 1e290  # this or its inverse, times the features' count, must stay within float64


class _Spread(NamedTuple):
    weight: float
    mean: float
    variance: float
    varies: bool  # which a variance that underflows would hide


@jit
def _row_moments(values: Array, starts: Array, stops: Array, centre: float, out: Array) -> None:
    for i in range(len(out)):
        out[i, 0], out[i, 1], out[i, 2] = moments(values, starts[i], stops[i], centre)


def _spread(X: Matrix, rows: Array, weights: Array) -> _Spread:
    X = dense_if_small(X)  # so that a small matrix gives the same bits in either form
    width = X.shape[1]
    if sp.issparse(X):
        values = X.data
        starts, stops = X.indptr[rows].astype(np.int64), X.indptr[rows + 1].astype(np.int64)
    else:
        values = X.reshape(-1)
        starts, stops = rows * width, (rows + 1) * width
    # Measuring from one of the values keeps a large offset from cancelling the variance away.
    centre = 0.0 if (stops - starts < width).any() else float(values[starts[0]])
    out = np.empty((len(rows), 3))

    def measure(part: slice) -> None:
        _row_moments(frozen(values), starts[part], stops[part], centre, out[part])

    in_slices(measure, len(rows), len(values) * _SECONDS_PER_ENTRY)
    total = float(weights.sum())
    shares = weights / total
    squares, magnitudes, mean = (inner(column, shares) / width for column in out.T)
    return _Spread(total, centre + mean, squares - mean * mean, magnitudes != 0)


def _gamma(width: int, variance: float, *, varies: bool) -> float:
    if not varies:
        return 1.0
    if not 1 / _LARGEST_VARIANCE < variance < _LARGEST_VARIANCE:
        raise ValueError(
            f"The dual coefficients or intercepts are not finite on these features: their variance "
            f"{'underflows' if variance < 1 else 'overflows'} float64. Scale them, for example with MaxAbsScaler."
        )
    return 1 / (width * variance)


def scaled_gamma(X: Matrix, rows: Array, weights: Array) -> float:
    spread = _spread(X, rows, weights)
    return _gamma(X.shape[1], spread.variance, varies=spread.varies)


def scaled_gamma_on_cluster(shards: Shards, rows: Array, weights: Array) -> float:
    totals, means, variances, varies = np.array([spread for _, spread in shards.map(_spread, rows, weights)]).T
    means -= means[0]
    apart = means - np.average(means, weights=totals)
    variance = float(np.average(variances + apart**2, weights=totals))
    return _gamma(shards.shape[1], variance, varies=bool(varies.any() or apart.any()))
