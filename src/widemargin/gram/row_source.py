"""Kernel values that compiled code computes for itself: a sweep that it calls, over a panel that it can refill."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from widemargin.backends.cpu import packing
from widemargin.backends.cpu.closures import NO_CLOSURE, Closure, call, closure
from widemargin.backends.cpu.layout import NO_COLUMNS, NO_OFFSETS
from widemargin.backends.cpu.pairwise import Pairwise
from widemargin.backends.cpu.simd import Buffer, Value, call_at, dot, staged, vector_loop
from widemargin.backends.cpu.tiles import Panel, Rows, Store, compiled_sweep
from widemargin.runtime.arrays import FLOAT64, Array, aligned, round_up
from widemargin.runtime.jit import address_of, jit

_CHECKED_ROWS = 64  # at once: their panel stays in the cache, and their own square wastes little
_CHECKED_COLUMNS = 32  # at once: enough to reuse each strip, and few enough that their values stay in the cache
_sweeps: dict[tuple[object, np.dtype], int] = {}


class RowSource(NamedTuple):
    sweep: Closure  # (rows, out): writes the values of those rows against the panel
    move: Closure  # (rows,): fills the panel with those
    chosen: Array  # the row in each lane


class Checker(NamedTuple):
    """What `exact_product` needs."""

    source: RowSource  # in float64
    values: Array


def fixed_source(pairwise: Pairwise, rows: Rows, chosen: Array, panel: Panel, height: int = 1) -> RowSource:
    """A source for up to ``height`` rows at once."""
    dtype = rows.values.dtype
    grid = np.empty((0, 0), dtype)
    others = *pairwise.scratch(panel, height), grid
    key = pairwise.tiling, dtype
    if key not in _sweeps:  # it is called by address, so that Python's calls share its code
        _sweeps[key] = address_of(compiled_sweep(pairwise.tiling, Store), rows, chosen, panel, *others, grid)
    return RowSource(closure(_sweep, (_sweeps[key], rows, panel, others), NO_OFFSETS, grid), NO_CLOSURE, chosen)


def movable_source(pairwise: Pairwise, rows: Rows, capacity: int, height: int = 1) -> RowSource:
    """A source whose panel is empty until it is given up to ``capacity`` rows. The layout must have no tail."""
    dtype = rows.values.dtype
    width = pairwise.tiling.strip_width(dtype.itemsize)
    lanes = round_up(capacity, width)
    norms = aligned(2 * lanes, dtype).reshape(2, lanes)
    one_run = np.zeros((1, 3), np.int64)
    panel = Panel(aligned(lanes * rows.head, dtype), norms, one_run, NO_COLUMNS, NO_COLUMNS, rows.values[:0])
    source = fixed_source(pairwise, rows, np.empty(lanes, np.int64), panel, height)
    move = _move_sparse if pairwise.layout.sparse else _move_dense
    return source._replace(move=closure(move, (rows, source.chosen, np.arange(lanes), width, panel), NO_OFFSETS))


def new_checker(pairwise: Pairwise, rows: Rows) -> Checker:
    source = movable_source(pairwise, rows, _CHECKED_ROWS, _CHECKED_COLUMNS)
    return Checker(source, aligned(_CHECKED_COLUMNS * len(source.chosen), FLOAT64).reshape(_CHECKED_COLUMNS, -1))


@jit
def _sweep(address: int, rows: Rows, panel: Panel, others: tuple[Array, ...], which: Array, out: Array) -> None:
    call_at(address, (rows, which, panel, others[0], others[1], others[2], others[3], out))


@jit
def _choose(chosen: Array, width: int, runs: Array, which: Array) -> int:
    """Return the lanes in use. The last strip is padded with a real row, as the formula may be NaN at zero."""
    lanes = len(which) + -len(which) % width
    for at in range(lanes):
        chosen[at] = which[at if at < len(which) else 0]
    runs[0, 1] = lanes
    return lanes


@jit
def _move_dense(rows: Rows, chosen: Array, lanes: Array, width: int, panel: Panel, which: Array) -> None:
    count = _choose(chosen, width, panel.runs, which)
    packing.pack_dense(rows, chosen[:count], lanes, width, panel.values, panel.norms)


@jit
def _move_sparse(rows: Rows, chosen: Array, lanes: Array, width: int, panel: Panel, which: Array) -> None:
    count = _choose(chosen, width, panel.runs, which)
    for at in range(count * rows.head):
        panel.values[at] = 0
    packing.pack_heads(rows, chosen[:count], lanes, width, panel)


@staged()
def add_row(values: Buffer, row: Value, weight: Value, out: Buffer) -> None:
    """``out += weight * values[row]``, in float64."""
    for at, lanes in vector_loop(out.size, values.lanes):
        out.add(at, values.load(row * values.shape[1] + at, lanes).to(out.element) * weight)


@staged(float)
def _row_times(values: Buffer, row: Value, weights: Buffer) -> Value:
    return dot(values, row * values.shape[1], weights, weights.size)


@jit
def exact_product(
    checker: Checker, rows: Array, columns: Array, weights: Array, shared: int | np.int64, out: Array
) -> int:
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
        call(checker.source.move, (rows[own],))
        first = left if left < shared else 0
        computed += len(rows[own]) * (len(columns) - first)
        for top in range(first, len(columns), height):
            some = columns[top : top + height]
            call(checker.source.sweep, (some, checker.values))
            for i in range(len(some)):
                add_row(checker.values, i, weights[top + i], out[own])
                if own.stop <= top + i < shared:
                    out[top + i] += _row_times(checker.values, i, weights[own])
    return computed
