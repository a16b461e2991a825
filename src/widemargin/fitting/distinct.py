"""The training rows in a canonical form: no weightless rows, no repeats, and in the order of their hashes.

So a weight and a repeat give the very same problem, row order cannot matter, and any prefix is a random
sample.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.fitting.hashing import row_hashes
from widemargin.runtime.arrays import Array, Matrix

_COMPARED_ENTRIES = 1 << 20  # at once: 8 MiB
_AT_BOUND = 1 - 1e-12  # scaling a coefficient can leave it this far short
_DUST = 1e-10  # of a coefficient: a smaller remainder is the rounding of the running sum
_LARGEST_BOUND = 1e300  # in place of infinity, which times a share of zero would be NaN


def equal_rows(X: Matrix, left: Array, right: Array) -> Array:
    equal = np.empty(len(left), np.bool_)
    step = max(1, _COMPARED_ENTRIES * X.shape[0] // max(X.size, 1))
    for first in range(0, len(left), step):
        part = slice(first, first + step)
        if sp.issparse(X):
            equal[part] = np.diff((X[left[part]] != X[right[part]]).indptr) == 0
        else:  # einsum is faster on short rows than `any`
            equal[part] = np.einsum("ij->i", X.take(left[part], 0) != X.take(right[part], 0)) == 0
    return equal


def _sorted_by_hash(hashes: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted rows in the order of their hashes, and the places of those that hash like the one before."""
    members = np.flatnonzero(weights)
    # The row's number replaces the hash's low bits: one plain sort then puts repeats in the caller's order.
    bits = np.uint64(len(hashes).bit_length())
    keys = np.sort(hashes[members] >> bits << bits | members.astype(np.uint64))
    high = keys >> bits
    return (keys - (high << bits)).astype(np.int64), 1 + np.flatnonzero(high[1:] == high[:-1])


class Shares(NamedTuple):
    """The members that got a part of some coefficients."""

    sources: Array  # which of the coefficients
    rows: Array
    coefficients: Array
    is_at_bound: Array


@dataclass(frozen=True)
class Distinct:
    rows: Array  # one of the caller's rows for each distinct (row, target)
    weights: Array
    members: Array  # all the caller's weighted rows, each next to its repeats
    firsts: Array  # where each distinct row's members begin
    member_weights: Array

    @classmethod
    def merged(cls, X: Matrix, targets: Array, weights: Array) -> Distinct:
        # The factor keeps a target from hashing like a first feature of the same value.
        hashes = row_hashes(X) + row_hashes(targets.astype(np.float64)[:, None] * np.pi)
        members, suspects = _sorted_by_hash(hashes, weights)
        is_repeat = np.zeros(len(members), np.bool_)
        if len(suspects):
            later, earlier = members[suspects], members[suspects - 1]
            is_repeat[suspects] = (targets[later] == targets[earlier]) & equal_rows(X, later, earlier)
        firsts = np.flatnonzero(~is_repeat)
        member_weights = weights[members]
        return cls(members[firsts], np.add.reduceat(member_weights, firsts), members, firsts, member_weights)

    @classmethod
    def shuffled(cls, weights: Array) -> Distinct:
        """For rows that cannot be compared."""
        numbers = np.arange(len(weights), dtype=np.float64)
        return cls._unmerged(_sorted_by_hash(row_hashes(numbers[:, None]), weights)[0], weights)

    @classmethod
    def as_given(cls, weights: Array) -> Distinct:
        """Every row, in the caller's order."""
        return cls._unmerged(np.arange(len(weights)), weights)

    @classmethod
    def _unmerged(cls, rows: Array, weights: Array) -> Distinct:
        return cls(rows, weights[rows], rows, np.arange(len(rows)), weights[rows])

    def _counts(self) -> Array:
        return np.diff(self.firsts, append=len(self.members))

    def share_out(self, which: Array, coefficients: Array, bounds: Array) -> Shares:
        """Deal distinct rows' coefficients to their members, filling each to its share of the bound in turn."""
        sizes = np.abs(coefficients)
        is_at_bound = sizes >= bounds * _AT_BOUND
        if len(self.members) == len(self.rows):
            return Shares(np.arange(len(which)), self.rows[which], coefficients, is_at_bound)
        counts = self._counts()[which]
        starts = np.cumsum(counts) - counts
        sources = np.repeat(np.arange(len(which)), counts)
        places = self.firsts[which][sources] + np.arange(len(sources)) - starts[sources]

        shares = self.member_weights[places] / self.weights[which][sources]
        earlier = np.cumsum(shares) - shares
        earlier -= earlier[starts][sources]
        bounds = np.minimum(bounds, _LARGEST_BOUND)[sources]
        room = bounds * shares
        left = sizes[sources] - bounds * earlier
        is_full = is_at_bound[sources] | (left >= room)
        amounts = np.where(is_full, room, np.where(left > _DUST * sizes[sources], left, 0.0))
        # The running sum above is inexact, so the part-filled member takes what is truly left.
        is_partial = (amounts > 0) & ~is_full
        amounts[is_partial] += (sizes - np.bincount(sources, amounts, len(which)))[sources[is_partial]]

        kept = np.flatnonzero(amounts)
        signed = np.sign(coefficients)[sources] * amounts
        return Shares(sources[kept], self.members[places[kept]], signed[kept], is_full[kept])

    def gather(self, coefficients: Array) -> Array:
        """The way back: sum the coefficients of the caller's rows over each distinct row's members."""
        return np.add.reduceat(coefficients[self.members], self.firsts)

    def owners(self) -> Array:
        """The distinct row of each member."""
        return np.repeat(np.arange(len(self.rows)), self._counts())
