"""Weight vectors in the space of the features, in memory that follows the features in use."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from widemargin.models.checks import Immutable, is_count, require, require_array
from widemargin.runtime.arrays import FLOAT32, Array, Matrix
from widemargin.runtime.matrices import MOST_FEATURES, in_columns, row_bands, used_columns, with_width

_ALWAYS_WHOLE = 1 << 20  # columns: a vector of so few is not worth the renumbering
_LARGEST_DENSE = 1 << 25  # entries of sparse weights that are made dense to predict, which is several times faster


def without_empty_columns(X: Matrix) -> tuple[Matrix, Array | None]:
    """For sparse rows with more columns than entries: the rows in the columns that they use, and which those are."""
    if not sp.issparse(X) or X.shape[1] <= max(_ALWAYS_WHOLE, X.size):
        return X, None
    columns = np.union1d(used_columns(X), [0])  # never none
    return in_columns(X, columns), columns


@dataclass(frozen=True, eq=False)
class Planes(Immutable):
    """``weights[plane, i]`` belongs to feature ``columns[i]``, and the other features weigh nothing."""

    weights: Matrix
    width: int
    columns: Array | None = None  # rising; None means all

    def _check(self) -> None:
        require(is_count(self.width) and 0 < self.width <= MOST_FEATURES, "the number of features is out of range")
        if self.columns is not None:
            require_array("planes' columns", self.columns, np.int64, (None,))
            require((np.diff(self.columns, prepend=-1, append=self.width) > 0).all(), "the planes' columns are unsound")
        count = self.width if self.columns is None else len(self.columns)
        require_array("planes", self.weights, np.float64, (None, count), may_be_sparse=True)

    @classmethod
    def of(cls, matrix: Matrix) -> Planes:
        weights, columns = without_empty_columns(matrix)
        return cls(weights, matrix.shape[1], columns)

    def __len__(self) -> int:
        return int(self.weights.shape[0])

    @functools.cached_property
    def _transposed(self) -> Matrix:
        if not sp.issparse(self.weights):
            return np.ascontiguousarray(self.weights.T)
        is_modest = np.prod(self.weights.shape) <= _LARGEST_DENSE
        return self.weights.T.toarray(order="C") if is_modest else self.weights.T.tocsr()

    def times(self, X: Matrix) -> Array:
        """``[row, plane]``: the dot products with these rows."""
        if X.dtype == FLOAT32 and len(parts := row_bands(X)) > 1:  # the product would make a float64 copy of them all
            return np.concatenate([self._times(X[part]) for part in parts])
        return self._times(X)

    def _times(self, X: Matrix) -> Array:
        if self.columns is not None:
            X = in_columns(X, self.columns) if sp.issparse(X) else X[:, self.columns]
        products = X @ self._transposed
        return products.toarray() if sp.issparse(products) else products

    def sparse(self) -> Matrix:
        """``[plane, feature]`` as CSR."""
        own = sp.csr_array(self.weights)
        if self.columns is None:
            return own
        return sp.csr_array((own.data, self.columns[own.indices].astype(np.int32), own.indptr), (len(self), self.width))

    def dense(self) -> Array:
        return self.weights if self.columns is None and not sp.issparse(self.weights) else self.sparse().toarray()

    def in_columns(self, columns: Array | None) -> Array:
        """``[plane, column]`` for those features, or for all."""
        return self.dense() if columns is None else in_columns(self.sparse(), columns).toarray()

    def widened(self, width: int) -> Planes:
        if self.columns is None and sp.issparse(self.weights):
            return Planes.of(with_width(self.weights, width))
        return Planes(self.weights, width, np.arange(self.width) if self.columns is None else self.columns)
