"""A fitted estimator together with all that is needed to read its kind of file.

Whatever handles tables is imported late: it needs pyarrow, which LIBSVM text should not have to import.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if

from widemargin.columns.labels import EXACT_NUMBER_LIMIT, label_text
from widemargin.columns.libsvm_rows import coded, renumbered
from widemargin.columns.rows import Rows
from widemargin.columns.task import are_whole
from widemargin.runtime.arrays import Array, Matrix
from widemargin.tables.libsvm_text import read_libsvm
from widemargin.tables.source import Source

if TYPE_CHECKING:
    from widemargin.columns.preprocessing import Preprocessor
    from widemargin.columns.schema import Schema
    from widemargin.estimators.base import Estimator

_LIBSVM_BATCH_LINES = 20_000  # bounds the memory that a long file takes


class Predictor(Protocol):
    """What is asked of a fitted estimator. Each has ``predict``, and the rest as far as its task allows."""

    @property
    def classes_(self) -> Array: ...

    def predict(self, X: Matrix) -> Array: ...

    def decision_function(self, X: Matrix) -> Array: ...

    def predict_proba(self, X: Matrix) -> Array: ...


@dataclass(eq=False)
class DataModel:
    """What ``widemargin train`` saves: a model of a table's named columns, or of LIBSVM text.

    `widemargin.load` returns one for such a file. It takes raw rows, and answers in the training file's own labels
    and units.

    Parameters
    ----------
    estimator : Estimator
        The fitted model. It sees preprocessed rows, class codes and a standardised regression target.
    preprocessor : TablePreprocessor or SparsePreprocessor, optional
        The fitted step before it.
    schema : Schema, optional
        The table's columns. LIBSVM text has none.
    labels : list of str, optional
        The name of each class code. Empty unless the estimator is a classifier.
    first_feature : {0, 1}, default=1
        The number in LIBSVM text of the estimator's first feature: 1, unless the training file has a 0.
    target_mean : float, default=0.0
        What was subtracted from a regression target.
    target_scale : float, default=1.0
        What it was then divided by.

    Attributes
    ----------
    task : {"classification", "regression", "novelty"}
        What the estimator does.
    classes_ : ndarray of shape (n_classes,)
        The labels, as numbers if all of them are.

    Examples
    --------
    >>> from widemargin import SVC
    >>> from widemargin.columns.model import DataModel
    >>> model = DataModel(SVC().fit([[-1.0], [1.0]], [0, 1]), labels=["low", "high"])
    >>> model.task
    'classification'
    >>> model.predict([[0.8], [-0.7]]).tolist()
    ['high', 'low']
    """

    estimator: Estimator
    preprocessor: Preprocessor | None = None
    schema: Schema | None = None
    labels: list[str] = field(default_factory=list)
    first_feature: int = 1
    target_mean: float = 0.0
    target_scale: float = 1.0

    @classmethod
    def around(cls, model: Estimator | DataModel) -> DataModel:
        """Let the command use an estimator that was saved from Python.

        Parameters
        ----------
        model : Estimator or DataModel
            A fitted estimator. If it has ``feature_names_in_``, the names move from it to the schema.

        Returns
        -------
        DataModel
            One that reads tables if the estimator had feature names, and otherwise LIBSVM text. A `DataModel` is
            returned as it is.
        """
        if isinstance(model, DataModel):
            return model
        classes = getattr(model, "classes_", np.empty(0))
        labels = [label_text(label) for label in classes.tolist()]
        if not hasattr(model, "feature_names_in_"):
            return cls(model, labels=labels, first_feature=getattr(model, "first_feature_", 1))
        schema = _schema_of_numbers(list(model.feature_names_in_), labels)
        del model.feature_names_in_  # it will be given plain arrays, and would warn that they have no names
        return cls(model, schema=schema, labels=labels)

    @property
    def task(self) -> str:
        """What the estimator does: "classification", "regression" or "novelty"."""
        if is_classifier(self.estimator):
            return "classification"
        if is_regressor(self.estimator):
            return "regression"
        return "novelty"

    @property
    def classes_(self) -> Array:
        """The labels, as numbers if all of them are."""
        try:
            values = np.array(self.labels, np.float64)
        except ValueError:
            return np.array(self.labels, dtype=object)
        if are_whole(values) and np.abs(values).max() < EXACT_NUMBER_LIMIT:
            return values.astype(np.int64)
        return values

    def predict(self, X: object) -> Array:
        """Predict each row's label or value.

        Parameters
        ----------
        X : data frame, dict of columns, or matrix
            For a model of a table, its columns by name, in any order and among any others. For a model of LIBSVM
            text, a dense or sparse matrix whose column 0 is feature ``first_feature``.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`, values in the target's units, or 1 for an inlier and -1 for an outlier.

        Raises
        ------
        ValueError
            If a column is absent, or a column of numbers holds a word.
        """
        estimator, features = self._prepared(X)
        outcomes = self.outcomes(estimator, features)
        return self.classes_[outcomes] if self.labels else outcomes

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: object) -> Array:
        """Compute each row's decision scores, if the estimator has them.

        Parameters
        ----------
        X : data frame, dict of columns, or matrix
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_scores)
            The estimator's scores. With two classes, a positive one stands for ``classes_[1]``.
        """
        estimator, features = self._prepared(X)
        return estimator.decision_function(features)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: object) -> Array:
        """Compute each row's class probabilities, if the estimator has them.

        Parameters
        ----------
        X : data frame, dict of columns, or matrix
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        estimator, features = self._prepared(X)
        return estimator.predict_proba(features)

    def read(self, source: Source, *, with_target: bool, expected: tuple[str, ...] = ()) -> Iterator[Rows]:
        """Read a file of the kind that the model was trained on, batch by batch.

        Parameters
        ----------
        source : Source
            The file. What was unusual in it is added to its notes.
        with_target : bool
            Whether to read a table's target column too. LIBSVM text always has its targets.
        expected : tuple of str, default=()
            Column names, beside the model's own, by which to recognise a header.

        Returns
        -------
        iterator of Rows
            Each batch's ``X`` is ready for `features`.

        Raises
        ------
        ValueError
            If the file is of the other kind, or cannot be read.
        """
        is_libsvm = source.format == "libsvm"
        if self.schema is None:
            if not is_libsvm:
                raise _kind_fault(source, wanted="LIBSVM text", found="a table")
            return self._read_libsvm(source)
        if is_libsvm:
            raise _kind_fault(source, wanted="a table", found="LIBSVM text")
        from widemargin.tables.opening import open_table

        table = open_table(source, [*self.schema.names, *expected])
        return self.schema.read(table, with_target=with_target)

    def features(self, X: Matrix) -> tuple[Predictor, Matrix]:
        """Preprocess rows that were read.

        Parameters
        ----------
        X : ndarray or CSR matrix of shape (n_samples, n_columns)
            The ``X`` of a batch from `read`.

        Returns
        -------
        estimator : Estimator
            The estimator or, if LIBSVM text has features that training never saw, a wider copy of it.
        features : ndarray or CSR matrix of shape (n_samples, n_features)
            The rows as that estimator takes them.
        """
        estimator = self.estimator
        if self.preprocessor is not None:
            X = self.preprocessor.transform(X)
        if self.schema is None:
            estimator, X = estimator._of_width(X)
        return cast(Predictor, estimator), X

    def outcomes(self, estimator: Predictor, X: Matrix) -> Array:
        """Predict from what `features` returned, leaving classes as codes.

        Parameters
        ----------
        estimator : Estimator
            The estimator from `features`.
        X : ndarray or CSR matrix of shape (n_samples, n_features)
            The rows from `features`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positions in ``labels``, values in the target's units, or 1 and -1 for novelty.
        """
        predicted = estimator.predict(X)
        if self.labels:
            order = np.argsort(estimator.classes_)  # those of an imported LIBSVM model need not be sorted
            return order[np.searchsorted(estimator.classes_, predicted, sorter=order)]
        if self.task == "regression":
            return predicted * self.target_scale + self.target_mean
        return predicted

    def _read_libsvm(self, source: Source) -> Iterator[Rows]:
        width = getattr(self.estimator, "n_features_in_", 1)
        for X, y in read_libsvm(source, _LIBSVM_BATCH_LINES):
            yield Rows(renumbered(X, self.first_feature, width), coded(y, self.labels))

    def _prepared(self, X: object) -> tuple[Predictor, Matrix]:
        if self.schema is None:
            return self.features(sp.csr_array(X))
        from widemargin.tables.arrow_table import FrameTable

        batches = self.schema.read(FrameTable(X), with_target=False)
        return self.features(np.vstack([rows.X for rows in batches]))


def _schema_of_numbers(names: list[str], labels: list[str]) -> Schema:
    """Columns of numbers, and then a target whose name is not known."""
    from widemargin.columns.schema import Column, Schema
    from widemargin.tables.cells import MISSING, name_key

    columns = [Column(name, at) for at, name in enumerate(names)]
    target = Column("", len(columns), [name_key(label) for label in labels])
    return Schema(columns, target, width=len(columns) + 1, decimal=".", missing=MISSING)


def _kind_fault(source: Source, *, wanted: str, found: str) -> ValueError:
    return ValueError(f"The model reads {wanted}, but {source.name} is {found}. If it is not, pass --format.")
