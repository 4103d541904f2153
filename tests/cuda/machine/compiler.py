"""Numba's real compiler and launch path, up to the call that would hand a kernel to a GPU."""

from types import SimpleNamespace

from cuda.core._kernel_arg_handler import ParamHolder
from numba import cuda
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devices

from tests.cuda.machine import driver

launches = []  # (kernel, launch configuration, its arguments as they were packed)


def _launch(stream, configuration, library, *arguments):
    launches.append((library, configuration, arguments, ParamHolder(arguments)))


def install(capability):
    gpu = SimpleNamespace(compute_capability=capability, id=0)
    dispatcher.get_current_device = lambda: gpu
    devices.get_context = lambda *_: SimpleNamespace(device=gpu)
    codegen.CUDACodeLibrary.get_cufunc = lambda library: SimpleNamespace(kernel=library)
    dispatcher._Kernel.bind = lambda kernel: None
    dispatcher.launch = _launch
    dispatcher.driver._to_core_stream = lambda stream: stream
    driver.install(cuda.jit, int)
