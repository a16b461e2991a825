"""What the estimators that take a kernel share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _num_samples, check_is_fitted, validate_data

from widemargin import kernels
from widemargin.backends.cluster.shards import Shards, connected, is_lazy
from widemargin.backends.gpu.device import Device
from widemargin.estimators.base import NON_NEGATIVE, Estimator, in_memory
from widemargin.estimators.edits import Built, is_matrix
from widemargin.estimators.integrity import NUMBERS, WHOLE, require, require_array
from widemargin.estimators.targets import row_weights
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.scale import scaled_gamma
from widemargin.gram.base import Gram
from widemargin.gram.binding import PRECOMPUTED, AnyKernel, bind
from widemargin.kernels.builtin import is_linear
from widemargin.models.audit import audit
from widemargin.models.expansion import Expansion
from widemargin.models.machine import KernelMachine
from widemargin.runtime.arrays import Array
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical
from widemargin.runtime.memory import require_room

NAMED_KERNELS: dict[str, Callable[[float, int, float], kernels.Kernel]] = {
    "linear": lambda gamma, degree, coef0: kernels.Linear(),
    "poly": lambda gamma, degree, coef0: kernels.Polynomial(degree, gamma, coef0),
    "rbf": lambda gamma, degree, coef0: kernels.RBF(gamma),
    "sigmoid": lambda gamma, degree, coef0: kernels.Sigmoid(gamma, coef0),
    "laplacian": lambda gamma, degree, coef0: kernels.Laplacian(gamma),
    "chi2": lambda gamma, degree, coef0: kernels.ChiSquared(gamma),
}
N_CENTERS: dict[str, list[Any]] = {
    "n_centers": [Interval(Integral, 1, None, closed="left"), None],
    "random_state": ["random_state"],
}
DEVICE: dict[str, list[Any]] = {"device": [str, None]}


class KernelEstimator(Estimator):
    _parameter_constraints = Estimator._parameter_constraints | {
        "kernel": [StrOptions({*NAMED_KERNELS, PRECOMPUTED}), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), NON_NEGATIVE],
        "coef0": [Interval(Real, None, None, closed="neither")],
    }
    kernel_: AnyKernel
    support_: Array
    dual_coef_: Any
    intercept_: Array
    planes_: Array | None
    _can_shard = False
    _device: Device | None = None  # only while fitting

    def _device_for(self, X: Any) -> Device | None:
        return Device.chosen(getattr(self, "device", "cpu"), X)

    @contextmanager
    def _placed(self, X: Any) -> Iterator[Any]:
        self._device = self._device_for(X)
        shardable = is_lazy(X) and self._can_shard and self.kernel != PRECOMPUTED
        with connected() if shardable else nullcontext() as cluster:
            if cluster and self._device:
                raise ValueError("A fit runs on a Dask cluster or on a GPU, not both. Pass device='cpu'.")
            yield Shards(cluster, X) if cluster else in_memory(X)
        del self._device

    def _sharded_data(self, X: Shards, y: Any) -> tuple[Shards, Any]:
        tags = self.__sklearn_tags__().target_tags
        if y is not None or tags.required:
            y = validate_data(self, y=y, multi_output=tags.multi_output)
            if len(y) != len(X):
                raise ValueError(f"X has {len(X):,} rows, but y has {len(y):,}.")
        self.n_features_in_ = X.shape[1]
        if X.columns is not None and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.asarray(X.columns, dtype=object)
        return X, y

    def _gram(self, X: Any, rows: Array, **options: Any) -> Gram:
        return bind(self.kernel_, X, rows, device=self._device, **options)

    def _training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        if isinstance(X, Shards):
            return self._sharded_data(X, y)
        if is_function(self.kernel) and not _is_numeric_table(X):  # such as strings, for a string kernel
            check_consistent_length(X, y)
            return X, None if y is None else column_or_1d(y, warn=True)
        if self.kernel == PRECOMPUTED and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X, y = super()._training_data(X, y)
        if self.kernel == PRECOMPUTED and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X, y

    def _query(self, X: Any) -> Any:
        if not hasattr(self, "n_features_in_"):
            check_is_fitted(self)
            return X
        X = super()._query(X)
        return X.toarray() if self.kernel_ == PRECOMPUTED and sp.issparse(X) else X

    def _can_compare(self, X: Any) -> bool:
        """Whether ``X`` holds features, here in memory, so that equal rows can be found."""
        return self.kernel != PRECOMPUTED and hasattr(self, "n_features_in_") and not isinstance(X, Shards)

    def _distinct(self, X: Any, targets: Array, weights: Array) -> Distinct:
        return Distinct.of(X if self._can_compare(X) else None, targets, weights)

    def _resolve_kernel(self, X: Any, distinct: Distinct) -> AnyKernel:
        if isinstance(self.kernel, kernels.Kernel):
            return clone(self.kernel)
        if callable(self.kernel) or self.kernel == PRECOMPUTED:
            return self.kernel
        return NAMED_KERNELS[self.kernel](self._gamma_for(X, distinct), self.degree, self.coef0)

    def _kernel_for(self, X: Any, sample_weight: Any) -> AnyKernel:
        """The kernel that a fit on these rows would use."""
        self._validate_params()
        X = canonical(check_array(X, **MATRIX_FORMAT))
        weights = row_weights(sample_weight, X.shape[0])
        return self._resolve_kernel(X, Distinct.of(X, np.zeros(len(weights)), weights))

    def _centres(self, rows: int) -> Array | None:
        """Which of the distinct rows are Nystrom centres, or None if the fit is exact."""
        count = getattr(self, "n_centers", None)
        if count is None or count >= rows:
            return None
        require_room(48.0 * count**2, f"A fit with n_centers={count:,}", "Use fewer centres.")
        return check_random_state(self.random_state).choice(rows, count, replace=False)

    def _gamma_for(self, X: Any, distinct: Distinct) -> float:
        if self.gamma == "scale" and self.kernel != "linear":
            return scaled_gamma(X, distinct.rows, distinct.weights)
        return float(self.gamma) if isinstance(self.gamma, Real) else 1 / X.shape[1]

    def _keep_support(self, X: Any, support: Array, weights: Array, intercepts: Array) -> None:
        """Set the attributes that define the model. ``weights`` has a row for each output."""
        self.support_, self.intercept_ = support.astype(np.int32), intercepts
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (_num_samples(X),)
        if self.kernel == PRECOMPUTED:
            self.support_vectors_ = np.empty((0, 0))
        elif hasattr(self, "n_features_in_"):
            self.support_vectors_ = X[support].astype(np.float64, copy=False)
        else:
            self.support_vectors_ = _safe_indexing(X, support)
        is_sparse = sp.issparse(self._vectors) and not is_function(self.kernel)
        self.dual_coef_ = type(self._vectors)(weights) if is_sparse else weights

    def _dense_dual_coef(self) -> Array:
        return self.dual_coef_.toarray() if sp.issparse(self.dual_coef_) else np.asarray(self.dual_coef_)

    def _coefficients_by_row(self, rows: int) -> Array:
        """``dual_coef_`` over all the training rows, as ``[row, output]``."""
        weights = self._dense_dual_coef()
        by_row = np.zeros((rows, len(weights)))
        by_row[self.support_] = weights.T
        return by_row

    def _segments(self) -> tuple[int, ...]:
        return ()

    @property
    def support_vectors_(self) -> Any:
        """The rows that ``dual_coef_`` weighs."""
        if "support_vectors_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute 'support_vectors_'")
        built = vars(self).get("_built")
        if built is not None and self._vectors is built.vectors and is_matrix(built.vectors):
            # The caller may edit them in place. Until then, predictions need not compare such a large array.
            self.__dict__["support_vectors_"] = built.vectors.copy()
        return self._vectors

    @support_vectors_.setter
    def support_vectors_(self, vectors: Any) -> None:
        self.__dict__["support_vectors_"] = vectors

    @property
    def _vectors(self) -> Any:
        """``support_vectors_``, for our own use, which is only to read."""
        return vars(self)["support_vectors_"]

    def _centres_of_machine(self) -> Any:
        return self.support_.copy() if self.kernel_ == PRECOMPUTED else self._vectors

    def _score_count(self) -> int:
        return 1

    def _check_attributes(self) -> None:
        super()._check_attributes()
        kernel, scores = self.kernel_, self._score_count()
        require(callable(kernel) or (isinstance(kernel, str) and kernel == PRECOMPUTED), self, "kernel_ is no kernel")
        require_array(self, "support_", WHOLE, (None,))
        require_array(self, "intercept_", NUMBERS, (scores,))
        count, shape = len(self.support_), self.shape_fit_
        require(
            isinstance(shape, tuple) and shape and all(isinstance(n, Integral) for n in shape), self, "bad shape_fit_"
        )
        require(self.support_.min(initial=0) >= 0, self, "support_ has a negative row number")
        self._check_dual_coef(count, scores)
        if isinstance(kernel, kernels.Kernel):
            kernel.traced()
            require_array(self, "support_vectors_", NUMBERS, (count, self.n_features_in_), may_be_sparse=True)
        elif kernel == PRECOMPUTED:
            require(self.support_.max(initial=0) < self.n_features_in_, self, "support_ is past the training rows")
        if vars(self).get("planes_") is not None:
            require_array(self, "planes_", NUMBERS, (scores, self.n_features_in_))
        if hasattr(self, "shift_"):
            require_array(self, "shift_", NUMBERS, (None,))
            require(len(self.shift_) <= self.n_features_in_, self, "shift_ is longer than the rows")

    def _check_dual_coef(self, count: int, scores: int) -> None:
        require_array(self, "dual_coef_", NUMBERS, (scores, count), may_be_sparse=True)

    def _build_machine(self) -> KernelMachine:
        kernel = copy.deepcopy(self.kernel_) if isinstance(self.kernel_, kernels.Kernel) else self.kernel_
        centres = self._centres_of_machine()
        if isinstance(kernel, kernels.Kernel):
            centres = canonical(centres) if sp.issparse(centres) else np.ascontiguousarray(centres)
            centres = centres.astype(np.float64, copy=False)
        weights = np.array(self._dense_dual_coef(), np.float64).T
        machine = KernelMachine(Expansion(kernel, centres, weights, self._segments()), np.array(self.intercept_, float))
        if vars(self).get("planes_") is not None:
            machine.planes = np.array(self.planes_, np.float64)
        sums = machine.weights_by_score().sum(axis=1) if hasattr(self, "shift_") else np.inf
        if np.abs(sums).max() < 1e-9 * np.abs(weights).max(initial=0):
            machine.origin = np.pad(self.shift_, (0, self.n_features_in_ - len(self.shift_)))
        return machine

    def _restore(self) -> None:
        self._built = Built.of(self._build_machine(), self.__dict__)

    def _adopt_edits(self) -> None:
        self._machine  # noqa: B018
        self._check_attributes()

    @property
    def _machine(self) -> KernelMachine:
        """The model that the public attributes describe now."""
        edited = self._built.edited(self.__dict__)
        if edited:
            self._check_attributes()
            if edited & {"dual_coef_", "support_vectors_"} and "planes_" not in edited and hasattr(self, "planes_"):
                self.planes_ = None  # they were a more exact sum of what has changed
            shown = self._vectors
            self.support_vectors_ = copy.copy(shown) if not sp.issparse(shown) else shown.copy()
            self._restore()
            self.support_vectors_ = shown
        return self._built.machine

    def _fresh_machine(self, X: Any) -> KernelMachine:
        """For a certificate: a machine that shares no kernel values with any other, and whose own are checked."""
        self._adopt_edits()
        machine = self._build_machine()
        machine.audit(X)
        return machine

    def _audited_gram(self, X: Any, rows: Array, weights: Array) -> Gram:
        """The same for a Gram, whose product with ``weights`` is checked too."""
        gram = self._gram(X, rows)
        if isinstance(self.kernel_, kernels.Kernel):
            own, everyone = X[rows], np.arange(len(rows))
            audit(
                self.kernel_,
                own,
                own,
                lambda sample: gram.block(sample, everyone),
                lambda sample: gram.times(weights)[sample],
                weights,
            )
        return gram

    def _scores(self, X: Any, finish: Callable[[Array], Array], *, signs_only: bool = False) -> Array:
        model, X = self._of_width(check_array(X, **MATRIX_FORMAT)) if hasattr(self, "any_width_") else (self, X)
        device, X = self._device_for(X), model._query(X)
        with self._threads():
            machine = model._machine.on(device)
            return (machine.signs if signs_only else machine.scores)(X, finish)

    def _was_fitted_on(self, X: Any) -> bool:
        """Whether the support vectors are still rows ``support_`` of ``X``."""
        if self.support_.max(initial=-1) >= _num_samples(X):
            return False
        if self.kernel_ == PRECOMPUTED or not (hasattr(self, "n_features_in_") and len(self.support_)):
            return True
        if X.shape[1:] != self._vectors.shape[1:]:
            return False
        return not abs(X[self.support_] - self._vectors).sum()

    def _certifiable(self, X: Any) -> Any:
        X = self._query(X)
        if _num_samples(X) != self.shape_fit_[0] or not self._was_fitted_on(X):
            raise ValueError("certify needs the rows that the model was fitted on, in the same order.")
        return X

    @property
    def coef_(self) -> Any:
        """The weight vector of each score, for the linear kernel only."""
        check_is_fitted(self)
        if not is_linear(self.kernel_):
            raise AttributeError("coef_ is only available when using a linear kernel")
        coefficients = self._machine.coefficients.copy()
        (coefficients.data if sp.issparse(coefficients) else coefficients).flags.writeable = False
        return type(self._vectors)(coefficients) if sp.issparse(coefficients) else coefficients

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == PRECOMPUTED
        tags.input_tags.sparse = self.kernel != PRECOMPUTED
        return tags


def is_function(kernel: Any) -> bool:
    return callable(kernel) and not isinstance(kernel, kernels.Kernel)


def _is_numeric_table(X: Any) -> bool:
    try:
        table = X if sp.issparse(X) else np.asarray(X)
    except ValueError:  # rows of unequal length
        return False
    return bool(table.ndim == 2 and table.dtype.kind in "biuf")
