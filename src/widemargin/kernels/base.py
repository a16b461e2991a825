"""What a kernel is, and how kernels combine."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from numbers import Integral, Real

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from widemargin.backends.cpu.pairwise import Pairwise, require_finite
from widemargin.backends.formula import Formula, Pair, Term
from widemargin.kernels.features import FeatureMap, Features
from widemargin.runtime import threads
from widemargin.runtime.arrays import FLOAT64, Array, UserData
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical
from widemargin.runtime.memory import require_room


def number(value: object, name: str, *, least: float = -math.inf) -> float:
    """Return a kernel's parameter, or say what is wrong with it."""
    if not (isinstance(value, Real) and math.isfinite(value) and float(value) >= least):
        bound = f" of at least {least:g}" if least > -math.inf else ""
        raise ValueError(f"A kernel's {name} must be a finite number{bound}, not {value!r}.")
    return float(value)


def whole_number(value: object, name: str) -> int:
    """The same for a degree or an exponent."""
    if not (isinstance(value, Integral) and int(value) >= 0):
        raise ValueError(f"A kernel's {name} must be a whole number of at least 0, not {value!r}.")
    return int(value)


class Kernel(BaseEstimator, ABC):
    """A similarity between rows. A new kernel needs only its parameters and a `formula`.

    Kernels combine with ``+``, ``*``, whole powers and positive constants. ``k(X)`` and ``k(X, Z)`` give
    the matrix of values. As in a scikit-learn estimator, ``__init__`` stores each parameter under its own name,
    so that a search can tune it.

    Examples
    --------
    >>> from widemargin.kernels import Kernel, Linear
    >>> class Cauchy(Kernel):
    ...     def __init__(self, scale=1.0):
    ...         self.scale = scale
    ...
    ...     def formula(self, pair):
    ...         return 1 / (1 + pair.squared_distance / self.scale)
    >>> Cauchy()([[0.0], [2.0]])
    array([[1. , 0.2],
           [0.2, 1. ]])
    >>> (Cauchy() + 2 * Linear())([[1.0]], [[3.0]])
    array([[6.2]])
    """

    __array_ufunc__ = None  # makes NumPy scalars defer to the operators below

    @abstractmethod
    def formula(self, pair: Pair) -> Term | float:
        """The kernel's value for one pair of rows ``x`` and ``z``.

        It is traced once for all pairs, so it cannot compare or branch on their values.

        Parameters
        ----------
        pair : Pair
            Has four sums over the features: ``dot``, ``squared_distance``, ``manhattan`` and ``chi_squared``.
            It also has ``cosine``, which is ``dot`` over the two rows' lengths, or 0 if either is 0.
            They allow ``+``, ``-``, ``*``, ``/``, whole powers, ``.exp()``, ``.tanh()`` and ``.sqrt()``.

        Returns
        -------
        value : Term or float
            The result of that arithmetic.

        Examples
        --------
        >>> from widemargin.kernels import Kernel
        >>> class Exponential(Kernel):
        ...     def formula(self, pair):
        ...         return (-pair.squared_distance.sqrt()).exp()
        >>> Exponential()([[0.0, 0.0]], [[0.6, 0.8]]).round(4)
        array([[0.3679]])
        """

    @property
    def follows_its_formula(self) -> bool:
        """False if a subclass has a ``__call__`` of its own. It is then used only as a function."""
        return type(self).__call__ is Kernel.__call__

    def traced(self) -> Formula:
        """Return the formula as data, which is what the back ends compile.

        Returns
        -------
        formula : Formula
            Its ``shape`` is the expression, and its ``numbers`` are the constants in it.

        Examples
        --------
        >>> from widemargin.kernels import RBF
        >>> formula = RBF(gamma=0.5).traced()
        >>> formula.primitives, formula.numbers
        (('squared_distance',), (-0.5,))
        """
        return Formula.of(self.formula(Pair()))

    def __call__(self, X: UserData, Z: UserData = None) -> Array:
        """Return the values between the rows of ``X`` and those of ``Z``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            One row for each row of the result.
        Z : {array-like, sparse matrix} of shape (n_others, n_features), default=None
            One row for each column of the result. None means ``X``.

        Returns
        -------
        values : ndarray of shape (n_samples, n_others)
            The kernel matrix, in float64.

        Examples
        --------
        >>> from widemargin.kernels import Linear
        >>> Linear()([[1, 2], [3, 4]], [[1, 1]])
        array([[3.],
               [7.]])
        """
        X = canonical(check_array(X, input_name="X", **MATRIX_FORMAT))
        Z = X if Z is None else canonical(check_array(Z, input_name="Z", **MATRIX_FORMAT))
        if X.shape[1] != Z.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but Z has {Z.shape[1]}.")
        needed = 2.0 * FLOAT64.itemsize * X.shape[0] * Z.shape[0]  # with the padded block that it is copied from
        require_room(needed, "This kernel matrix", "Ask for it in blocks of rows.")
        rows = np.arange(X.shape[0])
        columns = np.arange(Z.shape[0])
        with threads.using(None):
            pairwise = Pairwise(self.traced(), Z, columns)
            stream = pairwise.rows(FLOAT64) if X is Z else pairwise.foreign_rows(X, rows, FLOAT64)
            panel, _ = pairwise.panel(columns, FLOAT64)
            values = pairwise.store(stream, rows, panel)
        return require_finite(np.ascontiguousarray(values[:, : len(columns)]))

    def feature_map(self, X: UserData = None) -> Features | FeatureMap:
        """Return ``phi`` such that ``phi @ phi.T`` is ``self(X)``, or the map that gives it.

        Only a polynomial in ``x.z`` with no negative coefficient has such a map. Others raise ``ValueError``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features), default=None
            The rows to map. With None, the map itself is returned.

        Returns
        -------
        phi : ndarray of shape (n_samples, n_monomials), or FeatureMap
            An array whose columns are named in ``feature_names`` or, without ``X``, a scikit-learn transformer.

        Examples
        --------
        >>> from widemargin.kernels import Polynomial
        >>> phi = Polynomial(degree=2).feature_map([[2.0, 3.0]])
        >>> phi.feature_names
        ['x0^2', 'x1^2', 'sqrt(2) x0 x1']
        >>> phi.round(3).tolist()
        [[4.0, 9.0, 8.485]]
        """
        return FeatureMap(self) if X is None else FeatureMap(self).named_features(X)

    def __add__(self, other: Kernel | float) -> Kernel:
        return Sum(self, _operand(other))

    def __radd__(self, other: float) -> Kernel:
        return self if other == 0 else Sum(_operand(other), self)  # the built-in sum starts from 0

    def __mul__(self, other: Kernel | float) -> Kernel:
        return Product(self, _operand(other))

    def __rmul__(self, other: float) -> Kernel:
        return Product(_operand(other), self)

    def __pow__(self, exponent: int) -> Kernel:
        return Power(self, whole_number(exponent, "exponent"))


