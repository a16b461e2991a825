"""A shorter way through Numba's compiler, to the same kind of code. It rests on private names: see `numba_internals`.

Numba optimises each function three times, wraps it for Python and makes its machine code, and then does most of that
again inside every caller. Here a callee stays plain LLVM code, which is optimised once, with its entry point.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

import numba
from llvmlite import binding
from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

if TYPE_CHECKING:
    from llvmlite.ir import Value
    from numba.core.compiler import CompileResult
    from numba.core.compiler_machinery import PassManager


class _Lower(Lower):
    """Spares LLVM from taking apart a copy of a large tuple wherever one is read or goes out of use."""

    @functools.cached_property
    def _fixed(self) -> dict[str, Value | None]:
        """The variables that are assigned only once, in the first block, as arguments are. They need no memory."""
        counts = Counter(line.target.name for block in self.blocks.values() for line in block.find_insts(ir.Assign))
        first = (line.target.name for line in self.blocks[min(self.blocks)].find_insts(ir.Assign))
        return dict.fromkeys(name for name in first if counts[name] == 1)

    def storevar(self, value: Value, name: str, argidx: int | None = None) -> None:
        if name in self._fixed:
            self._fixed[name] = value
        else:
            super().storevar(value, name, argidx=argidx)

    def loadvar(self, name: str) -> Value:
        return self._fixed[name] if name in self._fixed else super().loadvar(name)

    def delvar(self, name: str) -> None:
        """Without reference counts there is nothing to release."""


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "widemargin_lowering"
    lowering_class = _Lower


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """The passes over the whole module include these."""


class _CalleeLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _EntryLibrary(_Library):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr and not function.is_declaration:
                function.linkage = "internal"  # lets LLVM drop the many fields of a tuple that a callee ignores
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)


class _Compiler(Compiler):
    library_class: type[_Library] = _EntryLibrary

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        if not state.flags.nrt:
            pipeline.passes = [(_Lowering if step is NativeLowering else step, text) for step, text in pipeline.passes]
            pipeline.finalize()
        return [pipeline]


class _CalleeCompiler(_Compiler):
    library_class = _CalleeLibrary

    def define_pipelines(self) -> list[PassManager]:
        # Set here and not as options, or Numba would compile its own `min` and the like once for each set of options.
        self.state.flags = self.state.flags.copy()
        self.state.flags.no_compile = True
        self.state.flags.no_cpython_wrapper = True
        return super().define_pipelines()

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        result = super().compile_extra(function)
        key = object().__sizeof__  # callers find the code by its entry point, which must be a unique builtin
        self.state.targetctx.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)


@functools.cache
def works() -> bool:
    """Try it on a tiny program, as a release of Numba may keep the names and change what they do."""
    try:
        inner = numba.njit(pipeline_class=_CalleeCompiler, _nrt=False)(lambda x: x if x else x + 1)
        outer = numba.njit(pipeline_class=_Compiler, _nrt=False)(lambda x: inner(x))
        return bool(outer(0) == 1)
    except Exception:
        return False


def for_entry_point(*arguments: object) -> Compiler:
    return (_Compiler if works() else Compiler)(*arguments)


def for_callee(*arguments: object) -> Compiler:
    return (_CalleeCompiler if works() else Compiler)(*arguments)
