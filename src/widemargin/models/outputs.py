"""What a model's scores mean: values, novelty, a score for each class, or one for each pair of classes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import log_softmax

from widemargin import losses
from widemargin.models import voting
from widemargin.models.checks import Immutable, is_count, require, require_array
from widemargin.runtime.arrays import Array

NEVER = -1e30  # the intercept of a class that had no weight, among scores for each class


@dataclass(frozen=True, eq=False)
class Values(Immutable):
    targets: int = 1
    is_flat: bool = True  # whether the one target came as a vector, and is predicted as one

    def _check(self) -> None:
        require(is_count(self.targets) and (self.targets == 1 or not self.is_flat), "the targets are miscounted")

    @property
    def score_count(self) -> int:
        return self.targets

    def values(self, scores: Array) -> Array:
        return scores[:, 0] if self.is_flat else scores

    def are_in_doubt(self, scores: Array, errors: Array) -> bool:
        """Whether errors of these sizes in the scores could change a label."""
        return False


@dataclass(frozen=True, eq=False)
class Novelty:
    """One score, which is negative for an outlier."""

    score_count = 1

    def labels(self, scores: Array) -> Array:
        return np.where(scores[:, 0] >= 0, 1, -1)

    def are_in_doubt(self, scores: Array, errors: Array) -> bool:
        return _may_change_sign(scores, errors)


@dataclass(frozen=True, eq=False)
class _Classes(Immutable):
    classes: Array
    class_weights: Array

    def _check(self) -> None:
        require(isinstance(self.classes, np.ndarray) and self.classes.ndim == 1, "the classes are not a vector")
        labels = self.classes.tolist()
        require(all(isinstance(label, Hashable) and label is not None for label in labels), "a class is no label")
        require(len(set(labels)) == len(labels) >= 2, "the classes are not two or more distinct labels")
        require_array("class weights", self.class_weights, np.float64, self.classes.shape)
        require(self.class_weights.min() >= 0, "a class weight is negative")


@dataclass(frozen=True, eq=False)
class ClassScores(_Classes):
    """A score for each class or, for two, one for the second."""

    is_logistic: bool = False  # whether they are logarithms of odds

    @property
    def score_count(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    def decisions(self, scores: Array) -> Array:
        return scores[:, 0] if self.score_count == 1 else scores

    def log_probabilities(self, scores: Array) -> Array:
        return -losses.logistic(scores * [-1, 1]) if self.score_count == 1 else log_softmax(scores, axis=1)

    def are_in_doubt(self, scores: Array, errors: Array) -> bool:
        if self.score_count == 1:
            return _may_change_sign(scores, errors)
        return _may_change_leader(scores, 2 * errors.max(axis=1))


@dataclass(frozen=True, eq=False)
class Votes(_Classes):
    """A score for each of `voting.class_pairs`. With only two classes, a positive one favours the second.

    The centres are grouped by class, and have a weight against each other class.
    """

    present: Array  # the classes that had any weight
    centre_counts: Array  # of each class
    sigmoids: Array | None = None  # [pair, slope or offset] of the log-odds, if there are probabilities

    def _check(self) -> None:
        super()._check()
        require_array("flags of present classes", self.present, np.bool_, self.classes.shape)
        require(self.present.sum() >= 2, "fewer than two classes are present")
        require_array("classes' counts of support vectors", self.centre_counts, np.int64, self.classes.shape)
        require(self.centre_counts.min() >= 0, "a class has a negative count of support vectors")
        if self.sigmoids is not None:
            require_array("sigmoids", self.sigmoids, np.float64, (self.score_count, 2))

    @property
    def score_count(self) -> int:
        return math.comb(len(self.classes), 2)

    def platt_parameters(self) -> tuple[Array, Array]:
        """LIBSVM's ``probA`` and ``probB``, which are empty if there are no probabilities."""
        if self.sigmoids is None:
            return np.empty(0), np.empty(0)
        return -self.sigmoids[:, 0], self.sigmoids[:, 1] * _offset_sign(self.score_count)

    @staticmethod
    def sigmoids_from(slopes: Array, offsets: Array) -> Array | None:
        """The way back."""
        require(slopes.ndim == 1 and slopes.shape == offsets.shape, "the shapes of probA and probB disagree")
        return np.column_stack([-slopes, offsets * _offset_sign(len(slopes))]) if len(slopes) else None

    def decisions(self, scores: Array) -> Array:
        """A score for each class, or one for the second of two."""
        return scores[:, 0] if self.score_count == 1 else voting.class_scores(scores, self.present)

    def probabilities(self, scores: Array) -> Array:
        assert self.sigmoids is not None
        slopes, offsets = self.sigmoids.T
        return voting.probabilities(scores * slopes + offsets, self.present)

    def winners(self, scores: Array, *, break_ties: bool) -> Array:
        """Each row's class, as its position. A class weight is the cost of missing that class."""
        if self.sigmoids is not None:
            return (self.probabilities(scores) * self.class_weights).argmax(axis=1)
        if self.score_count == 1:
            return (scores[:, 0] > 0).astype(np.intp)
        return self.decisions(scores).argmax(axis=1) if break_ties else voting.most_voted(scores, self.present)

    def are_in_doubt(self, scores: Array, errors: Array) -> bool:
        if _may_change_sign(scores, errors):
            return True
        if self.sigmoids is not None:  # a pair's probability moves by at most a quarter of what its log-odds do
            reach = errors @ np.abs(self.sigmoids[:, 0]) * self.class_weights.max()
            return _may_change_leader(self.probabilities(scores) * self.class_weights, reach)
        return self.score_count > 1 and _may_change_leader(self.decisions(scores), errors.sum(axis=1))


def _may_change_sign(scores: Array, errors: Array) -> bool:
    return bool((np.abs(scores) < errors).any())


def _may_change_leader(rankings: Array, reach: Array) -> bool:
    second, first = np.sort(rankings, axis=1)[:, -2:].T
    return bool((first - second < reach).any())


def _offset_sign(pairs: int) -> int:
    """LIBSVM's sigmoid is for the first class, which with two classes has the negative scores."""
    return 1 if pairs == 1 else -1


Outputs: TypeAlias = Values | Novelty | ClassScores | Votes
