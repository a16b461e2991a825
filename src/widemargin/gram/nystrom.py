"""The Nystrom features of a Gram: each row's projection onto the span of a few centres."""

from __future__ import annotations

import copy
import functools

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from widemargin.errors import InvalidKernelError
from widemargin.gram.base import Gram
from widemargin.gram.design import DenseDesign, Design
from widemargin.runtime.arrays import Array
from widemargin.runtime.threads import checkpoint, parallel_map

_SMALLEST_PIVOT = 1e-11  # of the largest: a centre that adds less is a combination of the others
_BLOCK_ROWS = 1024


class NystromDesign(Design):
    """``K[:, centres] @ whitening``, never held in memory. Its rows' dot products approximate the kernel."""

    def __init__(self, gram: Gram, centres: Array, *, keep_all: bool = False) -> None:
        block = np.array(gram.block(centres, centres), np.float64, order="F")
        factor, order, rank, _ = dpstrf(
            block, tol=_SMALLEST_PIVOT * max(block.diagonal().max(), 1e-280) / (1 + 99 * keep_all)
        )
        missed = block.diagonal()[order[rank:] - 1] - np.square(factor[:rank, rank:]).sum(axis=0)
        if missed.min(initial=0) < -1e-4 * np.abs(block.diagonal()).max():
            raise InvalidKernelError
        self.gram, self.centres, self._rows = gram, centres[order[:rank] - 1], np.arange(gram.size)
        self.factor = np.triu(factor[:rank, :rank])
        self.whitening = dtrtri(self.factor)[0] if rank else self.factor
        self.rows, self.width, self.entries = gram.size, rank, gram.size * rank // 3

    def take(self, rows: Array) -> NystromDesign:
        part = copy.copy(self)
        part._rows, part.rows, part.entries = self._rows[rows], len(rows), len(rows) * self.width // 3
        return part

    def times(self, coefficients: Array) -> Array:
        return self.gram.matvec(self._rows, self.centres, self.whitening @ coefficients)

    def transposed_times(self, weights: Array) -> Array:
        return self.whitening.T @ self.gram.matvec(self.centres, self._rows, weights)

    def explicit(self, part: slice = slice(None)) -> Array:
        return self.gram.block(self._rows[part], self.centres) @ self.whitening

    def moments(self, weights: Array) -> Array:
        def total(part: slice) -> Array:
            ends = (
                slice(first, min(first + _BLOCK_ROWS, part.stop)) for first in range(part.start, part.stop, _BLOCK_ROWS)
            )
            return functools.reduce(np.ndarray.__iadd__, map(block, ends))

        def block(part: slice) -> Array:
            checkpoint()
            return DenseDesign(self.explicit(part)).moments(weights[part])

        return self._sum(total, self.rows * self.moments_seconds() * 3e9, 8 * (self.width + 1) ** 2)

    def moments_seconds(self) -> float:
        return self.width * (2e-9 + self.width * 4e-11)

    def squares_times(self, weights: Array) -> Array:
        return np.column_stack([self.moments(column).diagonal()[:-1] for column in weights.T])


def spread_centres(gram: Gram, count: int) -> Array:
    """Choose centres for a preconditioner: some at random, and the rest among the rows that those cover worst."""
    if count >= gram.size:
        return np.arange(gram.size)
    first = NystromDesign(gram, np.arange(count // 3))
    parts = [slice(start, start + _BLOCK_ROWS) for start in range(0, gram.size, _BLOCK_ROWS)]
    covered = np.concatenate(parallel_map(lambda part: DenseDesign(first.explicit(part)).row_squares(), parts))
    priority = (gram.diagonal() - covered) / np.random.default_rng(0).exponential(size=gram.size)
    priority[: count // 3] = np.inf
    return np.sort(np.argpartition(-priority, count)[:count])
