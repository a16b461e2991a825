"""A new process predicts a few rows with no compiled code, and gets the labels that compiled code gives."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import widemargin as wm
from tests.problems import KERNELS, counts, noisy
from widemargin.cli import main
from widemargin.models import allowance, kernel_model
from widemargin.models.outputs import ClassScores, Votes

_PREDICT = """
import json, pathlib, sys
import numpy as np, scipy.sparse as sp
from numba.core import event
import widemargin
from widemargin.cli import main

folder = pathlib.Path(sys.argv[1])
results = {}
with event.install_recorder("numba:compile") as compilations:
    for path in sorted(folder.glob("*.model")):
        model, row = widemargin.load(path), np.ones((1, 4))
        row = sp.csr_array(row) if "sparse" in path.name else row
        names = [name for name in ("predict", "decision_function", "predict_proba") if hasattr(model, name)]
        results[path.name] = {name: getattr(model, name)(row).tolist() for name in names}
    files = [f"{folder}/table.bin", f"{folder}/few.csv", "-o", f"{folder}/out"]
    main(["predict", "--scores", *files], standalone_mode=False)
print(json.dumps([len(compilations.buffer), results]))
"""


def test_a_new_process_compiles_nothing(tmp_path):
    X, y = noisy(classes=4)
    models = {
        "two.model": wm.SVC().fit(X, y % 2),
        "many.model": wm.SVC(probability=True).fit(X, y),
        "sparse.model": wm.SVC().fit(sp.csr_array(X), y),
        "plane.model": wm.SVC(kernel="linear").fit(X, y),
        "values.model": wm.SVR().fit(X, y),
        "novelty.model": wm.OneClassSVM().fit(X),
        "logistic.model": wm.KernelLogisticRegression().fit(X, y),
        "sparse-linear.model": wm.LogisticRegression().fit(X, y),
    }
    for name, model in models.items():
        wm.save(model, tmp_path / name)
    table = pd.DataFrame(X, columns=list("abcd")).assign(kind=[f"class {label}" for label in y])
    table.to_csv(tmp_path / "all.csv", index=False)
    table[:3].to_csv(tmp_path / "few.csv", index=False)
    main(["train", f"{tmp_path}/all.csv", "--target", "kind", "-o", f"{tmp_path}/table.bin"], standalone_mode=False)

    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    output = subprocess.check_output([sys.executable, "-c", _PREDICT, tmp_path], env=environment)
    compilations, results = json.loads(output)
    assert compilations == 0
    assert len(pd.read_csv(tmp_path / "out")) == 3
    for name, model in models.items():
        for method, values in results[name].items():
            assert_allclose(values, getattr(model, method)(np.ones((1, 4))), atol=1e-12)


@pytest.fixture
def as_if_new(monkeypatch):
    """Call it to restore the allowance. It returns the calls that the tiles then get."""

    def restore(seconds=np.inf):
        calls, tiled = [], kernel_model.KernelModel._sums
        monkeypatch.setattr(allowance, "_left", seconds)
        unused = SimpleNamespace(cache_info=lambda: SimpleNamespace(currsize=0))
        monkeypatch.setattr(allowance, "compiled_sweep", unused)
        monkeypatch.setattr(kernel_model.KernelModel, "_sums", lambda *given: calls.append(1) or tiled(*given))
        return calls

    return restore


ROWS = {
    "ordinary": abs(noisy(60)[0]),
    "float32": abs(noisy(60)[0]).astype(np.float32),
    "far": noisy(60)[0] + 1e9,
    "sparse": counts(60, 30_000, 20),
}


@pytest.mark.parametrize(
    ("name", "rows"),
    [*((name, "ordinary") for name in KERNELS), *(("rbf", rows) for rows in ROWS), ("cosine", "sparse")],
)
def test_the_scores_are_the_tiles(name, rows, as_if_new):
    X = ROWS[rows]
    model = wm.SVC(kernel=KERNELS[name][0], break_ties=True).fit(X, np.arange(60) % 3)
    other_form = X[:5].toarray() if sp.issparse(X) else sp.csr_array(X[:5])
    scores, labels = model.decision_function(X[:5]), model.predict(X[:5])
    calls = as_if_new()
    for queries in (X[:5], other_form):
        assert_allclose(model.decision_function(queries), scores, atol=1e-10)
        assert_array_equal(model.predict(queries), labels)
    assert name == "linear" or not calls


@pytest.mark.parametrize("parameters", [{}, {"probability": True}, {"break_ties": True}])
def test_a_row_on_a_boundary_is_left_to_the_tiles(parameters, as_if_new):
    X, y = noisy(classes=3)
    model = wm.SVC(**parameters).fit(X, y)
    labels = model.predict(X)
    ends = X[[np.argmax(labels == 0), np.argmax(labels == 1)]]
    for _ in range(70):
        middle = ends.mean(axis=0, keepdims=True)
        ends[int(model.predict(middle)[0] != 0)] = middle
    labels = model.predict(ends)
    calls = as_if_new()
    assert [model.predict(row[None])[0] for row in ends] == labels.tolist()
    assert len(calls) == 2


def test_a_close_lead_is_in_doubt():
    classes, ones = np.arange(3), np.ones(3)
    for outputs, tied in (
        (ClassScores(classes, ones), np.array([[2.0, 2.0, 1.0]])),
        (Votes(classes, ones, ones > 0, classes), np.array([[1.0, -1.0, 1.0]])),
    ):
        assert outputs.are_in_doubt(tied, np.full((1, 3), 1e-9))
        assert not outputs.are_in_doubt(tied + np.array([0.1, 0, 0]), np.full((1, 3), 1e-9))


def test_a_server_soon_gets_the_tiles(as_if_new):
    X, y = noisy()
    model = wm.SVC().fit(X, y)
    calls = as_if_new(allowance._SECONDS)
    for _ in range(200):
        model.predict(X[:1])
    assert 50 < len(calls) < 200


@pytest.mark.parametrize(("kernel", "value", "message"), [("chi2", -1.0, "Negative"), ("poly", 1e200, "not finite")])
def test_bad_rows_get_the_same_errors(kernel, value, message, as_if_new):
    model = wm.SVC(kernel=kernel).fit(ROWS["ordinary"], np.arange(60) % 2)
    as_if_new()
    with pytest.raises(ValueError, match=message):
        model.predict(np.full((1, 4), value))
