"""One-against-one classification: every pair of classes is a problem on a subset of one Gram."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widemargin.compute.arrays import Array
from widemargin.compute.control import Control
from widemargin.compute.threads import parallel_map
from widemargin.gram.base import Gram
from widemargin.gram.stored import shared
from widemargin.models.machine import class_pairs
from widemargin.solvers.formulations import Formulation
from widemargin.training.binary import Solution, train
from widemargin.training.calibration import FOLDS, calibrate

_BUDGET_SHARES = 4
_LEAST_SHARE = 8 << 20  # bytes, even when shared kernel values have taken the whole budget
_WORTH_SHARING = 6  # pairs
# Takes the signs and weights of a pair's rows.
Formulate = Callable[[Array, Array], Formulation]


@dataclass
class ClassPair:
    number: int
    positive: int
    negative: int
    rows: Array
    signs: Array


def split_into_pairs(labels: Array, classes: int) -> Callable[[int], ClassPair]:
    """Return a function from a pair's number to its rows. With two classes the second is positive."""
    order = np.argsort(labels, kind="stable")
    members = np.split(order, np.searchsorted(labels[order], np.arange(1, classes)))
    firsts, seconds = class_pairs(classes)[:: -1 if classes == 2 else 1]

    def pair(number: int) -> ClassPair:
        positive, negative = int(firsts[number]), int(seconds[number])
        rows = np.sort(np.concatenate([members[positive], members[negative]]))
        return ClassPair(number, positive, negative, rows, np.where(labels[rows] == positive, 1.0, -1.0))

    return pair


def contested_pairs(present: Array) -> list[int]:
    """The numbers of the pairs whose classes both have rows."""
    first, second = class_pairs(len(present))
    return np.flatnonzero(present[first] & present[second]).tolist()


@dataclass
class PairTraining:
    gram: Gram
    labels: Array
    weights: Array  # with the class weights in them
    present: Array
    formulate: Formulate
    warm: Callable[[ClassPair], Array] | None = None
    # For probabilities: each row's weight without its class's, and a random number that picks its fold.
    calibration: tuple[Array, Array] | None = None

    def run(self, control: Control) -> dict[int, Solution]:
        """Solve the pairs, largest first. Each solution's ``support`` indexes the Gram."""
        pair_of, numbers = split_into_pairs(self.labels, len(self.present)), contested_pairs(self.present)
        sizes = np.bincount(self.labels, minlength=len(self.present))[np.array(class_pairs(len(self.present)))]
        numbers.sort(key=lambda number: -sizes[:, number].sum())
        # Each pair's share of the budget is fixed, as it would change the result if the threads set it.
        shares, block_bytes = min(len(numbers), _BUDGET_SHARES), 8 * (int(sizes.sum(axis=0).max()) + 192) ** 2
        left = control.budget
        if self.calibration or len(numbers) >= _WORTH_SHARING:
            self.gram, spent = shared(self.gram, np.argsort(self.labels, kind="stable"), left)
            left -= spent
        budget = max(left // shares, min(control.budget // shares, _LEAST_SHARE))
        at_once = max(shares, left // (2 * block_bytes))

        def train_pair(number: int) -> Solution:
            return self._train(pair_of(number), control.part(1 / len(numbers), budget=budget))

        return dict(zip(numbers, parallel_map(train_pair, numbers, at_once), strict=True))

    def _train(self, pair: ClassPair, control: Control) -> Solution:
        gram = self.gram if len(pair.rows) == self.gram.size else self.gram.subset(pair.rows)
        weights = self.weights[pair.rows]
        formulation = self.formulate(pair.signs, weights)
        share = 0.4 if self.calibration else 1.0
        solution, point = train(gram, formulation, control.part(share), self.warm(pair) if self.warm else None)
        if self.calibration:
            counts, draws = (values[pair.rows] for values in self.calibration)
            solution.sigmoid, folds = calibrate(
                gram,
                lambda kept: self.formulate(pair.signs, weights * kept),
                pair.signs,
                counts,
                draws,
                point,
                control.part(1 - share),
                at_once=FOLDS if len(self.present) == 2 else 1,
            )
            solution.kernel_values += sum(fold.kernel_values for fold in folds)
            cut_short = [fold.status for fold in folds if fold.status in ("max_iter", "max_time")]
            solution.status = cut_short[0] if cut_short else solution.status
        solution.support = pair.rows[solution.support]
        return solution
