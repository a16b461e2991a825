"""LIBSVM's text format for models."""

from __future__ import annotations

import itertools
import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin import kernels
from widemargin.columns.model import DataModel
from widemargin.estimators.certification import LIBSVM_TYPES
from widemargin.estimators.kernel_based import NAMED_KERNELS
from widemargin.estimators.svc import SVC, NuSVC
from widemargin.estimators.targets import MOST_CLASSES
from widemargin.formats.atomic import replacing
from widemargin.models.machine import class_pairs
from widemargin.runtime.arrays import Array
from widemargin.tables.libsvm_text import parse

_KERNELS = {"linear": kernels.Linear, "polynomial": kernels.Polynomial, "rbf": kernels.RBF, "sigmoid": kernels.Sigmoid}
_SINGLE_VALUES = ("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv")
_WHOLE_VALUES = ("degree", "nr_class", "total_sv", "label", "nr_sv")
_DENSITY_MARKS = 10  # of a one-class model's probabilities, which are read and left unused
# Python would also take 1_000, and the digits of other scripts.
_WORD, _WHOLE, _REAL = r"\w+", r"[+-]?[0-9]+", r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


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
    first = getattr(model, "first_feature_", 1)
    labels = getattr(model, "classes_", None) if not isinstance(model, DataModel) or model.labels else None
    if isinstance(model, DataModel):
        if model.schema or model.preprocessor or (model.target_mean, model.target_scale) != (0, 1):
            raise _refuse("preprocessing, which a model of a table or of scaled data has")
        first, model = model.first_feature, model.estimator
    if type(model) not in LIBSVM_TYPES.values():
        raise _refuse(f"a {type(model).__name__}")
    check_is_fitted(model)
    model._adopt_edits()
    if type(model.kernel_) not in _KERNELS.values():
        raise _refuse(f"the kernel {model.kernel_!r}")
    header = {"svm_type": _key(LIBSVM_TYPES, model), "kernel_type": _key(_KERNELS, model.kernel_)}
    parameters = (
        {"gamma": model.kernel_.rate()} if isinstance(model.kernel_, kernels.RBF) else model.kernel_.get_params()
    )
    header |= {name: _numbers([value]) for name, value in parameters.items()}
    classes, sign = 2 if labels is None else len(labels), -1 if labels is not None and len(labels) == 2 else 1
    vectors, coefficients, counts = _support(model, classes)
    header |= {
        "nr_class": str(classes),
        "total_sv": str(vectors.shape[0]),
        "rho": _numbers(-sign * model.intercept_),
    }
    if labels is not None:
        header |= _class_header(model, labels) | {"nr_sv": _numbers(counts)}
    lines = [f"{name} {value}" for name, value in header.items()]
    lines.append("SV")
    for row, weights in enumerate(sign * coefficients):
        part = slice(vectors.indptr[row], vectors.indptr[row + 1])
        entries = zip((vectors.indices[part] + first).tolist(), vectors.data[part].tolist(), strict=True)
        words = [f"{column}:{value!r}" for column, value in entries]
        if first == 0 and row == 0 and 0 not in vectors.indices:
            words.insert(0, "0:0")  # it tells `load_libsvm` where the features start
        lines.append(" ".join([_numbers(weights), *words]))
    with replacing(path) as stream:
        stream.write(("\n".join(lines) + "\n").encode())


def _support(model: Any, classes: int) -> tuple[Any, Array, Array]:
    """The support vectors, each one's coefficients, and how many each class has."""
    machine = model._machine
    if machine.planes is None and machine.origin is None:
        return sp.csr_array(machine.expansion.centres), machine.expansion.weights, model.n_support_
    # LIBSVM's sum over these large rows would be lost in rounding. Each score's plane alone gives it exactly.
    first, second = class_pairs(classes)
    return sp.csr_array(machine.coefficients), np.eye(classes - 1)[second - 1], np.bincount(first, minlength=classes)


def _key(table: dict[str, Any], instance: Any) -> str:
    return next(name for name, kind in table.items() if type(instance) is kind)


def _class_header(model: Any, labels: Array) -> dict[str, str]:
    if labels.dtype.kind not in "biuf" or (labels != labels.astype(np.float64).clip(-(2**31), 2**31 - 1).round()).any():
        raise _refuse("labels that are not 32-bit integers")
    if len(labels) > 2 and (model.break_ties or not model.present_classes_.all()):
        raise _refuse("break_ties" if model.break_ties else "a class that had no weight")
    if len(model.probA_) and np.ptp(model.class_weight_):
        raise _refuse("probabilities together with class weights, which its labels would ignore")
    sigmoids = {"probA": _numbers(model.probA_), "probB": _numbers(model.probB_)} if len(model.probA_) else {}
    return {"label": _numbers(labels.astype(np.int64)), **sigmoids}


