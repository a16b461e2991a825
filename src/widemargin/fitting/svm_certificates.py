"""The certificate of a kernel SVM, from its model and its training data alone."""

from __future__ import annotations

import numpy as np

from widemargin.fitting.labels import Labels
from widemargin.fitting.pairs import Pairs
from widemargin.fitting.svm import Recipe
from widemargin.models.kernel_model import KernelModel
from widemargin.models.outputs import Outputs, Votes
from widemargin.models.report import Certificate
from widemargin.models.voting import class_pairs
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import take_rows
from widemargin.solvers.formulations import Formulation


def _intercepts_at_the_origin(model: KernelModel[Outputs]) -> Array:
    """Measured from a linear model's origin, the sums in its scores do not cancel."""
    if model.origin is None:
        return model.intercepts
    return model.intercepts + model.linear_planes.times(model.origin.sparse())[0]


def _with_plane(
    model: KernelModel[Outputs], number: int, formulation: Formulation, coefficients: Array, proof: Certificate
) -> Certificate:
    if model.planes is None:
        return proof
    plane, summed = (planes.sparse()[[number]] for planes in (model.planes, model.summed_planes))
    columns = np.union1d(plane.indices, summed.indices)
    dense = np.zeros((2, len(columns)))
    for out, row in zip(dense, (plane, summed), strict=True):
        out[np.searchsorted(columns, row.indices)] = row.data
    return formulation.with_plane(proof, coefficients, *dense)


def certify_one_score(model: KernelModel[Outputs], X: Matrix, formulation: Formulation) -> Certificate:
    formulation.problem = formulation.problem.compilable()
    intercepts = _intercepts_at_the_origin(model)
    scores = model.scores(X)[:, 0] - intercepts
    coefficients = model.weights_by_row(len(scores))[:, 0]
    return _with_plane(model, 0, formulation, coefficients, formulation.certify(coefficients, scores, intercepts))


def scores_against_other_classes(model: KernelModel[Votes], X: Matrix, codes: Array) -> Array:
    """``[row, other class]``: each row's score in each pair that its class is in."""
    classes = len(model.outputs.classes)
    first, second = class_pairs(classes)
    scores = np.zeros((len(codes), classes - 1))
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        pairs = np.flatnonzero((first == code) | (second == code))
        scores[rows] = model.scores(take_rows(X, rows), lambda batch, own=pairs: batch[:, own])  # type: ignore[misc]
    return scores


def certify_classes(model: KernelModel[Votes], X: Matrix, labels: Labels, recipe: Recipe) -> Certificate:
    pairs = Pairs(labels.codes, labels.present)
    if not len(pairs.contested):
        raise ValueError("certify needs the labels that the model was fitted on, but y has one class.")
    scores = scores_against_other_classes(model, X, labels.codes)
    weights = model.weights_by_row(len(scores))
    intercepts = _intercepts_at_the_origin(model)
    costs = labels.costs
    proofs = []
    for number in pairs.contested.tolist():
        _, rows, signs, columns = pairs.rows_of(np.array([number]))
        formulation = recipe.formulate(signs, costs[rows])
        formulation.problem = formulation.problem.compilable()
        coefficients = weights[rows, columns]
        proof = formulation.certify(coefficients, scores[rows, columns] - intercepts[number], intercepts[[number]])
        proofs.append(_with_plane(model, number, formulation, coefficients, proof))
    return Certificate.total(proofs)
