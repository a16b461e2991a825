"""What the estimators that take a kernel share."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import validate_data

from widemargin import kernels
from widemargin.backends.cluster.shards import Shards, connected, is_lazy
from widemargin.backends.gpu.device import Device
from widemargin.estimators import rules
from widemargin.estimators.base import Attributes, Estimator, in_memory
from widemargin.estimators.targets import row_weights
from widemargin.estimators.views import View, counts, float_rows, floats
from widemargin.fitting.distinct import Distinct
from widemargin.fitting.rows import ClusterFeatures, Features, KernelValues, TrainingRows
from widemargin.gram.binding import PRECOMPUTED, AnyKernel
from widemargin.models.kernel_model import Finish, KernelModel, Meaning
from widemargin.models.outputs import Outputs, Values
from widemargin.models.planes import Planes
from widemargin.runtime.arrays import Array, Matrix, UserData, frozen
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical, in_float64, row_count

if TYPE_CHECKING:
    from sklearn.utils import Tags

NAMED_KERNELS: dict[str, Callable[[float, int, float], kernels.Kernel]] = {
    "linear": lambda gamma, degree, coef0: kernels.Linear(),
    "cosine": lambda gamma, degree, coef0: kernels.Cosine(),
    "poly": lambda gamma, degree, coef0: kernels.Polynomial(degree, gamma, coef0),
    "rbf": lambda gamma, degree, coef0: kernels.RBF(gamma),
    "sigmoid": lambda gamma, degree, coef0: kernels.Sigmoid(gamma, coef0),
    "laplacian": lambda gamma, degree, coef0: kernels.Laplacian(gamma),
    "chi2": lambda gamma, degree, coef0: kernels.ChiSquared(gamma),
}


class Placed(NamedTuple):
    """A user's training rows, or their shards on a cluster, and the GPU that is to work on them."""

    X: UserData
    device: Device | None


def _planes(model: KernelModel[Outputs]) -> Array:
    if model.planes is None:
        raise AttributeError("planes_ is only kept where dual_coef_ cannot give coef_ exactly")
    return model.planes.dense()


def _shift(model: KernelModel[Outputs]) -> Array:
    if model.origin is None:
        raise AttributeError("shift_ is only kept for the linear kernel on features far from zero")
    return model.origin.dense()[0]


