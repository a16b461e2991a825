"""A classifier's training labels and weights."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from widemargin.runtime.arrays import Array


@dataclass(frozen=True)
class Labels:
    classes: Array
    codes: Array  # each row's position in `classes`
    class_weights: Array
    weights: Array  # of the rows, before their classes'

    def on(self, rows: Array | slice) -> Labels:
        return replace(self, codes=self.codes[rows], weights=self.weights[rows])

    @property
    def costs(self) -> Array:
        """Each row's weight times its class's."""
        return self.weights * self.class_weights[self.codes]

    @property
    def present(self) -> Array:
        """Which classes have any weight."""
        return np.bincount(self.codes, self.weights, len(self.classes)) * self.class_weights > 0

    @property
    def counted_weights(self) -> Array:
        """The rows' weights, and zero for those of a class that has none."""
        return np.where(self.class_weights[self.codes] > 0, self.weights, 0.0)
