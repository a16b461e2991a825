"""A type for functions that take one size or an array of them."""

from typing import TypeVar

from widemargin.runtime.arrays import Array

Size = TypeVar("Size", int, Array)
