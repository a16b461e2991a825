"""The one policy for compiled functions: lazy, free of the GIL, and cached on disk safely."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


@functools.cache
def _source_stamp() -> str:
    """Hash every compiled source. Numba's own stamp misses an edit to a helper in another file."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].glob("*/*.py")):
        source = path.read_bytes()
        if b"compute.jit import" in source or b"compute.simd import" in source or b"numba" in source:
            digest.update(source)
    return digest.hexdigest()


class _FilePerSignature:
    """Numba numbers the files of one function, so two processes can swap signatures. Name them instead."""

    def __init__(self, folder: str, name: str, variant: str) -> None:
        self._folder, self._name, self._variant = folder, name, variant

    def _file(self, key: Any) -> Any:
        identity = repr((key, self._variant, numba.config.BOUNDSCHECK)).encode()
        name = f"{self._name}-{hashlib.sha256(identity).hexdigest()[:20]}"
        return IndexDataCacheFile(self._folder, name, _source_stamp())

    def load(self, key: Any) -> Any:
        stamp, code = self._file(key).load(key) or (None, None)
        return code if stamp == _source_stamp() else None  # the index is written before the code

    def save(self, key: Any, code: Any) -> None:
        self._file(key).save(key, (_source_stamp(), code))


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any], variant: str) -> None:
        super().__init__(function)
        self._cache_file = _FilePerSignature(self.cache_path, function.__name__, variant)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return str(signature), codegen.magic_tuple(), self._impl.filename_base

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would also import its whole compiler, which takes longer than most fits
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs a compilation, not the fit
            super().save_overload(signature, code)


def jit(function: Function, variant: str = "") -> Function:
    """Compile ``function`` on first use. ``variant`` must spell out whatever a closure captures.

    Reference counting is off, as threads would contend for the counts, so the function cannot allocate.
    """
    if variant:
        function.__qualname__ += hashlib.sha256(variant.encode()).hexdigest()[:20]
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in memory
        dispatcher._cache = _Cache(function, variant)
    return cast(Function, dispatcher)


def address_of(function: Any, *arguments: Any) -> int:
    """Return the machine address of ``function`` compiled for ``arguments``, for `simd.call_at`."""
    signature = tuple(numba.typeof(argument) for argument in arguments)
    function.compile(signature)
    compiled = function.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
