"""Tables whose columns have types already: a Parquet file, or a data frame in memory."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from widemargin.tables import cells
from widemargin.tables.shape import require_distinct
from widemargin.tables.source import Source
from widemargin.tables.table import BATCH_ROWS, Table

_PANDAS_INDEX_PREFIX = "__index_level_"  # how pandas stores an index that has no name


class _ArrowTable(Table):
    def __init__(self, source: Source, schema: pa.Schema) -> None:
        self.source = source
        self._kept = []
        nested = []
        for at, field in enumerate(schema):
            if pa.types.is_nested(field.type):
                nested.append(field.name)
            elif not field.name.startswith(_PANDAS_INDEX_PREFIX):
                self._kept.append(at)
        if nested:
            source.notes.append(f"Left out, as lists or records: {', '.join(nested)}.")
        self.names = [schema.field(at).name.strip() for at in self._kept]
        require_distinct(self.names, source)

    @abstractmethod
    def _record_batches(self) -> Iterable[pa.RecordBatch]: ...

    def _columns(self) -> Iterator[list[pa.Array]]:
        if not self._kept:
            return
        for batch in self._record_batches():
            columns = [batch.column(at) for at in self._kept]
            yield [column if cells.has_number_type(column) else cells.text(column) for column in columns]


class ParquetTable(_ArrowTable):
    def __init__(self, source: Source) -> None:
        from pyarrow.parquet import ParquetFile  # slow to import

        with _explaining_errors(source):
            self._file = ParquetFile(source.path)
        super().__init__(source, self._file.schema_arrow)

    def _record_batches(self) -> Iterable[pa.RecordBatch]:
        return self._file.iter_batches()


class FrameTable(_ArrowTable):
    """Anything that `pyarrow.table` takes, such as a data frame or a dict of columns."""

    def __init__(self, frame: object) -> None:
        source = Source(Path(), "the data frame")
        with _explaining_errors(source):
            self._table = pa.table(frame)
        super().__init__(source, self._table.schema)

    def _record_batches(self) -> Iterable[pa.RecordBatch]:
        return self._table.to_batches(BATCH_ROWS)


@contextmanager
def _explaining_errors(source: Source) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(f"{source.name} cannot be read as a table: {error}") from error
