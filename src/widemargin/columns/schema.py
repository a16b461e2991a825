"""What each column of a table is, as learnt from the training file and applied to any other.

A table becomes a matrix with one column for each of its own: a number or NaN, or the code of a category.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from widemargin.runtime.arrays import Array
from widemargin.tables import cells
from widemargin.tables.table import Batch, Table

MOST_CATEGORIES = 200
UNSEEN = -1.0


def decimal_mark(batch: Batch, columns: Sequence[int], usual: str | None = None) -> str:
    """Which mark this file's numbers use. ``usual`` is the training file's, which settles a doubt."""
    source = batch.table.source
    if source.reading.decimal:
        return source.reading.decimal
    votes, doubtful = cells.decimal_evidence(batch.columns[at] for at in columns)
    if votes:
        return votes.most_common(1)[0][0]
    if doubtful and not usual:
        raise ValueError(
            f"{source.name}: the comma in {doubtful!r} may mark decimals or thousands. Pass --decimal ',' or '.'"
        )
    return usual or "."


@dataclass
class Cells:
    """A batch, with the conventions of its file."""

    batch: Batch
    decimal: str
    missing: tuple[str, ...]

    def numbers(self, column: int, cure: str = "") -> Array:
        values, bad = cells.numbers(self.batch.columns[column], self.decimal, self.missing)
        if bad.any():
            raise self.batch.fault(
                int(bad.argmax()), column, f"is not a number. If it means no value, pass it as --missing{cure}."
            )
        return values

    def keys(self, column: int, *, none_is_a_name: bool = False) -> tuple[list[str], list[str], Array]:
        """The distinct cells; what each is matched by, which is '' if it is missing; and each row's cell."""
        spellings, which = cells.spellings(self.batch.columns[column])
        values = cells.numbers(pa.array(spellings, pa.string()), self.decimal, self.missing)[0].tolist()
        missing = set(self.missing) - ({"none"} if none_is_a_name else set())
        names = [cells.name_key(spelling) for spelling in spellings]
        # Long numbers are codes, whose last digits a float would lose.
        keys = [
            repr(v + 0.0).removesuffix(".0") if abs(v) < 1e15 else name for name, v in zip(names, values, strict=True)
        ]
        return spellings, ["" if name in missing else key for name, key in zip(names, keys, strict=True)], which

    def levels(
        self, column: int, *, none_is_a_name: bool = False
    ) -> tuple[collections.Counter[str], dict[str, list[str]]]:
        """How often each key occurs, and its spellings from the most common."""
        spellings, keys, which = self.keys(column, none_is_a_name=none_is_a_name)
        counts, tallies, spelt = np.bincount(which).tolist(), collections.Counter[str](), collections.defaultdict(list)
        for count, spelling, key in sorted(
            zip(counts, spellings, keys, strict=True), key=lambda item: (-item[0], item[1])
        ):
            tallies[key] += count
            spelt[key].append(spelling)
        return tallies, spelt

    def codes(self, column: int, known: Sequence[str], *, none_is_a_name: bool = False) -> Array:
        _, keys, which = self.keys(column, none_is_a_name=none_is_a_name)
        positions = {key: position for position, key in enumerate(known)}
        return np.array([positions.get(key, UNSEEN) for key in keys], np.float64)[which]


@dataclass
class Column:
    name: str
    position: int  # in the training file
    categories: list[str] = field(default_factory=list)  # their keys; a column of numbers has none
    spellings: list[list[str]] = field(default_factory=list)

    @classmethod
    def of_categories(cls, name: str, position: int, keys: Sequence[str], spelt: Mapping[str, list[str]]) -> Column:
        def order(key: str) -> tuple[float, str]:
            return (
                (float(key), "")
                if re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", key) and key.count(".") < 2 and key != "."
                else (np.inf, key)
            )

        keys = sorted(keys, key=order)
        return cls(name, position, keys, [spelt[key][:8] for key in keys])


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

    def locate(self, table: Table, *, with_target: bool) -> list[int]:
        """Find the columns by name or, in a file without a header, by position."""
        wanted, name = [*self.columns, self.target][: len(self.columns) + with_target], table.source.name
        was_named = any(column.name != str(column.position + 1) for column in (*self.columns, self.target))
        if table.has_header and (was_named or table.find(self.columns[0].name) is not None):
            if absent := [column.name for column in wanted if table.find(column.name) is None]:
                raise ValueError(
                    f"{name} lacks the column(s) {', '.join(map(repr, absent))} in its header, which the model needs."
                )
            return [table.require(column.name, "the model") for column in wanted]
        lacks_target = len(table.names) == self.width - 1 and not with_target
        if len(table.names) != self.width and not lacks_target:
            raise ValueError(
                f"{name} has {len(table.names)} columns, to match by position with {self.width} in training."
            )
        return [column.position - (lacks_target and column.position > self.target.position) for column in wanted]

    def encode(self, data: Cells, positions: Sequence[int]) -> Array:
        raw = np.empty((len(self.columns), len(data.batch.columns[0])))
        for out, column, at in zip(raw, self.columns, positions, strict=False):
            out[:] = data.codes(at, column.categories) if column.categories else data.numbers(at)
        return raw.T

    def targets(self, data: Cells, position: int) -> Array:
        """Values or class codes, with NaN where the cell is empty, and `UNSEEN` for a new class."""
        if not self.target.categories:
            return data.numbers(position)
        codes = data.codes(position, [*self.target.categories, ""], none_is_a_name="none" in self.target.categories)
        return np.where(codes == len(self.target.categories), np.nan, codes)
