"""The one policy for compiled functions: lazy, free of the GIL, and cached on disk safely."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from widemargin.runtime import clock, collector, deferred
from widemargin.runtime.code_files import short_hash

if TYPE_CHECKING:
    from numba.core.dispatcher import Dispatcher

    from widemargin.runtime import numba_internals
else:
    # The one door to Numba. Its modules import each other, so two threads that began with different ones could fail.
    numba_internals = deferred.Module("widemargin.runtime.numba_internals")

Function = TypeVar("Function", bound=Callable[..., object])


class Compiled:
    """A function that is handed to Numba on first use: in one form for Python to call, and one for compiled code."""

    # As a slot, `__call__` can be the dispatcher itself, so that later calls pass through no Python.
    __slots__ = ("__call__", "__dict__")

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function
        self.__call__ = self._first_call

    def _first_call(self, *arguments: object, **named: object) -> Any:
        self.__call__ = self.dispatcher
        return self.dispatcher(*arguments, **named)

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:
        with clock.paused(), collector.paused():
            return numba_internals.entry_point(self.py_func)

    @functools.cached_property
    def _callee(self) -> Dispatcher:
        return numba_internals.callee(self.py_func)

    @property
    def _numba_type_(self) -> object:
        return numba_internals.type_of(self._callee)


def jit(function: Function, variant: str = "") -> Function:
    """Compile ``function`` on first use. ``variant`` must spell out whatever a closure captures.

    Reference counting is off, as threads would contend for the counts, so the function cannot allocate.
    """
    if variant:
        function.__qualname__ += short_hash(variant)
    return cast(Function, Compiled(function))


def address_of(function: Callable[..., None], *arguments: object) -> int:
    """Return the machine address of ``function`` compiled for ``arguments``, for `simd.call_at`."""
    dispatcher = cast(Compiled, function).dispatcher
    signature = tuple(numba_internals.type_of(argument) for argument in arguments)
    return numba_internals.compiled_address(dispatcher, signature)


def cython_address(module: str, name: str) -> int:
    """Return the machine address of a function that a Cython module exports."""
    with clock.paused():
        return int(numba_internals.get_cython_function_address(module, name))
