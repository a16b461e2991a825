"""Platt's sigmoid for one pair of classes, fitted to scores that were held out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from widemargin.compute.arrays import Array, inner
from widemargin.compute.control import Control
from widemargin.compute.threads import parallel_map
from widemargin.gram.base import Gram
from widemargin.solvers.decomposition import solve
from widemargin.solvers.formulations import Formulation
from widemargin.solvers.problem import Point, multipliers
from widemargin.solvers.starts import start_near

FOLDS = 5
_FLATTEST = 1e-3  # scores that carry no signal still order the probabilities


def fit_sigmoid(scores: Array, signs: Array, weights: Array) -> tuple[float, float]:
    """Return the slope, which is positive, and offset of the log-odds that best explain the labels."""
    positive = inner(weights, signs > 0)
    negative = float(weights.sum()) - positive
    targets = np.where(signs > 0, (positive + 1) / (positive + 2), 1 / (negative + 2))  # Platt's smoothing
    mean_target = inner(weights, targets) / (positive + negative)
    centre = inner(weights, scores) / (positive + negative)
    scores = scores - centre
    scale = (inner(weights, scores**2) / (positive + negative)) ** 0.5 or 1.0
    scores /= scale
    slope, offset = _FLATTEST, float(np.log(mean_target / (1 - mean_target)))
    for _ in range(100):
        predicted = expit(slope * scores + offset)
        residual, curvature = weights * (targets - predicted), weights * predicted * (1 - predicted)
        leverage = curvature * scores
        hessian = np.array([[inner(leverage, scores), leverage.sum()], [leverage.sum(), curvature.sum()]])
        step = np.linalg.solve(hessian + 1e-12 * np.eye(2), [inner(residual, scores), residual.sum()])
        if slope + step[0] < _FLATTEST:
            step = np.array([_FLATTEST - slope, residual.sum() / curvature.sum()])
        size = float(np.abs(step).max())
        step *= min(1.0, max(1.0, slope) / (size or 1.0))  # far from the optimum a full step can overshoot
        slope, offset = slope + float(step[0]), offset + float(step[1])
        if size < 1e-6:
            break
    return slope / scale, offset - slope * centre / scale


def calibrate(
    gram: Gram,
    formulate: Callable[[Array], Formulation],
    signs: Array,
    weights: Array,
    draws: Array,
    whole: Point,
    control: Control,
    at_once: int,
) -> tuple[tuple[float, float], list[Point]]:
    """Fit the sigmoid, and return it with the folds' solutions.

    ``formulate`` takes a mask of the rows to train on. A fold is the whole problem with its held-out rows
    bound to zero, so it starts from the ``whole`` solution, and their scores come with the answer.
    """
    formulation = formulate(np.ones(len(signs), np.bool_))
    factor, intercept = formulation.model(whole)
    scores = whole.scores * factor + intercept
    if min(np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)) < FOLDS:
        return fit_sigmoid(scores, signs, weights), []  # too few rows to hold any out
    folds = np.empty(len(signs), np.int64)
    folds[np.argsort(signs + draws)] = np.arange(len(signs)) % FOLDS
    excess = formulation.problem.gradient(whole.scores)
    excess -= multipliers(formulation.problem, whole)[formulation.problem.group]

    def hold_out(fold: int) -> Point:
        held = folds == fold
        reduced = formulate(~held)
        start = start_near(reduced.problem, whole.beta * ~held, np.where(held, np.inf, excess), whole)
        point = solve(gram, reduced.problem, start, control.part(1 / FOLDS, budget=control.budget // at_once))
        if point.status == "converged":
            factor, intercept = reduced.model(point)
            scores[held] = point.scores[held] * factor + intercept
        return point

    points = parallel_map(hold_out, range(FOLDS), at_once)
    return fit_sigmoid(scores, signs, weights), points
