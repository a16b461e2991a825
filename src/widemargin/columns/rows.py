"""Some rows of a file, as numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from widemargin.runtime.arrays import Array, Matrix

if TYPE_CHECKING:  # tables need pyarrow, which LIBSVM text should not have to import
    from widemargin.tables.table import Batch


@dataclass
class Rows:
    X: Matrix  # before preprocessing
    y: Array | None  # values or class codes, with NaN where there is none
    batch: Batch | None = None  # the cells that they came from, if the file is a table
