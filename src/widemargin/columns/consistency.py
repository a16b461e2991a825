"""Checks that the parts of a `DataModel` from a file fit one another. Any field may hold anything."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from widemargin.columns.model import DataModel
from widemargin.columns.preprocessing import Preprocessor, SparsePreprocessor, TablePreprocessor
from widemargin.estimators.base import Estimator
from widemargin.runtime.arrays import Array

if TYPE_CHECKING:
    from widemargin.columns.schema import Schema

# As NumPy's kinds of dtype.
_NUMBERS = "fiu"
_INTEGERS = "i"


def check_data_model(model: DataModel) -> None:
    """Raise ValueError unless the model is sound. Its estimator is checked elsewhere."""
    labels = model.labels
    _require(isinstance(model.estimator, Estimator), "it has no estimator")
    _require(_are_texts(labels) and len(set(labels)) == len(labels), "its labels are not distinct texts")
    _require(len(labels) == len(getattr(model.estimator, "classes_", ())), "it has not one label for each class")
    _require(model.first_feature in (0, 1), "first_feature is neither 0 nor 1")
    _require(math.isfinite(model.target_mean) and 0 < model.target_scale < math.inf, "its target's scale is bad")

    feature_count = getattr(model.estimator, "n_features_in_", 0)
    if model.schema is not None:
        _check_schema(model.schema, len(labels))
        _check_table_features(model.schema, model.preprocessor, feature_count)
    elif model.preprocessor is not None:
        _check_sparse_preprocessor(model.preprocessor, feature_count)
    if model.preprocessor is not None:
        _require((model.preprocessor.scales_ > 0).all(), "a feature's scale is not positive")


def _check_schema(schema: Schema, class_count: int) -> None:
    from widemargin.columns.schema import Schema  # needs pyarrow, which a model of LIBSVM text does not

    _require(isinstance(schema, Schema) and isinstance(schema.width, int), "it has no schema")
    _require(schema.decimal in (".", ",") and _are_texts(schema.missing), "its schema's conventions are bad")
    for column in (*schema.columns, schema.target):
        _require(_is_sound_column(column, schema.width), "a column's description is bad")
    _require(len(schema.target.categories) == class_count, "its target has not one category for each class")


def _is_sound_column(column: object, width: int) -> bool:
    from widemargin.columns.schema import Column

    return (
        isinstance(column, Column)
        and isinstance(column.name, str)
        and isinstance(column.position, int)
        and -1 <= column.position <= width
        and _are_texts(column.categories)
        and isinstance(column.spellings, list)
        and len(column.spellings) in (0, len(column.categories))
        and all(map(_are_texts, column.spellings))
    )


def _check_table_features(schema: Schema, step: Preprocessor | None, feature_count: int) -> None:
    levels = [len(column.categories) for column in schema.columns]
    number_count = levels.count(0)
    if step is not None or any(levels):  # only numbers can go to the estimator as they are
        _require(isinstance(step, TablePreprocessor) and step.levels == levels, "its preprocessor is another's")
        for name in ("medians_", "means_", "scales_"):
            _checked_vector(step, name, _NUMBERS, number_count)
    _require(number_count + sum(levels) == feature_count, "its columns do not make the estimator's features")


def _check_sparse_preprocessor(step: Preprocessor, feature_count: int) -> None:
    _require(isinstance(step, SparsePreprocessor), "its preprocessor is not one for LIBSVM text")
    columns = _checked_vector(step, "columns_", _INTEGERS)
    _checked_vector(step, "scales_", _NUMBERS, len(columns))
    _require(((columns >= 0) & (columns < feature_count)).all(), "it scales a column that is no feature")
    _require((columns[:-1] < columns[1:]).all(), "its scaled columns are not in rising order")


def _checked_vector(step: object, name: str, kinds: str, length: int | None = None) -> Array:
    """Return an attribute that must be a finite vector, of any length unless one is given."""
    owner = type(step).__name__
    value = getattr(step, name, None)
    if not isinstance(value, np.ndarray):
        raise _alteration(f"{name} is not an array", owner)
    _require(value.dtype.kind in kinds, f"{name} has the type {value.dtype}", owner)
    shape = (value.size if length is None else length,)
    disagreement = f"its shapes disagree: {name} has the shape {value.shape}, and should have {shape}"
    _require(value.shape == shape, disagreement, owner)
    _require(np.isfinite(value).all(), f"{name} is not finite", owner)
    return value


def _are_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, str) for value in values)


def _require(condition: object, fault: str, owner: str = "DataModel") -> None:
    if not condition:
        raise _alteration(fault, owner)


def _alteration(fault: str, owner: str) -> ValueError:
    return ValueError(f"The internal representation of {owner} was altered: {fault}.")
