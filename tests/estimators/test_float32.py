"""float32 rows are used as they are, and give the model that the same numbers give in float64."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from sklearn.base import clone

import widemargin as wm
from tests.problems import noisy
from widemargin.backends.cpu.pairwise import Pairwise

FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
MODELS = [
    wm.SVC(),
    wm.SVC(kernel="linear"),
    wm.SVC(kernel=lambda A, B: (A @ B.T) ** 2),
    wm.SVR(kernel="cosine"),
    wm.OneClassSVM(),
    wm.KernelRidge(kernel="rbf"),
    wm.KernelLogisticRegression(),
    wm.KernelPerceptron(gamma=3),
]


def dense(X):
    return X.toarray() if sp.issparse(X) else X


def narrow(rows=90, offset=0.0):
    X, y = noisy(rows, classes=3)
    return (X + offset).astype(np.float32), y


@FORMS
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_the_model_is_that_of_the_same_numbers_in_float64(model, form):
    X, y = narrow()
    X, wide = form(X), form(X.astype(np.float64))
    ours, theirs = clone(model).fit(X, y), clone(model).fit(wide, y)
    assert ours._current_model().centres.dtype == np.float32
    assert ours.support_vectors_.dtype == np.float64
    for name in ("support_vectors_", "dual_coef_", "intercept_"):
        assert_array_equal(dense(getattr(ours, name)), dense(getattr(theirs, name)))
    assert_array_equal(ours._scores(X), theirs._scores(wide))
    assert wm.certify(ours, X, y) == wm.certify(theirs, wide, y) == wm.certify(ours, wide, y)


@FORMS
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_files_and_exports_lose_nothing(kernel, form, tmp_path):
    X, y = narrow(offset=1000.0 if kernel == "rbf" else 0.0)
    model = wm.SVR(kernel=kernel).fit(form(X), y)
    expected = model.predict(X)
    wm.save(model, tmp_path / "m")
    loaded = wm.load(tmp_path / "m")
    assert loaded._current_model().centres.dtype == np.float32
    assert_array_equal(loaded.predict(X), expected)
    wm.save_libsvm(model, tmp_path / "m")
    assert_allclose(wm.load_libsvm(tmp_path / "m").predict(X), expected, atol=1e-9)
    graph = ReferenceEvaluator(wm.to_onnx(model))
    assert_allclose(graph.run(None, {"X": X.astype(np.float64)})[0], expected, atol=1e-9)


def test_only_an_edit_to_the_support_vectors_widens_them():
    model = wm.SVR().fit(*narrow())
    held = model.support_vectors_
    model.intercept_ += 1
    assert model._current_model().centres.dtype == np.float32
    held[0, 0] += 1e-12
    assert model._current_model().centres[0, 0] == held[0, 0]


def test_many_centres_are_widened_a_panel_at_a_time(monkeypatch):
    monkeypatch.setattr(Pairwise, "panel_capacity", 512)
    X, y = narrow(2000)
    ours, theirs = (wm.SVC(C=0.1).fit(rows, y) for rows in (X, X.astype(np.float64)))
    assert len(ours.support_) > 512
    assert_array_equal(ours.decision_function(X), theirs.decision_function(X))
    assert "_packed" not in vars(ours._model.expansion)


def test_a_linear_kernel_predicts_with_no_float64_copy():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 10_000)).astype(np.float32), np.arange(300) % 3
    model = wm.SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    vars(model._model).pop("summed_planes", None)
    tracemalloc.start()
    scores = model.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    fitted = model._current_model()
    assert_allclose(scores, X @ (fitted.weights_by_score() @ model.support_vectors_).T + model.intercept_, atol=1e-12)
