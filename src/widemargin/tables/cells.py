"""A column's cells as text, and which of them mean that there is no value."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from widemargin.runtime.arrays import Array

# In lower case. The last is the \N of database dumps.
MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "?", "-", "--", ".", r"\n")


def name_key(name: object) -> str:
    """What a name is matched by, so that letter case and spacing do not count."""
    return " ".join(str(name).split()).lower()


def to_numpy(column: pa.Array) -> Array:
    """Arrow packs booleans and nulls into bits, so NumPy may need a copy."""
    return column.to_numpy(zero_copy_only=False)


def has_number_type(column: pa.Array) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)


def text(column: pa.Array) -> pa.StringArray:
    """The cells as text without padding. A null is empty."""
    trimmed = pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.string()), ""))
    if pc.any(pc.starts_with(trimmed, '"')).as_py():  # padding before a quote keeps a parser from seeing it
        unquoted = pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1")
        return pc.utf8_trim_whitespace(unquoted)
    return trimmed


def is_missing(cells: pa.StringArray, missing: Sequence[str]) -> Array:
    return to_numpy(pc.is_in(pc.utf8_lower(cells), pa.array(list(missing), pa.string())))


def spellings(column: pa.Array) -> tuple[list[str], Array]:
    """The distinct cells, and which of them each row has."""
    encoded = text(column).dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
