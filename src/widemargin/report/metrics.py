"""The usual measures of an evaluation."""

from __future__ import annotations

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

from widemargin.report.description import Facts
from widemargin.report.evaluation import Evaluation
from widemargin.runtime.arrays import Array


def metrics(evaluation: Evaluation, *, with_confusion: bool = False) -> Facts:
    """``with_confusion`` adds a classifier's labels and confusion matrix."""
    model = evaluation.model
    facts: Facts = {"task": model.task, "rows": len(evaluation.truth)}
    if model.task == "regression":
        facts |= _regression_metrics(evaluation.truth, evaluation.predicted)
    elif model.task == "novelty":
        facts["outlier_share"] = float(np.mean(evaluation.predicted != evaluation.truth))
    else:
        facts |= _classification_metrics(evaluation)
        if with_confusion:
            facts["labels"] = model.labels
            facts["confusion_matrix"] = evaluation.confusion().tolist()
    if evaluation.without_target:
        facts["rows_without_target"] = evaluation.without_target
    return facts


def _regression_metrics(truth: Array, predicted: Array) -> Facts:
    errors = truth - predicted
    return {
        "r2": r2_score(truth, predicted) if len(errors) > 1 else None,  # one row has no variance to explain
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.abs(errors).mean()),
    }


def _classification_metrics(evaluation: Evaluation) -> Facts:
    confusion = evaluation.confusion()
    right = confusion.diagonal()
    true = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    facts: Facts = {
        "accuracy": float(np.mean(evaluation.predicted == evaluation.truth)),
        "balanced_accuracy": _mean_ratio(right, true),
        "macro_f1": _mean_ratio(2 * right, true + predicted),
    }
    scores = evaluation.two_class_scores()
    if scores is not None:
        facts["roc_auc"] = roc_auc_score(*scores)
    unseen = int(np.count_nonzero(evaluation.truth < 0))
    if unseen:
        facts["rows_of_unseen_classes"] = unseen
    return facts


def _mean_ratio(parts: Array, wholes: Array) -> float:
    """The mean over the classes that occur, or 0 if none does."""
    ratios = parts / wholes.clip(min=1)
    occurring = int(np.count_nonzero(wholes))
    return float(ratios.sum() / max(1, occurring))
