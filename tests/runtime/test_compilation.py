import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from widemargin.backends import enclosure
from widemargin.backends.cpu import vectormath
from widemargin.backends.cpu.simd import loop, staged
from widemargin.runtime.jit import jit

_FIT = """
import numpy as np, scipy.sparse as sp, widemargin
random = np.random.default_rng(0)
X = sp.random_array((2500, 300), density=0.1, rng=random).toarray()
for rows in (X, X[:, :5] + random.normal(size=(2500, 5))):
    y = rows[:, :5].sum(axis=1) > 0.1
    assert widemargin.certify(widemargin.SVC().fit(rows, y), rows, y).kkt_violation <= 1e-3
"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "tanh"])
def test_vector_functions_are_as_accurate_as_the_error_bounds_assume(name, dtype):
    @staged()
    def apply(values):
        for at in loop(0, values.size, 8):
            values[at] = getattr(vectormath, name)(values.load(at, 8))

    x = np.append(np.linspace(-50, 50, 400_000), np.geomspace(1e-20, 2, 400_000) * np.resize([1, -1], 400_000)).astype(
        dtype
    )
    found = x.copy()
    jit(lambda values: apply(values), variant=name)(found)
    exact = getattr(np, name)(x.astype(np.longdouble))
    roundings = enclosure.TANH_ROUNDINGS
    if name == "exp":
        roundings = enclosure.EXP_ROUNDINGS + enclosure.EXP_ROUNDINGS_PER_UNIT * abs(x)
    assert (abs(found / exact - 1) <= np.finfo(dtype).eps / 2 * roundings).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86-64 processor")
def test_baseline_instructions_with_bounds_checks_give_a_certified_fit(tmp_path):
    settings = {"CPU_NAME": "x86-64", "CPU_FEATURES": "+sse2", "BOUNDSCHECK": "1", "CACHE_DIR": str(tmp_path)}
    environment = os.environ | {f"NUMBA_{name}": value for name, value in settings.items()}
    assert subprocess.run([sys.executable, "-c", _FIT], env=environment).returncode == 0
