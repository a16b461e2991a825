"""A training file, read whole, with all that a `DataModel` needs but the estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from widemargin.columns.labels import label_text
from widemargin.columns.libsvm_rows import coded, renumbered
from widemargin.columns.model import DataModel
from widemargin.columns.preprocessing import Preprocessor, SparsePreprocessor, TablePreprocessor
from widemargin.columns.rows import Rows
from widemargin.columns.task import Roles, is_class_like
from widemargin.runtime.arrays import Array, Matrix
from widemargin.tables.libsvm_text import read_libsvm
from widemargin.tables.source import Source

if TYPE_CHECKING:
    from widemargin.columns.schema import Schema
    from widemargin.estimators.base import Estimator


@dataclass
class TrainingSet:
    """The fields after ``rows`` are those of `DataModel`. The preprocessor is not fitted yet."""

    task: str
    rows: Rows  # all of the file's
    labels: list[str]
    preprocessor: Preprocessor | None
    schema: Schema | None = None
    first_feature: int = 1
    target_mean: float = 0.0
    target_scale: float = 1.0

    @staticmethod
    def read(source: Source, roles: Roles, scale: bool | None) -> TrainingSet:
        """``scale=None`` scales a table, and leaves LIBSVM text, which usually comes scaled."""
        is_table = source.format != "libsvm"
        if scale is None:
            scale = is_table
        data = _read_table(source, roles, scale) if is_table else _read_libsvm(source, roles, scale)

        used = data.used
        left_out = data.rows.X.shape[0] - len(used)
        if left_out:
            source.notes.append(f"Left out {left_out:,} row(s) that have no target.")
        if not len(used):
            raise ValueError(f"{source.name}: no row has a target.")
        if scale and data.task == "regression" and data.rows.y is not None:
            targets = data.rows.y[used]
            data.target_mean = float(targets.mean())
            data.target_scale = float(targets.std()) or 1.0  # a constant target has no spread
        return data

    @property
    def used(self) -> Array:
        """The positions of the rows to train on: all but those that lack their target."""
        if self.rows.y is None:
            return np.arange(self.rows.X.shape[0])
        return np.flatnonzero(~np.isnan(self.rows.y))

    @property
    def X(self) -> Matrix:
        """The used rows, as the preprocessor takes them."""
        return self.rows.X[self.used]

    @property
    def y(self) -> Array | None:
        """Their targets, as the estimator takes them."""
        if self.rows.y is None or self.task == "novelty":
            return None
        y = self.rows.y[self.used]
        if self.labels:
            return y.astype(np.int64)
        return (y - self.target_mean) / self.target_scale

    def model_with(self, estimator: Estimator) -> DataModel:
        return DataModel(
            estimator=estimator,
            preprocessor=self.preprocessor,
            schema=self.schema,
            labels=self.labels,
            first_feature=self.first_feature,
            target_mean=self.target_mean,
            target_scale=self.target_scale,
        )


def _read_libsvm(source: Source, roles: Roles, scale: bool) -> TrainingSet:
    if roles.names:
        raise ValueError(f"{source.name} is LIBSVM text, which has no named columns: its target is always first.")
    [(X, y)] = read_libsvm(source)
    task = roles.task
    if task is None:
        task = "classification" if is_class_like(y) else "regression"
    labels = [label_text(label) for label in np.unique(y).tolist()] if task == "classification" else []
    first_feature = 0 if (X.indices == 0).any() else 1
    rows = Rows(renumbered(X, first_feature), coded(y, labels))
    preprocessor = SparsePreprocessor() if scale else None
    return TrainingSet(task, rows, labels, preprocessor, first_feature=first_feature)


def _read_table(source: Source, roles: Roles, scale: bool) -> TrainingSet:
    # These need pyarrow, which LIBSVM text should not have to import.
    from widemargin.columns.inference import infer_schema
    from widemargin.tables.opening import open_table

    schema, cells = infer_schema(open_table(source, roles.names), roles)
    if roles.task == "novelty":
        y = None
        labels = []
    else:
        y = schema.targets(cells, schema.target.position)
        labels = [spellings[0] for spellings in schema.target.spellings]
    task = roles.task
    if task is None:
        task = "classification" if labels else "regression"
    X = schema.encode(cells, [column.position for column in schema.columns])
    preprocessor = TablePreprocessor([len(column.categories) for column in schema.columns], scale)
    return TrainingSet(task, Rows(X, y, cells.batch), labels, preprocessor, schema)
