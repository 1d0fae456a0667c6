import array
import ctypes
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import MIB, OldProducer, Producer, run_python

import gpubuf

pytestmark = pytest.mark.usefixtures("device")

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()
ROUTES = {"itself": lambda x: x, "dlpack": Producer, "old dlpack": OldProducer}
CUTS = [
    lambda a: a.T,
    lambda a: a[:, ::2],
    lambda a: a[::-1],
    lambda a: a[:, -1],
    np.asfortranarray,
]


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("dtype", [*DTYPES, "complex64", "complex128"])
def test_a_round_trip_keeps_type_shape_and_bytes(dtype, route):
    source = (np.arange(24) % 7).astype(dtype).reshape(2, 3, 4)
    x = gpubuf.to_device(ROUTES[route](source))
    assert (x.dtype, x.shape, x.nbytes) == (dtype, (2, 3, 4), source.nbytes)
    assert_same(gpubuf.to_host(ROUTES[route](x)), source)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1), (9 * MIB + 3,)])
def test_scalars_empty_and_large_arrays_make_the_round_trip(shape, route):
    source = np.random.default_rng(1).integers(0, 1 << 30, shape, np.int32)
    source = np.asarray(source)
    x = gpubuf.to_device(ROUTES[route](source))
    assert_same(gpubuf.to_host(ROUTES[route](x)), source)


def test_any_buffer_is_a_source():
    assert gpubuf.to_host(gpubuf.to_device(b"read-only")).tobytes() == b"read-only"
    assert gpubuf.to_host(gpubuf.to_device(array.array("d", [1.5, 2]))).tolist() == [1.5, 2]
    unaligned = np.frombuffer(bytes(range(17)), np.int32, offset=1)
    assert_same(gpubuf.to_host(gpubuf.to_device(unaligned)), unaligned)


def test_the_source_may_change_as_soon_as_to_device_returns():
    source = np.full(4 * MIB, 7, np.uint8)
    x = gpubuf.to_device(source)
    source[:] = 0
    assert (gpubuf.to_host(x) == 7).all()


@pytest.mark.parametrize("route", ["itself", "dlpack"])
@pytest.mark.parametrize("cut", CUTS)
def test_an_array_with_gaps_is_a_source_and_a_destination(cut, route):
    source = cut(np.arange(24.0).reshape(4, 6))
    x = gpubuf.to_device(ROUTES[route](source))
    assert_same(gpubuf.to_host(x), source)
    out = cut(np.zeros((4, 6)))
    assert gpubuf.to_host(x, out=out) is out
    assert_same(out, source)


@pytest.mark.parametrize("cut", [*CUTS, lambda a: a, lambda a: a[:0]])
def test_the_cuda_array_interface_is_taken_with_any_strides(cut):
    whole = np.arange(24.0).reshape(4, 6)
    x, view = gpubuf.to_device(whole), cut(whole)
    interface = x.__cuda_array_interface__
    assert interface == {
        "version": 3,
        "strides": None,
        "shape": (4, 6),
        "typestr": "<f8",
        "data": (x.address, False),
    }
    if not np.shares_memory(view, whole):
        view = whole[:0]
    address = x.address + view.ctypes.data - whole.ctypes.data
    interface |= {"shape": view.shape, "strides": view.strides, "data": (address, False)}
    foreign = types.SimpleNamespace(__cuda_array_interface__=interface)
    assert_same(gpubuf.to_host(foreign), view)
    assert_same(gpubuf.to_host(foreign, out=np.zeros(view.shape)), view)
    with pytest.raises(ValueError, match="not in host memory"):
        gpubuf.to_device(foreign)


def test_to_host_follows_the_stream_of_a_cuda_array_interface(cuda):
    x, stream = gpubuf.to_device(bytes(1000)), cuda.stream()
    cuda.fill(x.address, 4, 1000, stream)
    interface = x.__cuda_array_interface__ | {"stream": stream}
    assert (gpubuf.to_host(types.SimpleNamespace(__cuda_array_interface__=interface)) == 4).all()


def test_numpy_takes_an_array_by_its_values_and_knows_its_type():
    source = np.arange(6, dtype=np.float32)
    x = gpubuf.to_device(source)
    assert_same(np.asarray(x), source)
    assert_same(np.array(x, np.int8), source.astype(np.int8))
    assert x.dtype == np.float32 and x.dtype == source.dtype and source.dtype == x.dtype
    assert x.dtype != np.float64 and x.dtype != "int32" and x.dtype != 3
    assert {"float32": True}[x.dtype]


def test_lists_and_the_usual_names_of_a_device_are_taken():
    for device in None, 0, np.int64(0), "cuda", "cuda:0":
        assert_same(gpubuf.to_host(gpubuf.to_device([[1, 2]], device=device)), np.array([[1, 2]]))
    with pytest.raises(ValueError, match="not 'cpu'"):
        gpubuf.to_device([1], device="cpu")


def test_pytorchs_host_tensors_are_taken_as_they_come(torch):
    z = torch.tensor([[1 + 2j, 3 + 4j]])
    matrix = torch.nn.Parameter(torch.randn(3, 4))
    for source in matrix, matrix.T, matrix[:, -1], z.conj(), z[0].conj().imag, z[0, 0].conj().imag:
        x = gpubuf.to_device(source, device=torch.device("cuda", 0))
        assert x.dtype == source.dtype and gpubuf.to_host(x).tolist() == source.tolist()
    out = torch.zeros(4, 3).T
    assert torch.equal(gpubuf.to_host(gpubuf.to_device(matrix), out=out), matrix)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_types_of_ml_dtypes_make_the_round_trip(name):
    ml_dtypes = pytest.importorskip("ml_dtypes", reason="needs ml_dtypes")
    source = np.arange(6).astype(getattr(ml_dtypes, name)).reshape(2, 3).T
    x = gpubuf.to_device(source)
    assert x.dtype == name and x.dtype == source.dtype
    assert not hasattr(x, "__cuda_array_interface__")
    assert_same(gpubuf.to_host(x), source)


