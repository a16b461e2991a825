"""From a schema's matrix to features: the step that a cross-validation fits again on each fold."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.runtime.arrays import Array
from widemargin.runtime.memory import require_room


class TablePreprocessor(TransformerMixin, BaseEstimator):
    """Imputes and standardises the numbers, and then gives each category a column of zeros and ones.

    ``levels`` is each column's count of categories, or 0 for numbers. An unseen category is all zeros.
    """

    def __init__(self, levels: list[int], scale: bool = True) -> None:
        self.levels, self.scale = levels, scale

    def fit(self, X: Array, y: Any = None) -> Self:
        numbers = X[:, np.equal(self.levels, 0)]
        self.medians_ = np.array([np.median(c[~np.isnan(c)]) if not np.isnan(c).all() else 0.0 for c in numbers.T])
        numbers = np.where(np.isnan(numbers), self.medians_, numbers)
        size = np.abs(numbers).max(axis=0, initial=0).clip(min=1e-300)  # squares of large values would overflow
        spread, varies = (numbers / size).std(axis=0) * size, numbers.min(axis=0) < numbers.max(axis=0)
        self.means_ = (numbers / size).mean(axis=0) * size * self.scale
        self.scales_ = np.where(varies & self.scale, spread, 1.0)
        return self

    def transform(self, X: Array) -> Array:
        levels, count = np.array(self.levels), len(self.medians_)
        require_room(16.0 * len(X) * (count + levels.sum()), "The encoded table", "Leave out columns with --ignore.")
        out, numbers = np.zeros((len(X), count + levels.sum())), X[:, levels == 0]
        out[:, :count] = (np.where(np.isnan(numbers), self.medians_, numbers) - self.means_) / self.scales_
        for column in np.flatnonzero(levels):
            rows = np.flatnonzero(X[:, column] >= 0)
            out[rows, count + levels[:column].sum() + X[rows, column].astype(np.int64)] = 1
        return out


class SparsePreprocessor(TransformerMixin, BaseEstimator):
    """Divides each column by its largest size, which keeps zeros. Columns that training never saw stay as they are."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.scales_ = abs(X).max(axis=0).toarray().ravel()
        self.scales_[self.scales_ == 0] = 1
        return self

    def transform(self, X: Any) -> Any:
        scales = np.append(self.scales_, 1.0)[X.indices.clip(max=len(self.scales_))]
        return sp.csr_array((X.data / scales, X.indices, X.indptr), shape=X.shape)