def load_libsvm(path: str | os.PathLike[str]) -> Any:
    """Read a model that LIBSVM wrote, as a fitted estimator.

    Its column 0 is feature 1, unless the file has a feature 0. ``first_feature_`` says which.

    The file does not say how many features there are, so the model takes rows of any width, as LIBSVM does. Nor
    does it hold ``C``, ``nu`` or the training rows' numbers. More than two ``classes_`` keep the file's order.
    """
    try:
        head, *body = re.split(
            r"^SV[ \t]*\n", Path(path).read_text(encoding="utf-8-sig"), maxsplit=1, flags=re.MULTILINE
        )
        if not body or (not body[0].endswith("\n") and body[0]):
            raise ValueError("it is cut short")
        return _build(_read_header(head), [line.split() for line in body[0].splitlines() if line.strip()])
    except (ValueError, LookupError, OverflowError) as error:
        cause = f"it lacks, or has an unsupported, {error}" if isinstance(error, LookupError) else error
        raise ValueError(f"{path} is not a valid LIBSVM model: {cause}") from error


def _read_header(text: str) -> dict[str, list[str]]:
    """Take each keyword with its values. Like LIBSVM, read word by word and refuse any that is out of place."""
    header: dict[str, list[str]] = {}
    words = iter(text.split())
    for keyword in words:
        if keyword in header:
            raise ValueError(f"it gives {keyword} twice")
        classes = int(header.get("nr_class", ["0"])[0])
        if "nr_class" in header and not 2 <= classes <= MOST_CLASSES:
            raise ValueError("nr_class is out of range")
        pairs = math.comb(classes, 2)
        counts = {"rho": pairs, "probA": pairs, "probB": pairs, "label": classes, "nr_sv": classes}
        counts |= dict.fromkeys(_SINGLE_VALUES, 1) | {"prob_density_marks": _DENSITY_MARKS}
        if not counts.get(keyword):
            raise ValueError(f"{keyword[:40]!r} is unknown, or out of place")
        header[keyword] = list(itertools.islice(words, counts[keyword]))
        pattern = _WORD if keyword.endswith("_type") else _WHOLE if keyword in _WHOLE_VALUES else _REAL
        if len(header[keyword]) < counts[keyword] or not all(re.fullmatch(pattern, word) for word in header[keyword]):
            raise ValueError(f"{keyword} should have {counts[keyword]} value(s) of the right kind")
    return header


def _build(header: dict[str, list[str]], lines: list[list[str]]) -> Any:
    def values(name: str, count: int, dtype: Any = np.float64) -> Array:
        found = np.array(header[name], dtype)
        if len(found) != count or not np.isfinite(found).all():
            raise ValueError(f"{name} should be {count} finite number(s)")
        return found

    classes, kernel = int(header["nr_class"][0]), header["kernel_type"][0]
    if not 2 <= classes <= MOST_CLASSES or len(lines) != int(header["total_sv"][0]):
        raise ValueError("nr_class is out of range, or total_sv is not the number of support vectors")
    if any("#" in word or word.startswith("qid") for line in lines for word in line):
        raise ValueError("a support vector has more than coefficients and features")
    parameters = {
        name: (int if name == "degree" else float)(header[name][0])
        for name in _KERNELS[kernel]().get_params()
        if name != "sigma"
    }
    model = LIBSVM_TYPES[header["svm_type"][0]](kernel=kernel.replace("polynomial", "poly"), **parameters)
    model._validate_params()
    weights = np.array([line[: classes - 1] for line in lines], np.float64).reshape(len(lines), classes - 1).T
    vectors = parse([" ".join(["0", *line[classes - 1 :]]) for line in lines] or ["0"])[0][: len(lines)]
    model.first_feature_ = 0 if 0 in vectors.indices else 1
    model.kernel_ = NAMED_KERNELS[model.kernel](parameters.get("gamma", 1.0), model.degree, model.coef0)
    model.support_vectors_ = vectors[:, min(model.first_feature_, vectors.shape[1] - 1) :]
    model.support_, model.shape_fit_ = np.arange(len(lines), dtype=np.int32), model._vectors.shape
    model.n_features_in_, model.any_width_, model.n_support_ = model.shape_fit_[1], True, np.array([len(lines)])
    model.dual_coef_, model.intercept_ = weights, -values("rho", math.comb(classes, 2))
    if isinstance(model, SVC | NuSVC):
        model.classes_, model.n_support_ = values("label", classes, np.int64), values("nr_sv", classes, np.int64)
        model.present_classes_, model.probability = np.ones(classes, np.bool_), "probA" in header
        model.probA_, model.probB_ = (
            values(n, len(model.intercept_)) if model.probability else np.empty(0) for n in ("probA", "probB")
        )
        model._check_attributes()
        if classes == 2:
            _orient(model)
    elif classes != 2:
        raise ValueError("nr_class must be 2 for this svm_type")
    model._check_attributes()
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
