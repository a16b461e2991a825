"""The kernel SVMs beside scikit-learn and scikit-learn-intelex."""

import importlib
import importlib.util
import sys
import warnings

import numpy as np

import widemargin
from benchmarks import workloads
from benchmarks.measure import figure, first_cost, fit_cost, mean_row, seconds, table, watched

OURS = "widemargin"
# The module, its extra parameters and the input's type. The peer that is most often the fastest comes first.
CONTENDERS = {
    OURS: ("widemargin", {}, np.float64),
    "intelex f32": ("sklearnex.svm", {"cache_size": 8000}, np.float32),
    "intelex": ("sklearnex.svm", {}, np.float64),
    "scikit-learn": ("sklearn.svm", {"cache_size": 2000}, np.float64),
}
_WARM_UP_ROWS = 300
_QUERIES = 10_000


def needed_values(model, rows):
    """The distinct kernel values between the rows and the support vectors."""
    support = len(model.support_)
    return rows * support - support**2 / 2


def measure(workload, contender, folder):
    """Yield None as the timed fit starts, its first time as it ends, and then all the figures."""
    module, extra, dtype = CONTENDERS[contender]
    kind = getattr(importlib.import_module(module), workload.estimator, None)
    if kind is None:
        return
    warnings.simplefilter("ignore", FutureWarning)
    X, y, X_test, y_test = workload.data.load(folder)
    rows, queries = X.astype(dtype), X_test[np.arange(_QUERIES) % len(y_test)].astype(dtype)
    model = kind(**workload.parameters, **extra)
    model.fit(rows[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]).predict(queries[:_WARM_UP_ROWS])
    if contender == OURS:  # a whole fit loads whatever compiled code the small one did not need
        kind(**workload.parameters).fit(rows, y)
    yield None
    first = first_cost(lambda: model.fit(rows, y))
    yield first
    result = dict(zip(("fit", "memory"), fit_cost(lambda: model.fit(rows, y), first), strict=True))
    predictions = []
    result["predict"] = seconds(lambda: predictions.append(model.predict(queries)), patience=0.5, most=20)
    truth, predicted = y_test[:_QUERIES], predictions[0][: len(y_test)]
    if workload.data.labels == "real" or workload.estimator.endswith("SVR"):
        result["score"] = 1 - np.mean((truth - predicted) ** 2) / truth.var()
    else:
        result["score"] = np.mean(predicted == (1 if workload.estimator == "OneClassSVM" else truth))
    if contender == OURS:
        result["proof"] = widemargin.certify(model, X, y)
        if not result["proof"].kkt_violation <= model.tol:
            raise AssertionError(f"{workload.title}: a fast wrong answer, {result['proof']}")
        result["values"] = model.fit_report_.kernel_values / needed_values(model, len(y))
        result["one thread"] = seconds(lambda: model.set_params(n_jobs=1).fit(rows, y), patience=1)
    yield result


def _fastest_peer(workload, folder):
    """Its name and figures. A peer is stopped once it cannot be the fastest."""
    name, best = None, None
    for contender, (module, *_) in CONTENDERS.items():
        if contender != OURS and importlib.util.find_spec(module.split(".")[0]):
            result = watched(measure, workload, contender, folder, patience=best and 0.2 + 1.1 * best["fit"])
            if result and (best is None or result["fit"] < best["fit"]):
                name, best = contender, result
    return name, best


def compare(chosen, folder):
    speed, answers, ratios = [], [], {3: [], 5: [], 6: []}
    for workload in chosen:
        ours = watched(measure, workload, OURS, folder)
        name, peer = _fastest_peer(workload, folder)
        gains = {
            3: peer["fit"] / ours["fit"],
            5: peer["predict"] / ours["predict"],
            6: ours["one thread"] / ours["fit"],
        }
        for column in ratios if workload.in_means else ():
            ratios[column].append(gains[column])
        speed.append(
            [
                workload.title,
                figure(ours["fit"]),
                f"{figure(peer['fit'])} ({name})",
                *map(figure, (gains[3], ours["predict"], gains[5], gains[6])),
                f"{np.clip(2 / gains[6] - 1, 0, 1):.0%}",
            ]
        )
        answers.append(
            [
                workload.title,
                f"{ours['proof'].dual_objective:.7g}",
                f"{ours['proof'].kkt_violation:.4f}",
                f"{ours['score']:.4f} / {peer['score']:.4f}",
                f"{ours['memory']:,.0f} / {peer['memory']:,.0f}",
                figure(ours["values"]),
            ]
        )
        print(*speed[-1], answers[-1][-1], sep="  ", file=sys.stderr)
    header = ["Fit, s", "Fastest peer, s", "x peer", "Predict, s", "x peer", "x one thread", "Serial share"]
    checks = ["Dual objective", "KKT violation", "Test score / peer's", "Peak MiB / peer's", "Values / needed"]
    return "\n\n".join(
        [table(["Workload", *header], [*speed, mean_row(ratios, 8)]), table(["Workload", *checks], answers)]
    )


def two_classes(folder):
    return compare(workloads.TWO_CLASSES, folder)


def family(folder):
    return compare(workloads.FAMILY, folder)


def wide(folder):
    return compare(workloads.WIDE, folder)


def small(folder):
    return compare(workloads.SMALL, folder)


def held_out(folder):
    return compare(workloads.HELD_OUT, folder)


def cache_sizes(folder):
    """How the kernel values that a large fit computes, and its time, fall as ``cache_size`` grows."""
    rows = []
    for workload, sizes in workloads.CACHED:
        X, y, *_ = workload.data.load(folder)
        widemargin.SVC(**workload.parameters).fit(X[:20_000], y[:20_000])
        for size in sizes:
            model = widemargin.SVC(**workload.parameters, cache_size=size).fit(X, y)
            values = model.fit_report_.kernel_values / needed_values(model, len(y))
            rows.append([workload.title, size, figure(model.fit_report_.seconds), figure(values)])
    return table(["Workload", "`cache_size`", "Fit, s", "Values / needed"], rows)
