"""Compiled copies that turn a caller's matrix into `Rows`, and rows into a `Panel`."""

import operator
from typing import Any

from widemargin.backends.cpu.simd import Variable, loop, staged
from widemargin.backends.cpu.tiles import Panel, Rows
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit


@staged(float, float, float)
def moments(values: Any, start: Any, stop: Any, centre: Any) -> Any:
    """The sums of the squares, magnitudes and values of a stretch, about ``centre`` and in float64."""
    double = centre.element
    whole = stop - ((stop - start) & 7)
    totals = [Variable(values.constant(0, 8).to(double)) for _ in range(3)]
    for lanes, bounds in ((8, (start, whole)), (1, (whole, stop))):
        for at in loop(*bounds, lanes):
            value = values.load(at, lanes).to(double) - centre
            totals[0].add(value * value)
            totals[1].add(abs(value))
            totals[2].add(value)
        if lanes > 1:
            totals = [Variable(total.get().fold(operator.add)) for total in totals]
    return [total.get() for total in totals]


@jit
def measure(values: Array, starts: Array, norms: Array) -> None:
    for i in range(len(norms)):
        norms[i, 0], norms[i, 1], _ = moments(values, starts[i], starts[i + 1], 0.0)


@jit
def copy_dense(X: Array, chosen: Array, shift: Array, out: Rows) -> None:
    for i in range(len(chosen)):
        row, values = chosen[i], out.values[out.starts[i] :]
        for column in range(X.shape[1]):
            values[column] = X[row, column] - shift[column]


@jit
def count_entries(X: Array, chosen: Array, shift: Array, counts: Array) -> None:
    for i in range(len(chosen)):
        row, count = chosen[i], 0
        for column in range(X.shape[1]):
            count += X[row, column] != shift[column]
        counts[i] = count


@jit
def compress_dense(X: Array, chosen: Array, shift: Array, out: Rows) -> None:
    starts, values, columns = out.starts, out.values, out.columns
    for i in range(len(chosen)):
        row, at, stop, column = chosen[i], starts[i], starts[i + 1], 0
        while at < stop:  # write always and advance sometimes: a branch here would be unpredictable
            values[at], columns[at] = X[row, column] - shift[column], column
            at += X[row, column] != shift[column]
            column += 1


@jit
def renumber_sparse(data: Array, indices: Array, indptr: Array, chosen: Array, places: Array, out: Rows) -> None:
    """Copy CSR rows under new column numbers, head columns from the front and the rest from the back."""
    for i in range(len(chosen)):
        front, back = out.starts[i], out.starts[i + 1] - 1
        for entry in range(indptr[chosen[i]], indptr[chosen[i] + 1]):
            column = places[indices[entry]]
            common = column < out.head
            at = front if common else back
            out.values[at], out.columns[at] = data[entry], column
            front += common
            back -= 1 - common


@jit
def find_borders(rows: Rows) -> None:
    bands = rows.borders.shape[1] - 1
    for i in range(len(rows.borders)):
        at = rows.starts[i]
        for band in range(bands + 1):
            first_column, stop = band * rows.head // bands, rows.starts[i + 1]
            while at < stop and rows.columns[at] < first_column:
                at += 1
            rows.borders[i, band] = at


@staged()
def _scatter(source: Any, start: Any, count: Any, target: Any, first: Any, stride: Any) -> None:
    """Left to itself, LLVM turns this loop into scatter instructions, which are several times slower."""
    for i in loop(0, count):
        target[first + i * stride] = source[start + i]


@jit
def pack_dense(rows: Rows, chosen: Array, lanes: Array, width: int, values: Array, norms: Array) -> None:
    head, source = rows.head, rows.values
    for i in range(len(chosen)):
        row, lane = chosen[i], lanes[i]
        offset = lane & (width - 1)
        base = (lane - offset) * head + offset
        norms[0, lane], norms[1, lane] = rows.norms[row, 0], rows.norms[row, 1]
        _scatter(source, row * head, head, values, base, width)


@jit
def pack_sparse(rows: Rows, chosen: Array, lanes: Array, width: int, panel: Panel) -> None:
    head, ends = rows.head, panel.tail_starts
    for i in range(len(chosen)):
        row, lane = chosen[i], lanes[i]
        offset = lane & (width - 1)
        base = (lane - offset) * head + offset
        panel.norms[0, lane], panel.norms[1, lane] = rows.norms[row, 0], rows.norms[row, 1]
        for entry in range(rows.starts[row], rows.borders[row, -1]):
            panel.values[base + rows.columns[entry] * width] = rows.values[entry]
        for entry in range(rows.borders[row, -1], rows.starts[row + 1]):
            ends[rows.columns[entry] - head] += 1
    total = 0
    for column in range(len(ends)):
        total += ends[column]
        ends[column] = total
    for i in range(len(chosen)):  # filling each list from its end turns the ends into starts
        for entry in range(rows.borders[chosen[i], -1], rows.starts[chosen[i] + 1]):
            column = rows.columns[entry] - head
            ends[column] -= 1
            panel.tail_lanes[ends[column]], panel.tail_values[ends[column]] = lanes[i], rows.values[entry]
