"""A test, on a sample, of whether a function can be a kernel."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.validation import _num_samples

from widemargin.runtime.arrays import Array

MOST_ROWS = 5000


@dataclass(frozen=True)
class KernelCheck:
    """The result of `check_kernel`. A sample can refute validity, but cannot prove it.

    Attributes
    ----------
    is_valid : bool
        The matrix is symmetric and has no negative eigenvalue, beyond rounding.
    is_symmetric : bool
    min_eigenvalue : float
        The smallest eigenvalue of the matrix's symmetric part.
    witness : ndarray of shape (n_samples,), or None if valid
        A unit vector ``v`` with ``v @ K @ v < 0`` or, if the only fault is asymmetry, ``K @ v != K.T @ v``.
    """

    is_valid: bool
    is_symmetric: bool
    min_eigenvalue: float
    witness: Array | None = field(repr=False)

    def __bool__(self) -> bool:
        return self.is_valid


def check_kernel(kernel: Any, X: Any = None) -> KernelCheck:
    """Check a kernel or a function ``k(X, Z)`` on the rows ``X``, or check a matrix of kernel values."""
    if callable(kernel) and X is None:
        raise ValueError("check_kernel needs rows X on which to evaluate the kernel.")
    rows = _num_samples(X if callable(kernel) else kernel)
    if rows > MOST_ROWS:
        raise ValueError(f"check_kernel takes at most {MOST_ROWS:,} rows, not {rows:,}. Pass a sample.")
    values = kernel(X, X) if callable(kernel) else kernel
    values = values.toarray() if sp.issparse(values) else values
    matrix = check_array(values, dtype=[np.float64, np.float32], input_name="the kernel matrix")
    if matrix.shape != (rows, rows):
        raise ValueError(f"A kernel matrix must be square, here {rows} x {rows}, but its shape is {matrix.shape}.")
    rounding = float(np.abs(matrix).max()) * (1e-6 if matrix.dtype == np.float32 else 1e-11)
    matrix = matrix.astype(np.float64)
    asymmetry = np.abs(matrix - matrix.T).max(axis=0)
    is_symmetric = bool(asymmetry.max() <= 10 * rounding)
    (smallest,), vectors = scipy.linalg.eigh((matrix + matrix.T) / 2, subset_by_index=(0, 0))
    if smallest < -rounding * np.sqrt(rows):
        witness = vectors[:, 0]
    else:
        witness = None if is_symmetric else np.eye(1, rows, asymmetry.argmax())[0]
    return KernelCheck(witness is None, is_symmetric, float(smallest), witness)
