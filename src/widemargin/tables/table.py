"""Tables from CSV, Parquet and Excel, in batches of columns."""

from __future__ import annotations

import csv
import functools
import itertools
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from widemargin.runtime.memory import require_room
from widemargin.tables import cells
from widemargin.tables.shape import filled, find_shape, require_distinct, usual
from widemargin.tables.source import LONGEST_LINE, Source

_DELIMITERS = "\t;|, "  # in order of preference, as a comma may be a decimal mark and a space is in most text
_HEAD_LINES = 300
_BATCH_BYTES = 1 << 21
_BATCH_ROWS = 1 << 16


@dataclass
class Batch:
    table: Table
    columns: list[Any]
    first: int  # the number, among the table's rows, of this batch's first

    def fault(self, row: int, column: int, problem: str) -> ValueError:
        place = f"{self.table.source.name}, {self.table.place(self.first + row)}, column {self.table.names[column]!r}"
        return ValueError(f"{place}: {str(self.columns[column][row].as_py()).strip()[:60]!r} {problem}")


class Table(ABC):
    source: Source
    names: list[str]
    has_header = True
    delimiter = ""

    @abstractmethod
    def _columns(self) -> Iterator[list[Any]]: ...

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def batches(self) -> Iterator[Batch]:
        first = 0
        for columns in self._columns():
            if len(columns[0]):
                yield Batch(self, columns, first)
                first += len(columns[0])
        if not first:
            raise ValueError(f"{self.source.name} has no rows.")

    def whole(self) -> Batch:
        parts, size = [], 0
        for batch in self.batches():
            parts.append(batch.columns)
            size += 4 * sum(column.nbytes for column in batch.columns)
            require_room(size, self.source.name, "Train on a sample of its rows.")
        return Batch(self, [pa.concat_arrays(column) for column in zip(*parts, strict=True)], 0)

    def find(self, name: str) -> int | None:
        """A column's position, by its name or else by its name in any letter case."""
        return self._positions.get(name, self._positions.get(cells.name_key(name)))

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {spell(name): at for spell in (cells.name_key, str) for at, name in enumerate(self.names)}

    def require(self, name: str, option: str) -> int:
        """The same for a name that the user gave, which may also be a position from 1, or 'last'."""
        found = self.find(name)
        if found is None and (name == "last" or (name.isdigit() and 0 < int(name) <= len(self.names))):
            return len(self.names) - 1 if name == "last" else int(name) - 1
        if found is None:
            known = (
                ", ".join(self.names[:30])
                if self.has_header
                else f"numbered 1 to {len(self.names)}, as it has no header"
            )
            raise ValueError(f"{self.source.name} has no column {name!r} for {option}. Its columns are {known}.")
        return found


