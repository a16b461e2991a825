"""Small fits that between them reach all the compiled code. To cover a new route, add a case that takes it."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier

import widemargin
from widemargin.estimators.base import Estimator
from widemargin.estimators.kernel_based import NAMED_KERNELS
from widemargin.runtime.arrays import Array, Matrix

_SMALL = 150  # rows: one float64 block
_MEDIUM = 1700  # float32 values, and predictions through the float32 screen
_LARGE = 3300  # rounds, a store, and conjugate gradients
_HUGE = 12_000  # pilots, and symmetric products

# An example has reached its code long before it converges.
_FEW_PASSES = {"max_iter": 2}
_FEW_STEPS = {"max_iter": 3000}
_STEPS_TO_PIVOT = {"max_iter": 500_000}


class Form(NamedTuple):
    """A kind of rows. No value is negative, which suits every kernel."""

    columns: int
    density: float = 1.0
    is_sparse: bool = False
    dtype: str = "float64"
    index_dtype: str = "int32"
    spike: float = 0.0  # added to one column in half of the rows: a large one rules out expanded distances


_DENSE = Form(8)
_HALF_EMPTY = Form(64, density=0.5)  # such as images
_HALF_EMPTY_CSR = _HALF_EMPTY._replace(is_sparse=True)
_WIDE = Form(256)
_VERY_WIDE = Form(1100)  # its sums are carried from band to band
_TEXT = Form(6000, density=0.005, is_sparse=True)
_USUAL_FORMS = [
    form._replace(dtype=dtype)
    for form in (_DENSE, _HALF_EMPTY, _HALF_EMPTY_CSR, _WIDE, _TEXT)
    for dtype in ("float64", "float32")
]
_UNSCALED_FORMS = [_DENSE._replace(spike=1e6), _TEXT._replace(spike=1e6, density=0.0005)]


class Example(NamedTuple):
    model: str
    parameters: dict[str, Any]
    form: Form = _DENSE
    rows: int = _SMALL
    classes: int = 2

    def run(self, *, certify: bool) -> None:
        model = getattr(widemargin, self.model)(**self.parameters)
        X, y = _data(self.form, self.rows)
        if is_classifier(model):
            y = y.argsort().argsort() * self.classes // len(y)
        if self.parameters.get("kernel") == "precomputed":
            X = X @ X.T
        model.fit(X, y)
        methods = ("predict", "decision_function", "predict_proba") if certify else ("predict",)
        for method in methods:
            if hasattr(model, method):
                getattr(model, method)(X)
        if certify:
            model.predict(X[:1])
            widemargin.certify(model, X, y)


@functools.lru_cache(maxsize=4)
def _data(form: Form, rows: int) -> tuple[Matrix, Array]:
    random = np.random.default_rng(0)
    if form.density == 1:
        X: Matrix = random.random((rows, form.columns))
    else:
        entries = int(rows * form.columns * form.density)
        columns = (form.columns * random.random(entries) ** 3).astype(np.int32)  # some are common, and most are rare
        places = random.integers(rows, size=entries, dtype=np.int32), columns
        X = sp.csr_array((random.random(entries), places), shape=(rows, form.columns))
        if not form.is_sparse:
            X = X.toarray()
    y = X @ random.normal(size=form.columns)
    if form.spike:
        X = X + sp.csr_array(np.outer(np.arange(rows) % 2, [form.spike])) @ sp.eye_array(1, form.columns)
    X = X.astype(form.dtype)
    if form.is_sparse:
        X.indices = X.indices.astype(form.index_dtype)
        X.indptr = X.indptr.astype(form.index_dtype)
    return X, (y - y.mean()) / y.std() + random.normal(scale=0.2, size=rows)


def small(model: str) -> list[Example]:
    """What a program that has begun with this model most likely needs next, in that order."""
    examples = [
        Example("SVC", {}, classes=3),
        Example("SVC", {}, _HALF_EMPTY, _MEDIUM, classes=10),
        Example("KernelRidge", {"kernel": "rbf"}),
        Example("SVC", {"probability": True}, classes=3),
        Example("SVC", {"kernel": "poly"}, _HALF_EMPTY, _MEDIUM, classes=10),
        Example("SVC", {}, _HALF_EMPTY_CSR, _MEDIUM, classes=10),
        Example("LogisticRegression", {}, classes=3),
        Example("LinearSVC", {}, classes=3),
        Example("SVC", {"probability": True}, _HALF_EMPTY, _MEDIUM, classes=10),
        Example("SVC", {"kernel": "linear", "C": 0.01}, _HALF_EMPTY, _MEDIUM, classes=10),
    ]
    return sorted(examples, key=lambda example: example.model != model)


def large() -> list[Example]:
    """What it may need after that."""
    return [
        Example("SVC", {}, rows=_HUGE),
        Example("SVR", {}, _WIDE, _LARGE),
        Example("SVC", {}, _WIDE, _MEDIUM, classes=10),
        Example("LogisticRegression", {}, _TEXT, _MEDIUM),
        Example("LinearSVC", {}, _TEXT, _MEDIUM),
        Example("SVC", {}, _TEXT, _LARGE),
    ]


def _kernel_examples() -> Iterator[Example]:
    """Each kernel has its own code for each form of rows and each use of its values."""
    kernels: list[dict[str, Any]] = [{"kernel": name} for name in NAMED_KERNELS]
    kernels.append({"kernel": "poly", "degree": 2})
    cases = list(itertools.product(_USUAL_FORMS, kernels))
    cases += itertools.product(_UNSCALED_FORMS, [{"kernel": name, "gamma": 0.1} for name in ("rbf", "laplacian")])
    cases += [(_VERY_WIDE, {"kernel": name}) for name in ("rbf", "linear", "cosine")]
    for form, kernel in cases:
        limited = kernel | _FEW_STEPS
        yield Example("SVC", limited, form, classes=3)
        yield Example("SVC", limited | {"probability": True}, form, _MEDIUM, classes=10)
        yield Example("SVC", limited | {"cache_size": 4}, form, _LARGE)
        if form.dtype == "float64":  # float32 rows share the rest of the code
            yield Example("SVC", limited, form, _LARGE)
            rows = _LARGE if form.columns >= _WIDE.columns or form.spike else _HUGE
            yield Example("KernelRidge", kernel | _FEW_PASSES, form, rows if kernel["kernel"] != "sigmoid" else _MEDIUM)
            if kernel["kernel"] != "sigmoid":  # it needs a positive definite kernel
                yield Example("KernelLogisticRegression", kernel | _FEW_PASSES, form, _LARGE)


def _estimator_examples() -> Iterator[Example]:
    names = [name for name in widemargin.__all__ if _is_estimator(getattr(widemargin, name))]
    for form, name in itertools.product(_USUAL_FORMS, names):
        model = getattr(widemargin, name)()
        parameters: dict[str, Any] = {"kernel": "rbf"} if "kernel" in model.get_params() else {}
        if name in ("KernelLogisticRegression", "KernelPerceptron"):
            parameters |= _FEW_PASSES
        for rows, classes in itertools.product((_SMALL, _LARGE), (2, 3) if is_classifier(model) else (2,)):
            is_slow = name == "KernelRidgeCV" and rows == _LARGE  # it has one route, of cubic cost
            if not is_slow:
                yield Example(name, parameters, form, rows, classes)


def _is_estimator(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Estimator)


def _option_examples() -> Iterator[Example]:
    options: list[tuple[str, dict[str, Any]]] = [
        ("LinearSVC", {"loss": "hinge"}),
        ("LinearSVC", {"penalty": "l1"}),
        ("LinearSVC", {"multi_class": "crammer_singer"}),
        ("LinearSVR", {"loss": "squared_epsilon_insensitive"}),
        ("LogisticRegression", {"l1_ratio": 1.0}),
        ("KernelRidge", {"kernel": "rbf", "n_centers": 50}),
        ("KernelLogisticRegression", {"n_centers": 50}),
        ("KernelPerceptron", {"kernel": "linear", "average": True}),
    ]
    for form, (name, parameters), rows in itertools.product(_USUAL_FORMS, options, (_SMALL, _MEDIUM)):
        yield Example(name, parameters | _FEW_PASSES, form, rows, classes=2 if rows == _SMALL else 3)
    for dtype, name in itertools.product(("float64", "float32"), ("SVC", "LinearSVC", "LogisticRegression")):
        yield Example(name, {}, _TEXT._replace(dtype=dtype, index_dtype="int64"), _LARGE)
    for form in (_DENSE, _DENSE._replace(dtype="float32")):
        yield Example("SVC", {}, form, _HUGE)
        yield Example("NuSVC", {}, form, _HUGE)
        yield Example("SVC", {"cache_size": 16}, form._replace(columns=_WIDE.columns), _LARGE)  # a narrow store
        for rows in (_SMALL, _LARGE):
            yield Example("SVC", {"C": 1e4, "kernel": "poly", "coef0": 1} | _STEPS_TO_PIVOT, form, rows)
            yield Example("SVC", {"kernel": "precomputed"}, form, rows)
            yield Example("SVC", {"kernel": "precomputed", "probability": True}, form, rows, classes=5)
            yield Example("SVR", {"kernel": "linear"}, form, rows)


class Search(NamedTuple):
    """A search shares distances among its candidates, which no single fit does."""

    form: Form
    rows: int

    def run(self, *, certify: bool) -> None:
        X, y = _data(self.form, self.rows)
        widemargin.GridSearchCV(widemargin.SVC(), {"C": [1, 2], "gamma": [0.1, 0.2, 0.3]}, cv=2).fit(X, y > 0)


def everything() -> list[Example | Search]:
    searches = [Search(form, rows) for form in _USUAL_FORMS for rows in (_SMALL, _LARGE)]
    return [*small("SVC"), *large(), *_kernel_examples(), *_estimator_examples(), *_option_examples(), *searches]
