"""Notices edits to the attributes from which a kernel machine was built, whether by assignment or in place."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.kernels import Kernel
from widemargin.models.machine import KernelMachine

_SMALL_ATTRIBUTES = ("dual_coef_", "intercept_", "n_support_", "planes_", "shift_", "support_")


def is_matrix(value: object) -> bool:
    return isinstance(value, np.ndarray) or sp.issparse(value)


def _contents(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if sp.issparse(value) and value.format == "csr":
        return value.shape, value.data.tobytes(), value.indices.tobytes(), value.indptr.tobytes()
    if isinstance(value, Kernel):
        return type(value), [(name, _contents(part)) for name, part in vars(value).items()]
    return value


def _are_equal(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.array_equal(left, right)
    return left is right or _contents(left) == _contents(right)


class Built(NamedTuple):
    machine: KernelMachine
    vectors: Any  # the support vectors, which no caller has seen
    contents: dict[str, object]

    @classmethod
    def of(cls, machine: KernelMachine, attributes: dict[str, Any]) -> Built:
        contents = {name: _contents(attributes.get(name)) for name in (*_SMALL_ATTRIBUTES, "kernel_")}
        return cls(machine, attributes["support_vectors_"], contents)

    def edited(self, attributes: dict[str, Any]) -> set[str]:
        names = {name for name, then in self.contents.items() if _contents(attributes.get(name)) != then}
        vectors = attributes["support_vectors_"]
        if vectors is not self.vectors and not _are_equal(vectors, self.vectors):
            names.add("support_vectors_")
        return names
