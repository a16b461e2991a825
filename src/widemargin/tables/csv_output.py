"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from widemargin.runtime.arrays import Array

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s*$"


def text_cells(column: Any) -> Any:
    """Quote what needs it, and put an apostrophe before text that a spreadsheet would run as a formula."""
    cells = pc.fill_null(pa.array(column).cast(pa.string()), "")
    runs = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    cells = pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[",;\t\r\n]'), quoted, cells)


def named(name: str, values: Array, labels: Sequence[str] = ()) -> list[tuple[str, Any]]:
    """Columns of numbers, as text that reads back to the same floats."""
    if values.ndim == 1:
        return [(name, pa.array(values).cast(pa.string()))]
    return [
        column
        for at, part in enumerate(values.T)
        for column in named(f"{name}_{labels[at] if labels else at + 1}", part)
    ]


def write(stream: IO[bytes], columns: list[tuple[str, Any]], *, with_header: bool) -> None:
    """Arrow's own writer would quote every label."""
    if with_header:
        stream.write((",".join(text_cells([name for name, _ in columns]).to_pylist()) + "\n").encode())
    lines = pc.binary_join_element_wise(*(cells for _, cells in columns), ",")
    stream.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
    stream.write(b"\n")
