"""Small seeded problems, each checked against `certify` and an independent oracle."""

import itertools
import warnings

import numpy as np
import scipy.sparse as sp
import sklearn.svm
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.problems import KERNELS, solve_box_qp

MOST_QP_ROWS = 400
KINDS = (
    *(wm.SVC, wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR, wm.OneClassSVM, wm.KernelRidge, wm.KernelLogisticRegression),
    *(wm.LinearSVC, wm.LinearSVR, wm.LogisticRegression),
)


def draw_data(random):
    rows = int(random.choice([4, 12, 40, 150, 400, 2600], p=[0.1, 0.25, 0.3, 0.25, 0.09, 0.01]))
    X = random.normal(size=(rows, int(random.choice([1, 2, 5, 30]))))
    signal = X @ random.normal(size=X.shape[1]) + random.choice([0, 0.3, 3]) * random.normal(size=rows)
    twists = {
        "grid": lambda X: np.round(X),
        "repeats": lambda X: X[random.integers(1 + rows // 3, size=rows)],
        "columns": lambda X: X * 10.0 ** random.uniform(-3, 3, X.shape[1]),
        "scale": lambda X: X * 10.0 ** random.uniform(-6, 6),
        "offset": lambda X: X + 10.0 ** random.uniform(0, 6),
        "constant": lambda X: np.column_stack([X, np.ones(rows), X[:, 0]]),
        "outlier": lambda X: X * np.where(np.arange(rows) == 1, 1e3, 1)[:, None],
        "zeros": lambda X: X * (random.random(X.shape) < 0.3),
    }
    chosen = [name for name in twists if random.random() < 0.12]
    for name in chosen:
        X = twists[name](X)
    weights = [None, random.integers(4, size=rows) + np.eye(rows)[0], 10.0 ** random.uniform(-2, 2, rows)]
    return (
        X,
        signal,
        weights[random.choice(3, p=[0.6, 0.2, 0.2])],
        not {"columns", "scale", "offset", "outlier"} & {*chosen},
    )


def draw_model(random):
    def pick(*options):
        return options[random.integers(len(options))]

    model = pick(*KINDS)()
    options = {
        "C": 10.0 ** random.uniform(-3, 4),
        "alpha": 10.0 ** random.uniform(-4, 2),
        "nu": random.uniform(0.02, 0.7),
        "epsilon": pick(0.0, 0.1, 1.0),
        "kernel": pick("rbf", "rbf", "linear", "poly", "sigmoid", "laplacian", KERNELS["combined"][0]),
        "gamma": pick("scale", "scale", 10.0 ** random.uniform(-3, 1)),
        "coef0": pick(0.0, 1.0),
        "class_weight": pick(None, None, "balanced"),
        "fit_intercept": pick(True, True, False),
        "shrinking": pick(True, True, False),
        "cache_size": pick(200, 200, 0.1),
        "probability": pick(False, False, True),
        "l1_ratio": pick(0.0, 0.0, 0.5, 1.0),
        "random_state": 0,
        "max_time": 20.0,
    }
    if isinstance(model, wm.LinearSVC):
        options |= pick({}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"})
    if isinstance(model, wm.LinearSVR):
        options["loss"] = pick("epsilon_insensitive", "squared_epsilon_insensitive")
    if isinstance(model, wm.SVC) and random.random() < 0.1 and options["kernel"] != "sigmoid":
        options["C"] = np.inf
    return model.set_params(**{name: value for name, value in options.items() if name in model.get_params()})


def check_against_an_oracle(model, X, y, weights, proof):
    """On well-scaled problems: LIBSVM's solution must not beat our bound, and ridge must be its closed form."""
    name, parameters = type(model).__name__, model.get_params()
    if name == "KernelRidge" and not model.fit_intercept and weights is None:
        K = model.kernel_(X)
        expected = K @ np.linalg.solve(K + model.alpha * np.eye(len(K)), y)
        assert np.linalg.norm(model.predict(X) - expected) <= 1e-4 * np.linalg.norm(y)
    elif name in ("SVC", "SVR", "OneClassSVM") and weights is None and np.isfinite(parameters.get("C", 1)):
        peer = getattr(sklearn.svm, name)(kernel="precomputed", max_iter=20_000)
        peer.set_params(**{key: parameters[key] for key in ("C", "nu", "epsilon", "class_weight") if key in parameters})
        theirs, slack = wm.certify(peer.fit(K := model.kernel_(X), y), K, y), 1e-6 * (1 + abs(proof.primal_objective))
        assert theirs.dual_objective <= proof.primal_objective + slack
        assert proof.dual_objective <= theirs.primal_objective + slack


def hulls_meet(K, signs, bounds, total):
    """Whether the QP solver finds a point in both classes' hulls, which ``bounds`` may reduce."""
    P = K * np.outer(signs, signs) / abs(K).max(initial=1e-300)
    _, half_squared_distance, _ = solve_box_qp(P, np.zeros(len(K)), [signs > 0, signs < 0], [1, 1], bounds / total)
    return half_squared_distance < 1e-7


def some_pair_meets(model, X, y, weights):
    kernel = clone(model).set_params(max_iter=0, **{"C": 1} if hasattr(model, "C") else {}).fit(X, y, weights).kernel_
    for pair in itertools.combinations(np.unique(y[weights > 0]), 2):
        own = np.isin(y, pair) & (weights > 0)
        signs, costs = np.where(y[own] == pair[0], 1.0, -1.0), weights[own]
        if isinstance(model, wm.NuSVC):
            costs = costs * model.class_weight_[np.searchsorted(model.classes_, y[own])]
            reduction = costs, min(model.nu * costs.sum() / 2, costs[signs > 0].sum(), costs[signs < 0].sum())
        else:
            reduction = np.full(len(signs), np.inf), 1.0
        if hulls_meet(kernel(X[own]), signs, *reduction):
            return True
    return False


def deserves_refusal(message, model, X, y, weights):
    """Whether the cause that the message names is a true one."""
    weights = np.ones(len(y)) if weights is None else weights
    if "kernel is not valid" in message:
        return model.kernel == "sigmoid"
    if not is_classifier(model):
        return False
    totals = np.bincount(y, weights)
    totals = totals[totals > 0]
    if "nu is infeasible" in message:
        return model.nu > 2 * totals.min() / (totals.min() + totals.max())
    if "cannot be separated" in message:
        return np.inf == model.C and (len(y) > MOST_QP_ROWS or some_pair_meets(model, X, y, weights))
    return len(totals) < 2 and ("same class" in message or "1 class" in message)


def deserves_to_stop(model, X, y, weights, is_tame):
    """Whether there is a true reason for a fit not to have converged."""
    status, weights = model.fit_report_.status, np.ones(len(y)) if weights is None else weights
    if status == "degenerate":
        return model.kernel == "sigmoid" or len(y) > MOST_QP_ROWS or some_pair_meets(model, X, y, weights)
    if status == "precision_limit" and hasattr(model, "n_support_"):
        # NuSVR's rows can pull both ways at once, which its coefficients do not show.
        pull = model.C * model.nu * weights.sum() if isinstance(model, wm.NuSVR) else abs(model.dual_coef_).sum()
        rounding = np.finfo(float).eps * pull * abs(model.kernel_(X[:MOST_QP_ROWS])).max()
        return not is_tame or rounding > 1e-3 * model.tol
    return status != "max_time" and not is_tame


def check(seed):
    """Return how the fit ended, or raise."""
    random = np.random.default_rng(seed)
    (X, signal, weights, is_tame), model = draw_data(random), draw_model(random)
    borders = np.quantile(signal, np.sort(random.uniform(0.15, 0.85, random.choice([1, 1, 2, 4]))))
    y = np.digitize(signal, borders) if is_classifier(model) else signal
    rows = sp.csr_array(X) if random.random() < 0.2 else X
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "class_weight leaves room")
        try:
            status = model.fit(rows, y, weights).fit_report_.status
        except ValueError as error:
            if deserves_refusal(str(error), model, X, y, weights):
                return "refused"
            raise
        assert np.isfinite(getattr(model, "decision_function", model.predict)(rows)).all()
        assert status == "converged" or deserves_to_stop(model, X, y, weights, is_tame), model.fit_report_
        if status == "converged":
            proof = wm.certify(model, rows, y, weights)
            assert proof.kkt_violation <= model.tol * 1.001, proof
            assert proof.constraint_violation < 1e-8, proof
            if is_tame and len(y) <= 400 and getattr(model, "kernel", "sigmoid") != "sigmoid":
                check_against_an_oracle(model, X, y, weights, proof)
    return status
