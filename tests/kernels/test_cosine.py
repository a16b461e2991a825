import dask.array
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator
from sklearn.metrics.pairwise import cosine_similarity

import widemargin as wm
from tests.problems import cosine, counts, noisy, rbf
from widemargin.cli import main
from widemargin.gram.binding import bind
from widemargin.kernels import RBF, Cosine

FORMS = pytest.mark.parametrize("form", [np.asarray, sp.csr_array])


def uneven(rows, decades, classes=2):
    """Rows of very different lengths, a few of them zero."""
    X, y = noisy(rows, 6, classes)
    X *= 10.0 ** np.random.default_rng(1).uniform(-decades, decades, (rows, 1))
    X[::50] = 0
    return X, y


@FORMS
def test_the_values_are_scikit_learns(form):
    X = form(uneven(120, 9)[0])
    assert_allclose(Cosine()(X), cosine_similarity(X), atol=1e-14)


@pytest.mark.parametrize("X", [uneven(60, 7)[0], 1e7 * counts(140, 3000, 20)], ids=["dense", "merged"])
def test_it_combines_with_a_distance_that_must_be_taken_directly(X):
    dense = X.toarray() if sp.issparse(X) else X
    assert_allclose((Cosine() ** 2 + RBF(1))(X), cosine(dense, dense) ** 2 + rbf(dense, dense, 1), atol=1e-13)


def test_the_float32_bound_holds_in_a_combination():
    X, everyone, weights = uneven(600, 1)[0], np.arange(600), np.resize([1.0, -1.0], 600)
    gram = bind((1 + Cosine()) ** 3 * RBF(0.01), X, everyone).rough()
    values, bound, _ = gram.product(everyone, everyone, weights)
    assert gram.dtype == np.float32
    assert (abs(values - ((1 + cosine(X, X)) ** 3 * rbf(X, X, 0.01)) @ weights) <= bound).all()
    assert np.median(bound) < 0.1


def test_the_float32_bound_is_tight_whatever_the_lengths():
    X, everyone, weights = uneven(600, 9)[0], np.arange(600), np.resize([1.0, -1.0], 600)
    gram = bind(Cosine(), X, everyone).rough()
    values, bound, _ = gram.product(everyone, everyone, weights)
    assert gram.dtype == np.float32
    assert (abs(values - cosine(X, X) @ weights) <= bound).all()
    assert bound.max() < 60 * 2.0**-24 * 600


@FORMS
@pytest.mark.parametrize("scale", [1e-100, 1e-42, 1e-21, 1e21, 1e100])
def test_rows_beyond_float32_get_the_labels_of_their_directions(form, scale):
    X, y = noisy(3000, 6, classes=3)
    scaled = form(X * np.resize([1, scale], (3000, 1)))
    model = wm.SVC(kernel="cosine").fit(X, y)
    assert_array_equal(model.predict(scaled), model.predict(X))
    assert wm.certify(model.fit(scaled, y), scaled, y).kkt_violation <= 1e-3


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e160])
def test_a_row_beyond_float64_is_an_error_and_not_a_zero(scale):
    with pytest.raises(ValueError, match="not finite"):
        Cosine()([[scale, scale]], [[1.0, 2.0]])


@FORMS
def test_a_model_is_the_linear_one_on_unit_rows_and_survives_export(form, tmp_path):
    X, y = uneven(120, 4, classes=3)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True).clip(min=1e-30)
    model = wm.SVR(kernel="cosine", tol=1e-8).fit(form(X), y)
    expected = model.predict(X)
    assert_allclose(expected, wm.SVR(kernel="linear", tol=1e-8).fit(unit, y).predict(unit), atol=1e-5)
    wm.save(model, tmp_path / "m")
    assert_array_equal(wm.load(tmp_path / "m").predict(X), expected)
    assert_allclose(ReferenceEvaluator(wm.to_onnx(model)).run(None, {"X": X})[0], expected, atol=1e-12)
    with pytest.raises(ValueError, match="cannot hold the kernel"):
        wm.save_libsvm(model, tmp_path / "m")


@pytest.mark.xdist_group("cluster")
def test_a_cluster_fits_it(client):
    X, y = uneven(3000, 4)
    X = X.astype(np.float32)
    model = wm.SVC(kernel="cosine", cache_size=1).fit(dask.array.from_array(X, chunks=(700, 6)), y)
    assert "cluster" in model.fit_report_.plan
    assert wm.certify(model, X, y).kkt_violation <= 1e-3


def test_the_command_tunes_it(tmp_path):
    X, y = noisy(60)
    pd.DataFrame(X, columns=list("abcd")).assign(kind=y).to_csv(tmp_path / "a.csv", index=False)
    options = ["--target", "kind", "--kernel", "cosine", "--tune", "-o", f"{tmp_path}/m"]
    main(["train", f"{tmp_path}/a.csv", *options], standalone_mode=False)
    assert type(wm.load(tmp_path / "m").estimator.kernel_) is Cosine


def test_onnx_runtime_gives_a_row_of_zeros_its_intercept():
    X, y = uneven(200, 2)
    X[5] = 0
    model = wm.SVR(kernel="cosine").fit(X, y)
    (found,) = onnxruntime.InferenceSession(wm.to_onnx(model).SerializeToString()).run(None, {"X": X})
    assert_allclose(found, model.predict(X), atol=1e-12)
    assert found[5] == pytest.approx(model.intercept_[0])
