import json

import numpy as np
import pytest
from support import MIB, run_python

import gpubuf

pytestmark = pytest.mark.usefixtures("device")


def test_the_limit_holds_and_the_error_says_why():
    pool = gpubuf.DevicePool(max_bytes=8 * MIB)
    with gpubuf.label("weights"):
        kept = gpubuf.to_device(np.ones(6 * MIB, np.uint8), pool=pool)
    with pytest.raises(gpubuf.OutOfMemory, match="weights") as caught:
        gpubuf.to_device(bytes(4 * MIB), pool=pool)
    assert isinstance(caught.value, MemoryError)
    assert caught.value.requested_bytes == 4 * MIB
    assert pool.stats().peak_reserved_bytes <= pool.stats().max_bytes == 8 * MIB
    assert gpubuf.to_host(kept).all()


def test_stats_follow_arrays_and_trim_gives_memory_back(pool):
    x = gpubuf.to_device(bytes(3 * MIB), pool=pool)
    stats = pool.stats()
    assert (stats.live_bytes, stats.live_blocks, stats.max_bytes) == (3 * MIB, 1, None)
    del x
    stats = pool.stats()
    assert (stats.live_bytes, stats.allocations, stats.frees) == (0, 1, 1)
    assert stats.reserved_bytes >= stats.peak_live_bytes == 3 * MIB
    pool.trim()
    pool.reset_peaks()
    assert (pool.stats().reserved_bytes, pool.stats().peak_live_bytes) == (0, 0)


def test_an_array_outlives_its_pools_object():
    x = gpubuf.to_device(b"abc", pool=gpubuf.DevicePool(initial_bytes=4 * MIB))
    assert gpubuf.to_host(x).tobytes() == b"abc"


def test_pools_compare_by_identity(pool):
    default = gpubuf.DevicePool.default_pool
    assert default() == default(0) != pool != "pool"
    assert len({default(), default(), pool}) == 2


@pytest.mark.parametrize("options", [{"max_bytes": -1}, {"max_bytes": 1.5}, {"limit": 1}])
def test_a_bad_option_is_a_type_error(options):
    with pytest.raises(TypeError, match="max_bytes"):
        gpubuf.DevicePool(**options)


def test_a_number_of_bytes_may_be_a_float():
    pool = gpubuf.DevicePool(max_bytes=8e9, initial_bytes=0.3 * MIB, device="cuda")
    assert 8e9 - 2 * MIB < pool.stats().max_bytes <= 8e9
    pool.trim(0.0)
    assert pool.stats().reserved_bytes == 0


def test_sleep_frees_the_device_and_keeps_addresses_and_contents(pool):
    source = np.arange(MIB)
    x = gpubuf.to_device(source, pool=pool)
    pool.sleep()
    assert pool.asleep and pool.stats().reserved_bytes == 0
    for use in (gpubuf.to_host, lambda x: x.__dlpack__(stream=-1), lambda x: x.__dlpack__()):
        with pytest.raises(ValueError, match="sleep"):
            use(x)
    with pytest.raises(ValueError, match="sleep"):
        gpubuf.to_device(source, pool=pool)
    pool.wake()
    assert not pool.asleep
    assert (gpubuf.to_host(x) == source).all()
    pool.sleep(keep_contents=False)
    pool.wake()
    assert gpubuf.to_host(x).shape == source.shape


def test_a_wake_that_finds_the_device_full_loses_nothing(cuda):
    code = """
        import gpubuf
        pool = gpubuf.DevicePool()
        x = gpubuf.to_device(b"x" * (40 << 20), pool=pool)
        pool.sleep()
        other = gpubuf.to_device(bytes(40 << 20))
        try:
            pool.wake()
        except gpubuf.OutOfMemory:
            print(pool.asleep)
        del other
        pool.wake()
        print(set(gpubuf.to_host(x).tobytes()))
    """
    assert run_python(code, GPUBUF_SIM="memory_limit=64M") == "True\n{120}"


def test_a_wake_that_finds_the_device_full_empties_pytorchs_cache(cuda):
    code = """
        import gpubuf, sys, types
        pool = gpubuf.DevicePool()
        x = gpubuf.to_device(b"x" * (40 << 20), pool=pool)
        pool.sleep()
        cache = [gpubuf.to_device(bytes(40 << 20))]
        cuda = types.SimpleNamespace(is_initialized=lambda: True, empty_cache=cache.clear)
        sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
        pool.wake()
        print(pool.asleep, cache)
    """
    assert run_python(code, GPUBUF_SIM="memory_limit=64M") == "False []"


def test_a_snapshot_names_the_holders(pool):
    with gpubuf.label("decode"), gpubuf.label("kv caché"):
        cache = gpubuf.to_device(bytes(5000), pool=pool)
    other = gpubuf.to_device(bytes(100), pool=pool)
    snapshot = pool.snapshot()
    del cache, other
    assert list(snapshot.holders.items()) == [("decode/kv caché", 5000), ("", 100)]
    assert snapshot.stats.live_bytes == 5100
    assert "decode/kv caché" in str(json.loads(snapshot.to_json()))
    assert "</html>" in snapshot.to_html()
