"""The linear models beside scikit-learn, intelex, LIBLINEAR and Snap ML."""

import importlib.util
import sys
import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
import sklearn.linear_model
import sklearn.svm
from scipy.special import logsumexp

import widemargin
from benchmarks import workloads
from benchmarks.data import Data, sparse_rows
from benchmarks.measure import figure, fit_cost, isolated, mean_row, seconds, table
from widemargin import losses

OURS = {
    "hinge": partial(widemargin.LinearSVC, loss="hinge"),
    "squared_hinge": widemargin.LinearSVC,
    "logistic": widemargin.LogisticRegression,
}
WIDE = [
    workloads.Workload(title, data, estimator, parameters)
    for title, data, estimator, parameters in (
        (
            "L1 logistic, news20 parity, CSR, C=10",
            Data("news20", "tfidf", 6000, sparse=True, labels="parity"),
            "LogisticRegression",
            {"C": 10, "l1_ratio": 1},
        ),
        ("L1 softmax, connect4, dense", Data("connect4", rows=2000), "LogisticRegression", {"l1_ratio": 1}),
        ("Softmax, mnist, 8,000 rows", Data("mnist", "pixels", 8000), "LogisticRegression", {}),
        ("LinearSVC, mnist, 3,000 rows, C=0.1", Data("mnist", "pixels", 3000), "LinearSVC", {"C": 0.1}),
        ("LinearSVC, 100 x 20,000", Data("shifted_noise"), "LinearSVC", {}),
    )
]
TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)


def _estimator(module, name, **fixed):
    def fit(X, y, C, **tol):
        model = getattr(importlib.import_module(module), name)(C=C, **fixed, **tol).fit(X, y)
        return model.coef_, model.intercept_

    return fit


def _liblinear(solver):
    def fit(X, y, C, tol=None):
        options = f"-s {solver} -c {C} -B 1 -q" + (f" -e {tol}" if tol else "")
        model = importlib.import_module("liblinear.liblinearutil").train(y.astype(float), X, options)
        labels = np.array(model.get_labels())
        columns = 1 if len(labels) == 2 else len(labels)
        theta = np.ctypeslib.as_array(model.w, (X.shape[1] + 1, columns)).T.copy()
        theta = theta * np.sign(labels[0] - labels[1]) if columns == 1 else theta[np.argsort(labels)]
        return theta[:, :-1], theta[:, -1]

    return fit


def _snap(name):
    def fit(X, y, C, **tol):
        kind = getattr(importlib.import_module("snapml"), name)
        model = kind(regularizer=1 / C, fit_intercept=True, n_jobs=2, **tol).fit(X, y.astype(np.float32))
        return np.atleast_2d(model.coef_), np.ravel(model.intercept_)

    return fit


def _logistic(module, solver):
    return _estimator(module, "LogisticRegression", solver=solver, max_iter=2000)


# Each peer, and whether it penalises the intercept. The likeliest to be fastest come first.
PEERS = {
    "hinge": {
        "LIBLINEAR": (_liblinear(3), True),
        "scikit-learn": (_estimator("sklearn.svm", "LinearSVC", loss="hinge"), True),
        "Snap ML": (_snap("SupportVectorMachine"), True),
    },
    "squared_hinge": {
        "scikit-learn": (_estimator("sklearn.svm", "LinearSVC"), True),
        "LIBLINEAR primal": (_liblinear(2), True),
        "LIBLINEAR dual": (_liblinear(1), True),
    },
    "logistic": {
        "newton-cg": (_logistic("sklearn.linear_model", "newton-cg"), False),
        "newton-cholesky": (_logistic("sklearn.linear_model", "newton-cholesky"), False),
        "lbfgs": (_logistic("sklearn.linear_model", "lbfgs"), False),
        "intelex": (_logistic("sklearnex.linear_model", "lbfgs"), False),
        "LIBLINEAR": (_liblinear(0), True),
        "Snap ML": (_snap("LogisticRegression"), True),
    },
}


