"""One-against-one classification: the pairs of classes, their votes, and their coupled probabilities.

``present`` marks the classes that had any weight in training. The others are never predicted.
"""

from __future__ import annotations

import functools

import numpy as np
from scipy.special import expit

from widemargin.models.allowance import compiled_unless_covered
from widemargin.runtime.arrays import Array

_LEAST_PROBABILITY = 1e-7  # of a pair, as in LIBSVM: it keeps the coupling well posed
_COUPLING_ENTRIES = 1 << 22  # of the linear systems that are held at once: 32 MiB
# For one score, in the interpreter.
_PAIRING_SECONDS = 3e-7
_TALLYING_SECONDS = 1.5e-6


@functools.lru_cache(maxsize=8)
def class_pairs(classes: int) -> tuple[Array, Array]:
    """The first and second class of each pair, in LIBSVM's order. A positive score favours the first."""
    first, second = np.triu_indices(classes, 1)
    return first, second


@compiled_unless_covered
def _pair_up(sums: Array, scores: Array) -> None:
    for row in range(len(sums)):
        pair = 0
        for first in range(sums.shape[1]):
            for second in range(first + 1, sums.shape[1]):
                scores[row, pair] = sums[row, first, second - 1] + sums[row, second, first]
                pair += 1


def pair_scores(sums: Array) -> Array:
    """From ``[row, class, other class]``, the sums over each class's centres, to ``[row, pair]``."""
    classes = sums.shape[1]
    scores = np.empty((len(sums), classes * (classes - 1) // 2))
    _pair_up(scores.size * _PAIRING_SECONDS)(np.ascontiguousarray(sums), scores)
    return scores


@compiled_unless_covered
def _tally(scores: Array, present: Array, votes: Array, confidence: Array) -> None:
    for row in range(len(scores)):
        pair = 0
        for first in range(len(present)):
            # Slices that all start at zero let the loop below be vectorised.
            own = scores[row, pair:]
            others = present[first + 1 :]
            their_votes = votes[row, first + 1 :]
            their_confidence = confidence[row, first + 1 :]
            pair += len(others)
            if not present[first]:
                continue
            wins = 0
            total = 0.0
            for at in range(len(others)):
                score = own[at] if others[at] else 0.0
                wins += score > 0
                total += score
                their_votes[at] += others[at] & (score <= 0)
                their_confidence[at] -= score
            votes[row, first] += wins
            confidence[row, first] += total


def _votes(scores: Array, present: Array) -> tuple[Array, Array]:
    votes, confidence = np.zeros((2, len(scores), len(present)))
    _tally(scores.size * _TALLYING_SECONDS)(np.ascontiguousarray(scores), present.copy(), votes, confidence)
    votes[:, ~present] = -1
    return votes, confidence


def most_voted(scores: Array, present: Array) -> Array:
    """The class that wins most pairs, and the first of them in a tie."""
    return _votes(scores, present)[0].argmax(axis=1)


def class_scores(scores: Array, present: Array) -> Array:
    """Each class's votes, plus its summed scores squashed below a third, so that they can break a tie but no more."""
    votes, confidence = _votes(scores, present)
    return votes + confidence / (3 * (np.abs(confidence) + 1))


def probabilities(log_odds: Array, present: Array) -> Array:
    """Couple the pairs' probabilities by the second method of Wu, Lin and Weng (2004)."""
    if len(present) == 2:
        return expit(np.hstack([-log_odds, log_odds]))
    first, second = class_pairs(len(present))
    wins = expit(log_odds[:, present[first] & present[second]]).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    classes = int(present.sum())
    out = np.zeros((len(log_odds), len(present)))
    step = 1 + _COUPLING_ENTRIES // classes**2
    for top in range(0, len(wins), step):
        out[top : top + step, present] = _couple(wins[top : top + step], classes)
    return out


def _couple(wins: Array, classes: int) -> Array:
    first, second = class_pairs(classes)
    beats = np.zeros((len(wins), classes, classes))
    beats[:, first, second] = wins
    beats[:, second, first] = 1 - wins
    # Minimise p'Qp on the simplex. Adding 1 to every entry keeps the minimiser and makes Q invertible.
    system = 1 - beats * beats.transpose(0, 2, 1)
    system[:, range(classes), range(classes)] += np.square(beats).sum(axis=1)
    solution = np.linalg.solve(system, np.ones((classes, 1)))[..., 0].clip(min=1e-300)  # rounding can go below zero
    return solution / solution.sum(axis=1, keepdims=True)
