"""What makes a function a kernel. This is the one place that sets Numba's options."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NoReturn, TypeVar

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import codegen, compiler, errors, types
from numba.core.compiler_machinery import PassManager
from numba.core.ir import UNDEFINED, Assign, Global
from numba.core.registry import CPUDispatcher
from numba.core.typing import templates

from fastnms.cpu.lang.primitive import NumbaType, Operation, lowers

__all__ = ["breakpoint", "inline", "kernel", "print"]

Function = TypeVar("Function", bound=Callable[..., object])

# Those of `@njit`. Without Numba's runtime (`_nrt`) nothing is reference-counted, and the machine
# code runs where Numba is not installed. Never add fastmath: it changes results.
_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}

_dispatchers: dict[Operation, CPUDispatcher] = {}
_errors: list[errors.TypingError] = []  # callees' first


class Unlinked(codegen.JITCodeLibrary):
    """Holds a function's IR as Numba wrote it, which suits any CPU.

    Numba would link, optimise and assemble each function alone, and again inside each of its
    callers. Doing so once, in `toolchain/`, takes a fraction of the time.
    """

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> SimpleNamespace:
        return SimpleNamespace(set_env=lambda name, env: None)  # there is no code to give it to


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[PassManager]:
        self.state.library = Unlinked(self.state.targetctx.codegen(), "fastnms")
        return super().define_pipelines()

    def compile_extra(self, function: Operation) -> compiler.CompileResult:
        try:
            return super().compile_extra(function)
        except errors.TypingError as error:
            # Numba says where every error is, except for a name that is not defined.
            for block in self.state.func_ir.blocks.values():
                for line in block.find_insts(Assign):
                    if isinstance(line.value, Global) and line.value.value is UNDEFINED:
                        error.add_context(f"looking up {line.value.name}{line.loc.strformat()}")
            _errors.append(error)
            raise


def _quotes(outer: Exception, inner: Exception) -> bool:
    return "".join(str(inner).split()[-20:]) in "".join(str(outer).split())


@contextmanager
def innermost_error() -> Iterator[None]:
    """Numba wraps a kernel's error in one for each caller, which buries it in 200 lines."""
    try:
        yield
    except errors.TypingError as outer:
        # Numba may also have got over an error, by trying other types.
        causes = (inner for inner in _errors if _quotes(outer, inner))
        raise next(causes, outer).with_traceback(None) from None
    finally:
        _errors.clear()


class _Dispatcher(CPUDispatcher):
    def get_call_template(self, args: list[NumbaType], kws: object) -> object:
        """Without this, `f(0)` and `f(n)` would each compile their own copy of `f`."""
        return super().get_call_template([types.unliteral(arg) for arg in args], kws)

    @property
    def is_compiling(self) -> bool:
        """Only a direct call counts as recursion: `share` nests in itself, with other types."""
        stack = self.typingctx.callstack
        return bool(stack) and stack[0].func_id.func is self.py_func


def _register(function: Function, forceinline: bool) -> Function:
    """The function stays as it is. Only Numba, on meeting it in a kernel, finds the dispatcher."""
    options = _OPTIONS | {"forceinline": forceinline}
    _dispatchers[function] = _Dispatcher(function, {}, options, pipeline_class=_Compiler)
    templates.infer_global(function, types.Dispatcher(_dispatchers[function]))
    return function


def kernel(function: Function) -> Function:
    """Let compiled kernels call this function. Called from Python, it runs as Python."""
    return _register(function, forceinline=False)


def inline(function: Function) -> Function:
    """Like `kernel`, for a part of a hot loop."""
    return _register(function, forceinline=True)


def dispatcher_of(function: Operation) -> CPUDispatcher:
    return _dispatchers[function]


# For debugging. These are copies, so that Numba still treats the builtins as others expect.
print, breakpoint = partial(builtins.print), partial(builtins.breakpoint)


def _refuse(*_: NumbaType) -> NoReturn:
    raise errors.TypingError("a compiled kernel cannot do that: run it with FASTNMS_KERNELS=python")


for _function in print, breakpoint:
    lowers(_function, _refuse)(_refuse)
