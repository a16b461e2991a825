"""Guesses what separates the cells of a text file: the mark that splits most lines into equally many."""

from __future__ import annotations

import csv

from widemargin.tables.shape import count_filled, most_common

# A comma may be a decimal mark, and a space is in most text, so they count for less. The first wins a tie.
_WEIGHTS = {"\t": 1.0, ";": 1.0, "|": 1.0, ",": 0.9, " ": 0.4}
_CHANCE_AGREEMENT = 0.3  # up to this share of lines may have equally many words by chance

_IMPOSSIBLE = -1.0
_ONE_COLUMN = 0.0  # the comma's score if it splits nothing, which makes it the default
_TIE_BREAK = 1e-9  # too small to do anything but lose a tie


def guess_delimiter(lines: list[str]) -> str:
    return max(_WEIGHTS, key=lambda delimiter: _score(lines, delimiter))


def _score(lines: list[str], delimiter: str) -> float:
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    try:
        widths = [
            len(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if count_filled(row)
        ]
    except csv.Error:
        return _IMPOSSIBLE
    if not widths or most_common(widths) == 1:
        return _ONE_COLUMN if delimiter == "," else _IMPOSSIBLE
    agreement = widths.count(most_common(widths)) / len(widths)
    score = agreement * _WEIGHTS[delimiter]
    if agreement > _CHANCE_AGREEMENT:
        return score
    if delimiter == " ":  # likely one column of free text
        return _ONE_COLUMN - _TIE_BREAK
    return score - _TIE_BREAK
