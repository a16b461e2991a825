"""Finds where a table starts, and whether it has a header, from its first rows of cells."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from widemargin.tables.cells import MISSING, looks_numeric, name_key
from widemargin.tables.source import Source

MOST_COLUMNS = 100_000


@dataclass
class Shape:
    names: list[str]
    has_header: bool
    skipped: int  # rows before the data, the header included


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def usual(values: Sequence[int]) -> int:
    counts = collections.Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def find_shape(rows: list[list[str]], source: Source, expected: Sequence[str]) -> Shape:
    """``expected`` are column names that would give a header away."""
    start = source.reading.skip or 0
    numbers = [number for number in range(start, len(rows)) if filled(rows[number])]
    if not numbers:
        raise ValueError(f"{source.name} has no rows.")
    width, typical = (usual([measure(rows[number]) for number in numbers]) for measure in (len, filled))
    if width > MOST_COLUMNS:
        raise ValueError(f"{source.name} has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
    wanted = {name_key(name) for name in expected if not name.isdigit()}
    if source.reading.skip is None:
        titles = _titles([rows[number] for number in numbers], width, typical, wanted)
        if titles:
            source.notes.append(
                f"Skipped {titles} line(s) above the table, from {' '.join(rows[numbers[0]]).strip()[:50]!r}."
            )
        numbers = numbers[titles:]
    first, *body = ([*(cell.strip().strip('"').strip() for cell in rows[n]), *[""] * width][:width] for n in numbers)
    has_header = source.reading.header
    if has_header is None:
        has_header = bool(wanted & set(map(name_key, first))) or _is_header(first, body, source)
    if has_header and filled(rows[numbers[0]][width:]):
        source.notes.append("The header has more names than most rows have cells.")
        first = [cell.strip() for cell in rows[numbers[0]]]
    elif has_header and len(rows[numbers[0]]) == width - 1 and any(row[-1] for row in body):
        first = ["", *first[:-1]]  # as R writes a table with row names
        source.notes.append("The header is one name short, so the first column is taken to have none.")
    names = [name if has_header and name else str(position + 1) for position, name in enumerate(first)]
    require_distinct(names, source)
    return Shape(names, has_header, numbers[0] + has_header)


def require_distinct(names: list[str], source: Source) -> None:
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{source.name} has {count} columns named {name!r}. Rename them, or pass --no-header.")


def _titles(rows: list[list[str]], width: int, typical: int, wanted: set[str]) -> int:
    """Count the leading rows that are too empty to be a header or data, and do not start with a number."""
    for count, row in enumerate(rows[:-1]):
        cells = [cell.strip() for cell in row if cell.strip()]
        is_remark = cells[0].startswith("#") and len(row) != width
        is_narrow = len(row) < width - 1 or (len(cells) < typical and len(cells) <= max(1, typical / 3))
        if not is_remark and (
            not is_narrow or looks_numeric(cells[:1])[0] or (len(row) == width and wanted & set(map(name_key, cells)))
        ):
            return count
    return len(rows) - 1


def _is_header(first: list[str], body: list[list[str]], source: Source) -> bool:
    grid = np.array([first, *body[:200]], dtype=object)[:, :500]
    numeric = looks_numeric(grid.ravel().tolist()).reshape(grid.shape)
    keys = np.vectorize(name_key, otypes=[object])(grid)
    absent = np.isin(keys, [*MISSING, *map(name_key, source.reading.missing)])
    numbers = 2 * numeric[1:].sum(axis=0) > (~absent[1:]).sum(axis=0)
    named = ~numeric[0] & ~absent[0]
    if not body:
        return not numeric[0].any()
    if (numbers & named).any():
        return bool(2 * (numbers & named).sum() >= numbers.sum()) or _ask(source)
    counting = list(first[:3]) == ["0", "1", "2"] and first[:-1] == [str(i) for i in range(len(first) - 1)]
    recurs = (keys[1:] == keys[0]).any(axis=0) & named
    if counting or not (numbers.any() or recurs.any()):
        return counting or _ask(source)
    return False


def _ask(source: Source) -> bool:
    raise ValueError(f"{source.name}: cannot tell whether the first row is a header. Pass --header or --no-header.")
