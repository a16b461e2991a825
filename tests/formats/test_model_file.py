import hashlib
import json
import os
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone

from tests.problems import noisy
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
    load,
    save,
)
from widemargin.formats.model_file import MAGIC, VERSION
from widemargin.kernels import RBF, Linear

MODELS = [
    SVC(probability=True, class_weight={0: 2.0}),
    SVC(C=np.inf, gamma=2),
    NuSVC(kernel=1 + RBF(sigma=2) * Linear()),
    SVR(kernel="linear"),
    NuSVR(),
    OneClassSVM(),
    LinearSVC(),
    LinearSVR(),
    LogisticRegression(),
    KernelRidge(),
    KernelRidgeCV(kernel="rbf"),
    KernelLogisticRegression(n_centers=20),
    KernelPerceptron(gamma=3),
]


@pytest.fixture
def path(tmp_path):
    save(SVC().fit(*noisy()), tmp_path / "a.model")
    return tmp_path / "a.model"


def fitted_names(model):
    return {name for name in dir(model) if name.endswith("_") and name[0] != "_" and hasattr(model, name)}


def forge(path, edit):
    """Change a file's header, and give it a checksum that matches."""
    content, start = path.read_bytes(), len(MAGIC) + 12
    end = start + struct.unpack("<Q", content[start - 8 : start])[0]
    header = json.loads(content[start:end])
    edit(header)
    text = json.dumps(header).encode()
    body = content[: start - 8] + struct.pack("<Q", len(text)) + text + content[end:-32]
    path.write_bytes(body + hashlib.sha256(body).digest())


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: pd.DataFrame(X, columns=list("abcd"))])
def test_a_loaded_model_is_the_saved_one(model, form, tmp_path):
    X, y = noisy(classes=3)
    model = clone(model).fit(X := form(X), y)
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert (repr(loaded), loaded.fit_report_) == (repr(model), model.fit_report_)
    assert fitted_names(loaded) == fitted_names(model)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "truncated"),
        (lambda content: content[:14], "truncated"),
        (lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:], "altered"),
        (lambda content: MAGIC + b"\x63" + content[len(MAGIC) + 1 :], "newer"),
        (lambda content: b"\x80\x04pickle", "not a widemargin model"),
    ],
)
def test_a_damaged_file_is_refused(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda header: header["notes"].update(n_features_in_=2**31 - 1),
        lambda header: header["model"]["fields"]["centres"].update(shape=[2**31 - 1, 2**31 - 1]),
        lambda header: header["model"]["fields"]["weights"].update(shape=[1, 3]),
        lambda header: header["model"]["fields"]["weights"].update(array="|O"),
        lambda header: header["notes"].update(predict=1),
        lambda header: header["notes"].update(dual_coef_=1),
        lambda header: header.update(estimator="SVR", parameters={}),
        lambda header: header.update(estimator="Popen"),
    ],
)
def test_a_forged_file_is_refused(path, edit):
    forge(path, edit)
    with pytest.raises(ValueError, match="valid model"):
        load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    with pytest.raises(ValueError, match="holds no code"):
        save(SVC(kernel=lambda A, B: A @ B.T).fit(*noisy()), path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(SVR().fit(*noisy()), path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_the_samples_of_every_version_open_and_predict_as_they_did(version):
    folder = Path(__file__).parent / "samples" / f"version-{version}"
    expected = json.loads((folder / "expected.json").read_text())
    queries = pd.DataFrame(expected["queries"])
    assert len(expected["results"]) > 10
    for name, results in expected["results"].items():
        model, rows = load(folder / name), queries if name.startswith("table") else queries[list("abcd")].to_numpy()
        for method, values in results.items():
            assert np.ravel(getattr(model, method)(rows)).tolist() == pytest.approx(np.ravel(values).tolist(), abs=1e-9)
