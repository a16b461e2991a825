"""What every estimator shares: a fit that is all or nothing, its limits, and its warnings."""

from __future__ import annotations

import copy
import dataclasses
import functools
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.backends.cluster.shards import is_lazy
from widemargin.backends.gpu.device import is_on_device, to_host
from widemargin.estimators.integrity import require, require_array
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime import threads
from widemargin.runtime.control import Control, Options, running
from widemargin.runtime.limits import Limits
from widemargin.runtime.matrices import MATRIX_FORMAT, MOST_FEATURES, canonical, with_width
from widemargin.runtime.memory import budget_bytes

POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")

_BEST = " The model is the best so far, and its kkt_violation is {report.kkt_violation:.3g}."
_CAUSES = {
    "max_iter": "Solver terminated early (max_iter={model.max_iter}).  Consider pre-processing your data with "
    "StandardScaler or MinMaxScaler. Or raise max_iter, or remove the limit with -1." + _BEST,
    "max_time": "Solver terminated early (max_time={model.max_time}). Raise max_time." + _BEST,
    "precision_limit": "Solver reached the limit of float64 precision before tol={model.tol}. Scale the features, "
    "for example with StandardScaler, regularise more, lower gamma or degree, or raise tol." + _BEST,
    "degenerate": "The classes overlap too much for this nu to leave any margin. Raise nu, or change the kernel.",
    "not_separated": "The perceptron did not separate the classes in max_iter={model.max_iter} passes, and they may "
    "not be separable with this kernel. Use average=True or a soft-margin SVC, or raise max_iter.",
}


class Estimator(BaseEstimator, ABC):
    """A subclass's ``_fit`` sets public attributes, and its ``_restore`` builds all else from them alone."""

    _parameter_constraints: dict[str, list[Any]] = {
        "tol": [POSITIVE],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "max_time": [NON_NEGATIVE, None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
    }
    fit_report_: FitReport

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, given as its ``locals()``."""
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's loss: an integer equals repeating the row, and zero equals removing it.
        """
        previous = self if getattr(self, "warm_start", False) and hasattr(self, "fit_report_") else None
        self._fit_quietly(X, y, sample_weight, previous=previous)
        self._warn_unless_converged()
        return self

    def _fit_quietly(self, X: Any, y: Any, sample_weight: Any = None, *, previous: Any = None) -> None:
        def learn(draft: Estimator, control: Control) -> FitReport:
            with draft._placed(X) as rows:
                return draft._fit(rows, in_memory(y), in_memory(sample_weight), control, previous)

        self._update(learn, afresh=True)

    def _placed(self, X: Any) -> AbstractContextManager[Any]:
        """The training rows, where this estimator can work on them."""
        return nullcontext(in_memory(X))

    def _warn_unless_converged(self) -> None:
        report = self.fit_report_
        if report.status != "converged":
            warnings.warn(_CAUSES[report.status].format(model=self, report=report), ConvergenceWarning, stacklevel=3)

    def _update(self, learn: Callable[[Any, Control], FitReport], *, afresh: bool) -> Self:
        """Let ``learn`` work on a copy, which replaces this estimator's state only once it is whole."""
        started = time.perf_counter()
        self._validate_params()
        draft = object.__new__(type(self))
        draft.__dict__.update({name: v for name, v in vars(self).items() if not (afresh and is_fitted_name(name))})
        draft.__dict__.pop("_built", None)
        options = Options(getattr(self, "tol", 0.0), getattr(self, "shrinking", True))
        budget = budget_bytes(getattr(self, "cache_size", 200))
        limits = Limits.starting_now(self.max_time, self.max_iter if self.max_iter >= 0 else np.inf, budget)
        name, verbose = type(self).__name__, bool(self.verbose)
        with running(name, options, limits, n_jobs=self.n_jobs, verbose=verbose) as control:
            report = learn(draft, control)
            draft._restore()
        draft.fit_report_ = dataclasses.replace(report, seconds=time.perf_counter() - started)
        self.__dict__ = draft.__dict__
        return self

    @abstractmethod
    def _fit(self, X: Any, y: Any, sample_weight: Any, control: Control, previous: Any) -> FitReport: ...

    def _restore(self) -> None:
        pass

    def _check_attributes(self) -> None:
        """Raise unless the fitted attributes make a model. They may have come from a file, or been edited."""
        width = getattr(self, "n_features_in_", 1)
        require(isinstance(width, Integral) and 0 < int(width) <= MOST_FEATURES, self, "n_features_in_ is no count")
        if hasattr(self, "feature_names_in_"):
            require_array(self, "feature_names_in_", "OU", (width,))
            require(all(isinstance(name, str) for name in self.feature_names_in_), self, "a feature's name is no text")
        if hasattr(self, "fit_report_"):
            require(isinstance(self.fit_report_, FitReport), self, "fit_report_ is no report")

    def _adopt_edits(self) -> None:
        """Make any edit to a fitted attribute take effect, or raise."""
        self._check_attributes()

    @abstractmethod
    def _certify(self, X: Any, y: Any, sample_weight: Any) -> Certificate: ...

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()  # reading the signature anew is a tenth of a small fit

    def _threads(self) -> AbstractContextManager[None]:
        return threads.using(self.n_jobs)

    def _training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        if (
            _is_plain(X)
            and type(y) is np.ndarray
            and y.shape == X.shape[:1]
            and y.dtype.kind in "biuf"
            and np.isfinite(y).all()
        ):
            self.n_features_in_ = X.shape[1]
            return X, y
        if y is None and not self.__sklearn_tags__().target_tags.required:
            return canonical(validate_data(self, X, **MATRIX_FORMAT)), None
        multi_output = self.__sklearn_tags__().target_tags.multi_output
        X, y = validate_data(self, X, y, multi_output=multi_output, **MATRIX_FORMAT)
        return canonical(X), y

    def _of_width(self, X: Any) -> tuple[Any, Any]:
        """For LIBSVM data, whose width is only its last feature: a model and CSR rows that agree in width."""
        width = max(X.shape[1], self.n_features_in_)
        return self._widened(width) if width > self.n_features_in_ else self, with_width(X, width)

    def _widened(self, width: int) -> Self:
        """A copy for which the new features were always zero. They still count in a distance, as in LIBSVM."""
        self._adopt_edits()
        wider = copy.copy(self)
        wider.n_features_in_ = width
        for name in {"support_vectors_", "planes_", "coef_"} & vars(self).keys():
            if (matrix := vars(self)[name]) is not None:
                padded = with_width(np.atleast_2d(matrix) if isinstance(matrix, np.ndarray) else matrix, width)
                setattr(wider, name, padded if name != "planes_" else padded.toarray())
        wider._restore()
        return wider

    def _query(self, X: Any) -> Any:
        if _is_plain(X) and X.shape[1] == vars(self).get("n_features_in_") and not hasattr(self, "feature_names_in_"):
            return X
        check_is_fitted(self)
        return canonical(validate_data(self, in_memory(X), reset=False, **MATRIX_FORMAT))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def in_memory(values: Any) -> Any:
    """Compute a Dask collection, copy an array from a GPU, and leave all else as it is."""
    return values.compute() if is_lazy(values) else to_host(values) if is_on_device(values) else values


def _is_plain(X: Any) -> bool:
    """Whether ``X`` is small and valid as it is. scikit-learn's checks cost more than a small fit does."""
    if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.flags.c_contiguous):
        return False
    return 0 < X.size < 1 << 16 and bool(np.isfinite(X).all())


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
