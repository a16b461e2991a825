"""Numbers as people write them: with either decimal mark, thousands separators, currency signs or percent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.runtime.arrays import Array
from widemargin.tables.cells import MISSING, has_number_type, is_missing, text, to_numpy

_DECORATION = r"[\s\p{Z}\p{Sc}'\x{2019}]"  # spaces, currency signs, and apostrophes between thousands
_EXPONENT = r"([eE][+-]?\d+)?"
# By decimal mark. Groups of two digits are Indian usage, as in 12,34,567.
_NUMBER = {
    ".": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}%?$",
    ",": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}%?$",
}
_THOUSANDS_MARK = {".": ",", ",": "."}


def read_numbers(column: pa.Array, decimal: str, missing: Sequence[str]) -> tuple[Array, Array]:
    """Return the values, with NaN where there is none, and a mark on each cell that is neither missing nor a number."""
    values = _cast(column, decimal, missing)
    if values is None:
        values = _parse(column, decimal, missing)
    return values, np.isinf(values)


def looks_numeric(cells: list[str]) -> Array:
    """Whether each cell is a number with one decimal mark or the other."""
    bare = _undecorated(text(pa.array(cells, pa.string())))
    return _is_number(bare, ".") | _is_number(bare, ",")


@dataclass
class DecimalEvidence:
    votes: Counter[str]  # for each mark, the distinct cells that can be read only with it
    doubtful: str | None  # a cell like 1,234, which can be read with both


def decimal_evidence(columns: Iterable[pa.Array]) -> DecimalEvidence:
    """What the text columns that hold mostly numbers say about the decimal mark."""
    votes: Counter[str] = Counter()
    doubtful = None
    for column in columns:
        if not pa.types.is_string(column.type):
            continue
        distinct = pc.unique(text(column))
        bare = _undecorated(distinct.filter(~is_missing(distinct, MISSING)))
        fits_point = _is_number(bare, ".")
        fits_comma = _is_number(bare, ",")
        if np.count_nonzero(fits_point | fits_comma) <= len(bare) / 2:
            continue
        votes["."] += int((fits_point & ~fits_comma).sum())
        votes[","] += int((fits_comma & ~fits_point).sum())
        has_comma = to_numpy(pc.match_substring(bare, ","))
        ambiguous = bare.filter(fits_point & fits_comma & has_comma)
        if doubtful is None and len(ambiguous):
            doubtful = ambiguous[0].as_py()
    return DecimalEvidence(votes, doubtful)


def _cast(column: pa.Array, decimal: str, missing: Sequence[str]) -> Array | None:
    """The fast way, for typed numbers and plain text. None if the column needs `_parse`."""
    missing_may_be_a_number = len(missing) > len(MISSING)  # the user added a spelling, such as -999
    is_plain_text = pa.types.is_string(column.type) and decimal == "." and not missing_may_be_a_number
    if not (has_number_type(column) or is_plain_text):
        return None
    try:
        values = to_numpy(column.cast(pa.float64(), safe=False))
    except pa.ArrowInvalid:
        return None
    if missing_may_be_a_number:
        return np.where(is_missing(text(column), missing), np.nan, values)
    return values


def _parse(column: pa.Array, decimal: str, missing: Sequence[str]) -> Array:
    """Read each distinct cell once. One that is no number becomes infinity."""
    encoded = text(column).dictionary_encode()
    bare = _undecorated(encoded.dictionary)
    plain = pc.if_else(_is_number(bare, decimal), bare, "inf")
    plain = pc.replace_substring_regex(plain, f"[{_THOUSANDS_MARK[decimal]}%]", "")
    plain = pc.replace_substring(plain, ",", ".")
    values = plain.cast(pa.float64()).to_numpy()
    is_percentage = to_numpy(pc.ends_with(bare, "%"))
    values = np.where(is_percentage, values / 100, values)
    values = np.where(is_missing(encoded.dictionary, missing), np.nan, values)
    return values[encoded.indices.to_numpy()]


def _undecorated(cells: pa.StringArray) -> pa.StringArray:
    # A space before three digits separates thousands. Any other between digits must keep the cell from being a number.
    cells = pc.replace_substring_regex(cells, r"(\d) (\d{3}\b)", r"\1\2")
    cells = pc.replace_substring_regex(cells, r"(\d) (\d{1,2}|\d{4,})\b", r"\1_\2")
    cells = pc.replace_substring_regex(cells, _DECORATION, "")
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    # Accounts write -5 as (5) or 5-.
    return pc.replace_substring_regex(cells, r"^\((.*)\)$|^([^-]+)-$", r"-\1\2")


def _is_number(bare: pa.StringArray, decimal: str) -> Array:
    return to_numpy(pc.match_substring_regex(bare, _NUMBER[decimal]))
