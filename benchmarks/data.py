"""Data sets: read from a folder of .npz files, or generated with about the same shape."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification, make_friedman1
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

# Rows, features, classes (0 for regression) and values a row (0 for dense) of each generated stand-in.
STAND_INS = {
    "heart_scale": (216, 13, 2, 0),
    "svmguide1": (3000, 4, 2, 0),
    "magic": (8000, 10, 2, 0),
    "a9a": (8000, 123, 2, 14),
    "adult": (8000, 108, 2, 0),
    "ijcnn1": (10000, 22, 2, 0),
    "covtype50k": (8000, 54, 7, 0),
    "electricity": (10000, 6, 2, 0),
    "skin": (20000, 3, 2, 0),
    "mnist": (3000, 784, 10, 0),
    "letter": (6000, 16, 26, 0),
    "w8a": (8000, 300, 2, 12),
    "connect4": (6000, 126, 3, 42),
    "news20": (2000, 50000, 20, 150),
    "cadata": (8000, 8, 0, 0),
    "kin40k": (8000, 8, 0, 0),
}


def read(folder, name):
    with np.load(folder / f"{name}.npz") as stored:
        if "X" in stored:
            X = stored["X"].astype(float)
        else:
            parts = (
                stored["data"].astype(float),
                stored["indices"].astype("i4"),
                stored["indptr"].astype("i4"),
            )
            X = sp.csr_matrix(parts, shape=tuple(stored["shape"]))
        return X, stored["y"], int(stored["n_train"])


def sparse_rows(rows, features, filled, random):
    """Counts whose columns follow Zipf's law, as words do."""
    columns = (features ** random.random(rows * filled) - 1).astype("i4")
    X = sp.csr_matrix((np.ones(len(columns)), columns, np.arange(rows + 1) * filled), shape=(rows, features))
    X.sum_duplicates()
    return X


def generate(name):
    (rows, features, classes, filled), random = STAND_INS[name], np.random.default_rng(0)
    total = rows + rows // 4
    if not classes:
        return *make_friedman1(total, features, noise=1.0, random_state=0), rows
    if filled:
        X = sparse_rows(total, features, filled, random).sign()
        scores = X @ random.normal(size=(features, classes))
        return X, (scores - scores.mean(axis=0) + random.normal(size=scores.shape)).argmax(axis=1), rows
    shape = {"n_informative": min(features, 12), "n_redundant": 0, "n_classes": classes}
    return *make_classification(total, features, flip_y=0.05, random_state=0, **shape), rows


@dataclass(frozen=True)
class Data:
    name: str
    prepare: str = ""  # "std", "pixels" or "tfidf"
    rows: int | None = None
    sparse: bool = False
    labels: str = ""  # "2" for class 2 against the rest, "parity" for even against odd, "real" for regression

    def load(self, folder):
        """Return the training rows and targets, shuffled, and then the test rows and targets."""
        X, y, split = read(folder, self.name) if folder else generate(self.name)
        X = X.toarray() if sp.issparse(X) and not self.sparse else X
        train = np.random.default_rng(0).permutation(split)[: self.rows]
        if self.prepare == "pixels":
            X = X / X.max()
        elif self.prepare:
            X = (StandardScaler() if self.prepare == "std" else TfidfTransformer()).fit(X[train]).transform(X)
        if self.labels == "real":
            y = (y.astype(float) - y[train].mean(dtype=float)) / y[train].std(dtype=float)
        elif self.labels:
            y = (y == 2).astype(int) if self.labels == "2" else y % 2
        return X[train], y[train], X[split:], y[split:]
