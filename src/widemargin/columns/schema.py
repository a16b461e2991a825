"""What each column of a table is, as learnt from the training file and applied to any other.

A table becomes a matrix with one column for each of its own: a number or NaN, or the code of a category.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from widemargin.columns.cells import MISSING_KEY, Cells, decimal_mark
from widemargin.columns.labels import UNSEEN
from widemargin.columns.rows import Rows
from widemargin.runtime.arrays import Array
from widemargin.tables.cells import name_key
from widemargin.tables.table import Table

_MOST_SPELLINGS = 8  # an ONNX graph matches exact text, so it needs them, but they must not swell the model file
_NUMBER_KEY = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


@dataclass
class Column:
    name: str
    position: int  # in the training file
    categories: list[str] = field(default_factory=list)  # their keys; a column of numbers has none
    spellings: list[list[str]] = field(default_factory=list)  # of each category, the most common first

    @classmethod
    def of_categories(cls, name: str, position: int, keys: Sequence[str], spellings: Mapping[str, list[str]]) -> Column:
        categories = sorted(keys, key=_numbers_then_words)
        return cls(name, position, categories, [spellings[key][:_MOST_SPELLINGS] for key in categories])


@dataclass
class Schema:
    columns: list[Column]
    target: Column
    width: int  # of the training file
    decimal: str
    missing: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in (*self.columns, self.target)]

    def read(self, table: Table, *, with_target: bool) -> Iterator[Rows]:
        """Yield a table's rows, batch by batch. At the end, unseen categories are added to its source's notes."""
        wanted = [*self.columns, self.target] if with_target else self.columns
        positions = self._locate(table, wanted, with_target=with_target)
        numeric = [at for at, column in zip(positions, wanted, strict=True) if not column.categories]
        missing = (*self.missing, *map(name_key, table.source.reading.missing))
        # Numbers between commas, and those of Parquet or a workbook, hardly ever have a decimal comma.
        usual_decimal = "." if table.delimiter in (",", "") else self.decimal

        decimal = None
        unseen: Counter[str] = Counter()
        for batch in table.batches():
            if decimal is None:
                decimal = decimal_mark(batch, numeric, usual_decimal)
            cells = Cells(batch, decimal, missing)
            X = self.encode(cells, positions[: len(self.columns)])
            y = self.targets(cells, positions[-1]) if with_target else None
            unseen.update(self._count_unseen(X))
            yield Rows(X, y, batch)
        for name, count in unseen.items():
            if count:
                note = f"{count:,} row(s) have an unseen category in {name!r}, which matches none of the model's."
                table.source.notes.append(note)

    def encode(self, cells: Cells, positions: Sequence[int]) -> Array:
        """The matrix for a batch that has this schema's columns at these positions."""
        transposed = np.empty((len(self.columns), len(cells.batch.columns[0])))
        for out, column, at in zip(transposed, self.columns, positions, strict=True):
            out[:] = cells.codes(at, column.categories) if column.categories else cells.numbers(at)
        return transposed.T

    def targets(self, cells: Cells, position: int) -> Array:
        """Values or class codes, with NaN where the cell is empty, and `UNSEEN` for a new class."""
        classes = self.target.categories
        if not classes:
            return cells.numbers(position)
        codes = cells.codes(position, [*classes, MISSING_KEY], none_is_a_name="none" in classes)
        return np.where(codes == len(classes), np.nan, codes)

    def _count_unseen(self, X: Array) -> dict[str, int]:
        return {
            column.name: int((X[:, at] == UNSEEN).sum()) for at, column in enumerate(self.columns) if column.categories
        }

    def _locate(self, table: Table, wanted: list[Column], *, with_target: bool) -> list[int]:
        """Find the columns by name or, if either file has no header, by position."""
        had_header = any(column.name != str(column.position + 1) for column in (*self.columns, self.target))
        if table.has_header and (had_header or table.find(self.columns[0].name) is not None):
            return _locate_by_name(table, wanted)
        width = len(table.names)
        positions = [column.position for column in wanted]
        if width == self.width:
            return positions
        if width == self.width - 1 and not with_target:  # the target's column was removed
            return [at - 1 if at > self.target.position else at for at in positions]
        raise ValueError(
            f"{table.source.name} has {width} columns, to match by position with {self.width} in training."
        )


def _locate_by_name(table: Table, wanted: list[Column]) -> list[int]:
    absent = [repr(column.name) for column in wanted if table.find(column.name) is None]
    if absent:
        raise ValueError(
            f"{table.source.name} lacks the column(s) {', '.join(absent)} in its header, which the model needs."
        )
    return [table.require(column.name, "the model") for column in wanted]


def _numbers_then_words(key: str) -> tuple[float, str]:
    """An order in which 2 comes before 10."""
    if _NUMBER_KEY.fullmatch(key):
        return float(key), ""
    return math.inf, key
