"""Reads LIBSVM's text format for models."""

from __future__ import annotations

import itertools
import math
import os
import re
from pathlib import Path
from typing import TypeAlias

import numpy as np

from widemargin.estimators.kernel_based import NAMED_KERNELS
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.single import OneClassSVM
from widemargin.estimators.targets import MOST_CLASSES
from widemargin.estimators.voting import VotingSVM
from widemargin.formats.libsvm_names import KERNEL_TYPES, LABELS, SVM_TYPES
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Novelty, Outputs, Values, Votes
from widemargin.runtime.arrays import Array, Matrix, UserData
from widemargin.tables.libsvm_text import parse

Header: TypeAlias = dict[str, list[str]]

_SINGLE_VALUES = ("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv")
_WHOLE_VALUES = ("degree", "nr_class", "total_sv", "label", "nr_sv")
_DENSITY_MARKS = 10  # of a one-class model's probabilities, which are read and left unused
# Python would also take 1_000, and the digits of other scripts.
_WORD = r"\w+"
_WHOLE = r"[+-]?[0-9]+"
_REAL = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


def load_libsvm(path: str | os.PathLike[str]) -> UserData:
    """Read a model that LIBSVM wrote, as a fitted estimator.

    Its column 0 is feature 1, unless the file has a feature 0. ``first_feature_`` says which.

    The file does not say how many features there are, so the model takes rows of any width, as LIBSVM does. Nor
    does it hold ``C``, ``nu`` or the training rows' numbers. More than two ``classes_`` keep the file's order.

    Parameters
    ----------
    path : path-like
        A file from ``svm-train`` or `save_libsvm`.

    Returns
    -------
    model : estimator
        An SVC, NuSVC, SVR, NuSVR or OneClassSVM.

    Examples
    --------
    >>> from widemargin import SVC, load_libsvm, save_libsvm
    >>> save_libsvm(SVC().fit([[0.0], [1.0]], [-1, 1]), "signs.libsvm")
    >>> load_libsvm("signs.libsvm").predict([[0.9]])
    array([1])
    """
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        head, *body = re.split(r"^SV[ \t]*\n", text, maxsplit=1, flags=re.MULTILINE)
        if not body or (body[0] and not body[0].endswith("\n")):
            raise ValueError("it is cut short")
        return _build(_read_header(head), [line.split() for line in body[0].splitlines() if line.strip()])
    except (ValueError, LookupError, OverflowError) as error:
        cause = f"it lacks, or has an unsupported, {error}" if isinstance(error, LookupError) else error
        raise ValueError(f"{path} is not a valid LIBSVM model: {cause}") from error


def _read_header(text: str) -> Header:
    """Take each keyword with its values. Like LIBSVM, read word by word and refuse any that is out of place."""
    header: Header = {}
    words = iter(text.split())
    for keyword in words:
        if keyword in header:
            raise ValueError(f"it gives {keyword} twice")
        classes = int(header.get("nr_class", ["0"])[0])
        if classes == 1:
            raise ValueError("it was trained on one class, and a classifier needs two")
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


def _build(header: Header, lines: list[list[str]]) -> KernelSVM:
    estimator = _estimator(header)
    classes = int(header["nr_class"][0])
    if not 2 <= classes <= MOST_CLASSES or len(lines) != int(header["total_sv"][0]):
        raise ValueError("nr_class is out of range, or total_sv is not the number of support vectors")
    weights, vectors, first_feature = _support(lines, classes)
    intercepts = -np.array(header["rho"], np.float64)
    numbers = np.arange(len(lines))
    outputs: Outputs = Novelty() if isinstance(estimator, OneClassSVM) else Values()
    if isinstance(estimator, VotingSVM):
        outputs = _votes(header)
        estimator.probability = outputs.sigmoids is not None
        # LIBSVM's positive score means its first label, and ours the larger of two.
        if classes == 2 and outputs.classes[0] < outputs.classes[1]:
            weights = -weights
            intercepts = -intercepts
        elif classes == 2:
            order = np.roll(numbers, -outputs.centre_counts[0])
            vectors = vectors[order]
            weights = weights[order]
            outputs = _swapped(outputs)
    elif classes != 2:
        raise ValueError("nr_class must be 2 for this svm_type")
    gamma = float(header.get("gamma", ["1"])[0])
    kernel = NAMED_KERNELS[str(estimator.kernel)](gamma, int(estimator.degree), estimator.coef0)
    model = KernelModel(outputs, kernel, vectors, weights, intercepts, numbers, tuple(map(int, vectors.shape)))
    estimator._restore(model, {"n_features_in_": model.width, "any_width_": True, "first_feature_": first_feature})
    return estimator


def _estimator(header: Header) -> KernelSVM:
    kernel = header["kernel_type"][0]
    names = KERNEL_TYPES[kernel]().get_params().keys() - {"sigma"}
    parameters = {name: (int if name == "degree" else float)(header[name][0]) for name in sorted(names)}
    return SVM_TYPES[header["svm_type"][0]]().set_params(kernel=kernel.replace("polynomial", "poly"), **parameters)


def _support(lines: list[list[str]], classes: int) -> tuple[Array, Matrix, int]:
    """The coefficients, the support vectors, and the number of the feature in their column 0."""
    if any("#" in word or word.startswith("qid") for line in lines for word in line):
        raise ValueError("a support vector has more than coefficients and features")
    weights = np.array([line[: classes - 1] for line in lines], np.float64).reshape(len(lines), classes - 1)
    vectors = parse([" ".join(["0", *line[classes - 1 :]]) for line in lines] or ["0"])[0][: len(lines)]
    first_feature = 0 if 0 in vectors.indices else 1
    return weights, vectors[:, min(first_feature, vectors.shape[1] - 1) :], first_feature


def _votes(header: Header) -> Votes:
    labels = list(map(int, header["label"]))
    if not all(label in LABELS for label in labels):
        raise ValueError("a label is not a 32-bit integer")
    sigmoids = None
    if "probA" in header:
        sigmoids = Votes.sigmoids_from(np.array(header["probA"], np.float64), np.array(header["probB"], np.float64))
    count = len(labels)
    return Votes(
        np.array(labels), np.ones(count), np.ones(count, np.bool_), np.array(header["nr_sv"], np.int64), sigmoids
    )


def _swapped(votes: Votes) -> Votes:
    """The two classes in the other order."""
    sigmoids = None if votes.sigmoids is None else votes.sigmoids * [1, -1]
    return Votes(votes.classes[::-1], votes.class_weights, votes.present, votes.centre_counts[::-1], sigmoids)
