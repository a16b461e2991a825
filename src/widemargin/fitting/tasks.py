"""The problems behind a model that has a score for each class, or one in all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from widemargin.fitting.labels import Labels
from widemargin.runtime.arrays import Array
from widemargin.solvers.linear.loss import Logistic, Loss, Piecewise
from widemargin.solvers.linear.multiclass import CrammerSinger, Softmax


class Penalty(NamedTuple):
    """``l2 |w|^2 / 2 + l1 |w|_1``"""

    l2: float = 1.0
    l1: float = 0.0


@dataclass(frozen=True)
class Task:
    """One problem. Its solution's columns, times ``factors``, are those of the model's ``scores``."""

    loss: Callable[[], Loss]  # made when it is needed, as it holds several numbers for each row
    scores: Sequence[int]
    penalty: Penalty
    factors: tuple[float, ...] = (1.0,)  # two of them give one solution to two scores

    def spread(self, solved: Array, into: Array) -> None:
        into[..., self.scores] = solved * self.factors

    def gathered(self, of_model: Array) -> Array:
        """The way back."""
        own = of_model[..., self.scores]
        if len(self.factors) == 1:
            return np.ascontiguousarray(own)
        return (own / self.factors).mean(axis=-1, keepdims=True)


def _among_present(labels: Labels) -> tuple[Array, list[int]]:
    """Each row's position among the classes that have any weight, and those classes."""
    present = labels.present
    return (np.cumsum(present) - 1).clip(min=0)[labels.codes], np.flatnonzero(present).tolist()


def _of_two(loss: Callable[[], Loss], labels: Labels, penalty: Penalty, share: float) -> Task:
    """If other classes have no weight, the two get ``share`` of the one score each, with opposite signs."""
    if len(labels.classes) == 2:
        return Task(loss, [0], penalty)
    return Task(loss, np.flatnonzero(labels.present).tolist(), penalty, (-share, share))


def logistic(labels: Labels, cost: float, penalty: Penalty) -> list[Task]:
    codes, present = _among_present(labels)
    costs = cost * labels.costs
    if len(present) == 2:
        return [_of_two(partial(Logistic, 2.0 * codes - 1, costs), labels, penalty, 0.5)]
    return [Task(partial(Softmax, codes, costs, len(present)), present, penalty)]


def _hinge_against_the_rest(codes: Array, code: int, costs: Array, squared: bool) -> Loss:
    return Piecewise(np.where(codes == code, 1.0, -1.0), costs, squared=squared)


def one_against_the_rest(labels: Labels, cost: float, penalty: Penalty, *, squared: bool) -> list[Task]:
    codes, present = _among_present(labels)
    costs = cost * labels.costs
    losses = [partial(_hinge_against_the_rest, codes, code, costs, squared) for code in range(len(present))]
    if len(present) == 2:
        return [_of_two(losses[1], labels, penalty, 1.0)]
    return [Task(loss, [score], penalty) for loss, score in zip(losses, present, strict=True)]


def crammer_singer(labels: Labels, cost: float) -> list[Task]:
    codes, present = _among_present(labels)
    costs = cost * labels.costs
    if len(present) > 2:
        return [Task(partial(CrammerSinger, codes, costs, len(present)), present, Penalty())]
    # Their two weight vectors are each half of the one, which halves the penalty.
    return [_of_two(partial(_hinge_against_the_rest, codes, 1, costs, False), labels, Penalty(l2=0.5), 0.5)]


def tube(targets: Array, costs: Array, epsilon: float, *, squared: bool) -> list[Task]:
    return [Task(partial(Piecewise, targets, costs, epsilon, squared=squared), [0], Penalty())]
