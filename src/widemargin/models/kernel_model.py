"""A fitted kernel machine."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import scipy.sparse as sp

from widemargin.backends.cpu.pairwise import require_finite
from widemargin.backends.gpu.device import Device
from widemargin.gram.binding import PRECOMPUTED, AnyKernel
from widemargin.kernels.base import Kernel
from widemargin.kernels.builtin import is_linear
from widemargin.kernels.reference import reference_seconds
from widemargin.models import allowance
from widemargin.models.audit import audit
from widemargin.models.checks import Immutable, is_count, require, require_array
from widemargin.models.expansion import (
    CalledExpansion,
    EmptyExpansion,
    Expansion,
    LookupExpansion,
    TiledExpansion,
    plain_sums,
)
from widemargin.models.outputs import Outputs, Votes
from widemargin.models.planes import Planes, without_empty_columns
from widemargin.models.screen import Screen
from widemargin.models.voting import class_pairs, pair_scores
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import MOST_FEATURES, minus, row_bands, row_count, with_width

Meaning = TypeVar("Meaning", bound=Outputs, covariant=True)
Finish = Callable[[Array], Array]

_LINEAR_BATCH_SCORES = 1 << 22  # 32 MiB
_ZERO_SUM = 1e-9  # of the largest weight: a smaller sum is rounding


@dataclass(frozen=True, eq=False)
class KernelModel(Immutable, Generic[Meaning]):
    """Its scores are sums of ``kernel(x, centre) * weight``, plus the intercepts."""

    outputs: Meaning
    kernel: AnyKernel
    # The support vectors, in the training rows' own type: any objects for a function, and empty if precomputed.
    centres: Matrix
    weights: Array  # [centre, score], or for `Votes` [centre, other class]
    intercepts: Array
    rows: Array  # each centre's number among the training rows
    training_shape: tuple[int, ...]  # it has no width if the rows were not a table of numbers
    # Only for the linear kernel, and only where summing its planes from the centres would lose digits:
    planes: Planes | None = None  # the planes themselves
    origin: Planes | None = None  # a point near the centres, which cancels from that sum while its rounding would not

    def _check(self) -> None:
        require(isinstance(self.outputs, Outputs), "the meaning of its scores is missing")
        shape = self.training_shape
        require(isinstance(shape, tuple) and shape and all(map(is_count, shape)), "its training shape is no shape")
        require((self.width or 0) <= MOST_FEATURES, "the number of features is out of range")
        require_array("support vectors' numbers", self.rows, np.int64, (None,))
        require(self.rows.min(initial=0) >= 0, "a support vector has a negative number")
        count = len(self.rows)
        columns = scores = self.outputs.score_count
        if isinstance(self.outputs, Votes):
            columns = len(self.outputs.classes) - 1
            require(sum(self.outputs.centre_counts.tolist()) == count, "the classes' support vectors are miscounted")
        require_array("dual coefficients", self.weights, np.float64, (count, columns))
        require_array("intercepts", self.intercepts, np.float64, (scores,))
        self._check_centres(count)
        for planes, expected in ((self.planes, scores), (self.origin, 1)):
            if planes is not None:
                require(isinstance(planes, Planes) and self.is_linear, "only a linear kernel has planes")
                require((len(planes), planes.width) == (expected, self.width), "its shapes disagree with its planes'")

    def _check_centres(self, count: int) -> None:
        if isinstance(self.kernel, Kernel):
            self.kernel.traced()  # which checks its parameters
            require(self.width, "the number of features is missing")
            floats = np.float64, np.float32
            require_array("support vectors", self.centres, floats, (count, self.width), may_be_sparse=True)
        elif callable(self.kernel):
            require(row_count(self.centres) == count, "its shapes disagree: the support vectors are miscounted")
        else:
            require(isinstance(self.kernel, str) and self.kernel == PRECOMPUTED, "its kernel is no kernel")
            require(self.rows.max(initial=0) < (self.width or 0), "a support vector is past the training rows")

    @property
    def width(self) -> int | None:
        return self.training_shape[1] if len(self.training_shape) > 1 else None

    @functools.cached_property
    def is_linear(self) -> bool:
        return is_linear(self.kernel)

    def widened(self, width: int) -> KernelModel[Meaning]:
        """A model for which the new features were always zero. They still count in a distance, as in LIBSVM."""
        return replace(
            self,
            centres=with_width(self.centres, width),
            training_shape=(self.training_shape[0], width),
            planes=None if self.planes is None else self.planes.widened(width),
            origin=None if self.origin is None else self.origin.widened(width),
        )

    def has_centres_in(self, X: Matrix) -> bool:
        """Whether the centres are still those rows of ``X``, as far as can be told."""
        if self.rows.max(initial=-1) >= row_count(X):
            return False
        if self.kernel == PRECOMPUTED or self.width is None or not len(self.rows):
            return True
        if getattr(X, "shape", ())[1:] != (self.width,):
            return False
        return not any(abs(X[self.rows[part]] - self.centres[part]).sum() for part in row_bands(self.centres))

    def weights_by_row(self, count: int) -> Array:
        """The weights of all ``count`` training rows."""
        by_row = np.zeros((count, self.weights.shape[1]))
        by_row[self.rows] = self.weights
        return by_row

    @functools.cached_property
    def _segments(self) -> tuple[int, ...]:
        if isinstance(self.outputs, Votes) and len(self.outputs.classes) > 2:
            return tuple(self.outputs.centre_counts.tolist())
        return (len(self.rows),)

    def weights_by_score(self) -> Matrix:
        """The sparse matrix ``[score, centre]``."""
        classes = len(self._segments)
        if classes == 1:
            return sp.csr_array(self.weights.T)
        first, second = class_pairs(classes)
        pair_of = np.zeros((classes, classes - 1), np.int64)
        pair_of[first, second - 1] = pair_of[second, first] = np.arange(len(first))
        centres, others = self.weights.nonzero()
        pairs = pair_of[np.repeat(np.arange(classes), self._segments)[centres], others]
        return sp.csr_array((self.weights[centres, others], (pairs, centres)), (len(first), len(self.rows)))

    @functools.cached_property
    def summed_planes(self) -> Planes:
        """For the linear kernel: the weighted sums of the centres, sparse if those are."""
        assert self.width is not None
        weights = self.weights_by_score()
        centres, columns = without_empty_columns(self.centres)
        has_zero_sums = np.abs(weights.sum(axis=1)).max() <= _ZERO_SUM * np.abs(self.weights).max(initial=0)
        origin = self.origin.in_columns(columns)[0] if self.origin is not None and has_zero_sums else None

        def summed(own_weights: Matrix, own: Matrix) -> Matrix:
            return own_weights @ (own if origin is None else minus(own, origin))

        if sp.issparse(centres) or len(parts := row_bands(centres)) <= 1:
            return Planes(summed(weights, centres), self.width, columns)
        by_centre = weights.tocsc()
        planes = np.zeros((len(self.intercepts), self.width))
        for part in parts:  # SciPy would make a float64 copy of all the float32 centres
            own = by_centre[:, part].tocsr()
            scores = np.flatnonzero(np.diff(own.indptr))
            planes[scores] += summed(own[scores], centres[part])
        return Planes(planes, self.width, columns)

    @property
    def linear_planes(self) -> Planes:
        return self.summed_planes if self.planes is None else self.planes

    @functools.cached_property
    def expansion(self) -> Expansion:
        if not len(self.rows):
            return EmptyExpansion(self.weights, self._segments)
        if isinstance(self.kernel, Kernel):
            return TiledExpansion(self.kernel, self.centres, self.weights, self._segments)
        if callable(self.kernel):
            return CalledExpansion(self.kernel, self.centres, self.weights, self._segments)
        return LookupExpansion(self.rows, self.weights, self._segments)

    @functools.cached_property
    def _tiled(self) -> TiledExpansion | None:
        return self.expansion if not self.is_linear and isinstance(self.expansion, TiledExpansion) else None

    @functools.cached_property
    def _screen(self) -> Screen | None:
        return None if self._tiled is None else Screen(self._tiled, self.intercepts)

    def _sums(self, X: Matrix, rows: Array, device: Device | None = None) -> Array:
        """``[row, score]``, without the intercepts. A linear model needs no kernel values, and so no GPU."""
        if self.is_linear:
            return self.linear_planes.times(X if len(rows) == X.shape[0] else X[rows])
        return self._by_score((self.expansion if device is None else self.expansion.on(device)).sums(X, rows))

    def _by_score(self, sums: Array) -> Array:
        return sums[:, 0] if len(self._segments) == 1 else pair_scores(sums)

    def _scores(self, X: Matrix, rows: Array, device: Device | None = None) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return require_finite(self._sums(X, rows, device) + self.intercepts)

    @functools.cached_property
    def _plain_seconds(self) -> float | None:
        """For one row in NumPy, or None if this model needs no tiles anyway."""
        needs_tiles = isinstance(self.kernel, Kernel) and not self.is_linear and len(self.rows)
        return reference_seconds(self.centres) if needs_tiles else None

    def _plain_scores(self, X: Matrix, device: Device | None) -> Array | None:
        """The scores from NumPy alone, if that spares a new process the tiles and is sure to give their labels."""
        seconds = self._plain_seconds
        if device is not None or seconds is None or not allowance.covers(seconds * X.shape[0]):
            return None
        assert isinstance(self.kernel, Kernel)
        with np.errstate(all="ignore"):
            sums, errors = map(self._by_score, plain_sums(self.kernel, X, self.centres, self.weights, self._segments))
            scores = sums + self.intercepts
            is_sure = np.isfinite(scores + errors).all() and not self.outputs.are_in_doubt(scores, errors)
        return scores if is_sure else None

    def _batches(self, X: Matrix) -> list[Array]:
        count = row_count(X)
        if count == 1:
            return [np.arange(1)]
        size = 1 + _LINEAR_BATCH_SCORES // len(self.intercepts) if self.is_linear else self.expansion.batch_size(X)
        return [np.arange(first, min(first + size, count)) for first in range(0, count, size)]

    def scores(self, X: Matrix, finish: Finish = np.asarray, device: Device | None = None) -> Array:
        """Return ``finish(scores[row, score])``, which is applied batch by batch to bound the memory."""
        plain = self._plain_scores(X, device)
        return self._in_batches(X, finish, device) if plain is None else finish(plain)

    def _in_batches(self, X: Matrix, finish: Finish, device: Device | None) -> Array:
        results = [finish(self._scores(X, rows, device)) for rows in self._batches(X)]
        return results[0] if len(results) == 1 else np.concatenate(results)

    def votes(self, X: Matrix, finish: Finish, device: Device | None = None) -> Array:
        """The same for a ``finish`` that only counts the scores' signs, so float32 serves for most rows."""
        if (plain := self._plain_scores(X, device)) is not None:
            return finish(plain)
        screen = self._screen
        if device is not None or screen is None or not screen.pays_for(X):
            return self._in_batches(X, finish, device)
        results = []
        for rows in self._batches(X):
            scores, doubts = screen.scores(X, rows)
            if doubts.any():
                scores[doubts] = self._scores(X, rows[doubts])
            results.append(finish(scores))
        return np.concatenate(results)

    def audit(self, X: Matrix) -> None:
        """Check a sample of the kernel values between ``X`` and the centres, and of their sums."""
        if self._tiled is not None:
            assert isinstance(self.kernel, Kernel)
            values_of = functools.partial(self._tiled.values, X)
            sums_of = functools.partial(self._sums, X)
            audit(self.kernel, X, self.centres, values_of, sums_of, self.weights_by_score().T)
