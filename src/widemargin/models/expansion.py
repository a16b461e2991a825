"""A weighted sum of kernel values against stored rows, the *centres*: the prediction of every kernel model.

An expansion sums ``k(x, centres[j]) * weights[j, column]`` over each of the consecutive *segments* of centres.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu.pairwise import Pairwise, lane_weights, require_non_negative
from widemargin.backends.cpu.tiles import Panel, Rows
from widemargin.backends.formula import CHI_SQUARED
from widemargin.backends.gpu.device import Device, DevicePairwise
from widemargin.gram.binding import require_no_device
from widemargin.gram.called import KernelFunction, call_kernel
from widemargin.kernels.base import Kernel
from widemargin.kernels.reference import reference_values
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, Matrix
from widemargin.runtime.matrices import take_rows

_BATCH_ENTRIES = 1 << 22  # of a batch's rows, or of its sums: 32 MiB
_FEWEST_BATCH_ROWS = 64  # with fewer, Python's share of a batch shows
_OVERHEAD_ENTRIES = 16  # what a row costs beside its features
_FEWEST_REPACKING_ROWS = 512  # packing a centre costs about as much as its values against fifty rows


def segment_slices(segments: tuple[int, ...]) -> list[slice]:
    ends = np.cumsum(segments).tolist()
    return [slice(end - size, end) for end, size in zip(ends, segments, strict=True)]


def _weighed(values: Array, weights: Array, segments: tuple[int, ...]) -> Array:
    return np.stack([values[:, part] @ weights[part] for part in segment_slices(segments)], axis=1)


def plain_sums(
    kernel: Kernel, X: Matrix, centres: Matrix, weights: Array, segments: tuple[int, ...]
) -> tuple[Array, Array]:
    """`Expansion.sums` with no compiled code, and how far the tiles' may be from them: the slack that audits allow."""
    if CHI_SQUARED in kernel.traced().primitives:
        require_non_negative(X)
        require_non_negative(centres)
    by_row = [reference_values(kernel, X[row : row + 1], centres) for row in range(X.shape[0])]
    values, slack = np.stack(by_row, axis=1)
    return _weighed(values, weights, segments), _weighed(slack, np.abs(weights), segments)


