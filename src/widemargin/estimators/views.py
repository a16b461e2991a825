"""Fitted attributes as views of an immutable model.

Reading one lends the caller a copy, which stays in the estimator's ``__dict__``. A caller may edit that copy or assign
another, as in scikit-learn.
Before the model is next used, the copies are compared with it, and an edit makes a new one.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar, overload

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Matrix, UserData

Model = TypeVar("Model")
Value = TypeVar("Value")

_LARGEST_KEPT = 1 << 16  # entries: comparing a larger copy would slow each prediction


class View(Generic[Model, Value]):
    """``read(model)`` may raise AttributeError, if that model has no such attribute.

    ``convert`` gives what was read the type that callers expect. It returns either its argument or an equal copy.
    """

    def __init__(self, read: Callable[[Model], Value], convert: Callable[[Value], Value] | None = None) -> None:
        self.read = read
        self._convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, estimator: None, owner: type) -> View[Model, Value]: ...
    @overload
    def __get__(self, estimator: object, owner: type) -> Value: ...
    def __get__(self, estimator: object, owner: type) -> View[Model, Value] | Value:
        if estimator is None:
            return self
        state = vars(estimator)
        if "_model" not in state:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        own = self.read(state["_model"])
        shown = own if self._convert is None else self._convert(own)
        return state.setdefault(self._name, _editable(own) if shown is own else shown)

    def shows(self, model: Model, value: UserData) -> bool:
        try:
            return _are_equal(self.read(model), value)
        except AttributeError:
            return False


class Shown(Mapping[str, UserData], Generic[Model]):
    """What each view shows of a model, without lending it. Some are large, so none is read until it is wanted."""

    def __init__(self, views: Mapping[str, View[Model, UserData]], model: Model) -> None:
        self._views = views
        self._model = model

    def __getitem__(self, name: str) -> UserData:
        try:
            return self._views[name].read(self._model)
        except AttributeError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._views if name in self)

    def __len__(self) -> int:
        return len(list(iter(self)))


def _editable(value: Value) -> Value:
    if isinstance(value, np.ndarray) or sp.issparse(value):
        return value.copy()  # type: ignore[attr-defined]
    return copy.deepcopy(value) if isinstance(value, Kernel) else value


def _are_equal(own: UserData, other: UserData) -> bool:
    if own is other:
        return True
    if isinstance(own, Kernel):
        if type(own) is not type(other) or vars(own).keys() != vars(other).keys():
            return False
        return all(_are_equal(value, vars(other)[name]) for name, value in vars(own).items())
    if sp.issparse(own) and sp.issparse(other):
        return own.shape == other.shape and not (own != other).nnz
    if isinstance(own, np.ndarray) or sp.issparse(own):
        return np.shape(own) == np.shape(other) and np.array_equal(dense(own), dense(other))
    return bool(own == other)


def release_if_unheld(state: dict[str, UserData], name: str) -> None:
    """Forget a large copy that equals the model, unless a caller still holds it and so may yet edit it."""
    if type(state.get(name)) is np.ndarray and state[name].size > _LARGEST_KEPT and state[name].base is None:
        reference = weakref.ref(state.pop(name))
        if (held := reference()) is not None:
            state[name] = held


def dense(value: UserData) -> Array:
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def floats(value: UserData) -> Array:
    """An edited attribute, as an array that only the model holds."""
    return np.array(dense(value), np.float64, order="C")


def float_rows(value: UserData, *, keep_float32: bool = False) -> Matrix:
    """The same for one that may stay sparse."""
    dtype = np.float32 if keep_float32 and getattr(value, "dtype", None) == np.float32 else np.float64
    if not sp.issparse(value):
        return np.array(value, dtype, order="C")
    rows = value.tocsr().astype(dtype, copy=True)
    rows.check_format()
    rows.sum_duplicates()
    return rows


def counts(value: UserData) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "iu":
        raise ValueError(f"whole numbers were expected, not {array.dtype}")
    return array.astype(np.int64)
