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

from widemargin.runtime.arrays import Array
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical, stacked
from widemargin.search.values import SharedValues


def split_off_model(estimator: Any) -> tuple[Any, Any]:
    """The preprocessing, or None, and the model."""
    if not isinstance(estimator, Pipeline):
        return None, estimator
    return estimator[:-1] if len(estimator) > 1 else None, estimator[-1]


def can_share_work(estimator: Any) -> bool:
    """Whether we know all that ``fit`` does, so that its steps can be taken apart. A subclass's may do anything."""
    if isinstance(estimator, Pipeline) and (type(estimator) is not Pipeline or estimator.transform_input):
        return False
    model = split_off_model(estimator)[1]
    return type(model).__module__.startswith("widemargin.")


@dataclass
class Part:
    X: Any  # as the model sees it
    y: Any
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

    def raw(self, name: str) -> tuple[Any, Any]:
        """A new copy of the "train" or "test" rows and targets, which a step is then free to change in place."""
        train, test = self._data.splits[self._number]
        rows, columns = (train, None) if name == "train" else (test, train)
        return _safe_split(self._estimator, self._data.X, self._data.y, rows, columns)

    def _rows(self, name: str) -> Array:
        train, test = self._data.splits[self._number]
        return np.asarray(train if name == "train" else test)

    def all_fit_parameters(self) -> dict[str, Any]:
        return _check_method_params(self._data.X, self._data.fit_parameters, self._rows("train"))

    def score_parameters(self, name: str) -> dict[str, Any]:
        return _check_method_params(self._data.X, self._data.score_parameters, self._rows(name))

    def _prepared(self) -> dict[str, Part]:
        parameters = self.all_fit_parameters()
        steps, prefix = split_off_model(self._estimator)[0], ""
        if isinstance(self._estimator, Pipeline):
            prefix = f"{self._estimator.steps[-1][0]}__"
        self.steps = None if steps is None else clone(steps)
        self.fit_parameters = {
            name.removeprefix(prefix): parameters.pop(name) for name in list(parameters) if name.startswith(prefix)
        }
        train, test = (Part(*self.raw(name), self._rows(name)) for name in ("train", "test"))
        if self.steps is not None:
            train.X = self.steps.fit_transform(train.X, train.y, **parameters)
            test.X = self.steps.transform(test.X)
            train.rows, test.rows = np.split(np.arange(len(train.rows) + len(test.rows)), [len(train.rows)])
        return {"train": train, "test": test}

    def rows_for_the_model(self) -> tuple[Any, Any]:
        """The training rows and targets as the last step gets them, from a pipeline that may also resample them."""
        if can_share_work(self._estimator):
            return self.prepare().parts["train"].X, self.parts["train"].y
        X, y = self.raw("train")
        for _, step in clone(self._estimator).steps[:-1] if isinstance(self._estimator, Pipeline) else ():
            if hasattr(step, "fit_resample"):
                X, y = step.fit_resample(X, y)
            elif hasattr(step, "fit_transform"):
                X = step.fit_transform(X, y)
        return X, y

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
