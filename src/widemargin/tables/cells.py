"""What a cell's text means: nothing, a number, or a name."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widemargin.runtime.arrays import Array

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "?", "-", "--", ".", r"\n")
_DECORATION = r"[\s\p{Z}\p{Sc}'\x{2019}]"  # spaces, currency signs, and apostrophes between thousands
_EXPONENT = r"([eE][+-]?\d+)?"
_NUMBERS = {
    ".": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}%?$",
    ",": rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}%?$",
}


def name_key(text: Any) -> str:
    return " ".join(str(text).split()).lower()


def is_numeric(column: Any) -> bool:
    return any(test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def text(column: Any) -> Any:
    """The cells as text without padding. A null is empty."""
    trimmed = pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.string()), ""))
    if pc.any(pc.starts_with(trimmed, '"')).as_py():  # padding before a quote keeps a parser from seeing it
        return pc.utf8_trim_whitespace(pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"))
    return trimmed


def is_missing(cells: Any, missing: Sequence[str]) -> Array:
    return pc.is_in(pc.utf8_lower(cells), pa.array(list(missing), pa.string())).to_numpy(zero_copy_only=False)


def _bare(cells: Any) -> Any:
    cells = pc.replace_substring_regex(cells, r"(\d) (\d{3}\b)", r"\1\2")
    cells = pc.replace_substring_regex(
        pc.replace_substring_regex(cells, r"(\d) (\d{1,2}|\d{4,})\b", r"\1_\2"), _DECORATION, ""
    )
    cells = pc.replace_substring_regex(
        pc.replace_substring(cells, "\N{MINUS SIGN}", "-"), r"^\((.*)\)$|^([^-]+)-$", r"-\1\2"
    )
    return cells


def _fits(bare: Any, decimal: str) -> Any:
    return pc.match_substring_regex(bare, _NUMBERS[decimal])


def numbers(column: Any, decimal: str, missing: Sequence[str]) -> tuple[Array, Array]:
    """Return the values, with NaN where there is none, and a mark on each cell that is neither missing nor a number."""
    try:
        if not is_numeric(column) and (
            decimal != "." or not pa.types.is_string(column.type) or len(missing) > len(MISSING)
        ):
            raise pa.ArrowInvalid
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if is_numeric(column) and len(missing) > len(MISSING):
            values = np.where(is_missing(text(column), missing), np.nan, values)
    except pa.ArrowInvalid:  # not all plain numbers
        encoded = text(column).dictionary_encode()
        absent, bare = is_missing(encoded.dictionary, missing), _bare(encoded.dictionary)
        plain = pc.replace_substring_regex(
            pc.if_else(_fits(bare, decimal), bare, "inf"), r"[,%]" if decimal == "." else r"[.%]", ""
        )
        values = pc.replace_substring(plain, ",", ".").cast(pa.float64()).to_numpy()
        values = values / np.where(pc.ends_with(bare, "%").to_numpy(zero_copy_only=False), 100, 1)
        values = np.where(absent, np.nan, values)[encoded.indices.to_numpy()]
    return values, np.isinf(values)


def decimal_evidence(columns: Iterable[Any]) -> tuple[collections.Counter[str], str | None]:
    """Count the cells of number columns that can be read only with one decimal mark. Also give one like 1,234."""
    votes: collections.Counter[str] = collections.Counter()
    doubtful = None
    for column in columns:
        if not pa.types.is_string(column.type):
            continue
        cells = pc.unique(text(column))
        bare = _bare(cells.filter(~is_missing(cells, MISSING)))
        point, comma = (_fits(bare, mark).to_numpy(zero_copy_only=False) for mark in ".,")
        if 2 * np.count_nonzero(point | comma) > len(bare):
            votes.update({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})
            both = bare.filter(point & comma & pc.match_substring(bare, ",").to_numpy(zero_copy_only=False))
            doubtful = doubtful or next(iter(both[:1].to_pylist()), None)
    return +votes, doubtful


def spellings(column: Any) -> tuple[list[str], Array]:
    """The distinct cells, and which of them each row has."""
    encoded = text(column).dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def looks_numeric(cells: list[str]) -> Array:
    bare = _bare(text(pa.array(cells, pa.string())))
    return pc.or_(_fits(bare, "."), _fits(bare, ",")).to_numpy(zero_copy_only=False)
