"""What every estimator shares: its one model, a fit that is all or nothing, and its warnings."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import math
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Set
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.backends.cluster.shards import is_lazy
from widemargin.backends.gpu.device import is_on_device, to_host
from widemargin.estimators import rules
from widemargin.estimators.plain_input import plain_rows, plain_targets
from widemargin.estimators.views import Shown, View, release_if_unheld
from widemargin.fitting.fit import Fit
from widemargin.models.checks import is_count, require
from widemargin.models.outputs import Outputs
from widemargin.models.report import Certificate, FitReport
from widemargin.runtime import threads
from widemargin.runtime.arrays import Array, Matrix, UserData
from widemargin.runtime.control import Control, Options, running
from widemargin.runtime.limits import Limits
from widemargin.runtime.matrices import MATRIX_FORMAT, canonical, with_width
from widemargin.runtime.memory import budget_bytes

if TYPE_CHECKING:
    from sklearn.utils import Tags


class Fitted(Protocol):
    @property
    def width(self) -> int | None: ...
    @property
    def outputs(self) -> Outputs: ...
    def widened(self, width: int) -> Self: ...


Model = TypeVar("Model", bound=Fitted)
Attributes = Mapping[str, UserData]  # fitted ones by name, which a caller or a file may have set to anything

_DEFAULT_MEBIBYTES = 200  # of kernel values, for the estimators that have no cache_size

_CAUSES = {
    "max_iter": "Solver terminated early (max_iter={model.max_iter}).  Consider pre-processing your data with "
    "StandardScaler or MinMaxScaler. Or raise max_iter, or remove the limit with -1.{best}",
    "max_time": "Solver terminated early (max_time={model.max_time}). Raise max_time.{best}",
    "precision_limit": "Solver reached the limit of float64 precision before tol={model.tol}. Scale the features, "
    "for example with StandardScaler, regularise more, lower gamma or degree, or raise tol.{best}",
    "degenerate": "The classes overlap too much for this nu to leave any margin. Raise nu, or change the kernel.",
    "not_separated": "The perceptron did not separate the classes in max_iter={model.max_iter} passes, and they may "
    "not be separable with this kernel. Use average=True or a soft-margin SVC, or raise max_iter.",
}


class Estimator(BaseEstimator, ABC, Generic[Model]):
    """Parameters and validation around one immutable model, of which most fitted attributes are `View`s."""

    tol: float
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    verbose: int
    _rules: ClassVar[rules.Rules] = {
        "tol": rules.POSITIVE,
        "max_iter": rules.whole_from(-1),
        "max_time": rules.NON_NEGATIVE | rules.NONE,
        "n_jobs": rules.WHOLE | rules.NONE,
        "verbose": rules.whole_from(0) | rules.BOOLEAN,
        "warm_start": rules.BOOLEAN,
    }

    _model_type: ClassVar[type]
    _model: Model  # use `_current_model`, unless edits have just been adopted
    # The fitted attributes that are no part of the model are its *notes*.
    n_features_in_: int
    feature_names_in_: Array
    fit_report_: FitReport

    # ---- Parameters

    def _keep(self, arguments: Mapping[str, object]) -> None:
        """Store a constructor's arguments, given as its ``locals()``."""
        vars(self).update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    def _validate_params(self) -> None:
        rules.check_parameters(self, self._rules)

    def get_params(self, deep: bool = True) -> dict[str, UserData]:
        """Return the parameters by name.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of a kernel object, as ``kernel__name``.
        """
        parameters = {name: getattr(self, name) for name in _parameter_names(type(self))}
        is_nested = deep and any(hasattr(value, "get_params") for value in parameters.values())
        return super().get_params(deep) if is_nested else parameters

    def _options(self) -> Options:
        return Options(self.tol)

    def _budget(self) -> int:
        return budget_bytes(_DEFAULT_MEBIBYTES)

    def _threads(self) -> AbstractContextManager[None]:
        return threads.using(self.n_jobs)

    # ---- Fitting

    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Fit the model. If this fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's loss: an integer equals repeating the row, and zero equals removing it.
        """
        is_warm = vars(self).get("warm_start") and self.__sklearn_is_fitted__()
        self._fit_quietly(X, y, sample_weight, previous=self if is_warm else None)
        self._warn_unless_converged()
        return self

    def _fit_quietly(
        self, X: UserData, y: UserData, sample_weight: UserData = None, *, previous: Self | None = None
    ) -> None:
        def learn(draft: Self, control: Control) -> Fit[Model]:
            with draft._placed(X) as placed:
                return draft._fit(placed, in_memory(y), in_memory(sample_weight), control, previous)

        self._update(learn, afresh=True)

    def _placed(self, X: UserData) -> AbstractContextManager[UserData]:
        """The training rows, where this estimator can work on them."""
        return nullcontext(in_memory(X))

    def _update(self, learn: Callable[[Self, Control], Fit[Model]], *, afresh: bool) -> None:
        """Let ``learn`` write its notes on a draft, which replaces this estimator's state only once it is whole."""
        started = time.perf_counter()
        self._validate_params()
        draft = object.__new__(type(self))
        stale = {"_model", *views_of(type(self)), *(_note_names(type(self)) if afresh else ())}
        vars(draft).update({name: value for name, value in vars(self).items() if name not in stale})
        limits = Limits.starting_now(self.max_time, self.max_iter if self.max_iter >= 0 else math.inf, self._budget())
        with running(
            type(self).__name__, self._options(), limits, n_jobs=self.n_jobs, verbose=bool(self.verbose)
        ) as control:
            found = learn(draft, control)
        draft._model = found.model
        draft.fit_report_ = dataclasses.replace(found.report, seconds=time.perf_counter() - started)
        self.__dict__ = draft.__dict__

    @abstractmethod
    def _fit(
        self, X: UserData, y: UserData, sample_weight: UserData, control: Control, previous: Self | None
    ) -> Fit[Model]: ...

    def _warn_unless_converged(self) -> None:
        report = self.fit_report_
        if report.status == "converged":
            return
        violation = f"{report.kkt_violation:.3g}" if report.is_known else "unknown: certify can compute it"
        best = f" The model is the best so far, and its kkt_violation is {violation}."
        warnings.warn(_CAUSES[report.status].format(model=self, best=best), ConvergenceWarning, stacklevel=3)

    @abstractmethod
    def _certify(self, X: UserData, y: UserData, sample_weight: UserData) -> Certificate: ...

    # ---- The model and its views

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @abstractmethod
    def _outputs_from(self, attributes: Attributes) -> Outputs:
        """What the scores of a model with these fitted attributes mean."""

    @abstractmethod
    def _model_from(self, attributes: Attributes, edited: Set[str]) -> Model:
        """The model that these fitted attributes describe."""

    def _current_model(self) -> Model:
        """The model, with any edits to the fitted attributes."""
        state = vars(self)
        if "_model" not in state:
            check_is_fitted(self)
        lent = views_of(type(self)).keys() & state.keys()
        if lent:
            self._follow_edits(lent)
            for name in lent:
                release_if_unheld(state, name)
        return self._model

    def _follow_edits(self, lent: Set[str]) -> None:
        state = vars(self)
        views = views_of(type(self))
        copies = {name: value for name, value in list(state.items()) if name in lent}
        has_model = "_model" in state
        edits = {
            name: value for name, value in copies.items() if not (has_model and views[name].shows(self._model, value))
        }
        if edits:
            self._adopt(edits)
            for name in copies.keys() - edits.keys():  # such as planes_, after an edit to dual_coef_
                if not views[name].shows(self._model, copies[name]):
                    del state[name]

    def __getstate__(self) -> dict[str, object]:
        """A copy that was lent and not edited would only double the pickle."""
        state = dict(super().__getstate__())
        for name, view in views_of(type(self)).items():
            if name in state and "_model" in state and view.shows(self._model, state[name]):
                del state[name]
        return state

    def _attributes(self) -> Attributes:
        return Shown(views_of(type(self)), self._model) if "_model" in vars(self) else {}

    def _adopt(self, edits: Attributes) -> None:
        try:
            self._model = self._model_from({**self._attributes(), **edits}, edits.keys())
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(f"The internal representation of {type(self).__name__} was altered: {error}.") from error

    def _notes(self) -> Attributes:
        views = views_of(type(self))
        return {name: value for name, value in vars(self).items() if is_fitted_name(name) and name not in views}

    def _restore(self, model: Model, notes: Attributes) -> None:
        """Take a model and notes from a file, which may say anything."""
        self._validate_params()
        require(all(is_fitted_name(name) and not hasattr(type(self), name) for name in notes), "a note's name is taken")
        vars(self).update(notes)
        self._model = model
        is_alike = type(model) is self._model_type and type(self._outputs_from(self._attributes())) is type(
            model.outputs
        )
        require(is_alike, f"its model is not that of a {type(self).__name__}")
        self._check_notes()

    def _check_notes(self) -> None:
        notes = self._notes()
        width = self._model.width
        stated = notes.get("n_features_in_", width)
        require(stated == width and (width is None or is_count(stated)), "n_features_in_ is not the model's")
        if "feature_names_in_" in notes:
            names = self.feature_names_in_
            require(isinstance(names, np.ndarray) and names.shape == (width,), "the features' names are miscounted")
            require(all(isinstance(name, str) for name in names), "a feature's name is no text")
        require("fit_report_" not in notes or isinstance(self.fit_report_, FitReport), "fit_report_ is no report")

    @abstractmethod
    def _scores(self, X: UserData) -> Array:
        """``[row, score]``"""

    def _of_width(self, X: Matrix) -> tuple[Self, Matrix]:
        """For LIBSVM data, whose width is only its last feature: an estimator and CSR rows that agree in width."""
        if X.shape[1] <= self.n_features_in_:
            return self, with_width(X, self.n_features_in_)
        model = self._current_model()
        wider = copy.copy(self)
        for name in views_of(type(self)):
            vars(wider).pop(name, None)
        wider._model = model.widened(X.shape[1])
        wider.n_features_in_ = X.shape[1]
        return wider, with_width(X, X.shape[1])

    # ---- Validation of data

    def _training_data(self, X: UserData, y: UserData) -> tuple[Matrix, UserData]:
        targets = plain_targets(y)
        needs_no_targets = y is None and not self.__sklearn_tags__().target_tags.required
        plain = plain_rows(X) if needs_no_targets or targets is not None else None
        if plain is not None and (targets is None or len(targets) == plain.X.shape[0]):
            self.n_features_in_ = plain.X.shape[1]
            vars(self).pop("feature_names_in_", None)
            if plain.names is not None:
                self.feature_names_in_ = np.array(plain.names, object)
            return plain.X, targets
        tags = self.__sklearn_tags__().target_tags
        if needs_no_targets:
            return canonical(validate_data(self, X, **MATRIX_FORMAT)), None
        X, y = validate_data(self, X, y, multi_output=tags.multi_output, **MATRIX_FORMAT)
        return canonical(X), y

    def _query(self, X: UserData, model: Model) -> Matrix:
        plain = plain_rows(X)
        if plain is not None and plain.X.shape[1] == model.width:
            names = vars(self).get("feature_names_in_")
            if plain.names == (None if names is None else list(names)):
                return plain.X
        X = canonical(validate_data(self, in_memory(X), reset=False, **MATRIX_FORMAT))
        if X.shape[1] != model.width:  # n_features_in_ was edited, or never set
            raise ValueError(f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {model.width}.")
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@functools.cache  # reading the signature anew is a tenth of a small fit
def _parameter_names(kind: type) -> list[str]:
    parameters = inspect.signature(kind).parameters.values()
    return sorted(parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD)


@functools.cache
def _note_names(kind: type) -> set[str]:
    """Those that we declare. What a subclass sets before our ``fit`` is its own affair."""
    ours = [parent for parent in kind.__mro__ if str(parent.__module__).startswith("widemargin.")]
    return {name for parent in ours for name in inspect.get_annotations(parent) if is_fitted_name(name)}


@functools.cache
def views_of(kind: type) -> dict[str, View[UserData, UserData]]:
    return dict(inspect.getmembers_static(kind, lambda member: isinstance(member, View)))


def in_memory(values: UserData) -> UserData:
    """Compute a Dask collection, copy an array from a GPU, and leave all else as it is."""
    if is_lazy(values):
        return values.compute()
    return to_host(values) if is_on_device(values) else values


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
