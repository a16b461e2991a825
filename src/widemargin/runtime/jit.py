"""The one policy for compiled functions: lazy, free of the GIL, and cached on disk safely."""

import contextlib
import hashlib
import os
import pickle
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import serialize
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# These layers compile nothing, and compiled code cannot import from them.
UNCOMPILED_FOLDERS = ("cli", "report", "plot", "search", "formats", "columns", "tables", "estimators")


def _hash_sources() -> bytes:
    """Hash all that compiled code can depend on. Numba's own stamp misses an edit to a helper in another file."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(numba.__version__.encode())
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] not in UNCOMPILED_FOLDERS:
            digest.update(path.read_bytes())
    return digest.digest()


_SOURCE_STAMP = _hash_sources()  # taken on import, so that it describes the code that is running


def _seal(content: bytes) -> bytes:
    """A checksum that fails if the file is damaged, and also if any source has changed."""
    return hashlib.sha256(_SOURCE_STAMP + content).digest()


class _FilePerSignature:
    """Numba numbers the files of one function, so two processes can swap signatures. Name them instead."""

    def __init__(self, folder: str, name: str, variant: str) -> None:
        self._folder = Path(folder)
        self._name = name
        self._variant = variant

    def _path(self, key: object) -> Path:
        identity = repr((key, self._variant, numba.config.BOUNDSCHECK)).encode()
        return self._folder / f"{self._name}-{hashlib.sha256(identity).hexdigest()[:20]}.nbc"

    def load(self, key: object) -> object:
        """Return the compiled code, or None if it must be compiled again."""
        stored = self._path(key).read_bytes()
        seal, content = stored[: len(_SOURCE_STAMP)], stored[len(_SOURCE_STAMP) :]
        return pickle.loads(content) if seal == _seal(content) else None

    def save(self, key: object, code: object) -> None:
        content = serialize.dumps(code)
        path = self._path(key)
        draft = path.with_suffix(f".{secrets.token_hex(4)}.part")
        try:
            draft.write_bytes(_seal(content) + content)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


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
