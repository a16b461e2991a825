"""Products and Cholesky factors of large dense matrices, a tile at a time, so that a fit can be stopped between.

The tiles depend on the shapes alone, so the thread count cannot change a result. Small matrices take one call.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrs, dpstrf, dtrtri

from widemargin.backends.cpu.lapack import on_symmetric
from widemargin.backends.cpu.moments import mirror
from widemargin.gram.bands import bands
from widemargin.gram.blas_views import add_product, add_square, factorise_block, solve_triangle
from widemargin.runtime import blas
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint, parallel_map

LARGEST_IN_ONE_CALL = 2000  # the side of a matrix that one core factorises in about 0.1 s
_FLOPS_IN_ONE_CALL = 4e9  # about 0.1 s of one core
_TILE = 256  # wide enough for BLAS to run near its peak
_LONG_SIDE = 1024  # of a tile of a product, which then takes 0.1 s at a depth of 8,000
_COLUMN_PARTS = 4  # of a product of few rows: each has a result of its own, of up to 8 MB
_PIVOTS_PER_PANEL = 64  # as in LAPACK: within a panel the work is on single rows, which is slow


def _tiles(stop: int, side: int = _TILE, start: int = 0) -> list[slice]:
    return [slice(first, min(first + side, stop)) for first in range(start, stop, side)]


def product(left: Array, right: Array, *, is_right_upper: bool = False) -> Array:
    """``left @ right``. The zeros of an upper triangular ``right`` are skipped."""
    if 2 * left.size * right.shape[1] <= _FLOPS_IN_ONE_CALL:
        return left @ right
    out = np.empty((len(left), right.shape[1]))

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        depth = columns.stop if is_right_upper else len(right)
        np.matmul(left[rows, :depth], right[:depth, columns], out=out[rows, columns])

    with blas.single_threaded():
        parallel_map(fill, list(itertools.product(_tiles(len(left), _LONG_SIDE), _tiles(right.shape[1]))))
    return out


def add_outer_products(total: Array, scale: float, rows: Array) -> None:
    """``total += scale * rows.T @ rows``, in the upper triangle. Call it with BLAS on one thread."""

    def update(strip: slice) -> None:
        for depth in _tiles(len(rows), _LONG_SIDE):
            checkpoint()
            own = rows[depth, strip]
            add_square(total[strip, strip], scale, own)
            add_product(total[strip, strip.stop :], scale, own.T, rows[depth, strip.stop :])

    parallel_map(update, _tiles(len(total)))


def mirror_upper(matrix: Array) -> None:
    """Copy the upper triangle onto the lower."""
    for strip in _tiles(len(matrix)):
        checkpoint()
        corner = matrix[strip, strip].copy()
        mirror(corner)
        matrix[strip, strip] = corner
        for below in _tiles(len(matrix), start=strip.stop):
            matrix[below, strip] = matrix[strip, below].T


def row_products(X: Array) -> Array:
    """``X @ X.T``, in float64."""
    if len(X) > _LONG_SIDE:
        total = np.zeros((len(X), len(X)))
        with blas.single_threaded():
            for depth in _tiles(X.shape[1], _LONG_SIDE):
                add_outer_products(total, 1.0, X[:, depth].astype(np.float64, copy=False).T)
    else:  # too few rows to share out, so the threads take a part of the columns each
        depths = _tiles(X.shape[1], _LONG_SIDE)

        def of_part(first: int) -> Array:
            part = np.zeros((len(X), len(X)))
            for depth in depths[first::_COLUMN_PARTS]:
                checkpoint()
                add_square(part, 1.0, X[:, depth].astype(np.float64, copy=False).T)
            return part

        with blas.single_threaded():
            total = functools.reduce(
                np.ndarray.__iadd__, parallel_map(of_part, range(_COLUMN_PARTS)[: len(depths) or 1])
            )
    mirror_upper(total)
    return total


def cholesky(matrix: Array) -> bool:
    """Replace the upper triangle by ``U``, where ``U.T @ U`` is the matrix. Return whether there is such a ``U``."""
    if len(matrix) <= LARGEST_IN_ONE_CALL:
        return on_symmetric("dpotrf", matrix) == 0
    with blas.single_threaded():
        for panel in _tiles(len(matrix)):
            checkpoint()
            if not factorise_block(matrix[panel, panel]):
                return False
            _eliminate(matrix, panel)
    return True


def _eliminate(matrix: Array, panel: slice) -> None:
    """Finish the factor's rows in ``panel``, and take them out of the rest of the matrix."""

    def finish(columns: slice) -> None:
        solve_triangle(matrix[panel, panel], matrix[panel, columns], transposed=True)

    parallel_map(finish, _tiles(len(matrix), _LONG_SIDE, panel.stop))
    rest = slice(panel.stop, None)
    add_outer_products(matrix[rest, rest], -1.0, matrix[panel, rest])


def cholesky_solve(factor: Array, target: Array) -> Array:
    """Solve with the matrix that `cholesky` has turned into ``factor``. Call it with BLAS on one thread."""
    if len(factor) <= LARGEST_IN_ONE_CALL:
        return dpotrs(factor.T, target, lower=True)[0]
    solution = np.array(target, order="C")
    for tile in _tiles(len(factor)):
        checkpoint()
        solve_triangle(factor[tile, tile], solution[tile], transposed=True)
        solution[tile.stop :] -= factor[tile, tile.stop :].T @ solution[tile]
    for tile in reversed(_tiles(len(factor))):
        checkpoint()
        solution[tile] -= factor[tile, tile.stop :] @ solution[tile.stop :]
        solve_triangle(factor[tile, tile], solution[tile])
    return solution


