"""From whatever a user may pass as a kernel to its Gram."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from widemargin.compute.arrays import Array
from widemargin.compute.pairwise import Pairwise
from widemargin.gram.base import Gram
from widemargin.gram.called import CalledGram
from widemargin.gram.stored import StoredGram
from widemargin.gram.tiled import TiledGram
from widemargin.kernels.base import Kernel

PRECOMPUTED = "precomputed"
AnyKernel: TypeAlias = Kernel | Callable[[Any, Any], Any] | str

_SYMMETRY_SAMPLE = 256


def bind(kernel: AnyKernel, X: Any, chosen: Array, *, rough_first: bool = False) -> Gram:
    """The Gram of ``X[chosen]``. ``rough_first`` says that its float32 form will be needed first."""
    if isinstance(kernel, Kernel):
        return TiledGram(Pairwise(kernel.traced(), X, chosen, rough_first=rough_first))
    gram = CalledGram(kernel, X, chosen) if callable(kernel) else StoredGram(X).subset(chosen)
    sample = np.arange(0, gram.size, 1 + gram.size // _SYMMETRY_SAMPLE)
    block = gram.block(sample, sample)
    if np.abs(block - block.T).max() > 1e-4 * np.abs(block).max():
        raise ValueError("The kernel matrix is not symmetric: k(x, z) must equal k(z, x) on the training rows.")
    return gram
