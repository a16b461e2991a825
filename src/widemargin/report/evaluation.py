"""A model's predictions for rows whose targets are known, beside those targets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from widemargin.columns.model import DataModel, Predictor
from widemargin.columns.rows import Rows
from widemargin.estimators.margins import signed_margins
from widemargin.runtime.arrays import Array, Matrix

# The table of the worst rows is for reading, so it stays about a screen in size.
_WORST_ROWS = 20
_MOST_CELLS_SHOWN = 30


@dataclass
class WorstRow:
    number: int  # in the file's data, from 1
    slack: float
    truth: float
    predicted: float
    cells: dict[str, str]


@dataclass
class Evaluation:
    """Classes are given as codes. A true class that training never saw has a negative one."""

    model: DataModel
    truth: Array
    predicted: Array
    margins: Array  # NaN where there is none
    without_target: int  # how many rows were left out
    worst: list[WorstRow]  # the rows with the most slack

    @classmethod
    def of(cls, model: DataModel, batches: Iterable[Rows], *, in_detail: bool = False) -> Evaluation:
        """``in_detail`` adds what only the page shows: the worst rows, and the margins of more than two classes."""
        parts = []
        worst: list[WorstRow] = []
        rows_done = 0
        for rows in batches:
            targets = _targets(model, rows)
            used = np.flatnonzero(~np.isnan(targets))
            if len(used):
                part = _compare(model, rows.X[used], targets[used], in_detail=in_detail)
                parts.append(part)
                if in_detail:
                    worst += _worst_rows(model, part, rows, used, rows_done)
                    worst = sorted(worst, key=lambda row: -row.slack)[:_WORST_ROWS]
            rows_done += len(targets)
        if not parts:
            raise ValueError("No row has a target to compare with.")
        truth = np.concatenate([part.truth for part in parts])
        predicted = np.concatenate([part.predicted for part in parts])
        margins = np.concatenate([part.margins for part in parts])
        return cls(model, truth, predicted, margins, without_target=rows_done - len(truth), worst=worst)

    def confusion(self) -> Array:
        """Rows are true classes, and columns predicted ones."""
        classes = len(self.model.labels)
        is_known = self.truth >= 0
        flat_cells = self.truth[is_known].astype(np.int64) * classes + self.predicted[is_known]
        return np.bincount(flat_cells, minlength=classes**2).reshape(classes, classes)

    def two_class_scores(self) -> tuple[Array, Array] | None:
        """The true codes and the decision scores, if the model has two classes and both occur."""
        is_known = self.truth >= 0
        truth = self.truth[is_known]
        if len(self.model.labels) != 2 or len(np.unique(truth)) < 2:
            return None
        margins = self.margins[is_known]
        return truth, np.where(truth == 1, margins, -margins)


@dataclass
class _Comparison:
    """Of one batch's rows that have a target."""

    truth: Array
    predicted: Array
    margins: Array


def _targets(model: DataModel, rows: Rows) -> Array:
    if rows.y is None or model.task == "novelty":
        return np.ones(rows.X.shape[0])  # every row is taken for an inlier
    return rows.y


def _compare(model: DataModel, X: Matrix, truth: Array, *, in_detail: bool) -> _Comparison:
    estimator, features = model.features(X)
    predicted = model.outcomes(estimator, features)
    if model.task == "novelty":
        margins = estimator.decision_function(features)
    elif model.labels and (in_detail or len(model.labels) == 2):
        margins = _class_margins(estimator, features, truth)
    else:
        margins = np.full(len(truth), np.nan)
    return _Comparison(truth, predicted, margins)


def _class_margins(estimator: Predictor, features: Matrix, truth: Array) -> Array:
    margins = np.full(len(truth), np.nan)
    known = np.flatnonzero(truth >= 0)
    if len(known):
        classes = estimator.classes_[truth[known].astype(int)]
        margins[known] = signed_margins(estimator, features[known], classes)
    return margins


def _slack(model: DataModel, part: _Comparison) -> Array:
    """How far each row falls short. A classifier wants a margin of 1, and a one-class model a score of 0."""
    if model.task == "regression":
        return np.abs(part.truth - part.predicted)
    if model.labels:
        return 1 - part.margins
    return -part.margins


def _worst_rows(model: DataModel, part: _Comparison, rows: Rows, used: Array, rows_before: int) -> list[WorstRow]:
    slack = _slack(model, part)
    return [
        WorstRow(
            number=rows_before + int(used[at]) + 1,
            slack=float(slack[at]),
            truth=float(part.truth[at]),
            predicted=float(part.predicted[at]),
            cells=_cells(rows, used[at]),
        )
        for at in np.argsort(-slack)[:_WORST_ROWS]
        if slack[at] > 0
    ]


def _cells(rows: Rows, row: int) -> dict[str, str]:
    if rows.batch is None:
        return {}
    names = rows.batch.table.names[:_MOST_CELLS_SHOWN]
    return {name: str(rows.batch.columns[at][row].as_py()) for at, name in enumerate(names)}
