"""From the scores of class pairs to classes and probabilities.

``present`` marks the classes that had any weight in training. The others are never predicted.
"""

import math

import numpy as np
from scipy.special import expit

from widemargin.models.machine import class_pairs
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit

_LEAST_PROBABILITY = 1e-7  # of a pair, as in LIBSVM: it keeps the coupling well posed
_COUPLING_ENTRIES = 1 << 22


@jit
def _tally(scores: Array, present: Array, votes: Array, confidence: Array) -> None:
    for row in range(len(scores)):
        pair = 0
        for first in range(len(present)):
            rest = slice(first + 1, len(present))
            own, others, their_votes, their_sums = (
                scores[row, pair:],
                present[rest],
                votes[row, rest],
                confidence[row, rest],
            )
            wins, total = 0, 0.0
            for at in range(len(others) * present[first]):
                wins, total = wins + (others[at] & (own[at] > 0)), total + others[at] * own[at]
                their_votes[at] += others[at] & (own[at] <= 0)
                their_sums[at] -= others[at] * own[at]
            votes[row, first] += wins
            confidence[row, first] += total
            pair += len(others)


def _votes(scores: Array, present: Array) -> tuple[Array, Array]:
    if scores.shape[1] != math.comb(len(present), 2):  # compiled code trusts this
        raise ValueError(f"A model of {len(present)} classes cannot have {scores.shape[1]} scores: it was altered.")
    votes, confidence = np.zeros((2, len(scores), len(present)))
    _tally(np.ascontiguousarray(scores), present.copy(), votes, confidence)
    votes[:, ~present] = -1
    return votes, confidence


def most_voted(scores: Array, present: Array) -> Array:
    """The class that wins most pairs, and the first of them in a tie."""
    return _votes(scores, present)[0].argmax(axis=1)


def class_scores(scores: Array, present: Array) -> Array:
    """Each class's votes, plus its summed scores squashed so that they can break a tie but no more."""
    votes, confidence = _votes(scores, present)
    return votes + confidence / (3 * (np.abs(confidence) + 1))


def probabilities(scores: Array, present: Array, slopes: Array, offsets: Array) -> Array:
    """Platt's sigmoid for each pair, coupled by the second method of Wu, Lin and Weng (2004)."""
    odds = scores * slopes + offsets
    if len(present) == 2:
        return expit(np.hstack([-odds, odds]))
    first, second = class_pairs(len(present))
    wins = expit(odds[:, present[first] & present[second]]).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    out, classes = np.zeros((len(scores), len(present))), int(present.sum())
    step = 1 + _COUPLING_ENTRIES // classes**2
    for top in range(0, len(wins), step):
        out[top : top + step, present] = _couple(wins[top : top + step], classes)
    return out


def _couple(wins: Array, classes: int) -> Array:
    first, second = class_pairs(classes)
    beats = np.zeros((len(wins), classes, classes))
    beats[:, first, second], beats[:, second, first] = wins, 1 - wins
    # Minimise p'Qp on the simplex. Adding 1 to every entry keeps the minimiser and makes Q invertible.
    system = 1 - beats * beats.transpose(0, 2, 1)
    system[:, range(classes), range(classes)] += np.square(beats).sum(axis=1)
    solution = np.linalg.solve(system, np.ones((classes, 1)))[..., 0].clip(min=1e-300)
    return solution / solution.sum(axis=1, keepdims=True)
