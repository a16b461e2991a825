"""One fold's data, preprocessed once for all the candidates that share the preprocessing."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, get_tags, indexable

from widemargin.runtime import clock
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical, row_count, stacked, take_rows
from widemargin.search.pipelines import Tunable, can_share_work, model_prefix, preprocessing_of
from widemargin.search.values import SharedValues

Rows: TypeAlias = Any  # as the user gave them: an array, a sparse matrix, a data frame or a list
Side: TypeAlias = Literal["train", "test"]
Split: TypeAlias = Mapping[Side, Array]  # row numbers

_values_lock = threading.Lock()  # not in `Data`, which is pickled for a cluster


@dataclass
class Data:
    """All that the user gave to fit on, and its division into folds."""

    X: Rows
    y: Rows
    splits: list[Split]
    fit_arguments: Mapping[str, Rows]
    score_arguments: Mapping[str, object]

    def __post_init__(self) -> None:
        self.values: SharedValues | None = None

    @property
    def folds(self) -> range:
        return range(len(self.splits))


@dataclass(frozen=True)
class Part:
    """One side of a fold, as the model sees it."""

    X: Rows
    y: Rows
    rows: Array  # in the fold's `SharedValues`


@dataclass(frozen=True)
class Prepared:
    steps: Pipeline | None  # fitted on the training rows
    parts: Mapping[Side, Part]
    fit_arguments: Mapping[str, Rows]  # the model's own


class Fold:
    def __init__(self, data: Data, number: int, estimator: Tunable) -> None:
        self.number = number
        self.preprocessing_seconds = 0.0
        self._data = data
        self._split = data.splits[number]
        self._estimator = estimator
        self._lock = threading.Lock()
        self._prepared: Prepared | None = None
        self._values: SharedValues | None = None

    def raw(self, side: Side) -> tuple[Rows, Rows]:
        """A new copy of this side's rows and targets, which a step is then free to change in place."""
        X = self._data.X
        rows = self._split[side]
        targets = None if self._data.y is None else take_rows(self._data.y, rows)
        if not get_tags(self._estimator).input_tags.pairwise:
            return take_rows(X, rows), targets
        if not hasattr(X, "shape"):
            raise ValueError("Precomputed kernels or affinity matrices have to be passed as arrays or sparse matrices.")
        if X.shape[0] != X.shape[1]:
            raise ValueError("X should be a square kernel matrix")
        return X[np.ix_(rows, self._split["train"])], targets

    def fit_arguments(self) -> dict[str, Rows]:
        return self._arguments(self._data.fit_arguments, "train")

    def score_arguments(self, side: Side) -> dict[str, object]:
        return self._arguments(self._data.score_arguments, side)

    def _arguments(self, arguments: Mapping[str, object], side: Side) -> dict[str, object]:
        """An argument with a value for each row, such as ``sample_weight``, is split as the rows are."""
        chosen = dict(arguments)
        for name, value in arguments.items():
            if _is_sequence(value) and row_count(value) == row_count(self._data.X):
                chosen[name] = take_rows(indexable(value)[0], self._split[side])
        return chosen

    def prepared(self) -> Prepared:
        """Fit the preprocessing, on the training rows alone, unless that has been done."""
        with self._lock:
            if self._prepared is None:
                self._prepared = self._prepare()
            return self._prepared

    def _prepare(self) -> Prepared:
        prefix = model_prefix(self._estimator)
        arguments = self.fit_arguments()
        for_model = {name.removeprefix(prefix): value for name, value in arguments.items() if name.startswith(prefix)}
        for_steps = {name: value for name, value in arguments.items() if not name.startswith(prefix)}
        train = Part(*self.raw("train"), self._split["train"])
        test = Part(*self.raw("test"), self._split["test"])
        steps = preprocessing_of(self._estimator)
        if steps is not None:
            started = clock.now()
            steps = clone(steps)
            train = Part(steps.fit_transform(train.X, train.y, **for_steps), train.y, np.arange(len(train.rows)))
            test = Part(steps.transform(test.X), test.y, len(train.rows) + np.arange(len(test.rows)))
            self.preprocessing_seconds = clock.now() - started
        return Prepared(steps, {"train": train, "test": test}, for_model)

    def rows_for_the_model(self) -> tuple[Rows, Rows]:
        """The training rows and targets as the last step gets them, from a pipeline that may also resample them."""
        if can_share_work(self._estimator):
            train = self.prepared().parts["train"]
            return train.X, train.y
        X, y = self.raw("train")
        if isinstance(self._estimator, Pipeline):
            for _, step in clone(self._estimator).steps[:-1]:
                if hasattr(step, "fit_resample"):
                    X, y = step.fit_resample(X, y)
                elif hasattr(step, "fit_transform"):
                    X = step.fit_transform(X, y)
        return X, y

    def values(self) -> SharedValues:
        """Without preprocessing all folds have the same features, and so share one set of values."""
        prepared = self.prepared()
        with _values_lock:
            if prepared.steps is None:
                if self._data.values is None:
                    self._data.values = SharedValues(as_matrix(self._data.X))
                return self._data.values
            if self._values is None:
                self._values = SharedValues(stacked([as_matrix(part.X) for part in prepared.parts.values()]))
            return self._values

    def release(self, *, keep_rows: bool) -> None:
        self._values = None
        if not keep_rows:
            self._prepared = None


def as_matrix(X: Rows) -> Matrix:
    return canonical(check_array(X, **MATRIX_FORMAT))


def _is_sequence(value: object) -> bool:
    if isinstance(value, str | Mapping):
        return False
    return hasattr(value, "__len__") or bool(getattr(value, "shape", ()))
