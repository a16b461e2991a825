"""Lets compiled code call the methods of a NamedTuple, so that one function can run compiled or not."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TypeVar

from numba.extending import overload_method
from numba.types import BaseNamedTuple

from widemargin.runtime.numba_internals import OPTIONS

Record = TypeVar("Record")


def compile_methods(kind: type[Record]) -> type[Record]:
    """A class decorator. Unlike a jitclass, such a tuple does not keep its users out of the disk cache."""
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            _register(kind, name, method)
    return kind


def _register(kind: type, name: str, method: Callable[..., object]) -> None:
    @functools.wraps(method)
    def choose(self: BaseNamedTuple, *_: object) -> Callable[..., object] | None:
        return method if self.instance_class is kind else None

    overload_method(BaseNamedTuple, name, jit_options={"nogil": True, "error_model": "numpy", **OPTIONS})(choose)
