"""An independent check of a fitted model, ours or scikit-learn's."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.base import Estimator, in_memory
from widemargin.estimators.kernel_based import NAMED_KERNELS
from widemargin.estimators.single import SVR, NuSVR, OneClassSVM
from widemargin.estimators.svc import SVC, NuSVC
from widemargin.models.report import Certificate

LIBSVM_TYPES = {"c_svc": SVC, "nu_svc": NuSVC, "epsilon_svr": SVR, "nu_svr": NuSVR, "one_class": OneClassSVM}
_SHARED_ATTRIBUTES = (
    *("classes_", "class_weight_", "dual_coef_", "feature_names_in_", "intercept_", "n_features_in_"),
    *("n_support_", "shape_fit_", "support_", "support_vectors_"),
)


def certify(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Certificate:
    """Recompute a model's objectives, duality gap and KKT violation in float64.

    Only the model's public attributes and the data are used, and nothing that the solver kept. A sample of the
    kernel values is checked against the kernel's formula in plain NumPy, and a mismatch raises ``RuntimeError``.

    Parameters
    ----------
    model : estimator
        A fitted widemargin model, or scikit-learn's SVC, NuSVC, SVR, NuSVR or OneClassSVM.
    X, y, sample_weight
        What the model was fitted on.
    """
    if not isinstance(model, Estimator):
        model = _adopt(model, X)
    check_is_fitted(model)
    with model._threads():
        return model._certify(X, in_memory(y), in_memory(sample_weight))


def _adopt(theirs: Any, X: Any) -> Estimator:
    if getattr(theirs, "_impl", None) not in LIBSVM_TYPES:
        raise TypeError(f"certify takes a widemargin model or a scikit-learn kernel SVM, not {type(theirs).__name__}.")
    check_is_fitted(theirs)
    ours = LIBSVM_TYPES[theirs._impl]()
    ours.set_params(**{name: getattr(theirs, name) for name in ours.get_params() if hasattr(theirs, name)})
    vars(ours).update({name: getattr(theirs, name) for name in _SHARED_ATTRIBUTES if hasattr(theirs, name)})
    ours.kernel_ = theirs.kernel
    if callable(theirs.kernel):
        ours.support_vectors_ = _safe_indexing(X, theirs.support_)
    elif theirs.kernel in NAMED_KERNELS:
        ours.kernel_ = NAMED_KERNELS[theirs.kernel](theirs._gamma, theirs.degree, theirs.coef0)
    if hasattr(theirs, "classes_"):
        ours.present_classes_ = np.ones(len(theirs.classes_), np.bool_)
        ours.probA_ = ours.probB_ = np.empty(0)
    ours._restore()
    return ours