class KernelEstimator(Estimator[KernelModel[Meaning]]):
    kernel: str | kernels.Kernel | Callable[..., UserData]
    degree: float
    gamma: float | str | None
    coef0: float
    _rules = {
        **Estimator._rules,
        "kernel": rules.one_of([*NAMED_KERNELS, PRECOMPUTED]) | rules.CALLABLE,
        "degree": rules.whole_from(0),
        "gamma": rules.one_of(["scale", "auto"]) | rules.NON_NEGATIVE,
        "coef0": rules.FINITE,
        "device": rules.DEVICE,
    }
    _can_shard = False
    _model_type = KernelModel

    kernel_ = View[KernelModel[Outputs], AnyKernel](lambda model: model.kernel)
    support_ = View[KernelModel[Outputs], Array](lambda model: model.rows.astype(np.int32))
    support_vectors_ = View[KernelModel[Outputs], Matrix](lambda model: model.centres, in_float64)
    dual_coef_ = View[KernelModel[Outputs], Matrix](lambda model: model.weights.T)
    intercept_ = View[KernelModel[Outputs], Array](lambda model: model.intercepts)
    shape_fit_ = View[KernelModel[Outputs], tuple[int, ...]](lambda model: model.training_shape)
    planes_ = View(_planes)
    shift_ = View(_shift)

    @property
    def coef_(self) -> Matrix:
        """The weight vector of each score, for the linear kernel only. It is read-only."""
        model = self._current_model()
        if not model.is_linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if sp.issparse(model.centres) and (model.planes is None or not isinstance(model.outputs, Values)):
            weights = type(model.centres)(model.linear_planes.sparse(), copy=True)
            weights.data.flags.writeable = False
            return weights
        return frozen(model.linear_planes.dense().copy())

    # ---- From attributes to a model

    @abstractmethod
    def _outputs_from(self, attributes: Attributes) -> Meaning: ...

    def _by_centre(self, dual_coefficients: Array) -> Array:
        return dual_coefficients.T

    def _model_from(self, attributes: Attributes, edited: Set[str]) -> KernelModel[Meaning]:
        kernel = attributes["kernel_"]
        centres = attributes["support_vectors_"]
        if isinstance(kernel, kernels.Kernel):
            kernel = copy.deepcopy(kernel)
            centres = float_rows(centres, keep_float32=True)
        elif isinstance(centres, np.ndarray) or sp.issparse(centres):
            centres = centres.copy()
        # The planes were a more exact sum of the dual coefficients and support vectors that were fitted.
        are_planes_stale = "planes_" not in edited and not edited.isdisjoint(
            {"dual_coef_", "support_vectors_", "kernel_"}
        )
        planes = None if are_planes_stale else attributes.get("planes_")
        shift = attributes.get("shift_")
        return KernelModel(
            self._outputs_from(attributes),
            kernel,
            centres,
            np.ascontiguousarray(self._by_centre(floats(attributes["dual_coef_"]))),
            floats(attributes["intercept_"]),
            counts(attributes["support_"]),
            tuple(attributes["shape_fit_"]),
            None if planes is None else Planes.of(floats(planes)),
            None if shift is None else Planes.of(floats(shift)[None]),
        )

    # ---- Training rows

    def _device_for(self, X: UserData) -> Device | None:
        return Device.chosen(vars(self).get("device", "cpu"), X)  # the perceptron has no such parameter

    @contextmanager
    def _placed(self, X: UserData) -> Iterator[Placed]:
        device = self._device_for(X)
        is_sharded = is_lazy(X) and self._can_shard and self.kernel != PRECOMPUTED
        with connected() if is_sharded else nullcontext() as cluster:
            if cluster and device:
                raise ValueError("A fit runs on a Dask cluster or on a GPU, not both. Pass device='cpu'.")
            yield Placed(Shards(cluster, X) if cluster else in_memory(X), device)

    def _training_rows(self, placed: Placed, y: UserData) -> tuple[TrainingRows, UserData]:
        X, device = placed
        if isinstance(X, Shards):
            return ClusterFeatures(X), self._sharded_targets(X, y)
        if is_function(self.kernel) and not _is_numeric_table(X):  # such as strings, for a string kernel
            check_consistent_length(X, y)
            return TrainingRows(X, device), None if y is None else column_or_1d(y, warn=True)
        if self.kernel == PRECOMPUTED and sp.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        X, y = self._training_data(X, y)
        if self.kernel != PRECOMPUTED:
            return Features(X, device), y
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return KernelValues(X, device), y

    def _sharded_targets(self, X: Shards, y: UserData) -> UserData:
        tags = self.__sklearn_tags__().target_tags
        if y is not None or tags.required:
            y = validate_data(self, y=y, multi_output=tags.multi_output)
            if len(y) != len(X):
                raise ValueError(f"X has {len(X):,} rows, but y has {len(y):,}.")
        self.n_features_in_ = X.shape[1]
        if X.columns is not None and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.asarray(X.columns, dtype=object)
        return y

    def _warm_model(self, previous: Self | None, rows: TrainingRows) -> KernelModel[Meaning] | None:
        """The previous model, if its support vectors are still in place."""
        model = None if previous is None else previous._current_model()
        return model if model is not None and model.has_centres_in(rows.X) else None

    # ---- The kernel

    def _chosen_kernel(self, rows: TrainingRows, distinct: Distinct) -> AnyKernel:
        if isinstance(self.kernel, kernels.Kernel):
            kernel = clone(self.kernel)
            return kernel if kernel.follows_its_formula else kernel.__call__
        if callable(self.kernel):
            return self.kernel
        if self.kernel == PRECOMPUTED:
            return PRECOMPUTED
        return NAMED_KERNELS[self.kernel](self._chosen_gamma(rows, distinct), int(self.degree), self.coef0)

    def _chosen_gamma(self, rows: TrainingRows, distinct: Distinct) -> float:
        if self.gamma == "scale" and self.kernel not in ("linear", "cosine"):
            return rows.scaled_gamma(distinct)
        return float(self.gamma) if isinstance(self.gamma, Real) else 1 / rows.shape[1]

    def _kernel_for(self, X: UserData, sample_weight: UserData) -> AnyKernel:
        """The kernel that a fit on these rows would use."""
        self._validate_params()
        rows = Features(canonical(check_array(X, **MATRIX_FORMAT)))
        return self._chosen_kernel(rows, rows.distinct(np.zeros(len(rows)), row_weights(sample_weight, len(rows))))

    # ---- New rows

    def _query(self, X: UserData, model: KernelModel[Meaning]) -> Matrix:
        if model.width is None:
            return X
        X = super()._query(X, model)
        return X.toarray() if model.kernel == PRECOMPUTED and sp.issparse(X) else X

    def _ready(self, X: UserData) -> tuple[KernelModel[Meaning], Matrix]:
        """The model, and valid rows for it."""
        estimator = self
        if "any_width_" in vars(self):
            estimator, X = self._of_width(check_array(X, **MATRIX_FORMAT))
        model = estimator._current_model()
        return model, estimator._query(X, model)

    def _scores(self, X: UserData, finish: Finish = np.asarray, *, signs_only: bool = False) -> Array:
        device = self._device_for(X)
        model, X = self._ready(X)
        with self._threads():
            return (model.votes if signs_only else model.scores)(X, finish, device)

    def _audited(self, X: UserData) -> tuple[KernelModel[Meaning], Matrix]:
        """For a certificate: a model that shares no kernel values with any other, and whose own are checked."""
        model, X = self._ready(X)
        fresh = replace(model)
        fresh.audit(X)
        return fresh, X

    def _with_its_training_rows(self, X: UserData) -> tuple[KernelModel[Meaning], TrainingRows]:
        model, X = self._audited(X)
        if row_count(X) != model.training_shape[0] or not model.has_centres_in(X):
            raise ValueError("certify needs the rows that the model was fitted on, in the same order.")
        if model.width is None:
            return model, TrainingRows(X)
        return model, KernelValues(X) if model.kernel == PRECOMPUTED else Features(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == PRECOMPUTED
        tags.input_tags.sparse = self.kernel != PRECOMPUTED
        return tags


def is_function(kernel: object) -> bool:
    return callable(kernel) and not (isinstance(kernel, kernels.Kernel) and kernel.follows_its_formula)


def _is_numeric_table(X: UserData) -> bool:
    try:
        table = X if sp.issparse(X) else np.asarray(X)
    except ValueError:  # rows of unequal length
        return False
    return bool(table.ndim == 2 and table.dtype.kind in "biuf")
