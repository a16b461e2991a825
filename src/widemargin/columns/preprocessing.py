"""From a file's numbers to features: the step that a cross-validation fits again on each fold."""

from __future__ import annotations

from typing import Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.memory import require_room

_BYTES_PER_FEATURE = 16.0  # a float64, and room for one working copy
_SMALLEST_DIVISOR = 1e-300  # keeps a column of zeros from dividing by zero


class TablePreprocessor(TransformerMixin, BaseEstimator):
    """Imputes and standardises the numbers, and then gives each category a column of zeros and ones.

    Parameters
    ----------
    levels : list of int
        Each column's count of categories, or 0 for numbers. An unseen category becomes all zeros.
    scale : bool, default=True
        Whether to standardise the numbers.

    Attributes
    ----------
    medians_, means_, scales_ : ndarray of shape (n_number_columns,)
        What replaces a missing number, what is then subtracted, and what the result is divided by.
    """

    def __init__(self, levels: list[int], scale: bool = True) -> None:
        self.levels = levels
        self.scale = scale

    def fit(self, X: Array, y: object = None) -> Self:
        numbers = X[:, np.equal(self.levels, 0)]
        self.medians_ = np.array([_median(column) for column in numbers.T])
        if self.scale:
            self.means_, self.scales_ = _means_and_deviations(self._imputed(numbers))
        else:
            self.means_ = np.zeros(numbers.shape[1])
            self.scales_ = np.ones(numbers.shape[1])
        return self

    def transform(self, X: Array) -> Array:
        levels = np.array(self.levels)
        number_count = len(self.medians_)
        width = number_count + levels.sum()
        require_room(_BYTES_PER_FEATURE * len(X) * width, "The encoded table", "Leave out columns with --ignore.")

        features = np.zeros((len(X), width))
        features[:, :number_count] = (self._imputed(X[:, levels == 0]) - self.means_) / self.scales_
        start = number_count
        for column in np.flatnonzero(levels):
            seen = np.flatnonzero(X[:, column] >= 0)
            codes = X[seen, column].astype(np.int64)
            features[seen, start + codes] = 1
            start += levels[column]
        return features

    def _imputed(self, numbers: Array) -> Array:
        return np.where(np.isnan(numbers), self.medians_, numbers)


class SparsePreprocessor(TransformerMixin, BaseEstimator):
    """Divides each column of CSR rows by its largest size, which keeps zeros. Unseen columns stay as they are.

    Hashed features can have hundreds of millions of columns, so nothing is kept for one that holds no value.

    Attributes
    ----------
    columns_ : ndarray of int64, of shape (n_seen_columns,)
        The columns that had an entry in training, in rising order.
    scales_ : ndarray of shape (n_seen_columns,)
        What each of them is divided by.
    """

    def fit(self, X: Matrix, y: object = None) -> Self:
        columns, which = np.unique(X.indices, return_inverse=True)
        largest = np.zeros(len(columns))
        np.maximum.at(largest, which, np.abs(X.data))
        self.columns_ = columns.astype(np.int64)
        self.scales_ = np.where(largest > 0, largest, 1.0)
        return self

    def transform(self, X: Matrix) -> Matrix:
        return sp.csr_array((X.data / self._scales_of(X.indices), X.indices, X.indptr), shape=X.shape)

    def scales_for(self, width: int) -> Array:
        """The divisor of each of the first ``width`` columns, as a dense vector."""
        scales = np.ones(width)
        is_inside = self.columns_ < width
        scales[self.columns_[is_inside]] = self.scales_[is_inside]
        return scales

    def _scales_of(self, columns: Array) -> Array:
        if not len(self.columns_):
            return np.ones(len(columns))
        nearest = np.searchsorted(self.columns_, columns).clip(max=len(self.columns_) - 1)
        was_seen = self.columns_[nearest] == columns
        return np.where(was_seen, self.scales_[nearest], 1.0)


Preprocessor: TypeAlias = TablePreprocessor | SparsePreprocessor


def _median(column: Array) -> float:
    present = column[~np.isnan(column)]
    return float(np.median(present)) if len(present) else 0.0


def _means_and_deviations(numbers: Array) -> tuple[Array, Array]:
    """Of each column. A constant one gets a deviation of 1, as its own is zero or rounding noise."""
    largest = np.abs(numbers).max(axis=0, initial=0).clip(min=_SMALLEST_DIVISOR)
    shrunk = numbers / largest  # squares of large values would overflow
    means = shrunk.mean(axis=0) * largest
    deviations = shrunk.std(axis=0) * largest
    varies = numbers.min(axis=0) < numbers.max(axis=0)
    return means, np.where(varies, deviations, 1.0)
