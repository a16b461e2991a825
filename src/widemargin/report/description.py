"""A fitted model, described as plain data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from widemargin.columns.model import DataModel
from widemargin.models.report import FitReport
from widemargin.tables.wording import MOST_LISTED_NAMES, shortened_list

if TYPE_CHECKING:
    from widemargin.columns.schema import Column

Facts: TypeAlias = dict[str, object]  # the values are what strict JSON can hold

UNKNOWN = "unknown"


def describe(model: DataModel, *, unknown: str | None = UNKNOWN) -> Facts:
    """``unknown`` stands for each figure that the fit had no time to compute."""
    estimator = model.estimator
    facts: Facts = {
        "model": type(estimator).__name__,
        "task": model.task,
        "parameters": estimator.get_params(deep=False),
    }
    if hasattr(estimator, "kernel_"):
        facts["kernel"] = estimator.kernel_
    if model.labels:
        facts["labels"] = model.labels
    if model.schema:
        facts["target"] = model.schema.target.name
        facts["columns"] = {column.name: _describe_column(column) for column in model.schema.columns}
    facts["features"] = estimator.n_features_in_
    if hasattr(estimator, "support_"):
        facts["support_vectors"] = len(estimator.support_)
    if hasattr(estimator, "margin_"):
        facts["margin"] = _replace_nan(np.asarray(estimator.margin_).tolist(), unknown)
    if hasattr(estimator, "fit_report_"):
        facts["certificate"] = _describe_fit(estimator.fit_report_, unknown)
    return {name: _plain(value) for name, value in facts.items()}


def as_text(value: object) -> str:
    """One fact, on one line."""
    if isinstance(value, list):
        return shortened_list([as_text(part) for part in value], MOST_LISTED_NAMES)
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value)


def _describe_column(column: Column) -> str | list[str]:
    if not column.categories:
        return "number"
    categories = zip(column.categories, column.spellings, strict=True)
    return [spellings[0] if key else "(missing)" for key, spellings in categories]


def _describe_fit(report: FitReport, unknown: str | None) -> Facts:
    names = [field.name for field in dataclasses.fields(report) if field.name != "history"]
    if not report.plan:  # a file of format 1 has none
        names.remove("plan")
    return {name: _replace_nan(getattr(report, name), unknown) for name in names}


def _replace_nan(value: object, unknown: str | None) -> object:
    if isinstance(value, list):
        return [_replace_nan(part, unknown) for part in value]
    if isinstance(value, float) and math.isnan(value):
        return unknown
    return value


def _plain(value: object) -> object:
    """What strict JSON can hold. Anything else, such as a kernel or infinity, becomes its repr."""
    match value:
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case Mapping():
            return {str(name): _plain(part) for name, part in value.items()}
        case list() | tuple():
            return [_plain(part) for part in value]
        case None | str() | int():
            return value
        case float() if math.isfinite(value):
            return value
        case _:
            return repr(value)
