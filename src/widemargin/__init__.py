"""Exact, certified and fast support vector machines, with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin.runtime import collector as _collector

if TYPE_CHECKING:
    from widemargin import kernels as kernels
    from widemargin import losses as losses
    from widemargin.errors import NotSeparableError as NotSeparableError
    from widemargin.estimators.certification import certify as certify
    from widemargin.estimators.kernel_logistic import KernelLogisticRegression as KernelLogisticRegression
    from widemargin.estimators.linear import LinearSVC as LinearSVC
    from widemargin.estimators.linear import LinearSVR as LinearSVR
    from widemargin.estimators.linear import LogisticRegression as LogisticRegression
    from widemargin.estimators.perceptron import KernelPerceptron as KernelPerceptron
    from widemargin.estimators.ridge import KernelRidge as KernelRidge
    from widemargin.estimators.ridge import KernelRidgeCV as KernelRidgeCV
    from widemargin.estimators.single import SVR as SVR
    from widemargin.estimators.single import NuSVR as NuSVR
    from widemargin.estimators.single import OneClassSVM as OneClassSVM
    from widemargin.estimators.svc import SVC as SVC
    from widemargin.estimators.svc import NuSVC as NuSVC
    from widemargin.formats.libsvm_reading import load_libsvm as load_libsvm
    from widemargin.formats.libsvm_writing import save_libsvm as save_libsvm
    from widemargin.formats.model_file import load as load
    from widemargin.formats.model_file import save as save
    from widemargin.formats.onnx_graph import to_onnx as to_onnx
    from widemargin.kernels import check_kernel as check_kernel
    from widemargin.models.report import Certificate as Certificate
    from widemargin.models.report import FitReport as FitReport
    from widemargin.search.grid import GridSearchCV as GridSearchCV

__version__ = "0.1.0"

# Names load on first use, so that the command answers --help without importing scikit-learn.
_MODULES = {
    "errors": ["NotSeparableError"],
    "estimators.certification": ["certify"],
    "estimators.linear": ["LinearSVC", "LinearSVR", "LogisticRegression"],
    "estimators.kernel_logistic": ["KernelLogisticRegression"],
    "estimators.perceptron": ["KernelPerceptron"],
    "estimators.ridge": ["KernelRidge", "KernelRidgeCV"],
    "estimators.single": ["NuSVR", "OneClassSVM", "SVR"],
    "estimators.svc": ["NuSVC", "SVC"],
    "formats.model_file": ["load", "save"],
    "search.grid": ["GridSearchCV"],
    "formats.libsvm_reading": ["load_libsvm"],
    "formats.libsvm_writing": ["save_libsvm"],
    "formats.onnx_graph": ["to_onnx"],
    "kernels": ["check_kernel"],
    "models.report": ["Certificate", "FitReport"],
}
_SUBMODULES = ["kernels", "losses"]
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted([*_HOMES, *_SUBMODULES])


def __getattr__(name: str) -> Any:
    if name in (*_SUBMODULES, "plot"):  # plot needs an extra, so `import *` leaves it out
        return import_module(f"widemargin.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'widemargin' has no attribute {name!r}")
    with _collector.paused():
        globals()[name] = getattr(import_module(f"widemargin.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
