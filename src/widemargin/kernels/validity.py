"""A test, on a sample, of whether a function can be a kernel."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.utils import check_array

from widemargin.runtime.arrays import FLOAT32, FLOAT64, Array, UserData
from widemargin.runtime.matrices import row_count

MOST_ROWS = 5000  # the eigenvalue takes cubic time, which is already seconds at this size
# What rounding may have done to an entry, as a share of the largest. A float64 value is given many more roundings,
# since it may have come from a distance that cancels.
_ROUNDING = {FLOAT32: 1e-6, FLOAT64: 1e-11}
_ASYMMETRY_ROUNDINGS = 10  # an entry and its mirror image may be summed in different orders, and the worst pair counts


@dataclass(frozen=True)
class KernelCheck:
    """The result of `check_kernel`. A sample can refute validity, but cannot prove it.

    Each parameter is also an attribute. As a truth value, the result is ``is_valid``.

    Parameters
    ----------
    is_valid : bool
        The matrix is symmetric and has no negative eigenvalue, beyond rounding.
    is_symmetric : bool
        The matrix equals its transpose, but for rounding.
    min_eigenvalue : float
        The smallest eigenvalue of the matrix's symmetric part.
    witness : ndarray of shape (n_samples,), or None if valid
        A unit vector ``v`` with ``v @ K @ v < 0`` or, if the only fault is asymmetry, ``K @ v != K.T @ v``.

    Examples
    --------
    >>> from widemargin.kernels import check_kernel
    >>> result = check_kernel([[1.0, 2.0], [2.0, 1.0]])
    >>> result.is_valid, result.is_symmetric, round(result.min_eigenvalue, 6)
    (False, True, -1.0)
    """

    is_valid: bool
    is_symmetric: bool
    min_eigenvalue: float
    witness: Array | None = field(repr=False)

    def __bool__(self) -> bool:
        return self.is_valid


def check_kernel(kernel: UserData, X: UserData = None) -> KernelCheck:
    """Check that a kernel's matrix on a sample is symmetric and positive semi-definite.

    Parameters
    ----------
    kernel : Kernel, callable or array-like of shape (n_samples, n_samples)
        A kernel, a function ``k(X, Z)`` that returns a matrix, or a matrix of kernel values.
    X : {array-like, sparse matrix} of shape (n_samples, n_features), default=None
        At most 5,000 rows on which to evaluate a kernel or a function. A matrix needs none.

    Returns
    -------
    result : KernelCheck
        True if no fault was found. Otherwise it holds a vector that shows the fault.

    Examples
    --------
    >>> from widemargin.kernels import RBF, Sigmoid, check_kernel
    >>> X = [[1.0], [2.0], [3.0]]
    >>> check_kernel(RBF(), X).is_valid
    True
    >>> check_kernel(Sigmoid(), X).is_valid
    False
    """
    if callable(kernel) and X is None:
        raise ValueError("check_kernel needs rows X on which to evaluate the kernel.")
    rows = row_count(X if callable(kernel) else kernel)
    if rows > MOST_ROWS:
        raise ValueError(f"check_kernel takes at most {MOST_ROWS:,} rows, not {rows:,}. Pass a sample.")
    values = kernel(X, X) if callable(kernel) else kernel
    values = values.toarray() if sp.issparse(values) else values
    matrix = check_array(values, dtype=[np.float64, np.float32], input_name="the kernel matrix")
    if matrix.shape != (rows, rows):
        raise ValueError(f"A kernel matrix must be square, here {rows} x {rows}, but its shape is {matrix.shape}.")
    rounding = float(np.abs(matrix).max()) * _ROUNDING[matrix.dtype]
    matrix = matrix.astype(np.float64)
    asymmetry = np.abs(matrix - matrix.T).max(axis=0)
    is_symmetric = bool(asymmetry.max() <= _ASYMMETRY_ROUNDINGS * rounding)
    (smallest,), vectors = scipy.linalg.eigh((matrix + matrix.T) / 2, subset_by_index=(0, 0))
    if smallest < -rounding * np.sqrt(rows):
        witness = vectors[:, 0]
    elif not is_symmetric:
        witness = np.zeros(rows)
        witness[asymmetry.argmax()] = 1.0
    else:
        witness = None
    return KernelCheck(witness is None, is_symmetric, float(smallest), witness)
