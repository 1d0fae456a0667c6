"""Arrays and pools under CuPy, on a GPU."""

import numpy as np
import pytest
from support import MIB

import gpubuf


@pytest.fixture
def pool(cupy):
    pool, before = gpubuf.DevicePool(max_bytes=64 * MIB), cupy.cuda.get_allocator()
    gpubuf.cupy.install(pool)
    yield pool
    gpubuf.cupy.uninstall()
    assert cupy.cuda.get_allocator() == before


def test_cupys_arrays_come_from_the_pool_and_outlive_their_streams(cupy, pool):
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.sort(cupy.arange(MIB, 0, -1, dtype=cupy.int32))
        assert (gpubuf.to_host(x) == np.arange(1, MIB + 1)).all()
        assert cupy.empty(0).size == 0
    assert pool.stats().live_bytes == 4 * MIB
    del x
    assert pool.stats().live_bytes == 0


def test_an_export_outlives_the_consumers_stream(cupy, pool):
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.from_dlpack(gpubuf.to_device(np.arange(1000), pool=pool))
        assert int(x.sum()) == 499500
    del x
    gpubuf.drain()
    assert pool.stats().live_bytes == 0


def test_cupy_takes_an_array_in_place_and_gives_one_with_gaps(cupy):
    source = np.arange(24.0).reshape(4, 6)
    x = gpubuf.to_device(source, device=cupy.cuda.Device())
    array = cupy.asarray(x)
    assert array.data.ptr == x.address
    np.testing.assert_array_equal(gpubuf.to_host(array.T[::-1]), source.T[::-1], strict=True)


def test_cupy_and_pytorch_share_one_limit(cupy, torch_on_gpu, pool):
    torch, memory = torch_on_gpu, gpubuf.torch.mem_pool(pool)
    array = cupy.ones(40 * MIB, cupy.uint8)
    with torch.cuda.use_mem_pool(memory):
        with pytest.raises(torch.OutOfMemoryError):
            torch.ones(40 * MIB, dtype=torch.uint8, device="cuda")
        del array
        tensor = torch.ones(40 * MIB, dtype=torch.uint8, device="cuda")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.ones(40 * MIB, cupy.uint8)
    assert tensor.all() and pool.stats().peak_reserved_bytes <= 64 * MIB
