"""A weighted sum of kernel values against stored rows: the prediction of every kernel model."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from widemargin.compute.arrays import FLOAT32, FLOAT64, Array
from widemargin.compute.device import Device, DevicePairwise
from widemargin.compute.pairwise import Pairwise, lane_weights
from widemargin.compute.tiles import Panel
from widemargin.gram.binding import AnyKernel, require_no_device
from widemargin.gram.called import call_kernel
from widemargin.kernels.base import Kernel

_BLOCK_ENTRIES = 1 << 22
_DEVIATIONS = 16.0  # of rounding error: far beyond any that the tests or a fit's own checks have seen
_WORTH_SCREENING = 5e-4  # seconds


class Expansion:
    """Sums ``k(x, centres[j]) * weights[j, output]`` over each of the consecutive ``segments`` of centres.

    With a precomputed kernel, ``centres`` are the column numbers to read.
    """

    def __init__(self, kernel: AnyKernel, centres: Any, weights: Array, segments: tuple[int, ...] = ()) -> None:
        self.kernel, self.centres, self.weights = kernel, centres, weights
        self.segments = segments or (len(weights),)
        self._packed: dict[np.dtype, list[tuple[Panel, Array]]] = {}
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
            return self._multiply(self._pairwise.foreign_rows(X, rows, FLOAT64), len(rows), FLOAT64)
        if not len(self.weights):
            values = np.zeros((len(rows), 0))
        elif callable(self.kernel):
            shape = len(rows), len(self.weights)
            values = call_kernel(self.kernel, _safe_indexing(X, rows), self.centres, shape)
        else:
            values = X[np.ix_(rows, self.centres)]
        return np.stack([values[:, part] @ self.weights[part] for part in self._parts()], axis=1)

    def rough_sums(self, X: Any, rows: Array) -> tuple[Array, Array, Array]:
        """The same from float32 values, within ``by_row[row] * by_sum[segment, output]`` of the truth."""
        stream = self._pairwise.foreign_rows(X, rows, FLOAT32)
        by_row = np.sqrt(self._pairwise.self_values(stream)[1])
        return self._multiply(stream, len(rows), FLOAT32), by_row, self._error_by_sum

    @functools.cached_property
    def _error_by_sum(self) -> Array:
        terms = self.weights * np.sqrt(self._pairwise.sensitivity)[:, None]
        # Independent errors add in squares, and those that share a sign add in proportion to the sum.
        sizes = [_DEVIATIONS / 2 * np.linalg.norm(terms[p], axis=0) + abs(terms[p].sum(0)) for p in self._parts()]
        return np.finfo(FLOAT32).eps * np.array(sizes)

    def _parts(self) -> list[slice]:
        ends = np.cumsum(self.segments).tolist()
        return [slice(end - size, end) for end, size in zip(ends, self.segments, strict=True)]

    def _multiply(self, stream: Any, count: int, dtype: np.dtype) -> Array:
        if dtype not in self._packed:
            self._packed[dtype] = self._pack(dtype)
        rows, segments = np.arange(count), len(self.segments)
        parts = (self._pairwise.multiply(stream, rows, *packed, segments) for packed in self._packed[dtype])
        return functools.reduce(np.add, parts)

    def _pack(self, dtype: np.dtype) -> list[tuple[Panel, Array]]:
        packed, ends, capacity = [], np.cumsum((0, *self.segments)), self._pairwise.panel_capacity
        for first in range(0, len(self.weights), capacity):
            which = np.arange(first, min(first + capacity, len(self.weights)))
            segments = tuple(np.diff(ends.clip(first, first + capacity)).tolist())
            panel, lanes = self._pairwise.panel(which, dtype, segments)
            packed.append((panel, lane_weights(self.weights[which], panel, lanes)))
        return packed


class DeviceExpansion(Expansion):
    """The same sums on a GPU, always in float64."""

    def __init__(self, expansion: Expansion, device: Device) -> None:
        super().__init__(expansion.kernel, expansion.centres, expansion.weights, expansion.segments)
        self._values = DevicePairwise(self._pairwise, device)

    def is_worth_screening(self, rows: int) -> bool:
        return False

    def sums(self, X: Any, rows: Array) -> Array:
        values, queries = self._values, self._values.upload(X[rows])
        parts = [np.arange(part.start, part.stop) for part in self._parts()]
        return np.stack([values.multiply(queries, values.take(part), self.weights[part]) for part in parts], axis=1)
