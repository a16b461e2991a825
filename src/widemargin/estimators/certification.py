"""An independent check of a fitted model, ours or scikit-learn's."""

import numpy as np
import scipy.sparse as sp
from sklearn import svm
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.base import Estimator, in_memory, views_of
from widemargin.estimators.kernel_based import NAMED_KERNELS
from widemargin.estimators.single import SVR, NuSVR, OneClassSVM
from widemargin.estimators.svc import SVC, NuSVC
from widemargin.models.report import Certificate
from widemargin.runtime.arrays import UserData
from widemargin.runtime.matrices import take_rows

_COUNTERPARTS = {svm.SVC: SVC, svm.NuSVC: NuSVC, svm.SVR: SVR, svm.NuSVR: NuSVR, svm.OneClassSVM: OneClassSVM}
_UNNEEDED = {"probA_", "probB_", "offset_"}


def certify(model: object, X: UserData, y: UserData = None, sample_weight: UserData = None) -> Certificate:
    """Recompute a model's objectives, duality gap and KKT violation in float64.

    Only the model and the data are used, and nothing that the solver kept. A sample of the kernel values is checked
    against the kernel's formula in plain NumPy, and a mismatch raises ``RuntimeError``.

    Parameters
    ----------
    model : estimator
        A fitted widemargin model, or scikit-learn's SVC, NuSVC, SVR, NuSVR or OneClassSVM.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows that it was fitted on, in the same order.
    y : array-like of shape (n_samples,), default=None
        Their labels or targets.
    sample_weight : array-like of shape (n_samples,), default=None
        Their weights.

    Returns
    -------
    certificate : Certificate
        How far the model is from the optimum.

    Examples
    --------
    >>> from widemargin import SVC, certify
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]
    >>> certify(SVC().fit(X, y), X, y).kkt_violation <= 1e-3
    True
    """
    ours = model if isinstance(model, Estimator) else _adopt(model, X)
    with ours._threads():
        return ours._certify(X, in_memory(y), in_memory(sample_weight))


def _adopt(theirs: UserData, X: UserData) -> Estimator:
    kind = next((ours for known, ours in _COUNTERPARTS.items() if isinstance(theirs, known)), None)
    if kind is None:
        raise TypeError(f"certify takes a widemargin model or a scikit-learn kernel SVM, not {type(theirs).__name__}.")
    check_is_fitted(theirs)
    ours = kind()
    ours.set_params(**{name: getattr(theirs, name) for name in ours.get_params() if hasattr(theirs, name)})
    vars(ours).update(
        {name: vars(theirs)[name] for name in ("n_features_in_", "feature_names_in_") if name in vars(theirs)}
    )
    attributes = {name: getattr(theirs, name) for name in views_of(kind).keys() - _UNNEEDED if hasattr(theirs, name)}
    attributes["kernel_"] = theirs.kernel
    if callable(theirs.kernel):
        attributes["support_vectors_"] = take_rows(X, theirs.support_)
    elif theirs.kernel in NAMED_KERNELS:
        attributes["kernel_"] = NAMED_KERNELS[theirs.kernel](_gamma_of(theirs, X), theirs.degree, theirs.coef0)
    ours._adopt(attributes)
    return ours


def _gamma_of(theirs: UserData, X: UserData) -> float:
    """By scikit-learn's documented rule, which unlike ours ignores the weights."""
    if not isinstance(theirs.gamma, str):
        return float(theirs.gamma)
    if theirs.gamma == "auto":
        return 1 / theirs.n_features_in_
    X = check_array(X, accept_sparse="csr", dtype=np.float64, order="C")
    variance = X.multiply(X).mean() - X.mean() ** 2 if sp.issparse(X) else X.var()
    return 1 / (X.shape[1] * variance) if variance else 1.0
