"""Data sets: read from a folder of .npz files, or generated with about the same shape."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_digits, make_classification, make_friedman1
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler, normalize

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
    "glosses": (6000, 384, 24, 0),
    "letter": (6000, 16, 26, 0),
    "w8a": (8000, 300, 2, 12),
    "connect4": (6000, 126, 3, 42),
    "news20": (2000, 50000, 20, 150),
    "mushrooms": (6000, 112, 2, 21),
    "svmguide3": (1200, 22, 2, 0),
    "cpusmall": (6500, 12, 0, 0),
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


def digits():
    return *load_digits(return_X_y=True), 1797


def shifted_noise():
    """A hundred rows of 20,000 features, of which 50 tell the classes apart: the shape of a gene study."""
    X = np.random.default_rng(0).normal(size=(200, 20_000))
    y = np.arange(len(X)) % 2
    X[:, :50] += y[:, None]
    return X, y, 100


def noisy_waves():
    """Ten normal features, and labels with so much noise that two rows in five are support vectors."""
    random = np.random.default_rng(0)
    X = random.normal(size=(450_000, 10))
    x = X.T
    value = np.sin(1.5 * x[0]) + 0.7 * x[1] * x[2] + 0.5 * np.cos(x[3] + x[4]) + 0.3 * x[5]
    return X, (value + 0.6 * random.normal(size=len(X)) > 0).astype(int), 400_000


def topics():
    """Like embeddings: rows of length 1, near a space of 40 dimensions in which eight classes overlap."""
    random = np.random.default_rng(0)
    y = random.integers(8, size=6000)
    meanings = 0.45 * random.normal(size=(8, 40))[y] + random.normal(size=(len(y), 40))
    return normalize(meanings @ random.normal(size=(40, 768)) + 4 * random.normal(size=(len(y), 768))), y, 5000


NEED_NO_FILE = {source.__name__: source for source in (digits, topics, shifted_noise, noisy_waves)}


@dataclass(frozen=True)
class Data:
    name: str
    prepare: str = ""  # "std", "pixels", "unit" for rows of length 1, or "tfidf"
    rows: int | None = None
    sparse: bool = False
    labels: str = ""  # "2" for class 2 against the rest, "parity" for even against odd, "real" for regression
    seed: int = 0  # of the shuffle, which decides the rows that are taken

    def load(self, folder):
        """Return the training rows and targets, shuffled, and then the test rows and targets."""
        if self.name in NEED_NO_FILE:
            X, y, split = NEED_NO_FILE[self.name]()
        else:
            X, y, split = read(folder, self.name) if folder else generate(self.name)
        X = X.toarray() if sp.issparse(X) and not self.sparse else X
        train = np.random.default_rng(self.seed).permutation(split)[: self.rows]
        if self.prepare == "pixels":
            X = X / X.max()
        elif self.prepare == "unit":
            X = normalize(X)
        elif self.prepare:
            X = (StandardScaler() if self.prepare == "std" else TfidfTransformer()).fit(X[train]).transform(X)
        if self.labels == "real":
            y = (y.astype(float) - y[train].mean(dtype=float)) / y[train].std(dtype=float)
        elif self.labels:
            y = (y == 2).astype(int) if self.labels == "2" else y % 2
        test = slice(split, None) if split < len(y) else train  # a set with no test part is scored on its own rows
        return X[train], y[train], X[test], y[test]
