"""Prediction on a Dask collection, block by block."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from widemargin.backends.cluster.shards import blocks_of, is_lazy
from widemargin.runtime.arrays import Array, UserData

Owner = TypeVar("Owner")


def blockwise(method: Callable[[Owner, UserData], Array]) -> Callable[[Owner, UserData], UserData]:
    """Make a method that maps rows to results return a lazy Dask array when it is given a Dask collection."""

    @functools.wraps(method)
    def wrapped(self: Owner, X: UserData) -> UserData:
        return _lazily(self, method.__name__, X) if is_lazy(X) else method(self, X)

    return wrapped


def _apply(model: object, name: str, block: UserData, nothing: Array) -> Array:
    return getattr(model, name)(block) if block.shape[0] else nothing


def _lazily(model: object, name: str, X: UserData) -> UserData:
    import dask
    import dask.array

    blocks = blocks_of(X)
    is_frame = hasattr(X, "columns")
    # One made-up row gives the result's type and shape, and finds wrong columns now and not at compute time.
    row = np.ones((1, X.shape[1]))
    nothing = getattr(model, name)(_frame(row, X.columns) if is_frame else row)[:0]
    shipped = dask.delayed(copy.copy(model), pure=False, traverse=False)
    pieces = [
        dask.array.from_delayed(
            dask.delayed(_apply)(shipped, name, block, nothing), (rows, *nothing.shape[1:]), meta=nothing
        )
        for block, rows in zip(blocks, [np.nan] * len(blocks) if is_frame else X.chunks[0], strict=True)
    ]
    return dask.array.concatenate(pieces)


def _frame(rows: Array, columns: UserData) -> UserData:
    import pandas  # which Dask's data frames need too

    return pandas.DataFrame(rows, columns=columns)
