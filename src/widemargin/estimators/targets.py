"""Validation of labels, regression targets and weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from widemargin.runtime.arrays import Array

MOST_CLASSES = 1000


def row_weights(sample_weight: Any, rows: int) -> Array:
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


def real_targets(y: Any, rows: int) -> Array:
    targets = check_array(column_or_1d(y), ensure_2d=False, dtype=np.float64, input_name="y")
    _require_length(targets, rows)
    return targets


def _require_length(y: Array, rows: int) -> None:
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows, but y has {len(y)}.")


def encode(y: Any, classes: Array, rows: int) -> Array:
    """The position of each label in a fitted model's ``classes``."""
    found, inverse = np.unique(column_or_1d(y), return_inverse=True)
    _require_length(inverse, rows)
    positions = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in positions]:
        raise ValueError(f"y has the label {unknown[0]!r}, which the model was not fitted on.")
    return np.array([positions[label] for label in found.tolist()])[inverse]


@dataclass
class Labels:
    classes: Array
    codes: Array
    class_weight: Array
    weights: Array  # of the rows, before the classes' weights
    present: Array  # which classes have any weight

    @classmethod
    def of(cls, y: Array, sample_weight: Any, class_weight: Any) -> Labels:
        try:
            classes = np.unique(y)
        except TypeError:
            raise ValueError("Unknown label type: y mixes kinds of value, or has missing labels.") from None
        if len(classes) > MOST_CLASSES or len(classes) > max(200, len(y) / 2):
            raise ValueError(
                f"y has {len(classes):,} distinct values in {len(y):,} rows: too many to be classes (the limit is "
                f"{MOST_CLASSES:,}). If it is continuous, this is a regression problem: use SVR."
            )
        if y.dtype.kind not in "biuU":
            check_classification_targets(np.tile(classes, 2))
        if len(classes) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")
        codes, weights = np.searchsorted(classes, y), row_weights(sample_weight, len(y))
        totals = np.bincount(codes, weights)
        factors = _class_factors(class_weight, classes, totals)
        present = totals * factors > 0
        if np.count_nonzero(present) < 2:
            raise ValueError("Invalid input - all samples with positive weights belong to the same class.")
        return cls(classes, codes, factors, weights, present)


def _class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if class_weight == "balanced":
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and at least 0, but is {class_weight}.")
    return factors
