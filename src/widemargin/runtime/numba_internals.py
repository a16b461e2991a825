"""Every private name of Numba that widemargin uses. A release that drops one costs only speed.

| Private part | Without it |
| --- | --- |
| Two options of `njit` | Reference counts are on, and compiling takes a little longer. |
| The cache's classes | Each process compiles again. |
| The address of compiled code | A function that is called by address is compiled again in each process, as a `cfunc`. |
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numba
from llvmlite import ir
from numba.core import cgutils, types

from widemargin.runtime.code_files import CodeFiles

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.ccallback import CFunc
    from numba.core.codegen import Codegen
    from numba.core.compiler import CompileResult
    from numba.core.dispatcher import Dispatcher


def _exists(module: str, *path: str) -> bool:
    try:
        functools.reduce(getattr, path, importlib.import_module(f"numba.core.{module}"))
    except (ImportError, AttributeError):
        return False
    return True


_WANTED_OPTIONS = {
    "_nrt": False,  # threads would contend for the reference counts of the arrays that they share
    "no_cfunc_wrapper": True,  # no function is passed as an argument, so the wrapper would only add compile time
}
OPTIONS = {name: value for name, value in _WANTED_OPTIONS.items() if _exists("cpu", "CPUTargetOptions", name)}

HAS_CACHE = (
    _exists("caching", "FunctionCache", "_load_overload")
    and _exists("caching", "FunctionCache", "_index_key")
    and _exists("runtime", "rtsys", "initialize")
    and _exists("serialize", "dumps")
)

HAS_ADDRESSES = (
    _exists("compiler", "CompileResult", "library")
    and _exists("compiler", "CompileResult", "fndesc")
    and _exists("codegen", "JITCodeLibrary", "get_pointer_to_function")
    and _exists("funcdesc", "FunctionDescriptor", "llvm_func_name")
    and _exists("callconv", "CPUCallConv", "get_function_type")
    and _exists("callconv", "CPUCallConv", "call_function")
    and _exists("callconv", "CPUCallConv", "return_status_propagate")
)

if HAS_CACHE:
    from numba.core import serialize
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys

    class _CacheFile:
        """`CodeFiles`, with the two methods that Numba's cache calls."""

        def __init__(self, folder: str, files: CodeFiles) -> None:
            self._folder = folder
            self._files = files

        def load(self, key: object) -> object:
            content = self._files.read(self._folder, key)
            return None if content is None else pickle.loads(content)

        def save(self, key: object, code: object) -> None:
            self._files.write(self._folder, key, serialize.dumps(code))

    class _Cache(FunctionCache):
        """Whatever goes wrong here, a full disk or a change inside Numba, costs a compilation and not the fit."""

        _cache_file: _CacheFile

        def __init__(self, dispatcher: Dispatcher, files: CodeFiles) -> None:
            super().__init__(dispatcher.py_func)
            del self._cache_file  # raises if it is renamed, for Numba's own files would then serve stale code
            self._cache_file = _CacheFile(self.cache_path, files)

        def _index_key(self, signature: object, codegen: Codegen) -> object:
            return str(signature), codegen.magic_tuple(), self._impl.filename_base, numba.config.BOUNDSCHECK

        def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
            with contextlib.suppress(Exception):
                # Numba's own method would also import the whole compiler, which takes longer than most fits.
                rtsys.initialize(context)
                return self._load_overload(signature, context)
            return None

        def save_overload(self, signature: object, code: CompileResult) -> None:
            with contextlib.suppress(Exception):
                super().save_overload(signature, code)


def cache_on_disk(dispatcher: Dispatcher, files: CodeFiles) -> None:
    """Keep a function's compiled code in ``files``, if Numba allows it and some folder is writable."""
    if HAS_CACHE:
        with contextlib.suppress(RuntimeError, AttributeError, TypeError):
            dispatcher._cache = _Cache(dispatcher, files)


@functools.cache  # the code lives only as long as its object
def _as_cfunc(dispatcher: Dispatcher, signature: tuple[types.Type, ...]) -> CFunc:
    return numba.cfunc(types.none(*signature), error_model="numpy")(dispatcher.py_func)


def compiled_address(dispatcher: Dispatcher, signature: tuple[types.Type, ...]) -> int:
    """The machine address of a function that returns nothing, for `emit_call`."""
    if not HAS_ADDRESSES:
        return int(_as_cfunc(dispatcher, signature).address)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def emit_call(
    context: BaseContext,
    builder: ir.IRBuilder,
    address: ir.Value,
    signature: tuple[types.Type, ...],
    arguments: Sequence[ir.Value],
) -> None:
    """Emit a call to a `compiled_address`, in the calling convention that it has."""
    if not HAS_ADDRESSES:
        kind = ir.FunctionType(context.get_value_type(types.none), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
        return
    kind = context.call_conv.get_function_type(types.none, signature)
    function = builder.inttoptr(address, kind.as_pointer())
    status, _ = context.call_conv.call_function(builder, function, types.none, signature, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


def emit_index_error(context: BaseContext, builder: ir.IRBuilder) -> None:
    """Emit ``raise IndexError``. Only code that is compiled with ``NUMBA_BOUNDSCHECK=1`` needs it."""
    context.call_conv.return_user_exc(builder, IndexError, ("out of bounds",))
