"""Explicit vector code for Numba, written as ordinary Python.

A `staged` function runs once, while Numba compiles its caller. Its arguments are `Value` and `Buffer`
objects whose operators emit LLVM instructions, so a Python loop over a list unrolls, and `loop` and `when`
become real control flow. LLVM splits a vector of any length over the host's registers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeAlias

from llvmlite import ir

from widemargin.runtime import deferred
from widemargin.runtime.arrays import CACHE_LINE
from widemargin.runtime.processor import register_bytes as register_bytes
from widemargin.runtime.processor import register_count as register_count

if TYPE_CHECKING:
    import numba
    from numba.core import cgutils, types
    from numba.core.base import BaseContext
    from numba.core.typing import Signature

    from widemargin.runtime import numba_internals
else:
    numba = deferred.Module("numba")
    cgutils = deferred.Module("numba.core.cgutils")
    types = deferred.Module("numba.core.types")
    numba_internals = deferred.Module("widemargin.runtime.numba_internals")

# What crosses between compiled and staged code, such as a named tuple's field: an array or a number on one side, and
# a `Buffer` or a `Value` on the other.
Field: TypeAlias = Any

_SUMS_AT_ONCE = 4  # registers in a dot product, so that each addition need not wait for the last
_INDEX = ir.IntType(64)
_BITS = {"float": 32, "double": 64}
_SUFFIX = {"float": "f32", "double": "f64"}


class _Stage:
    """Where instructions go. Numba compiles under one global lock, so one stage is enough."""

    builder: ir.IRBuilder
    context: BaseContext


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _shaped(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes > 1 else element


def _binary(on_floats: str, on_integers: str, *, swap: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        left, right = self._paired(other)
        if swap:
            left, right = right, left
        if self.is_float:
            return Value(getattr(_Stage.builder, on_floats)(left, right, flags=("contract",)))
        return Value(getattr(_Stage.builder, on_integers)(left, right))

    return method


def _comparison(symbol: str) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        compare = _Stage.builder.fcmp_ordered if self.is_float else _Stage.builder.icmp_signed
        return Value(compare(symbol, *self._paired(other)))

    return method


class Value:
    """A scalar or a vector. Scalars and Python numbers broadcast against vectors."""

    def __init__(self, llvm: ir.Value) -> None:
        self.llvm = llvm
        self.element = _element(llvm.type)
        self.lanes: int = getattr(llvm.type, "count", 1)
        self.is_float = str(self.element) in _BITS
        self.bits: int = _BITS[str(self.element)] if self.is_float else self.element.width

    def like(self, number: float) -> Value:
        """A constant of this type and length."""
        constant = ir.Constant(self.element, float(number) if self.is_float else int(number))
        return Value(constant).spread(self.lanes)

    def spread(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        empty = ir.Constant(ir.VectorType(self.element, lanes), ir.Undefined)
        first = _Stage.builder.insert_element(empty, self.llvm, ir.Constant(ir.IntType(32), 0))
        return Value(first).pick([0] * lanes)

    def pick(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
        return Value(_Stage.builder.shuffle_vector(self.llvm, (following or self).llvm, mask))

    def interleaved(self, other: Value) -> list[Value]:
        order = [lane + offset for lane in range(self.lanes) for offset in (0, self.lanes)]
        return [self.pick(order[: self.lanes], other), self.pick(order[self.lanes :], other)]

    def split(self, lanes: int) -> list[Value]:
        return [self.pick(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce the lanes to a scalar, always in the same order."""
        if self.lanes > 2:
            return combine(*self.split(self.lanes // 2)).fold(combine)
        first = _Stage.builder.extract_element(self.llvm, _INDEX(0))
        second = _Stage.builder.extract_element(self.llvm, _INDEX(1))
        return combine(Value(first), Value(second))

    def lane_numbers(self) -> Value:
        return Value(ir.Constant(ir.VectorType(ir.IntType(self.bits), self.lanes), list(range(self.lanes))))

    def reinterpreted(self) -> Value:
        """The same bits as integers if these are floats, and the other way round."""
        floats = ir.FloatType() if self.bits == 32 else ir.DoubleType()
        other = ir.IntType(self.bits) if self.is_float else floats
        return Value(_Stage.builder.bitcast(self.llvm, _shaped(other, self.lanes)))

    def to(self, element: ir.Type) -> Value:
        """Widen or narrow, floats to floats and integers to integers."""
        if element == self.element:
            return self
        if self.is_float:
            cast = "fpext" if self.bits == 32 else "fptrunc"
        else:
            cast = "sext" if self.bits < element.width else "trunc"
        return Value(getattr(_Stage.builder, cast)(self.llvm, _shaped(element, self.lanes)))

    def apply(self, name: str, *others: Value | float) -> Value:
        """Call the LLVM intrinsic ``name``, such as ``sqrt``."""
        arguments = [self.llvm, *(self._paired(other)[1] for other in others)]
        suffix = _SUFFIX[str(self.element)]
        if self.lanes > 1:
            suffix = f"v{self.lanes}{suffix}"
        kind = ir.FunctionType(self.llvm.type, [self.llvm.type] * len(arguments))
        function = cgutils.get_or_insert_function(_Stage.builder.module, kind, f"llvm.{name}.{suffix}")
        return Value(_Stage.builder.call(function, arguments))

    def _paired(self, other: Value | float) -> tuple[ir.Value, ir.Value]:
        """Both operands, with this one's element type and the same number of lanes."""
        other = other if isinstance(other, Value) else self.like(other)
        lanes = max(self.lanes, other.lanes)
        return self.spread(lanes).llvm, other.to(self.element).spread(lanes).llvm

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__ = _binary("fsub", "sub")
    __rsub__ = _binary("fsub", "sub", swap=True)
    __truediv__ = _binary("fdiv", "")
    __rtruediv__ = _binary("fdiv", "", swap=True)
    __and__ = _binary("", "and_")
    __or__ = _binary("", "or_")
    __lshift__ = _binary("", "shl")
    __rshift__ = _binary("", "ashr")
    __lt__ = _comparison("<")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __neg__(self) -> Value:
        return Value(_Stage.builder.fneg(self.llvm)) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.apply("fabs")


def index(number: Value | int) -> Value:
    return number.to(_INDEX) if isinstance(number, Value) else Value(_INDEX(number))


def where(condition: Value, yes: Value | float, no: Value | float) -> Value:
    if not isinstance(yes, Value):
        assert isinstance(no, Value), "one of the two must give the result its type"
        yes = no.like(yes)
    return Value(_Stage.builder.select(condition.llvm, *yes.spread(condition.lanes)._paired(no)))


def maximum(left: Value, right: Value | float) -> Value:
    return where(left < right, right, left)


def minimum(left: Value, right: Value | float) -> Value:
    return where(left > right, right, left)


class Variable:
    """A value that changes inside a `loop`. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._slot = cgutils.alloca_once(_Stage.builder, initial.llvm.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(_Stage.builder.load(self._slot))

    def set(self, value: Value) -> None:
        _Stage.builder.store(value.llvm, self._slot)

    def add(self, value: Value | float) -> None:
        self.set(self.get() + value)


class Buffer:
    """A C-ordered array, addressed as if it were flat."""

    def __init__(self, kind: types.Array, llvm: ir.Value) -> None:
        if kind.layout != "C":
            raise TypeError(f"vector code needs C-ordered arrays, not {kind}")
        array = _Stage.context.make_array(kind)(_Stage.context, _Stage.builder, llvm)
        self._data = array.data
        self._itemsize = kind.dtype.bitwidth // 8
        self.element = _Stage.context.get_data_type(kind.dtype)
        self.size = Value(array.nitems)
        self.shape = [Value(length) for length in cgutils.unpack_tuple(_Stage.builder, array.shape)]
        self.lanes: int = register_bytes() // self._itemsize

    def constant(self, number: float, lanes: int = 1) -> Value:
        return Value(ir.Constant(self.element, None)).like(number).spread(lanes)

    def _pointer(self, at: Value | int, lanes: int) -> ir.Value:
        at = index(at)
        if numba.config.BOUNDSCHECK:
            with when((at < 0) | (at + lanes > self.size)):
                numba_internals.emit_index_error(_Stage.context, _Stage.builder)
        first = _Stage.builder.gep(self._data, [at.llvm], inbounds=True)
        return _Stage.builder.bitcast(first, _shaped(self.element, lanes).as_pointer())

    def load(self, at: Value | int, lanes: int = 1) -> Value:
        return Value(_Stage.builder.load(self._pointer(at, lanes), align=self._itemsize))

    def __getitem__(self, at: Value | int) -> Value:
        value = self.load(at)
        return value if value.is_float else index(value)

    def __setitem__(self, at: Value | int, value: Value) -> None:
        _Stage.builder.store(value.to(self.element).llvm, self._pointer(at, value.lanes), self._itemsize)

    def prefetch(self, start: Value, stop: Value) -> None:
        """Ask for a stretch to be brought into the cache."""
        flags = [ir.IntType(32)(flag) for flag in (0, 2, 1)]  # to read, into the second level, data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(flag.type for flag in flags)])
        function = cgutils.get_or_insert_function(_Stage.builder.module, kind, "llvm.prefetch.p0")
        for at in loop(start, stop, CACHE_LINE // self._itemsize):
            _Stage.builder.call(function, [_Stage.builder.bitcast(self._pointer(at, 1), cgutils.voidptr_t), *flags])

    def add(self, at: Value | int, value: Value) -> None:
        self[at] = self.load(at, value.lanes) + value


def loop(start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    """Emit ``for i in range(start, stop, step)``."""
    bounds = index(start).llvm, index(stop).llvm, _INDEX(step)
    with cgutils.for_range_slice(_Stage.builder, *bounds) as (counter, _):
        yield Value(counter)
    # These loops are shaped by hand; LLVM's unrolling and vectorising would only add compile time.
    module = _Stage.builder.module
    hints = [module.add_metadata([f"llvm.loop.{hint}"]) for hint in ("unroll.disable", "disable_nonforced")]
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    for block in reversed(_Stage.builder.function.blocks):
        if block.is_terminated and block.terminator.operands[:1] == [counter.parent]:
            block.terminator.set_metadata("llvm.loop", identity)
            break


def end_of_vectors(start: Value | int, stop: Value, lanes: int) -> Value:
    """Where whole steps of ``lanes``, a power of two, end on the way from ``start`` to ``stop``."""
    return stop - ((stop - start) & (lanes - 1))


def vector_loop(size: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """Cover ``range(size)`` in steps of ``lanes``, a power of two, and then singly. Yield each place and step."""
    whole = end_of_vectors(0, size, lanes)
    for at in loop(0, whole, lanes):
        yield at, lanes
    for at in loop(whole, size):
        yield at, 1


def dot(left: Buffer, start: Value | int, right: Buffer, size: Value) -> Value:
    """The dot product of ``left[start : start + size]`` and ``right[:size]``."""
    wide = _SUMS_AT_ONCE * left.lanes
    totals = {lanes: Variable(left.constant(0, lanes)) for lanes in (wide, 1)}
    for at, lanes in vector_loop(size, wide):
        totals[lanes].add(left.load(at + start, lanes) * right.load(at, lanes))
    return totals[wide].get().fold(operator.add) + totals[1].get()


def when(condition: Value) -> AbstractContextManager[object]:
    """Emit ``if condition``, around the body of a ``with`` block."""
    return _Stage.builder.if_then(condition.llvm)


def _wrapped(kind: types.Type, llvm: ir.Value) -> Field:
    if isinstance(kind, types.Array):
        return Buffer(kind, llvm)
    if isinstance(kind, types.BaseTuple):
        members = map(_wrapped, kind, cgutils.unpack_tuple(_Stage.builder, llvm))
        return kind.instance_class(*members) if isinstance(kind, types.BaseNamedTuple) else tuple(members)
    return Value(llvm)


def _return_type(results: Sequence[type]) -> types.Type:
    kinds = [types.int64 if result is int else types.float64 for result in results]
    if not kinds:
        return types.none
    return kinds[0] if len(kinds) == 1 else types.Tuple(kinds)


def staged(*results: type) -> Callable[[Callable[..., Field]], Callable[..., Field]]:
    """Make vector code callable from compiled functions. ``results`` are each ``int`` or ``float``."""

    def decorate(body: Callable[..., Field]) -> Callable[..., Field]:
        def emit(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            _Stage.context = context
            _Stage.builder = builder
            values = body(*_wrapped(signature.args[0], arguments[0]))
            returned = signature.return_type
            if not results:
                return context.get_dummy_value()
            if len(results) == 1:
                return values.to(context.get_value_type(returned)).llvm
            members = [v.to(context.get_value_type(kind)).llvm for v, kind in zip(values, returned, strict=True)]
            return context.make_tuple(builder, returned, members)

        def typer(_: object, *arguments: types.Type) -> tuple[Signature, Callable[..., ir.Value]]:
            return _return_type(results)(types.StarArgTuple.from_types(arguments)), emit

        typer.__name__ = body.__name__
        return deferred.Intrinsic(typer)

    return decorate


@deferred.Intrinsic
def call_at(_: object, address: types.Type, arguments: types.Type) -> tuple[Signature, Callable[..., ir.Value]]:
    """Call the compiled function at ``address`` (see `jit.address_of`), which returns nothing.

    The caller is compiled once for all such functions, where a direct call would compile it for each.
    """

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        members = cgutils.unpack_tuple(builder, values[1])
        numba_internals.emit_call(context, builder, values[0], tuple(signature.args[1]), members)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), emit
