"""The search takes a fit apart only where it knows all that the fit does."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.feature_selection import GenericUnivariateSelect
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

import widemargin as wm
from tests.problems import noisy, wavy
from tests.search.test_search import assert_same_search
from widemargin.backends.gpu.device import Device


class LogSVR(wm.SVR):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, np.log(y), sample_weight)

    def predict(self, X):
        return np.exp(super().predict(X))


class Doubling(Pipeline):
    def fit(self, X, y):
        return super().fit(2 * X, y)


@pytest.mark.parametrize("features", [3, 150])
def test_a_subclass_is_fitted_by_its_own_fit(features):
    X, y = wavy(200, features)
    assert_same_search(LogSVR(), {"C": [0.01, 1, 10]}, X, np.exp(y), atol=1e-9)
    assert_same_search(make_pipeline(StandardScaler(), LogSVR()), {"logsvr__C": [0.01, 1]}, X, np.exp(y), atol=1e-9)
    assert_same_search(Doubling([("svr", wm.SVR())]), {"svr__C": [0.01, 1]}, X, y, atol=1e-9)


def test_a_pipeline_that_resamples():
    X, y = noisy(400, classes=8)
    pipeline = make_resampling_pipeline(StandardScaler(), SMOTE(random_state=0), wm.SVC())
    assert_same_search(pipeline, {"svc__C": [0.1, 1]}, X, y == 0, atol=1e-9, scoring="recall")
    assert wm.GridSearchCV(pipeline, "auto", scoring="balanced_accuracy", cv=3).fit(X, y == 0).best_score_ > 0.6


def test_a_subclass_can_be_tuned_automatically_and_within_a_time():
    X, y = wavy(100)
    assert wm.GridSearchCV(LogSVR(), "auto", cv=3, max_time=60).fit(X, np.exp(y)).best_score_ > 0.5


def test_a_device_on_wide_rows(device, monkeypatch):
    monkeypatch.setattr(Device, "_cuda", lambda *_: device)
    assert_same_search(wm.SVC(device="cuda"), {"C": [1, 10]}, *noisy(150, 200), error_score="raise")


def test_steps_that_change_their_input_or_treat_training_rows_apart():
    X, y = noisy(200)
    in_place, grid = make_pipeline(StandardScaler(copy=False), wm.SVC()), {"svc__C": [1, 10]}
    assert_same_search(in_place, grid, 5 + 9 * X, y, scoring=lambda model, X, y: model.score(X, y), refit=False)
    encoded = make_pipeline(TargetEncoder(cv=KFold(3)), wm.SVC())
    assert_same_search(encoded, grid, (9 * X).round(), y, return_train_score=True)


def test_equal_values_of_different_types_are_different_candidates():
    X, y = noisy(200)
    pipeline = make_pipeline(PCA(), GenericUnivariateSelect(mode="k_best"), wm.SVC())
    with pytest.warns(UserWarning, match="non-finite"), pytest.warns(RuntimeWarning, match="fits failed"):
        found = wm.GridSearchCV(pipeline, {"pca__n_components": [1, 1.0], "genericunivariateselect__param": [1]}).fit(
            X, y
        )
    assert_allclose(np.isnan(found.cv_results_["mean_test_score"]), [False, True])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(max_iter=20),
        wm.SVC(kernel="sigmoid", gamma=1),
        wm.SVC(class_weight={0: 0, 1: 1, 2: 1}),
        wm.SVC(probability=True, random_state=np.random.RandomState(0)),
    ],
    ids=["limit", "local optima", "weightless class", "probability"],
)
def test_a_search_does_not_undo_an_option(model):
    X, y = noisy(150, 300, 3)
    X[y == 0] *= 3
    scoring = "neg_log_loss" if model.probability else "accuracy"
    assert_same_search(model, {"C": [1, 3, 10]}, X, y, scoring=scoring)


def test_one_far_row_does_not_spoil_shared_distances():
    X, y = noisy(1300, 200)
    X[[1, 2, 4, 5], 0] += 1e9
    X[[1, 5]] = X[[2, 4]] + 0.01
    assert_same_search(wm.SVC(gamma=0.005), {"C": [1, 3]}, X, y, scoring="roc_auc", cv=2, atol=1e-4)
