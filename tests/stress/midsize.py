"""Seeded problems of 2,000 to 20,000 rows, where the shortcuts switch on, each checked against `oracle`."""

import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import sklearn.model_selection
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.problems import counts
from tests.stress import oracle

KINDS = (
    *[wm.SVC] * 8,
    *(wm.NuSVC, wm.NuSVC, wm.SVR, wm.SVR, wm.NuSVR, wm.OneClassSVM, wm.KernelRidge, wm.KernelLogisticRegression),
    *(wm.LinearSVC, wm.LinearSVR, wm.LogisticRegression),
)
OBJECTIVE_ACCURACY = 1e-5  # as the architecture page states it
SECONDS = 10.0  # for one fit: a noisy problem with a huge C can take hours, and is then checked as far as it got


def pick(random, *options):
    return options[random.integers(len(options))]


def draw_rows(random):
    """Return rows, and a signal that they explain in part."""
    form = pick(random, "narrow", "narrow", "narrow", "narrow", "wide", "indicators", "sparse", "sparse")
    count = int(2000 * (10 if form == "narrow" else 2.5) ** random.random() ** 1.5)
    if form == "sparse":
        X = counts(count, pick(random, 300, 3000, 100_000), pick(random, 8, 30), seed=random.integers(1 << 30))
    elif form == "indicators":
        X = (random.random((count, 60)) < 0.1) * 1.0
    else:
        X = random.normal(size=(count, 130 if form == "wide" else pick(random, 2, 5, 8, 20)))
    signal = X @ random.normal(size=X.shape[1])
    return X, signal / signal.std() + pick(random, 0.05, 0.3, 1.0) * random.normal(size=count)


def twist(random, X):
    count = X.shape[0]
    beside = (lambda column: sp.hstack([X, column[:, None]], format="csr")) if sp.issparse(X) else None
    beside = beside or (lambda column: np.column_stack([X, column]))
    scaled = lambda factors: sp.diags_array(factors) @ X  # noqa: E731
    twists = {
        "offset column": lambda: beside(10.0 ** random.uniform(3, 9) + random.integers(30, size=count)),
        "patchy column": lambda: beside((1e8 + random.integers(4, size=count)) * (random.random(count) < 0.3)),
        "times": lambda: beside(1.7e9 + random.uniform(0, 3e7, count)),
        "offset": lambda: X if sp.issparse(X) else X + 10.0 ** random.uniform(1, 8),
        "outliers": lambda: scaled(np.where(np.arange(count) < 5, 10.0 ** random.uniform(1, 6), 1.0)),
        "scale": lambda: X * 10.0 ** random.uniform(-6, 4),
        "repeats": lambda: X[np.where(random.random(count) < 0.3, random.integers(50, size=count), np.arange(count))],
    }
    return twists[pick(random, *twists)]() if random.random() < 0.55 else X


def scale_gamma(X):
    entries = X.shape[0] * X.shape[1]
    return 1 / (X.shape[1] * ((X**2).sum() / entries - X.mean() ** 2 if sp.issparse(X) else X.var()))


def draw_model(random, X, plain_X):
    model = pick(random, *KINDS)()
    kernels = ["rbf"] * 6 + ["linear", "poly"] + ["laplacian"] * (X.shape[1] < 30)
    options = {
        "C": 10.0 ** pick(random, random.uniform(-3, 6), random.uniform(-1, 2)),
        "alpha": 10.0 ** random.uniform(-3, 2),
        "nu": random.uniform(0.05, 0.6),
        "kernel": pick(random, *kernels),
        # The scale of the rows before their twist is the hostile one: an offset then makes the norms cancel.
        "gamma": scale_gamma(pick(random, X, plain_X)) * 10.0 ** pick(random, random.uniform(-9, 3), random.normal()),
        "coef0": 1.0,
        "class_weight": pick(random, None, None, "balanced", {0: 3.0}),
        "cache_size": pick(random, 200, 200, 5),
        "shrinking": random.random() < 0.9,
        "l1_ratio": pick(random, 0.0, 0.5, 1.0),
        "fit_intercept": random.random() < 0.8,
        "random_state": 0,
        "max_time": SECONDS,
    }
    if isinstance(model, wm.LinearSVC):
        options |= pick(random, {}, {"loss": "hinge"}, {"penalty": "l1"})
    if isinstance(model, wm.NuSVC):
        options["class_weight"] = None
    if random.random() < 0.12:
        options["max_iter"] = pick(random, 2, 300, 5000) if hasattr(model, "cache_size") else 2
    return model.set_params(**{name: value for name, value in options.items() if name in model.get_params()})


def draw(seed):
    random = np.random.default_rng([seed, 1])
    plain_X, signal = draw_rows(random)
    X = twist(random, plain_X)
    model = draw_model(random, X, plain_X)
    if isinstance(model, wm.KernelRidge | wm.KernelLogisticRegression):  # every row is a support vector
        X, signal = X[:4000], signal[:4000]
    y = signal
    if is_classifier(model):
        classes = pick(random, 2, 2, 2, 3, 5, 12) if hasattr(model, "cache_size") else pick(random, 2, 3)
        shares = np.arange(1, classes) / classes + random.uniform(-0.3, 0.3, classes - 1) / classes
        y = np.digitize(signal, np.quantile(signal, shares))
        if isinstance(model, wm.NuSVC):
            model.nu = min(model.nu, 0.3 if classes > 2 else 0.6)
    weights = pick(random, None, None, random.integers(3, size=len(y)) * 1.0, 10.0 ** random.uniform(-1, 1, len(y)))
    storage = np.random.default_rng([seed, 2])
    if storage.random() < 0.25 and hasattr(model, "cache_size"):
        model.cache_size = 25  # a store then drops rows, or has only some columns
    return random, model, X.astype(pick(storage, *[float] * 5, np.float32)), y, weights


