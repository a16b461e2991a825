"""The Nystrom features of a Gram: each row's projection onto the span of a few centres."""

from __future__ import annotations

import copy
import functools

import numpy as np

from widemargin.errors import InvalidKernelError
from widemargin.gram import blocked
from widemargin.gram.base import Gram
from widemargin.gram.design import DenseDesign, Design
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import checkpoint, parallel_map

_SMALLEST_PIVOT = 1e-11  # of the largest: a centre that adds less is a combination of the others
_SMALLEST_KEPT_PIVOT = 1e-13  # for centres that passed that test once, and must pass again in another order
_MOST_NEGATIVE_REMAINDER = 1e-4  # of the largest diagonal entry: far more than rounding can explain
_BLOCK_ROWS = 1024  # of features at a time: enough for BLAS, and little memory
_VALUES_PER_ENTRY = 3  # kernel values that count as one entry of a stored design, in estimates of cost
_ENTRIES_PER_SECOND = 3e9  # turns the time of `moments` into the unit in which sums are split


class NystromDesign(Design):
    """``K[:, centres] @ whitening``, never held in memory. Its rows' dot products approximate the kernel.

    Centres that add nothing are dropped. ``keep_all`` is for those of a fitted model, where that was done already.
    """

    is_stored = False

    def __init__(self, gram: Gram, centres: Array, *, keep_all: bool = False) -> None:
        factor = blocked.pivoted_cholesky(
            lambda down, across: gram.block(centres[down], centres[across]),
            len(centres),
            _SMALLEST_KEPT_PIVOT if keep_all else _SMALLEST_PIVOT,
        )
        if factor.remainders.min(initial=0) < -_MOST_NEGATIVE_REMAINDER * factor.largest_diagonal:
            raise InvalidKernelError
        self.gram = gram
        # The most of any row's squared norm that the features may lack, beside those of all the centres.
        self.largest_dropped = _SMALLEST_PIVOT * factor.largest_diagonal if len(factor.pivots) < len(centres) else 0.0
        self.centres = centres[factor.pivots]
        self.factor = factor.upper
        self.whitening = blocked.inverse_of_upper(self.factor)
        self.width = len(self.centres)
        self._choose_rows(np.arange(gram.size))

    def _choose_rows(self, rows: Array) -> None:
        self._rows = rows
        self.rows = len(rows)
        self.entries = self.rows * self.width // _VALUES_PER_ENTRY

    def take(self, rows: Array) -> NystromDesign:
        part = copy.copy(self)
        part._choose_rows(self._rows[rows])
        return part

    def times(self, coefficients: Array) -> Array:
        return self.gram.matvec(self._rows, self.centres, blocked.product(self.whitening, coefficients))

    def transposed_times(self, weights: Array) -> Array:
        return blocked.product(self.whitening.T, self.gram.matvec(self.centres, self._rows, weights))

    def explicit(self, part: slice = slice(None)) -> Array:
        """The features of some rows, as a matrix."""
        checkpoint()
        values = self.gram.block(self._rows[part], self.centres)
        return blocked.product(values, self.whitening, is_right_upper=True)

    def moments(self, weights: Array) -> Array:
        if self.width > blocked.LARGEST_IN_ONE_CALL:
            return self._moments_in_place(weights)

        def of_block(block: slice) -> Array:
            return DenseDesign(self.explicit(block)).moments(weights[block])

        def of_part(part: slice) -> Array:
            return functools.reduce(np.ndarray.__iadd__, map(of_block, _blocks(part.start, part.stop)))

        work = self.rows * self.moments_seconds() * _ENTRIES_PER_SECOND
        return self._sum(of_part, work, 8 * (self.width + 1) ** 2)  # a part holds several such matrices at once

    def _moments_in_place(self, weights: Array) -> Array:
        """With many centres even a copy of the result is a long wait, so the threads share one."""
        total = np.zeros((self.width + 1, self.width + 1))
        with blas.single_threaded():
            for block in _blocks(0, self.rows):
                features = np.ones((block.stop - block.start, self.width + 1))
                features[:, :-1] = self.explicit(block)
                features *= np.sqrt(np.abs(weights[block, None]))
                blocked.add_outer_products(total, 1.0, features[weights[block] > 0])
                blocked.add_outer_products(total, -1.0, features[weights[block] < 0])
        blocked.mirror_upper(total)
        return total

    def moments_seconds(self) -> float:
        return self.width * (2e-9 + self.width * 4e-11)  # the kernel values, then whitening and the outer product

    def squares_times(self, weights: Array) -> Array:
        return np.column_stack([self.moments(column).diagonal()[:-1] for column in weights.T])


def _blocks(start: int, stop: int) -> list[slice]:
    return [slice(first, min(first + _BLOCK_ROWS, stop)) for first in range(start, stop, _BLOCK_ROWS)]


def spread_centres(gram: Gram, count: int) -> Array:
    """Choose centres for a preconditioner: a third at random, and the rest among the rows that those cover worst."""
    if count >= gram.size:
        return np.arange(gram.size)
    at_random = np.arange(count // 3)
    first = NystromDesign(gram, at_random)
    covered = parallel_map(lambda block: DenseDesign(first.explicit(block)).row_squares(), _blocks(0, gram.size))
    uncovered = gram.diagonal() - np.concatenate(covered)
    # The largest of these are a draw without replacement, in proportion to what is uncovered.
    priority = uncovered / np.random.default_rng(0).exponential(size=gram.size)
    priority[at_random] = np.inf
    return np.sort(np.argpartition(-priority, count)[:count])
