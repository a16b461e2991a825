"""The kernel SVMs beside scikit-learn and scikit-learn-intelex."""

import collections
import cProfile
import importlib
import importlib.util
import pstats
import sys
import warnings
from pathlib import Path

import numpy as np

import widemargin
from benchmarks import workloads
from benchmarks.measure import figure, fit_cost, isolated, mean_row, seconds, table

OURS = "widemargin"
# The module, its extra parameters and the input's type.
CONTENDERS = {
    OURS: ("widemargin", {}, np.float64),
    "scikit-learn": ("sklearn.svm", {"cache_size": 2000}, np.float64),
    "intelex": ("sklearnex.svm", {}, np.float64),
    "intelex f32": ("sklearnex.svm", {"cache_size": 8000}, np.float32),
}


def _shares(fit):
    """The percentages of one thread's time spent in the kernel tiles, in SMO and pivoting, and elsewhere."""
    with cProfile.Profile() as profile:
        fit()
    spent = collections.Counter()
    for (path, *_), (_, _, own, *_) in pstats.Stats(profile).stats.items():
        spent[Path(path).stem] += own
    shares = np.array([spent["tiles"], spent["smo"] + spent["block"] + spent["pivoting"]]) / spent.total()
    return " / ".join(f"{100 * share:.0f}" for share in (*shares, 1 - shares.sum()))


def measure(workload, contender, folder):
    module, extra, dtype = CONTENDERS[contender]
    kind = getattr(importlib.import_module(module), workload.estimator, None)
    if kind is None:
        return None
    warnings.simplefilter("ignore", FutureWarning)
    X, y, X_test, y_test = workload.data.load(folder)
    rows, queries = X.astype(dtype), X_test[np.arange(10_000) % len(y_test)].astype(dtype)
    model, warm_up = kind(**workload.parameters, **extra), 2000 if contender == OURS else 300
    model.fit(rows[:warm_up], y[:warm_up]).predict(queries[:warm_up])
    result = dict(zip(("fit", "memory"), fit_cost(lambda: model.fit(rows, y)), strict=True))
    predictions = []
    result["predict"] = seconds(lambda: predictions.append(model.predict(queries)), patience=2, most=20)
    truth, predicted = y_test[:10_000], predictions[0][: len(y_test)]
    if workload.data.labels == "real":
        result["score"] = 1 - np.mean((truth - predicted) ** 2) / truth.var()
    else:
        result["score"] = np.mean(predicted == (1 if workload.estimator == "OneClassSVM" else truth))
    if not module.startswith("sklearnex"):  # intelex lays out its attributes in its own way
        result["proof"] = widemargin.certify(model, X, y)
    if contender == OURS:
        result["floor"] = model.fit_report_.kernel_values / (len(y) * len(model.support_))
        result["shares"] = _shares(lambda: model.set_params(n_jobs=1).fit(rows, y))
        if not result["proof"].kkt_violation <= model.tol:
            raise AssertionError(f"{workload.title}: a fast wrong answer, {result['proof']}")
    return result


def compare(chosen, folder):
    names = [name for name, (module, *_) in CONTENDERS.items() if importlib.util.find_spec(module.split(".")[0])]
    speed, answers, ratios = [], [], {4: [], 5: [], 7: []}
    for workload in chosen:
        results = {name: isolated(measure, workload, name, folder) for name in names}
        ours, reference = results.pop(OURS), results["scikit-learn"]
        peers = {name: result for name, result in results.items() if result}
        best = min(peers, key=lambda name: peers[name]["fit"])
        gains = {
            4: reference["fit"] / ours["fit"],
            5: peers[best]["fit"] / ours["fit"],
            7: min(peer["predict"] for peer in peers.values()) / ours["predict"],
        }
        for column in ratios if workload.in_means else ():
            ratios[column].append(gains[column])
        times = figure(ours["fit"]), figure(reference["fit"]), f"{figure(peers[best]['fit'])} ({best})"
        speed.append([workload.title, *times, *map(figure, (gains[4], gains[5], ours["predict"], gains[7]))])
        both = ours, reference
        answers.append(
            [
                workload.title,
                " / ".join(f"{result['proof'].dual_objective:.7g}" for result in both),
                " / ".join(f"{result['proof'].kkt_violation:.4f}" for result in both),
                " / ".join(f"{result['score']:.4f}" for result in both),
                " / ".join(f"{result['memory']:,.0f}" for result in (*both, peers[best])),
                figure(ours["floor"]),
                ours["shares"],
            ]
        )
        print(*speed[-1], sep="  ", file=sys.stderr)
    header = [
        "Fit, s",
        "scikit-learn, s",
        "Fastest peer, s",
        "x scikit-learn",
        "x fastest",
        "Predict, s",
        "x fastest",
    ]
    checks = [
        "Dual objective",
        "KKT violation",
        "Test score",
        "Peak MiB (and fastest peer's)",
        "Kernel values / floor",
        "Tiles / steps / rest, %",
    ]
    return "\n\n".join(
        [
            table(["Workload", *header], [*speed, mean_row(ratios, 8)]),
            table(["Ours / scikit-learn's", *checks], answers),
        ]
    )


def two_classes(folder):
    return compare(workloads.TWO_CLASSES, folder)


def family(folder):
    return compare(workloads.FAMILY, folder)
