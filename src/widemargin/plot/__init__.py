"""Pictures of models and fits, on matplotlib. Each function takes ``ax=`` and returns the axes that it drew on."""

from widemargin.plot.curves import convergence, loss_curves, margins, spectrum
from widemargin.plot.surfaces import decision_boundary, regression
from widemargin.plot.tuning import heat_map

__all__ = ["convergence", "decision_boundary", "heat_map", "loss_curves", "margins", "regression", "spectrum"]
