"""One option must not undo another, and a model must agree with itself."""

import pickle

import numpy as np
import onnxruntime
import pytest
import scipy.sparse as sp
import sklearn.kernel_ridge
from libsvm import svmutil
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.problems import one_signal, rbf
from widemargin import plot


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def imbalanced(classes=2):
    y = np.minimum(np.arange(500) % 20, classes - 1)
    return np.random.default_rng(0).normal(size=(500, 2)) + 1.3 * np.eye(3, 2)[y], y


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", [wm.SVC(), wm.SVC(kernel="linear"), wm.NuSVC(nu=0.6)], ids=repr)
def test_probabilities_keep_the_class_weights(model, classes):
    X, y = imbalanced(classes)
    plain = clone(model).set_params(class_weight="balanced").fit(X, y)
    calibrated = clone(plain).set_params(probability=True, random_state=0).fit(X, y)
    assert (calibrated.predict(X)[y == 0] == 0).mean() == pytest.approx((plain.predict(X)[y == 0] == 0).mean(), abs=0.2)
    assert calibrated.predict_proba(X)[:, 0].mean() == pytest.approx(0.05, abs=0.03)


def test_exports_keep_the_class_weights_or_refuse(tmp_path):
    X, y = imbalanced()
    model = wm.SVC(class_weight="balanced", probability=True).fit(X, y)
    labels, _, probabilities = onnxruntime.InferenceSession(wm.to_onnx(model).SerializeToString()).run(None, {"X": X})
    assert_array_equal(labels, model.predict(X))
    assert_allclose(probabilities, model.predict_proba(X))
    with pytest.raises(ValueError, match="cannot hold probabilities together with class weights"):
        wm.save_libsvm(model, tmp_path / "m")


def test_weights_that_sum_to_one_give_the_same_probabilities():
    X, y = one_signal(400, 3)
    plain, scaled = (wm.SVC(C=C, probability=True, random_state=0).fit(X, y, np.full(400, 1 / C)) for C in (1, 400))
    assert_allclose(scaled.predict_proba(X), plain.predict_proba(X), atol=5e-3)


def doubled(model):
    model.dual_coef_ = 2 * model.dual_coef_


def one_coefficient_in_place(model):
    model.dual_coef_.flat[3] += 1


def intercept_in_place(model):
    model.intercept_ += 1


def a_vector_in_place(model):
    model.support_vectors_[:5] *= 2


def another_width(model):
    model.kernel_.gamma = 0.9


@pytest.mark.parametrize(
    "edit", [doubled, one_coefficient_in_place, intercept_in_place, a_vector_in_place, another_width]
)
@pytest.mark.parametrize(
    "model",
    [wm.SVC(), wm.SVR(), wm.KernelRidge(kernel="rbf"), wm.KernelLogisticRegression(), wm.KernelPerceptron(gamma=5)],
    ids=repr,
)
def test_an_edit_takes_effect_everywhere(model, edit, tmp_path):
    X, y = one_signal(80, 3)
    model = clone(model).fit(X, y)
    for _ in range(2):
        before = scores(model, X)
        edit(model) if edit is not another_width or model.kernel_.gamma != 0.9 else doubled(model)
        pickled = pickle.loads(pickle.dumps(model))
        wm.save(model, tmp_path / "m")
        expected = rbf(X, model.support_vectors_, model.kernel_.gamma) @ model.dual_coef_.ravel() + model.intercept_
        assert abs(expected - before).max() > 1e-3
        for copy in (model, pickled, wm.load(tmp_path / "m")):
            assert_allclose(scores(copy, X), expected, atol=1e-9)


def pruned(model):
    model.dual_coef_, model.X_fit_ = model.dual_coef_[:30], model.X_fit_[:30]


def rows_in_place(model):
    model.X_fit_ *= 2


@pytest.mark.parametrize("edit", [doubled, one_coefficient_in_place, pruned, rows_in_place])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_edits_that_work_in_scikit_learns_ridge_work_here(kernel, edit, tmp_path):
    X, y = one_signal(80, 3)
    ours, theirs = (kind(kernel=kernel).fit(X.copy(), y) for kind in (wm.KernelRidge, sklearn.kernel_ridge.KernelRidge))
    ours.predict(X)
    edit(ours), edit(theirs)
    wm.save(ours, tmp_path / "m")
    for model in (ours, wm.load(tmp_path / "m")):
        assert_allclose(model.predict(X), theirs.predict(X), atol=1e-6)


def test_an_edit_that_makes_no_model_is_an_error_everywhere(tmp_path):
    X, y = one_signal(80, 3, 3)
    model = wm.SVC().fit(X, y)
    model.dual_coef_ = model.dual_coef_[:, 1:]
    for use in (lambda: model.predict(X), lambda: wm.save(model, tmp_path / "m"), lambda: wm.certify(model, X, y)):
        with pytest.raises(ValueError, match="was altered"):
            use()
    perceptron = wm.KernelPerceptron(gamma=5).fit(X, y)
    doubled(perceptron)
    with pytest.raises(ValueError, match="was edited"):
        perceptron.partial_fit(X, y)


