"""What load_file and save_file stand on, with device memory and without PyTorch."""

import errno
import json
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


@pytest.fixture(params=["host", "device", "both"])
def place(request):
    """Moves some of the arrays to the device."""
    if request.param != "host":
        request.getfixturevalue("device")
    moved = {"host": [], "device": ARRAYS, "both": ["big"]}[request.param]
    return lambda arrays: {k: gpubuf.to_device(v) if k in moved else v for k, v in arrays.items()}


def memory(x):
    if isinstance(x, np.ndarray):
        return x.ctypes.data, x.nbytes, -1, 0
    return x.address, x.nbytes, x.device, 0


def save(path, arrays, progress=None):
    entries = {k: ((NAMES[str(x.dtype)], x.shape), memory(x)) for k, x in arrays.items()}
    _core.write_tensor_file(path, entries, {"made by": "a test"}, progress)


def assert_is_arrays(arrays):
    assert arrays.keys() == ARRAYS.keys()
    for name, x in arrays.items():
        host = x if isinstance(x, np.ndarray) else gpubuf.to_host(x)
        np.testing.assert_array_equal(host, ARRAYS[name], strict=True)


def assert_counts_everything(reports):
    total = sum(x.nbytes for x in ARRAYS.values())
    assert reports == sorted(reports) and reports[-1] == (total, total)


def test_it_reads_what_safetensors_writes(tmp_path, place):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "file")
    file, reports = _core.TensorFile(tmp_path / "file"), []
    assert file.tensors()["big"] == ("F32", [3, MIB])
    arrays = place({name: np.zeros_like(x) for name, x in ARRAYS.items()})
    file.read({name: memory(x) for name, x in arrays.items()}, lambda *r: reports.append(r))
    assert_is_arrays(arrays)
    assert_counts_everything(reports)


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
        _core.TensorFile(tmp_path / "absent\udcff")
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
        _core.TensorFile(tmp_path / "broken")
