"""An upper triangular Cholesky factor that gains and loses columns, in the corner of a larger array."""

from __future__ import annotations

import numpy as np

from widemargin.backends.cpu.simd import Buffer, Value, dot, staged
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit


@staged(float)
def _dot(left: Buffer, right: Buffer) -> Value:
    return dot(left, 0, right, left.size)


@jit
def solve_transposed(factor: Array, vector: Array) -> None:
    for i in range(len(vector)):
        vector[i] /= factor[i, i]
        value = vector[i]
        row, rest = factor[i, i + 1 :], vector[i + 1 :]
        for j in range(len(rest)):
            rest[j] -= value * row[j]


@jit
def solve(factor: Array, vector: Array) -> None:
    size = len(vector)
    for i in range(size - 1, -1, -1):
        vector[i] = (vector[i] - _dot(factor[i, i + 1 : size], vector[i + 1 :])) / factor[i, i]


@jit
def delete_column(factor: Array, size: int, column: int, spare: Array) -> None:
    """Drop a column, and bring the rows below it back into shape by Givens rotations."""
    for i in range(size):
        row = factor[i, column if i <= column else i - 1 : size]
        for j in range(len(row) - 1):  # by way of a copy, as a loop that overlaps itself is not vectorised
            spare[j] = row[j + 1]
        for j in range(len(row) - 1):
            row[j] = spare[j]
    for i in range(column, size - 1):
        above, below = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        length = np.hypot(above[0], below[0])
        cosine, sine = above[0] / length, below[0] / length
        for j in range(len(above)):
            above[j], below[j] = cosine * above[j] + sine * below[j], cosine * below[j] - sine * above[j]
