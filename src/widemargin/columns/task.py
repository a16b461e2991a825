"""What a model is asked to learn."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Array

MOST_NUMBERED_CLASSES = 20  # more distinct whole numbers are likelier a count or a measurement
_LEAST_ROWS_PER_CLASS = 2  # on average: values that hardly repeat are no classes

# More classes are believed only if they are numbered without gaps, and all are well filled.
_MOST_CONSECUTIVE_CLASSES = 200
_LEAST_ROWS_PER_CONSECUTIVE_CLASS = 20
_MOST_IMBALANCE = 3  # counts and ages have no gaps either, but their extremes are rare


@dataclass
class Roles:
    """What the user said of the columns."""

    target: str | None = None
    task: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """Every column that the user named."""
        names = [self.target] if self.target else []
        return [*names, *self.features, *self.ignore, *self.categorical, *self.numeric]


def are_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def is_class_like(values: Array) -> bool:
    """Whether a target of numbers, with NaN where there is none, stands for classes."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= 2:
        return True
    if not are_whole(distinct):
        return False
    if len(distinct) <= min(MOST_NUMBERED_CLASSES, len(values) / _LEAST_ROWS_PER_CLASS):
        return True
    if len(distinct) > min(_MOST_CONSECUTIVE_CLASSES, len(values) / _LEAST_ROWS_PER_CONSECUTIVE_CLASS):
        return False
    is_numbering = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    is_balanced = counts.min() > counts.max() / _MOST_IMBALANCE
    return bool(is_numbering and is_balanced)
