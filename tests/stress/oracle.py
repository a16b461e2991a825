"""The models' definitions in plain float64 NumPy. It reads public attributes, and imports nothing of the package."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

EPS = np.finfo(np.float64).eps
BLOCK = 1000


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X, float)


def squared_distances(X, Z):
    """Differences are taken feature by feature wherever norms could cancel."""
    if not sp.issparse(Z):
        return cdist(dense(X), Z, "sqeuclidean")
    X, Z = sp.csr_array(X), sp.csr_array(Z)
    common = np.bincount(Z.indices, minlength=Z.shape[1]) > 0.2 * Z.shape[0]
    head = cdist(dense(X[:, common]), dense(Z[:, common]), "sqeuclidean")
    X, Z = X[:, ~common], Z[:, ~common]
    norms = (X**2).sum(axis=1)[:, None] + (Z**2).sum(axis=1)
    tail = norms - 2 * dense(X @ Z.T)
    rows, columns = np.nonzero(tail < 1e-3 * norms)
    tail[rows, columns] = ((X[rows] - Z[columns]) ** 2).sum(axis=1)
    return head + tail


def kernel_matrix(model, X, Z):
    gamma = model.kernel_.gamma
    if model.kernel == "rbf":
        return np.exp(-gamma * squared_distances(X, Z))
    if model.kernel == "laplacian":
        return np.exp(-gamma * cdist(dense(X), dense(Z), "cityblock"))
    assert model.kernel == "poly"
    return (gamma * dense(X @ Z.T) + model.coef0) ** model.degree


def weights_by_score(model):
    """``[support vector, score]``, from scikit-learn's layout of ``dual_coef_``."""
    coefficients = dense(model.dual_coef_)
    if type(model).__name__ == "KernelRidge":
        return coefficients[:, None]
    if len(getattr(model, "n_support_", ())) < 3:
        return coefficients.T
    owner, pairs = np.repeat(np.arange(len(model.classes_)), model.n_support_), class_pairs(model)
    weights = np.zeros((len(owner), len(pairs)))
    for number, (first, second) in enumerate(pairs):
        weights[owner == first, number] = coefficients[second - 1, owner == first]
        weights[owner == second, number] = coefficients[first, owner == second]
    return weights


def class_pairs(model):
    return list(itertools.combinations(range(len(model.classes_)), 2))


def is_linear(model):
    return getattr(model, "kernel", "linear") == "linear"


def scores_of(model, X):
    """Return ``[row, score]``, and how far any float64 evaluation may be from each."""
    X = X.astype(float)
    if is_linear(model):
        planes = np.atleast_2d(dense(model.coef_)).T
        return X @ planes + model.intercept_, 16 * EPS * (abs(X) @ abs(planes) + abs(model.intercept_))
    weights, vectors = weights_by_score(model), model.support_vectors_
    scores, sizes = np.zeros((2, X.shape[0], weights.shape[1]))
    for first in range(0, X.shape[0] if len(weights) else 0, BLOCK):
        values = kernel_matrix(model, X[first : first + BLOCK], vectors)
        scores[first : first + BLOCK], sizes[first : first + BLOCK] = values @ weights, abs(values) @ abs(weights)
    return scores + model.intercept_, (16 * EPS + cancellation(model)) * (sizes + abs(model.intercept_))


def cancellation(model):
    """The relative error of a value whose distance comes from norms. The architecture page allows 1e-10."""
    vectors = model.support_vectors_
    if model.kernel == "poly" or not vectors.shape[0]:
        return 0.0
    vectors = vectors if sp.issparse(vectors) else vectors - np.median(vectors, axis=0)
    return min(1e-10, 8 * EPS * model.kernel_.gamma * (abs(vectors) ** (1 + (model.kernel == "rbf"))).sum(axis=1).max())


