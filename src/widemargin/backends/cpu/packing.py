"""Compiled copies that turn a caller's matrix into `Rows`, and rows into a `Panel`."""

import operator

from widemargin.backends.cpu.simd import Buffer, Value, Variable, end_of_vectors, index, loop, staged, when, where
from widemargin.backends.cpu.tiles import Panel, Rows
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit

_MOMENT_LANES = 8  # fixed, so that the order of the sums does not depend on the processor


@staged(float, float, float)
def moments(values: Buffer, start: Value, stop: Value, centre: Value) -> list[Value]:
    """The sums of the squares, magnitudes and values of a stretch, about ``centre`` and in float64."""
    double = centre.element

    def sums(initial: list[Value], first: Value, last: Value, lanes: int) -> list[Value]:
        squares, magnitudes, plain = map(Variable, initial)
        for at in loop(first, last, lanes):
            value = values.load(at, lanes).to(double) - centre
            squares.add(value * value)
            magnitudes.add(abs(value))
            plain.add(value)
        return [squares.get(), magnitudes.get(), plain.get()]

    whole = end_of_vectors(start, stop, _MOMENT_LANES)
    zeros = values.constant(0, _MOMENT_LANES).to(double)
    by_lane = sums([zeros, zeros, zeros], start, whole, _MOMENT_LANES)
    return sums([total.fold(operator.add) for total in by_lane], whole, stop, 1)


@jit
def measure(values: Array, starts: Array, norms: Array) -> None:
    for i in range(len(norms)):
        squares, magnitudes, _ = moments(values, starts[i], starts[i + 1], 0.0)
        norms[i, 0] = squares
        norms[i, 1] = magnitudes


@jit
def copy_dense(X: Array, chosen: Array, shift: Array, out: Rows) -> None:
    for i in range(len(chosen)):
        row = chosen[i]
        values = out.values[out.starts[i] :]
        for column in range(X.shape[1]):
            values[column] = X[row, column] - shift[column]


@jit
def count_entries(X: Array, chosen: Array, shift: Array, counts: Array) -> None:
    for i in range(len(chosen)):
        row = chosen[i]
        count = 0
        for column in range(X.shape[1]):
            count += 1 if X[row, column] != shift[column] else 0
        counts[i] = count


@jit
def compress_dense(X: Array, chosen: Array, shift: Array, out: Rows) -> None:
    values = out.values
    columns = out.columns
    for i in range(len(chosen)):
        row = chosen[i]
        at = out.starts[i]
        stop = out.starts[i + 1]
        column = 0
        while at < stop:  # write always and advance sometimes: a branch here would be unpredictable
            values[at] = X[row, column] - shift[column]
            columns[at] = column
            at += int(X[row, column] != shift[column])
            column += 1


@jit
def renumber_sparse(data: Array, indices: Array, indptr: Array, chosen: Array, places: Array, out: Rows) -> None:
    """Copy CSR rows under new column numbers, head columns from the front and the rest from the back.

    If ``places`` is empty, the columns keep their numbers.
    """
    for i in range(len(chosen)):
        front = out.starts[i]
        back = out.starts[i + 1] - 1
        for entry in range(indptr[chosen[i]], indptr[chosen[i] + 1]):
            column = places[indices[entry]] if len(places) else indices[entry]
            in_head = int(column < out.head)  # a number, since a branch on it would be unpredictable
            at = front if in_head else back
            out.values[at] = data[entry]
            out.columns[at] = column
            front += in_head
            back -= 1 - in_head


@jit
def find_borders(rows: Rows) -> None:
    bands = rows.borders.shape[1] - 1
    for i in range(len(rows.borders)):
        at = rows.starts[i]
        for band in range(bands + 1):
            first_column = band * rows.head // bands
            stop = rows.starts[i + 1]
            while at < stop and rows.columns[at] < first_column:
                at += 1
            rows.borders[i, band] = at


