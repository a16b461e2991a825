"""Platt's sigmoid for one pair of classes, fitted to scores that were held out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from widemargin.fitting.binary import train
from widemargin.gram.base import Gram
from widemargin.runtime.arrays import Array
from widemargin.runtime.control import Control
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import parallel_map
from widemargin.solvers.dual.entry import solve
from widemargin.solvers.dual.starts import start_near
from widemargin.solvers.formulations import Formulation
from widemargin.solvers.problem import Point, multipliers

FOLDS = 3
_FEWEST_ROWS = 5  # of each class
_FLATTEST = 1e-3  # scores that carry no signal still order the probabilities


@jit
def fit_sigmoid(scores: Array, signs: Array, weights: Array) -> tuple[float, float]:
    """Return the slope, which is positive, and offset of the log-odds that best explain the labels."""
    total = positive = centre = spread = 0.0
    for i in range(len(scores)):
        total, positive, centre = (
            total + weights[i],
            positive + weights[i] * (signs[i] > 0),
            centre + weights[i] * scores[i],
        )
    for i in range(len(scores)):
        spread += weights[i] * (scores[i] - centre / total) ** 2
    centre, scale = centre / total, np.sqrt(spread / total) if spread > 0 else 1.0
    high, low = (positive + 1) / (positive + 2), 1 / (total - positive + 2)  # Platt's smoothed targets
    slope, offset = _FLATTEST, np.log((positive + 1) / (total - positive + 1))
    for _ in range(100):
        pull = push = stiff = cross = firm = 0.0
        for i in range(len(scores)):
            score = (scores[i] - centre) / scale
            predicted = 1 / (1 + np.exp(-slope * score - offset))
            residual, curvature = (
                weights[i] * ((high if signs[i] > 0 else low) - predicted),
                weights[i] * predicted * (1 - predicted),
            )
            pull, push, firm = pull + residual * score, push + residual, firm + curvature
            stiff, cross = stiff + curvature * score * score, cross + curvature * score
        turn = max(
            (firm * pull - cross * push) / (stiff * firm - cross * cross + 1e-12 * firm * firm), _FLATTEST - slope
        )
        shift = (push - cross * turn) / firm
        size = max(abs(turn), abs(shift))
        damping = min(1.0, max(1.0, slope) / size)  # far from the optimum a full step can overshoot
        slope, offset = slope + damping * turn, offset + damping * shift
        if size < 1e-3:
            break
    return slope / scale, offset - slope * centre / scale


def as_counts(weights: Array) -> Array:
    """Platt's smoothing adds one row to each class, which would drown weights that sum to 1, say. So scale those up."""
    return weights / min(1.0, weights.mean())


def draw_folds(labels: Array, random: np.random.RandomState) -> Array:
    """Deal each class's rows to the folds. A class with too few rows is never held out, and gets -1."""
    folds = np.empty(len(labels), np.int64)
    folds[np.argsort(labels + random.random_sample(len(labels)))] = np.arange(len(labels)) % FOLDS
    return np.where(np.bincount(labels)[labels] < _FEWEST_ROWS, -1, folds)


def calibrate(
    gram: Gram,
    formulate: Callable[[Array], Formulation],
    signs: Array,
    weights: Array,
    folds: Array,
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
    at_once = 1 if whole.direct else at_once  # they fill in one block of kernel values
    excess = formulation.problem.gradient(whole.scores)
    excess -= multipliers(formulation.problem, whole)[formulation.problem.group]

    def hold_out(fold: int) -> Point:
        held = folds == fold
        reduced = formulate(~held)
        part = control.part(1 / FOLDS, budget=control.limits.budget // at_once)
        if whole.plane is None:
            start = start_near(reduced.problem, whole.beta * ~held, np.where(held, np.inf, excess), whole)
            point = solve(gram, reduced.problem, start, part)
        else:
            point = train(gram, reduced, part)[1]
        if point.status in ("converged", "precision_limit"):
            factor, intercept = reduced.model(point)
            scores[held] = point.scores[held] * factor + intercept
        return point

    points = parallel_map(hold_out, range(FOLDS if folds.max() >= 0 else 0), at_once)
    return fit_sigmoid(scores, signs, weights), points