def _formula_of(part: Kernel, pair: Pair) -> Term | float:
    if not part.follows_its_formula:
        raise ValueError(f"{type(part).__name__} has its own __call__, so it cannot be combined with other kernels.")
    return part.formula(pair)


def _operand(other: object) -> Kernel:
    if isinstance(other, Kernel):
        return other
    if not isinstance(other, Real):
        raise TypeError(f"A kernel combines with another kernel or a positive number, not with {other!r}.")
    if not 0 < float(other) < math.inf:
        raise ValueError(f"Only a positive constant keeps a kernel valid, and {other!r} is not one.")
    return Constant(float(other))


class Constant(Kernel):
    """The same value for every pair of rows. A number that is combined with a kernel becomes one.

    Parameters
    ----------
    value : float, default=1.0
        The value, which is at least 0.

    Examples
    --------
    >>> from widemargin.kernels import Constant
    >>> Constant(2.0)([[1.0]], [[5.0], [7.0]])
    array([[2., 2.]])
    """

    def __init__(self, value: float = 1.0) -> None:
        self.value = value

    def formula(self, pair: Pair) -> Term | float:
        return number(self.value, "constant", least=0)


class _Combination(Kernel):
    def __init__(self, left: Kernel, right: Kernel) -> None:
        self.left = left
        self.right = right


class Sum(_Combination):
    """The sum of two kernels, which ``left + right`` builds.

    Parameters
    ----------
    left : Kernel
        The first term.
    right : Kernel
        The second term.

    Examples
    --------
    >>> from widemargin.kernels import Linear
    >>> kernel = Linear() + 1
    >>> kernel
    Sum(left=Linear(), right=Constant())
    >>> kernel([[2.0]], [[3.0]])
    array([[7.]])
    """

    def formula(self, pair: Pair) -> Term | float:
        return _formula_of(self.left, pair) + _formula_of(self.right, pair)


class Product(_Combination):
    """The product of two kernels, which ``left * right`` builds.

    Parameters
    ----------
    left : Kernel
        The first factor.
    right : Kernel
        The second factor.

    Examples
    --------
    >>> from widemargin.kernels import Linear
    >>> kernel = 2 * Linear()
    >>> kernel
    Product(left=Constant(value=2.0), right=Linear())
    >>> kernel([[2.0]], [[3.0]])
    array([[12.]])
    """

    def formula(self, pair: Pair) -> Term | float:
        return _formula_of(self.left, pair) * _formula_of(self.right, pair)


class Power(Kernel):
    """A whole power of a kernel, which ``base ** exponent`` builds.

    Parameters
    ----------
    base : Kernel
        The kernel whose values are raised.
    exponent : int
        The power, which is at least 0.

    Examples
    --------
    >>> from widemargin.kernels import Linear
    >>> kernel = Linear() ** 2
    >>> kernel
    Power(base=Linear(), exponent=2)
    >>> kernel([[2.0]], [[3.0]])
    array([[36.]])
    """

    def __init__(self, base: Kernel, exponent: int) -> None:
        self.base = base
        self.exponent = exponent

    def formula(self, pair: Pair) -> Term | float:
        return _formula_of(self.base, pair) ** whole_number(self.exponent, "exponent")
