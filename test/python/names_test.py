"""The public names."""

import pytest

import gpubuf

MEMBERS = {
    "DeviceArray": "__dlpack__ __dlpack_device__ address device dtype nbytes shape",
    "DevicePool": "asleep default_pool device reset_peaks sleep snapshot stats trim wake",
    "PoolStats": """allocations frees graph_bytes largest_free_block live_blocks live_bytes
        max_bytes peak_live_bytes peak_reserved_bytes reserved_bytes""",
    "Snapshot": "holders stats to_html to_json",
}


def missing(module, names):
    return [n for n in names.split() if n not in module.__all__ or not hasattr(module, n)]


def test_the_package_keeps_its_names():
    assert not missing(gpubuf, "CudaError OutOfMemory __version__ drain label to_device to_host")
    assert not missing(gpubuf, " ".join(MEMBERS))
    assert issubclass(gpubuf.CudaError, RuntimeError)
    assert issubclass(gpubuf.OutOfMemory, MemoryError)


@pytest.mark.parametrize("name", MEMBERS)
def test_each_class_keeps_its_members(name):
    assert set(MEMBERS[name].split()) <= set(dir(getattr(gpubuf, name)))


def test_the_calls_keep_their_keywords(device):
    pool = gpubuf.DevicePool(
        max_bytes=None, initial_bytes=0, max_idle_bytes=None, device=device, peer_access=False
    )
    with gpubuf.label(name="kept"):
        x = gpubuf.to_device(array=b"abc", device=None, pool=pool)
    pool.trim(keep_bytes=0)
    pool.sleep(keep_contents=True)
    pool.wake()
    assert gpubuf.to_host(tensor=x, out=bytearray(3)) == b"abc"
    assert pool.snapshot().holders == {"kept": 3}
    assert gpubuf.DevicePool.default_pool(device=device).device == device


def test_the_module_for_pytorch_keeps_its_names(torch):
    assert not missing(gpubuf.torch, "load_file mem_pool save_file")
    assert not missing(gpubuf.torch, "install installed_pool move_to_pool to_device to_host")
    assert not missing(gpubuf.torch, "load_model safe_open save_model")


def test_the_module_for_cupy_keeps_its_names(cupy):
    assert not missing(gpubuf.cupy, "install uninstall")
