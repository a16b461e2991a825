"""Kernel values for a whole search, made from distances that are computed once."""

from __future__ import annotations

import threading
from collections.abc import Callable

import numpy as np

from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.backends.formula import Formula, Term, evaluate
from widemargin.gram.square import Workspace
from widemargin.gram.tiled import TiledGram
from widemargin.kernels import Kernel
from widemargin.runtime.arrays import FLOAT64, Array, Matrix
from widemargin.runtime.threads import in_slices

_CHUNK_ENTRIES = 1 << 16  # NumPy's temporary arrays of this size stay in the processor's cache
_SECONDS_PER_ENTRY = 3e-9  # to gather a distance and apply the formula


class SharedValues:
    """Holds the distances or dot products between all rows. Any width of kernel is then only a scalar map."""

    def __init__(self, X: Matrix) -> None:
        self._X = X
        self._everyone = np.arange(X.shape[0])
        self._lock = threading.Lock()
        self._primitives: dict[str, Array] = {}
        self._verdicts: dict[Formula, bool] = {}

    def serves(self, kernel: Kernel, is_dear: Callable[[float], bool]) -> bool:
        """Whether this kernel's values can be made exactly, and cost enough seconds each to be worth making so."""
        formula = kernel.traced()
        if formula not in self._verdicts:
            pairwise = Pairwise(formula, self._X, self._everyone)
            self._verdicts[formula] = is_dear(pairwise.seconds_per_value(FLOAT64)) and _is_exact(pairwise)
        return self._verdicts[formula]

    def _primitive(self, name: str) -> Array:
        with self._lock:
            if name not in self._primitives:
                gram = TiledGram(Pairwise(Formula.of(Term((name,))), self._X, self._everyone))
                self._primitives[name] = gram.filled(self._everyone, Workspace()).values
            return self._primitives[name]

    def matrix(self, kernel: Kernel, rows: Array, columns: Array) -> Array:
        formula = kernel.traced()
        (name,) = formula.primitives
        primitive = self._primitive(name)
        out = np.empty((len(rows), len(columns)))
        step = 1 + _CHUNK_ENTRIES // len(columns)

        def fill(part: slice) -> None:
            for first in range(part.start, part.stop, step):
                chunk = slice(first, min(first + step, part.stop))
                sums = {name: primitive[rows[chunk]].take(columns, axis=1)}
                out[chunk] = evaluate(formula.shape, sums, formula.numbers, np)

        in_slices(fill, len(rows), out.size * _SECONDS_PER_ENTRY)
        return out


def _is_exact(pairwise: Pairwise) -> bool:
    """Whether one stored number for each pair of rows gives the kernel. One far row can make distances cancel."""
    is_recentred = pairwise.layout.places is not None and pairwise.layout.origin is not None
    return pairwise.allows_rough and not is_recentred and len(pairwise.formula.primitives) == 1