class TextTable(Table):
    def __init__(self, source: Source, expected: Sequence[str]) -> None:
        csv.field_size_limit(LONGEST_LINE)
        self.source, head = source, list(itertools.islice(source.lines(), _HEAD_LINES + (source.reading.skip or 0)))
        if any("\0" in line for line in head):
            raise UnicodeError
        self.delimiter = source.reading.delimiter or max(_DELIMITERS, key=lambda mark: _regularity(head, mark))
        records = list(itertools.islice(self._records(), len(head)))
        shape = find_shape([row for _, row in records], source, expected)
        self.names, self.has_header = shape.names, shape.has_header
        self._skipped_lines = records[shape.skipped][0] - 1 if shape.skipped < len(records) else None
        self._block = max(_BATCH_BYTES, 8 * max(map(len, head)))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of cells with the line that it starts on. This is the slow way, for the head and for faults."""
        reader, line = csv.reader(self.source.lines(), delimiter=self.delimiter, skipinitialspace=True), 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.source.name}, line {line}: {error}. Is a quote left open?") from error

    def _data_records(self) -> Iterator[tuple[int, list[str]]]:
        return ((line, row) for line, row in self._records() if line > (self._skipped_lines or 0) and filled(row))

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._data_records(), row, None), ('?',))[0]}"

    def _columns(self) -> Iterator[list[Any]]:
        done = 0
        try:
            for columns in self._parsed_quickly() if self._skipped_lines is not None else ():
                yield columns
                done += len(columns[0])
        except pa.ArrowInvalid:  # Arrow neither says on which line, nor takes padding before a quote
            records = itertools.islice(self._data_records(), done, None)
            while rows := [self._checked(*record) for record in itertools.islice(records, _BATCH_ROWS)]:
                yield [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]

    def _checked(self, line: int, row: list[str]) -> list[str]:
        width = len(self.names)
        if len(row) < width or filled(row[width:]):
            column = (
                f"column {self.names[len(row)]!r} is the first without one"
                if len(row) < width
                else "is a quote missing"
            )
            raise ValueError(
                f"{self.source.name}, line {line}: found {len(row)} cells, and expected {width} ({column})."
            )
        self._require_closed_quotes(line, row[width - 1])
        return row[:width]

    def _require_closed_quotes(self, line: int, last_cell: str) -> None:
        """An open quote in the last column swallows the following rows, and leaves the count of cells right."""
        if (
            any(part.count(self.delimiter) == len(self.names) - 1 > 0 for part in last_cell.splitlines()[1:])
            and self.delimiter != " "
        ):
            raise ValueError(f"{self.source.name}, line {line}, column {self.names[-1]!r}: a quote is left open.")

    def _parsed_quickly(self) -> Iterator[list[Any]]:
        names, encoding = [str(at) for at in range(len(self.names))], self.source.reading.encoding.removesuffix("-sig")
        reading = pa.csv.ReadOptions(
            column_names=names, skip_rows=self._skipped_lines, encoding=encoding, block_size=self._block
        )
        parsing = pa.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True)
        converting = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        if self.delimiter == " ":
            raise pa.ArrowInvalid
        with self.source.binary() as stream:
            for batch in pa.csv.open_csv(stream, reading, parsing, converting):
                if pc.any(pc.match_substring(batch.columns[-1], "\n")).as_py():
                    raise pa.ArrowInvalid
                yield _without_blank_rows(batch.columns)


def _regularity(lines: list[str], delimiter: str) -> float:
    try:
        widths = [
            len(row)
            for row in csv.reader(
                map(str.strip, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True
            )
            if filled(row)
        ]
    except csv.Error:
        return -1.0
    if not widths or usual(widths) == 1:
        return 0.0 if delimiter == "," else -1.0
    share = widths.count(usual(widths)) / len(widths)
    return (
        share * (0.4 if delimiter == " " else 0.9 if delimiter == "," else 1.0) * (share > 0.3 or delimiter != " ")
        - (share <= 0.3) * 1e-9
    )


def _without_blank_rows(columns: list[Any]) -> list[Any]:
    suspects = np.arange(len(columns[0]))
    for column in columns:
        cell = column if len(suspects) == len(column) else column.take(suspects)
        suspects = suspects[pc.equal(pc.utf8_trim_whitespace(cell), "").to_numpy(zero_copy_only=False)]
        if not len(suspects):
            return columns
    return [column.take(np.delete(np.arange(len(column)), suspects)) for column in columns]


class ArrowTable(Table):
    """Columns that have types already: a Parquet file, or a data frame in memory."""

    def __init__(self, source: Source, frame: Any = None) -> None:
        from pyarrow.parquet import ParquetFile  # slow to import

        self.source = source
        try:
            self._data = ParquetFile(source.path) if frame is None else pa.table(frame)
        except pa.ArrowException as error:
            raise ValueError(f"{source.name} cannot be read as a table: {error}") from error
        schema = self._data.schema_arrow if frame is None else self._data.schema
        self._kept = [
            at for at, f in enumerate(schema) if not (pa.types.is_nested(f.type) or f.name.startswith("__index_level_"))
        ]
        self.names = [schema.names[at].strip() for at in self._kept]
        if nested := [f.name for f in schema if pa.types.is_nested(f.type)]:
            source.notes.append(f"Left out, as lists or records: {', '.join(nested)}.")
        require_distinct(self.names or [""], source)

    def _columns(self) -> Iterator[list[Any]]:
        batches = self._data.to_batches(_BATCH_ROWS) if isinstance(self._data, pa.Table) else self._data.iter_batches()
        for batch in batches if self._kept else ():
            columns = (batch.column(at) for at in self._kept)
            yield [column if cells.is_numeric(column) else cells.text(column) for column in columns]


class SheetTable(Table):
    def __init__(self, source: Source, expected: Sequence[str]) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        self.source = source
        if zipfile.is_zipfile(source.path):
            with zipfile.ZipFile(source.path) as archive:
                require_room(4 * sum(part.file_size for part in archive.infolist()), source.name, "Export it as CSV.")
        try:
            with open(source.path, "rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
                names, wanted = book.sheet_names, source.reading.sheet
                used = [name for name in names if book.get_sheet_by_name(name).height] if wanted is None else [wanted]
                if len(used) != 1 or used[0] not in names:
                    raise ValueError(f"{source.name} has the sheets {', '.join(names)}. Choose one with --sheet.")
                sheet = book.get_sheet_by_name(used[0])
                rows, left = sheet.to_python(skip_empty_area=False), (sheet.start or (0, 0))[1]
        except CalamineError as error:
            raise ValueError(f"{source.name} cannot be read as a spreadsheet: {error}") from error
        self._rows = [[_sheet_text(cell) for cell in row[left:]] for row in rows]
        shape = find_shape(self._rows[: _HEAD_LINES + (source.reading.skip or 0)], source, expected)
        self.names, self.has_header = shape.names, shape.has_header
        self._numbers = [number for number in range(shape.skipped, len(rows)) if filled(self._rows[number])]

    def place(self, row: int) -> str:
        return f"row {self._numbers[row] + 1}"

    def _columns(self) -> Iterator[list[Any]]:
        yield [pa.array([self._rows[n][at] for n in self._numbers], pa.string()) for at in range(len(self.names))]


def _sheet_text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def open_table(source: Source, expected: Sequence[str]) -> Table:
    kind = source.format
    return ArrowTable(source) if kind == "parquet" else (SheetTable if kind == "excel" else TextTable)(source, expected)
