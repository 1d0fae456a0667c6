"""Stand-ins for another library on the simulated device, and child processes."""

import ctypes
import os
import subprocess
import sys
import textwrap
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint64, c_void_p

import numpy as np
import pytest

from gpubuf import _core

MIB = 1 << 20
EXTENSION = ctypes.CDLL(_core.__file__)
SIMULATED = hasattr(EXTENSION, "cudaMalloc")


def run_python(code, **environment):
    """Returns what the code prints. It must end well, and say nothing on stderr."""
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    child = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (child.returncode, child.stderr) == (0, ""), child.stdout + child.stderr
    return child.stdout.strip()


def bytes_read():
    """By this process so far."""
    lines = open("/proc/self/io") if os.path.exists("/proc/self/io") else []
    counts = dict(line.split(":") for line in lines)
    if not int(counts.get("rchar", 0)):
        pytest.skip("needs a kernel that counts what a process reads")
    return int(counts["rchar"])


class Cuda:
    def call(self, name, *arguments):
        assert EXTENSION[name](*arguments) == 0, name

    def stream(self):
        handle = c_void_p()
        self.call("cudaStreamCreateWithFlags", byref(handle), 1)
        return handle.value

    def destroy(self, stream):
        self.call("cudaStreamDestroy", c_void_p(stream))

    def synchronize(self):
        self.call("cudaDeviceSynchronize")

    def pinned(self, size):
        address = c_void_p()
        self.call("cudaMallocHost", byref(address), c_size_t(size))
        ctypes.memset(address, 0, size)
        return np.frombuffer((c_uint8 * size).from_address(address.value), np.uint8)

    def fill(self, address, value, size, stream):
        self.call("cudaMemsetAsync", c_void_p(address), value, c_size_t(size), c_void_p(stream))

    def copy(self, source, destination, size, stream):
        arguments = c_void_p(destination), c_void_p(source), c_size_t(size), 4, c_void_p(stream)
        self.call("cudaMemcpyAsync", *arguments)

    def read(self, address, size):
        result = np.empty(size, np.uint8)
        self.synchronize()
        self.call("cudaMemcpy", c_void_p(result.ctypes.data), c_void_p(address), c_size_t(size), 4)
        return result

    def order(self, first, then):
        event = c_void_p()
        self.call("cudaEventCreateWithFlags", byref(event), 2)
        self.call("cudaEventRecord", event, c_void_p(first))
        self.call("cudaStreamWaitEvent", c_void_p(then), event, 0)
        self.call("cudaEventDestroy", event)


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class Versioned(ctypes.Structure):
    _fields_ = [
        ("version", c_int32 * 2),
        ("context", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
        ("flags", c_uint64),
        ("tensor", Tensor),
    ]


USED = b"used_dltensor_versioned"


def peek(capsule):
    get = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return Versioned.from_address(address)


def take(array, stream):
    """What from_dlpack does. Give the result to `drop`."""
    capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    managed = peek(capsule)
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), USED)
    return managed


def drop(managed):
    managed.deleter(ctypes.addressof(managed))  # without the GIL


class Producer:
    """Offers an array through DLPack alone. `edit` may change the tensor."""

    def __init__(self, array, edit=lambda managed: None, before=lambda stream: None):
        self.array, self.edit, self.before = array, edit, before

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None):
        self.before(stream)
        capsule = self.array.__dlpack__(max_version=max_version)
        self.edit(peek(capsule))
        return capsule


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()
