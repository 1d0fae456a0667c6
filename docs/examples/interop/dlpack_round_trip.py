#!/usr/bin/env python3
"""Passes memory between PyTorch, CuPy and gpubuf with no copy, dropping the original first.

usage: dlpack_round_trip.py PATH/libdlpack_module.so
"""

import ctypes
import os
import sys
from ctypes import c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p, py_object

import torch
import cupy

if len(sys.argv) != 2:
    sys.exit(__doc__)
module = ctypes.CDLL(os.path.abspath(sys.argv[1]))


def declare(function, result, *arguments):
    function.restype, function.argtypes = result, arguments
    return function


our_stream = declare(module.matrix_stream, c_void_p)
filled = declare(module.matrix_filled, c_void_p, c_int64, c_int64, c_float)
import_tensor = declare(module.matrix_import, c_void_p, c_void_p)
export_tensor = declare(module.matrix_export, c_void_p, c_void_p, c_void_p)
device_of = declare(module.matrix_device, c_int, c_void_p)
drop = declare(module.matrix_drop, None, c_void_p)
pool_bytes_after_drain = declare(module.matrix_pool_bytes_after_drain, c_size_t)
new_capsule = declare(ctypes.pythonapi.PyCapsule_New, py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = declare(ctypes.pythonapi.PyCapsule_GetPointer, c_void_p, py_object, c_char_p)
rename_capsule = declare(ctypes.pythonapi.PyCapsule_SetName, c_int, py_object, c_char_p)

FRESH, TAKEN = b"dltensor_versioned", b"used_dltensor_versioned"
DLPACK_CUDA, LEGACY_STREAM = 2, 1
SHAPE = (1024, 2048)
COUNT = SHAPE[0] * SHAPE[1]


class Matrix:
    def __init__(self, handle):
        self.handle = handle
        if not handle:
            raise BufferError("gpubuf refused")

    def __del__(self):
        drop(self.handle)

    @classmethod
    def from_dlpack(cls, producer):
        capsule = producer.__dlpack__(stream=our_stream(), max_version=(1, 0))
        matrix = cls(import_tensor(capsule_pointer(capsule, FRESH)))
        rename_capsule(capsule, TAKEN)  # only now: until then the capsule frees the tensor
        return matrix

    def __dlpack_device__(self):
        return DLPACK_CUDA, device_of(self.handle)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy or not max_version or max_version[0] < 1:
            raise BufferError("only DLPack 1.x is offered, with no copy")
        consumer = our_stream() if stream == -1 else stream or LEGACY_STREAM
        tensor = export_tensor(self.handle, consumer)
        if not tensor:
            raise BufferError("gpubuf refused")
        # A binding in C would add a destructor, to call the deleter if nobody takes the capsule.
        return new_capsule(tensor, FRESH, None)


def torch_to_cupy():
    original = torch.arange(COUNT, dtype=torch.float32, device="cuda").reshape(SHAPE)
    address = original.data_ptr()
    matrix = Matrix.from_dlpack(original)
    del original
    torch.full(SHAPE, -1.0, device="cuda")  # would take the block, if it had been freed
    result = cupy.from_dlpack(matrix)
    del matrix
    pool_bytes_after_drain()
    assert torch.cuda.memory_allocated() == 4 * COUNT
    assert (result.data.ptr, result.shape) == (address, SHAPE)
    assert result.get().ravel().tolist() == list(range(COUNT))
    del result
    pool_bytes_after_drain()
    assert torch.cuda.memory_allocated() == 0


def cupy_to_torch():
    values = torch.arange(COUNT, dtype=torch.float32).reshape(SHAPE)
    original = cupy.asarray(values.numpy())
    address = original.data.ptr
    matrix = Matrix.from_dlpack(original)
    del original
    cupy.zeros(SHAPE, cupy.float32)
    result = torch.from_dlpack(matrix)
    del matrix
    assert result.data_ptr() == address and torch.equal(result.cpu(), values)
    del result
    pool_bytes_after_drain()
    assert cupy.get_default_memory_pool().used_bytes() == 0


def pool_to_torch_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(Matrix(filled(*SHAPE, 3.0)))
        assert pool_bytes_after_drain() == 4 * COUNT
        torch.cuda._sleep(100_000_000)  # so that the read is still queued when the deleter runs
        copy = tensor.clone()
        del tensor
        Matrix(filled(*SHAPE, -1.0))
        assert torch.equal(copy.cpu(), torch.full(SHAPE, 3.0))
    assert pool_bytes_after_drain() == 0


def a_transposed_tensor_is_refused():
    try:
        Matrix.from_dlpack(torch.zeros(SHAPE, device="cuda").T)
    except BufferError:
        pass
    else:
        raise AssertionError("it was accepted")
    assert torch.cuda.memory_allocated() == 0


for case in (torch_to_cupy, cupy_to_torch, pool_to_torch_on_a_side_stream,
             a_transposed_tensor_is_refused):
    case()
    print(f"{case.__name__}: ok")
print(f"with PyTorch {torch.__version__} and CuPy {cupy.__version__}")
