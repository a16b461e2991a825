"""The working arrays of a stack, which are made beforehand, as compiled code cannot allocate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.solvers.dual import smo


class Scratch(NamedTuple):
    state: Array
    chosen: smo.WorkingSet
    counting: Array  # 0, 1, 2, ...
    group: Array
    rows: Array  # the Gram's row for each place in the layout
    weights: Array  # from here to `in_doubt`, these also have an entry for each place
    positive: Array
    negative: Array
    corrections: Array  # what float64 has shown each row's rough score to lack
    support: Array
    in_doubt: Array
    by_bin: Array  # the sizes of the weights, and the error that they cause
    extremes: Array
    midpoints: Array
    flags: Array


ROUNDS, IS_STALE, MAY_POLISH = range(3)  # the flags


def new_scratch(places: int, groups: int, dtype: np.dtype, bins: int) -> Scratch:
    layout, rows, support, in_doubt = np.empty((4, places), np.int64)
    weights, positive, negative, corrections = np.empty((4, places))
    return Scratch(
        smo.new_state(places, dtype),
        smo.WorkingSet(layout, np.empty(groups + 1, np.int64)),
        np.arange(places),
        np.empty(places, np.int32),
        rows,
        weights,
        positive,
        negative,
        corrections,
        support,
        in_doubt,
        np.empty((2, bins)),
        np.empty((groups, 2)),
        np.empty(groups),
        np.empty(3, np.int64),
    )
