"""Fit the same problems with widemargin and scikit-learn, and certify both answers."""

import time

import sklearn.svm
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import widemargin


def compare(title, X, y):
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    print(f"\n{title}: {len(X):,} rows, {X.shape[1]} features")
    widemargin.SVC().fit(X, y)  # the first fit on a machine compiles, so leave it out of the timing
    print(f"{'':14}{'seconds':>9}{'accuracy':>10}{'margin':>10}{'primal':>12}{'dual':>12}{'KKT violation':>15}")
    for name, model in (("widemargin", widemargin.SVC()), ("scikit-learn", sklearn.svm.SVC())):
        started = time.perf_counter()
        model.fit(X, y)
        seconds, proof = time.perf_counter() - started, widemargin.certify(model, X, y)
        margin = 2 / (2 * (abs(model.dual_coef_).sum() - proof.dual_objective)) ** 0.5
        print(
            f"{name:14}{seconds:9.3f}{model.score(X_test, y_test):10.2%}{margin:10.5f}"
            f"{proof.primal_objective:12.3f}{proof.dual_objective:12.3f}{proof.kkt_violation:15.5f}"
        )


print("The optimum lies between primal and dual. The first run compiles for a few seconds.")
compare("Breast cancer (Wisconsin)", *load_breast_cancer(return_X_y=True))
compare("Generated", *make_classification(30_000, 20, n_informative=8, flip_y=0.1, random_state=0))
