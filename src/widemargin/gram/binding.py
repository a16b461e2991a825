"""From whatever a user may pass as a kernel to its Gram."""

from __future__ import annotations

import functools
from typing import Final, Literal, TypeAlias

import numpy as np

from widemargin.backends.cluster.shards import Shards
from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.backends.gpu.device import Device, DevicePairwise
from widemargin.gram.base import Gram
from widemargin.gram.called import CalledGram, KernelFunction
from widemargin.gram.on_device import DeviceGram
from widemargin.gram.sharded import ShardedGram
from widemargin.gram.stored import StoredGram
from widemargin.gram.tiled import TiledGram
from widemargin.kernels.base import Kernel
from widemargin.runtime.arrays import Array, Matrix

PRECOMPUTED: Final = "precomputed"
AnyKernel: TypeAlias = Kernel | KernelFunction | Literal["precomputed"]

_SYMMETRY_SAMPLE = 256  # rows: a wrong matrix is wrong nearly everywhere
_ASYMMETRY = 1e-4  # of the largest value: more than float32's rounding leaves


def bind(
    kernel: AnyKernel, X: Matrix, chosen: Array, *, rough_first: bool = False, device: Device | None = None
) -> Gram:
    """The Gram of ``X[chosen]``. ``rough_first`` says that its float32 form will be needed first."""
    if isinstance(kernel, Kernel):
        pairwise = Pairwise(kernel.traced(), X, chosen, rough_first=rough_first)
        return TiledGram(pairwise) if device is None else DeviceGram(DevicePairwise(pairwise, device))
    require_no_device(device)
    gram = CalledGram(kernel, X, chosen) if callable(kernel) else StoredGram(X).subset(chosen)
    sample = np.arange(0, gram.size, 1 + gram.size // _SYMMETRY_SAMPLE)
    block = gram.block(sample, sample)
    if np.abs(block - block.T).max() > _ASYMMETRY * np.abs(block).max():
        raise ValueError("The kernel matrix is not symmetric: k(x, z) must equal k(z, x) on the training rows.")
    return gram


def bind_on_cluster(
    kernel: AnyKernel, shards: Shards, chosen: Array, working_rows: int, *, rough_first: bool = False
) -> Gram:
    """The same for rows on a cluster. Up to ``working_rows`` are fetched, and more stay there."""
    if len(chosen) > working_rows:
        return ShardedGram(functools.partial(bind, kernel), shards, chosen, working_rows)
    return bind(kernel, shards[chosen], np.arange(len(chosen)), rough_first=rough_first)


def require_no_device(device: Device | None) -> None:
    if device is not None:
        raise ValueError("Only built-in kernels run on a GPU, not functions or precomputed ones. Use device='cpu'.")
