"""The grid search beside scikit-learn's, and "auto" beside the LIBSVM guide's grid."""

import importlib
import importlib.util
import warnings
from functools import partial

import numpy as np
import sklearn.model_selection
from joblib.externals.loky import get_reusable_executor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from benchmarks.data import Data
from benchmarks.measure import figure, isolated, seconds, table

GRID = {"C": [0.25, 1, 4, 16, 64, 256], "gamma": [0.01, 0.03, 0.1, 0.3, 1]}
GUIDE = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}
SEARCHES = [
    ("SVC, magic", Data("magic", "std", 5000), "SVC", False),
    ("The same behind a StandardScaler", Data("magic", rows=5000), "SVC", True),
    ("SVR, cadata", Data("cadata", "std", 5000, labels="real"), "SVR", False),
    ("SVC, letter", Data("letter", "std", 5000), "SVC", False),
]


def _search(module, data, name, scaled, folder):
    warnings.simplefilter("ignore", FutureWarning)
    (X, y, *_), model, grid = data.load(folder), getattr(importlib.import_module(module), name)(), GRID
    if scaled:
        model, grid = make_pipeline(StandardScaler(), model), {f"{name.lower()}__{k}": v for k, v in GRID.items()}
    search = (widemargin if module == "widemargin" else sklearn.model_selection).GridSearchCV(model, grid, n_jobs=2)
    if module == "widemargin":
        search.fit(X, y)
    elapsed = seconds(partial(search.fit, X, y))
    get_reusable_executor().shutdown()  # or this process would wait minutes for its idle workers
    return elapsed, search.cv_results_["mean_test_score"]


def searches(folder):
    rows = []
    for number, (title, *case) in enumerate(SEARCHES):
        # intelex is the slower peer on searches of this size, so it runs on the first alone.
        peers = ["sklearn.svm"] + ["sklearnex.svm"] * bool(number == 0 and importlib.util.find_spec("sklearnex"))
        (ours, scores), *theirs = (isolated(_search, module, *case, folder) for module in ("widemargin", *peers))
        times, difference = [peer[0] for peer in theirs], np.abs(scores - theirs[0][1]).max()
        rows.append(
            [title, figure(ours), " / ".join(map(figure, times)), figure(min(times) / ours), f"{difference:.4f}"]
        )
    return table(
        ["5,000 rows, 30 candidates, 5 folds", "Search, s", "scikit-learn / intelex, s", "x", "Scores within"], rows
    )


def automatic_search(folder):
    rows = []
    for name in ("svmguide1", "magic", "ijcnn1", "electricity", "letter"):
        X, y, X_test, y_test = Data(name, "std", 2000).load(folder)
        both = [widemargin.GridSearchCV(widemargin.SVC(), grid) for grid in ("auto", GUIDE)]
        both[0].fit(X, y)
        times = [seconds(partial(search.fit, X, y), most=1) for search in both]
        scores = " / ".join(f"{100 * search.score(X_test, y_test):.2f}" for search in both)
        rows.append([name, scores, " / ".join(map(figure, times)), figure(times[0] / times[1])])
    return table(['2,000 rows: "auto" / 110 points', "Test accuracy, %", "Seconds", "Share of the time"], rows)
