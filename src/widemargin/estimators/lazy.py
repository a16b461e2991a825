"""Prediction on a Dask collection, block by block."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin.backends.cluster.shards import blocks_of, is_lazy
from widemargin.runtime.arrays import Array


def blockwise(method: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Any]:
    """Make a method that maps rows to results return a lazy Dask array when it is given a Dask collection."""

    @functools.wraps(method)
    def wrapped(self: Any, X: Any) -> Any:
        return _lazily(self, method.__name__, X) if is_lazy(X) else method(self, X)

    return wrapped


def _apply(model: Any, name: str, block: Any, nothing: Array) -> Array:
    return getattr(model, name)(block) if block.shape[0] else nothing


def _lazily(model: Any, name: str, X: Any) -> Any:
    import dask
    import dask.array

    blocks, is_frame = blocks_of(X), hasattr(X, "columns")
    # One made-up row gives the result's type and shape, and finds wrong columns now and not at compute time.
    row = np.ones((1, X.shape[1]))
    nothing = getattr(model, name)(type(X._meta)(row, columns=X.columns) if is_frame else row)[:0]
    shipped = dask.delayed(copy.copy(model), pure=False, traverse=False)
    pieces = [
        dask.array.from_delayed(
            dask.delayed(_apply)(shipped, name, block, nothing), (rows, *nothing.shape[1:]), meta=nothing
        )
        for block, rows in zip(blocks, [np.nan] * len(blocks) if is_frame else X.chunks[0], strict=True)
    ]
    return dask.array.concatenate(pieces)
