"""Chooses the kind of table that reads a file."""

from collections.abc import Sequence

from widemargin.tables.arrow_table import ParquetTable
from widemargin.tables.source import Source
from widemargin.tables.table import Table
from widemargin.tables.text_table import TextTable


def open_table(source: Source, expected: Sequence[str]) -> Table:
    """``expected`` are column names that would give a header away."""
    match source.format:
        case "parquet":
            return ParquetTable(source)
        case "excel":
            from widemargin.tables.sheet_table import SheetTable  # only a workbook needs its parser imported

            return SheetTable(source, expected)
        case _:
            return TextTable(source, expected)
