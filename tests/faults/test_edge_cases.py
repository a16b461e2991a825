"""Rare inputs and uses, each against the plain answer."""

import warnings

import numpy as np
import onnxruntime
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from scipy.special import expit
from sklearn import svm
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline

from tests.problems import noisy, rbf
from tests.stress import midsize
from widemargin import (
    SVC,
    GridSearchCV,
    KernelLogisticRegression,
    KernelRidge,
    LinearSVC,
    LogisticRegression,
    OneClassSVM,
    certify,
    kernels,
    load,
    load_libsvm,
    save,
    to_onnx,
)
from widemargin.estimators import views

LIBSVM_MODEL = (
    "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\nlabel {} 1\nnr_sv 1 1\nSV\n1 1:1\n-1 1:-1\n"
)
ONE_CLASS_MODEL = "svm_type c_svc\nkernel_type linear\nnr_class 1\ntotal_sv 0\nrho\nlabel 1\nnr_sv 0\nSV\n"


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def test_a_variable_within_rounding_of_its_bound_does_not_pin_the_intercept():
    X, y = noisy(450, 20)
    warm = SVC(C=0.001, class_weight="balanced", warm_start=True).fit(X, y).set_params(C=0.01).fit(X, y)
    cold = SVC(C=0.01, class_weight="balanced").fit(X, y)
    theirs = svm.SVC(C=0.01, class_weight="balanced").fit(X, y)
    assert_allclose(warm.intercept_, cold.intercept_, atol=1e-6)
    assert_allclose(warm.intercept_, theirs.intercept_, atol=1e-6)


def with_a_huge_column():
    X, y = noisy(300, 5)
    X[:, -1] *= 1e9
    return X, y


@pytest.mark.parametrize("centres", [5, 50])
@pytest.mark.parametrize("kind", [KernelRidge, KernelLogisticRegression])
def test_centres_that_span_the_features_lose_nothing_beside_a_huge_column(kind, centres):
    X, y = with_a_huge_column()
    exact = kind(kernel="linear").fit(X, y)
    model = kind(kernel="linear", n_centers=centres).fit(X, y)
    assert model.fit_report_.status == "converged"
    assert_allclose(scores(model, X), scores(exact, X), atol=1e-4)
    assert np.corrcoef(scores(model, X), y)[0, 1] > 0.5  # the small columns hold the signal


@pytest.mark.parametrize("kind", [KernelRidge, KernelLogisticRegression])
def test_centres_admit_what_a_huge_column_hides_from_a_polynomial(kind):
    model = kind(kernel="poly", degree=2, gamma=1, coef0=1, n_centers=50)
    with pytest.warns(ConvergenceWarning, match="precision"):
        model.fit(*with_a_huge_column())
    assert model.fit_report_.status == "precision_limit"


def test_onnx_refuses_a_subclass_that_predicts_in_its_own_way():
    class Contrary(SVC):
        def predict(self, X):
            return 1 - super().predict(X)

    with pytest.raises(ValueError, match="predict"):
        to_onnx(Contrary().fit(*noisy()))


def test_onnx_takes_a_subclass_that_only_poses_its_own_problem():
    class Doubled(SVC):
        def _formulate(self, signs, weights):
            return super()._formulate(signs, 2 * weights)

    X, y = noisy()
    session = onnxruntime.InferenceSession(to_onnx(Doubled().fit(X, y)).SerializeToString())
    labels, values = session.run(None, {"X": X})
    plain = SVC(C=2).fit(X, y)
    assert_array_equal(labels, plain.predict(X))
    assert_allclose(values.ravel(), plain.decision_function(X), atol=1e-9)


class FirstTwoFeatures(kernels.RBF):
    def __call__(self, X, Z=None):
        return rbf(X[:, :2], (X if Z is None else Z)[:, :2], 0.3)


@pytest.mark.parametrize("kind", [SVC, KernelRidge, KernelLogisticRegression])
def test_a_kernel_with_its_own_call_is_fitted_by_that_call(kind):
    X, y = noisy()
    Z, _ = noisy(30, seed=1)
    kernel = FirstTwoFeatures()
    model = kind(kernel=kernel, tol=1e-9).fit(X, y)
    plain = kind(kernel="precomputed", tol=1e-9).fit(kernel(X), y)
    assert_allclose(scores(model, Z), scores(plain, kernel(Z, X)), atol=1e-6)


def test_a_kernel_with_its_own_call_is_refused_in_a_sum():
    with pytest.raises(ValueError, match="FirstTwoFeatures has its own __call__"):
        SVC(kernel=FirstTwoFeatures() + kernels.Linear()).fit(*noisy())


