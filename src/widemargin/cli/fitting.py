"""What ``widemargin train`` does with the rows once it has read them: build, tune, cross-validate and fit."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import click
import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.cli.common import tell
from widemargin.errors import import_extra

_TUNING_FOLDS = 5
_CHUNK_ENTRIES = 1 << 19


def build_estimator(name: str, seed: int, given: dict[str, Any]) -> Any:
    estimator = getattr(widemargin, name)()
    known, implied = estimator.get_params(), {"probability"} if hasattr(estimator, "predict_proba") else set()
    if unknown := sorted(given.keys() - known.keys() - implied):
        raise click.UsageError(f"{name} has no parameter {unknown[0]!r}. It has {', '.join(known)}.")
    defaults = {"kernel": "rbf", "gamma": "scale", "fit_intercept": True, "random_state": seed}
    estimator.set_params(**{key: value for key, value in (defaults | given).items() if key in known})
    estimator._validate_params()
    return estimator


def connect(scheduler: str | None) -> Any:
    return import_extra("distributed", "dask").Client(scheduler, timeout=10) if scheduler else contextlib.nullcontext()


@dataclass
class Fitting:
    """Fits a `DataModel` in place."""

    model: Any
    estimator: Any
    X: Any
    y: Any
    seed: int
    search: Any = None
    scores: dict[str, float] = field(default_factory=dict)

    def _splitter(self, count: int) -> Any:
        is_stratified = self.model.labels and np.bincount(self.y).min() > count
        kind = StratifiedKFold if is_stratified else KFold
        return kind(min(count, len(self.y)), shuffle=True, random_state=self.seed)  # files are often sorted

    def run(self, *, tune: bool, folds: int | None, on_cluster: bool) -> None:
        prepare, estimator, metric = self.model.preprocessor, self.estimator, "accuracy" if self.model.labels else "r2"
        pipeline = Pipeline([("prepare", prepare)] * (prepare is not None) + [("model", estimator)])
        if tune:
            limits = {"cv": self._splitter(_TUNING_FOLDS), "n_jobs": estimator.n_jobs, "max_time": estimator.max_time}
            self.search = widemargin.GridSearchCV(pipeline, "auto", **limits)
        if folds:  # around the tuning too, whose own best score is optimistic
            scores = cross_val_score(
                self.search or pipeline, self.X, self.y, cv=self._splitter(folds), error_score="raise"
            )
            self.scores[f"cross-validated {metric}"] = float(scores.mean())
            tell(f"Cross-validated {metric} on {len(scores)} folds: {scores.mean():.4f} +- {scores.std():.4f}.")
        if tune:
            search = self.search.set_params(refit=False).fit(self.X, self.y)
            pipeline.set_params(**search.best_params_)
            self.scores[f"tuning {metric}"] = float(search.best_score_)
            best = ", ".join(
                f"{name.removeprefix('model__')}={value:.4g}" for name, value in search.best_params_.items()
            )
            tell(f"Best of {len(search.cv_results_['params'])} candidates: {best}, {metric} {search.best_score_:.4f}.")
        X = self.X if prepare is None else prepare.fit_transform(self.X, self.y)
        if on_cluster:
            rows = max(1, _CHUNK_ENTRIES * X.shape[0] // max(X.size, 1))
            X = import_extra("dask.array", "dask").from_array(X, chunks=(rows, -1), asarray=False)
        self.model.estimator = estimator.fit(X, self.y)
