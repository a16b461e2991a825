"""A GPU, reached through the array API, and a kernel's formula evaluated on it."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu.pairwise import Pairwise, require_non_negative
from widemargin.backends.formula import CHI_SQUARED, COSINE, DOT, MANHATTAN, SQUARED_DISTANCE, evaluate
from widemargin.backends.lengths import inverse_length, too_short
from widemargin.errors import import_extra
from widemargin.runtime.arrays import FLOAT64, Array, Matrix, UserData
from widemargin.runtime.matrices import minus
from widemargin.runtime.memory import require_room
from widemargin.runtime.threads import checkpoint

DeviceArray: TypeAlias = Any  # the array API standard defines no class that its libraries' arrays share

_TILE_ENTRIES = 1 << 25  # 256 MB of float64, so that a formula's few temporaries fit a small GPU
_TILE_WIDTH = 2048  # values summed in the working precision before the total moves to float64
_BELOW_FLOAT32 = 2.0**-40  # added to 1, it is kept by float64 and lost by float32


def is_on_device(X: UserData) -> bool:
    if type(X) is np.ndarray or not hasattr(X, "__dlpack__"):
        return False
    return "cpu" not in str(getattr(X, "device", "cpu")).lower()


def _compat() -> ModuleType:
    return import_extra("array_api_compat", "gpu")


def to_host(X: DeviceArray) -> Array:
    compat = _compat()
    if compat.is_torch_array(X):
        X = X.detach()  # a tensor that records gradients refuses to become an array
    if compat.is_torch_array(X) or compat.is_cupy_array(X):
        return np.asarray(compat.to_device(X, "cpu"))
    try:
        return np.from_dlpack(X, device="cpu")
    except (BufferError, RuntimeError, TypeError, ValueError):  # NumPy or the library predates DLPack's copies
        return np.asarray(X)


@dataclass(frozen=True)
class Device:
    xp: ModuleType  # an array API namespace
    place: object  # the device, as that library names it

    @classmethod
    def chosen(cls, name: str | None, X: UserData) -> Device | None:
        """The GPU that a ``device`` parameter names or, failing that, the one that holds ``X`` if it has float64."""
        if name is None:
            if not is_on_device(X):
                return None
            holder = cls(_compat().array_namespace(X), X.device)
            return holder if holder.has_float64() else None
        if name == "cpu":
            return None
        if name == "cuda":
            return cls._cuda(name, 0)
        kind, _, number = name.partition(":")
        if kind != "cuda" or not number.isdecimal():
            raise ValueError(f"device must be None, 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
        return cls._cuda(name, int(number))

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
            place = import_extra(library, "gpu").cuda.Device(number) if library == "cupy" else f"cuda:{number}"
            device = cls(xp, place)
            device.put(np.zeros(1))
        except (RuntimeError, AssertionError) as error:  # PyTorch asserts that it was built for CUDA
            raise ValueError(f"device={name!r} names a CUDA GPU that {library} cannot use here: {error}") from error
        return device

    def has_float64(self) -> bool:
        """Whether arithmetic there keeps float64's digits. JAX drops them by default, and some GPUs have none."""
        probe = np.array([1 + _BELOW_FLOAT32])
        try:
            with self.current():
                return bool(to_host(self.put(probe) - 1)[0] == _BELOW_FLOAT32)
        except TypeError:  # as PyTorch raises on Apple's GPUs
            return False

    def current(self) -> contextlib.AbstractContextManager[object]:
        """CuPy computes on the thread's current GPU, wherever its operands are."""
        if self.xp.__name__.endswith("cupy"):
            return cast("contextlib.AbstractContextManager[object]", self.place)
        return contextlib.nullcontext()

    def put(self, values: Array) -> DeviceArray:
        return self.xp.asarray(np.array(values, order="C"), device=self.place)


class DeviceRows(NamedTuple):
    values: DeviceArray
    squares: DeviceArray

    def part(self, rows: slice) -> DeviceRows:
        return DeviceRows(self.values[rows, :], self.squares[rows])


