"""A sweep of inputs that nothing was tuned for, beside scikit-learn. One thing changes at a time."""

import importlib
import multiprocessing
import statistics
import sys
import time
import warnings
from dataclasses import dataclass, field, replace

import joblib
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import make_classification, make_friedman1

import widemargin
from benchmarks.data import Data
from benchmarks.measure import figure, seconds, table

PEERS = {"KernelRidge": "kernel_ridge", "LogisticRegression": "linear_model"}
CLASSIFIERS = ("SVC", "NuSVC", "LinearSVC", "LogisticRegression")
ESTIMATORS = (*CLASSIFIERS, "SVR", "NuSVR", "OneClassSVM", "LinearSVR", "KernelRidge")
FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
    "data frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "unscaled": lambda X: (X + 3) * np.geomspace(1e-2, 1e4, X.shape[1]),
    "CSR": sp.csr_matrix,
}
UNLISTED = {"svmguide3": "", "mushrooms": "", "anomaly_mammography": "", "cpusmall": "real"}
_WORTH_THREADS = 1000  # rows: scikit-learn's search of fewer is faster on one core
_PATIENCE = 4  # the peer is stopped once it has taken this many times as long


@dataclass(frozen=True)
class Case:
    estimator: str = "SVC"
    rows: int = 3000
    features: int = 20
    density: float = 1.0
    classes: int = 2
    minority: float = 0.5
    noise: float = 0.03
    repeats: int = 1
    form: str = ""
    data: str = ""
    parameters: dict = field(default_factory=dict)
    search: bool = False

    def __str__(self):
        changed = {name: value for name, value in vars(self).items() if value != getattr(Case(), name)}
        changed |= changed.pop("parameters", {})
        return ", ".join(
            [self.estimator, *(f"{name}={value}" for name, value in changed.items() if name != "estimator")]
        )

    def load(self, folder):
        if self.form.endswith("embeddings"):
            X, y, *_ = Data("glosses", "unit", self.rows, labels="parity" * (self.classes == 2)).load(folder)
            return X.astype(np.float32 if "float32" in self.form else np.float64), y
        if self.data:
            return Data(self.data, "std", labels=UNLISTED[self.data]).load(folder)[:2]
        random, rows = np.random.default_rng(0), self.rows // self.repeats
        if self.density < 1:
            X = sp.random(rows, self.features, self.density, "csr", rng=random)
            y = X @ random.normal(size=self.features)
            y = y > np.median(y) if self.estimator in CLASSIFIERS else y
        elif self.estimator in CLASSIFIERS:
            shape = {
                "n_informative": min(self.features, 10),
                "n_redundant": 0,
                "n_clusters_per_class": 1 + (self.features > 1),
            }
            weights = [self.minority] if self.classes == 2 else None
            X, y = make_classification(
                rows, self.features, n_classes=self.classes, weights=weights, flip_y=self.noise, random_state=0, **shape
            )
        else:
            X, y = make_friedman1(rows, max(5, self.features), noise=1.0, random_state=0)
            X, y = (X[:, : self.features] - 0.5) * 12**0.5, (y - y.mean()) / y.std()
        repeated = np.arange(rows * self.repeats) % rows
        return FORMS.get(self.form, lambda X: X)(X[repeated]), y[repeated]


def cases(folder):
    for name in ESTIMATORS:
        base = Case(name, parameters={"KernelRidge": {"kernel": "rbf"}}.get(name, {}))
        yield from (replace(base, rows=rows) for rows in (20, 200, 3000, 12_000))
        yield from (replace(base, features=width, rows=1500) for width in (1, 3, 300, 5000))
        yield from (replace(base, features=2000, density=density) for density in (0.001, 0.05))
        yield from (replace(base, form=form) for form in FORMS)
        yield from (replace(base, form=form, rows=100) for form in ("data frame", "CSR"))
        yield replace(base, repeats=30)
        yield from (replace(base, form="embeddings", rows=rows) for rows in (100, 600))
        yield replace(base, form="float32 embeddings", rows=2000)
        if name in CLASSIFIERS:
            yield from (replace(base, classes=classes) for classes in (3, 5, 30, 200))
            if name != "NuSVC":  # its default nu is infeasible for classes this unequal
                yield replace(base, form="embeddings", rows=1500, classes=24)
            yield replace(base, noise=0.6)
        if name in ("SVC", "SVR", "LinearSVC", "LinearSVR", "LogisticRegression"):
            yield from (replace(base, parameters={"C": C}) for C in (1e-3, 1e2, 1e6))
        is_regressor = name not in (*CLASSIFIERS, "OneClassSVM")
        usable = (data for data, labels in UNLISTED.items() if folder and bool(labels) == is_regressor)
        yield from (replace(base, data=data) for data in usable if name != "NuSVC" or data == "mushrooms")
    yield from (Case(name, 500_000, 4, noise=0.0) for name in ("SVC", "LinearSVC", "LogisticRegression"))
    yield from (Case(name, 20_000, minority=0.001, noise=0.0) for name in ("SVC", "LinearSVC", "LogisticRegression"))
    for name in ("SVC", "SVR"):
        yield from (Case(name, parameters={"gamma": 10.0**power}) for power in range(-4, 3))
        for rows in (200, 3000):
            yield from (Case(name, rows, parameters={"kernel": kernel}) for kernel in ("linear", "poly", "sigmoid"))
        yield from (Case(name, rows, search=True) for rows in (100, 1500))
    yield from (Case(rows=rows, classes=4, parameters={"probability": True}) for rows in (100, 3000))
    yield Case("KernelRidge")
    yield Case("LinearSVC", parameters={"loss": "hinge"})
    yield Case("LinearSVC", parameters={"penalty": "l1"})
    yield Case("LinearSVC", classes=5, parameters={"multi_class": "crammer_singer"})


