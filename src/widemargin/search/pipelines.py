"""An estimator as its preprocessing and its model."""

from __future__ import annotations

from typing import TypeAlias, cast

from sklearn.pipeline import Pipeline

from widemargin.estimators.base import Estimator

Tunable: TypeAlias = Estimator | Pipeline


def last_step(estimator: object) -> object:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def model_of(estimator: object) -> Estimator:
    """The last step, where it is known to be one of ours."""
    return cast(Estimator, last_step(estimator))


def preprocessing_of(estimator: Tunable) -> Pipeline | None:
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        return estimator[:-1]
    return None


def model_prefix(estimator: Tunable) -> str:
    """What the names of the model's parameters start with, such as ``svc__``."""
    return f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""


def can_share_work(estimator: Tunable) -> bool:
    """Whether we know all that ``fit`` does, so that its steps can be taken apart. A subclass's may do anything."""
    if isinstance(estimator, Pipeline) and (type(estimator) is not Pipeline or estimator.transform_input):
        return False
    return type(model_of(estimator)).__module__.startswith("widemargin.")
