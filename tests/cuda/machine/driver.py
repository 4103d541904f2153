"""The driver, over host memory. It checks each address and notes each use of a stream."""

import ctypes
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as bindings

from fastnms.cuda import availability, runtime

SUCCESS = bindings.CUresult.CUDA_SUCCESS

log = []  # (what, device, stream, bytes)
# A primary context has its device's number, and this is another one on the first device.
FOREIGN = 7
current = [0]  # the stack of current contexts
contexts = {}  # by address, where that is no primary one
retained = [0, 0]  # the references to each device's primary context
_allocations = {}  # start: (stop, device)


class Context(NamedTuple):
    number: int

    def __int__(self):
        return 0x1000 + self.number


def allocate(shape, dtype, device):
    """Device memory, full of rubbish. It is freed with the last view of it."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size, 0xA5, np.uint8)
    start = memory.ctypes.data
    _allocations[start] = start + size, device
    weakref.finalize(memory, _allocations.pop, start)
    note("allocate", 0, size)
    return memory.view(dtype).reshape(shape)


def allocation_at(address):
    """The start, stop and device of the live allocation that holds an address."""
    # Listing the items could start the garbage collector, which removes some meanwhile.
    for start in list(_allocations):
        stop, device = _allocations.get(start, (start, None))
        if start <= address < stop:
            return start, stop, device
    raise AssertionError("an address lies in no live allocation")


def note(what, stream, size=0):
    log.append((what, current[-1], stream, size))


class DeviceArray:
    """As much of Numba's device array as its documented interface."""

    __cuda_ndarray__ = True

    def __init__(self, memory, stream=0):
        self.memory, self.stream = memory, stream

    def __getitem__(self, index):
        return type(self)(self.memory[index], self.stream)

    def __array__(self):
        return self.memory.copy()

    @property
    def dtype(self):
        return self.memory.dtype

    @property
    def strides(self):
        return self.memory.strides

    @property
    def __cuda_array_interface__(self):
        address = self.memory.ctypes.data if self.memory.size else 0
        interface = self.memory.__array_interface__
        # Like Numba's, it ignores broadcast axes when it judges whether it is in C order.
        core = self.memory[tuple(slice(None if step else 1) for step in self.strides)]
        if core.flags.c_contiguous:
            interface["strides"] = None
        return interface | {"data": (address, False), "stream": self.stream or None}


class _Memory:
    """What Numba's memory manager gives."""

    def __init__(self, values):
        self.values, self.device_ctypes_pointer = values, ctypes.c_size_t(values.ctypes.data)

    def view(self, start, stop):
        return _Memory(self.values[start:stop])


def _array_over(shape, strides, dtype, stream, memory):
    return DeviceArray(np.ndarray(shape, dtype, memory.values, 0, strides), stream)


def _retain(device, change):
    retained[device] += change
    return SUCCESS, Context(device)


def _copy(what, to, source, size, stream):
    address = to if what == "copy in" else source
    assert address + size <= allocation_at(address)[1]
    note(what, stream, size)
    ctypes.memmove(to if what == "copy in" else to.ctypes.data, source, size)
    return (SUCCESS,)


def _attribute(name, address):
    device = allocation_at(address)[2]
    is_context = name == bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
    return SUCCESS, Context(contexts.get(address, device)) if is_context else device


def install():
    """Put this driver under the runtime."""
    availability._find_lack = lambda: None
    availability._lack_on = lambda device: None
    runtime.driver = SimpleNamespace(
        cuPointerGetAttribute=_attribute,
        cuDevicePrimaryCtxRetain=lambda device: _retain(device, 1),
        cuDevicePrimaryCtxRelease=lambda device: _retain(device, -1),
        cuDevicePrimaryCtxGetState=lambda device: (SUCCESS, 0, 1),
        cuCtxPushCurrent=lambda context: (current.append(context.number) or SUCCESS,),
        cuCtxPopCurrent=lambda: (SUCCESS, current.pop()),
        cuCtxGetCurrent=lambda: (SUCCESS, Context(current[-1])),
        cuCtxGetDevice=lambda: (SUCCESS, 0 if current[-1] == FOREIGN else current[-1]),
        cuStreamSynchronize=lambda stream: (note("wait", stream) or SUCCESS,),
        cuMemcpyHtoDAsync=lambda *arguments: _copy("copy in", *arguments),
        cuMemcpyDtoHAsync=lambda *arguments: _copy("copy out", *arguments),
    )
    runtime.cuda = SimpleNamespace(
        current_context=lambda: SimpleNamespace(
            memalloc=lambda size: _Memory(allocate(size, np.uint8, current[-1]))
        ),
        devicearray=SimpleNamespace(DeviceNDArray=_array_over),
    )