def test_an_edited_offset_moves_the_boundary():
    X, _ = noisy()
    model = OneClassSVM(nu=0.1).fit(X)
    before = model.predict(X)
    raw = model.score_samples(X)
    model.offset_ = np.array([np.median(raw)])
    assert_array_equal(model.predict(X), np.where(raw > np.median(raw), 1, -1))
    assert (model.predict(X) != before).any()
    assert_allclose(model.score_samples(X), raw)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("kind", [SVC, LinearSVC, LogisticRegression, KernelLogisticRegression])
def test_classes_of_the_wrong_length_are_refused(kind, count):
    X, y = noisy(classes=3)
    model = kind().fit(X, y)
    model.classes_ = np.arange(count)
    with pytest.raises(ValueError, match="was altered"):
        model.predict(X)


def test_large_support_vectors_that_the_caller_holds_can_still_be_edited():
    X, y = noisy(400, 300)
    model = SVC(gamma=0.003).fit(X, y)
    held = model.support_vectors_
    assert held.size > views._LARGEST_KEPT
    model.predict(X)
    held *= 0.5
    assert_allclose(model.decision_function(X), rbf(X, held, 0.003) @ model.dual_coef_[0] + model.intercept_, atol=1e-9)


def test_coefficients_can_be_set_in_place_of_fitting():
    X, _ = noisy()
    model = LogisticRegression()
    model.coef_ = np.array([[1.0, -2.0, 0.0, 0.5]])
    model.intercept_ = np.array([0.25])
    model.classes_ = np.array(["no", "yes"])
    plain = X @ [1.0, -2.0, 0.0, 0.5] + 0.25
    assert_array_equal(model.predict(X), np.where(plain > 0, "yes", "no"))
    assert_allclose(model.predict_proba(X)[:, 1], expit(plain))


@pytest.mark.parametrize("kind", [LinearSVC, LogisticRegression])
def test_sparsify_and_densify_keep_the_scores_and_survive_a_file(kind, tmp_path):
    X, y = noisy(classes=3)
    model = kind().fit(X, y)
    plain = X @ model.coef_.T + model.intercept_
    for convert, is_sparse in ((kind.sparsify, True), (kind.densify, False)):
        save(convert(model), tmp_path / "model")
        loaded = load(tmp_path / "model")
        for one in (model, loaded):
            assert issparse(one.coef_) == is_sparse
            assert_allclose(one.decision_function(X), plain, atol=1e-12)
        model = loaded


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ONE_CLASS_MODEL, "trained on one class"),
        (LIBSVM_MODEL.format(2**31), "32-bit"),
        (LIBSVM_MODEL.format(-(2**31) - 1), "32-bit"),
        (LIBSVM_MODEL.format(2**70), "32-bit"),
    ],
    ids=["one-class", "above", "below", "past-64-bits"],
)
def test_a_libsvm_model_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "model").write_text(text)
    with pytest.raises(ValueError, match=cause):
        load_libsvm(tmp_path / "model")


@pytest.mark.parametrize("label", [2**31 - 1, -(2**31)])
def test_a_libsvm_label_may_fill_32_bits(label, tmp_path):
    (tmp_path / "model").write_text(LIBSVM_MODEL.format(label))
    assert_array_equal(load_libsvm(tmp_path / "model").predict([[1.0], [-1.0]]), [label, 1])


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_a_search_takes_numpys_true_for_true(scoring):
    X, y = noisy(150, classes=3)

    def searched(probability):
        model = SVC(probability=probability, random_state=0)
        return GridSearchCV(model, {"C": [0.01, 1]}, cv=3, scoring=scoring).fit(X, y).cv_results_["mean_test_score"]

    assert_array_equal(searched(np.True_), searched(True))


def test_a_search_over_a_step_that_limits_threads_leaves_the_process_as_it_was():
    def state():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}, warnings.filters[:]

    X, y = noisy(300)
    pipeline = make_pipeline(KMeans(4, n_init=3, random_state=0), SVC())
    pipeline.fit(X, y)  # which loads every library
    with threadpoolctl.threadpool_limits(2):  # a pool left on one thread must show, whatever the environment says
        before = state()
        GridSearchCV(pipeline, {"kmeans__n_clusters": [3, 4, 5, 6], "svc__C": [1, 2]}, n_jobs=4).fit(X, y)
        assert state() == before


def test_stacked_pairs_beside_pairs_on_stored_values():
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(4), [4100, 60, 60, 60])
    X = random.normal(size=(len(y), 130)) + y[:, None] / 4
    model = SVC(probability=True, random_state=0).fit(X, y)
    assert "stored" in model.fit_report_.plan
    assert "stacked" in model.fit_report_.plan
    assert certify(model, X, y).kkt_violation <= model.tol


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_report_is_that_of_the_model_where_its_sums_cancel():
    _, model, X, y, weights = midsize.draw(723)  # a NuSVC whose kernel values are all within 1e-9 of 1
    report = model.set_params(max_time=None).fit(X, y, weights).fit_report_
    assert report.kkt_violation == certify(model, X, y, weights).kkt_violation
    assert report.status != "converged" or report.kkt_violation <= model.tol
