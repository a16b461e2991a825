"""Fits on two real worker processes. A small ``cache_size`` makes a small problem take many rounds."""

import pickle
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.problems import blobs, counts, noisy, rbf, wavy
from widemargin.backends.cluster.shards import Shards
from widemargin.cli import main
from widemargin.search.trials import Trials
from widemargin.solvers.dual.cluster import ClusterScores

pytestmark = pytest.mark.xdist_group("cluster")
SMALL = {"cache_size": 0.6}


def spread(X, rows=400):
    return da.from_array(X, (rows, -1), asarray=False)


def assert_same_optimum(found, X, y, **fit):
    expected = clone(found).fit(X, y, **fit)
    assert found.fit_report_.status == "converged"
    proof = wm.certify(found, X, y, **fit)
    assert proof.kkt_violation <= found.tol
    assert proof.constraint_violation < 1e-9
    assert proof.dual_objective == pytest.approx(expected.fit_report_.dual_objective, rel=1e-4)


def before_round(monkeypatch, number, action):
    plain, count = ClusterScores.improve, iter(range(1, 10**6))

    def spied(self, *arguments):
        if next(count) == number:
            action()
        return plain(self, *arguments)

    monkeypatch.setattr(ClusterScores, "improve", spied)
    return count


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(**SMALL),
        wm.SVC(kernel="linear", C=0.1, **SMALL),
        wm.SVC(kernel=lambda A, B: rbf(A, B, 0.3), shrinking=False, **SMALL),
        wm.NuSVC(nu=0.6, **SMALL),
        wm.SVR(**SMALL),
        wm.NuSVR(**SMALL),
        wm.OneClassSVM(**SMALL),
        wm.KernelRidge(kernel="rbf", gamma="scale", fit_intercept=True),
        wm.KernelRidge(),
    ],
    ids=lambda model: f"{type(model).__name__}-{getattr(model.kernel, '__name__', model.kernel)}",
)
def test_the_optimum_is_that_of_one_machine(client, model):
    X, y = wavy(1600 if isinstance(model, wm.KernelRidge) else 800) if is_regressor(model) else noisy(1000)
    assert_same_optimum(clone(model).fit(spread(X), da.from_array(y, 333)), X, y)


def test_uneven_empty_and_one_class_chunks_with_weights(client):
    X, y = noisy(1000)
    X, y, weights = X[np.argsort(y)], np.array(["no", "yes"])[np.sort(y)], np.arange(1000.0) % 3
    chunks = da.from_array(X, ((0, 7, 493, 0, 499, 1), (3, 1)))
    model = wm.SVC(**SMALL).fit(chunks, da.from_array(y, 77), da.from_array(weights, 500))
    assert_same_optimum(model, X, y, sample_weight=weights)
    assert model.kernel_.gamma == pytest.approx(wm.SVC().fit(X, y, weights).kernel_.gamma, rel=1e-12)
    assert_array_equal(model.predict(chunks).compute(), model.predict(X))
    assert model.score(chunks, da.from_array(y, 77)) == model.score(X, y)


def test_sparse_blocks_many_classes_and_probabilities(client):
    X = counts(700, 300, 8)
    y = np.digitize(X @ np.sin(np.arange(300)), [-0.2, 0.6])
    model = wm.SVC(probability=True, random_state=0, **SMALL).fit(spread(X), y)
    assert_same_optimum(model, X, y)
    assert_allclose(model.predict_proba(spread(X)).compute(), model.predict_proba(X))


def test_data_frames_keep_their_column_names(client):
    X, y = noisy(600)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=y)
    lazy = dd.from_pandas(frame, npartitions=3)
    model = wm.SVC(**SMALL).fit(lazy[list("abcd")], lazy["label"].repartition(npartitions=2))
    assert_array_equal(model.feature_names_in_, list("abcd"))
    assert_allclose(model.decision_function(lazy[list("abcd")]).compute(), model.decision_function(frame[list("abcd")]))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(lazy[list("bacd")])


def test_the_hard_margin(client):
    X, y = blobs(size=400, spread=0.3)
    assert_same_optimum(wm.SVC(C=np.inf, kernel="linear", **SMALL).fit(spread(X), y), X, y)
    with pytest.raises(wm.NotSeparableError):
        wm.SVC(C=np.inf, kernel="linear", **SMALL).fit(spread(noisy(800)[0]), y)


