"""gpubuf and Python's safetensors read each other's files.

usage: safetensors_test.py TOOL [CHECKPOINT...]

TOOL is test/programs/safetensors_tool.cpp. Each checkpoint is loaded, saved again and compared.
"""

import json
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import numpy as np
    import safetensors
    import safetensors.numpy
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

TOOL, *CHECKPOINTS = sys.argv[1:]

NUMPY_TYPES = "? u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8".split()
OTHER_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "BF16": 16, "C64": 64} | {
    f"F8_{kind}": 8 for kind in ("E5M2", "E4M3", "E8M0", "E4M3FNUZ", "E5M2FNUZ")
}
NAMES = ["", "重み", "вес/слой 1", "🙂", 'quote"back\\slash', "line\nbreak\t\0", "=1+1", "\u2028"]

# By name: dtype, shape and bytes. Beside them, the metadata.
Contents = tuple[dict[str, tuple[str, list[int], bytes]], dict[str, str]]


def run(*words: str | Path) -> bytes:
    return subprocess.run([TOOL, *words], check=True, stdout=subprocess.PIPE).stdout


def read_by_gpubuf(path: Path) -> Contents:
    line, data = run("dump", path).split(b"\n", 1)
    listing = json.loads(line)
    tensors, at = {}, 0
    for name, dtype, shape, size in listing["tensors"]:
        tensors[name] = (dtype, shape, data[at : at + size])
        at += size
    return tensors, listing["metadata"]


def read_by_python(path: Path) -> Contents:
    tensors = {
        name: (tensor["dtype"], tensor["shape"], bytes(tensor["data"]))
        for name, tensor in safetensors.deserialize(path.read_bytes())
    }
    with safetensors.safe_open(path, "numpy") as file:
        return tensors, file.metadata() or {}


class BothWays(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.path = self.folder / "model.safetensors"
        self.random = np.random.default_rng(1)

    def check(self, path: Path, expected: Contents) -> None:
        self.assertTrue(expected[0])
        self.assertTrue(read_by_gpubuf(path) == expected, "gpubuf loads something else")
        run("copy", path, self.folder / "copy")
        self.assertTrue(read_by_python(self.folder / "copy") == expected, "gpubuf saves otherwise")

    def array(self, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(self.random.integers(0, 100, shape)).astype(dtype)

    def test_every_numpy_type_in_every_kind_of_shape(self) -> None:
        shapes = [(), (0,), (3, 0, 2), (1,), (5, 7), (2, 1, 3, 1, 2), (70_001,)]
        arrays = {
            f"{dtype} {shape}": self.array(dtype, shape)
            for dtype in NUMPY_TYPES
            for shape in shapes
        }
        safetensors.numpy.save_file(arrays, self.path)
        self.check(self.path, read_by_python(self.path))

    def test_the_types_that_numpy_lacks(self) -> None:
        for dtype, bits in OTHER_BITS.items():
            with self.subTest(dtype):
                entry = {"dtype": dtype, "shape": [3, 8], "data_offsets": [0, 3 * bits]}
                header = json.dumps({"x": entry}).encode()
                data = self.random.bytes(3 * bits)
                self.path.write_bytes(struct.pack("<Q", len(header)) + header + data)
                try:
                    expected = read_by_python(self.path)
                except safetensors.SafetensorError as error:
                    if "unknown variant" not in str(error) and "InvalidHeaderDes" not in str(error):
                        raise
                    self.skipTest(f"safetensors {safetensors.__version__} has no {dtype}")
                self.check(self.path, expected)

    def test_names_and_metadata_in_any_script(self) -> None:
        metadata = {name: name[::-1] for name in NAMES}
        arrays = {name: self.array("f4", (3,)) for name in NAMES}
        safetensors.numpy.save_file(arrays, self.path, metadata)
        self.check(self.path, (read_by_python(self.path)[0], metadata))

    def test_a_sharded_index(self) -> None:
        expected, weight_map = {}, {}
        for shard in range(3):
            path = self.folder / f"model-{shard}.safetensors"
            arrays = {f"{name}.{shard}": self.array("f2", (4, 5)) for name in NAMES}
            safetensors.numpy.save_file(arrays, path, {"format": "pt"})
            expected |= read_by_python(path)[0]
            weight_map |= dict.fromkeys(arrays, path.name)
        index = self.folder / "model.safetensors.index.json"
        index.write_text(json.dumps({"metadata": {"total_size": 960}, "weight_map": weight_map}))
        self.check(index, (expected, {"format": "pt"}))

    def test_typed_buffers_arrive_as_arrays(self) -> None:
        run("make", self.path)
        arrays = safetensors.numpy.load_file(self.path)
        self.assertEqual(
            {name: (array.dtype.name, array.tolist()) for name, array in arrays.items()},
            {
                "matrix": ("float32", [[1, 2, 3], [4, 5, 6.5]]),
                "steps": ("int64", -7),
                "mask": ("bool", [True, False, True]),
            },
        )

    @unittest.skipUnless(CHECKPOINTS, "no checkpoint was given")
    def test_checkpoints(self) -> None:
        for path in map(Path, CHECKPOINTS):
            with self.subTest(path):
                self.check(path, read_by_python(path))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
