"""Lets compiled code call the methods of a NamedTuple, so that one function can run compiled or not."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TypeVar

from widemargin.runtime import deferred

Record = TypeVar("Record")


def compile_methods(kind: type[Record]) -> type[Record]:
    """A class decorator. Unlike a jitclass, such a tuple does not keep its users out of the disk cache."""
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            deferred.before_compiling(functools.partial(_register, kind, name, method))
    return kind


def _register(kind: type, name: str, method: Callable[..., object]) -> None:
    from numba.extending import overload_method
    from numba.types import BaseNamedTuple

    from widemargin.runtime.numba_internals import CALLEE_OPTIONS

    @functools.wraps(method)
    def choose(self: BaseNamedTuple, *_: object) -> Callable[..., object] | None:
        return method if self.instance_class is kind else None

    overload_method(BaseNamedTuple, name, jit_options=dict(CALLEE_OPTIONS))(choose)
