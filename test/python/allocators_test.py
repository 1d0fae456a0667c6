"""What PyTorch and CuPy allocate with, called as they would call it."""

import ctypes
import subprocess
import weakref
from ctypes import c_int, c_size_t, c_void_p

import numpy as np
import pytest
from support import MIB, run_python

import gpubuf
from gpubuf import _core


def functions_of(allocator):
    allocate, free = allocator.functions
    return (
        ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(allocate),
        ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(free),
    )


def test_each_allocator_serves_its_own_pool_up_to_the_limit(device):
    pools = [gpubuf.DevicePool(max_bytes=8 * MIB) for _ in range(2)]
    allocators = [_core.SegmentSource(pool) for pool in pools]
    (first, free), (second, _) = map(functions_of, allocators)
    odd = gpubuf.to_device(b"x", pool=pools[0])
    a, b = first(2 * MIB, 0, None), second(6 * MIB, 0, None)
    assert a % 512 == 0
    assert [pool.stats().live_bytes for pool in pools] == [2 * MIB + 1, 6 * MIB]
    assert _core.SegmentSource.take_refusal() == ""
    assert second(4 * MIB, 0, None) is None
    assert "out of memory" in _core.SegmentSource.take_refusal()
    assert _core.SegmentSource.take_refusal() == ""
    del allocators, odd
    free(a, 2 * MIB, 0, None)
    free(b, 6 * MIB, 0, None)
    assert [pool.stats().live_bytes for pool in pools] == [0, 0]


CATCHER = b"""
#include <cstdio>
#include <exception>
extern "C" void why(void* (*allocate)(size_t, int, void*), int device, char* text) try {
  allocate(1000, device, nullptr);
} catch (const std::exception& error) {
  std::snprintf(text, 500, "%s", error.what());
}
"""


def test_a_request_that_cannot_be_served_throws_into_its_caller(pool, tmp_path):
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "catcher.so"]
    subprocess.run(command, input=CATCHER, check=True)
    allocator = _core.SegmentSource(pool)
    allocate = c_void_p(allocator.functions[0])

    def why(device):
        text = ctypes.create_string_buffer(500)
        ctypes.CDLL(str(tmp_path / "catcher.so")).why(allocate, device, text)
        return text.value.decode()

    assert "1000 bytes on device 1 from a pool on device 0" in why(1)
    pool.sleep()
    assert "sleep" in why(0)
    pool.wake()
    del allocator
    assert "dropped" in why(0)
    assert pool.stats().live_bytes == 0


def test_allocators_are_limited_only_while_they_live(pool):
    living = []
    with pytest.raises(RuntimeError, match="at most 256"):
        for _ in range(257):
            living.append(_core.SegmentSource(pool))
    living.pop()
    living.append(_core.SegmentSource(pool))
    assert len({allocator.functions for allocator in living}) == len(living)
    living.clear()


def test_a_segment_is_freed_only_after_the_work_on_any_stream(cuda):
    pool = gpubuf.DevicePool(max_bytes=4 * MIB)
    allocate, free = functions_of(allocator := _core.SegmentSource(pool))
    segment = allocate(4 * MIB, 0, None)
    cuda.fill(segment, 1, 4 * MIB, cuda.stream())
    free(segment, 4 * MIB, 0, None)
    successor = gpubuf.to_device(np.full(4 * MIB, 9, np.uint8), pool=pool)
    assert (cuda.read(successor.address, 4 * MIB) == 9).all()
    del allocator


def test_a_new_segment_is_ready_on_any_stream(cuda):
    code = """
        import allocators_test, gpubuf, support
        allocator, cuda = gpubuf._core.SegmentSource(gpubuf.DevicePool()), support.Cuda()
        segment, stream = allocators_test.functions_of(allocator)[0](1000, 0, None), cuda.stream()
        cuda.fill(segment, 2, 1000, stream)
        cuda.call("cudaStreamSynchronize", support.c_void_p(stream))
        print(set(cuda.read(segment, 1000).tolist()))
    """
    # Poison has the pool queue a fill of each new block.
    assert run_python(code, GPUBUF_DEBUG="poison") == "{2}"


def test_a_segment_from_a_capture_sleeps_wakes_and_serves_the_graph(cuda, pool):
    allocate, free = functions_of(allocator := _core.SegmentSource(pool))
    weights = gpubuf.to_device(np.full(MIB, 6, np.uint8), pool=pool)
    stream, graph, ready = cuda.stream(), c_void_p(), c_void_p()
    cuda.call("cudaStreamBeginCapture", c_void_p(stream), 0)
    segment = allocate(2 * MIB, 0, stream)
    cuda.copy(weights.address, segment, MIB, stream)
    cuda.call("cudaStreamEndCapture", c_void_p(stream), ctypes.byref(graph))
    cuda.call("cudaGraphInstantiate", ctypes.byref(ready), graph, ctypes.c_ulonglong(0))
    pool.sleep()
    pool.wake()
    cuda.call("cudaGraphLaunch", ready, c_void_p(stream))
    assert (cuda.read(segment, MIB) == 6).all()
    free(segment, 2 * MIB, 0, stream)
    assert pool.stats().live_bytes == MIB
    del allocator


def test_the_whole_allocator_serves_the_given_pool_and_labels_each_tensor(device):
    code = """
        import allocators_test, gpubuf, types
        gpubuf._core.install_for_torch(pool := gpubuf.DevicePool())
        hooks = types.SimpleNamespace(functions=gpubuf._core.torch_functions)
        allocate, free = allocators_test.functions_of(hooks)
        with gpubuf.label("kv"):
            first = allocate(1000, 0, None)
        second = allocate(24, 0, None)
        print(pool.snapshot().holders, first % 512, second % 512)
        free(first, 1000, 0, None)
        print(pool.stats().live_bytes, gpubuf._core.installed_pool(0) == pool)
    """
    assert run_python(code) == "{'kv': 1000, '': 24} 0 0\n24 True"


def test_a_block_keeps_its_stream_until_it_is_freed(cuda, pool):
    class Stream:
        ptr = cuda.stream()

    stream = Stream()
    destroyed = weakref.finalize(stream, cuda.destroy, stream.ptr)
    block = _core.Block(pool, 1000, stream.ptr, stream)
    cuda.fill(block.address, 1, 1000, stream.ptr)
    del stream
    assert destroyed.alive and pool.stats().live_bytes == 1000
    del block
    assert not destroyed.alive and pool.stats().live_bytes == 0
