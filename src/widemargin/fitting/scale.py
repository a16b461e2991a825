"""The kernel width that ``gamma="scale"`` stands for."""

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cluster.shards import Shards
from widemargin.backends.cpu.layout import SMALL_MATRIX
from widemargin.backends.cpu.packing import moments
from widemargin.runtime.arrays import Array, Matrix, frozen, inner
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices


@jit
def _row_moments(values: Array, starts: Array, stops: Array, centre: float, out: Array) -> None:
    for i in range(len(out)):
        out[i, 0], out[i, 1], out[i, 2] = moments(values, starts[i], stops[i], centre)


def _spread(X: Matrix, rows: Array, weights: Array) -> tuple[float, float, float, float]:
    """The total weight, and the entries' mean, variance, and mean distance from one of them."""
    X = X.toarray() if sp.issparse(X) and np.prod(X.shape) <= SMALL_MATRIX else X  # the same bits either way
    width, out = X.shape[1], np.empty((len(rows), 3))
    if sp.issparse(X):
        values, starts, stops = X.data, X.indptr[rows].astype(np.int64), X.indptr[rows + 1].astype(np.int64)
    else:
        values, starts, stops = X.reshape(-1), rows * width, (rows + 1) * width
    zeros = width - (stops - starts)
    # Measuring from one of the values keeps a large offset from cancelling the variance away.
    centre = 0.0 if zeros.any() else float(values[starts[0]])
    in_slices(
        lambda s: _row_moments(frozen(values), starts[s], stops[s], centre, out[s]),
        len(rows),
        len(values) * 5e-10,
    )
    squares, magnitudes, total = (inner(column, weights / weights.sum()) / width for column in out.T)
    return float(weights.sum()), centre + total, squares - total * total, magnitudes


def scaled_gamma(X: Matrix, rows: Array, weights: Array) -> float:
    """``1 / (n_features * X.var())`` over ``X[rows]``, where a weight counts as repeating its row."""
    if isinstance(X, Shards):
        totals, means, variances, sizes = np.array([part for _, part in X.map(_spread, rows, weights)]).T
        apart = means - means[0] - np.average(means - means[0], weights=totals)
        variance, magnitudes = float(np.average(variances + apart**2, weights=totals)), sizes.any() or apart.any()
    else:
        variance, magnitudes = _spread(X, rows, weights)[2:]
    if magnitudes and not 1e-290 < variance < 1e290:
        raise ValueError(
            f"The dual coefficients or intercepts are not finite on these features: their variance "
            f"{'underflows' if variance < 1 else 'overflows'} float64. Scale them, for example with MaxAbsScaler."
        )
    return 1 / (X.shape[1] * variance) if magnitudes else 1.0
