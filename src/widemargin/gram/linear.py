"""The Gram of the linear kernel, whose products go through ``w`` and so need no kernel values."""

from __future__ import annotations

import functools

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu.pairwise import Pairwise, require_finite
from widemargin.backends.formula import Formula, Pair
from widemargin.gram.base import Gram
from widemargin.gram.design import Design
from widemargin.gram.square import Square, Workspace
from widemargin.gram.tiled import TiledGram
from widemargin.runtime.arrays import Array, Matrix

_SENSITIVITY = 3.0  # roundings of a row's squared length: its two factors, and the sum
_WORTH_COPYING = 4  # a product for under a quarter of the rows copies those, and skips the rest


class LinearGram(Gram):
    seconds_per_value = 2e-10  # as if there were values: a product is two passes over the rows

    def __init__(self, X: Matrix) -> None:
        self.design = Design.of(X)
        self.size = self.design.rows
        self._diagonal = require_finite(self.design.row_squares())

    @functools.cached_property
    def column_sizes(self) -> Array:
        """The root of each column's mean square."""
        return np.sqrt(self.design.squares_times(np.ones((self.size, 1)))[:, 0] / self.size)

    def scaled(self, scales: Array) -> LinearGram:
        """The Gram of the same rows with each column scaled."""
        X = self.design.X
        return LinearGram(X @ sp.diags_array(scales) if sp.issparse(X) else X * scales)

    def plane(self, coefficients: Array) -> Array:
        return self.design.transposed_times(coefficients[:, None])[:, 0]

    def scores_of(self, plane: Array) -> Array:
        return self.design.times(plane[:, None])[:, 0]

    def _tiles(self, rows: Array) -> Gram:
        return TiledGram(Pairwise(_formula(), self.design.X[rows], np.arange(len(rows))))

    def diagonal(self) -> Array:
        return self._diagonal

    def sensitivity(self) -> Array:
        return _SENSITIVITY * self._diagonal

    def block(self, rows: Array, columns: Array) -> Array:
        both = self._tiles(np.concatenate([rows, columns]))
        return both.block(np.arange(len(rows)), np.arange(len(rows), both.size))

    def square(self, rows: Array, workspace: Workspace) -> Square:
        return self._tiles(rows).square(np.arange(len(rows)), workspace)

    def filled(self, rows: Array, workspace: Workspace) -> Square:
        return self._tiles(rows).filled(np.arange(len(rows)), workspace)

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        spread = np.column_stack([np.bincount(columns, part, self.size) for part in np.atleast_2d(weights.T)])
        planes = np.ascontiguousarray(self.design.transposed_times(spread.astype(np.float64, copy=False)))
        is_few = _WORTH_COPYING * len(rows) < self.size
        scores = self.design.take(rows).times(planes) if is_few else self.design.times(planes)[rows]
        return scores.reshape(len(rows), *weights.shape[1:])

    def subset(self, rows: Array) -> Gram:
        return LinearGram(self.design.X[rows])


@functools.cache
def _formula() -> Formula:
    return Formula.of(Pair.dot)
