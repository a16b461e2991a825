"""From whatever a user may pass as a kernel to its Gram."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from widemargin.backends.cluster.shards import Shards
from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.backends.gpu.device import Device, DevicePairwise
from widemargin.gram.base import Gram
from widemargin.gram.called import CalledGram
from widemargin.gram.on_device import DeviceGram
from widemargin.gram.sharded import ShardedGram
from widemargin.gram.stored import StoredGram
from widemargin.gram.tiled import TiledGram
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array

PRECOMPUTED = "precomputed"
AnyKernel: TypeAlias = Kernel | Callable[[Any, Any], Any] | str

_SYMMETRY_SAMPLE = 256
_FEWEST_WORKING_ROWS = 256
_BYTES_PER_WORKING_ROW = 8192  # rounds must be large, as each costs two trips through the scheduler


def bind(
    kernel: AnyKernel,
    X: Any,
    chosen: Array,
    *,
    rough_first: bool = False,
    device: Device | None = None,
    budget: int = 0,
) -> Gram:
    """The Gram of ``X[chosen]``. ``rough_first`` says that its float32 form will be needed first.

    If ``X`` is on a cluster, ``budget`` sets how many rows the client fetches for a round.
    """
    if isinstance(X, Shards):
        working_rows = max(_FEWEST_WORKING_ROWS, budget // _BYTES_PER_WORKING_ROW)
        if len(chosen) > working_rows:
            return ShardedGram(functools.partial(bind, kernel), X, chosen, working_rows)
        X, chosen = X[chosen], np.arange(len(chosen))
    if isinstance(kernel, Kernel):
        pairwise = Pairwise(kernel.traced(), X, chosen, rough_first=rough_first)
        return TiledGram(pairwise) if device is None else DeviceGram(DevicePairwise(pairwise, device))
    require_no_device(device)
    gram = CalledGram(kernel, X, chosen) if callable(kernel) else StoredGram(X).subset(chosen)
    sample = np.arange(0, gram.size, 1 + gram.size // _SYMMETRY_SAMPLE)
    block = gram.block(sample, sample)
    if np.abs(block - block.T).max() > 1e-4 * np.abs(block).max():
        raise ValueError("The kernel matrix is not symmetric: k(x, z) must equal k(z, x) on the training rows.")
    return gram


def require_no_device(device: Device | None) -> None:
    if device is not None:
        raise ValueError("Only built-in kernels run on a GPU, not functions or precomputed ones. Use device='cpu'.")
