"""What a model asks of its parts. They may come from a file or an edit, and compiled code trusts them."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.arrays import Array, Matrix, frozen

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Shape = tuple[int | None, ...]  # None allows any length

_FEW_ENTRIES = 1 << 15  # up to here, flags stay in the cache and take the fewest calls


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def are_finite(values: Array) -> bool:
    """A large array is summed, which needs no array of flags. Only a sum that overflows leaves the question open."""
    if values.size > _FEW_ENTRIES and values.flags.c_contiguous:
        with np.errstate(over="ignore", invalid="ignore"):
            if math.isfinite(np.einsum("i->", values.ravel())):
                return True
    return bool(np.isfinite(values).all())


def require_array(
    name: str, array: Matrix, dtype: type | tuple[type, ...], shape: Shape, *, may_be_sparse: bool = False
) -> None:
    """Require this type, or one of these, and this shape, and only finite numbers."""
    is_sparse = may_be_sparse and sp.issparse(array) and array.format == "csr"
    require(is_sparse or isinstance(array, np.ndarray), f"the {name} are not an array")
    if array.dtype not in (dtype if isinstance(dtype, tuple) else (dtype,)):
        raise ValueError(f"the {name} have the type {array.dtype}")
    if array.ndim != len(shape) or any(size not in (None, own) for own, size in zip(array.shape, shape, strict=True)):
        raise ValueError(f"its shapes disagree: the {name} have the shape {array.shape}, and should have {shape}")
    if array.dtype.kind == "f":
        require(are_finite(array.data if is_sparse else array), f"the {name} are not finite")


def is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


class Immutable:
    """The base of a frozen dataclass that is checked when it is built, and whose arrays are read-only."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                object.__setattr__(self, name, frozen(value))
        self._check()

    def _check(self) -> None:
        raise NotImplementedError

    def __reduce__(self: DataclassInstance) -> tuple[type, tuple[object, ...]]:
        """Leave out whatever is cached, such as panels that suit only this machine's vector width."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))
