"""What every Gram offers."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from widemargin.gram.row_source import Checker
from widemargin.gram.square import PADDING, Square, Workspace, filled_square, mirror_band, unaliased
from widemargin.runtime.arrays import FLOAT64, Array, Matrix, inner, round_up
from widemargin.runtime.threads import checkpoint, parallel_map

_BLOCK_SIDE = 1024  # a block of 8 MiB is large enough for a function's or NumPy's own overhead not to show
_WIDEST_BAND = 512  # columns of a square that are filled at once, as their panel stays in the cache
_BANDS = 10  # the diagonal blocks are computed whole, which then wastes a tenth
_BAND_SECONDS = 1e-3  # of the longest band: ten times a call's overhead


Filler: TypeAlias = Callable[[Array, Array], object]  # writes some rows' values into a matrix: see `Gram.filler`


class Product(NamedTuple):
    values: Array
    errors: Array  # at most how far each value is from the true one
    computed: int  # the kernel values that it took


class Check(NamedTuple):
    """What compiled code needs to bound a float64 sum of float32 values, and to compute it again in float64."""

    bins: Array  # these two have an entry for each of some rows
    positions: Array  # in the checker's source
    rates: Array  # by bin, as in `error_table.ErrorTable`
    remainders: Array
    checker: Checker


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
    lane_multiple: int = PADDING  # see `filler`
    can_check = False

    @property
    def portable_seconds(self) -> float:
        """The same whatever the vector width, so that a problem takes one route on every machine."""
        return self.seconds_per_value

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def block(self, rows: Array, columns: Array) -> Array: ...

    def filler(self, columns: Array) -> Filler:
        """Return a function that writes ``K[rows][:, columns]`` into the top left of a C-ordered matrix.

        The matrix must have room for a whole `lane_multiple` of columns. The spare ones may be overwritten.
        """

        def fill(rows: Array, out: Array) -> None:
            out[: len(rows), : len(columns)] = self.block(rows, columns)

        return fill

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        """Return ``K[rows][:, columns] @ weights`` in float64, without holding that block."""
        return by_blocks(lambda down, across: self.block(rows[down], columns[across]), len(rows), weights)

    def error_bound(self, rows: Array, columns: Array, weights: Array, sizes: Array | None = None) -> Array:
        """At most how far each entry of a `matvec` with a vector is from the true one, however it is summed.

        The bound may be far smaller given ``sizes``, which is the same product with the weights' magnitudes.
        """
        if self.dtype != FLOAT64:
            return np.full(len(rows), np.inf)  # nothing is known of this arithmetic
        roots = self._root_sensitivity
        return roots[rows] * (np.finfo(FLOAT64).eps * (len(columns) + 1) * inner(np.abs(weights), roots[columns]))

    @functools.cached_property
    def _root_sensitivity(self) -> Array:
        return np.sqrt(self.sensitivity())

    def check(self, rows: Array) -> Check:
        """For sums between these rows. Only a float32 Gram that `can_check` has one."""
        raise NotImplementedError

    def product(self, rows: Array, columns: Array, weights: Array) -> Product:
        """A `matvec` with a vector, and a worst-case bound on each entry's error."""
        values = self.matvec(rows, columns, weights)
        return Product(values, self.error_bound(rows, columns, weights), len(rows) * len(columns))

    def bounded_against(self, rows: Array, Z: Matrix, weights: Array) -> tuple[Array, Array]:
        """The values and the errors of `against`."""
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
        """The same with every row in place."""
        values = workspace.matrix(len(rows), self.width_for(len(rows)), self.dtype)
        self.fill_square(rows, values)
        return filled_square(values)

    def width_for(self, columns: int) -> int:
        """The width of a matrix that a `filler` can write so many columns into."""
        return unaliased(round_up(columns, self.lane_multiple))

    def fill_square(self, rows: Array, values: Array) -> None:
        """Write ``K[rows][:, rows]``, and zeros beside it. Blocks above the diagonal are mirrored, not computed."""
        band = self._band(len(rows))

        def fill_band(left: int) -> None:
            right = min(left + band, len(rows))
            values[left:, left:right] = self.block(rows[left:], rows[left:right])
            mirror_band(values, left, right)

        if len(rows) <= band:
            self.filler(rows)(rows, values)
        else:
            parallel_map(fill_band, range(0, len(rows), band))
        values[:, len(rows) :] = 0

    def _band(self, rows: int) -> int:
        """Narrow bands waste less on the diagonal and share out better, but each has its overhead."""
        worth_a_call = _BAND_SECONDS / (max(rows, 1) * self.seconds_per_value)
        wanted = max(rows / _BANDS, worth_a_call)
        return round_up(math.ceil(min(wanted, _WIDEST_BAND)), self.lane_multiple)

    def values_to_fill(self, rows: int) -> int:
        """How many kernel values `fill_square` computes."""
        band = self._band(rows)
        return sum((rows - left) * min(band, rows - left) for left in range(0, rows, band))

    def can_move_square(self, capacity: int) -> bool:
        """Whether there is a `movable_square`, and its rows are fast to compute one at a time."""
        return False

    def movable_square(self, capacity: int, workspace: Workspace) -> Square:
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
    """Some rows of another Gram."""

    def __init__(self, whole: Gram, rows: Array) -> None:
        self._whole = whole
        self._rows = rows
        self.size = len(rows)
        self.dtype = whole.dtype
        self.seconds_per_value = whole.seconds_per_value
        self.lane_multiple = whole.lane_multiple
        self.can_check = whole.can_check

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

    def filler(self, columns: Array) -> Filler:
        fill = self._whole.filler(self._rows[columns])
        return lambda rows, out: fill(self._rows[rows], out)

    def error_bound(self, rows: Array, columns: Array, weights: Array, sizes: Array | None = None) -> Array:
        return self._whole.error_bound(self._rows[rows], self._rows[columns], weights, sizes)

    def check(self, rows: Array) -> Check:
        return self._whole.check(self._rows[rows])

    def product(self, rows: Array, columns: Array, weights: Array) -> Product:
        return self._whole.product(self._rows[rows], self._rows[columns], weights)

    def square(self, rows: Array, workspace: Workspace) -> Square:
        return self._whole.square(self._rows[rows], workspace)

    def filled(self, rows: Array, workspace: Workspace) -> Square:
        return self._whole.filled(self._rows[rows], workspace)

    def rough(self) -> Gram:
        rough = self._whole.rough()
        return self if rough is self._whole else Subset(rough, self._rows)
