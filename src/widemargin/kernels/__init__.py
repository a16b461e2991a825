"""Kernels as objects: build them, combine them, see their feature maps and check them."""

from widemargin.kernels.base import Constant, Kernel, Power, Product, Sum
from widemargin.kernels.builtin import RBF, ChiSquared, Cosine, Laplacian, Linear, Polynomial, Sigmoid
from widemargin.kernels.features import FeatureMap
from widemargin.kernels.validity import KernelCheck, check_kernel

__all__ = [
    "RBF",
    "ChiSquared",
    "Constant",
    "Cosine",
    "FeatureMap",
    "Kernel",
    "KernelCheck",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Power",
    "Product",
    "Sigmoid",
    "Sum",
    "check_kernel",
]