def objective(loss, X, y, C, coef, intercept, penalised=False):
    scores, is_own = X @ coef.T + intercept, y[:, None] == np.unique(y)[-len(coef) :]
    if loss == "logistic" and len(coef) > 1:
        total = (logsumexp(scores, axis=1) - scores[is_own]).sum()
    else:
        total = getattr(losses, loss)(np.where(is_own, scores, -scores)).sum()
    return C * total + (np.square(coef).sum() + penalised * np.square(intercept).sum()) / 2


def _fastest_peer(loss, X, y, C):
    """With the hinge a peer runs once with its defaults. Otherwise it gets the loosest tol that reaches 1e-4."""
    with_ones = sp.hstack([X, np.ones((len(y), 1))]).tocsr() if sp.issparse(X) else np.c_[X, np.ones(len(y))]
    optimum = {
        penalised: OURS[loss](C=C, tol=1e-6, fit_intercept=not penalised).fit(rows, y).fit_report_.primal_objective
        for penalised, rows in ((False, X), (True, with_ones))
    }
    best, softmax = (np.inf, "", 0.0), loss == "logistic" and len(np.unique(y)) > 2
    for name, (fit, penalised) in PEERS[loss].items():
        if (softmax and penalised) or (name == "newton-cholesky" and X.shape[1] > 2000):
            continue  # it has no softmax, or no room for the Hessian
        for tol in [{}] if loss == "hinge" else [{"tol": tol} for tol in TOLERANCES]:
            try:
                started = time.perf_counter()
                solution = fit(X, y, C, **tol)
            except ImportError:
                break
            elapsed = time.perf_counter() - started
            excess = objective(loss, X, y, C, *solution, penalised) / optimum[penalised] - 1
            if loss == "hinge" or excess <= 1e-4:
                elapsed = seconds(partial(fit, X, y, C, **tol), 1) if elapsed < min(1, 3 * best[0]) else elapsed
                best = min(best, (elapsed, name, excess))
                break
            if elapsed > 2 * best[0] + 0.5:
                break
    return best


def _compare(workload, folder, chosen):
    warnings.simplefilter("ignore")
    (X, y, *_), C, results = workload.data.load(folder), workload.parameters.get("C", 1), {}
    for loss in chosen:
        model = OURS[loss](C=C).fit(X, y)
        excess = (
            objective(loss, X, y, C, model.coef_, model.intercept_) / widemargin.certify(model, X, y).dual_objective - 1
        )
        if excess > 1e-4:
            raise AssertionError(f"{workload.title}, {loss}: a fast wrong answer, {excess:.1e} above the optimum")
        time.sleep(0.3)  # a peer's idle threads spin for a while
        results[loss] = seconds(partial(model.fit, X, y), 1), excess, *_fastest_peer(loss, X, y, C)
    return results


def linear(folder, chosen=("hinge", "squared_hinge")):
    results, tables = {}, []
    for workload in workloads.LINEAR:
        results[workload.title] = isolated(_compare, workload, folder, chosen)
        print(workload.title, results[workload.title], file=sys.stderr)
    for loss in chosen:
        rows, ratios = [], []
        for title, result in results.items():
            ours, excess, theirs, name, their_excess = result[loss]
            ratios.append(theirs / ours)
            rows.append(
                [
                    title,
                    figure(ours),
                    f"{figure(theirs)} ({name})",
                    figure(ratios[-1]),
                    f"{max(excess, 0):.0e} / {max(their_excess, 0):.0e}",
                ]
            )
        header = [loss.replace("_", " ").capitalize(), "Fit, s", "Fastest peer, s", "x fastest", "Above the optimum"]
        tables.append(table(header, [*rows, mean_row({3: ratios}, 5)]))
    return "\n\n".join(tables)


def logistic(folder):
    return linear(folder, ("logistic",))


def _wide_peers(workload, X, y):
    """Each peer with its defaults. LIBLINEAR has no softmax, saga takes minutes on text, and skglm is one-vs-rest."""
    parameters = workload.parameters
    if workload.estimator == "LinearSVC":
        return {"scikit-learn": sklearn.svm.LinearSVC(**parameters)}
    kind = partial(sklearn.linear_model.LogisticRegression, **parameters)
    if not parameters.get("l1_ratio"):
        return {"lbfgs": kind()}
    if len(np.unique(y)) > 2:
        return {"saga": kind(solver="saga")}
    peers = {"liblinear": kind(solver="liblinear")}
    if importlib.util.find_spec("skglm"):
        alpha = 1 / (parameters.get("C", 1) * X.shape[0])
        peers["skglm"] = importlib.import_module("skglm").SparseLogisticRegression(alpha=alpha)
    return peers


