"""Platt's sigmoid for each pair of classes, fitted to scores that were held out (Platt, 1999)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.solvers.formulations import Formulation
from widemargin.solvers.problem import Point

FOLDS = 3  # each starts from the whole solution, and a third of the rows moves that little enough
NEVER_HELD_OUT = -1
_FEWEST_ROWS = 5  # of a class: with fewer, a fold's model would say little about the whole one
_FLATTEST = 1e-3  # scores that carry no signal still order the probabilities
_MOST_STEPS = 100  # Newton's method takes under ten
_LAST_STEP = 1e-3  # its steps shrink quadratically, so the error after such a one is about 1e-6
_RIDGE = 1e-12  # keeps the Hessian invertible where all the scores are equal


class Calibration(NamedTuple):
    counts: Array  # each row's weight, without its class's
    folds: Array

    @classmethod
    def drawn(cls, labels: Array, weights: Array, random: np.random.RandomState) -> Calibration:
        """Deal each class's rows to the folds."""
        folds = np.empty(len(labels), np.int64)
        folds[np.argsort(labels + random.random_sample(len(labels)))] = np.arange(len(labels)) % FOLDS
        folds[np.bincount(labels)[labels] < _FEWEST_ROWS] = NEVER_HELD_OUT
        # Platt's smoothing adds one row to each class, which would drown weights that sum to 1, say.
        return cls(weights / min(1.0, weights.mean()), folds)

    def on_rows(self, rows: Array) -> Calibration:
        return Calibration(self.counts[rows], self.folds[rows])


@jit
def _fit_sigmoid(scores: Array, signs: Array, weights: Array) -> tuple[float, float]:
    """Return the slope, which is positive, and offset of the log-odds that best explain the labels."""
    total = positive = mean = variance = 0.0
    for i in range(len(scores)):
        total += weights[i]
        positive += weights[i] if signs[i] > 0 else 0.0
        mean += weights[i] * scores[i]
    mean /= total
    for i in range(len(scores)):
        variance += weights[i] * (scores[i] - mean) ** 2 / total
    scale = np.sqrt(variance) if variance > 0 else 1.0
    negative = total - positive
    high_target = (positive + 1) / (positive + 2)
    low_target = 1 / (negative + 2)

    slope = _FLATTEST
    offset = np.log((positive + 1) / (negative + 1))
    for _ in range(_MOST_STEPS):
        by_slope = by_offset = 0.0  # the gradient of the likelihood
        slope_slope = slope_offset = offset_offset = 0.0  # and minus its Hessian
        for i in range(len(scores)):
            score = (scores[i] - mean) / scale
            predicted = 1 / (1 + np.exp(-slope * score - offset))
            residual = weights[i] * ((high_target if signs[i] > 0 else low_target) - predicted)
            curvature = weights[i] * predicted * (1 - predicted)
            by_slope += residual * score
            by_offset += residual
            slope_slope += curvature * score * score
            slope_offset += curvature * score
            offset_offset += curvature
        determinant = (slope_slope + _RIDGE * offset_offset) * offset_offset - slope_offset * slope_offset
        slope_step = max((offset_offset * by_slope - slope_offset * by_offset) / determinant, _FLATTEST - slope)
        offset_step = (by_offset - slope_offset * slope_step) / offset_offset
        size = max(abs(slope_step), abs(offset_step))
        damping = min(1.0, max(1.0, slope) / size)  # far from the optimum a full step can overshoot
        slope += damping * slope_step
        offset += damping * offset_step
        if size < _LAST_STEP:
            break
    return slope / scale, offset - slope * mean / scale


@jit
def _fit_sigmoids(scores: Array, signs: Array, weights: Array, borders: Array, sigmoids: Array) -> None:
    for pair in range(len(sigmoids)):
        own = slice(borders[pair], borders[pair + 1])
        sigmoids[pair, 0], sigmoids[pair, 1] = _fit_sigmoid(scores[own], signs[own], weights[own])


def _model_scores(formulation: Formulation, point: Point) -> Array:
    factors, intercepts = formulation.model(point)
    return point.scores * factors[formulation.owners] + intercepts[formulation.owners]


def plain_sigmoids(pairs: int) -> Array:
    """For pairs with no scores to go by."""
    return np.tile([1.0, 0.0], (pairs, 1))


def calibrate(
    formulations: Sequence[Formulation], points: Sequence[Point], signs: Array, borders: Array, rows: Calibration
) -> Array:
    """Return ``[pair, slope or offset]``, from the whole problem's solution and then any folds'.

    A fold is the whole problem with its held-out rows bound to zero, so their scores come with its solution.
    """
    sigmoids = plain_sigmoids(len(borders) - 1)
    if points[0].scores is None:
        return sigmoids
    scores = _model_scores(formulations[0], points[0])
    for fold, (formulation, point) in enumerate(zip(formulations[1:], points[1:], strict=False)):
        if point.scores is not None and point.status != "degenerate":
            scores = np.where(rows.folds == fold, _model_scores(formulation, point), scores)
    _fit_sigmoids(scores, signs, rows.counts, borders, sigmoids)
    return sigmoids