def inverse_of_upper(upper: Array) -> Array:
    """The inverse of an upper triangular matrix."""
    if len(upper) <= LARGEST_IN_ONE_CALL:
        return dtrtri(upper)[0] if len(upper) else upper
    inverse = np.zeros(upper.shape)

    def back_substitute(strip: slice) -> None:
        columns = inverse[: strip.stop, strip]
        np.fill_diagonal(columns[strip], 1.0)
        for tile in reversed(_tiles(strip.stop)):
            checkpoint()
            solve_triangle(upper[tile, tile], columns[tile])
            add_product(columns[: tile.start], -1.0, upper[: tile.start, tile], columns[tile])

    with blas.single_threaded():
        parallel_map(back_substitute, _tiles(len(upper))[::-1])  # the longest first
    return inverse


class PivotedFactor(NamedTuple):
    upper: Array  # the Cholesky factor of the matrix at the pivots
    pivots: Array  # the rows that were chosen, in order
    remainders: Array  # what the factor leaves of the diagonal, at the other rows
    largest_diagonal: float  # in absolute value


def pivoted_cholesky(block: Callable[[slice, slice], Array], size: int, smallest_pivot: float) -> PivotedFactor:
    """Factorise a matrix that is given by blocks, until the pivots fall to that share of the first."""
    if size > LARGEST_IN_ONE_CALL:
        return _pivot_by_panels(block, size, smallest_pivot)
    matrix = np.array(block(slice(None), slice(None)), np.float64, order="F")
    diagonal = matrix.diagonal()
    checkpoint()
    factor, order, rank, _ = dpstrf(matrix, tol=_pivot_floor(diagonal, smallest_pivot))
    checkpoint()
    order = order - 1  # LAPACK counts from 1
    remainders = diagonal[order[rank:]] - np.square(factor[:rank, rank:]).sum(axis=0)
    return PivotedFactor(np.triu(factor[:rank, :rank]), order[:rank], remainders, np.abs(diagonal).max())


def _pivot_floor(diagonal: Array, share: float) -> float:
    return share * max(diagonal.max(), 1e-280)  # positive even for a matrix of zeros


def _pivot_by_panels(block: Callable[[slice, slice], Array], size: int, smallest_pivot: float) -> PivotedFactor:
    """The algorithm of LAPACK's ``dpstrf``."""
    matrix = np.zeros((size, size))
    for strip in _tiles(size):
        checkpoint()
        matrix[strip, strip.start :] = block(strip, slice(strip.start, None))
    remainders = matrix.diagonal().copy()
    largest_diagonal = np.abs(remainders).max()
    floor = _pivot_floor(remainders, smallest_pivot)
    order = np.arange(size)
    with blas.single_threaded():
        for panel in _tiles(size, _PIVOTS_PER_PANEL):
            checkpoint()
            rank = _pivot_panel(matrix, remainders, order, panel.start, panel.stop, floor)
            if rank < panel.stop:
                break
            add_outer_products(matrix[rank:, rank:], -1.0, matrix[panel, rank:])
    upper = np.empty((rank, rank))
    for band in bands(rank, rank):
        upper[band] = np.triu(matrix[band, :rank], band.start)
    return PivotedFactor(upper, order[:rank], remainders[rank:], largest_diagonal)


@jit
def _pivot_panel(matrix: Array, remainders: Array, order: Array, start: int, stop: int, floor: float) -> int:
    """Compute the factor's rows from ``start`` to ``stop``, or until no pivot is left. Return the rank so far."""
    for row in range(start, stop):
        pivot = row
        for other in range(row + 1, len(matrix)):
            if remainders[other] > remainders[pivot]:
                pivot = other
        if not remainders[pivot] > floor:
            return row
        order[row], order[pivot] = order[pivot], order[row]
        remainders[row], remainders[pivot] = remainders[pivot], remainders[row]
        _swap_off_diagonal(matrix, row, pivot)
        line = matrix[row, row + 1 :]
        for earlier in range(start, row):
            weight = matrix[earlier, row]
            source = matrix[earlier, row + 1 :]
            for at in range(len(line)):
                line[at] -= weight * source[at]
        root = math.sqrt(remainders[row])
        matrix[row, row] = root
        later = remainders[row + 1 :]
        for at in range(len(line)):
            line[at] /= root
            later[at] -= line[at] * line[at]
    return stop


@jit
def _swap_off_diagonal(matrix: Array, first: int, second: int) -> None:
    """Swap two rows and those columns of a symmetric matrix, of which only the upper triangle is kept."""
    for at in range(first):
        matrix[at, first], matrix[at, second] = matrix[at, second], matrix[at, first]
    for at in range(first + 1, second):
        matrix[first, at], matrix[at, second] = matrix[at, second], matrix[first, at]
    for at in range(second + 1, len(matrix)):
        matrix[first, at], matrix[second, at] = matrix[second, at], matrix[first, at]
