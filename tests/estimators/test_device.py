import importlib.util
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor

import widemargin as wm
from tests.problems import KERNELS, noisy, wavy
from widemargin.backends.gpu.device import DevicePairwise

MODELS = [
    wm.SVC(probability=True, random_state=0),
    wm.SVC(kernel="linear"),
    wm.NuSVC(),
    wm.SVR(),
    wm.NuSVR(),
    wm.OneClassSVM(),
    wm.KernelRidge(kernel="rbf"),
    wm.KernelRidge(),
    wm.KernelRidgeCV(kernel="rbf"),
    wm.KernelLogisticRegression(),
]


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.fixture
def calls(monkeypatch):
    """Counts the tiles that the device computes."""
    made, values = [], DevicePairwise._values
    monkeypatch.setattr(DevicePairwise, "_values", lambda *given: made.append(1) or values(*given))
    return made


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_arrays_on_a_device_give_the_same_model(model, device, calls):
    X, y = wavy(200) if is_regressor(model) else noisy(200, classes=3)
    expected, found = clone(model).fit(X, y), clone(model).fit(device.put(X), device.put(y))
    assert calls
    assert wm.certify(found, device.put(X), device.put(y)).kkt_violation <= model.tol
    assert_allclose(scores(found, device.put(X)), scores(expected, X), atol=1e-4)
    assert_allclose(scores(pickle.loads(pickle.dumps(found)), X), scores(found, device.put(X)), atol=1e-10)


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_predicts_on_a_device(name, device, calls):
    (X, y), (kernel, reference) = wavy(60), KERNELS[name]
    model = wm.SVR(kernel=kernel).fit(np.abs(X), y)
    expected = reference(np.abs(X), model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.predict(device.put(np.abs(X))), expected, atol=1e-10)
    assert calls or name == "linear"


def test_a_large_fit_runs_in_float32_and_is_certified_in_float64(device):
    X, y = noisy(6000)
    model = wm.SVC().fit(device.put(X), y)
    assert wm.certify(model, X, y).kkt_violation <= 1e-3
    assert_array_equal(model.predict(device.put(X)), model.predict(X))


def test_distances_far_from_the_centre_keep_their_digits(device):
    X, y = noisy(100)
    X[::3] += 1e7
    assert_allclose(
        scores(wm.SVC(gamma=1).fit(device.put(X), y), device.put(X)), scores(wm.SVC(gamma=1).fit(X, y), X), atol=1e-6
    )


@pytest.mark.skipif(any(map(importlib.util.find_spec, ("cupy", "torch"))), reason="this machine may have a GPU")
def test_an_absent_gpu_is_an_error():
    X, y = noisy()
    with pytest.raises(ValueError, match=r"needs a CUDA GPU.*\[gpu\]"):
        wm.SVC(device="cuda").fit(X, y)
    with pytest.raises(ValueError, match="needs a CUDA GPU"):
        wm.SVC().fit(X, y).set_params(device="cuda:1").predict(X)


def test_what_a_device_cannot_do_is_an_error(device):
    X, y = noisy()
    with pytest.raises(ValueError, match="device must be"):
        wm.SVC(device="gpu").fit(X, y)
    with pytest.raises(ValueError, match="Only built-in kernels"):
        wm.SVC(kernel=lambda A, B: A @ B.T).fit(device.put(X), y)
    assert wm.SVC(kernel=lambda A, B: A @ B.T, device="cpu").fit(device.put(X), y).score(X, y) > 0.7
