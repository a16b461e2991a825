"""The one policy for compiled functions: lazy, free of the GIL, and cached on disk safely."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import numba

from widemargin.runtime import numba_internals
from widemargin.runtime.code_files import CodeFiles, short_hash

Function = TypeVar("Function", bound=Callable[..., object])

# These layers compile nothing, and compiled code cannot import from them.
UNCOMPILED_FOLDERS = ("cli", "report", "plot", "search", "formats", "columns", "tables", "estimators")


def _hash_sources() -> bytes:
    """Hash all that compiled code can depend on. Numba's own stamp misses an edit to a helper in another file."""
    package = Path(__file__).parents[1]
    compiler = numba.__version__, numba_internals.OPTIONS, numba_internals.HAS_ADDRESSES
    digest = hashlib.sha256(repr(compiler).encode())
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] not in UNCOMPILED_FOLDERS:
            digest.update(path.read_bytes())
    return digest.digest()


_SOURCE_STAMP = _hash_sources()  # taken on import, so that it describes the code that is running


def jit(function: Function, variant: str = "") -> Function:
    """Compile ``function`` on first use. ``variant`` must spell out whatever a closure captures.

    Reference counting is off, as threads would contend for the counts, so the function cannot allocate.
    """
    if variant:
        function.__qualname__ += short_hash(variant)
    dispatcher = numba.njit(nogil=True, error_model="numpy", **numba_internals.OPTIONS)(function)
    numba_internals.cache_on_disk(dispatcher, CodeFiles(function.__name__, variant, _SOURCE_STAMP))
    return cast(Function, dispatcher)


def address_of(function: Callable[..., None], *arguments: object) -> int:
    """Return the machine address of ``function`` compiled for ``arguments``, for `simd.call_at`."""
    signature = tuple(numba.typeof(argument) for argument in arguments)
    return numba_internals.compiled_address(function, signature)
