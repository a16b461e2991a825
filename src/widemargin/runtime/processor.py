"""The vector registers of the processor that code is compiled for."""

import functools
import os
import platform

from llvmlite import binding


@functools.cache
def _features() -> list[str]:
    """Numba's choice, made without importing it."""
    chosen = os.environ.get("NUMBA_CPU_FEATURES")
    if chosen is not None:
        return chosen.split(",")
    if os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic":
        return []
    return list(binding.get_host_cpu_features().flatten().split(","))


@functools.cache
def register_bytes() -> int:
    """The width of a vector register."""
    if "+avx512f" in _features():
        return 64
    return 32 if "+avx" in _features() or "+avx2" in _features() else 16


@functools.cache
def register_count() -> int:
    """The number of vector registers: x86-64 has 16 without AVX-512, and 32 with it, as ARM has."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return 16 if is_x86 and "+avx512f" not in _features() else 32


def name() -> str:
    return os.environ.get("NUMBA_CPU_NAME") or str(binding.get_host_cpu_name())
