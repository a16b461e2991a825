"""What every fit returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from widemargin.models.report import FitReport

Model = TypeVar("Model", covariant=True)


@dataclass(frozen=True)
class Fit(Generic[Model]):
    """A subclass adds what the fit learnt beside its model."""

    model: Model
    report: FitReport