def labels_of(model, scores, noise):
    """Return each row's label, and mark the rows for which rounding cannot change it."""
    if not hasattr(model, "classes_"):
        return np.where(scores[:, 0] >= 0, 1, -1), (abs(scores) > noise)[:, 0]
    if scores.shape[1] == 1:
        return model.classes_[(scores[:, 0] > 0) * 1], (abs(scores) > noise)[:, 0]
    if not hasattr(model, "n_support_"):
        runner_up, best = np.sort(scores, axis=1)[:, -2:].T
        return model.classes_[scores.argmax(axis=1)], best - runner_up > 2 * noise.max(axis=1)
    votes = np.zeros((len(scores), len(model.classes_)))
    for number, (first, second) in enumerate(class_pairs(model)):
        votes[:, first] += scores[:, number] > 0
        votes[:, second] += scores[:, number] <= 0
    return model.classes_[votes.argmax(axis=1)], (abs(scores) > noise).all(axis=1)


@dataclass
class Figure:
    """A figure of the report, and how far rounding may move it."""

    value: float
    slack: float

    def __add__(self, other):
        return Figure(self.value + other.value, self.slack + other.slack)


def violation(gradient, beta, lower, upper):
    rises, falls = beta < upper - 1e-11 * abs(upper), beta > lower + 1e-11 * abs(lower)
    return max(0.0, gradient[rises].max(initial=-np.inf) - gradient[falls].min(initial=np.inf))


def judge_problem(model, rows, targets, costs, beta, scores, noise, intercept, plane):
    """The figures of one dual problem. ``scores`` have the intercept in them, and ``plane`` is for a linear kernel."""
    name, zero, unit = type(model).__name__, np.zeros(len(beta)), 1.0
    assert (abs(beta) <= costs * (1 + 1e-9)).all() or name == "NuSVC"
    total = model.nu * costs.sum() if name == "OneClassSVM" else 0.0
    assert abs(beta.sum() - total) <= 1e-9 * abs(beta).sum()
    if plane is None:
        primal_norm = dual_norm = beta @ scores - total * intercept
        norm_noise = abs(beta) @ noise
    else:
        summed = beta @ rows
        if not total:  # the sum is then the same from any origin, but for the rounding of its coefficients' sum
            summed = summed - beta.sum() * dense(rows[[0]])[0]
        rounding = 4 * EPS * (abs(beta) @ abs(rows))
        primal_norm, dual_norm = plane @ plane, summed @ summed
        norm_noise = rounding @ (2 * abs(summed) + rounding) + abs(beta) @ noise
        if not hasattr(model, "planes_"):  # the plane is itself a rounded sum
            noise = noise + abs(rows) @ rounding
    loss = None
    if name in ("SVC", "NuSVC"):
        lower, upper = np.where(targets > 0, 0, -costs), np.where(targets > 0, costs, 0)
    if name == "SVC":
        worst = violation(targets - scores, beta, lower, upper)
        gain, loss = targets @ beta, costs @ np.maximum(0, 1 - targets * scores)
    elif name == "NuSVC":
        sides = [targets > 0, targets < 0]
        unit = min(model.nu * costs.sum(), *(2 * costs[side].sum() for side in sides)) / abs(beta).sum()
        worst = max(violation(-scores[side], unit * beta[side], lower[side], upper[side]) for side in sides)
        worst, gain = worst * max(1.0, unit), 0.0
    elif name == "SVR":
        slopes = np.append(targets - model.epsilon - scores, targets + model.epsilon - scores)
        twins = np.append(beta.clip(min=0), beta.clip(max=0))
        worst = violation(slopes, twins, np.append(zero, -costs), np.append(costs, zero))
        gain = targets @ beta - model.epsilon * abs(beta).sum()
        loss = costs @ np.maximum(0, abs(targets - scores) - model.epsilon)
    elif name == "NuSVR":
        up, down = beta.clip(min=0), beta.clip(max=0)
        worst = max(violation(targets - scores, up, zero, costs), violation(targets - scores, down, -costs, zero))
        gain = targets @ beta
        if up.sum() < (1 - 1e-9) * model.nu * costs.sum() / 2:  # rows pull both ways, which the model does not show
            worst = None
    else:
        worst, gain = violation(-scores, beta, zero, costs), 0.0
    figures = {"dual_objective": Figure(gain - unit**2 * dual_norm / 2, unit**2 * norm_noise)}
    if loss is not None:
        figures["primal_objective"] = Figure(primal_norm / 2 + loss, norm_noise + costs @ noise)
    if worst is not None:
        figures["kkt_violation"] = Figure(worst, 2 * noise.max() * max(1.0, unit))
    return figures


