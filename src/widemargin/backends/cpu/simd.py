"""Explicit vector code for Numba, written as ordinary Python.

A `staged` function runs once, while Numba compiles its caller. Its arguments are `Value` and `Buffer`
objects whose operators emit LLVM instructions, so a Python loop over a list unrolls, and `loop` and `when`
become real control flow. LLVM splits a vector of any length over the host's registers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_INDEX = ir.IntType(64)
_BITS = {"float": 32, "double": 64}
_SUFFIX = {"float": "f32", "double": "f64"}


@functools.cache
def _features() -> list[str]:
    chosen = numba.config.CPU_FEATURES
    return (binding.get_host_cpu_features().flatten() if chosen is None else chosen).split(",")


def register_bytes() -> int:
    """The width of a vector register on the machine that Numba compiles for."""
    return 64 if "+avx512f" in _features() else 32 if "+avx" in _features() else 16


def register_count() -> int:
    return 16 if "+sse2" in _features() and "+avx512f" not in _features() else 32


class _Stage:
    """Where instructions go. Numba compiles under one global lock, so one stage is enough."""

    builder: Any
    context: Any


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _shaped(element: Any, lanes: int) -> Any:
    return ir.VectorType(element, lanes) if lanes > 1 else element


def _binary(on_floats: str, on_integers: str, *, swap: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        left, right = self._paired(other)[:: -1 if swap else 1]
        if self.is_float:
            return Value(getattr(_Stage.builder, on_floats)(left, right, flags=("contract",)))
        return Value(getattr(_Stage.builder, on_integers)(left, right))

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        compare = _Stage.builder.fcmp_ordered if self.is_float else _Stage.builder.icmp_signed
        return Value(compare(symbol, *self._paired(other)))

    return method


class Value:
    """A scalar or a vector. Scalars and Python numbers broadcast against vectors."""

    def __init__(self, llvm: Any) -> None:
        self.llvm = llvm
        self.element = _element(llvm.type)
        self.lanes: int = getattr(llvm.type, "count", 1)
        self.is_float = str(self.element) in _BITS
        self.bits: int = _BITS[str(self.element)] if self.is_float else self.element.width

    def like(self, number: float) -> Value:
        return Value(ir.Constant(self.element, float(number) if self.is_float else int(number))).spread(self.lanes)

    def spread(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        empty = ir.Constant(ir.VectorType(self.element, lanes), ir.Undefined)
        first = _Stage.builder.insert_element(empty, self.llvm, ir.Constant(ir.IntType(32), 0))
        return Value(first).pick([0] * lanes)

    def pick(self, lanes: Any, following: Value | None = None) -> Value:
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
        return combine(*(Value(_Stage.builder.extract_element(self.llvm, _INDEX(i))) for i in (0, 1)))

    def lane_numbers(self) -> Value:
        return Value(ir.Constant(ir.VectorType(ir.IntType(self.bits), self.lanes), list(range(self.lanes))))

    def reinterpreted(self) -> Value:
        """The same bits as integers if these are floats, and the other way round."""
        floats = ir.FloatType() if self.bits == 32 else ir.DoubleType()
        other = ir.IntType(self.bits) if self.is_float else floats
        return Value(_Stage.builder.bitcast(self.llvm, _shaped(other, self.lanes)))

    def to(self, element: Any) -> Value:
        """Widen or narrow, floats to floats and integers to integers."""
        if element == self.element:
            return self
        if self.is_float:
            cast = "fpext" if self.bits == 32 else "fptrunc"
        else:
            cast = "sext" if self.bits < element.width else "trunc"
        return Value(getattr(_Stage.builder, cast)(self.llvm, _shaped(element, self.lanes)))

    def apply(self, name: str, *others: Any) -> Value:
        """Call the LLVM intrinsic ``name``, such as ``sqrt``."""
        arguments = [self.llvm, *(self._paired(other)[1] for other in others)]
        suffix = (f"v{self.lanes}" if self.lanes > 1 else "") + _SUFFIX[str(self.element)]
        kind = ir.FunctionType(self.llvm.type, [self.llvm.type] * len(arguments))
        function = cgutils.get_or_insert_function(_Stage.builder.module, kind, f"llvm.{name}.{suffix}")
        return Value(_Stage.builder.call(function, arguments))

    def _paired(self, other: Any) -> tuple[Any, Any]:
        other = other if isinstance(other, Value) else self.like(other)
        lanes = max(self.lanes, other.lanes)
        return self.spread(lanes).llvm, other.to(self.element).spread(lanes).llvm

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _binary("fdiv", ""), _binary("fdiv", "", swap=True)
    __and__, __or__ = _binary("", "and_"), _binary("", "or_")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "ashr")
    __lt__, __gt__, __ge__ = _comparison("<"), _comparison(">"), _comparison(">=")

    def __neg__(self) -> Value:
        return Value(_Stage.builder.fneg(self.llvm)) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.apply("fabs")


def index(number: Any) -> Value:
    return number.to(_INDEX) if isinstance(number, Value) else Value(_INDEX(number))


def where(condition: Value, yes: Any, no: Any) -> Value:
    yes = yes if isinstance(yes, Value) else no.like(yes)
    return Value(_Stage.builder.select(condition.llvm, *yes.spread(condition.lanes)._paired(no)))


def maximum(left: Value, right: Any) -> Value:
    return where(left < right, right, left)


def minimum(left: Value, right: Any) -> Value:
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

    def add(self, value: Any) -> None:
        self.set(self.get() + value)


class Buffer:
    """A C-ordered array, addressed as if it were flat."""

    def __init__(self, kind: Any, llvm: Any) -> None:
        if kind.layout != "C":
            raise TypeError(f"vector code needs C-ordered arrays, not {kind}")
        array = _Stage.context.make_array(kind)(_Stage.context, _Stage.builder, llvm)
        self._data, self._itemsize = array.data, kind.dtype.bitwidth // 8
        self.element = _Stage.context.get_data_type(kind.dtype)
        self.size = Value(array.nitems)
        self.shape = [Value(length) for length in cgutils.unpack_tuple(_Stage.builder, array.shape)]
        self.lanes: int = register_bytes() // self._itemsize

    def constant(self, number: float, lanes: int = 1) -> Value:
        return Value(ir.Constant(self.element, None)).like(number).spread(lanes)

    def _pointer(self, at: Any, lanes: int) -> Any:
        at = index(at)
        if numba.config.BOUNDSCHECK:
            with when((at < 0) | (at + lanes > self.size)):
                _Stage.context.call_conv.return_user_exc(_Stage.builder, IndexError, ("out of bounds",))
        first = _Stage.builder.gep(self._data, [at.llvm], inbounds=True)
        return _Stage.builder.bitcast(first, _shaped(self.element, lanes).as_pointer())

    def load(self, at: Any, lanes: int = 1) -> Value:
        return Value(_Stage.builder.load(self._pointer(at, lanes), align=self._itemsize))

    def __getitem__(self, at: Any) -> Value:
        value = self.load(at)
        return value if value.is_float else index(value)

    def __setitem__(self, at: Any, value: Value) -> None:
        _Stage.builder.store(value.to(self.element).llvm, self._pointer(at, value.lanes), self._itemsize)

    def prefetch(self, start: Value, stop: Value) -> None:
        """Ask for a stretch to be brought into the cache."""
        flags = [ir.IntType(32)(flag) for flag in (0, 2, 1)]  # to read, into the second level, data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(flag.type for flag in flags)])
        function = cgutils.get_or_insert_function(_Stage.builder.module, kind, "llvm.prefetch.p0")
        for at in loop(start, stop, 64 // self._itemsize):
            _Stage.builder.call(function, [_Stage.builder.bitcast(self._pointer(at, 1), cgutils.voidptr_t), *flags])

    def add(self, at: Any, value: Value) -> None:
        self[at] = self.load(at, value.lanes) + value


def loop(start: Any, stop: Any, step: int = 1) -> Iterator[Value]:
    """Emit ``for i in range(start, stop, step)``."""
    bounds = index(start).llvm, index(stop).llvm, _INDEX(step)
    with cgutils.for_range_slice(_Stage.builder, *bounds) as (counter, _):
        yield Value(counter)
    # These loops are shaped by hand; LLVM's unrolling and vectorising would only add compile time.
    module = _Stage.builder.module
    hints = [module.add_metadata([f"llvm.loop.{hint}"]) for hint in ("unroll.disable", "disable_nonforced")]
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    for block in _Stage.builder.function.blocks[::-1]:
        if block.is_terminated and block.terminator.operands[:1] == [counter.parent]:
            block.terminator.set_metadata("llvm.loop", identity)
            break


def vector_loop(size: Value, lanes: int) -> Iterator[tuple[Value, int]]:
    """Cover ``range(size)`` in steps of ``lanes``, a power of two, and then singly. Yield each place and step."""
    whole = size - (size & (lanes - 1))
    for start, stop, step in ((0, whole, lanes), (whole, size, 1)):
        for at in loop(start, stop, step):
            yield at, step


def dot(left: Buffer, start: Any, right: Buffer, size: Value) -> Value:
    """The dot product of ``left[start : start + size]`` and ``right[:size]``."""
    totals = {lanes: Variable(left.constant(0, lanes)) for lanes in (4 * left.lanes, 1)}
    for at, lanes in vector_loop(size, 4 * left.lanes):
        totals[lanes].add(left.load(at + start, lanes) * right.load(at, lanes))
    return totals[4 * left.lanes].get().fold(operator.add) + totals[1].get()


def when(condition: Value) -> AbstractContextManager[Any]:
    return _Stage.builder.if_then(condition.llvm)


def _wrapped(kind: Any, llvm: Any) -> Any:
    if isinstance(kind, types.Array):
        return Buffer(kind, llvm)
    if isinstance(kind, types.BaseTuple):
        members = map(_wrapped, kind, cgutils.unpack_tuple(_Stage.builder, llvm))
        return kind.instance_class(*members) if isinstance(kind, types.BaseNamedTuple) else tuple(members)
    return Value(llvm)


def staged(*results: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make vector code callable from compiled functions. ``results`` are each ``int`` or ``float``."""
    kinds = [types.int64 if result is int else types.float64 for result in results]
    returned = types.none if not kinds else kinds[0] if len(kinds) == 1 else types.Tuple(kinds)

    def decorate(body: Callable[..., Any]) -> Callable[..., Any]:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            _Stage.context, _Stage.builder = context, builder
            values = body(*_wrapped(signature.args[0], arguments[0]))
            if not kinds:
                return context.get_dummy_value()
            if len(kinds) == 1:
                return values.to(context.get_value_type(returned)).llvm
            members = [v.to(context.get_value_type(kind)).llvm for v, kind in zip(values, kinds, strict=True)]
            return context.make_tuple(builder, returned, members)

        def typer(_: Any, *arguments: Any) -> Any:
            return returned(types.StarArgTuple.from_types(arguments)), emit

        typer.__name__ = body.__name__
        return intrinsic(typer)

    return decorate


@intrinsic
def call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call the compiled function at ``address`` (see `jit.address_of`), which returns nothing.

    The caller is compiled once for all such functions, where a direct call would compile it for each.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = tuple(signature.args[1])
        kind = context.call_conv.get_function_type(types.none, kinds)
        function = builder.inttoptr(values[0], kind.as_pointer())
        members = cgutils.unpack_tuple(builder, values[1])
        status, _ = context.call_conv.call_function(builder, function, types.none, kinds, members)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), emit
