"""A fitted linear model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from widemargin.models.checks import Immutable, require, require_array
from widemargin.models.outputs import ClassScores, Values
from widemargin.models.planes import Planes
from widemargin.runtime.arrays import Array, Matrix

Meaning = TypeVar("Meaning", bound=Values | ClassScores, covariant=True)


@dataclass(frozen=True, eq=False)
class LinearModel(Immutable, Generic[Meaning]):
    """Its scores are ``X @ planes.T + intercepts``."""

    outputs: Meaning
    planes: Planes
    intercepts: Array

    def _check(self) -> None:
        require(isinstance(self.outputs, Values | ClassScores) and isinstance(self.planes, Planes), "a part is missing")
        require_array("intercepts", self.intercepts, np.float64, (self.outputs.score_count,))
        require(len(self.planes) == len(self.intercepts), "its shapes disagree: there is not one plane for each score")

    @property
    def width(self) -> int:
        return self.planes.width

    def widened(self, width: int) -> LinearModel[Meaning]:
        return replace(self, planes=self.planes.widened(width))

    def scores(self, X: Matrix) -> Array:
        """``[row, score]``"""
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self.planes.times(X) + self.intercepts
        if not np.isfinite(scores).all():
            raise ValueError("The scores overflow float64: these rows are far larger than the training rows.")
        return scores
