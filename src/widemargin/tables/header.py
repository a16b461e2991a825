"""Guesses whether a table's first row names its columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from widemargin.tables.cells import MISSING, name_key
from widemargin.tables.numerals import looks_numeric

# Every sampled cell passes through Python, so only a corner of the table is looked at.
_SAMPLED_ROWS = 200
_SAMPLED_COLUMNS = 500


def guess_header(first: list[str], body: list[list[str]], missing: Sequence[str]) -> bool | None:
    """Whether ``first`` is a header, or None if the cells do not tell. ``missing`` adds to the usual spellings."""
    grid = np.array([first, *body[:_SAMPLED_ROWS]], dtype=object)[:, :_SAMPLED_COLUMNS]
    is_number = looks_numeric(grid.ravel().tolist()).reshape(grid.shape)
    if not body:
        return not is_number[0].any()

    keys = np.vectorize(name_key, otypes=[object])(grid)
    is_present = ~np.isin(keys, [*MISSING, *map(name_key, missing)])
    holds_numbers = is_number[1:].sum(axis=0) > is_present[1:].sum(axis=0) / 2
    starts_with_word = is_present[0] & ~is_number[0]

    words_above_numbers = np.count_nonzero(holds_numbers & starts_with_word)
    if words_above_numbers:
        # Above only a few of the columns of numbers, words may as well be bad cells.
        return True if words_above_numbers >= holds_numbers.sum() / 2 else None
    if _counts_from_zero(first):
        return True
    word_recurs = starts_with_word & (keys[1:] == keys[0]).any(axis=0)
    if holds_numbers.any() or word_recurs.any():
        return False
    return None


def _counts_from_zero(row: list[str]) -> bool:
    """pandas names columns 0, 1, 2 and so on. The last may be a target with a name of its own."""
    return row[:3] == ["0", "1", "2"] and row[:-1] == [str(at) for at in range(len(row) - 1)]
