"""The one place that sets Numba's options."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, compiler, types

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime (`_nrt`) nothing is reference-counted, and a cached kernel loads
# without compiling that runtime first. Never add fastmath: it changes results.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """Holds a function's IR until an entry point links it.

    Numba would optimise and assemble each function alone, and again inside each of its
    callers. Doing so once, in the entry point, takes a fraction of the time.
    """

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, env: None)  # there is no code to give it to


class _LinkOnlyCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "fastnms")
        return super().define_pipelines()


def _inner(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(
        no_cpython_wrapper=True, pipeline_class=_LinkOnlyCompiler, **_OPTIONS, **options
    )(function)
    template = dispatcher.get_call_template
    # Otherwise `f(0)` and `f(n)` would each compile their own copy of `f`.
    dispatcher.get_call_template = lambda args, kws: template(
        [types.unliteral(arg) for arg in args], kws
    )
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function for use by other kernels. Python cannot call it."""
    return _inner(function, forceinline=False)  # left unset, it is inherited from the caller


def inline(function: Function) -> Function:
    """Like `kernel`, for a part of a hot loop."""
    return _inner(function, forceinline=True)


def compile_entry(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that Python calls, and that releases the GIL."""
    return numba.njit(signature, nogil=True, **_OPTIONS)(function).overloads[signature.args]
