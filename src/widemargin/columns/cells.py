"""A batch's cells as numbers or as categories, by the conventions of their file.

A category's *key* is what its cells are matched by: the same for ``North`` and ``north``, or for ``1`` and ``1.0``.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from widemargin.columns.labels import EXACT_NUMBER_LIMIT, UNSEEN, label_text
from widemargin.runtime.arrays import Array
from widemargin.tables.cells import name_key, spellings
from widemargin.tables.numerals import decimal_evidence, read_numbers
from widemargin.tables.table import Batch

MISSING_KEY = ""


def decimal_mark(batch: Batch, columns: Sequence[int], usual: str | None = None) -> str:
    """Which mark this file's numbers use. ``usual`` is the training file's, which settles a doubt."""
    source = batch.table.source
    if source.reading.decimal:
        return source.reading.decimal
    evidence = decimal_evidence(batch.columns[at] for at in columns)
    if evidence.votes.total():
        return "," if evidence.votes[","] > evidence.votes["."] else "."
    if usual:
        return usual
    if evidence.doubtful:
        raise ValueError(
            f"{source.name}: the comma in {evidence.doubtful!r} may mark decimals or thousands. "
            "Pass --decimal ',' or '.'"
        )
    return "."


@dataclass
class Levels:
    """A column's categories, by key."""

    counts: Counter[str]
    spellings: dict[str, list[str]]  # the most common first

    @property
    def present(self) -> list[str]:
        return [key for key in self.counts if key != MISSING_KEY]


@dataclass
class Cells:
    """A batch, with the conventions of its file. Columns are given by position.

    ``none_is_a_name`` is for a target, where "none" beside "mild" and "severe" is a class and not a missing value.
    """

    batch: Batch
    decimal: str
    missing: tuple[str, ...]

    def name(self, column: int) -> str:
        return self.batch.table.names[column]

    def numbers_and_words(self, column: int) -> tuple[Array, Array]:
        """The values, with NaN where there is none, and a mark on each word: a cell neither missing nor a number."""
        return read_numbers(self.batch.columns[column], self.decimal, self.missing)

    def numbers(self, column: int) -> Array:
        """The values of a column that must hold no words."""
        values, is_word = self.numbers_and_words(column)
        if is_word.any():
            raise self.number_fault(column, is_word)
        return values

    def number_fault(self, column: int, is_word: Array, cure: str = "") -> ValueError:
        """An error about the first word, which ends with ``cure``."""
        problem = f"is not a number. If it means no value, pass it as --missing{cure}."
        return self.batch.fault(int(is_word.argmax()), column, problem)

    def levels(self, column: int, *, none_is_a_name: bool = False) -> Levels:
        distinct, which = spellings(self.batch.columns[column])
        keys = self._keys(distinct, none_is_a_name)
        counts = np.bincount(which).tolist()
        levels = Levels(Counter(), defaultdict(list))
        for at in sorted(range(len(distinct)), key=lambda at: (-counts[at], distinct[at])):
            levels.counts[keys[at]] += counts[at]
            levels.spellings[keys[at]].append(distinct[at])
        return levels

    def codes(self, column: int, known: Sequence[str], *, none_is_a_name: bool = False) -> Array:
        """For each row, the position of its key among the ``known`` ones, or `UNSEEN`."""
        distinct, which = spellings(self.batch.columns[column])
        positions = {key: position for position, key in enumerate(known)}
        codes = [positions.get(key, UNSEEN) for key in self._keys(distinct, none_is_a_name)]
        return np.array(codes, np.float64)[which]

    def _keys(self, distinct: list[str], none_is_a_name: bool) -> list[str]:
        values, _ = read_numbers(pa.array(distinct, pa.string()), self.decimal, self.missing)
        missing = set(self.missing)
        if none_is_a_name:
            missing.discard("none")
        keys = []
        for spelling, value in zip(distinct, values.tolist(), strict=True):
            name = name_key(spelling)
            if name in missing:
                keys.append(MISSING_KEY)
            elif abs(value) < EXACT_NUMBER_LIMIT:
                keys.append(label_text(value))
            else:
                keys.append(name)
        return keys