def check_report(model, X, y, weights):
    """Return the oracle's scores, and their noise."""
    scores, noise = oracle.scores_of(model, X)
    report = model.fit_report_
    if not report.is_known:
        assert report.status == "max_time", report
        return scores, noise
    for name, expected in oracle.judge(model, X, y, weights, scores, noise).items():
        allowed = expected.slack + (
            1e-6 * model.tol if name == "kkt_violation" else 1e-9 * abs(report.primal_objective)
        )
        allowed += (1e-6 if name == "kkt_violation" else OBJECTIVE_ACCURACY) * abs(expected.value)
        assert abs(getattr(report, name) - expected.value) <= 2 * allowed, (name, report, expected)
        if name == "kkt_violation" and report.status == "converged":
            assert expected.value <= model.tol + min(expected.slack, model.tol), (report, expected)
    assert report.status != "converged" or report.kkt_violation <= model.tol, report
    assert report.dual_objective <= report.primal_objective or report.status != "converged", report
    return scores, noise


def check_labels(random, model, X, scores, noise):
    if is_regressor(model):
        assert (abs(model.predict(X) - scores[:, 0]) <= 2 * noise[:, 0] + 1e-9 * abs(scores).max()).all()
        return
    predicted, (expected, is_clear) = model.predict(X), oracle.labels_of(model, scores, noise)
    assert_array_equal(predicted[is_clear], expected[is_clear])
    if scores.shape[1] == 1 and is_classifier(model):
        assert_array_equal(predicted, model.classes_[(model.decision_function(X) > 0) * 1])
    some = random.choice(np.flatnonzero(is_clear), 700) if is_clear.any() else []
    for batch in (some, some[:1]) if len(some) else ():
        assert_array_equal(model.predict(X[batch]), predicted[batch])
    far = X[:700] * 10.0 ** random.uniform(-2, 2)
    expected, is_clear = oracle.labels_of(model, *oracle.scores_of(model, far))
    assert_array_equal(model.predict(far)[is_clear], expected[is_clear])


def check_copies(model, X):
    with tempfile.TemporaryDirectory() as folder:
        wm.save(model, Path(folder) / "model")
        copies = wm.load(Path(folder) / "model"), pickle.loads(pickle.dumps(model))
    for name in ("predict", "decision_function", "predict_proba"):
        for copy in copies if hasattr(model, name) else ():
            assert_array_equal(getattr(copy, name)(X[:1500]), getattr(model, name)(X[:1500]))
    assert repr(copies[0].fit_report_) == repr(copies[1].fit_report_) == repr(model.fit_report_)  # it may hold NaN


def assert_same_optimum(one, other):
    """Each report's bounds must hold for the other, as the optimum lies between them."""
    for low, high in ((one, other), (other, one)):
        assert low.dual_objective <= high.primal_objective + 2 * OBJECTIVE_ACCURACY * abs(high.primal_objective)


def with_probability(plain, X, y, weights):
    model = clone(plain).set_params(probability=True).fit(X, y, weights)
    worth = model.predict_proba(X[:2000]) * plain.class_weight_
    assert_array_equal(model.predict(X[:2000]), model.classes_[worth.argmax(axis=1)])
    return model


def with_warm_start(plain, X, y, weights):
    name = "C" if hasattr(plain, "C") else "nu"
    model = clone(plain).set_params(warm_start=True, **{name: getattr(plain, name) / 1.5}).fit(X, y)
    return model.set_params(**{name: getattr(plain, name)}).fit(X, y, weights)


def with_generous_limits(plain, X, y, weights):
    model = clone(plain).set_params(max_time=1e6, max_iter=10**12).fit(X, y, weights)
    assert model.fit_report_.status == "converged"
    return model


def with_a_search(plain, X, y, weights):
    name, reports = next(name for name in ("C", "nu", "alpha") if hasattr(plain, name)), []

    def record(model, X, y=None, sample_weight=None):
        reports.append((getattr(model, name), model.fit_report_))
        return getattr(model, name)

    grid, fit = {name: [getattr(plain, name) / 1.5, getattr(plain, name)]}, {"sample_weight": weights}
    folds = [(np.arange(len(y) // 4, len(y)), np.arange(len(y) // 4))]
    sklearn.model_selection.GridSearchCV(plain, grid, scoring=record, cv=folds, refit=False).fit(X, y, **fit)
    search = wm.GridSearchCV(plain, grid, scoring=record, cv=folds).fit(X, y, **fit)
    for (their_value, theirs), (our_value, ours) in zip(reports[:2], reports[2:], strict=True):
        assert their_value == our_value
        if theirs.status == ours.status == "converged":
            assert_same_optimum(theirs, ours)
    assert_allclose(search.cv_results_["mean_test_score"], grid[name])
    return search.best_estimator_


def check(seed):
    """Return how the fit ended, or raise."""
    random, model, X, y, weights = draw(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ConvergenceWarning)
        report = model.fit(X, y, weights).fit_report_
        check_labels(random, model, X, *check_report(model, X, y, weights))
        check_copies(model, X)
        options = [with_generous_limits, with_a_search]
        options += [with_warm_start] * hasattr(model, "warm_start") + [with_probability] * 2 * hasattr(
            model, "probability"
        )
        option = pick(random, *options)
        if report.status == "converged" and report.seconds < SECONDS / 5:
            other = option(model, X, y, weights)
            check_report(other, X, y, weights)
            if other.fit_report_.status == "converged":
                assert_same_optimum(report, other.fit_report_)
    return report.status
