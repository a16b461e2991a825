"""A fitted model, described as plain data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from widemargin.columns.model import DataModel


def plain(value: Any) -> Any:
    """What strict JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(name): plain(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    is_plain = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else repr(value)


def describe(model: DataModel) -> dict[str, Any]:
    estimator = model.estimator
    found = {"model": type(estimator).__name__, "task": model.task, "parameters": estimator.get_params(deep=False)}
    found |= {"kernel": estimator.kernel_} if hasattr(estimator, "kernel_") else {}
    found |= {"labels": model.labels} if model.labels else {}
    if model.schema:
        columns = {
            c.name: [s[0] if k else "(missing)" for k, s in zip(c.categories, c.spellings, strict=True)] or "number"
            for c in model.schema.columns
        }
        found |= {"target": model.schema.target.name, "columns": columns}
    found |= {"features": estimator.n_features_in_}
    found |= {"support_vectors": len(estimator.support_)} if hasattr(estimator, "support_") else {}
    found |= {"margin": estimator.margin_} if hasattr(estimator, "margin_") else {}
    if hasattr(estimator, "fit_report_"):
        found |= {
            "certificate": {name: value for name, value in vars(estimator.fit_report_).items() if name != "history"}
        }
    return plain(found)


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(as_text, value[:30])) + (f" and {len(value) - 30} more" if value[30:] else "")
    return f"{value:.6g}" if isinstance(value, float) else str(value)
