"""Our models in real LIBSVM and in onnxruntime, and LIBSVM's in ours."""

import random

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import widemargin as wm
from tests.problems import KERNELS, noisy
from widemargin.cli import main


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("model", [wm.SVC(), wm.NuSVC(nu=0.9), wm.SVR(), wm.NuSVR(), wm.OneClassSVM()], ids=repr)
@pytest.mark.parametrize("classes", [2, 4])
def test_libsvm_reads_ours(classes, model, kernel, tmp_path):
    X, y = noisy(80, classes=2 if isinstance(model, wm.NuSVC) else classes)  # LIBSVM's wrapper overruns a buffer
    model = clone(model).set_params(kernel=kernel, coef0=0.1, gamma=0.1).fit(X, 3 * y - 2)
    wm.save_libsvm(model, path := str(tmp_path / "m"))
    assert_allclose(
        svmutil.svm_predict([], X + 0.1, svmutil.svm_load_model(path), "-q")[0], model.predict(X + 0.1), atol=1e-10
    )
    assert_allclose(wm.load_libsvm(path).predict(X + 0.1), model.predict(X + 0.1), atol=1e-10)


@pytest.mark.parametrize("options", ["-s 0", "-s 1 -t 1", "-s 2", "-s 3 -t 0", "-s 4 -t 3", "-s 0 -b 1"])
@pytest.mark.parametrize("labels", [(1, -1), (0, 5), (7, 2, 4)])
def test_ours_reads_libsvm(labels, options, tmp_path):
    X, y = noisy(90, classes=2 if "-s 1" in options else len(labels))
    svmutil.svm_save_model(
        path := str(tmp_path / "m"), svmutil.svm_train(np.array(labels, float)[y], X, f"{options} -q")
    )
    theirs, ours, wider = svmutil.svm_load_model(path), wm.load_libsvm(path), np.c_[X, X[:, 0] / 2]
    predicted, _, values = svmutil.svm_predict([], wider, theirs, "-q" + " -b 1" * ("-b" in options))
    if "-b" in options:
        order = [theirs.get_labels().index(label) for label in ours.classes_]
        assert_allclose(ours.predict_proba(wider), np.array(values)[:, order], atol=5e-3)
        wm.save_libsvm(ours, path)
        assert_allclose(
            svmutil.svm_predict([], wider, svmutil.svm_load_model(path), "-q -b 1")[2],
            ours.predict_proba(wider),
            atol=5e-3,
        )
    else:
        assert_allclose(ours.predict(wider), predicted, atol=1e-10)


@pytest.mark.parametrize(
    ("model", "export", "labels"),
    [
        (wm.SVC(kernel="laplacian"), wm.save_libsvm, [0, 1, 2]),
        (wm.SVC(), wm.save_libsvm, ["a", "b", "c"]),
        (wm.SVC(break_ties=True), wm.save_libsvm, [0, 1, 2]),
        (wm.LinearSVC(), wm.save_libsvm, [0, 1, 2]),
        (wm.SVC(probability=True), lambda model, _: wm.to_onnx(model), [0, 1, 2]),
        (wm.SVC(kernel=lambda A, B: A @ B.T), lambda model, _: wm.to_onnx(model), [0, 1, 2]),
    ],
)
def test_what_a_format_cannot_hold_is_an_error(model, export, labels, tmp_path):
    X, y = noisy(classes=3)
    with pytest.raises(ValueError, match="cannot hold"):
        export(model.fit(X, np.array(labels)[y]), tmp_path / "m")


def test_a_damaged_libsvm_model_is_refused_or_works(tmp_path):
    X, y = noisy(30, classes=3)
    wm.save_libsvm(wm.SVC().fit(X, y), path := tmp_path / "m")
    words, chance, refused = path.read_text().replace("\n", " \n ").split(" "), random.Random(0), 0
    for _ in range(300):
        damaged = list(words)
        damaged[chance.randrange(60)] = chance.choice(["", "-1", "2147483647", "nan", "x", "\n", "2147483646:1", "0 0"])
        path.write_text(" ".join(damaged).replace(" \n ", "\n"))
        try:
            assert len(wm.load_libsvm(path).predict(X)) == 30
        except ValueError:
            refused += 1
    assert refused > 150


def run_onnx(graph, inputs):
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        *(wm.SVC(kernel=kernel) for kernel, _ in KERNELS.values()),
        *(
            wm.NuSVC(break_ties=True),
            wm.SVR(),
            wm.OneClassSVM(),
            wm.LinearSVC(),
            wm.LinearSVR(),
            wm.LogisticRegression(),
        ),
        *(wm.KernelRidge(), wm.KernelRidge(kernel="rbf"), wm.KernelLogisticRegression(), wm.KernelPerceptron(gamma=20)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_onnxruntime_agrees(model, classes):
    X, y = noisy(80, classes=classes)
    X, queries = abs(X), abs(X + 0.1)
    model = clone(model).fit(sp.csr_array(X) if classes == 4 else X, y)
    outputs = run_onnx(wm.to_onnx(model), {"X": queries})
    methods = [name for name in ("predict", "decision_function", "predict_proba") if hasattr(model, name)]
    for output, method in zip(outputs, methods, strict=True):
        assert_allclose(output, getattr(model, method)(queries), atol=1e-9)


@pytest.mark.parametrize("options", ["--target kind --probability", "--target size"])
def test_onnx_includes_the_preprocessing(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = noisy(100)
    frame = pd.DataFrame(
        {
            "a": X[:, 0],
            "size": 50 * X[:, 1],
            "shade": np.where(X[:, 2] > 0, "Red", "Blue"),
            "kind": np.array(["no", "yes"])[y],
        }
    )
    frame.loc[:5, "a"] = frame.loc[3:9, "shade"] = None
    frame.to_csv("a.csv", index=False)
    for command in (f"train a.csv {options} -o m", "export m -o m.onnx"):
        assert CliRunner().invoke(main, command.split(), catch_exceptions=False).exit_code == 0
    frame.loc[20, "shade"], frame.loc[21, "shade"], graph = "RED", "green", onnx.load("m.onnx")
    columns = {
        i.name: frame[i.name].fillna(np.nan if i.name in ("a", "size") else "").to_numpy()[:, None]
        for i in graph.graph.input
    }
    (assert_array_equal if "kind" in options else assert_allclose)(
        run_onnx(graph, columns)[0], wm.load("m").predict(frame)
    )
