"""Builds a `Panel`: gives each row a lane, groups the lanes into runs, and copies the rows in."""

from __future__ import annotations

import functools
import math

import numpy as np

from widemargin.backends.cpu import packing
from widemargin.backends.cpu.layout import NO_COLUMNS, Layout
from widemargin.backends.cpu.simd import register_bytes
from widemargin.backends.cpu.tiles import Panel, Rows, Tiling
from widemargin.backends.formula import operations_of
from widemargin.runtime.arrays import FLOAT32, Array, aligned, round_up
from widemargin.runtime.threads import in_turn

_STRIPS_PER_RUN = 16  # summed in the working precision before the total moves to float64: each adds a rounding
_LONGEST_RUN = 512  # lanes; every strip width divides it
_PANEL_ENTRIES = 1 << 22  # 32 MB of float64
_NARROWEST_HEAD = 128  # a narrower one counts as this wide, since each lane also has a tail and carried sums
_UNDEFINED_AT_ZERO = frozenset({"truediv", "sqrt"})

# Rough times for one entry. They only cut work into slices, and have no effect on any result.
_TRANSPOSE_SECONDS = 3e-9
_SCATTER_SECONDS = 15e-9  # to or from a random place


def capacity(layout: Layout) -> int:
    """How many rows a panel of modest memory holds."""
    return round_up(_PANEL_ENTRIES // max(layout.head, _NARROWEST_HEAD), _LONGEST_RUN)


def rough_additions(tiling: Tiling) -> int:
    """The most float32 additions that a weighted value passes through: in its strip, and then along its run."""
    width = tiling.strip_width(FLOAT32.itemsize)
    registers = width * FLOAT32.itemsize // register_bytes()
    return int(np.log2(registers)) + _run_length(width, FLOAT32) // width - 1


def pack(layout: Layout, tiling: Tiling, rows: Rows, which: Array, segments: tuple[int, ...]) -> tuple[Panel, Array]:
    """Pack ``rows[which]`` into a panel, and say which lane each got. ``segments`` are sizes of groups of rows."""
    dtype = rows.values.dtype
    width = tiling.strip_width(dtype.itemsize)
    lanes, runs, total = _lanes(segments or (len(which),), width, _run_length(width, dtype))
    filled = lanes
    if len(which) and (tiling.merged or _UNDEFINED_AT_ZERO & operations_of(tiling.shape)):
        # The formula may be NaN at a row of zeros, which no weight would cancel. So pad with a real row.
        padded = np.full(total, which[0])
        padded[lanes] = which
        which = padded
        filled = np.arange(total)
    if tiling.merged:
        return _to_merge(rows, which, runs), lanes

    values = aligned(total * rows.head, dtype, zeroed=True)
    norms = aligned(2 * total, dtype, zeroed=True).reshape(2, total)
    if layout.sparse:
        panel = Panel(values, norms, runs, *_empty_index(layout, rows, which))
        _fill_sparse(rows, which, filled, width, panel)
        return panel, lanes
    for part in in_turn(len(which), len(values) * _TRANSPOSE_SECONDS, grain=width):
        packing.pack_dense(rows, which[part], filled[part], width, values, norms)
    return Panel(values, norms, runs, NO_COLUMNS, NO_COLUMNS, values[:0]), lanes


def split(panel: Panel, pieces: int) -> list[Panel]:
    """Views that each have some of the runs. Sweeping them in order gives the same bits as sweeping the panel."""
    step = math.ceil(len(panel.runs) / pieces)
    return [panel._replace(runs=panel.runs[first : first + step]) for first in range(0, len(panel.runs), step)]


def _empty_index(layout: Layout, rows: Rows, which: Array) -> tuple[Array, Array, Array]:
    entries = int((rows.starts[which + 1] - rows.borders[which, -1]).sum())
    lists = layout.tail + 1  # the last is for all the columns that the layout has never seen
    return np.zeros(lists + 1, np.int32), np.empty(entries, np.int32), np.empty(entries, rows.values.dtype)


def _fill_sparse(rows: Rows, which: Array, lanes: Array, width: int, panel: Panel) -> None:
    tail_seconds = len(panel.tail_values) * _SCATTER_SECONDS
    for part in in_turn(len(which), len(panel.values) * _TRANSPOSE_SECONDS + tail_seconds):
        packing.pack_heads(rows, which[part], lanes[part], width, panel)
    if len(panel.tail_values):
        packing.running_totals(panel.tail_starts)
        for part in in_turn(len(which), tail_seconds):
            packing.index_tails(rows, which[part], lanes[part], panel)


def _to_merge(rows: Rows, which: Array, runs: Array) -> Panel:
    """A panel with no strips, in which each lane keeps its own row's entries."""
    counts = rows.starts[which + 1] - rows.starts[which]
    starts = np.append(0, counts.cumsum())
    distances = rows.starts[which] - starts[:-1]  # from each lane's entries back to its row's
    columns = np.empty(starts[-1], rows.columns.dtype)
    values = np.empty(starts[-1], rows.values.dtype)
    for part in in_turn(len(which), len(values) * _SCATTER_SECONDS):
        target = slice(starts[part.start], starts[part.stop])
        source = np.arange(target.start, target.stop) + distances[part].repeat(counts[part])
        columns[target] = rows.columns[source]
        values[target] = rows.values[source]
    norms = np.ascontiguousarray(rows.norms[which].T)
    return Panel(rows.values[:0], norms, runs, starts, columns, values)


def _run_length(width: int, dtype: np.dtype) -> int:
    return min(_STRIPS_PER_RUN * width, _LONGEST_RUN) if dtype == FLOAT32 else _LONGEST_RUN


@functools.lru_cache(maxsize=256)
def _runs(segments: tuple[int, ...], width: int, run: int) -> tuple[Array, list[int], int]:
    """`Panel.runs`, each segment's first lane, and the number of lanes. Each segment starts on a new strip."""
    runs = []
    firsts = []
    total = 0
    for segment, size in enumerate(segments):
        firsts.append(total)
        end = total + round_up(size, width)
        runs += [(first, min(first + run, end), segment) for first in range(total, end, run)]
        total = end
    return np.array(runs, np.int64).reshape(-1, 3), firsts, total


def _lanes(segments: tuple[int, ...], width: int, run: int) -> tuple[Array, Array, int]:
    """Each row's lane, `Panel.runs`, and the number of lanes."""
    runs, firsts, total = _runs(segments, width, run)
    by_segment = [np.arange(first, first + size) for first, size in zip(firsts, segments, strict=True)]
    lanes = by_segment[0] if len(by_segment) == 1 else np.concatenate(by_segment)
    return lanes, runs, total
