"""Models as JSON and raw arrays. Only the classes listed here can be written, or built on reading."""

from __future__ import annotations

import functools
import math
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from widemargin import kernels
from widemargin.columns.model import DataModel
from widemargin.columns.preprocessing import SparsePreprocessor, TablePreprocessor
from widemargin.estimators.base import Estimator, is_fitted_name
from widemargin.estimators.kernel_logistic import KernelLogisticRegression
from widemargin.estimators.linear import LinearSVC, LinearSVR, LogisticRegression
from widemargin.estimators.perceptron import KernelPerceptron
from widemargin.estimators.ridge import KernelRidge, KernelRidgeCV
from widemargin.estimators.single import SVR, NuSVR, OneClassSVM
from widemargin.estimators.svc import SVC, NuSVC
from widemargin.models.report import FitReport
from widemargin.runtime.matrices import canonical

_PLAIN_KINDS = "biufUSMm"
_RECORDS = ("FitReport", "DataModel", "Schema", "Column")
_SPARSE = {"csr_array": sp.csr_array, "csr_matrix": sp.csr_matrix}


@functools.cache
def _classes() -> dict[str, type]:
    ours = [
        getattr(kernels, name)
        for name in kernels.__all__
        if name not in ("FeatureMap", "Kernel", "KernelCheck", "check_kernel")
    ]
    ours += [SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, LogisticRegression]
    ours += [KernelRidge, KernelRidgeCV, KernelLogisticRegression, KernelPerceptron]
    return {kind.__name__: kind for kind in (*ours, TablePreprocessor, SparsePreprocessor)}


def _record(name: str) -> type:
    if name in ("Schema", "Column"):  # imported late, as they bring in pyarrow
        return getattr(import_module("widemargin.columns.schema"), name)
    return {"FitReport": FitReport, "DataModel": DataModel}[name]


class Encoder:
    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self._offset = 0

    def encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self.encode(value.item())
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.random.RandomState():  # it only matters to a refit
                return None
            case list():
                return list(map(self.encode, value))
            case tuple():
                return {"tuple": self.encode(list(value))}
            case dict():
                return {"dict": self.encode(list(map(list, value.items())))}
            case np.ndarray() if value.dtype.kind in _PLAIN_KINDS:
                return self._array(value)
            case np.ndarray() if value.ndim == 1:
                return {"objects": self.encode(value.tolist())}
            case sp.csr_array() | sp.csr_matrix():
                parts = self.encode([value.data, value.indices, value.indptr])
                return {"sparse": type(value).__name__, "parts": parts, "shape": list(map(int, value.shape))}
            case _ if type(value).__name__ in _RECORDS and type(value) is _record(type(value).__name__):
                return {"record": type(value).__name__, "fields": self._fields(vars(value))}
            case BaseEstimator() if _classes().get(type(value).__name__) is type(value):
                if isinstance(value, Estimator):
                    value._adopt_edits()
                fitted = {name: part for name, part in vars(value).items() if is_fitted_name(name)}
                parameters = self._fields(BaseEstimator.get_params(value, deep=False))
                return {
                    "class": type(value).__name__,
                    "parameters": parameters,
                    "fitted": self._fields(fitted),
                }
        raise ValueError(f"A model file holds no code, so it cannot hold {value!r}. Use pickle for this model.")

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in fields.items()}

    def _array(self, array: np.ndarray) -> Any:
        dtype = array.dtype.newbyteorder("<")
        entry = {"array": dtype.str, "shape": list(array.shape), "offset": self._offset}
        padding = bytes(-array.nbytes % 8)
        self.pieces += [np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data, padding]
        self._offset += array.nbytes + len(padding)
        return entry


class Decoder:
    def __init__(self, data: memoryview) -> None:
        self._data, self._unread = data, len(data)

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return list(map(self.decode, node))
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(items))
            case {"dict": list(items)}:
                return dict(self.decode(items))
            case {"objects": list(items)}:
                return np.fromiter(self.decode(items), object, len(items))
            case {"array": str(dtype), "shape": list(shape), "offset": int(offset)}:
                return self._array(np.dtype(dtype), shape, offset)
            case {"sparse": str(kind), "parts": list(parts), "shape": list(shape)}:
                return canonical(_SPARSE[kind](tuple(self.decode(parts)), shape=tuple(shape)))
            case {"record": str(name), "fields": dict(fields)}:
                return _record(name)(**self._fields(fields))
            case {"class": str(name), "parameters": dict(parameters), "fitted": dict(fitted)} if name in _classes():
                return self._instance(_classes()[name](**self._fields(parameters)), self._fields(fitted))
        raise ValueError(f"it has an unknown entry, {str(node)[:60]}")

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in fields.items()}

    @staticmethod
    def _instance(instance: Any, fitted: dict[str, Any]) -> Any:
        if not all(map(is_fitted_name, fitted)):
            raise ValueError("it sets a name that is not a fitted attribute")
        if any(
            isinstance(getattr(type(instance), name, None), property) for name in fitted.keys() - {"support_vectors_"}
        ):
            raise ValueError("it sets an attribute that is derived from others")
        vars(instance).update(fitted)
        if isinstance(instance, Estimator) and fitted:
            instance._validate_params()
            instance._check_attributes()
            instance._restore()
        return instance

    def _array(self, dtype: np.dtype, shape: list[int], offset: int) -> np.ndarray:
        count = math.prod(map(int, shape))
        self._unread -= count * dtype.itemsize  # entries may not share bytes, so memory is bound by the file
        if dtype.kind not in _PLAIN_KINDS or min(shape, default=0) < 0 or self._unread < 0:
            raise ValueError(f"it claims an array of {dtype} and shape {shape}, which the file cannot hold")
        return np.frombuffer(self._data, dtype, count, offset).reshape(shape).astype(dtype.newbyteorder("="))
