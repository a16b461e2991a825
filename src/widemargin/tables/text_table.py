"""Tables from delimited text, such as CSV.

Arrow's parser is fast, but it names no line in an error and does not allow padding before a quote. So it reads
as far as it can, and Python's `csv` takes over from there.
"""

from __future__ import annotations

import csv
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widemargin.tables.cells import to_numpy
from widemargin.tables.delimiter import guess_delimiter
from widemargin.tables.shape import count_filled, find_shape, head_length
from widemargin.tables.source import LONGEST_LINE, Source, encoding_fault
from widemargin.tables.table import BATCH_ROWS, Table

_BLOCK_BYTES = 2 * 2**20  # what Arrow parses at a time, and so the size of a batch
_LEAST_LINES_IN_BLOCK = 8  # Arrow fails on a line longer than its block, and later lines may outgrow the first


class _Record(NamedTuple):
    line: int  # where it starts, from 1; a quoted cell may span lines
    cells: list[str]


@dataclass
class _Progress:
    """How far Arrow's parser came."""

    rows: int = 0
    is_complete: bool = False


class TextTable(Table):
    def __init__(self, source: Source, expected: Sequence[str]) -> None:
        csv.field_size_limit(LONGEST_LINE)
        head = list(itertools.islice(source.lines(), head_length(source)))
        if any("\0" in line for line in head):  # binary data or UTF-16, which may happen to decode
            raise encoding_fault(source.name, source.reading)
        self.source = source
        self.delimiter = source.reading.delimiter or guess_delimiter(head)

        records = list(itertools.islice(self._records(), len(head)))
        shape = find_shape([record.cells for record in records], source, expected)
        self.names = shape.names
        self.has_header = shape.has_header
        self._has_data = shape.skipped < len(records)
        self._lines_above_data = records[shape.skipped].line - 1 if self._has_data else 0
        self._block_bytes = max(_BLOCK_BYTES, _LEAST_LINES_IN_BLOCK * max(map(len, head)))

    def place(self, row: int) -> str:
        record = next(self._data_records(start=row), None)
        return "line ?" if record is None else f"line {record.line}"

    def _columns(self) -> Iterator[list[pa.Array]]:
        if not self._has_data:
            return
        progress = _Progress()
        if self.delimiter != " ":  # Arrow cannot take a run of spaces as one delimiter
            yield from self._parse_with_arrow(progress)
        if not progress.is_complete:
            yield from self._parse_with_python(start=progress.rows)

    def _parse_with_arrow(self, progress: _Progress) -> Iterator[list[pa.Array]]:
        try:
            with self.source.binary() as stream:
                for batch in self._arrow_reader(stream):
                    may_have_open_quote = pc.any(pc.match_substring(batch.columns[-1], "\n")).as_py()
                    if may_have_open_quote:
                        return
                    columns = _without_blank_rows(batch.columns)
                    progress.rows += len(columns[0])
                    yield columns
        except pa.ArrowInvalid:
            return
        progress.is_complete = True

    def _arrow_reader(self, stream: IO[bytes]) -> pa.RecordBatchReader:
        names = [str(at) for at in range(len(self.names))]
        reading = pa.csv.ReadOptions(
            column_names=names,
            skip_rows=self._lines_above_data,
            encoding=self.source.reading.plain_encoding,
            block_size=self._block_bytes,
        )
        parsing = pa.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True)
        all_as_text = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        return pa.csv.open_csv(stream, reading, parsing, all_as_text)

    def _parse_with_python(self, start: int) -> Iterator[list[pa.Array]]:
        records = self._data_records(start)
        while rows := [self._checked_cells(record) for record in itertools.islice(records, BATCH_ROWS)]:
            yield [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]

    def _records(self) -> Iterator[_Record]:
        reader = csv.reader(self.source.lines(), delimiter=self.delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                yield _Record(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.source.name}, line {line}: {error}. Is a quote left open?") from error

    def _data_records(self, start: int) -> Iterator[_Record]:
        below_header = (record for record in self._records() if record.line > self._lines_above_data)
        filled = (record for record in below_header if count_filled(record.cells))
        return itertools.islice(filled, start, None)

    def _checked_cells(self, record: _Record) -> list[str]:
        cells = record.cells
        width = len(self.names)
        if len(cells) < width:
            raise self._width_fault(record, f"column {self.names[len(cells)]!r} is the first without one")
        if count_filled(cells[width:]):
            raise self._width_fault(record, "is a quote missing")
        if self._has_swallowed_rows(cells[width - 1]):
            raise ValueError(
                f"{self.source.name}, line {record.line}, column {self.names[-1]!r}: a quote is left open."
            )
        return cells[:width]

    def _width_fault(self, record: _Record, hint: str) -> ValueError:
        counts = f"found {len(record.cells)} cells, and expected {len(self.names)}"
        return ValueError(f"{self.source.name}, line {record.line}: {counts} ({hint}).")

    def _has_swallowed_rows(self, last_cell: str) -> bool:
        """An open quote in the last column swallows the following rows, and leaves the count of cells right."""
        delimiters_in_row = len(self.names) - 1
        if delimiters_in_row == 0 or self.delimiter == " ":  # any text could pass for a row
            return False
        return any(line.count(self.delimiter) == delimiters_in_row for line in last_cell.splitlines()[1:])


def _without_blank_rows(columns: list[pa.Array]) -> list[pa.Array]:
    all_rows = np.arange(len(columns[0]))
    blank_so_far = all_rows
    for column in columns:
        cells = column if len(blank_so_far) == len(all_rows) else column.take(blank_so_far)
        is_blank = to_numpy(pc.equal(pc.utf8_trim_whitespace(cells), ""))
        blank_so_far = blank_so_far[is_blank]
        if not len(blank_so_far):
            return columns
    kept = np.delete(all_rows, blank_so_far)
    return [column.take(kept) for column in columns]
