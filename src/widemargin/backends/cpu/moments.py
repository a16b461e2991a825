"""``Z.T @ diag(weights) @ Z`` for dense rows, where ``Z`` is ``X`` and a column of ones.

BLAS would need a weighted copy of the rows, and is slow on the narrow matrices that are usual here.
"""

import numpy as np

from widemargin.backends.cpu.simd import (
    Buffer,
    Value,
    Variable,
    end_of_vectors,
    loop,
    register_bytes,
    register_count,
    staged,
)
from widemargin.runtime.arrays import FLOAT64, Array, aligned, frozen, round_up
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint

_STRIP = 2 * register_bytes() // FLOAT64.itemsize  # columns of a tile: two registers
_HEIGHT = min(register_count() // 4, _STRIP)  # rows of a tile, whose sums then take half of the registers
_CHUNK = 128  # rows, of which one strip stays in the fastest cache
_ENTRIES_PER_CALL = 1 << 23  # of ``out``, over all the chunks between two checkpoints: some tens of milliseconds
_MIRROR_BLOCK = 16  # rows that are filled together, so that the cache lines that they read are used whole


@staged()
def _pack(X: Buffer, row: Value, root: Value, packed: Buffer, slot: Value) -> None:
    """Write a weighted row into ``packed[strip, slot]``."""
    width = X.shape[1]
    whole = end_of_vectors(0, width, _STRIP)
    for at in loop(0, whole, _STRIP):
        packed[at * _CHUNK + slot * _STRIP] = root * X.load(row * width + at, _STRIP)
    rest = whole * (_CHUNK - 1) + slot * _STRIP
    for at in loop(whole, width):
        packed[rest + at] = root * X[row * width + at]
    packed[rest + width] = root


@staged()
def _accumulate(packed: Buffer, count: Value, out: Buffer) -> None:
    """Fill at least the upper triangle."""
    size = out.shape[1]
    for column in loop(0, size, _STRIP):
        for row in loop(0, column + _STRIP, _HEIGHT):
            totals = [Variable(out.load((row + i) * size + column, _STRIP)) for i in range(_HEIGHT)]
            left = (row & -_STRIP) * _CHUNK + (row & (_STRIP - 1))
            for at in loop(0, count * _STRIP, _STRIP):
                right = packed.load(column * _CHUNK + at, _STRIP)
                for i, total in enumerate(totals):
                    total.add(right * packed[left + at + i])
            for i, total in enumerate(totals):
                out[(row + i) * size + column] = total.get()


@jit
def _add(X: Array, rows: Array, roots: Array, packed: Array, out: Array) -> None:
    for first in range(0, len(rows), _CHUNK):
        count = min(_CHUNK, len(rows) - first)
        for slot in range(count):
            _pack(X, rows[first + slot], roots[first + slot], packed, slot)
        _accumulate(packed, count, out)


@jit
def mirror(matrix: Array) -> None:
    """Copy the upper triangle onto the lower."""
    for block in range(0, len(matrix), _MIRROR_BLOCK):
        end = min(block + _MIRROR_BLOCK, len(matrix))
        for column in range(end):
            for row in range(max(block, column + 1), end):
                matrix[row, column] = matrix[column, row]


def upper_moments(X: Array, rows: Array, weights: Array) -> Array:
    """The moments of ``X[rows]`` under positive ``weights``. Only the upper triangle is right."""
    X = frozen(X)
    roots = np.sqrt(weights)
    size = round_up(X.shape[1] + 1, _STRIP)
    packed = aligned(size * _CHUNK, FLOAT64, zeroed=True)
    out = aligned(size**2, FLOAT64, zeroed=True).reshape(size, size)
    step = _CHUNK * (1 + _ENTRIES_PER_CALL // size**2)
    for first in range(0, len(rows), step):
        checkpoint()
        _add(X, rows[first : first + step], roots[first : first + step], packed, out)
    return out[: X.shape[1] + 1, : X.shape[1] + 1]
