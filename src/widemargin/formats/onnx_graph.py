"""A fitted model as an ONNX graph of standard operators, in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin.backends.formula import CHI_SQUARED, DOT, MANHATTAN, evaluate
from widemargin.columns.model import DataModel
from widemargin.estimators.base import Estimator
from widemargin.estimators.linear_base import LinearEstimator
from widemargin.formats.onnx_builder import Graph, Node
from widemargin.kernels import Kernel
from widemargin.kernels.builtin import is_linear
from widemargin.models.expansion import Expansion
from widemargin.models.machine import class_pairs
from widemargin.runtime.arrays import Array
from widemargin.runtime.matrices import minus


def to_onnx(model: Any) -> Any:
    """Return the model as an ``onnx.ModelProto``. It needs the ``onnx`` extra.

    The input is ``X``, of float64. A model of a table has instead one input of shape (rows, 1) for each column
    that it uses: float64 with NaN for missing, or text. The first output is the label or the predicted value.
    Classifiers add ``scores`` and, if they have them, ``probabilities``.

    Raises
    ------
    ValueError
        If ONNX cannot hold the model exactly.
    """
    wrapper = model if isinstance(model, DataModel) else DataModel(getattr(model, "best_estimator_", model))
    estimator, graph = wrapper.estimator, Graph()
    if not isinstance(estimator, Estimator):
        raise ValueError(f"to_onnx takes a widemargin model, not a {type(estimator).__name__}.")
    check_is_fitted(estimator)
    estimator._adopt_edits()
    scores = _scores(graph, estimator, _features(graph, wrapper))
    if wrapper.task == "classification":
        _classify(graph, estimator, scores, wrapper.classes_ if wrapper.labels else estimator.classes_)
    elif wrapper.task == "novelty":
        flat = graph.sum(scores, 1)
        graph.output("label", 1 - 2 * graph.cast(flat < 0.0, np.int64), np.int64)
        graph.output("scores", flat, np.float64)
    else:
        values, shape = scores * wrapper.target_scale + wrapper.target_mean, np.shape(estimator.intercept_)
        is_flat = not hasattr(type(estimator), "X_fit_") or estimator.dual_coef_.ndim == 1
        graph.output("prediction", graph.sum(values, 1) if is_flat else values, np.float64, *(() if is_flat else shape))
    return graph.model()


def _features(graph: Graph, model: DataModel) -> Node:
    step = model.preprocessor
    if model.schema is None:
        X = graph.input("X", np.float64, model.estimator.n_features_in_)
        return X if step is None else X / step.scales_
    numbers, indicators = [], []
    for column in model.schema.columns:
        cells = graph.input(column.name, object if column.categories else np.float64, 1)
        if not column.categories:
            numbers.append(cells)
            continue
        # ONNX has no portable way to fold letter case, so the usual spellings are listed.
        groups = [
            [*s, key] if key else [*s, *model.schema.missing]
            for key, s in zip(column.categories, column.spellings, strict=True)
        ]
        codes = {
            case(text): code
            for code, group in enumerate(groups)
            for text in group
            for case in (str, str.lower, str.upper, str.title)
        }
        mapping = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": -1}
        indicators.append(
            graph.cast(
                graph.op(
                    "Equal", graph.op("LabelEncoder", cells, domain="ai.onnx.ml", **mapping), np.arange(len(groups))
                )
            )
        )
    if numbers:
        values = graph.op("Concat", *numbers, axis=1)
        indicators.insert(
            0, (graph.op("Where", graph.op("IsNaN", values), step.medians_, values) - step.means_) / step.scales_
        )
    return graph.op("Concat", *indicators, axis=1)


def _scores(graph: Graph, model: Any, X: Node) -> Node:
    if isinstance(model, LinearEstimator):
        return X @ model._theta()[:-1] + model._theta()[-1]
    if not isinstance(model.kernel_, Kernel):
        raise ValueError("An ONNX graph cannot hold a precomputed kernel or a Python function.")
    machine = model._machine
    if is_linear(model.kernel_):
        return X @ machine.coefficients.T + machine.intercepts
    if not len(model.support_):
        return X @ np.zeros((model.n_features_in_, len(machine.intercepts))) + machine.intercepts
    formula = model.kernel_.traced()
    sums = {name: _primitive(graph, name, X, machine.expansion) for name in formula.primitives or (DOT,)}
    values = evaluate(formula.shape, sums, formula.numbers, graph) + 0.0 * next(iter(sums.values()))
    return values @ machine.weights_by_score().T + machine.intercepts


def _primitive(graph: Graph, name: str, X: Node, expansion: Expansion) -> Node:
    centres = expansion.centres
    if name == DOT:
        return X @ centres.T
    if name not in (MANHATTAN, CHI_SQUARED) and not expansion.needs_direct_distances:
        if expansion.origin is not None:
            X, centres = X - expansion.origin, minus(centres, expansion.origin)
        norms = np.asarray((centres.multiply(centres) if sp.issparse(centres) else centres**2).sum(axis=1)).ravel()
        return graph.op("Max", graph.sum(X * X, 1, keep=True) + norms - 2.0 * (X @ centres.T), 0.0)
    rows, centres = graph.op("Unsqueeze", X, np.array([1])), graph.op("Identity", centres)
    apart = rows - centres
    if name == CHI_SQUARED:
        return graph.sum(apart * apart / graph.op("Max", rows + centres, 1e-300), 2)
    return graph.sum(graph.op("Abs", apart) if name == MANHATTAN else apart * apart, 2)


def _classify(graph: Graph, model: Any, scores: Node, labels: Array) -> None:
    classes, is_calibrated, shown = len(labels), len(getattr(model, "probA_", ())) > 0, scores
    if is_calibrated and classes > 2:
        raise ValueError(
            "An ONNX graph cannot hold the coupled probabilities of more than two classes. Fit without them."
        )
    if classes == 2:
        odds = scores * -model.probA_ + model.probB_ if is_calibrated else scores
        ranking, shown = odds * np.array([0.0, 1.0]), graph.sum(scores, 1)
    elif hasattr(model, "n_support_"):
        first, second = (np.eye(classes)[side] for side in class_pairs(classes))
        present, wins = model.present_classes_, graph.cast(scores > 0.0)
        counts = ((first + second) @ present == 2)[:, None]
        votes, confidence = (
            wins @ (first * counts) + (1.0 - wins) @ (second * counts) - 1.0 * ~present,
            scores @ ((first - second) * counts),
        )
        shown = votes + confidence / (3.0 * (graph.op("Abs", confidence) + 1.0))
        ranking = shown if model.break_ties else votes
    else:
        ranking = scores
    evidence = ranking + np.log(model.class_weight_) if is_calibrated else ranking
    labels = labels if labels.dtype.kind in "biuf" else labels.astype(str).astype(object)
    graph.output("label", graph.op("Gather", labels, graph.op("ArgMax", evidence, axis=1, keepdims=0)), labels.dtype)
    graph.output("scores", shown, np.float64, *(classes,) * (classes > 2))
    if hasattr(model, "predict_proba") and (is_calibrated or not hasattr(model, "probA_")):
        graph.output("probabilities", graph.op("Softmax", ranking, axis=1), np.float64, classes)
