"""PyTorch's cache on a gpubuf pool."""

import ctypes
import functools

import torch

from . import _core


@functools.cache
def _plug_in(allocate: int, free: int) -> "torch._C._cuda_CUDAAllocator":
    allocator = torch._C._cuda_customAllocator(allocate, free)
    # PyTorch frees segments through it after their MemPool is gone, and while Python ends. Some
    # versions hold no reference for that.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(allocator))
    return allocator


def mem_pool(pool: _core.DevicePool) -> "torch.cuda.MemPool":
    """A MemPool whose memory comes from `pool`, for torch.cuda.use_mem_pool and torch.cuda.graph.

    Keep it for as long as a graph that was captured with it.
    """
    allocator = _core.TorchAllocator(pool)
    with torch.cuda.device(pool.device):
        result = torch.cuda.MemPool(_plug_in(*allocator.functions))
    vars(result)["_gpubuf_allocator"] = allocator
    return result
