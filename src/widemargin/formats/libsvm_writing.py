"""Writes LIBSVM's text format for models."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from widemargin import kernels
from widemargin.columns.model import DataModel
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.voting import VotingSVM
from widemargin.formats.atomic import replacing
from widemargin.formats.libsvm_names import KERNEL_TYPES, LABELS, SVM_TYPES
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Outputs, Votes
from widemargin.models.voting import class_pairs
from widemargin.runtime.arrays import Array, Matrix


def save_libsvm(model: object, path: str | os.PathLike[str]) -> None:
    """Write a kernel SVM for LIBSVM's ``svm-predict``, whose feature 1 is column 0.

    Parameters
    ----------
    model : estimator
        A fitted SVC, NuSVC, SVR, NuSVR or OneClassSVM, or one that the command built from unscaled LIBSVM text.
    path : path-like
        Where to write.

    Raises
    ------
    ValueError
        If the format cannot hold the model exactly: preprocessing, another kernel, or labels that are not integers.

    Examples
    --------
    >>> from pathlib import Path
    >>> from widemargin import SVC, save_libsvm
    >>> save_libsvm(SVC().fit([[0.0], [1.0]], [-1, 1]), "signs.libsvm")
    >>> Path("signs.libsvm").read_text().splitlines()[:2]
    ['svm_type c_svc', 'kernel_type rbf']
    """
    wrapper = model if isinstance(model, DataModel) else None
    if wrapper and (wrapper.schema or wrapper.preprocessor or (wrapper.target_mean, wrapper.target_scale) != (0, 1)):
        raise _refuse("preprocessing, which a model of a table or of scaled data has")
    estimator = wrapper.estimator if wrapper else model
    if not isinstance(estimator, KernelSVM) or type(estimator) not in SVM_TYPES.values():
        raise _refuse(f"a {type(estimator).__name__}")
    fitted = estimator._current_model()
    votes = fitted.outputs if isinstance(fitted.outputs, Votes) else None
    classes = len(votes.classes) if votes else 2
    sign = -1 if votes and classes == 2 else 1  # LIBSVM's positive score means the first label
    vectors, weights, counts = _support(fitted, classes)
    header = {
        "svm_type": _name(SVM_TYPES, estimator),
        **_kernel_header(fitted.kernel),
        "nr_class": str(classes),
        "total_sv": str(vectors.shape[0]),
        "rho": _numbers(-sign * fitted.intercepts),
    }
    if votes:
        if isinstance(estimator, VotingSVM) and estimator.break_ties and classes > 2:
            raise _refuse("break_ties")
        header |= _class_header(votes, wrapper.classes_ if wrapper and wrapper.labels else votes.classes)
        header["nr_sv"] = _numbers(counts)
    first_feature = wrapper.first_feature if wrapper else vars(estimator).get("first_feature_", 1)
    lines = [f"{name} {value}" for name, value in header.items()]
    lines += ["SV", *_vector_lines(vectors, sign * weights, first_feature)]
    with replacing(path) as stream:
        stream.write(("\n".join(lines) + "\n").encode())


def _refuse(what: str) -> ValueError:
    return ValueError(f"A LIBSVM model file cannot hold {what}. Use save, or to_onnx.")


def _numbers(values: ArrayLike) -> str:
    return " ".join(map(repr, np.asarray(values).tolist()))


def _name(table: Mapping[str, type], instance: object) -> str:
    return next(name for name, kind in table.items() if type(instance) is kind)


def _kernel_header(kernel: object) -> dict[str, str]:
    if not isinstance(kernel, kernels.Kernel) or type(kernel) not in KERNEL_TYPES.values():
        raise _refuse(f"the kernel {kernel!r}")
    parameters = {"gamma": kernel.rate()} if isinstance(kernel, kernels.RBF) else kernel.get_params()
    return {
        "kernel_type": _name(KERNEL_TYPES, kernel),
        **{name: _numbers([value]) for name, value in parameters.items()},
    }


def _support(model: KernelModel[Outputs], classes: int) -> tuple[Matrix, Array, Array]:
    """The support vectors, each one's coefficients, and how many each class has."""
    if model.planes is None and model.origin is None:
        counts = model.outputs.centre_counts if isinstance(model.outputs, Votes) else np.array([len(model.rows)])
        return sp.csr_array(model.centres), model.weights, counts
    # LIBSVM's sum over these large rows would be lost in rounding. Each score's plane alone gives it exactly.
    first, second = class_pairs(classes)
    return model.linear_planes.sparse(), np.eye(classes - 1)[second - 1], np.bincount(first, minlength=classes)


def _class_header(votes: Votes, labels: Array) -> dict[str, str]:
    if (
        labels.dtype.kind not in "biuf"
        or (labels != labels.astype(np.float64).clip(LABELS[0], LABELS[-1]).round()).any()
    ):
        raise _refuse("labels that are not 32-bit integers")
    if not votes.present.all():
        raise _refuse("a class that had no weight")
    header = {"label": _numbers(labels.astype(np.int64))}
    if votes.sigmoids is not None:
        if np.ptp(votes.class_weights):
            raise _refuse("probabilities together with class weights, which its labels would ignore")
        header["probA"], header["probB"] = map(_numbers, votes.platt_parameters())
    return header


def _vector_lines(vectors: Matrix, weights: Array, first_feature: int) -> Iterator[str]:
    for row, own in enumerate(weights):
        part = slice(vectors.indptr[row], vectors.indptr[row + 1])
        entries = zip((vectors.indices[part] + first_feature).tolist(), vectors.data[part].tolist(), strict=True)
        words = [f"{column}:{value!r}" for column, value in entries]
        if first_feature == 0 and row == 0 and 0 not in vectors.indices:
            words.insert(0, "0:0")  # it tells `load_libsvm` where the features start
        yield " ".join([_numbers(own), *words])