@pytest.mark.parametrize("step", [1, 2])
def test_a_pinned_source_is_read_after_the_work_that_is_queued_on_it(cuda, step):
    pinned, x = cuda.pinned(1000), gpubuf.to_device(np.full(1000, 8, np.uint8))
    cuda.copy(x.address, pinned.ctypes.data, 1000, cuda.stream())
    assert (gpubuf.to_host(gpubuf.to_device(pinned[::step])) == 8).all()


@pytest.mark.parametrize("dtype", [">f4", "O", "U3", "i4,f4", "longdouble"])
def test_elements_that_are_no_device_numbers_are_refused(dtype):
    with pytest.raises(TypeError, match="elements of format"):
        gpubuf.to_device(np.zeros(3, dtype))


def test_an_argument_of_the_wrong_kind_or_place_is_refused(pool):
    x = gpubuf.to_device(np.zeros(3))
    with pytest.raises(TypeError, match="elements of format 'O'"):
        gpubuf.to_device({1: 2})
    with pytest.raises(ValueError, match="not in host memory"):
        gpubuf.to_device(x)
    with pytest.raises(ValueError, match="not on a CUDA device"):
        gpubuf.to_host(np.zeros(3))
    with pytest.raises(ValueError, match="device 5 was asked for, but the pool is on device 0"):
        gpubuf.to_device(b"x", device=5, pool=pool)
    with pytest.raises((ValueError, gpubuf.CudaError), match="99"):
        gpubuf.to_device(b"x", device=99)


@pytest.mark.parametrize("route", ["itself", "dlpack"])
def test_out_is_filled_only_if_it_fits(route):
    wrap = ROUTES[route]
    x = gpubuf.to_device(np.arange(6, dtype=np.int32))
    out, short, frozen = np.zeros(6, np.int32), np.zeros(5, np.int32), np.zeros(6, np.int32)
    frozen.flags.writeable = False
    given = wrap(out)
    assert gpubuf.to_host(x, out=given) is given
    assert out.tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(ValueError, match=r"int32 of shape \(6,\), but `out` is int32 of shape \(5"):
        gpubuf.to_host(x, out=wrap(short))
    with pytest.raises(ValueError, match="`out` is float32"):
        gpubuf.to_host(x, out=wrap(np.zeros(6, np.float32)))
    with pytest.raises(ValueError, match="read-only"):
        gpubuf.to_host(x, out=wrap(frozen))
    assert not short.any() and not frozen.any()


def test_a_buffer_of_characters_holds_bytes(device):
    out = ctypes.create_string_buffer(3)
    gpubuf.to_host(gpubuf.to_device(b"a\xffc"), out=out)
    assert out.raw == b"a\xffc"


def test_a_type_that_numpy_lacks_is_named():
    code = """
        import gpubuf, numpy, support
        as_bfloat = lambda managed: setattr(managed.tensor, "code", 4)
        x = gpubuf.to_device(support.Producer(numpy.zeros(3, numpy.uint16), as_bfloat))
        try:
            gpubuf.to_host(x)
        except TypeError as error:
            print(error)
    """
    assert "NumPy has no bfloat16" in run_python(code)


def test_a_type_that_numpy_lacks_is_downloaded_into_out(torch):
    source = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4)
    x = gpubuf.to_device(source)
    assert x.dtype == "bfloat16"
    assert torch.equal(gpubuf.to_host(x, out=torch.empty_like(source)), source)
    assert gpubuf.to_device(source.to(torch.float8_e4m3fn)).dtype == "float8_e4m3fn"


@pytest.mark.parametrize("direction", ["up", "down"])
def test_other_threads_run_during_a_copy(direction):
    host = np.ones(32 * MIB, np.uint8)
    x = gpubuf.to_device(host)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that nothing but the copy lets go of the GIL
    try:
        other.start()
        go.set()
        for _ in range(100):
            if not ran:
                gpubuf.to_device(host) if direction == "up" else gpubuf.to_host(x, out=host)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_share_a_tight_pool_and_drop_each_others_arrays():
    pool = gpubuf.DevicePool(max_bytes=32 * MIB)

    def work(seed):
        source = np.random.default_rng(seed).integers(0, 255, MIB + seed, np.uint8)
        assert_same(gpubuf.to_host(gpubuf.to_device(source, pool=pool)), source)
        return gpubuf.to_device(source[:100], pool=pool)

    with ThreadPoolExecutor(8) as threads:
        kept = list(threads.map(work, range(64)))
    assert pool.stats().live_bytes == 6400
    del kept
    assert pool.stats().live_bytes == 0


def test_each_device_has_its_own_arrays(cuda):
    code = """
        import gpubuf, support
        x = gpubuf.to_device(b"abc", device=1)
        support.drop(support.take(x, 1))
        print(x.__dlpack_device__(), gpubuf.to_host(support.Producer(x)).tobytes())
        print(gpubuf.DevicePool.default_pool(1).stats().live_bytes, gpubuf.DevicePool().device)
    """
    assert run_python(code, GPUBUF_SIM="devices=2") == "(2, 1) b'abc'\n3 0"
