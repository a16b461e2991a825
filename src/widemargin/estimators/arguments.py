"""The types of the estimators' parameters."""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

import numpy as np

from widemargin.runtime.arrays import UserData

KernelArgument: TypeAlias = str | Callable[..., UserData]
ClassWeight: TypeAlias = Mapping[Hashable, float] | str | None
RandomState: TypeAlias = int | np.random.RandomState | None
