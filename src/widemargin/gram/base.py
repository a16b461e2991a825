"""What every Gram offers."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from widemargin.gram.square import WIDTH_MULTIPLE, Square, Workspace, filled_square, mirror_band
from widemargin.runtime.arrays import FLOAT64, Array, Matrix, inner, round_up
from widemargin.runtime.threads import checkpoint, parallel_map

_BLOCK_SIDE = 1024  # a block of 8 MiB is large enough for a function's or NumPy's own overhead not to show
_BAND = 512  # columns of a square that are filled at once, as their panel stays in the cache


def by_blocks(block: Callable[[slice, slice], Array], height: int, weights: Array) -> Array:
    """The product with ``weights`` of a matrix that is given a block at a time."""
    out = np.zeros((height, *weights.shape[1:]))
    for top in range(0, height, _BLOCK_SIDE):
        for left in range(0, len(weights), _BLOCK_SIDE):
            checkpoint()
            down, across = slice(top, top + _BLOCK_SIDE), slice(left, left + _BLOCK_SIDE)
            out[down] += np.einsum("ij,j...->i...", block(down, across), weights[across])
    return out


class Gram(ABC):
    """The matrix ``K[i, j] = k(x_i, x_j)``. Rows and columns are named by int64 arrays, and may repeat."""

    size: int
    dtype: np.dtype = FLOAT64
    seconds_per_value: float  # modelled, for one thread of this machine

    @property
    def portable_seconds(self) -> float:
        """The same whatever the vector width, so that a problem takes one route on every machine."""
        return self.seconds_per_value

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def block(self, rows: Array, columns: Array) -> Array: ...

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        """Return ``K[rows][:, columns] @ weights`` in float64, without holding that block."""
        return by_blocks(lambda down, across: self.block(rows[down], columns[across]), len(rows), weights)

    def error_bound(self, rows: Array, columns: Array, weights: Array) -> Array:
        """At most how far each entry of a `matvec` with a vector is from the true one, however it is summed."""
        if self.dtype != FLOAT64:
            return np.full(len(rows), np.inf)  # nothing is known of this arithmetic
        roots = self._root_sensitivity
        return roots[rows] * (np.finfo(FLOAT64).eps * (len(columns) + 1) * inner(np.abs(weights), roots[columns]))

    @functools.cached_property
    def _root_sensitivity(self) -> Array:
        return np.sqrt(self.sensitivity())

    def bounded_matvec(self, rows: Array, columns: Array, weights: Array) -> tuple[Array, Array]:
        """A `matvec` with a vector, and a worst-case bound on each entry's error."""
        return self.matvec(rows, columns, weights), self.error_bound(rows, columns, weights)

    def bounded_against(self, rows: Array, Z: Matrix, weights: Array) -> tuple[Array, Array]:
        """The same for `against`."""
        return self.against(rows, Z, weights), np.full(len(rows), np.inf)

    def against(self, rows: Array, Z: Matrix, weights: Array) -> Array:
        """A `matvec` with the rows of another matrix as the columns. Only a Gram that holds features can."""
        raise NotImplementedError

    def times(self, weights: Array) -> Array:
        """Return ``K @ weights``."""
        return self.matvec(np.arange(self.size), np.arange(self.size), weights)

    def square(self, rows: Array, workspace: Workspace) -> Square:
        """Return ``K[rows][:, rows]`` for compiled code, which may have to ask for each row."""
        return self.filled(rows, workspace)

    def filled(self, rows: Array, workspace: Workspace) -> Square:
        """The same with every row in place. Blocks below the diagonal are mirrored, not computed."""
        values = workspace.matrix(len(rows), round_up(len(rows), WIDTH_MULTIPLE), self.dtype)
        values[:, len(rows) :] = 0
        band = _BAND if len(rows) > 4 * _BAND else _BAND // 2  # few wide bands would not share out among threads

        def fill_band(left: int) -> None:
            right = min(left + band, len(rows))
            values[left:, left:right] = self.block(rows[left:], rows[left:right])
            mirror_band(values, left, right)

        parallel_map(fill_band, range(0, len(rows), band))
        return filled_square(values)

    def can_move_square(self, capacities: Array) -> Array:
        """Mark the capacities for which there is a `movable_square`."""
        return np.zeros(len(capacities), np.bool_)

    def movable_square(self, capacity: int) -> Square:
        """A square that compiled code can `retarget` to any rows, up to this many."""
        raise NotImplementedError

    def sensitivity(self) -> Array:
        """``s`` such that rounding puts ``K[i, j]`` off by about ``sqrt(s[i] * s[j])`` machine epsilons."""
        return np.abs(self.diagonal())

    def rough(self) -> Gram:
        """The same matrix in float32 if that is faster and sound, or else this one."""
        return self

    def subset(self, rows: Array) -> Gram:
        return Subset(self, rows)


class Subset(Gram):
    """Some rows of another Gram. ``rough`` stands in for their float32 form."""

    def __init__(self, whole: Gram, rows: Array, rough: Gram | None = None) -> None:
        self._whole = whole
        self._rows = rows
        self._rough = rough
        self.size = len(rows)
        self.dtype = whole.dtype
        self.seconds_per_value = whole.seconds_per_value

    @property
    def portable_seconds(self) -> float:
        return self._whole.portable_seconds

    def diagonal(self) -> Array:
        return self._whole.diagonal()[self._rows]

    def sensitivity(self) -> Array:
        return self._whole.sensitivity()[self._rows]

    def block(self, rows: Array, columns: Array) -> Array:
        return self._whole.block(self._rows[rows], self._rows[columns])

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        return self._whole.matvec(self._rows[rows], self._rows[columns], weights)

    def error_bound(self, rows: Array, columns: Array, weights: Array) -> Array:
        return self._whole.error_bound(self._rows[rows], self._rows[columns], weights)

    def bounded_matvec(self, rows: Array, columns: Array, weights: Array) -> tuple[Array, Array]:
        return self._whole.bounded_matvec(self._rows[rows], self._rows[columns], weights)

    def square(self, rows: Array, workspace: Workspace) -> Square:
        return self._whole.square(self._rows[rows], workspace)

    def filled(self, rows: Array, workspace: Workspace) -> Square:
        return self._whole.filled(self._rows[rows], workspace)

    def rough(self) -> Gram:
        if self._rough:
            return self._rough
        rough = self._whole.rough()
        return self if rough is self._whole else Subset(rough, self._rows)