def test_bad_input_is_named(client):
    X, y = noisy(600)
    with pytest.raises(ValueError, match="X has 600 rows, but y has 599"):
        wm.SVC().fit(spread(X), y[1:])
    X[555, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        wm.SVC().fit(spread(X), y)


def test_a_limit_gives_the_best_model_so_far(client):
    X, y = noisy(1000)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = wm.SVC(max_iter=100, **SMALL).fit(spread(X), y)
    assert model.fit_report_.kkt_violation == pytest.approx(wm.certify(model, X, y).kkt_violation, abs=1e-3)


def test_the_client_fetches_only_working_sets_and_support_vectors(client, monkeypatch):
    fetched, plain = [], Shards.__getitem__
    monkeypatch.setattr(Shards, "__getitem__", lambda self, rows: fetched.append(len(rows)) or plain(self, rows))
    X, y = blobs(size=10_000, spread=0.6)
    model = wm.SVC(cache_size=2).fit(spread(X, 3000), y)
    assert_same_optimum(model, X, y)
    assert max(fetched) < 2100
    assert len(pickle.dumps(model)) < X.nbytes / 4


def test_a_fit_outlives_a_worker(client, monkeypatch):
    victim = next(iter(client.run(lambda: psutil.Process().pid).values()))
    rounds = before_round(monkeypatch, 3, psutil.Process(victim).kill)
    X, y = noisy(1500)
    model = wm.SVC(**SMALL).fit(spread(X), y)
    assert next(rounds) > 4
    assert_same_optimum(model, X, y)


def test_an_interrupt_frees_the_workers(client, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    before_round(monkeypatch, 2, interrupt)
    (X, y), model = noisy(1500), wm.SVC(**SMALL)
    with pytest.raises(KeyboardInterrupt) as kept:  # its traceback holds the futures, as a notebook's does
        model.fit(spread(X), y)
    deadline = time.monotonic() + 20
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert kept.traceback
    assert not any(client.has_what().values())
    assert not hasattr(model, "support_")


@pytest.mark.parametrize("model", [wm.SVC(), wm.LogisticRegression(), wm.LinearSVR(), wm.KernelPerceptron()], ids=repr)
def test_without_a_client_fit_computes_and_predict_stays_lazy(model):
    X, y = blobs()
    seen = []
    lazy = spread(X, 15).map_blocks(lambda block: seen.append(1) or block, meta=X[:0])
    predicted = clone(model).fit(spread(X, 15), da.from_array(y)).predict(lazy)
    assert not seen
    assert predicted.chunks == ((15, 15, 10),)
    assert_allclose(predicted.compute(), clone(model).fit(X, y).predict(X))


@pytest.mark.parametrize("grid", [{"svc__C": [0.1, 1, 10], "svc__gamma": [0.1, 1]}, "auto"], ids=["grid", "auto"])
def test_a_search_runs_on_the_workers(local_cluster, request, monkeypatch, grid):
    X, y = noisy(150)
    search = wm.GridSearchCV(make_pipeline(StandardScaler(), wm.SVC()), grid, cv=3)
    expected = clone(search).fit(X, y)
    request.getfixturevalue("client")
    monkeypatch.setattr(Trials, "_trial", lambda *_: pytest.fail("a fit ran on the client"))
    search.fit(spread(X), y)
    assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert_array_equal(search.predict(X), expected.predict(X))


def test_the_command_takes_a_scheduler(local_cluster, tmp_path, monkeypatch):
    X, y = noisy(600)
    pd.DataFrame(X, columns=list("abcd")).assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    rounds = before_round(monkeypatch, 0, None)
    command = ["train", str(tmp_path / "rows.csv"), "--target", "label", "-o", str(tmp_path / "out.model")]
    result = CliRunner().invoke(
        main, [*command, "--set", "cache_size=0.6", "--scheduler", local_cluster.scheduler_address]
    )
    assert result.exit_code == 0, result.output
    assert "converged" in result.output
    assert next(rounds) > 1
