"""Kernel values that compiled code computes for itself: a sweep that it calls, and a panel that it can refill.

Both are called by address, so that the caller is compiled once for all kernels and layouts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu import packing
from widemargin.backends.cpu.layout import NO_COLUMNS, NO_OFFSETS
from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.backends.cpu.simd import Buffer, Value, call_at, dot, staged, vector_loop
from widemargin.backends.cpu.tiles import Panel, Rows, Store, compiled_sweep
from widemargin.runtime.arrays import FLOAT64, Array, aligned, round_up
from widemargin.runtime.jit import address_of, jit

_CHECKED_ROWS = 64  # at once: their panel stays in the cache, and their own square wastes little
_INDEXED_ROWS = 256  # the same where a panel has an inverted index, which is slow to make and to look up
_CHECKED_COLUMNS = 32  # at once: enough to reuse each strip, and few enough that their values stay in the cache
_addresses: dict[tuple[object, np.dtype], int] = {}


class RowSource(NamedTuple):
    address: int  # of the sweep, whose arguments follow
    rows: Rows
    chosen: Array  # the row in each lane
    panel: Panel
    numbers: Array
    carry: Array
    partial: Array
    weights: Array
    packer: int  # the address of what refills the panel. It needs the numbers from 0, and the width of a strip
    lanes: Array
    strip_width: int


class Checker(NamedTuple):
    """What `exact_product` needs."""

    source: RowSource  # in float64
    values: Array


def _address(function: Callable[..., None], dtype: np.dtype, *arguments: object) -> int:
    if (function, dtype) not in _addresses:
        _addresses[function, dtype] = address_of(function, *arguments)
    return _addresses[function, dtype]


@functools.cache
def no_source(dtype: np.dtype) -> RowSource:
    flat = np.empty(0, dtype)
    grid = np.empty((0, 0), dtype)
    rows = Rows(flat, NO_COLUMNS, NO_OFFSETS, NO_OFFSETS.reshape(0, 2), grid, 0)
    panel = Panel(flat, grid, NO_OFFSETS.reshape(0, 3), NO_COLUMNS, NO_COLUMNS, flat)
    return RowSource(0, rows, NO_OFFSETS, panel, flat, flat, flat, grid, 0, NO_OFFSETS, 0)


@functools.cache
def no_checker() -> Checker:
    return Checker(no_source(FLOAT64), np.empty((0, 0)))


def fixed_source(pairwise: Pairwise, rows: Rows, chosen: Array, panel: Panel, height: int = 1) -> RowSource:
    """A source for up to ``height`` rows at once."""
    dtype = rows.values.dtype
    grid = no_source(dtype).weights
    arguments = rows, chosen, panel, *pairwise.scratch(panel, height), grid
    address = _address(compiled_sweep(pairwise.tiling, Store), dtype, *arguments, grid)
    return RowSource(address, *arguments, 0, NO_OFFSETS, pairwise.tiling.strip_width(dtype.itemsize))


def movable_source(pairwise: Pairwise, rows: Rows, capacity: int, height: int = 1) -> RowSource:
    """A source whose panel is empty until it is given up to ``capacity`` rows by `move`."""
    dtype = rows.values.dtype
    lanes = round_up(capacity, pairwise.tiling.strip_width(dtype.itemsize))
    tail_starts = tail_lanes = NO_COLUMNS
    if pairwise.layout.sparse:
        longest_tail = (rows.starts[1:] - rows.borders[:, -1]).max() if pairwise.layout.tail else 0
        tail_starts = np.zeros(pairwise.layout.tail + 2, np.int32)
        tail_lanes = np.empty(lanes * longest_tail, np.int32)
    norms = aligned(2 * lanes, dtype).reshape(2, lanes)
    one_run = np.zeros((1, 3), np.int64)
    tail_values = np.empty(len(tail_lanes), dtype)
    panel = Panel(aligned(lanes * rows.head, dtype), norms, one_run, tail_starts, tail_lanes, tail_values)
    source = fixed_source(pairwise, rows, np.empty(lanes, np.int64), panel, height)
    packer = _pack_sparse if pairwise.layout.sparse else _pack_dense
    return source._replace(
        packer=_address(packer, dtype, rows, NO_OFFSETS, NO_OFFSETS, 0, panel), lanes=np.arange(lanes)
    )


def new_checker(pairwise: Pairwise, rows: Rows) -> Checker:
    height = _INDEXED_ROWS if pairwise.layout.tail else _CHECKED_ROWS
    source = movable_source(pairwise, rows, height, _CHECKED_COLUMNS)
    return Checker(source, aligned(_CHECKED_COLUMNS * len(source.lanes), FLOAT64).reshape(_CHECKED_COLUMNS, -1))


@jit
def _pack_dense(rows: Rows, chosen: Array, lanes: Array, width: int, panel: Panel) -> None:
    packing.pack_dense(rows, chosen, lanes, width, panel.values, panel.norms)


@jit
def _pack_sparse(rows: Rows, chosen: Array, lanes: Array, width: int, panel: Panel) -> None:
    for at in range(len(chosen) * rows.head):
        panel.values[at] = 0
    for at in range(len(panel.tail_starts)):
        panel.tail_starts[at] = 0
    packing.pack_heads(rows, chosen, lanes, width, panel)
    packing.running_totals(panel.tail_starts)
    packing.index_tails(rows, chosen, lanes, panel)


@jit
def move(source: RowSource, rows: Array) -> None:
    """Fill the panel with these rows. The last strip is padded with a real row, as the formula may be NaN at zero."""
    lanes = len(rows) + -len(rows) % source.strip_width
    for at in range(lanes):
        source.chosen[at] = rows[at if at < len(rows) else 0]
    source.panel.runs[0, 1] = lanes
    call_at(source.packer, (source.rows, source.chosen[:lanes], source.lanes, source.strip_width, source.panel))


@jit
def sweep(source: RowSource, rows: Array, out: Array) -> None:
    """Write the values of these rows against the panel."""
    arguments = source.rows, rows, source.panel, source.numbers, source.carry, source.partial, source.weights, out
    call_at(source.address, arguments)


@staged()
def add_row(values: Buffer, row: Value, weight: Value, out: Buffer) -> None:
    """``out += weight * values[row]``, in float64."""
    for at, lanes in vector_loop(out.size, values.lanes):
        out.add(at, values.load(row * values.shape[1] + at, lanes).to(out.element) * weight)


@staged(float)
def _row_times(values: Buffer, row: Value, weights: Buffer) -> Value:
    return dot(values, row * values.shape[1], weights, weights.size)


@jit
def exact_product(checker: Checker, rows: Array, columns: Array, weights: Array, shared: int, out: Array) -> int:
    """``out = K[rows][:, columns] @ weights``, in float64. Return how many values that took.

    Rows are numbered as in the checker's source. The first ``shared`` rows are also the first columns, so the values
    between them serve twice. The rows, which are the fewer, go into the panel.
    """
    height, width = checker.values.shape
    shared -= shared % width
    computed = 0
    for i in range(len(rows)):
        out[i] = 0.0
    for left in range(0, len(rows), width):
        own = slice(left, min(left + width, len(rows)))
        move(checker.source, rows[own])
        first = left if left < shared else 0
        computed += len(rows[own]) * (len(columns) - first)
        for top in range(first, len(columns), height):
            some = columns[top : top + height]
            sweep(checker.source, some, checker.values)
            for i in range(len(some)):
                add_row(checker.values, i, weights[top + i], out[own])
                if own.stop <= top + i < shared:
                    out[top + i] += _row_times(checker.values, i, weights[own])
    return computed
