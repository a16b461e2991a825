"""Checks on fitted attributes that came from a file or were edited. Compiled code trusts their shapes."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import scipy.sparse as sp

Shape = tuple[int | None, ...]  # None allows any length

NUMBERS, WHOLE, FLAGS = "fiu", "iu", "b"  # as NumPy's kinds


def require(condition: object, model: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"The internal representation of {type(model).__name__} was altered: {fault}.")


def require_array(model: object, name: str, kinds: str, *shapes: Shape, may_be_sparse: bool = False) -> None:
    """Require an attribute to be an array of one of these kinds and shapes, with only finite numbers."""
    value = vars(model).get(name)
    is_sparse = may_be_sparse and sp.issparse(value) and getattr(value, "format", "") == "csr"
    require(isinstance(value, np.ndarray) or is_sparse, model, f"{name} is not an array")
    assert value is not None
    require(value.dtype.kind in kinds, model, f"{name} has the type {value.dtype}")
    fits = any(_has_shape(value.shape, shape) for shape in shapes)
    require(fits, model, f"its shapes disagree: {name} has the shape {value.shape}, and should have {shapes[0]}")
    if value.dtype.kind == "f":
        require(np.isfinite(value.data if is_sparse else value).all(), model, f"{name} is not finite")


def _has_shape(found: tuple[int, ...], wanted: Shape) -> bool:
    return len(found) == len(wanted) and all(size in (None, own) for own, size in zip(found, wanted, strict=True))


def require_classes(model: object) -> int:
    """Check ``classes_`` and any ``class_weight_``, and return the number of classes."""
    require_array(model, "classes_", "biufUSMmO", (None,))
    labels = vars(model)["classes_"].tolist()
    require(all(isinstance(label, Hashable) and label is not None for label in labels), model, "a class is no label")
    require(len(set(labels)) == len(labels) >= 2, model, "classes_ does not hold two or more distinct labels")
    if "class_weight_" in vars(model):
        require_array(model, "class_weight_", NUMBERS, (len(labels),))
        require(vars(model)["class_weight_"].min() >= 0, model, "a class weight is negative")
    return len(labels)


def class_score_count(model: object) -> int:
    """How many scores a classifier has that gives each class one."""
    classes = require_classes(model)
    return 1 if classes == 2 else classes
