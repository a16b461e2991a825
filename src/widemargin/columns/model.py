"""A fitted estimator together with all that is needed to read its kind of file."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if

from widemargin.runtime.arrays import Array
from widemargin.tables.libsvm_text import read_libsvm
from widemargin.tables.source import Source

if TYPE_CHECKING:  # tables need pyarrow, which LIBSVM text should not have to import
    from widemargin.columns.schema import Schema
    from widemargin.tables.table import Batch, Table

_LIBSVM_BATCH = 20_000


@dataclass
class Rows:
    """Some rows of a file. ``y`` holds values or class codes, with NaN where there is none."""

    X: Any
    y: Array | None
    batch: Batch | None = None


@dataclass(eq=False)
class DataModel:
    """What ``widemargin train`` saves: a model of a table's named columns, or of LIBSVM text.

    Attributes
    ----------
    estimator
        The fitted model. It sees preprocessed rows, class codes and a standardised regression target.
    preprocessor
        The fitted step before it, or None.
    schema : Schema or None
        The table's columns. LIBSVM text has none.
    labels : list of str
        The name of each class code.
    first_feature : int
        The number in LIBSVM text of the estimator's first feature: 1, unless the training file has a 0.
    """

    estimator: Any
    preprocessor: Any = None
    schema: Schema | None = None
    labels: list[str] = field(default_factory=list)
    first_feature: int = 1
    target_mean: float = 0.0
    target_scale: float = 1.0

    @classmethod
    def around(cls, model: Any) -> DataModel:
        """Let the command use an estimator that was saved from Python."""
        if isinstance(model, cls):
            return model
        from widemargin.columns.schema import Column, Schema
        from widemargin.tables.cells import MISSING

        labels = [label_text(label) for label in getattr(model, "classes_", np.empty(0)).tolist()]
        if not hasattr(model, "feature_names_in_"):
            return cls(model, labels=labels, first_feature=getattr(model, "first_feature_", 1))
        columns = [Column(name, at) for at, name in enumerate(model.feature_names_in_)]
        target = Column("", len(columns), [" ".join(label.lower().split()) for label in labels])
        model.__dict__.pop("feature_names_in_")
        return cls(model, None, Schema(columns, target, len(columns) + 1, ".", MISSING), labels)

    @property
    def task(self) -> str:
        return (
            "classification"
            if is_classifier(self.estimator)
            else "regression"
            if is_regressor(self.estimator)
            else "novelty"
        )

    @property
    def classes_(self) -> Array:
        """The labels, as numbers if all of them are."""
        try:
            values = np.array(self.labels, np.float64)
        except ValueError:
            return np.array(self.labels, dtype=object)
        return values.astype(np.int64) if (values == values.round()).all() and np.abs(values).max() < 1e15 else values

    def read(self, source: Source, *, with_target: bool, expected: tuple[str, ...] = ()) -> Iterator[Rows]:
        """Yield a file's rows, batch by batch. What was unusual is added to the source's notes."""
        if (source.format == "libsvm") != (self.schema is None):
            kinds = ("LIBSVM text", "a table")[:: 1 if self.schema is None else -1]
            raise ValueError(
                f"The model reads {kinds[0]}, but {source.name} is {kinds[1]}. If it is not, pass --format."
            )
        if self.schema is None:
            return (Rows(self.renumbered(X), self.coded(y)) for X, y in read_libsvm(source, _LIBSVM_BATCH))
        from widemargin.tables.table import open_table

        return self._read_table(open_table(source, [*self.schema.names, *expected]), with_target=with_target)

    def renumbered(self, X: Any) -> Any:
        """From columns by LIBSVM number to the estimator's. A feature 0 that is new goes last, with any others."""
        if not self.first_feature:
            return X
        width = max(X.shape[1] - 1, getattr(self.estimator, "n_features_in_", 1))
        columns = np.where(X.indices == 0, width, X.indices - 1)
        return sp.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], max(width, columns.max(initial=0) + 1)))

    def coded(self, y: Array) -> Array:
        if not self.labels:
            return y
        found, which = np.unique(y, return_inverse=True)
        return np.array([self.labels.index(t) if t in self.labels else -1.0 for t in map(label_text, found.tolist())])[
            which
        ]

    def _read_table(self, table: Table, *, with_target: bool) -> Iterator[Rows]:
        from widemargin.columns.schema import UNSEEN, Cells, decimal_mark
        from widemargin.tables.cells import name_key

        assert self.schema
        schema, unseen, decimal = self.schema, collections.Counter[str](), None
        positions, missing = (
            schema.locate(table, with_target=with_target),
            (*schema.missing, *map(name_key, table.source.reading.missing)),
        )
        numeric = [
            at for at, column in zip(positions, [*schema.columns, schema.target], strict=False) if not column.categories
        ]
        for batch in table.batches():
            decimal = decimal or decimal_mark(
                batch, numeric, schema.decimal if table.delimiter not in (",", "") else "."
            )
            data = Cells(batch, decimal, missing)
            X = schema.encode(data, positions)
            unseen.update(
                {c.name: int((X[:, at] == UNSEEN).sum()) for at, c in enumerate(schema.columns) if c.categories}
            )
            yield Rows(X, schema.targets(data, positions[-1]) if with_target else None, batch)
        for name, count in (+unseen).items():
            table.source.notes.append(
                f"{count:,} row(s) have an unseen category in {name!r}, which matches none of the model's."
            )

    def features(self, X: Any) -> tuple[Any, Any]:
        """Return the estimator and the rows that it takes."""
        X = X if self.preprocessor is None else self.preprocessor.transform(X)
        return self.estimator._of_width(X) if self.schema is None else (self.estimator, X)

    def outcomes(self, estimator: Any, X: Any) -> Array:
        """Class codes, values in the target's units, or 1 and -1 for novelty."""
        predicted = estimator.predict(X)
        if self.labels:
            order = np.argsort(estimator.classes_)
            return order[np.searchsorted(estimator.classes_, predicted, sorter=order)]
        return predicted * self.target_scale + self.target_mean if self.task == "regression" else predicted

    def _prepared(self, X: Any) -> tuple[Any, Any]:
        if self.schema is None:
            return self.features(sp.csr_array(X))
        from widemargin.tables.table import ArrowTable

        table = ArrowTable(Source(Path(), "the data frame"), X)
        return self.features(np.vstack([rows.X for rows in self._read_table(table, with_target=False)]))

    def predict(self, X: Any) -> Array:
        """Predict from a data frame or a dict of columns or, for a model of LIBSVM text, from a matrix."""
        outcomes = self.outcomes(*self._prepared(X))
        return self.classes_[outcomes] if self.labels else outcomes

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> Array:
        estimator, features = self._prepared(X)
        return estimator.decision_function(features)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        estimator, features = self._prepared(X)
        return estimator.predict_proba(features)


def label_text(label: Any) -> str:
    return repr(label + 0.0).removesuffix(".0") if isinstance(label, float) else str(label)
