"""gpubuf for CuPy: its arrays in a gpubuf pool."""

import gc
from collections.abc import Callable

import cupy

from . import _core

__all__ = ["install", "uninstall"]


class _Allocator:
    def __init__(self, previous: Callable[[int], cupy.cuda.MemoryPointer]) -> None:
        self.previous = previous
        self.pools: dict[int, _core.DevicePool] = {}

    def __call__(self, size: int) -> cupy.cuda.MemoryPointer:
        device = cupy.cuda.runtime.getDevice()
        pool = self.pools.get(device)
        if pool is None:
            return self.previous(size)
        block = _allocate(pool, size)
        memory = cupy.cuda.UnownedMemory(block.address, size, block, device)
        return cupy.cuda.MemoryPointer(memory, 0)


def _allocate(pool: _core.DevicePool, size: int) -> _core.Block:
    stream = cupy.cuda.get_current_stream()
    try:
        return _core.Block(pool, size, stream.ptr, stream)
    except _core.OutOfMemory:
        gc.collect()  # as CuPy's own pool does: arrays may be caught in cycles
    try:
        return _core.Block(pool, size, stream.ptr, stream)
    except _core.OutOfMemory as error:
        stats = pool.stats()
        raise cupy.cuda.memory.OutOfMemoryError(
            size, stats.reserved_bytes, stats.max_bytes or 0
        ) from error


def install(pool: _core.DevicePool) -> None:
    """From now on, CuPy's arrays on the pool's device come from `pool`."""
    if not isinstance(pool, _core.DevicePool):
        raise TypeError(f"gpubuf: expected a DevicePool, and got {type(pool)}")
    current = cupy.cuda.get_allocator()
    allocator = current if isinstance(current, _Allocator) else _Allocator(current)
    allocator.pools[pool.device] = pool
    cupy.cuda.set_allocator(allocator)


def uninstall() -> None:
    """Gives CuPy its earlier allocator back, on every device. Existing arrays stay valid."""
    current = cupy.cuda.get_allocator()
    if isinstance(current, _Allocator):
        cupy.cuda.set_allocator(current.previous)
