"""Checks that the parts of a `DataModel` from a file fit one another."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from widemargin.columns.model import DataModel
from widemargin.columns.preprocessing import SparsePreprocessor, TablePreprocessor
from widemargin.estimators.base import Estimator
from widemargin.estimators.integrity import NUMBERS, require, require_array

if TYPE_CHECKING:
    from widemargin.columns.schema import Column, Schema


def _is_texts(values: object) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, str) for value in values)


def check_data_model(model: DataModel) -> None:
    estimator, step = model.estimator, model.preprocessor
    require(isinstance(estimator, Estimator), model, "it has no estimator")
    labels = model.labels
    require(_is_texts(labels) and len(set(labels)) == len(labels), model, "its labels are not distinct texts")
    require(len(labels) == len(getattr(estimator, "classes_", ())), model, "it has not one label for each class")
    require(model.first_feature in (0, 1), model, "first_feature is neither 0 nor 1")
    require(math.isfinite(model.target_mean) and 0 < model.target_scale < math.inf, model, "its target's scale is bad")
    if model.schema is not None:
        _check_table(model, model.schema)
    elif step is not None:
        require(isinstance(step, SparsePreprocessor), model, "its preprocessor is not one for LIBSVM text")
        require_array(step, "scales_", NUMBERS, (estimator.n_features_in_,))
    require(step is None or (step.scales_ > 0).all(), model, "a feature's scale is not positive")


def _check_table(model: DataModel, schema: Schema) -> None:
    require(type(schema).__name__ == "Schema" and isinstance(schema.width, int), model, "it has no schema")
    require(schema.decimal in (".", ",") and _is_texts(schema.missing), model, "its schema's conventions are bad")
    for column in (*schema.columns, schema.target):
        require(_is_sound(column, schema.width), model, "a column's description is bad")
    require(len(schema.target.categories) == len(model.labels), model, "its target has not one category for each class")
    step, levels = model.preprocessor, [len(column.categories) for column in schema.columns]
    if step is not None or any(levels):
        require(isinstance(step, TablePreprocessor) and step.levels == levels, model, "its preprocessor is another's")
        for name in ("medians_", "means_", "scales_"):
            require_array(step, name, NUMBERS, (levels.count(0),))
    width = int(np.maximum(levels, 1).sum())
    require(width == model.estimator.n_features_in_, model, "its columns do not make the estimator's features")


def _is_sound(column: Column, width: int) -> bool:
    return (
        type(column).__name__ == "Column"
        and isinstance(column.name, str)
        and isinstance(column.position, int)
        and -1 <= column.position <= width
        and _is_texts(column.categories)
        and isinstance(column.spellings, list)
        and len(column.spellings) in (0, len(column.categories))
        and all(map(_is_texts, column.spellings))
    )
