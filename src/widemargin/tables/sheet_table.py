"""Tables from a sheet of an Excel or OpenDocument workbook."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Sequence

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from widemargin.runtime.memory import require_room
from widemargin.tables.shape import count_filled, find_shape, head_length
from widemargin.tables.source import Source
from widemargin.tables.table import Table

_COPIES_IN_READING = 4  # a rough count: the parser's cells, Python's, their text, and Arrow's columns


class SheetTable(Table):
    def __init__(self, source: Source, expected: Sequence[str]) -> None:
        _require_room_to_unpack(source)
        self.source = source
        self._rows = _read_sheet(source)
        shape = find_shape(self._rows[: head_length(source)], source, expected)
        self.names = shape.names
        self.has_header = shape.has_header
        self._data_rows = [at for at in range(shape.skipped, len(self._rows)) if count_filled(self._rows[at])]

    def place(self, row: int) -> str:
        return f"row {self._data_rows[row] + 1}"

    def _columns(self) -> Iterator[list[pa.Array]]:
        rows = [self._rows[at] for at in self._data_rows]
        yield [pa.array([row[column] for row in rows], pa.string()) for column in range(len(self.names))]


def _require_room_to_unpack(source: Source) -> None:
    """A small archive can unpack to more than memory holds, and a sheet is read whole."""
    if zipfile.is_zipfile(source.path):
        with zipfile.ZipFile(source.path) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        require_room(_COPIES_IN_READING * unpacked, source.name, "Export it as CSV.")


def _read_sheet(source: Source) -> list[list[str]]:
    """The cells as text. Empty rows at the top stay, so that messages number the rows as the sheet does."""
    try:
        with open(source.path, "rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            sheet = book.get_sheet_by_name(_choose_sheet(book, source))
            rows = sheet.to_python(skip_empty_area=False)
            first_column = sheet.start[1] if sheet.start else 0
    except CalamineError as error:
        raise ValueError(f"{source.name} cannot be read as a spreadsheet: {error}") from error
    return [[_cell_text(cell) for cell in row[first_column:]] for row in rows]


def _choose_sheet(book: CalamineWorkbook, source: Source) -> str:
    """The sheet that the user named, or else the only one that is not empty."""
    names = book.sheet_names
    if source.reading.sheet is None:
        candidates = [name for name in names if book.get_sheet_by_name(name).height]
    else:
        candidates = [name for name in names if name == source.reading.sheet]
    if len(candidates) != 1:
        raise ValueError(f"{source.name} has the sheets {', '.join(names)}. Choose one with --sheet.")
    return candidates[0]


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")  # a workbook stores whole numbers as floats too
    return str(cell)
