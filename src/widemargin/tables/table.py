"""What every kind of table offers: named columns, read in batches."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from widemargin.runtime.memory import require_room
from widemargin.tables.cells import name_key
from widemargin.tables.source import Source
from widemargin.tables.wording import MOST_LISTED_NAMES, MOST_QUOTED_CHARACTERS

BATCH_ROWS = 2**16  # spreads Python's cost for each column over many rows, in bounded memory
_COPIES_IN_TRAINING = 4  # a rough count: the batches, the joined columns, their numbers, and the features


@dataclass
class Batch:
    """Consecutive rows of a table, as columns."""

    table: Table
    columns: list[pa.Array]
    first: int  # the number, among the table's rows, of this batch's first

    def fault(self, row: int, column: int, problem: str) -> ValueError:
        """An error that quotes a cell and says where in the file it is."""
        table = self.table
        place = f"{table.source.name}, {table.place(self.first + row)}, column {table.names[column]!r}"
        cell = str(self.columns[column][row].as_py()).strip()
        return ValueError(f"{place}: {cell[:MOST_QUOTED_CHARACTERS]!r} {problem}")


class Table(ABC):
    """A subclass sets ``source`` and ``names``, and yields the columns."""

    source: Source
    names: list[str]
    has_header = True
    delimiter = ""  # only a text file has one

    @abstractmethod
    def _columns(self) -> Iterator[list[pa.Array]]:
        """Yield all the columns for some rows at a time."""

    def place(self, row: int) -> str:
        """Where the user will find this row of data in the file."""
        return f"row {row + 1}"

    def batches(self) -> Iterator[Batch]:
        rows_done = 0
        for columns in self._columns():
            if len(columns[0]):
                yield Batch(self, columns, rows_done)
                rows_done += len(columns[0])
        if not rows_done:
            raise ValueError(f"{self.source.name} has no rows.")

    def whole(self) -> Batch:
        """All the rows as one batch, if there is memory to train on them."""
        parts = []
        size = 0
        for batch in self.batches():
            parts.append(batch.columns)
            size += sum(column.nbytes for column in batch.columns)
            require_room(_COPIES_IN_TRAINING * size, self.source.name, "Train on a sample of its rows.")
        columns = [pa.concat_arrays(pieces) for pieces in zip(*parts, strict=True)]
        return Batch(self, columns, first=0)

    def find(self, name: str) -> int | None:
        """A column's position, by its name or else by its name in any letter case."""
        if name in self._positions:
            return self._positions[name]
        return self._positions.get(name_key(name))

    def require(self, name: str, option: str) -> int:
        """The same for a name that the user gave with ``option``, which may also be a position from 1, or 'last'."""
        found = self.find(name)
        if found is not None:
            return found
        if name == "last":
            return len(self.names) - 1
        if name.isdigit() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        if self.has_header:
            known = ", ".join(self.names[:MOST_LISTED_NAMES])
        else:
            known = f"numbered 1 to {len(self.names)}, as it has no header"
        raise ValueError(f"{self.source.name} has no column {name!r} for {option}. Its columns are {known}.")

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        loose = {name_key(name): at for at, name in enumerate(self.names)}
        exact = {name: at for at, name in enumerate(self.names)}
        return loose | exact
