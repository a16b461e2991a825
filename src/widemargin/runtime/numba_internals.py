"""Hands functions to Numba. It uses some private names, and a release that drops one costs only speed.

| Private part | Without it |
| --- | --- |
| Two options of `njit` | Reference counts are on, and compiling takes a little longer. |
| The parts of a compiled result | Each process compiles again. |
| The compiler's classes, in `numba_pipeline` | Compiling takes half as long again. |
| The address of compiled code | A function that is called by address is compiled again in each process, as a `cfunc`. |
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import get_cython_function_address as get_cython_function_address
from numba.extending import intrinsic

from widemargin.runtime import clock, code_files, compiling, deferred, processor

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.ccallback import CFunc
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
    _exists("compiler", "CompileResult", "_reduce")
    and _exists("compiler", "CompileResult", "_rebuild")
    and _exists("codegen", "CPUCodegen", "magic_tuple")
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

_POLICY: dict[str, object] = {"nogil": True, "error_model": "numpy", **OPTIONS}
CALLEE_OPTIONS = dict(_POLICY)
_ENTRY_OPTIONS = dict(_POLICY)

with contextlib.suppress(ImportError, AttributeError, TypeError):
    from widemargin.runtime import numba_pipeline

    CALLEE_OPTIONS["pipeline_class"] = numba_pipeline.for_callee
    _ENTRY_OPTIONS["pipeline_class"] = numba_pipeline.for_entry_point


def target() -> tuple[str, ...]:
    """The system, processor and features that code is compiled for. It is reused only where all are the same."""
    return tuple(cpu_target.target_context.codegen().magic_tuple())


class _Cache:
    """Whatever goes wrong here, a full disk or a change inside Numba, costs a compilation and not the fit."""

    cache_path = None  # for the dispatcher's statistics

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function

    def file_name(self, signature: object) -> str:
        function = self._function
        versions = numba.__version__, sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        settings = OPTIONS, HAS_ADDRESSES, numba.config.BOUNDSCHECK, int(numba.config.OPT), processor.register_bytes()
        key = function.__module__, function.__qualname__, str(signature), target(), versions, settings
        return code_files.file_name(function.__name__, key)

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        with contextlib.suppress(Exception):
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            content = code_files.read(self.file_name(signature))
            if content is not None:
                # Numba's own cache would also import the whole compiler, which takes longer than most fits.
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: object, code: CompileResult) -> None:
        with contextlib.suppress(Exception):
            from numba.core import serialize

            if not code.library.has_dynamic_globals:  # addresses that hold only in this process
                brief = code._replace(type_annotation=None)  # a listing for debugging, which is slow to make
                code_files.write(self.file_name(signature), serialize.dumps(brief._reduce()))


def entry_point(function: Callable[..., object]) -> Dispatcher:
    """The form of ``function`` that Python calls. It is kept on disk if it is ours, as the files track our sources."""
    dispatcher = numba.njit(**_ENTRY_OPTIONS)(function)
    cache = None
    if HAS_CACHE and hasattr(dispatcher, "_cache") and function.__module__.startswith("widemargin."):
        cache = dispatcher._cache = _Cache(function)
    load_or_compile = dispatcher.compile

    def compile_in_turn(signature: tuple[types.Type, ...]) -> Any:
        if signature in dispatcher.overloads:
            return load_or_compile(signature)
        with clock.paused(), global_compiler_lock, compiling.obtaining(cache.file_name(signature) if cache else None):
            deferred.register_all()
            return load_or_compile(signature)

    dispatcher.compile = compile_in_turn
    return dispatcher


def callee(function: Callable[..., object]) -> Dispatcher:
    """The form of ``function`` that compiled code calls. Python must never call it."""
    return numba.njit(**CALLEE_OPTIONS)(function)


def type_of(value: object) -> types.Type:
    return numba.typeof(value)


def type_of_intrinsic(typer: Callable[..., object]) -> types.Type:
    made = intrinsic(typer)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(made)


@functools.cache  # the code lives only as long as its object
def _as_cfunc(dispatcher: Dispatcher, signature: tuple[types.Type, ...]) -> CFunc:
    deferred.register_all()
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
