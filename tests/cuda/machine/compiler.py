"""Numba's real compiler and launch path, up to the call that would hand a kernel to a GPU."""

from types import SimpleNamespace

from cuda import core
from cuda.core._kernel_arg_handler import ParamHolder
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devices

from tests.cuda.machine import driver

launches = []


def _launch(stream, configuration, library, *arguments):
    packed = ParamHolder(arguments)
    launches.append(
        SimpleNamespace(library=library, arguments=arguments, packed=packed, stream=stream)
    )


def install(capability):
    gpu = SimpleNamespace(compute_capability=capability, id=0)
    devices.get_context = lambda *_: SimpleNamespace(device=gpu)
    codegen.CUDACodeLibrary.get_cufunc = lambda library: SimpleNamespace(kernel=library)
    dispatcher.get_current_device = lambda: gpu
    dispatcher._Kernel.bind = lambda kernel: None
    core.launch = _launch
    driver.install()
