"""The training rows in a canonical form: no weightless rows, no repeats, and in the order of their hashes.

So a weight and a repeat give the very same problem, row order cannot matter, and any prefix is a random
sample.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.runtime.arrays import Array, Matrix, frozen
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import in_slices


@jit
def _mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))


@jit
def _entry_hash(value: float, column: int) -> Any:
    """Zero for a zero, so that a row hashes alike whether it is dense or sparse."""
    bits = np.float64(value + 0.0).view(np.uint64)
    return _mix(_mix(bits) * np.uint64(2 * column + 1))


@jit
def _hash_dense(X: Array, out: Array) -> None:
    for row in range(len(X)):
        total = np.uint64(0)
        for column in range(X.shape[1]):
            total += _entry_hash(X[row, column], column)
        out[row] = total


@jit
def _hash_sparse(data: Array, indices: Array, indptr: Array, out: Array) -> None:
    for row in range(len(out)):
        values, columns = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        total = np.uint64(0)
        for entry in range(len(values)):
            total += _entry_hash(values[entry], columns[entry])
        out[row] = total


def row_hashes(X: Matrix) -> Array:
    hashes = np.empty(X.shape[0], np.uint64)
    if sp.issparse(X):
        _hash_sparse(frozen(X.data), frozen(X.indices), frozen(X.indptr), hashes)
    else:
        in_slices(lambda s: _hash_dense(frozen(X[s]), hashes[s]), len(X), X.size * 5e-10)
    return hashes


def _equal_rows(X: Matrix, left: Array, right: Array) -> Array:
    equal, step = np.empty(len(left), np.bool_), max(1, (1 << 20) * X.shape[0] // max(X.size, 1))
    for first in range(0, len(left), step):
        ours, theirs = left[first : first + step], right[first : first + step]
        if sp.issparse(X):
            equal[first : first + step] = np.diff((X[ours] != X[theirs]).indptr) == 0
        else:
            equal[first : first + step] = np.einsum("ij->i", X.take(ours, 0) != X.take(theirs, 0)) == 0
    return equal


@dataclass
class Distinct:
    rows: Array  # one of the caller's rows for each distinct (row, target)
    weights: Array
    members: Array  # all the caller's weighted rows, each next to its repeats
    firsts: Array  # where each distinct row's members begin
    member_weights: Array

    @classmethod
    def of(cls, X: Matrix | None, targets: Array, weights: Array) -> Distinct:
        """Pass None for ``X`` if its rows cannot be compared. They are then only shuffled."""
        hashes = row_hashes(np.arange(len(targets), dtype=float)[:, None] if X is None else X)
        hashes += row_hashes(targets.astype(np.float64)[:, None] * np.pi)
        members = np.flatnonzero(weights)
        # The row's number replaces the hash's low bits: one plain sort then puts repeats in the caller's order.
        bits = np.uint64(len(targets).bit_length())
        keys = np.sort(hashes[members] >> bits << bits | members.astype(np.uint64))
        members = (keys & np.uint64(2 ** int(bits) - 1)).astype(np.int64)
        repeats = np.append(False, np.diff(keys >> bits) == 0)
        suspects = np.flatnonzero(repeats)
        if len(suspects):
            later, earlier = members[suspects], members[suspects - 1]
            repeats[suspects] = X is not None and (targets[later] == targets[earlier]) & _equal_rows(X, later, earlier)
        firsts, member_weights = np.flatnonzero(~repeats), weights[members]
        return cls(members[firsts], np.add.reduceat(member_weights, firsts), members, firsts, member_weights)

    @classmethod
    def as_given(cls, weights: Array) -> Distinct:
        """Every row, in the caller's order."""
        everyone = np.arange(len(weights))
        return cls(everyone, weights, everyone, everyone, weights)

    def share_out(self, which: Array, coefficients: Array, bound: Array) -> tuple[Array, ...]:
        """Deal distinct rows' coefficients to their members, filling each to its share of ``bound`` in turn.

        For each member that got any, return its place in ``which``, its row, its coefficient, and whether
        that is at the bound.
        """
        at_bound = np.abs(coefficients) >= bound * (1 - 1e-12)
        if len(self.members) == len(self.rows):
            return np.arange(len(which)), self.rows[which], coefficients, at_bound
        counts = np.diff(self.firsts, append=len(self.members))[which]
        owner, starts = np.repeat(np.arange(len(which)), counts), np.cumsum(counts) - counts
        places = self.firsts[which][owner] + np.arange(len(owner)) - starts[owner]
        size, share = np.abs(coefficients)[owner], self.member_weights[places] / self.weights[which][owner]
        room = np.minimum(bound, 1e300)[owner] * share
        reached = np.cumsum(share) - share
        left = size - np.minimum(bound, 1e300)[owner] * (reached - reached[starts][owner])
        full = at_bound[owner] | (left >= room)
        amount = np.where(full, room, np.where(left > 1e-10 * size, left, 0.0))
        # The running sum above is inexact, so the part-filled member takes what is truly left.
        partial = (amount > 0) & ~full
        amount[partial] += (np.abs(coefficients) - np.bincount(owner, amount, len(which)))[owner[partial]]
        kept = np.flatnonzero(amount)
        return (
            owner[kept],
            self.members[places[kept]],
            (np.sign(coefficients)[owner] * amount)[kept],
            full[kept],
        )

    def gather(self, coefficients: Array) -> Array:
        """The way back: sum the coefficients of the caller's rows over each distinct row's members."""
        return np.add.reduceat(coefficients[self.members], self.firsts)

    def owners(self) -> Array:
        """The distinct row of each member."""
        return np.repeat(np.arange(len(self.rows)), np.diff(self.firsts, append=len(self.members)))