def judge_svm(model, X, y, weights, scores, noise):
    beta = np.zeros(scores.shape)
    beta[model.support_] = weights_by_score(model)
    costs, problems = getattr(model, "C", 1.0) * weights, [(np.ones(len(y), bool), y)]
    if hasattr(model, "classes_"):
        codes = np.searchsorted(model.classes_, y)
        pairs = class_pairs(model) if len(model.classes_) > 2 else [(1, 0)]
        problems = [((codes == a) | (codes == b), np.where(codes == a, 1.0, -1.0)) for a, b in pairs]
    planes, parts = dense(model.coef_) if is_linear(model) else [None] * len(problems), []
    for at, (own, targets) in enumerate(problems):
        by_row = targets[own], costs[own], beta[own, at], scores[own, at], noise[own, at]
        parts.append(judge_problem(model, X[own], *by_row, model.intercept_[at], planes[at]))
    figures = {name: sum((part[name] for part in parts), Figure(0, 0)) for name in parts[0]}
    if "kkt_violation" in figures:
        figures["kkt_violation"] = Figure(*np.max([list(vars(p["kkt_violation"]).values()) for p in parts], axis=0))
    return figures


def judge_primal(model, y, weights, scores, noise):
    """The objective of a model that is stated in the primal."""
    name = type(model).__name__
    if is_linear(model):
        planes = dense(model.coef_)
        share = 1.0 if getattr(model, "penalty", "") == "l1" else getattr(model, "l1_ratio", 0.0)
        penalty, slack = share * abs(planes).sum() + (1 - share) * (planes**2).sum() / 2, 0.0
    else:
        coefficients = weights_by_score(model)
        penalty = (coefficients * (scores - model.intercept_)[model.support_]).sum() / 2
        slack = (abs(coefficients) * noise[model.support_]).sum()
    if name == "KernelRidge":
        errors = y - scores[:, 0]
        slack = 2 * model.alpha * slack + weights @ (noise[:, 0] * (2 * abs(errors) + noise[:, 0]))
        return {"primal_objective": Figure(weights @ errors**2 + 2 * model.alpha * penalty, slack)}
    if name == "LinearSVR":
        losses = np.maximum(0, abs(y - scores[:, 0]) - model.epsilon)
    else:
        is_own = y[:, None] == model.classes_[-scores.shape[1] :]
        margins = np.where(is_own, scores, -scores)
        if name == "LinearSVC":
            losses = (np.maximum(0, 1 - margins) ** (1 if model.loss == "hinge" else 2)).sum(axis=1)
        else:
            losses = (
                np.logaddexp(0, -margins[:, 0]) if len(model.classes_) == 2 else logsumexp(scores, 1) - scores[is_own]
            )
    costs = model.C * weights
    return {"primal_objective": Figure(penalty + costs @ losses, slack + 2 * costs @ noise.sum(axis=1))}


def class_weights(model, y, weights):
    """Each row's weight from its class."""
    if getattr(model, "class_weight", None) is None:
        return 1.0
    codes = np.searchsorted(model.classes_, y)
    if model.class_weight == "balanced":
        totals = np.bincount(codes, weights)
        return (totals.sum() / len(totals) / totals)[codes]
    return np.array([model.class_weight.get(label, 1.0) for label in model.classes_])[codes]


def judge(model, X, y, weights, scores, noise):
    """What ``fit_report_`` should say of this model, by the names of its fields."""
    weights = np.ones(len(y)) if weights is None else weights
    weights = weights * class_weights(model, y, weights)
    if hasattr(model, "n_support_"):
        return judge_svm(model, X.astype(float), y, weights, scores, noise)
    return judge_primal(model, y, weights, scores, noise)