class DevicePairwise:
    """The values of a `Pairwise`, which has chosen the centre and how distances are taken, on a device."""

    def __init__(self, pairwise: Pairwise, device: Device, dtype: np.dtype = FLOAT64) -> None:
        self.pairwise = pairwise
        self.device = device
        self.dtype = dtype
        xp = device.xp
        self._math = SimpleNamespace(exp=xp.exp, tanh=xp.tanh, sqrt=xp.sqrt, power=lambda base, power: base**power)
        self.rows = self.upload(pairwise.X[pairwise.chosen])

    def upload(self, X: Matrix) -> DeviceRows:
        if CHI_SQUARED in self.pairwise.formula.primitives:
            require_non_negative(X)
        if sp.issparse(X):
            needed = 2.0 * FLOAT64.itemsize * X.shape[0] * X.shape[1]  # the copy, and another that is centred
            require_room(needed, "A dense copy of X for the GPU", "Use device='cpu'.")
            X = X.toarray()
        origin = self.pairwise.layout.origin
        if origin is not None:
            X = minus(X, origin)
        values = X.astype(self.dtype, copy=False)
        squares = np.einsum("ij,ij->i", values, values)
        if self.pairwise.layout.divides_by_lengths:
            squares[too_short(squares, X, np.arange(len(X)))] = np.inf
        return DeviceRows(self.device.put(values), self.device.put(squares))

    def take(self, which: Array) -> DeviceRows:
        with self.device.current():
            positions = self.device.put(which)
            return DeviceRows(*(self.device.xp.take(part, positions, axis=0) for part in self.rows))

    def _values(self, left: DeviceRows, right: DeviceRows) -> DeviceArray:
        xp = self.device.xp
        formula = self.pairwise.formula
        by_feature = {MANHATTAN, CHI_SQUARED}
        if self.pairwise.tiling.direct:
            by_feature.add(SQUARED_DISTANCE)
        sums = {}
        if set(formula.primitives) - by_feature:
            sums[DOT] = left.values @ right.values.mT
        for name in formula.primitives:
            if name in by_feature:
                columns = range(left.values.shape[1])
                sums[name] = sum(_term(xp, name, left.values[:, j : j + 1], right.values[:, j]) for j in columns)
            elif name == SQUARED_DISTANCE:
                sums[name] = xp.abs(left.squares[:, None] + right.squares - 2 * sums[DOT])
            elif name == COSINE:
                ours, theirs = (inverse_length(rows.squares, xp, 8 * self.dtype.itemsize) for rows in (left, right))
                sums[name] = sums[DOT] * ours[:, None] * theirs
        numbers = self.device.put(np.array(formula.numbers, self.dtype))
        values = evaluate(formula.shape, sums, numbers, self._math)
        return xp.broadcast_to(values, (left.values.shape[0], right.values.shape[0]))

    def block(self, left: DeviceRows, right: DeviceRows) -> Array:
        with self.device.current():
            return to_host(self._values(left, right)).copy()

    def multiply(self, left: DeviceRows, right: DeviceRows, weights: Array) -> Array:
        """Return ``values @ weights`` in float64, a tile at a time."""
        xp = self.device.xp
        height = left.values.shape[0]
        width = right.values.shape[0]
        out = np.zeros((height, *weights.shape[1:]))
        if width == 0:
            return out
        with self.device.current():
            factors = self.device.put(weights.astype(self.dtype))
            for down in _slices(height, _TILE_ENTRIES // min(width, _TILE_WIDTH)):
                some = left.part(down)
                total: DeviceArray = 0
                for across in _slices(width, _TILE_WIDTH):
                    checkpoint()
                    tile = self._values(some, right.part(across)) @ factors[across, ...]
                    total = total + xp.astype(tile, xp.float64)
                out[down] = to_host(total)
        return out


def _slices(count: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def _term(xp: ModuleType, primitive: str, x: DeviceArray, z: DeviceArray) -> DeviceArray:
    """What one feature adds to a primitive."""
    if primitive == MANHATTAN:
        return xp.abs(x - z)
    squared = (x - z) ** 2
    if primitive == CHI_SQUARED:
        return squared / xp.where(x + z > 0, x + z, xp.ones_like(squared))
    return squared
