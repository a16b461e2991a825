"""What ``widemargin train`` does with the rows once it has read them: cross-validate, tune and fit."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.cli.terminal import tell
from widemargin.columns.model import DataModel
from widemargin.errors import import_extra
from widemargin.runtime.arrays import Array, Matrix

if TYPE_CHECKING:
    from widemargin import GridSearchCV

_TUNING_FOLDS = 5  # scikit-learn's default
_CHUNK_ENTRIES = 2**19  # 4 MiB of float64, a small message to a worker
_CONNECTION_SECONDS = 10  # a wrong address should fail soon


def connect(scheduler: str | None) -> contextlib.AbstractContextManager[object]:
    """While a client is open, searches and fits of Dask arrays run on its cluster."""
    if not scheduler:
        return contextlib.nullcontext()
    return import_extra("distributed", "dask").Client(scheduler, timeout=_CONNECTION_SECONDS)


class Fitting:
    """Fits a `DataModel` in place, and keeps what a report shows of the way there."""

    def __init__(self, model: DataModel, X: Matrix, y: Array | None, seed: int) -> None:
        self.search: GridSearchCV | None = None
        self.scores: dict[str, float] = {}
        self._model = model
        self._X = X
        self._y = y
        self._seed = seed
        self._metric = "accuracy" if model.labels else "r2"

    def run(self, *, tune: bool, folds: int | None, on_cluster: bool) -> None:
        pipeline = self._pipeline()
        if tune:
            self.search = self._automatic_search(pipeline)
        if folds:  # around the tuning too, whose own best score is optimistic
            self._cross_validate(pipeline if self.search is None else self.search, folds)
        if self.search is not None:
            pipeline.set_params(**self._tune(self.search))
        self._fit(on_cluster=on_cluster)

    def _pipeline(self) -> Pipeline:
        """It holds the model's own steps, so setting its parameters sets theirs."""
        if self._model.preprocessor is None:
            return Pipeline([("model", self._model.estimator)])
        return Pipeline([("prepare", self._model.preprocessor), ("model", self._model.estimator)])

    def _splitter(self, folds: int) -> KFold | StratifiedKFold:
        kind = StratifiedKFold if self._can_stratify(folds) else KFold
        rows = self._X.shape[0]
        return kind(min(folds, rows), shuffle=True, random_state=self._seed)  # files are often sorted

    def _can_stratify(self, folds: int) -> bool:
        if not self._model.labels or self._y is None:
            return False
        return bool(np.bincount(self._y).min() > folds)

    def _automatic_search(self, pipeline: Pipeline) -> GridSearchCV:
        parameters = self._model.estimator.get_params(deep=False)
        return widemargin.GridSearchCV(
            pipeline,
            "auto",
            cv=self._splitter(_TUNING_FOLDS),
            n_jobs=parameters["n_jobs"],
            max_time=parameters["max_time"],
        )

    def _cross_validate(self, learner: Pipeline | GridSearchCV, folds: int) -> None:
        scores = cross_val_score(learner, self._X, self._y, cv=self._splitter(folds), error_score="raise")
        self.scores[f"cross-validated {self._metric}"] = float(scores.mean())
        tell(f"Cross-validated {self._metric} on {len(scores)} folds: {scores.mean():.4f} +- {scores.std():.4f}.")

    def _tune(self, search: GridSearchCV) -> dict[str, float]:
        """Return the pipeline's best parameters."""
        search.set_params(refit=False)  # the final fit follows, perhaps on a cluster
        search.fit(self._X, self._y)
        self.scores[f"tuning {self._metric}"] = float(search.best_score_)
        candidates = len(search.cv_results_["params"])
        best = ", ".join(f"{name.removeprefix('model__')}={value:.4g}" for name, value in search.best_params_.items())
        tell(f"Best of {candidates} candidates: {best}, {self._metric} {search.best_score_:.4f}.")
        return search.best_params_

    def _fit(self, *, on_cluster: bool) -> None:
        X = self._X
        if self._model.preprocessor is not None:
            X = self._model.preprocessor.fit_transform(X, self._y)
        if on_cluster:
            X = _as_dask_array(X)
        self._model.estimator.fit(X, self._y)


def _as_dask_array(X: Matrix) -> Matrix:
    stored_entries = max(X.size, 1)  # a sparse matrix's size leaves out its zeros
    rows_in_chunk = max(1, _CHUNK_ENTRIES * X.shape[0] // stored_entries)
    return import_extra("dask.array", "dask").from_array(X, chunks=(rows_in_chunk, -1), asarray=False)
