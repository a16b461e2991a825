"""Models as JSON and raw arrays. Only the classes listed here can be written, or built on reading."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TypeAlias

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
from widemargin.formats import version_1
from widemargin.models.kernel_model import KernelModel
from widemargin.models.linear_model import LinearModel
from widemargin.models.outputs import ClassScores, Novelty, Values, Votes
from widemargin.models.planes import Planes
from widemargin.models.report import FitReport
from widemargin.runtime.arrays import UserData
from widemargin.runtime.matrices import canonical

_PLAIN_KINDS = "biufUSMm"
_SPARSE = {"csr_array": sp.csr_array, "csr_matrix": sp.csr_matrix}
_WORD = 8  # bytes: every array starts on one

Json: TypeAlias = bool | int | float | str | Sequence["Json"] | Mapping[str, "Json"] | None


def _by_name(*kinds: type) -> dict[str, type]:
    return {kind.__name__: kind for kind in kinds}


_KERNELS = [kind for kind in vars(kernels).values() if isinstance(kind, type) and issubclass(kind, kernels.Kernel)]
_PARAMETRISED = _by_name(
    *(kind for kind in _KERNELS if kind is not kernels.Kernel), TablePreprocessor, SparsePreprocessor
)
_ESTIMATORS = _by_name(
    *(SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, LogisticRegression),
    *(KernelRidge, KernelRidgeCV, KernelLogisticRegression, KernelPerceptron),
)
_RECORDS = _by_name(KernelModel, LinearModel, Planes, Values, Novelty, ClassScores, Votes, FitReport, DataModel)


def _record(name: str) -> type | None:
    if name in ("Schema", "Column"):  # imported late, as they bring in pyarrow
        return getattr(import_module("widemargin.columns.schema"), name)
    return _RECORDS.get(name)


class Encoder:
    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = []
        self._offset = 0

    def encode(self, value: UserData) -> Json:
        name = type(value).__name__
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
                return {"sparse": name, "parts": parts, "shape": list(map(int, value.shape))}
            case _ if dataclasses.is_dataclass(value) and type(value) is _record(name):
                fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
                return {"record": name, "fields": self._fields(fields)}
            case Estimator() if type(value) is _ESTIMATORS.get(name):
                model = value._current_model()
                value._check_notes()  # what `load` would refuse is not written
                return {
                    "estimator": name,
                    "parameters": self._fields(value.get_params(deep=False)),
                    "model": self.encode(model),
                    "notes": self._fields(value._notes()),
                }
            case BaseEstimator() if type(value) is _PARAMETRISED.get(name):
                fitted = {key: part for key, part in vars(value).items() if is_fitted_name(key)}
                parameters = self._fields(BaseEstimator.get_params(value, deep=False))
                return {"class": name, "parameters": parameters, "fitted": self._fields(fitted)}
        raise ValueError(f"A model file holds no code, so it cannot hold {value!r}. Use pickle for this model.")

    def _fields(self, fields: Mapping[str, object]) -> Json:
        return {name: self.encode(value) for name, value in fields.items()}

    def _array(self, array: np.ndarray) -> Json:
        dtype = array.dtype.newbyteorder("<")
        entry: Json = {"array": dtype.str, "shape": list(array.shape), "offset": self._offset}
        padding = bytes(-array.nbytes % _WORD)
        self.pieces += [np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data, padding]
        self._offset += array.nbytes + len(padding)
        return entry


class Decoder:
    def __init__(self, data: memoryview, version: int) -> None:
        self._data = data
        self._unread = len(data)
        self._version = version

    def decode(self, node: UserData) -> UserData:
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
            case {"sparse": str(name), "parts": list(parts), "shape": list(shape)}:
                return canonical(_SPARSE[name](tuple(self.decode(parts)), shape=tuple(shape)))
            case {"record": str(name), "fields": dict(fields)} if kind := _record(name):
                return self._record(kind, self._fields(fields))
            case {"estimator": str(name), "parameters": dict(parameters), "model": model, "notes": dict(notes)}:
                estimator = _ESTIMATORS[name](**self._fields(parameters))
                estimator._restore(self.decode(model), self._fields(notes))
                return estimator
            case {"class": str(name), "parameters": dict(parameters), "fitted": dict(fitted)}:
                return self._instance(name, self._fields(parameters), self._fields(fitted))
        raise ValueError(f"it has an unknown entry, {str(node)[:60]}")

    def _fields(self, fields: Mapping[str, Json]) -> dict[str, UserData]:
        return {name: self.decode(node) for name, node in fields.items()}

    def _record(self, kind: type, fields: Mapping[str, object]) -> object:
        record = kind(**fields)
        if self._version == 1 and isinstance(record, DataModel):
            version_1.restore_scales(record)
        return record

    def _instance(self, name: str, parameters: Mapping[str, object], fitted: Mapping[str, object]) -> object:
        if not all(map(is_fitted_name, fitted)):
            raise ValueError("it sets a name that is not a fitted attribute")
        if self._version == 1 and name in _ESTIMATORS:
            estimator = _ESTIMATORS[name](**parameters)
            version_1.restore_estimator(estimator, fitted)
            return estimator
        if name not in _PARAMETRISED:
            raise ValueError(f"it has an unknown class, {name[:60]}")
        instance = _PARAMETRISED[name](**parameters)
        vars(instance).update(fitted)
        return instance

    def _array(self, dtype: np.dtype, shape: list[int], offset: int) -> np.ndarray:
        count = math.prod(map(int, shape))
        self._unread -= count * dtype.itemsize  # entries may not share bytes, so memory is bound by the file
        if dtype.kind not in _PLAIN_KINDS or min(shape, default=0) < 0 or self._unread < 0:
            raise ValueError(f"it claims an array of {dtype} and shape {shape}, which the file cannot hold")
        return np.frombuffer(self._data, dtype, count, offset).reshape(shape).astype(dtype.newbyteorder("="))
