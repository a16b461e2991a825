"""Validation of labels, regression targets and weights."""

from __future__ import annotations

import numpy as np
from sklearn.utils import check_array, column_or_1d, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from widemargin.estimators.arguments import ClassWeight
from widemargin.fitting.labels import Labels
from widemargin.models.outputs import ClassScores, Votes
from widemargin.runtime.arrays import Array, UserData

MOST_CLASSES = 1000  # half a million pairs, each with its own problem and a score for each row


def row_weights(sample_weight: UserData, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if weights.min() < 0:
        raise ValueError("Negative values in sample_weight: a weight counts repeats of a row, so it is at least 0.")
    if not weights.any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return weights


def real_targets(y: UserData, rows: int) -> Array:
    targets = check_array(column_or_1d(y), ensure_2d=False, dtype=np.float64, input_name="y")
    _require_length(targets, rows)
    return targets


def _require_length(y: Array, rows: int) -> None:
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows, but y has {len(y)}.")


def encode(y: UserData, classes: Array, rows: int) -> Array:
    """The position of each label in a fitted model's ``classes``."""
    found, inverse = np.unique(column_or_1d(y), return_inverse=True)
    _require_length(inverse, rows)
    positions = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in positions]:
        raise ValueError(f"y has the label {unknown[0]!r}, which the model was not fitted on.")
    return np.array([positions[label] for label in found.tolist()])[inverse]


def classes_of(y: Array) -> Array:
    try:
        classes = np.unique(y)
    except TypeError:
        raise ValueError("Unknown label type: y mixes kinds of value, or has missing labels.") from None
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} distinct values in {len(y):,} rows: too many to be classes (the limit is "
            f"{MOST_CLASSES:,}). If it is continuous, this is a regression problem: use SVR."
        )
    if y.dtype.kind not in "biuU":
        check_classification_targets(np.tile(classes, 2))  # twice, or it warns that each class has one row
    if len(classes) < 2:
        raise ValueError("The number of classes has to be greater than one; got 1 class")
    return classes


def training_labels(y: Array, sample_weight: UserData, class_weight: ClassWeight) -> Labels:
    classes = classes_of(y)
    codes = np.searchsorted(classes, y)
    weights = row_weights(sample_weight, len(y))
    labels = Labels(classes, codes, _class_factors(class_weight, classes, np.bincount(codes, weights)), weights)
    if np.count_nonzero(labels.present) < 2:
        raise ValueError("Invalid input - all samples with positive weights belong to the same class.")
    return labels


def known_labels(outputs: ClassScores | Votes, y: UserData, sample_weight: UserData, rows: int) -> Labels:
    """Labels in a fitted model's classes."""
    return Labels(
        outputs.classes, encode(y, outputs.classes, rows), outputs.class_weights, row_weights(sample_weight, rows)
    )


def _class_factors(class_weight: ClassWeight, classes: Array, totals: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and at least 0, but is {class_weight}.")
    return factors
