"""A fitted model as an ONNX graph of standard operators, in float64."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from widemargin.backends.formula import CHI_SQUARED, COSINE, DOT, MANHATTAN, evaluate
from widemargin.backends.lengths import inverse_lengths
from widemargin.columns.model import DataModel
from widemargin.estimators.base import Estimator
from widemargin.estimators.voting import VotingSVM
from widemargin.formats.onnx_builder import Graph, Node
from widemargin.formats.onnx_inputs import features
from widemargin.kernels import Kernel
from widemargin.models.expansion import TiledExpansion
from widemargin.models.kernel_model import KernelModel
from widemargin.models.linear_model import LinearModel
from widemargin.models.outputs import ClassScores, Novelty, Outputs, Values, Votes
from widemargin.models.voting import class_pairs
from widemargin.runtime.arrays import Array
from widemargin.runtime.matrices import in_float64, minus

if TYPE_CHECKING:
    from onnx import ModelProto

_EXPORTED_METHODS = ("fit", "predict", "decision_function", "predict_proba")


def to_onnx(model: object) -> ModelProto:
    """Return the model as an ONNX graph. It needs the ``onnx`` extra.

    The input is ``X``, of float64. A model of a table has instead one input of shape (rows, 1) for each column
    that it uses: float64 with NaN for missing, or text. The first output is the label or the predicted value.
    Classifiers add ``scores`` and, if they have them, ``probabilities``.

    Parameters
    ----------
    model : estimator
        Any fitted widemargin estimator, a search, or a model that the command built.

    Returns
    -------
    graph : onnx.ModelProto
        Its ``SerializeToString()`` is what a runtime loads.

    Raises
    ------
    ValueError
        If ONNX cannot hold the model exactly.

    Examples
    --------
    >>> from widemargin import SVC, to_onnx
    >>> [output.name for output in to_onnx(SVC().fit([[0.0], [1.0]], [0, 1])).graph.output]
    ['label', 'scores']
    """
    estimator = _exportable(
        model.estimator if isinstance(model, DataModel) else getattr(model, "best_estimator_", model)
    )
    wrapper = model if isinstance(model, DataModel) else DataModel(estimator)
    fitted = estimator._current_model()
    if isinstance(fitted, KernelModel) and not isinstance(fitted.kernel, Kernel):
        raise ValueError("An ONNX graph cannot hold a precomputed kernel or a Python function.")
    graph = Graph()
    scores = _scores(graph, fitted, features(graph, wrapper, fitted.width))
    match outputs := fitted.outputs:
        case Values():
            values = scores * wrapper.target_scale + wrapper.target_mean
            if outputs.is_flat:
                graph.output("prediction", graph.sum(values, 1), np.float64)
            else:
                graph.output("prediction", values, np.float64, outputs.targets)
        case Novelty():
            flat = graph.sum(scores, 1)
            graph.output("label", graph.op("Where", flat < 0.0, np.array(-1), np.array(1)), np.int64)
            graph.output("scores", flat, np.float64)
        case _:
            break_ties = isinstance(estimator, VotingSVM) and estimator.break_ties
            _classify(graph, outputs, scores, wrapper.classes_ if wrapper.labels else outputs.classes, break_ties)
    return graph.model()


def _exportable(estimator: object) -> Estimator:
    kind = type(estimator)
    if not isinstance(estimator, Estimator):
        raise ValueError(f"to_onnx takes a widemargin model, not a {kind.__name__}.")
    for parent in kind.__mro__:
        replaced = [name for name in _EXPORTED_METHODS if name in vars(parent)]
        if replaced and not parent.__module__.startswith(("widemargin.", "sklearn.")):
            raise ValueError(f"An ONNX graph cannot hold the code of {parent.__name__}.{replaced[0]}.")
    return estimator


def _scores(graph: Graph, model: KernelModel[Outputs] | LinearModel[Values | ClassScores], X: Node) -> Node:
    if isinstance(model, LinearModel):
        return X @ model.planes.dense().T + model.intercepts
    if model.is_linear:
        return X @ model.linear_planes.dense().T + model.intercepts
    if not isinstance(model.expansion, TiledExpansion):  # there is no support vector
        return X @ np.zeros((model.training_shape[1], len(model.intercepts))) + model.intercepts
    formula = model.expansion.pairwise.formula
    sums = {name: _primitive(graph, name, X, model.expansion, model) for name in formula.primitives or (DOT,)}
    shaped_zeros = 0.0 * next(iter(sums.values()))  # a constant kernel would otherwise give one number
    values = evaluate(formula.shape, sums, formula.numbers, graph) + shaped_zeros
    return values @ model.weights_by_score().T + model.intercepts


def _primitive(graph: Graph, name: str, X: Node, expansion: TiledExpansion, model: KernelModel[Outputs]) -> Node:
    centres = in_float64(model.centres)
    if name == DOT:
        return X @ centres.T
    if name == COSINE:
        # A row of zeros is kept from dividing by zero with Max, as ONNX Runtime drops the addition of a tiny number.
        length = graph.sqrt(graph.op("Max", graph.sum(X * X, 1, keep=True), np.finfo(float).tiny))
        return (X @ centres.T) / length * inverse_lengths(centres)
    if name not in (MANHATTAN, CHI_SQUARED) and not expansion.pairwise.tiling.direct:
        origin = expansion.pairwise.layout.origin
        if origin is not None:
            X = X - (origin.toarray()[0] if sp.issparse(origin) else origin)
            centres = minus(centres, origin)
        norms = np.asarray((centres.multiply(centres) if sp.issparse(centres) else centres**2).sum(axis=1)).ravel()
        return graph.op("Max", graph.sum(X * X, 1, keep=True) + norms - 2.0 * (X @ centres.T), 0.0)
    rows = graph.op("Unsqueeze", X, np.array([1]))
    others = graph.op("Identity", centres)
    apart = rows - others
    if name == CHI_SQUARED:
        return graph.sum(apart * apart / graph.op("Max", rows + others, np.finfo(float).tiny), 2)
    return graph.sum(graph.op("Abs", apart) if name == MANHATTAN else apart * apart, 2)


def _classify(graph: Graph, outputs: ClassScores | Votes, scores: Node, labels: Array, break_ties: bool) -> None:
    classes = len(labels)
    sigmoids = outputs.sigmoids if isinstance(outputs, Votes) else None
    if sigmoids is not None and classes > 2:
        raise ValueError(
            "An ONNX graph cannot hold the coupled probabilities of more than two classes. Fit without them."
        )
    ranking = shown = scores
    if classes == 2:
        log_odds = scores if sigmoids is None else scores * sigmoids[:, 0] + sigmoids[:, 1]
        ranking = log_odds * np.array([0.0, 1.0])
        shown = graph.sum(scores, 1)
    elif isinstance(outputs, Votes):
        votes, shown = _votes(graph, outputs.present, scores)
        ranking = shown if break_ties else votes
    evidence = ranking if sigmoids is None else ranking + np.log(outputs.class_weights)
    labels = labels if labels.dtype.kind in "biuf" else labels.astype(str).astype(object)
    graph.output("label", graph.op("Gather", labels, graph.op("ArgMax", evidence, axis=1, keepdims=0)), labels.dtype)
    graph.output("scores", shown, np.float64, *([classes] if classes > 2 else []))
    if sigmoids is not None or (isinstance(outputs, ClassScores) and outputs.is_logistic):
        graph.output("probabilities", graph.op("Softmax", ranking, axis=1), np.float64, classes)


def _votes(graph: Graph, present: Array, scores: Node) -> tuple[Node, Node]:
    """Each class's votes, and those with its confidence added, as in `voting.class_scores`."""
    firsts, seconds = class_pairs(len(present))
    is_contested = (present[firsts] & present[seconds])[:, None]
    first = np.where(is_contested, np.eye(len(present))[firsts], 0.0)
    second = np.where(is_contested, np.eye(len(present))[seconds], 0.0)
    wins = graph.cast(scores > 0.0)
    votes = wins @ first + (1.0 - wins) @ second - np.where(present, 0.0, 1.0)
    confidence = scores @ (first - second)
    return votes, votes + confidence / (3.0 * (graph.op("Abs", confidence) + 1.0))
