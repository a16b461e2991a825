"""A GPU, reached through the array API, and a kernel's formula evaluated on it."""

from __future__ import annotations

import contextlib
import importlib.util
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils._array_api import _convert_to_numpy

from widemargin.backends.cpu.pairwise import Pairwise, require_non_negative
from widemargin.backends.formula import CHI_SQUARED, DOT, MANHATTAN, SQUARED_DISTANCE, evaluate
from widemargin.errors import import_extra
from widemargin.runtime.arrays import FLOAT64, Array, Matrix
from widemargin.runtime.memory import require_room
from widemargin.runtime.threads import checkpoint

_TILE_ENTRIES = 1 << 25
_TILE_WIDTH = 2048  # values summed in the working precision before the total moves to float64


def is_on_device(X: Any) -> bool:
    return (
        type(X) is not np.ndarray and hasattr(X, "__dlpack__") and "cpu" not in str(getattr(X, "device", "cpu")).lower()
    )


def _namespace(X: Any) -> Any:
    return import_extra("array_api_compat", "gpu").array_namespace(X)


def to_host(X: Any) -> Array:
    return np.asarray(_convert_to_numpy(X.detach() if hasattr(X, "detach") else X, _namespace(X)))


@dataclass(frozen=True)
class Device:
    xp: Any  # an array API namespace
    place: Any

    @classmethod
    def chosen(cls, name: str | None, X: Any) -> Device | None:
        """The GPU that a ``device`` parameter names or, failing that, the one that holds ``X`` if it has float64."""
        if name is None:
            holder = cls(_namespace(X), X.device) if is_on_device(X) else None
            return holder if holder is not None and holder.has_float64() else None
        kind, _, number = name.partition(":")
        if name != "cpu" and not (kind == "cuda" and (name == kind or number.isdecimal())):
            raise ValueError(f"device must be None, 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
        return None if name == "cpu" else cls._cuda(name, int(number or 0))

    @classmethod
    def _cuda(cls, name: str, number: int) -> Device:
        library = next((one for one in ("cupy", "torch") if importlib.util.find_spec(one)), None)
        if library is None:
            raise ValueError(
                f"device={name!r} needs a CUDA GPU with CuPy or PyTorch, and neither is installed. In your clone of "
                "widemargin, run: pip install '.[gpu]'. Or pass device='cpu'."
            )
        xp = import_extra(f"array_api_compat.{library}", "gpu")
        try:
            device = cls(
                xp, import_extra(library, "gpu").cuda.Device(number) if library == "cupy" else f"cuda:{number}"
            )
            device.put(np.zeros(1))
        except (RuntimeError, AssertionError) as error:  # PyTorch asserts that it was built for CUDA
            raise ValueError(f"device={name!r} names a CUDA GPU that {library} cannot use here: {error}") from error
        return device

    def has_float64(self) -> bool:
        """Whether arithmetic there keeps float64's digits. JAX drops them by default, and some GPUs have none."""
        probe = np.array([1 + 2.0**-40])
        try:
            with self.current():
                return bool(to_host(self.put(probe) - 1)[0] == 2.0**-40)
        except TypeError:  # as PyTorch raises on Apple's GPUs
            return False

    def current(self) -> Any:
        """CuPy computes on the thread's current GPU, wherever its operands are."""
        return self.place if self.xp.__name__.endswith("cupy") else contextlib.nullcontext()

    def put(self, values: Array) -> Any:
        return self.xp.asarray(np.array(values, order="C"), device=self.place)


class DeviceRows(NamedTuple):
    values: Any
    squares: Any


class DevicePairwise:
    """The values of a `Pairwise`, which has chosen the centre and how distances are taken, on a device."""

    def __init__(self, pairwise: Pairwise, device: Device, dtype: np.dtype = FLOAT64) -> None:
        self.pairwise, self.device, self.dtype, xp = pairwise, device, dtype, device.xp
        self._math = SimpleNamespace(exp=xp.exp, tanh=xp.tanh, sqrt=xp.sqrt, power=lambda base, power: base**power)
        self.rows = self.upload(pairwise.X[pairwise.chosen])

    def upload(self, X: Matrix) -> DeviceRows:
        if CHI_SQUARED in self.pairwise.formula.primitives:
            require_non_negative(X)
        if sp.issparse(X):
            require_room(16.0 * X.shape[0] * X.shape[1], "A dense copy of X for the GPU", "Use device='cpu'.")
            X = X.toarray()
        shift = self.pairwise.layout.shift
        values = (X - shift if len(shift) else X).astype(self.dtype, copy=False)
        return DeviceRows(self.device.put(values), self.device.put(np.einsum("ij,ij->i", values, values)))

    def take(self, which: Array) -> DeviceRows:
        with self.device.current():
            positions = self.device.put(which)
            return DeviceRows(*(self.device.xp.take(part, positions, axis=0) for part in self.rows))

    def _values(self, left: DeviceRows, right: DeviceRows) -> Any:
        xp, formula, sums = self.device.xp, self.pairwise.formula, {}
        by_feature = {MANHATTAN, CHI_SQUARED, *[SQUARED_DISTANCE] * self.pairwise.tiling.direct}
        if set(formula.primitives) - by_feature:
            sums[DOT] = left.values @ right.values.mT
        for name in formula.primitives:
            if name in by_feature:
                columns = range(left.values.shape[1])
                sums[name] = sum(_term(xp, name, left.values[:, j : j + 1], right.values[:, j]) for j in columns)
            elif name == SQUARED_DISTANCE:
                sums[name] = xp.abs(left.squares[:, None] + right.squares - 2 * sums[DOT])
        numbers = self.device.put(np.array(formula.numbers, self.dtype))
        values = evaluate(formula.shape, sums, numbers, self._math)
        return xp.broadcast_to(values, (left.values.shape[0], right.values.shape[0]))

    def block(self, left: DeviceRows, right: DeviceRows) -> Array:
        with self.device.current():
            return to_host(self._values(left, right)).copy()

    def multiply(self, left: DeviceRows, right: DeviceRows, weights: Array) -> Array:
        """Return ``values @ weights`` in float64, a tile at a time."""
        xp, height, width = self.device.xp, left.values.shape[0], right.values.shape[0]
        out, step = np.zeros((height, *weights.shape[1:])), _TILE_ENTRIES // max(1, min(width, _TILE_WIDTH))
        with self.device.current():
            factors = self.device.put(weights.astype(self.dtype))
            for down in _slices(height if width else 0, step):
                checkpoint()
                some = DeviceRows(left.values[down, :], left.squares[down])
                tiles = (
                    self._values(some, DeviceRows(right.values[across, :], right.squares[across]))
                    @ factors[across, ...]
                    for across in _slices(width, _TILE_WIDTH)
                )
                out[down] = to_host(sum(xp.astype(tile, xp.float64) for tile in tiles))
        return out


def _slices(count: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def _term(xp: Any, primitive: str, x: Any, z: Any) -> Any:
    """What one feature adds to a primitive."""
    if primitive == MANHATTAN:
        return xp.abs(x - z)
    squared = (x - z) ** 2
    return squared / xp.where(x + z > 0, x + z, xp.ones_like(squared)) if primitive == CHI_SQUARED else squared
