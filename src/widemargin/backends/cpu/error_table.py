"""The worst-case error of a weighted sum of float32 kernel values.

A value's error depends on the lengths of its two rows. So rows are sorted into *bins* of similar length, and the
formula is analysed once for each pair of bins.
"""

from __future__ import annotations

import numpy as np

from widemargin.backends.enclosure import Lengths, Precision, enclose
from widemargin.backends.formula import CHI_SQUARED, MANHATTAN, Formula
from widemargin.runtime.arrays import FLOAT32, Array

_BINS_PER_DOUBLING = 5  # a bin's bound is then about a sixth above what its rows need
_MOST_BINS = 64  # the formula is analysed for each pair of bins, so the work grows with the square
_REACH = 4  # the bins run from this many times shorter than the median row to as many longer than the longest
_TYPICAL = 0.8  # the share of rows whose relative error `rates` covers; the longer ones go into `remainders`
_LARGEST_RATE = 0.01  # a rate multiplies the computed sum, not the true one, so it must be far below 1
_NORM_SLACK = 1e-6  # the norms that choose a bin are rounded too
# Covers the products of errors, which the analysis drops, and the error of the float64 sum that decides a label.
_SAFETY = 1.02
_UNKNOWN = 1e290  # in place of infinity, which would turn a weight of zero into NaN


class ErrorTable:
    """For a row of bin ``r``, the error of ``sum(weights * values)`` is at most either of

    - ``errors[r] @ totals``, where ``totals`` sums ``|weights|`` by bin;
    - ``rates[r] * sum(|weights| * values) + remainders[r] @ totals``, which is far less where values decay.

    If the values are summed in float64, the smaller ``float64_rates`` serve. One side of each value must be a row that
    the table was built from.
    """

    def __init__(self, formula: Formula, norms: Array, terms: int, width: int, additions: int) -> None:
        """``terms`` is the longest float32 sum over features, and ``additions`` the longest one of values."""
        self._by_magnitudes = bool({MANHATTAN, CHI_SQUARED} & set(formula.primitives))
        lengths = np.sort(self._lengths(norms))
        shortest = (lengths[len(lengths) // 2] or lengths[-1] or 1.0) / _REACH
        longest = (lengths[-1] or 1.0) * _REACH
        count = min(_MOST_BINS, 2 + int(_BINS_PER_DOUBLING * np.log2(longest / shortest)))
        self._edges = shortest * (longest / shortest) ** (np.arange(count) / (count - 1))

        rows = self._ranges()
        values = enclose(formula, Lengths(*(end[:, None] for end in rows)), Lengths(*rows), terms, width, FLOAT32)
        precision = Precision.of(FLOAT32)
        summing = (additions + 2) * precision.roundoff  # with the rounding of a weight, and of its product
        shape = count + 1, count + 1
        with np.errstate(all="ignore"):
            relative = np.broadcast_to(values.relative + summing, shape)
            typical = np.searchsorted(self._edges, lengths[int(_TYPICAL * len(lengths))])
            is_positive = np.broadcast_to(values.low >= 0, shape)[:, :-1].all(axis=1)
            rates = np.where(is_positive & (relative[:, typical] < _LARGEST_RATE), relative[:, typical], 0.0)
            self.rates = _SAFETY * rates / (1 - rates)
            self.float64_rates = _SAFETY * np.maximum(rates - summing, 0.0) / (1 - rates)
            self.errors = _bounds(values.absolute + relative * values.size)
            excess = np.maximum(relative - rates[:, None], precision.roundoff)
            self.remainders = _bounds(values.absolute + excess * values.size)
        self._underflow = precision.smallest

    def _lengths(self, norms: Array) -> Array:
        return norms[:, 1].astype(np.float64) if self._by_magnitudes else np.sqrt(norms[:, 0], dtype=np.float64)

    def _ranges(self) -> tuple[Array, Array, Array]:
        """Each bin's `Lengths`. A sum of magnitudes says only that the Euclidean length is no greater."""
        slack = 1 + _NORM_SLACK
        high = np.append(self._edges, np.inf) * slack
        low = np.zeros(len(high)) if self._by_magnitudes else np.append(0.0, self._edges) / slack
        return low, high, high

    def bins(self, norms: Array) -> Array:
        """The bin of each row, from its `Rows.norms`. The last bin has no upper end, and no bound."""
        return np.searchsorted(self._edges, self._lengths(norms))

    def by_bin(self, table: Array, bins: Array, weights: Array) -> Array:
        """``table @ totals``, for ``errors`` or ``remainders``, and ``weights[..., row]`` on rows of these ``bins``."""
        # A weight that underflows is off by the smallest float32, and so is a product.
        sizes = np.abs(weights) + self._underflow / Precision.of(FLOAT32).roundoff
        totals: Array
        if weights.ndim == 1:
            totals = np.bincount(bins, sizes, len(self.rates))
        else:
            totals = (sizes @ np.eye(len(self.rates))[bins]).T
        with np.errstate(over="ignore"):
            return table @ totals + len(bins) * self._underflow


def _bounds(errors: Array) -> Array:
    return np.fmin(_SAFETY * errors, _UNKNOWN)