def _timings(case, X, y, *, ours):
    """Yield the seconds to fit, to predict, and to predict one row."""
    home = widemargin if ours else importlib.import_module(f"sklearn.{PEERS.get(case.estimator, 'svm')}")
    model = getattr(home, case.estimator)(**case.parameters)
    if case.search:
        home = widemargin if ours else importlib.import_module("sklearn.model_selection")
        cores = -1 if ours or case.rows >= _WORTH_THREADS else 1
        model = home.GridSearchCV(model, {"C": [0.1, 1, 10], "gamma": [0.01, 0.1]}, n_jobs=cores)
    many, one = X[:2000], X[:1]
    for call in (lambda: model.fit(X, y), lambda: model.predict(many), lambda: model.predict(one)):
        started = time.perf_counter()
        call()
        first = time.perf_counter() - started
        yield first if first > (8 if ours else 0.3) else seconds(call, patience=0.05, most=15)


def _send_timings(pipe, *arguments):
    warnings.simplefilter("ignore")
    pipe.send("ready")
    with joblib.parallel_config("threading"):  # LIBSVM frees the GIL, and processes would take seconds to start
        for value in _timings(*arguments, ours=False):
            pipe.send(value)


def _peer_timings(case, X, y, ours):
    """As many as come in time."""
    context = multiprocessing.get_context("forkserver")  # a plain fork would slow this process's next fit
    context.set_forkserver_preload(
        [__name__, "sklearn.svm", "sklearn.model_selection", *(f"sklearn.{m}" for m in PEERS.values())]
    )
    receiver, sender = multiprocessing.Pipe(duplex=False)
    peer, found = context.Process(target=_send_timings, args=(sender, case, X, y)), []
    peer.start()
    receiver.recv()
    while len(found) < len(ours) and receiver.poll(0.7 + _PATIENCE * ours[len(found)]):
        found.append(receiver.recv())
    peer.kill()
    peer.join()
    return found


def cliffs(folder, chosen=""):
    warnings.simplefilter("ignore")
    ratios, behind, count = {}, [], 0
    for case in (case for case in cases(folder) if chosen in str(case)):
        X, y = case.load(folder)
        ours, count = list(_timings(case, X, y, ours=True)), count + 1
        theirs = _peer_timings(case, X, y, ours)
        print(
            case,
            *(f"{1e3 * a:.2f}/{1e3 * b:.2f}" for a, b in zip(ours, [*theirs, *[np.inf] * 3], strict=False)),
            file=sys.stderr,
        )
        theirs = theirs or [0.3 + _PATIENCE * ours[0]]
        for call, mine, peer in zip(("fit", "predict", "one row"), ours, theirs, strict=False):
            ratios.setdefault(case.estimator, {}).setdefault(call, []).append(peer / mine)
            if mine > peer + 1e-3:
                behind.append([f"{case}: {call}", figure(1e3 * mine), figure(1e3 * peer)])
    summary = [
        [
            name,
            len(found["fit"]),
            *(f"{figure(statistics.median(each))} ({figure(min(each))})" for each in found.values()),
        ]
        for name, found in ratios.items()
    ]
    return "\n\n".join(
        [
            table(["x scikit-learn: median (least)", "Cases", "Fit", "Predict", "One row"], summary),
            table([f"Behind by more than 1 ms, of {count} cases", "Ours, ms", "scikit-learn, ms"], behind),
        ]
    )
