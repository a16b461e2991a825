"""How a batch of trials is run: on how many threads, and with what kept between them. No time limit enters here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.runtime.matrices import row_count
from widemargin.runtime.memory import budget_bytes
from widemargin.search.candidates import Candidate
from widemargin.search.folds import Rows
from widemargin.search.pipelines import Tunable, can_share_work, model_of, model_prefix
from widemargin.search.scoring import Scoring

_LEAST_PARALLEL_WORK = 4e6  # multiplications; a smaller fit is mostly Python, and threads would queue for the GIL
_WORK_BESIDE_FEATURES = 16  # a kernel's exponential costs about as much as this many features
_FEWEST_SHARED_FEATURES = 100  # on narrower rows a kernel value is cheap, and even timing it would not pay
_DEAR_SECONDS = 2e-9  # a cheaper kernel value is computed faster than it is made from a stored distance
_MOST_KEPT_ENTRIES = 1 << 22  # of X, or 32 MiB: every fold's copy can then wait for the next batch
_DEFAULT_CACHE_MIB = 200  # for a model that has no cache_size


@dataclass(frozen=True)
class Plan:
    may_share_distances: bool
    chains_at_once: int
    keeps_folds: bool


def plan_for(estimator: Tunable, candidates: Sequence[Candidate], X: Rows, scoring: Scoring, budget: int) -> Plan:
    rows = row_count(X)
    width = math.prod(getattr(X, "shape", (rows,))[1:])
    square = 8 * rows**2  # bytes of a float64 for each pair of rows

    # A chain holds what its model stores and, when sharing, its fold's kernel matrix. Beside the chains lie the
    # distances of two folds, since one fold's last chain overlaps the next one's first.
    distances = 2 * square
    model_cache = budget_bytes(getattr(model_of(estimator), "cache_size", _DEFAULT_CACHE_MIB))
    for_a_chain = max(1, min(model_cache, 2 * square))
    has_room = distances + 2 * square <= budget
    scores_raw_rows = bool(model_prefix(estimator)) and "train" in scoring.sides
    may_share = len(candidates) > 1 and has_room and scoring.sees_only_predictions and not scores_raw_rows
    at_once = (budget - distances) // (for_a_chain + square) if may_share else budget // for_a_chain

    threads_pay = rows**2 * (width + _WORK_BESIDE_FEATURES) > _LEAST_PARALLEL_WORK
    is_thread_safe = all(can_share_work(candidate.estimator) for candidate in candidates)  # a user's fit may not be
    return Plan(
        may_share_distances=may_share,
        chains_at_once=max(1, at_once) if threads_pay and is_thread_safe else 1,
        keeps_folds=rows * width <= _MOST_KEPT_ENTRIES,
    )


def is_wide(X: Rows) -> bool:
    """Whether sharing the distances of these preprocessed rows may pay."""
    shape = np.shape(X)
    return len(shape) > 1 and shape[1] >= _FEWEST_SHARED_FEATURES


def is_dear(seconds_per_value: float) -> bool:
    """Whether it does pay, for a kernel whose values cost this much."""
    return seconds_per_value > _DEAR_SECONDS
