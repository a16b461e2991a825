"""The kinds of training rows that a kernel machine takes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from widemargin.backends.cpu.layout import dense_if_small
from widemargin.backends.gpu.device import Device
from widemargin.fitting import plan
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.scale import scaled_gamma, scaled_gamma_on_cluster
from widemargin.gram.base import Gram
from widemargin.gram.binding import AnyKernel, bind, bind_on_cluster
from widemargin.gram.offsets import shifted
from widemargin.kernels.base import Kernel
from widemargin.kernels.builtin import is_linear
from widemargin.models.planes import without_empty_columns
from widemargin.runtime.arrays import Array, Matrix
from widemargin.runtime.matrices import row_count, take_rows


@dataclass(frozen=True)
class TrainingRows:
    """Any objects that a kernel function can compare, such as strings."""

    X: Matrix
    device: Device | None = None

    def __len__(self) -> int:
        return row_count(self.X)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    def distinct(self, targets: Array, weights: Array) -> Distinct:
        return Distinct.shuffled(weights)

    def scaled_gamma(self, distinct: Distinct) -> float:
        raise NotImplementedError  # only features have a scale

    def gram(self, kernel: AnyKernel, chosen: Array, *, rough_first: bool = False, budget: int = 0) -> Gram:
        return bind(kernel, self.X, chosen, rough_first=rough_first, device=self.device)

    def centres(self, rows: Array) -> Matrix:
        """What a model keeps of these rows."""
        return take_rows(self.X, rows)

    def plain_features(self, kernel: AnyKernel) -> Matrix | None:
        """The rows, if the kernel is linear and a solver may use them in its place."""
        return None

    def without_empty_columns(self) -> tuple[Self, Array | None]:
        return self, None

    def shifted(self, offsets: Array) -> Self:
        return replace(self, X=shifted(self.X, offsets))


class _Table(TrainingRows):
    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.X.shape))

    def centres(self, rows: Array) -> Matrix:
        return self.X[rows]


class KernelValues(_Table):
    """A precomputed kernel's square matrix."""

    def centres(self, rows: Array) -> Matrix:
        return np.empty((0, 0))


class Features(_Table):
    """A dense or sparse matrix in this process."""

    @functools.cached_property
    def _handiest(self) -> Matrix:
        return dense_if_small(self.X)

    def gram(self, kernel: AnyKernel, chosen: Array, *, rough_first: bool = False, budget: int = 0) -> Gram:
        X = self._handiest if isinstance(kernel, Kernel) else self.X  # a function gets the form that the user gave
        return bind(kernel, X, chosen, rough_first=rough_first, device=self.device)

    def distinct(self, targets: Array, weights: Array) -> Distinct:
        return Distinct.merged(self._handiest, targets, weights)

    def scaled_gamma(self, distinct: Distinct) -> float:
        return scaled_gamma(self._handiest, distinct.rows, distinct.weights)

    def plain_features(self, kernel: AnyKernel) -> Matrix | None:
        return self.X if is_linear(kernel) and self.device is None else None

    def without_empty_columns(self) -> tuple[Self, Array | None]:
        X, columns = without_empty_columns(self.X)
        return replace(self, X=X), columns


class ClusterFeatures(_Table):
    """``X`` is the `Shards` of a matrix on a cluster."""

    def scaled_gamma(self, distinct: Distinct) -> float:
        return scaled_gamma_on_cluster(self.X, distinct.rows, distinct.weights)

    def gram(self, kernel: AnyKernel, chosen: Array, *, rough_first: bool = False, budget: int = 0) -> Gram:
        return bind_on_cluster(kernel, self.X, chosen, plan.fetched_rows(budget), rough_first=rough_first)


KernelChoice: TypeAlias = Callable[[TrainingRows, Distinct], AnyKernel]  # gamma="scale" depends on the weighted rows
