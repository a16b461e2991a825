"""The Gram of a built-in kernel whose rows live on a GPU."""

from __future__ import annotations

import functools

from widemargin.backends.gpu.device import DevicePairwise
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import FLOAT32, Array


class DeviceGram(Gram):
    seconds_per_value = 5e-11  # not measured: it only steers how the solver sizes its rounds

    def __init__(self, values: DevicePairwise) -> None:
        self._values = values
        self.size = len(values.pairwise.chosen)
        self.dtype = values.dtype

    def diagonal(self) -> Array:
        return self._values.pairwise.diagonal

    def sensitivity(self) -> Array:
        return self._values.pairwise.sensitivity

    @functools.cached_property
    def _in_float32(self) -> Gram:
        return DeviceGram(DevicePairwise(self._values.pairwise, self._values.device, FLOAT32))

    def rough(self) -> Gram:
        return self._in_float32 if self._values.pairwise.allows_rough and self.dtype != FLOAT32 else self

    def block(self, rows: Array, columns: Array) -> Array:
        return self._values.block(self._values.take(rows), self._values.take(columns))

    def matvec(self, rows: Array, columns: Array, weights: Array) -> Array:
        return self._values.multiply(self._values.take(rows), self._values.take(columns), weights)
