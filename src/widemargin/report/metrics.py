"""The usual measures of a model on rows whose targets are known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from widemargin.columns.model import DataModel, Rows
from widemargin.estimators.margins import signed_margins
from widemargin.runtime.arrays import Array

_WORST_ROWS = 20


@dataclass
class Evaluation:
    model: DataModel
    truth: Array
    predicted: Array
    margins: Array  # of a classifier, if it has two classes or they were asked for
    without_target: int
    worst: list[dict[str, Any]]  # the rows with the most slack

    @classmethod
    def of(cls, model: DataModel, batches: Iterable[Rows], *, in_detail: bool = False) -> Evaluation:
        parts, worst, seen = [], list[dict[str, Any]](), 0
        for rows in batches:
            y = np.ones(rows.X.shape[0]) if rows.y is None or model.task == "novelty" else rows.y
            used = np.flatnonzero(~np.isnan(y))
            if len(used):
                (estimator, X), truth = model.features(rows.X[used]), y[used]
                predicted, margins = model.outcomes(estimator, X), np.full(len(used), np.nan)
                if (
                    model.labels
                    and (in_detail or len(model.labels) == 2)
                    and (known := np.flatnonzero(truth >= 0)).size
                ):
                    margins[known] = signed_margins(estimator, X[known], estimator.classes_[truth[known].astype(int)])
                elif model.task == "novelty":
                    margins = estimator.decision_function(X)
                parts.append((truth, predicted, margins))
                slack = np.abs(truth - predicted) if model.task == "regression" else bool(model.labels) - margins
                for at in np.argsort(-slack)[: _WORST_ROWS * in_detail]:
                    row = {
                        "row": seen + int(used[at]) + 1,
                        "slack": slack[at],
                        "truth": truth[at],
                        "predicted": predicted[at],
                    }
                    worst += [row | {"cells": _cells(rows, used[at])}] if slack[at] > 0 else []
                worst = sorted(worst, key=lambda row: -row["slack"])[:_WORST_ROWS]
            seen += len(y)
        if not parts:
            raise ValueError("No row has a target to compare with.")
        truth, predicted, margins = map(np.concatenate, zip(*parts, strict=True))
        return cls(model, truth, predicted, margins, seen - len(truth), worst)

    def confusion(self) -> Array:
        """Rows are true classes, and columns predicted ones."""
        known, classes = self.truth >= 0, len(self.model.labels)
        cells = self.truth[known].astype(np.int64) * classes + self.predicted[known]
        return np.bincount(cells, minlength=classes**2).reshape(classes, classes)

    def two_class_scores(self) -> tuple[Array, Array] | None:
        known = self.truth >= 0
        if len(self.model.labels) != 2 or len(np.unique(self.truth[known])) < 2:
            return None
        return self.truth[known], self.margins[known] * (2 * self.truth[known] - 1)

    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {"task": self.model.task, "rows": len(self.truth)}
        errors = self.truth - self.predicted
        if self.model.task == "regression":
            found |= {"r2": metrics.r2_score(self.truth, self.predicted) if len(errors) > 1 else None}
            found |= {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
        elif self.model.task == "novelty":
            found |= {"outlier_share": float(np.mean(errors != 0))}
        else:
            matrix = self.confusion()
            right, true, claimed = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
            found |= {"accuracy": float(np.mean(errors == 0))}
            found |= {"balanced_accuracy": float((right / true.clip(min=1)).sum() / max(1, (true > 0).sum()))}
            found |= {
                "macro_f1": float(
                    (2 * right / (true + claimed).clip(min=1)).sum() / ((true + claimed) > 0).sum().clip(min=1)
                )
            }
            found |= {"roc_auc": metrics.roc_auc_score(*scores)} if (scores := self.two_class_scores()) else {}
            found |= {"rows_of_unseen_classes": int((self.truth < 0).sum())} if (self.truth < 0).any() else {}
            found |= {"labels": self.model.labels, "confusion_matrix": matrix.tolist()}
        return found | ({"rows_without_target": self.without_target} if self.without_target else {})


def _cells(rows: Rows, at: int) -> dict[str, str]:
    if rows.batch is None:
        return {}
    return {
        name: str(column[at].as_py())
        for name, column in zip(rows.batch.table.names[:30], rows.batch.columns, strict=False)
    }
