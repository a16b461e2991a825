"""Finds where a table starts, and what its columns are called, from its first rows of cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from widemargin.tables.cells import name_key
from widemargin.tables.header import guess_header
from widemargin.tables.numerals import looks_numeric
from widemargin.tables.source import Source

MOST_COLUMNS = 100_000  # each costs several Python objects in every batch; wider data suits LIBSVM text
_HEAD_ROWS = 300  # enough for data rows to outnumber any titles
_TITLE_SPARSENESS = 3  # a title has a cell or two, so it fills at most a third of what a data row does
_QUOTED_TITLE_CHARACTERS = 50  # keeps the note on one line


@dataclass
class Shape:
    names: list[str]
    has_header: bool
    skipped: int  # rows before the data, the header included


def head_length(source: Source) -> int:
    """How many of a file's first rows `find_shape` should be given."""
    return (source.reading.skip or 0) + _HEAD_ROWS


def count_filled(row: Sequence[str]) -> int:
    return len([cell for cell in row if cell.strip()])


def most_common(values: Sequence[int]) -> int:
    """The larger value wins a tie."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def find_shape(rows: list[list[str]], source: Source, expected: Sequence[str]) -> Shape:
    """``expected`` are column names that would give a header away."""
    positions = [at for at in range(source.reading.skip or 0, len(rows)) if count_filled(rows[at])]
    if not positions:
        raise ValueError(f"{source.name} has no rows.")
    filled_rows = [rows[at] for at in positions]
    width = most_common([len(row) for row in filled_rows])
    if width > MOST_COLUMNS:
        raise ValueError(f"{source.name} has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
    expected_keys = {name_key(name) for name in expected if not name.isdigit()}

    titles = _count_titles(filled_rows, width, expected_keys) if source.reading.skip is None else 0
    if titles:
        title = " ".join(filled_rows[0]).strip()[:_QUOTED_TITLE_CHARACTERS]
        source.notes.append(f"Skipped {titles} line(s) above the table, from {title!r}.")

    start = positions[titles]
    body = [_tidied(row, width) for row in filled_rows[titles + 1 :]]
    if not _has_header(_tidied(rows[start], width), body, source, expected_keys):
        return Shape([str(at + 1) for at in range(width)], has_header=False, skipped=start)
    header = _header_cells(rows[start], body, width, source)
    names = [name or str(at + 1) for at, name in enumerate(header)]
    require_distinct(names, source)
    return Shape(names, has_header=True, skipped=start + 1)


def require_distinct(names: list[str], source: Source) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{source.name} has {count} columns named {name!r}. Rename them, or pass --no-header.")


def _count_titles(rows: list[list[str]], width: int, expected_keys: set[str]) -> int:
    """Count the rows above the table. The last row is never one."""
    usually_filled = most_common([count_filled(row) for row in rows])
    for count, row in enumerate(rows[:-1]):
        if not _is_title(row, width, usually_filled, expected_keys):
            return count
    return len(rows) - 1


def _is_title(row: list[str], width: int, usually_filled: int, expected_keys: set[str]) -> bool:
    """Whether a row is a remark, or is too empty to be a header or data."""
    cells = [cell.strip() for cell in row if cell.strip()]
    if cells[0].startswith("#") and len(row) != width:
        return True
    is_short = len(row) < width - 1  # R's header is one cell short
    is_sparse = len(cells) < usually_filled and len(cells) <= max(1, usually_filled / _TITLE_SPARSENESS)
    if not (is_short or is_sparse):
        return False
    starts_with_number = looks_numeric(cells[:1])[0]
    names_a_column = len(row) == width and _has_any(cells, expected_keys)
    return not (starts_with_number or names_a_column)


def _has_any(cells: list[str], keys: set[str]) -> bool:
    return any(name_key(cell) in keys for cell in cells)


def _tidied(row: list[str], width: int) -> list[str]:
    """Exactly ``width`` cells, without padding or quotes."""
    cells = [cell.strip().strip('"').strip() for cell in row[:width]]
    return cells + [""] * (width - len(cells))


def _has_header(first: list[str], body: list[list[str]], source: Source, expected_keys: set[str]) -> bool:
    if source.reading.header is not None:
        return source.reading.header
    if _has_any(first, expected_keys):
        return True
    guess = guess_header(first, body, source.reading.missing)
    if guess is None:
        raise ValueError(f"{source.name}: cannot tell whether the first row is a header. Pass --header or --no-header.")
    return guess


def _header_cells(header: list[str], body: list[list[str]], width: int, source: Source) -> list[str]:
    if count_filled(header[width:]):
        source.notes.append("The header has more names than most rows have cells.")
        return [cell.strip() for cell in header]
    if len(header) == width - 1 and any(row[-1] for row in body):  # as R writes a table with row names
        source.notes.append("The header is one name short, so the first column is taken to have none.")
        return ["", *_tidied(header, width - 1)]
    return _tidied(header, width)
