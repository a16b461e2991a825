"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from widemargin.runtime.arrays import Array

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s*$"
_NEEDS_QUOTES = '[",;\t\r\n]'  # some spreadsheets split on semicolons or tabs too


class OutputColumn(NamedTuple):
    name: str
    cells: pa.StringArray  # ready to write


def text_cells(column: pa.Array | Sequence[str]) -> pa.StringArray:
    """Quote what needs it, and put an apostrophe before text that a spreadsheet would run as a formula."""
    cells = pc.fill_null(pa.array(column).cast(pa.string()), "")
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    cells = pc.if_else(is_formula, _concatenate("'", cells), cells)
    quoted = _concatenate('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(cells, _NEEDS_QUOTES), quoted, cells)


def number_columns(name: str, values: Array, labels: Sequence[str] = ()) -> list[OutputColumn]:
    """Numbers as text that reads back to the same floats. A matrix's columns are named by label, or counted from 1."""
    if values.ndim == 1:
        return [OutputColumn(name, pa.array(values).cast(pa.string()))]
    columns = []
    for at, part in enumerate(values.T):
        suffix = labels[at] if labels else at + 1
        columns += number_columns(f"{name}_{suffix}", part)
    return columns


def write(stream: IO[bytes], columns: list[OutputColumn], *, with_header: bool) -> None:
    """Write the rows. Arrow's own writer would quote every label."""
    if with_header:
        names = text_cells([column.name for column in columns]).to_pylist()
        stream.write((",".join(names) + "\n").encode())
    lines = pc.binary_join_element_wise(*(column.cells for column in columns), ",")
    one_list = pa.ListArray.from_arrays([0, len(lines)], lines)
    stream.write(pc.binary_join(one_list, "\n")[0].as_buffer())
    stream.write(b"\n")


def _concatenate(*parts: pa.StringArray | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")  # the last argument is the separator
