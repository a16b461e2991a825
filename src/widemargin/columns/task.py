"""What a model is asked to learn."""

from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Array

MOST_NUMBERED_CLASSES = 20


@dataclass
class Roles:
    """What the user said of the columns."""

    target: str | None = None
    task: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()


def is_class_like(values: Array) -> bool:
    distinct = np.unique(values[~np.isnan(values)])
    few = len(distinct) <= min(MOST_NUMBERED_CLASSES, len(values) / 2)
    is_numbering = (
        len(distinct) <= min(200, len(values) / 20)
        and distinct[0] in (0, 1)
        and distinct[-1] - distinct[0] == len(distinct) - 1
    )
    if is_numbering:  # as a count or an age could be too, but their ends are rare
        counts = np.bincount((values[~np.isnan(values)]).astype(np.int64))[int(distinct[0]) :]
        is_numbering = counts.min() > counts.max() / 3
    return len(distinct) <= 2 or bool((few or is_numbering) and (distinct == distinct.round()).all())
