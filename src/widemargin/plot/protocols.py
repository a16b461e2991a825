"""What the plots ask of a model, which may be an estimator or a pipeline."""

from typing import Protocol

from numpy.typing import ArrayLike

from widemargin.runtime.arrays import Array, Matrix


class Regressor(Protocol):
    def predict(self, X: ArrayLike, /) -> Array: ...


class Detector(Regressor, Protocol):
    def decision_function(self, X: ArrayLike, /) -> Array: ...


class Classifier(Detector, Protocol):
    @property
    def classes_(self) -> Array: ...


class Machine(Protocol):
    """A fitted kernel SVM."""

    shape_fit_: tuple[int, int]
    support_: Array
    free_support_: Array
    bounded_support_: Array
    support_vectors_: Matrix
