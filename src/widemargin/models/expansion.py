"""A weighted sum of kernel values against stored rows: the prediction of every kernel model."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

from widemargin.backends.cpu.pairwise import Pairwise, by_sign, lane_weights
from widemargin.backends.cpu.tiles import Panel, Rows
from widemargin.backends.gpu.device import Device, DevicePairwise
from widemargin.gram.binding import AnyKernel, require_no_device
from widemargin.gram.called import call_kernel
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array

_BLOCK_ENTRIES = 1 << 22
_WORTH_SCREENING = 5e-4  # seconds


class RoughSums(NamedTuple):
    """Sums of float32 values. Each is within ``rates[bin] * |sum| + floors[bin, segment, output]`` of the truth."""

    sums: Array  # [row, segment, output]
    bins: Array  # of each row
    rates: Array
    floors: Array


class _Packed(NamedTuple):
    segments: int
    panels: list[tuple[Panel, Array]]  # each with its lanes' weights


class Expansion:
    """Sums ``k(x, centres[j]) * weights[j, output]`` over each of the consecutive ``segments`` of centres.

    With a precomputed kernel, ``centres`` are the column numbers to read.
    """

    def __init__(self, kernel: AnyKernel, centres: Any, weights: Array, segments: tuple[int, ...] = ()) -> None:
        self.kernel, self.centres, self.weights = kernel, centres, weights
        self.segments = segments or (len(weights),)
        self._moved: tuple[Device, Expansion] | None = None

    def __reduce__(self) -> Any:
        """Leave out the packed panels, which suit only this machine's vector width."""
        return Expansion, (self.kernel, self.centres, self.weights, self.segments)

    def on(self, device: Device) -> Expansion:
        require_no_device(None if isinstance(self.kernel, Kernel) else device)
        if self._is_tiled and not (self._moved and self._moved[0] == device):
            self._moved = device, DeviceExpansion(self, device)
        return self._moved[1] if self._moved else self

    @functools.cached_property
    def _pairwise(self) -> Pairwise:
        assert isinstance(self.kernel, Kernel)
        return Pairwise(self.kernel.traced(), self.centres, np.arange(len(self.weights)))

    @property
    def _is_tiled(self) -> bool:
        return isinstance(self.kernel, Kernel) and len(self.weights) > 0

    @property
    def origin(self) -> Array | None:
        """What is subtracted from rows before their norms are taken, if anything."""
        shift = self._pairwise.layout.shift
        return shift if shift.any() else None

    @property
    def needs_direct_distances(self) -> bool:
        """Whether a squared distance taken from norms and a dot product would lose too many digits."""
        return self._pairwise.tiling.direct

    @property
    def batch_size(self) -> int:
        """How many rows to ask about at once, to keep the working memory modest."""
        width = self._pairwise.layout.head if self._is_tiled else len(self.weights)
        return max(64, _BLOCK_ENTRIES // max(width, len(self.segments) * self.weights.shape[1], 16))

    def is_worth_screening(self, rows: int) -> bool:
        if not (self._is_tiled and self._pairwise.allows_rough):
            return False
        return rows * len(self.weights) * self._pairwise.seconds_per_value(FLOAT64) > _WORTH_SCREENING

    def sums(self, X: Any, rows: Array) -> Array:
        """Return ``[row, segment, output]`` for ``X[rows]``, in float64."""
        if self._is_tiled:
            return self._multiply(self._pairwise.foreign_rows(X, rows, FLOAT64), self._packed)
        if not len(self.weights):
            values = np.zeros((len(rows), 0))
        elif callable(self.kernel):
            shape = len(rows), len(self.weights)
            values = call_kernel(self.kernel, _safe_indexing(X, rows), self.centres, shape)
        else:
            values = X[np.ix_(rows, self.centres)]
        return np.stack([values[:, part] @ self.weights[part] for part in _parts(self.segments)], axis=1)

    def values(self, X: Any, rows: Array) -> Array:
        """The kernel values between ``X[rows]`` and the centres, in the same layout as `sums` uses."""
        pairwise, capacity = self._pairwise, self._pairwise.panel_capacity
        stream, everyone = pairwise.foreign_rows(X, rows, FLOAT64), np.arange(len(self.weights))
        blocks = []
        for first in range(0, len(everyone), capacity):
            panel, lanes = pairwise.panel(everyone[first : first + capacity], FLOAT64)
            blocks.append(pairwise.store(stream, np.arange(len(rows)), panel)[:, lanes])
        return np.hstack(blocks)

    def rough_sums(self, X: Any, rows: Array) -> RoughSums:
        """The same from float32 values. A single segment comes back as two: its positive and its negative weights."""
        stream = self._pairwise.foreign_rows(X, rows, FLOAT32)
        packed, rates, floors = self._rough
        return RoughSums(self._multiply(stream, packed), self._pairwise.error_table.bins(stream.norms), rates, floors)

    @functools.cached_property
    def _rough(self) -> tuple[_Packed, Array, Array]:
        """The float32 panels, and the rates and floors of their errors."""
        order, segments = np.arange(len(self.weights)), self.segments
        if len(segments) == 1:
            order, segments = by_sign(self.weights[:, 0])
        table, bins = self._pairwise.error_table, self._pairwise.error_bins[order]
        parts = [(bins[part], self.weights[order[part]].T) for part in _parts(segments)]
        # Only where a sum's weights have one sign is its size the sum of its terms' sizes.
        has_one_sign = not any(((weights > 0).any(axis=1) & (weights < 0).any(axis=1)).any() for _, weights in parts)
        rates, rest = (table.rates, table.remainders) if has_one_sign else (np.zeros(len(table.rates)), table.errors)
        floors = np.stack([table.by_bin(rest, own, weights) for own, weights in parts], axis=1)
        return self._pack(order, segments, FLOAT32), rates, floors

    @functools.cached_property
    def _packed(self) -> _Packed:
        return self._pack(np.arange(len(self.weights)), self.segments, FLOAT64)

    def _multiply(self, stream: Rows, packed: _Packed) -> Array:
        rows = np.arange(len(stream.norms))
        parts = (self._pairwise.multiply(stream, rows, *panel, packed.segments) for panel in packed.panels)
        return functools.reduce(np.add, parts)

    def _pack(self, order: Array, segments: tuple[int, ...], dtype: np.dtype) -> _Packed:
        panels, ends, capacity = [], np.cumsum((0, *segments)), self._pairwise.panel_capacity
        for first in range(0, len(order), capacity):
            which = order[first : first + capacity]
            sizes = tuple(np.diff(ends.clip(first, first + capacity)).tolist())
            panel, lanes = self._pairwise.panel(which, dtype, sizes)
            panels.append((panel, lane_weights(self.weights[which], panel, lanes)))
        return _Packed(len(segments), panels)


def _parts(segments: tuple[int, ...]) -> list[slice]:
    ends = np.cumsum(segments).tolist()
    return [slice(end - size, end) for end, size in zip(ends, segments, strict=True)]


class DeviceExpansion(Expansion):
    """The same sums on a GPU, always in float64."""

    def __init__(self, expansion: Expansion, device: Device) -> None:
        super().__init__(expansion.kernel, expansion.centres, expansion.weights, expansion.segments)
        self._values = DevicePairwise(self._pairwise, device)

    def is_worth_screening(self, rows: int) -> bool:
        return False

    def sums(self, X: Any, rows: Array) -> Array:
        values, queries = self._values, self._values.upload(X[rows])
        parts = [np.arange(part.start, part.stop) for part in _parts(self.segments)]
        return np.stack([values.multiply(queries, values.take(part), self.weights[part]) for part in parts], axis=1)