def _compare_wide(workload, folder):
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = workload.data.load(folder)
    ours = getattr(widemargin, workload.estimator)(**workload.parameters).fit(X, y)
    proof = widemargin.certify(ours, X, y)
    if proof.kkt_violation > ours.tol:
        raise AssertionError(f"{workload.title}: a fast wrong answer, {proof.kkt_violation:.1e} above the optimum")
    elapsed = seconds(partial(ours.fit, X, y), 2)
    peers = _wide_peers(workload, X, y)
    theirs, name = min((seconds(partial(peer.fit(X, y).fit, X, y), 2), name) for name, peer in peers.items())
    scores = [model.score(X_test, y_test) for model in (ours, peers[name])]
    ours.coef_, ours.intercept_ = np.atleast_2d(peers[name].coef_), np.ravel(peers[name].intercept_)
    their_excess = widemargin.certify(ours, X, y).primal_objective / proof.dual_objective - 1
    return elapsed, theirs, name, f"{proof.kkt_violation:.0e} / {their_excess:.0e}", "{:.4f} / {:.4f}".format(*scores)


def wide_linear(folder):
    rows, ratios = [], []
    for workload in WIDE:
        ours, theirs, name, *checks = isolated(_compare_wide, workload, folder)
        ratios.append(theirs / ours)
        rows.append([workload.title, figure(ours), f"{figure(theirs)} ({name})", figure(ratios[-1]), *checks])
    header = ["Workload", "Fit, s", "Fastest peer, s", "x fastest", "Above the optimum", "Test accuracy"]
    return table(header, [*rows, mean_row({3: ratios}, 6)])


def linear_kernel(folder):
    rows = []
    for title, data, C in (("magic, C=10", workloads.MAGIC, 10), ("news20, 5,000 rows", workloads.NEWS, 1)):
        X, y, X_test, _ = data.load(folder)
        models = widemargin.SVC(kernel="linear", C=C).fit(X, y), sklearn.svm.SVC(kernel="linear", C=C, cache_size=2000)
        fits = [seconds(partial(model.fit, X, y)) for model in models]
        predictions = [seconds(partial(model.predict, X_test), 1) for model in models]
        rows.append([title, *map(figure, (*fits, fits[1] / fits[0], *predictions))])
    return table(['`SVC(kernel="linear")`', "Fit, s", "scikit-learn, s", "x", "Predict, s", "scikit-learn, s"], rows)


def _at_scale(loss, rows, is_sparse):
    random = np.random.default_rng(0)
    X = sparse_rows(rows, 10**6, 70, random) / 50**0.5 if is_sparse else random.normal(size=(rows, 50))
    scores = X @ random.normal(size=X.shape[1])
    y = scores + scores.std() * random.normal(size=rows) / 2 > np.median(scores)
    OURS[loss]().fit(X[:5000], y[:5000])
    model, size = OURS[loss](), (X.data.nbytes + X.indices.nbytes if is_sparse else X.nbytes) / 2**20
    return *fit_cost(partial(model.fit, X, y)), size, model.fit_report_.status


def linear_scale(folder):
    rows = []
    for title, count, is_sparse in (
        ("2 million x 50, dense", 2 * 10**6, False),
        ("1 million x 1 million, sparse", 10**6, True),
    ):
        for loss in OURS:
            (quarter, *_), (whole, memory, size, status) = (
                isolated(_at_scale, loss, n, is_sparse) for n in (count // 4, count)
            )
            rows.append(
                [
                    f"{title}, {loss.replace('_', ' ')}",
                    figure(whole),
                    figure(whole / quarter),
                    figure(memory / size),
                    status,
                ]
            )
    return table(["Generated", "Fit, s", "x a quarter of the rows", "Extra memory / data", "Status"], rows)
