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


@pytest.mark.parametrize("rate", [-1e-20, -0.3, -1.0, -7e11])
def test_the_decay_is_as_accurate_as_the_error_bounds_assume(rate):
    @staged()
    def apply(values, rates):
        decay = vectormath.Decay(rates[0])
        for at in loop(0, values.size, 8):
            values[at] = decay(values.load(at, 8))

    rates = np.array([rate], np.float32)
    exponents = np.concatenate([np.linspace(-1, 70, 400_000), np.geomspace(1e-9, 1e9, 399_999), [np.inf]])
    distances = (exponents / -rate).astype(np.float32)
    found = distances.copy()
    jit(lambda values, rates: apply(values, rates), variant="decay")(found, rates)
    x = distances.astype(float) * float(rates[0])
    precision = enclosure.Precision.of(np.dtype(np.float32))
    roundings = enclosure.EXP_ROUNDINGS + (1 + enclosure.EXP_ROUNDINGS_PER_UNIT) * np.minimum(abs(x), 1e3)
    assert (abs(found - np.exp(x)) <= precision.roundoff * roundings * np.exp(x) + precision.flushed).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86-64 processor")
def test_baseline_instructions_with_bounds_checks_give_a_certified_fit(tmp_path):
    settings = {"CPU_NAME": "x86-64", "CPU_FEATURES": "+sse2", "BOUNDSCHECK": "1", "CACHE_DIR": str(tmp_path)}
    environment = os.environ | {f"NUMBA_{name}": value for name, value in settings.items()}
    assert subprocess.run([sys.executable, "-c", _FIT], env=environment).returncode == 0