class Expansion(ABC):
    def __init__(self, weights: Array, segments: tuple[int, ...]) -> None:
        self.weights = weights
        self.segments = segments

    @abstractmethod
    def sums(self, X: Matrix, rows: Array) -> Array:
        """Return ``[row, segment, column]`` for ``X[rows]``, in float64."""

    def on(self, device: Device) -> Expansion:
        require_no_device(device)
        return self

    def _entries_per_row(self) -> int:
        return len(self.weights)

    @functools.cached_property
    def _least_row_entries(self) -> int:
        return max(self._entries_per_row(), len(self.segments) * self.weights.shape[1], _OVERHEAD_ENTRIES)

    def batch_size(self, X: Matrix) -> int:
        """How many rows of ``X`` to ask about at once, to keep the working memory modest."""
        stored = X.size // max(X.shape[0], 1) if sp.issparse(X) else 0
        return max(_FEWEST_BATCH_ROWS, _BATCH_ENTRIES // max(self._least_row_entries, stored))

    def _weigh(self, values: Array) -> Array:
        return _weighed(values, self.weights, self.segments)


class EmptyExpansion(Expansion):
    def sums(self, X: Matrix, rows: Array) -> Array:
        return self._weigh(np.zeros((len(rows), 0)))

    def on(self, device: Device) -> Expansion:
        return self


class LookupExpansion(Expansion):
    """For a precomputed kernel: each row of ``X`` holds its values against all the training rows."""

    def __init__(self, columns: Array, weights: Array, segments: tuple[int, ...]) -> None:
        super().__init__(weights, segments)
        self._columns = columns

    def sums(self, X: Matrix, rows: Array) -> Array:
        return self._weigh(X[np.ix_(rows, self._columns)])


class CalledExpansion(Expansion):
    def __init__(self, function: KernelFunction, centres: Matrix, weights: Array, segments: tuple[int, ...]) -> None:
        super().__init__(weights, segments)
        self._function = function
        self._centres = centres

    def sums(self, X: Matrix, rows: Array) -> Array:
        shape = len(rows), len(self.weights)
        return self._weigh(call_kernel(self._function, take_rows(X, rows), self._centres, shape))


class Packed(NamedTuple):
    segments: int
    panels: Iterable[tuple[Panel, Array]]  # each with its lanes' weights


class TiledExpansion(Expansion):
    """For a kernel with a formula."""

    def __init__(self, kernel: Kernel, centres: Matrix, weights: Array, segments: tuple[int, ...]) -> None:
        super().__init__(weights, segments)
        self.pairwise = Pairwise(kernel.traced(), centres, np.arange(len(weights)))
        self._moved: tuple[Device, Expansion] | None = None

    def _entries_per_row(self) -> int:
        return self.pairwise.layout.head

    def on(self, device: Device) -> Expansion:
        if self._moved is None or self._moved[0] != device:
            self._moved = device, _DeviceExpansion(self, device)
        return self._moved[1]

    def sums(self, X: Matrix, rows: Array) -> Array:
        stream = self.pairwise.foreign_rows(X, rows, FLOAT64)
        if X.shape[0] >= _FEWEST_REPACKING_ROWS and self._is_dear_to_widen:
            one_at_a_time = self._panels(np.arange(len(self.weights)), self.segments, FLOAT64)
            return self.multiply(stream, Packed(len(self.segments), one_at_a_time))
        return self.multiply(stream, self._packed)

    @property
    def _is_dear_to_widen(self) -> bool:
        """Whether the centres are float32, and so many that `_packed` would be a large float64 copy of them."""
        return self.pairwise.X.dtype == FLOAT32 and len(self.weights) > self.pairwise.panel_capacity

    def values(self, X: Matrix, rows: Array) -> Array:
        """The kernel values between ``X[rows]`` and the centres, in the same layout as `sums` uses."""
        stream = self.pairwise.foreign_rows(X, rows, FLOAT64)
        blocks = []
        for which in self._panel_rows(np.arange(len(self.weights))):
            panel, lanes = self.pairwise.panel(which, FLOAT64)
            blocks.append(self.pairwise.store(stream, np.arange(len(rows)), panel)[:, lanes])
        return np.hstack(blocks)

    @functools.cached_property
    def _packed(self) -> Packed:
        return self.pack(np.arange(len(self.weights)), self.segments, FLOAT64)

    def _panel_rows(self, order: Array) -> list[Array]:
        capacity = self.pairwise.panel_capacity
        return [order[first : first + capacity] for first in range(0, len(order), capacity)]

    def pack(self, order: Array, segments: tuple[int, ...], dtype: np.dtype) -> Packed:
        """The centres in this order, and in segments of these sizes."""
        return Packed(len(segments), list(self._panels(order, segments, dtype)))

    def _panels(self, order: Array, segments: tuple[int, ...], dtype: np.dtype) -> Iterator[tuple[Panel, Array]]:
        borders = np.cumsum((0, *segments))
        first = 0
        for which in self._panel_rows(order):
            sizes = tuple(np.diff(borders.clip(first, first + len(which))).tolist())
            panel, lanes = self.pairwise.panel(which, dtype, sizes)
            yield panel, lane_weights(self.weights[which], panel, lanes)
            first += len(which)

    def multiply(self, stream: Rows, packed: Packed) -> Array:
        rows = np.arange(len(stream.norms))
        parts = (self.pairwise.multiply(stream, rows, *panel, packed.segments) for panel in packed.panels)
        return functools.reduce(np.add, parts)


class _DeviceExpansion(Expansion):
    """The same sums on a GPU, always in float64."""

    def __init__(self, expansion: TiledExpansion, device: Device) -> None:
        super().__init__(expansion.weights, expansion.segments)
        self._values = DevicePairwise(expansion.pairwise, device)

    def _entries_per_row(self) -> int:
        return self._values.pairwise.layout.head

    def sums(self, X: Matrix, rows: Array) -> Array:
        values = self._values
        queries = values.upload(X[rows])
        parts = [np.arange(part.start, part.stop) for part in segment_slices(self.segments)]
        return np.stack([values.multiply(queries, values.take(part), self.weights[part]) for part in parts], axis=1)
