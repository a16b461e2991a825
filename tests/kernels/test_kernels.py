import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.problems import KERNELS, counts, noisy, rbf
from widemargin import SVC
from widemargin.kernels import RBF, ChiSquared, FeatureMap, Kernel, Linear, Polynomial, Sigmoid, check_kernel


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_contract(name):
    kernel, reference = KERNELS[name]
    X, Z = abs(noisy(37, 5)[0]), abs(noisy(70, 5, seed=1)[0])
    assert_allclose(kernel(X, Z), reference(X, Z), rtol=1e-12, atol=1e-14)
    assert_allclose(kernel(X), reference(X, X), rtol=1e-12, atol=1e-14)
    assert (pickle.loads(pickle.dumps(clone(kernel)))(X) == kernel(X)).all()
    assert check_kernel(kernel, X).is_valid == (name != "sigmoid")
    wide = counts(140, 3000, 60)
    expected = reference(wide[:9].toarray(), wide.toarray())
    assert_allclose(kernel(wide[:9], wide), expected, rtol=1e-11, atol=1e-13)
    assert_allclose(kernel(wide[:9].toarray(), wide), expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("scale", [1.0, 1e7])
def test_distances_survive_an_offset_and_a_narrow_kernel(scale):
    X = noisy(30)[0] * scale + 1e9
    X = np.vstack([X, X + 0.5])
    assert_allclose(RBF(1)(X), rbf(X, X, 1), atol=1e-10)


def test_a_new_kernel_is_only_a_formula():
    class Matern(Kernel):
        def formula(self, pair):
            distance = (3 * pair.squared_distance).sqrt()
            return (1 + distance) * (-distance).exp()

    X, y = noisy()
    distance = np.sqrt(-np.log(rbf(X, X, 3)))
    assert_allclose(Matern()(X), (1 + distance) * np.exp(-distance), atol=1e-12)
    assert SVC(kernel=Matern()).fit(X, y).fit_report_.status == "converged"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: -1 * Linear(), "positive constant"),
        (lambda: Linear() + -2, "positive constant"),
        (lambda: Linear() ** 0.5, "whole number"),
        (lambda: RBF(gamma=1, sigma=1), "not both"),
        (lambda: RBF(-1), "at least 0"),
        (lambda: Polynomial(2.5)([[1]]), "degree"),
        (lambda: ChiSquared()([[-1.0]]), "Negative"),
        (lambda: ChiSquared()([[-1.0]], [[1.0]]), "Negative"),
        (lambda: Linear()([[1, 2]], [[1]]), "features"),
        (lambda: Polynomial(3)([[1e200]]), "overflow"),
        (lambda: RBF().feature_map([[1.0]]), "no finite feature map"),
        (lambda: Sigmoid().feature_map([[1.0]]), "no finite feature map"),
        (lambda: Polynomial(2, coef0=-1).feature_map([[1.0]]), "negative coefficient"),
        (lambda: Polynomial(9).feature_map(np.ones((5, 500))), "too large for memory"),
        (lambda: check_kernel(np.ones((2, 3))), "square"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_search_tunes_a_kernel():
    search = GridSearchCV(SVC(kernel=RBF(sigma=1)), {"kernel__gamma": [0.1, 1e4]}, cv=3).fit(*noisy())
    assert search.best_estimator_.kernel_.gamma == 0.1


@pytest.mark.parametrize(
    "kernel",
    [
        Linear(),
        Polynomial(3, 0.5, 2),
        1 + Linear() + Polynomial(2),
        (2 * Linear() + 1) ** 2 * Linear(),
        Polynomial(0),
    ],
)
def test_feature_maps_reproduce_their_kernels(kernel):
    X = noisy(12, 3)[0]
    phi = kernel.feature_map(X)
    assert_allclose(phi @ phi.T, kernel(X), rtol=1e-11, atol=1e-12)
    assert len(set(phi.feature_names)) == phi.shape[1]


def test_the_textbook_quadratic_map():
    phi = Polynomial(2).feature_map(pd.DataFrame({"a": [2.0], "b": [3.0]}))
    assert phi.feature_names == ["a^2", "b^2", "sqrt(2) a b"]
    assert_allclose(phi, [[4, 9, 6 * 2**0.5]])


def test_a_linear_machine_on_the_map_is_the_kernel_machine():
    (X, y), kernel = noisy(), Polynomial(2, coef0=1)
    lifted = make_pipeline(kernel.feature_map(), SVC(kernel="linear", tol=1e-8)).fit(X, y)
    assert_allclose(lifted.decision_function(X), SVC(kernel=kernel, tol=1e-8).fit(X, y).decision_function(X), atol=1e-5)


@parametrize_with_checks([FeatureMap(Polynomial(2, coef0=1))])
def test_the_map_is_a_transformer(estimator, check):
    check(estimator)


def test_a_failed_check_has_a_witness():
    X = noisy(20)[0]
    matrix = -np.log(rbf(X, X, 1))
    for result in (check_kernel(matrix), check_kernel(lambda A, B: -np.log(rbf(A, B, 1)), X)):
        assert (result.is_valid, result.is_symmetric) == (False, True)
        assert result.witness @ matrix @ result.witness == pytest.approx(result.min_eigenvalue)
        assert result.min_eigenvalue == pytest.approx(np.linalg.eigvalsh(matrix)[0])
    skewed = np.array([[1, 0.5], [0, 1]])
    result = check_kernel(skewed)
    assert (result.is_valid, result.is_symmetric) == (False, False)
    assert (skewed @ result.witness != skewed.T @ result.witness).any()


def test_the_map_checks_the_names_that_it_is_given():
    lift = FeatureMap(Linear()).fit([[1.0, 2.0]])
    assert list(lift.get_feature_names_out(["a", "b"])) == ["a", "b"]
    with pytest.raises(ValueError, match="should have length equal"):
        lift.get_feature_names_out(["a"])
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        lift.fit(pd.DataFrame({"a": [1.0], "b": [2.0]})).get_feature_names_out(["b", "a"])
