import numpy as np
import pytest
from support import MIB, Producer, drop, peek, take

import gpubuf

STREAMS = {"none": None, "legacy": 1, "per thread": 2, "unnamed": -1, "own": "own"}


def streams_for(cuda, kind):
    """What the consumer tells the producer, and the stream that it then works on."""
    told = STREAMS[kind]
    used = cuda.stream() if told in ("own", -1) else told or 1
    return (used if told == "own" else told), used


def test_an_export_describes_the_array_and_keeps_it_alive(pool):
    x = gpubuf.to_device(np.zeros((2, 3, 5), np.float16), pool=pool)
    address, managed = x.address, take(x, None)
    del x
    tensor = managed.tensor
    assert (managed.version[0], managed.flags, tensor.data) == (1, 0, address)
    assert (list(tensor.device), tensor.code, tensor.bits, tensor.lanes) == ([2, 0], 2, 16, 1)
    assert (tensor.shape[: tensor.ndim], tensor.strides[:3]) == ([2, 3, 5], [15, 5, 1])
    assert pool.stats().live_bytes == 60
    drop(managed)
    gpubuf.drain()
    assert pool.stats().live_bytes == 0


@pytest.mark.parametrize("max_version", [None, (0, 8), (1, 3)])
def test_a_capsule_that_nobody_takes_frees_its_array(pool, max_version):
    capsule = gpubuf.to_device(b"abc", pool=pool).__dlpack__(max_version=max_version)
    assert ("versioned" in repr(capsule)) == (max_version == (1, 3))
    assert pool.stats().live_bytes == 3
    del capsule
    gpubuf.drain()
    assert pool.stats().live_bytes == 0


def test_an_export_that_cannot_be_made_is_refused(device):
    x = gpubuf.to_device(b"abc")
    assert peek(capsule := x.__dlpack__(max_version=(1, 0), dl_device=(2, 0))).tensor.ndim == 1
    del capsule
    for request in ({"dl_device": (2, 1), "copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError, match="in place"):
            x.__dlpack__(**request)
    with pytest.raises(ValueError, match="-7 is not the number of a CUDA stream"):
        x.__dlpack__(stream=-7)


def test_an_export_is_a_copy_on_request(cuda):
    x = gpubuf.to_device(b"abc")
    managed = peek(capsule := x.__dlpack__(max_version=(1, 0), copy=True))
    cuda.fill(x.address, 0, 3, 1)
    assert (managed.flags, cuda.read(managed.tensor.data, 3).tobytes()) == (2, b"abc")
    capsule = x.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=True)
    assert list(peek(capsule).tensor.device) == [1, 0]


@pytest.mark.parametrize("protocol", ["dlpack", "cuda array interface"])
def test_a_consumer_may_work_on_a_stream_that_it_never_named(cuda, protocol):
    pool, side = gpubuf.DevicePool(max_bytes=8 * MIB), cuda.stream()
    seen = gpubuf.to_device(bytes(20))
    for batch in range(20):
        x = gpubuf.to_device(np.full(2 * MIB, batch, np.uint8), pool=pool)
        held = x.__dlpack__(stream=1) if protocol == "dlpack" else x.__cuda_array_interface__
        cuda.copy(x.address, seen.address + batch, 1, side)
        del x, held
    assert cuda.read(seen.address, 20).tolist() == list(range(20))


@pytest.mark.parametrize("kind", STREAMS)
def test_memory_is_not_reused_under_a_consumers_work(cuda, kind):
    pool = gpubuf.DevicePool(max_bytes=4 * MIB)
    told, used = streams_for(cuda, kind)
    result = gpubuf.to_device(np.zeros(3 * MIB, np.uint8))
    managed = take(gpubuf.to_device(np.full(3 * MIB, 5, np.uint8), pool=pool), told)
    cuda.copy(managed.tensor.data, result.address, 3 * MIB, used)
    if used > 2:
        cuda.destroy(used)  # as CuPy does when it collects a stream
    drop(managed)
    successor = gpubuf.to_device(np.full(3 * MIB, 9, np.uint8), pool=pool)
    assert (cuda.read(result.address, 3 * MIB) == 5).all()
    assert (gpubuf.to_host(successor) == 9).all()


@pytest.mark.parametrize("kind", STREAMS)
def test_to_host_sees_what_a_consumer_has_queued(cuda, kind):
    told, used = streams_for(cuda, kind)
    x = gpubuf.to_device(np.zeros(1000, np.uint8))
    managed = take(x, told)
    cuda.fill(managed.tensor.data, 3, 1000, used)
    assert (gpubuf.to_host(x) == 3).all()
    drop(managed)


def test_to_host_copies_on_the_stream_that_it_names_to_the_producer(cuda):
    x, theirs = gpubuf.to_device(np.zeros(1000, np.uint8)), cuda.stream()
    cuda.fill(x.address, 4, 1000, theirs)
    assert (gpubuf.to_host(Producer(x, before=lambda ours: cuda.order(theirs, ours))) == 4).all()


def test_a_byte_offset_is_followed(device):
    def skip_two(managed):
        managed.tensor.byte_offset, managed.tensor.shape[0] = 8, 3

    x = gpubuf.to_device(np.arange(5, dtype=np.int32))
    assert gpubuf.to_host(Producer(x, skip_two)).tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    "edit, error, words",
    [
        (lambda m: m.version.__setitem__(0, 2), TypeError, "version 2, not 1"),
        (lambda m: m.tensor.strides.__setitem__(0, 2), ValueError, "make it contiguous"),
        (lambda m: m.tensor.shape.__setitem__(0, -4), ValueError, "negative"),
        (lambda m: setattr(m.tensor, "bits", 4), TypeError, "not whole bytes"),
        (lambda m: setattr(m.tensor, "shape", None), ValueError, "has no shape"),
        (lambda m: setattr(m.tensor, "data", None), ValueError, "null"),
    ],
)
def test_a_bad_tensor_is_refused_and_still_deleted(pool, edit, error, words):
    producer = Producer(gpubuf.to_device(b"abcd", pool=pool), edit)
    with pytest.raises(error, match=words):
        gpubuf.to_host(producer)
    del producer.array
    gpubuf.drain()
    assert pool.stats().live_bytes == 0
