"""Numba's private names are still there, they are used in one module, and their loss costs only speed."""

import re
from pathlib import Path

import widemargin
from tests.test_hostile_machines import output_of, start
from widemargin.runtime import numba_internals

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
print(out[0], sum(row_squares.stats.cache_hits.values()))
"""
# Numba needs these names itself, so they are hidden only while widemargin looks for them.
_HIDE = """
from numba.core import caching, cpu, funcdesc
names = [(caching, "FunctionCache"), (cpu, "CPUTargetOptions"), (funcdesc, "FunctionDescriptor")]
hidden = [vars(module).pop(name) for module, name in names]
from widemargin.runtime import numba_internals as found
assert not (found.OPTIONS or found.HAS_CACHE or found.HAS_ADDRESSES)
for (module, name), value in zip(names, hidden):
    setattr(module, name, value)
"""
_BREAK = """
from numba.core import caching
caching.FunctionCache._load_overload = caching.FunctionCache._save_overload = lambda self: None
"""


def run(prelude, cache):
    return output_of(start(prelude + _CALL_BY_ADDRESS, NUMBA_CACHE_DIR=str(cache))).split()


def test_this_numba_has_every_private_name(tmp_path):
    assert set(numba_internals.OPTIONS) == {"_nrt", "no_cfunc_wrapper"}
    assert numba_internals.HAS_CACHE
    assert numba_internals.HAS_ADDRESSES
    assert run("", tmp_path) == ["25.0", "0"]
    assert run("", tmp_path) == ["25.0", "1"]


def test_code_runs_without_them(tmp_path):
    assert run(_HIDE, tmp_path) == ["25.0", "0"]
    assert not list(tmp_path.rglob("*.nbc"))


def test_code_runs_if_the_cache_keeps_its_names_but_changes(tmp_path):
    assert run(_BREAK, tmp_path) == ["25.0", "0"]


def test_no_other_module_uses_them():
    private = re.compile(r"numba\.core\.(caching|runtime)|\b(rtsys|_nrt|call_conv|fndesc|no_cfunc_wrapper)\b")
    files = Path(widemargin.__file__).parent.rglob("*.py")
    assert [path.name for path in files if private.search(path.read_text())] == ["numba_internals.py"]
