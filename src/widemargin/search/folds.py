"""One fold's data, preprocessed once for all the candidates that share the preprocessing."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params

from widemargin.compute.arrays import Array
from widemargin.compute.inputs import MATRIX_FORMAT, canonical, stacked
from widemargin.search.values import SharedValues


def split_off_model(estimator: Any) -> tuple[Any, Any]:
    """The preprocessing, or None, and the model."""
    if not isinstance(estimator, Pipeline):
        return None, estimator
    return estimator[:-1] if len(estimator) > 1 else None, estimator[-1]


@dataclass
class Part:
    raw: Any
    X: Any  # as the model sees it
    y: Any
    score_parameters: dict[str, Any]
    rows: Array  # in the fold's `SharedValues`


@dataclass
class Data:
    X: Any
    y: Any
    splits: list[tuple[Array, Array]]
    fit_parameters: dict[str, Any]
    score_parameters: dict[str, Any]

    def __post_init__(self) -> None:
        self.values: SharedValues | None = None


class Fold:
    def __init__(self, data: Data, number: int, estimator: Any) -> None:
        self._data, self._number, self._estimator, self._lock = data, number, estimator, threading.Lock()
        self.parts: dict[str, Part] = {}
        self._values: SharedValues | None = None

    def prepare(self) -> Fold:
        """Fit the preprocessing, on the training rows alone."""
        with self._lock:
            if not self.parts:
                self.parts = self._prepared()
        return self

    def _prepared(self) -> dict[str, Part]:
        data, (train, test) = self._data, self._data.splits[self._number]
        parameters, parts = _check_method_params(data.X, data.fit_parameters, train), {}
        steps, prefix = split_off_model(self._estimator)[0], ""
        if isinstance(self._estimator, Pipeline):
            prefix = f"{self._estimator.steps[-1][0]}__"
        self.steps = None if steps is None else clone(steps)
        self.fit_parameters = {
            name.removeprefix(prefix): parameters.pop(name) for name in list(parameters) if name.startswith(prefix)
        }
        for name, rows, columns in (("train", train, None), ("test", test, train)):
            X = raw = (split := _safe_split(self._estimator, data.X, data.y, rows, columns))[0]
            if self.steps is not None:
                X = (
                    self.steps.fit_transform(raw, split[1], **parameters)
                    if name == "train"
                    else self.steps.transform(raw)
                )
                rows = np.arange(len(rows)) + len(train) * (name == "test")
            scoring = _check_method_params(data.X, data.score_parameters, train if name == "train" else test)
            parts[name] = Part(raw, X, split[1], scoring, np.asarray(rows))
        return parts

    def values(self) -> SharedValues:
        """Without preprocessing all folds have the same features, and so share one set of values."""
        with _values_lock:
            if self.steps is None:
                self._data.values = self._data.values or SharedValues(_matrix(self._data.X))
                return self._data.values
            if self._values is None:
                both = [_matrix(part.X) for part in self.parts.values()]
                self._values = SharedValues(stacked(both))
            return self._values

    def release(self, *, keep_rows: bool) -> None:
        self._values, self.parts = None, self.parts if keep_rows else {}


_values_lock = threading.Lock()


def _matrix(X: Any) -> Any:
    return canonical(check_array(X, **MATRIX_FORMAT))
