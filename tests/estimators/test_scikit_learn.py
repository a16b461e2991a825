import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.problems import blobs
from widemargin import (
    SVC,
    SVR,
    KernelLogisticRegression,
    KernelPerceptron,
    KernelRidge,
    KernelRidgeCV,
    LinearSVC,
    LinearSVR,
    LogisticRegression,
    NuSVC,
    NuSVR,
    OneClassSVM,
)
from widemargin.kernels import RBF


def expected_failures(estimator):
    reason = "weights of 1e7 to 1 leave no feasible nu above 2e-7; scikit-learn's NuSVC fails it too"
    return {"check_class_weight_classifiers": reason} if isinstance(estimator, NuSVC) else {}


# Some checks set max_iter, or fit noise on which a small nu leaves no margin.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:class_weight leaves")
@parametrize_with_checks(
    [
        SVC(),
        NuSVC(nu=0.2),
        SVR(),
        NuSVR(),
        OneClassSVM(),
        LinearSVC(),
        LinearSVC(loss="hinge"),
        LinearSVR(),
        LogisticRegression(),
        KernelRidge(),
        KernelRidge(kernel="rbf", fit_intercept=True),
        KernelRidgeCV(kernel="rbf"),
        KernelLogisticRegression(),
        KernelPerceptron(),
        SVC(kernel="linear"),
        SVC(kernel="precomputed"),
        SVR(kernel=RBF(0.1)),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_meta_estimators():
    X, y = blobs(3)
    search = GridSearchCV(make_pipeline(StandardScaler(), NuSVC()), {"nusvc__nu": [0.2, 0.5]}, cv=3)
    assert search.fit(X, y).best_score_ > 0.95
    assert CalibratedClassifierCV(SVC(), cv=3).fit(X, y).score(X, y) > 0.95
    padded = np.hstack([X, 0.01 * np.random.default_rng(0).normal(size=(60, 3))])
    for model in (SVC(kernel="linear"), SVR(kernel="linear")):
        assert list(RFE(model, n_features_to_select=2).fit(padded, y).get_support(True)) == [0, 1]
