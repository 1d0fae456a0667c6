"""What load_file and save_file stand on, with device memory and without PyTorch."""

import errno
import json
import os
import struct

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support import MIB

import gpubuf
from gpubuf import _core

ARRAYS = {
    "big": np.arange(3 * MIB, dtype=np.float32).reshape(3, -1),
    'a "näme"\n': np.arange(7, dtype=np.uint8),
    "scalar": np.array(5, np.int64),
    "empty": np.zeros((0, 3), np.float32),
}
NAMES = {"float32": "F32", "uint8": "U8", "int64": "I64"}
STEPS = [1, 1, 1, 2, 7]


@pytest.fixture(params=["host", "device", "both"])
def place(request):
    """Moves some of the arrays to the device."""
    if request.param != "host":
        request.getfixturevalue("device")
    moved = {"host": [], "device": ARRAYS, "both": ["big"]}[request.param]
    return lambda arrays: {k: gpubuf.to_device(v) if k in moved else v for k, v in arrays.items()}


def memory(x):
    if isinstance(x, np.ndarray):
        return (x.ctypes.data, x.nbytes), (-1, 0)
    return (x.address, x.nbytes), (x.device, 0)


def save(path, arrays, progress=None):
    entries = {k: ((NAMES[str(x.dtype)], x.shape), *memory(x)) for k, x in arrays.items()}
    _core.write_tensor_file(path, entries, {"made by": "a test"}, progress)


def assert_is_arrays(arrays):
    assert arrays.keys() == ARRAYS.keys()
    for name, x in arrays.items():
        host = x if isinstance(x, np.ndarray) else gpubuf.to_host(x)
        np.testing.assert_array_equal(host, ARRAYS[name], strict=True)


def assert_counts_everything(reports):
    total = sum(x.nbytes for x in ARRAYS.values())
    assert reports == sorted(reports) and reports[-1] == (total, total)


@pytest.mark.parametrize("place", ["host", "device"], indirect=True)
@pytest.mark.parametrize("io_mode", ["automatic", "direct"])
def test_it_reads_what_safetensors_writes(tmp_path, place, io_mode):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "file")
    file, reports = _core.Checkpoint(tmp_path / "file", io_mode), []
    assert file.tensors()["big"] == ("F32", [3, MIB])
    arrays = place({name: np.zeros_like(x) for name, x in ARRAYS.items()})
    reads = [(name, memory(x)[0], 0, ()) for name, x in arrays.items()]
    file.read(reads, memory(arrays["big"])[1], lambda *r: reports.append(r))
    assert_is_arrays(arrays)
    assert_counts_everything(reports)


@pytest.mark.parametrize("place", ["host", "device"], indirect=True)
@pytest.mark.parametrize("io_mode", ["cached", "direct"])
@pytest.mark.parametrize("shape", [(700, 900), (40, 30, 50), (9, 100_000), (3, 4, 5, 600)])
def test_a_slice_has_the_elements_that_numpy_chooses(tmp_path, place, io_mode, shape):
    random = np.random.default_rng(len(shape))
    whole = random.integers(0, 1 << 30, shape, np.int32)
    safetensors.numpy.save_file({"big": whole}, tmp_path / "file")
    file = _core.Checkpoint(tmp_path / "file", io_mode)

    def some_of(count):
        start, last = sorted(random.integers(0, count, 2))
        return (
            slice(None) if random.random() < 0.3 else slice(start, last + 1, random.choice(STEPS))
        )

    for _ in range(15):
        view = whole[tuple(map(some_of, shape))]
        x = place({"big": np.zeros(view.shape, np.int32)})["big"]
        offset, axes = (
            view.ctypes.data - whole.ctypes.data,
            zip(view.shape, view.strides, strict=True),
        )
        file.read([("big", memory(x)[0], offset, list(axes))], memory(x)[1], None)
        np.testing.assert_array_equal(np.asarray(x), view)


def test_a_slice_that_leaves_its_tensor_or_a_file_that_has_shrunk_is_refused(tmp_path):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "file")
    file, x = _core.Checkpoint(tmp_path / "file"), np.zeros(8, np.uint8)
    with pytest.raises(IndexError):
        file.read([("scalar", memory(x)[0], 0, [(2, 8)])], (-1, 0), None)
    os.truncate(tmp_path / "file", MIB)
    with pytest.raises(OSError, match="file"):
        file.read([("big", memory(x)[0], 2 * MIB, [(2, 8)])], (-1, 0), None)
    assert not x.any()


def test_safetensors_reads_what_it_writes(tmp_path, place):
    reports = []
    save(tmp_path / "file", place(ARRAYS), lambda *r: reports.append(r))
    assert_is_arrays(safetensors.numpy.load_file(tmp_path / "file"))
    with safetensors.safe_open(tmp_path / "file", "np") as file:
        assert file.metadata() == {"made by": "a test"}
    assert_counts_everything(reports)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, place):
    def interrupt(done, total):
        raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        save(tmp_path / "file", place(ARRAYS), interrupt)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_a_missing_file_is_an_os_error_with_its_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        _core.Checkpoint(tmp_path / "absent\udcff")
    assert caught.value.errno == errno.ENOENT


ENTRY = json.dumps({"dtype": "U8", "shape": [4], "data_offsets": [0, 4]})


@pytest.mark.parametrize(
    "header",
    [
        b"{",
        b'{"\xff": 1}',
        b'{"a":' + b"[" * 100_000,
        f'{{"\\ud800": {ENTRY}}}'.encode(),
        f'{{"a": {ENTRY}, "a": {ENTRY}}}'.encode(),
        *(
            f'{{"a": {ENTRY.replace("[4]", shape)}}}'.encode()
            for shape in ("[5]", "[-4]", "[4.0]", "[4, true]", f"[{2**64 + 4}]")
        ),
    ],
    ids=lambda header: repr(header[:50]),
)
def test_a_bad_header_is_refused_with_the_files_name(tmp_path, header):
    (tmp_path / "broken").write_bytes(struct.pack("<Q", len(header)) + header + b"1234")
    with pytest.raises(RuntimeError, match="broken"):
        _core.Checkpoint(tmp_path / "broken")