@pytest.mark.parametrize("model", [wm.SVC(), make_pipeline(StandardScaler(), wm.SVC()), wm.NuSVR()], ids=repr)
def test_only_true_support_vectors_are_marked(model):
    X, y = one_signal(120, 2)
    model, draw = clone(model).fit(X[:60], y[:60]), plot.decision_boundary if is_classifier(model) else plot.regression
    for rows, is_marked in ((slice(60), True), (slice(60, None), False)):
        legend = draw(model, X[rows], y[rows], ax=Figure().subplots()).get_legend()
        assert any("support vector" in text.get_text() for text in legend.get_texts()) == is_marked


def with_times(rows, classes=2, unit=1.0):
    X, y = one_signal(rows, 8, classes)
    return np.column_stack([X, unit * (1.7e9 + np.random.default_rng(1).uniform(0, 3e7, rows))]), y


@pytest.mark.parametrize(
    ("model", "rows", "classes", "unit", "form"),
    [
        (wm.SVC(), 7000, 2, 1, np.asarray),
        (wm.SVR(), 7000, 2, 1, np.asarray),
        (wm.SVC(), 3000, 2, 1000, sp.csr_array),
        (wm.SVC(C=100), 300, 4, 1, np.asarray),
        (wm.SVC(probability=True), 900, 2, 1, np.asarray),
        (wm.NuSVC(nu=0.8), 2000, 2, 1, np.asarray),
        (wm.KernelLogisticRegression(), 2000, 3, 1, np.asarray),
        (wm.KernelRidge(fit_intercept=True), 2000, 2, 1, np.asarray),
        (wm.NuSVR(), 2000, 2, 1, np.asarray),
    ],
    ids=lambda value: repr(value)[:21],
)
def test_the_linear_kernel_beside_a_column_of_times(model, rows, classes, unit, form, tmp_path):
    X, y = with_times(rows, classes, unit)
    model = clone(model).set_params(kernel="linear").fit(form(X), y)
    assert model.score(X, y) == pytest.approx(clone(model).fit(X[:, :-1], y).score(X[:, :-1], y), abs=0.03)
    for name, value in vars(wm.certify(model, form(X), y)).items():
        assert getattr(model.fit_report_, name) == pytest.approx(value, rel=1e-6, abs=1e-5)
    assert model.fit_report_.duality_gap < 1e-3 * abs(model.fit_report_.primal_objective)
    wm.save(model, tmp_path / "m")
    assert_array_equal(scores(wm.load(tmp_path / "m"), X), scores(model, X))
    if hasattr(model, "n_support_") and not hasattr(model, "predict_proba"):
        wm.save_libsvm(model, path := str(tmp_path / "m"))
        assert_allclose(
            svmutil.svm_predict([], X[:99], svmutil.svm_load_model(path), "-q")[0], model.predict(X[:99]), atol=1e-9
        )


def test_the_linear_kernel_on_times_reaches_the_primal_optimum():
    X, y = with_times(7000)
    dual, primal = wm.SVC(kernel="linear").fit(X, y), wm.LinearSVC(loss="hinge", tol=1e-6).fit(X, y)
    assert dual.fit_report_.primal_objective == pytest.approx(primal.fit_report_.primal_objective, rel=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        wm.LogisticRegression(l1_ratio=1),
        wm.LogisticRegression(),
        wm.LinearSVC(loss="hinge"),
        wm.LinearSVC(penalty="l1"),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("seed", "classes"), [(0, 3), (1, 2), (2, 3), (5, 3)])
def test_a_few_huge_rows_do_not_stall_a_linear_model(model, seed, classes):
    random = np.random.default_rng(seed)
    X = random.normal(size=(7000, 8))
    y = np.digitize(X[:, 0] + 0.4 * random.normal(size=7000), [-0.5, 0.5][: classes - 1])
    X[:5] *= 1e6
    assert wm.certify(clone(model).fit(X, y), X, y).kkt_violation <= 1.01 * model.tol


@pytest.mark.parametrize(
    "model",
    [
        wm.KernelRidge(kernel="rbf"),
        wm.KernelRidge(kernel="rbf", fit_intercept=True, n_centers=400),
        wm.KernelRidge(kernel="sigmoid"),
        wm.KernelRidgeCV(kernel="rbf"),
    ],
    ids=repr,
)
def test_a_small_ridge_has_the_same_bytes_on_any_threads(model):
    X, y = one_signal(1200, 8)
    assert len({clone(model).set_params(n_jobs=n).fit(X, y).dual_coef_.tobytes() for n in (1, 2, None)}) == 1
