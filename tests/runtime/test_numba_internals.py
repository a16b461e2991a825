"""Numba's private names are still there, they are used in two modules, and their loss costs only speed."""

import re
from pathlib import Path

import pytest

import widemargin
from tests.test_hostile_machines import output_of, start
from widemargin.runtime import numba_internals, numba_pipeline
from widemargin.runtime.jit import jit

_CALL_BY_ADDRESS = """
import numpy as np
from widemargin.backends.cpu.simd import call_at
from widemargin.backends.cpu.sparse import Csr, row_squares
from widemargin.runtime.jit import address_of, jit

@jit
def call(address, X, out):
    call_at(address, (X, out))

X = Csr(np.array([3.0, 4.0]), np.array([0, 1]), np.array([0, 2]))
out = np.zeros(1)
call(address_of(row_squares, X, out), X, out)
print(out[0], sum(row_squares.dispatcher.stats.cache_hits.values()))
"""
# Numba needs these names itself, so they are hidden only while widemargin looks for them.
_HIDE = """
from numba.core import codegen, cpu, funcdesc, lowering
names = [(codegen, "CPUCodegen"), (cpu, "CPUTargetOptions"), (funcdesc, "FunctionDescriptor"), (lowering, "Lower")]
hidden = [vars(module).pop(name) for module, name in names]
from widemargin.runtime import numba_internals as found
assert not (found.OPTIONS or found.HAS_CACHE or found.HAS_ADDRESSES or "pipeline_class" in found.CALLEE_OPTIONS)
for (module, name), value in zip(names, hidden):
    setattr(module, name, value)
"""
_BREAK = """
from numba.core.compiler import CompileResult
from widemargin.runtime import numba_pipeline
CompileResult._reduce = CompileResult._rebuild = lambda: None
numba_pipeline._EntryLibrary._optimize_final_module = lambda: None
"""


def run(prelude, cache):
    return output_of(start(prelude + _CALL_BY_ADDRESS, NUMBA_CACHE_DIR=str(cache))).split()


def test_this_numba_has_every_private_name(tmp_path):
    assert set(numba_internals.OPTIONS) == {"_nrt", "no_cfunc_wrapper"}
    assert numba_internals.HAS_CACHE
    assert numba_internals.HAS_ADDRESSES
    assert numba_pipeline.works()
    assert run("", tmp_path) == ["25.0", "0"]
    assert run("", tmp_path) == ["25.0", "1"]


def test_code_runs_without_them(tmp_path):
    assert run(_HIDE, tmp_path) == ["25.0", "0"]
    assert not list(tmp_path.rglob("*.nbc"))


def test_code_runs_if_numba_keeps_its_names_but_changes(tmp_path):
    assert run(_BREAK, tmp_path) == ["25.0", "0"]


def test_the_short_pipeline_gives_the_same_fit_as_numbas_own(tmp_path):
    fit = """
import numpy as np, widemargin
X = np.random.default_rng(0).normal(size=(200, 5)) * [1, 1e-8, 10, 0, 1]
print(*widemargin.SVC(tol=1e-9, n_jobs=1).fit(X, X[:, :3].argmax(axis=1)).intercept_)
"""
    plain = "from widemargin.runtime import numba_pipeline; numba_pipeline.works = lambda: False"
    short = output_of(start(fit, NUMBA_CACHE_DIR=str(tmp_path / "short")))
    long = output_of(start(plain + fit, NUMBA_CACHE_DIR=str(tmp_path / "plain")))
    assert list(map(float, short.split())) == pytest.approx(list(map(float, long.split())), abs=1e-8)


def test_a_callee_keeps_its_variables_and_its_errors():
    @jit
    def halve_while_even(pair, start):
        number = start  # assigned in the first block, and again later
        step = pair[0]
        while number % step == 0:
            number //= step
        if number > pair[1]:
            raise ValueError("too large")
        return number + start

    caller = jit(lambda start: halve_while_even((2, 10), start))
    assert caller(12) == halve_while_even((2, 10), 12) == 15
    with pytest.raises(ValueError, match="too large"):
        caller(22)


def test_no_other_module_uses_them():
    private = re.compile(r"numba\.core\.(caching|runtime)|\b(rtsys|_nrt|call_conv|fndesc|no_cfunc_wrapper)\b")
    files = Path(widemargin.__file__).parent.rglob("*.py")
    assert {path.stem for path in files if private.search(path.read_text())} == {"numba_internals", "numba_pipeline"}
