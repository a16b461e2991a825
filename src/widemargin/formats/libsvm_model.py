"""LIBSVM's text format for models."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin import kernels
from widemargin.compute.arrays import Array
from widemargin.data.libsvm_text import parse
from widemargin.data.model import DataModel
from widemargin.estimators.certification import LIBSVM_TYPES
from widemargin.estimators.kernel_based import NAMED_KERNELS
from widemargin.estimators.svc import SVC, NuSVC
from widemargin.estimators.targets import MOST_CLASSES
from widemargin.formats.atomic import replacing

_KERNELS = {"linear": kernels.Linear, "polynomial": kernels.Polynomial, "rbf": kernels.RBF, "sigmoid": kernels.Sigmoid}


def _refuse(what: str) -> ValueError:
    return ValueError(f"A LIBSVM model file cannot hold {what}. Use save, or to_onnx.")


def _numbers(values: Any) -> str:
    return " ".join(map(repr, np.asarray(values).tolist()))


def save_libsvm(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a kernel SVM for LIBSVM's ``svm-predict``, whose feature 1 is column 0.

    Raises
    ------
    ValueError
        If the format cannot hold the model exactly: preprocessing, another kernel, or labels that are not integers.
    """
    first, labels = 1, getattr(model, "classes_", None) if not isinstance(model, DataModel) or model.labels else None
    if isinstance(model, DataModel):
        if model.schema or model.preprocessor or (model.target_mean, model.target_scale) != (0, 1):
            raise _refuse("preprocessing, which a model of a table or of scaled data has")
        first, model = model.first_feature, model.estimator
    if type(model) not in LIBSVM_TYPES.values():
        raise _refuse(f"a {type(model).__name__}")
    check_is_fitted(model)
    if type(model.kernel_) not in _KERNELS.values():
        raise _refuse(f"the kernel {model.kernel_!r}")
    header = {"svm_type": _key(LIBSVM_TYPES, model), "kernel_type": _key(_KERNELS, model.kernel_)}
    parameters = (
        {"gamma": model.kernel_.rate()} if isinstance(model.kernel_, kernels.RBF) else model.kernel_.get_params()
    )
    header |= {name: _numbers([value]) for name, value in parameters.items()}
    classes, sign = 2 if labels is None else len(labels), -1 if labels is not None and len(labels) == 2 else 1
    header |= {
        "nr_class": str(classes),
        "total_sv": str(len(model.support_)),
        "rho": _numbers(-sign * model.intercept_),
    }
    if labels is not None:
        header |= _class_header(model, labels)
    vectors, lines = sp.csr_array(model.support_vectors_), [f"{name} {value}" for name, value in header.items()]
    lines.append("SV")
    for row, weights in enumerate(sign * model._dense_dual_coef().T):
        part = slice(vectors.indptr[row], vectors.indptr[row + 1])
        entries = zip((vectors.indices[part] + first).tolist(), vectors.data[part].tolist(), strict=True)
        lines.append(" ".join([_numbers(weights), *(f"{column}:{value!r}" for column, value in entries)]))
    with replacing(path) as stream:
        stream.write(("\n".join(lines) + "\n").encode())


def _key(table: dict[str, Any], instance: Any) -> str:
    return next(name for name, kind in table.items() if type(instance) is kind)


def _class_header(model: Any, labels: Array) -> dict[str, str]:
    if labels.dtype.kind not in "biuf" or (labels != labels.astype(np.float64).clip(-(2**31), 2**31 - 1).round()).any():
        raise _refuse("labels that are not 32-bit integers")
    if len(labels) > 2 and (model.break_ties or not model.present_classes_.all()):
        raise _refuse("break_ties" if model.break_ties else "a class that had no weight")
    sigmoids = {"probA": _numbers(model.probA_), "probB": _numbers(model.probB_)} if len(model.probA_) else {}
    return {"label": _numbers(labels.astype(np.int64)), **sigmoids, "nr_sv": _numbers(model.n_support_)}


