"""Kernel values for a whole search, where they are dear enough to be worth keeping."""

from __future__ import annotations

import threading

import numpy as np

from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.backends.formula import Formula, Term, evaluate
from widemargin.gram.base import DEAR
from widemargin.gram.square import Workspace
from widemargin.gram.tiled import TiledGram
from widemargin.kernels import Kernel
from widemargin.runtime.arrays import FLOAT64, Array, Matrix
from widemargin.runtime.threads import in_slices

_CHUNK_ENTRIES = 1 << 16


class SharedValues:
    """Holds the distances or dot products between all rows. Any width of kernel is then only a scalar map."""

    def __init__(self, X: Matrix) -> None:
        self._X, self._everyone, self._lock = X, np.arange(X.shape[0]), threading.Lock()
        self._primitives: dict[str, Array] = {}
        self._verdicts: dict[Formula, bool] = {}

    def pays_for(self, kernel: Kernel) -> bool:
        formula = kernel.traced()
        if formula not in self._verdicts:
            self._verdicts[formula] = self._judge(formula)
        return self._verdicts[formula]

    def _judge(self, formula: Formula) -> bool:
        pairwise = Pairwise(formula, self._X, self._everyone)  # one far row can make distances cancel
        dear = pairwise.seconds_per_value(FLOAT64) > 2 * DEAR
        is_recentred = pairwise.layout.places is not None and len(pairwise.layout.shift) > 0
        return dear and pairwise.allows_rough and not is_recentred and len(pairwise.formula.primitives) == 1

    def _primitive(self, name: str) -> Array:
        with self._lock:
            if name not in self._primitives:
                gram = TiledGram(Pairwise(Formula.of(Term((name,))), self._X, self._everyone))
                self._primitives[name] = gram.filled(self._everyone, Workspace()).values
            return self._primitives[name]

    def matrix(self, kernel: Kernel, rows: Array, columns: Array) -> Array:
        formula, out = kernel.traced(), np.empty((len(rows), len(columns)))
        (name,), step = formula.primitives, 1 + _CHUNK_ENTRIES // len(columns)
        primitive = self._primitive(name)

        def fill(part: slice) -> None:
            for first in range(part.start, part.stop, step):
                chunk = slice(first, min(first + step, part.stop))
                sums = {name: primitive[rows[chunk]].take(columns, axis=1)}
                out[chunk] = evaluate(formula.shape, sums, formula.numbers, np)

        in_slices(fill, len(rows), out.size * 3e-9)
        return out
