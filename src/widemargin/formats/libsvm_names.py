"""What LIBSVM's model files call our estimators and kernels."""

from widemargin import kernels
from widemargin.estimators.kernel_svm import KernelSVM
from widemargin.estimators.single import SVR, NuSVR, OneClassSVM
from widemargin.estimators.svc import SVC, NuSVC

SVM_TYPES: dict[str, type[KernelSVM]] = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
    "one_class": OneClassSVM,
}
KERNEL_TYPES: dict[str, type[kernels.Kernel]] = {
    "linear": kernels.Linear,
    "polynomial": kernels.Polynomial,
    "rbf": kernels.RBF,
    "sigmoid": kernels.Sigmoid,
}
LABELS = range(-(2**31), 2**31)  # those of a C int