def load_libsvm(path: str | os.PathLike[str]) -> Any:
    """Read a model that LIBSVM wrote, as a fitted estimator whose column 0 is feature 1.

    The file does not say how many features there are, so the model takes rows of any width, as LIBSVM does. Nor
    does it hold ``C``, ``nu`` or the training rows' numbers. More than two ``classes_`` keep the file's order.
    """
    try:
        head, *body = re.split(
            r"^SV[ \t]*\n", Path(path).read_text(encoding="utf-8-sig"), maxsplit=1, flags=re.MULTILINE
        )
        if not body or (not body[0].endswith("\n") and body[0]):
            raise ValueError("it is cut short")
        header = {words[0]: words[1:] for words in map(str.split, head.splitlines()) if words}
        return _build(header, [line.split() for line in body[0].splitlines() if line.strip()])
    except (ValueError, LookupError, OverflowError) as error:
        cause = f"it lacks, or has an unsupported, {error}" if isinstance(error, LookupError) else error
        raise ValueError(f"{path} is not a valid LIBSVM model: {cause}") from error


def _build(header: dict[str, list[str]], lines: list[list[str]]) -> Any:
    def values(name: str, count: int, dtype: Any = np.float64) -> Array:
        found = np.array(header[name], dtype)
        if len(found) != count or not np.isfinite(found).all():
            raise ValueError(f"{name} should be {count} finite number(s)")
        return found

    classes, kernel = int(header["nr_class"][0]), header["kernel_type"][0]
    if not 2 <= classes <= MOST_CLASSES or len(lines) != int(header["total_sv"][0]):
        raise ValueError("nr_class is out of range, or total_sv is not the number of support vectors")
    parameters = {
        name: (int if name == "degree" else float)(header[name][0])
        for name in _KERNELS[kernel]().get_params()
        if name != "sigma"
    }
    model = LIBSVM_TYPES[header["svm_type"][0]](kernel=kernel.replace("polynomial", "poly"), **parameters)
    model._validate_params()
    weights = np.array([line[: classes - 1] for line in lines], np.float64).reshape(len(lines), classes - 1).T
    vectors = parse([" ".join(["0", *line[classes - 1 :]]) for line in lines] or ["0"])[0][: len(lines)]
    if 0 in vectors.indices or not np.isfinite(weights).all():
        raise ValueError("a feature is numbered 0, or a coefficient is not finite")
    model.kernel_ = NAMED_KERNELS[model.kernel](parameters.get("gamma", 1.0), model.degree, model.coef0)
    model.support_vectors_ = vectors[:, min(1, vectors.shape[1] - 1) :]
    model.support_, model.shape_fit_ = np.arange(len(lines), dtype=np.int32), model.support_vectors_.shape
    model.n_features_in_, model.any_width_, model.n_support_ = model.shape_fit_[1], True, np.array([len(lines)])
    model.dual_coef_, model.intercept_ = weights, -values("rho", math.comb(classes, 2))
    if isinstance(model, SVC | NuSVC):
        model.classes_, model.n_support_ = values("label", classes, np.int64), values("nr_sv", classes, np.int64)
        model.present_classes_, model.probability = np.ones(classes, np.bool_), "probA" in header
        model.probA_, model.probB_ = (
            values(n, len(model.intercept_)) if model.probability else np.empty(0) for n in ("probA", "probB")
        )
        if classes == 2:
            _orient(model)
    elif classes != 2:
        raise ValueError("nr_class must be 2 for this svm_type")
    model._restore()
    return model


def _orient(model: Any) -> None:
    """LIBSVM's positive score means its first label, and ours the larger of two."""
    if model.classes_[0] < model.classes_[1]:
        model.dual_coef_, model.intercept_ = -model.dual_coef_, -model.intercept_
    else:
        order = np.roll(model.support_, -model.n_support_[0])
        model.support_vectors_, model.dual_coef_ = model.support_vectors_[order], model.dual_coef_[:, order]
        model.classes_, model.n_support_, model.probB_ = model.classes_[::-1], model.n_support_[::-1], -model.probB_
