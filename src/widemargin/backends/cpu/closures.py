"""Closures for compiled code: a function with its first arguments bound, as one array of integers.

A caller is compiled once, whatever the function and the types of what it has captured, and the two can be compiled side
by side. A tuple of many arrays, passed from call to call instead, takes seconds to compile.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from widemargin.runtime import deferred
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import address_of, jit

if TYPE_CHECKING:
    from llvmlite import ir
    from numba.core import cgutils, types
    from numba.core.base import BaseContext
    from numba.core.typing import Signature

    from widemargin.runtime import numba_internals
else:
    cgutils = deferred.Module("numba.core.cgutils")
    types = deferred.Module("numba.core.types")
    numba_internals = deferred.Module("widemargin.runtime.numba_internals")

# The function's address, and then each captured integer, and each captured array's address and shape.
Closure: TypeAlias = Array
NO_CLOSURE: Closure = np.zeros(1, np.int64)

_addresses: dict[tuple[object, ...], int] = {}


class _Words(bytearray):
    """A closure's memory, which keeps alive the arrays that it points to."""

    captured: object


def closure(function: Callable[..., None], captured: tuple[object, ...], *examples: object) -> Closure:
    """Bind ``function`` to C-ordered arrays, integers and tuples of them. ``examples`` type its other arguments."""
    words = [0]
    key: list[object] = [function]
    _flatten(captured, words, key)
    if (address := _addresses.get(tuple(key))) is None:
        address = address_of(_entry(function, numba_internals.type_of(captured)), NO_CLOSURE, examples)
        _addresses[tuple(key)] = address
    words[0] = address
    memory = _Words(np.array(words, np.int64).data)
    memory.captured = captured
    return np.frombuffer(memory, np.int64)


def _flatten(captured: tuple[object, ...], words: list[int], key: list[object]) -> None:
    for member in captured:
        if isinstance(member, np.ndarray):
            assert member.flags.c_contiguous
            words += member.ctypes.data, *member.shape
            key += member.dtype, member.ndim
        elif isinstance(member, tuple):
            _flatten(member, words, key)
        else:
            assert isinstance(member, int)
            words.append(member)


def _entry(function: Callable[..., None], kind: types.Type) -> Callable[..., None]:
    """The function as `call` calls it, for captured values of this type."""

    @deferred.Intrinsic
    def unpack(_: object, words: types.Type) -> tuple[Signature, Callable[..., ir.Value]]:
        def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]) -> ir.Value:
            return _rebuilt(
                context, builder, kind, itertools.islice(_words(context, builder, words, values[0]), 1, None)
            )

        return kind(words), emit

    def entry(words: Closure, arguments: tuple[object, ...]) -> None:
        function(*(unpack(words) + arguments))

    entry.__name__ = function.__name__
    return jit(entry, variant=f"{function.__module__}.{function.__name__}{kind}")


def _words(context: BaseContext, builder: ir.IRBuilder, kind: types.Array, words: ir.Value) -> Iterator[ir.Value]:
    first = context.make_array(kind)(context, builder, words).data
    for at in itertools.count():
        yield builder.load(cgutils.gep(builder, first, at))


def _rebuilt(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, words: Iterator[ir.Value]) -> ir.Value:
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_rebuilt(context, builder, member, words) for member in kind])
    if not isinstance(kind, types.Array):
        return context.cast(builder, next(words), types.int64, kind)
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape = [next(words) for _ in range(kind.ndim)]
    itemsize = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = list(itertools.accumulate(reversed(shape[1:]), builder.mul, initial=itemsize))[::-1]
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()


@deferred.Intrinsic
def call(_: object, words: types.Type, arguments: types.Type) -> tuple[Signature, Callable[..., ir.Value]]:
    """In compiled code: call a closure with a tuple of arguments, whose types must be those of its examples."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        address = next(_words(context, builder, words, values[0]))
        numba_internals.emit_call(context, builder, address, signature.args, values)
        return context.get_dummy_value()

    return types.none(words, arguments), emit