def transposed(lines: list[Value]) -> list[Value]:
    """The columns of a square whose rows are these vectors."""
    half = len(lines) // 2
    for _ in range(half.bit_length()):
        lines = [part for i in range(half) for part in lines[i].interleaved(lines[i + half])]
    return lines


def _place_of(lane: Value, head: Value, width: Value) -> Value:
    """Where a lane's first column is in `Panel.values`. Its others follow at steps of ``width``."""
    offset = lane & (width - 1)
    return (lane - offset) * head + offset


_first_place = staged(int)(_place_of)


@staged()
def _scatter(source: Buffer, start: Value, count: Value, target: Buffer, first: Value, stride: Value) -> None:
    """Left to itself, LLVM turns this loop into scatter instructions, which are several times slower."""
    for i in loop(0, count):
        target[first + i * stride] = source[start + i]


@staged(int, int)
def _transpose_rows(
    rows: Rows, chosen: Buffer, lanes: Buffer, at: Value, width: Value, target: Buffer
) -> tuple[Value, Value]:
    """Pack a register's worth of rows at once, if their lanes fill one. Return how many rows and columns that did."""
    side = target.lanes
    count = Variable(index(0))
    columns = end_of_vectors(0, rows.head, side)
    with when(at + side - 1 < chosen.size):
        lane = lanes[at]
        with when(((lane & (side - 1)) < 1) & (lanes[at + side - 1] - lane < side)):
            first = _place_of(lane, rows.head, width)
            starts = [chosen[at + i] * rows.head for i in range(side)]
            for column in loop(0, columns, side):
                for i, line in enumerate(transposed([rows.values.load(start + column, side) for start in starts])):
                    target[first + (column + i) * width] = line
            count.set(index(side))
    return count.get(), where(count.get() > 0, columns, 0)


@jit
def pack_dense(rows: Rows, chosen: Array, lanes: Array, width: int, values: Array, norms: Array) -> None:
    """``lanes`` must rise."""
    head = rows.head
    ahead = done = 0  # the rows from here on whose first columns are packed already, and how many columns
    for i in range(len(chosen)):
        if ahead <= 0:
            ahead, done = _transpose_rows(rows, chosen, lanes, i, width, values)
        ahead -= 1
        row = chosen[i]
        lane = lanes[i]
        norms[0, lane] = rows.norms[row, 0]
        norms[1, lane] = rows.norms[row, 1]
        first = _first_place(lane, head, width) + done * width
        _scatter(rows.values, row * head + done, head - done, values, first, width)


@jit
def pack_heads(rows: Rows, chosen: Array, lanes: Array, width: int, panel: Panel) -> None:
    """Pack the heads of sparse rows, and count each tail column's entries in ``panel.tail_starts``."""
    head = rows.head
    counts = panel.tail_starts
    for i in range(len(chosen)):
        row = chosen[i]
        lane = lanes[i]
        first = _first_place(lane, head, width)
        panel.norms[0, lane] = rows.norms[row, 0]
        panel.norms[1, lane] = rows.norms[row, 1]
        for entry in range(rows.starts[row], rows.borders[row, -1]):
            panel.values[first + rows.columns[entry] * width] = rows.values[entry]
        for entry in range(rows.borders[row, -1], rows.starts[row + 1]):
            counts[rows.columns[entry] - head] += 1


@jit
def running_totals(counts: Array) -> None:
    """Turn the length of each list into its end, in place."""
    total = 0
    for i in range(len(counts)):
        total += counts[i]
        counts[i] = total


@jit
def index_tails(rows: Rows, chosen: Array, lanes: Array, panel: Panel) -> None:
    """Fill each tail column's list from its end, which turns ``panel.tail_starts`` from ends into starts."""
    ends = panel.tail_starts
    for i in range(len(chosen)):
        row = chosen[i]
        for entry in range(rows.borders[row, -1], rows.starts[row + 1]):
            column = rows.columns[entry] - rows.head
            ends[column] -= 1
            panel.tail_lanes[ends[column]] = lanes[i]
            panel.tail_values[ends[column]] = rows.values[entry]
