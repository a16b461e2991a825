"""A training file, read whole, with the unfitted `DataModel` that suits it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from widemargin.columns.model import DataModel, Rows, label_text
from widemargin.columns.preprocessing import SparsePreprocessor, TablePreprocessor
from widemargin.columns.task import Roles, is_class_like
from widemargin.runtime.arrays import Array
from widemargin.tables.libsvm_text import read_libsvm
from widemargin.tables.source import Source


@dataclass
class TrainingSet:
    model: DataModel
    task: str
    rows: Rows  # all of the file's
    used: Array  # those that have a target

    @classmethod
    def read(cls, source: Source, roles: Roles, scale: bool | None) -> TrainingSet:
        model, rows = (_libsvm if source.format == "libsvm" else _table)(source, roles, scale)
        task = roles.task or ("classification" if model.labels else "regression")
        used = np.arange(rows.X.shape[0]) if rows.y is None else np.flatnonzero(~np.isnan(rows.y))
        if len(used) < rows.X.shape[0]:
            source.notes.append(f"Left out {rows.X.shape[0] - len(used):,} row(s) that have no target.")
        if not len(used):
            raise ValueError(f"{source.name}: no row has a target.")
        if task == "regression" and rows.y is not None and (scale or (scale is None and model.schema)):
            model.target_mean, model.target_scale = float(rows.y[used].mean()), float(rows.y[used].std()) or 1.0
        return cls(model, task, rows, used)

    @property
    def y(self) -> Array | None:
        """The targets as the estimator sees them."""
        if self.rows.y is None or self.task == "novelty":
            return None
        y = self.rows.y[self.used]
        return y.astype(np.int64) if self.model.labels else (y - self.model.target_mean) / self.model.target_scale


def _libsvm(source: Source, roles: Roles, scale: bool | None) -> tuple[DataModel, Rows]:
    if roles.target or roles.features or roles.ignore or roles.categorical or roles.numeric:
        raise ValueError(f"{source.name} is LIBSVM text, which has no named columns: its target is always first.")
    ((X, y),) = read_libsvm(source)
    model = DataModel(None, SparsePreprocessor() if scale else None, first_feature=int(X.indices.min(initial=1) > 0))
    if roles.task == "classification" or (roles.task is None and is_class_like(y)):
        model.labels = [label_text(label) for label in np.unique(y).tolist()]
    return model, Rows(model.renumbered(X), model.coded(y))


def _table(source: Source, roles: Roles, scale: bool | None) -> tuple[DataModel, Rows]:
    from widemargin.columns.inference import infer_schema
    from widemargin.tables.table import open_table

    named = [*filter(None, [roles.target]), *roles.features, *roles.ignore, *roles.categorical, *roles.numeric]
    schema, data = infer_schema(open_table(source, named), roles)
    preprocessor = TablePreprocessor([len(column.categories) for column in schema.columns], scale is not False)
    model = DataModel(None, preprocessor, schema, [spellings[0] for spellings in schema.target.spellings])
    y = None if roles.task == "novelty" else schema.targets(data, schema.target.position)
    model.labels = model.labels if y is not None else []
    return model, Rows(schema.encode(data, [column.position for column in schema.columns]), y, data.batch)
