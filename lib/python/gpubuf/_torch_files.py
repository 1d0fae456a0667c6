"""Safetensors files, to and from PyTorch's own tensors."""

import contextlib
import itertools
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from types import EllipsisType
from typing import Any, Literal

import torch
from tqdm.auto import tqdm

from . import _core
from ._torch_copies import Device, as_device, is_plain, place_of, refuse_sleeping

Path = str | os.PathLike[str]
IoMode = Literal["automatic", "cached", "direct"]
Progress = bool | Callable[[int, int], object]  # a bar, or a function of bytes done and in all

# PyTorch's name for each of the format's types.
_TORCH_NAMES = {
    "BOOL": "bool",
    "F4": "float4_e2m1fn_x2",
    "U8": "uint8",
    "I8": "int8",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "I16": "int16",
    "U16": "uint16",
    "F16": "float16",
    "BF16": "bfloat16",
    "I32": "int32",
    "U32": "uint32",
    "F32": "float32",
    "C64": "complex64",
    "F64": "float64",
    "I64": "int64",
    "U64": "uint64",
}
_FILE_NAMES = {f"torch.{theirs}": ours for ours, theirs in _TORCH_NAMES.items()}
_EVENLY_SPACED = (slice, EllipsisType, type(None), numbers.Integral)


class safe_open:
    """Like safetensors.safe_open, for a file, an index or a folder. Threads may share it."""

    def __init__(
        self,
        filename: Path,
        framework: str = "pt",
        device: Device | None = "cpu",
        *,
        backend: str = "mmap",
        io_mode: IoMode = "automatic",
        progress: Progress = False,
    ) -> None:
        if framework not in ("pt", "torch", "pytorch"):
            raise ValueError(f"gpubuf: the framework is 'pt', not {framework!r}")
        if backend not in ("mmap", "pread"):
            raise ValueError(f"gpubuf: the backend is 'mmap' or 'pread', not {backend!r}")
        self._path, self._progress = filename, progress
        self._device = as_device("cpu" if device is None else device)
        checkpoint = _core.Checkpoint(filename, io_mode)
        self._checkpoint: _core.Checkpoint | None = checkpoint
        self._stored = checkpoint.tensors()

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *_: object) -> None:
        self._checkpoint = None

    def keys(self) -> list[str]:
        return sorted(self.offset_keys())

    def offset_keys(self) -> list[str]:
        """In the order of their bytes, shard by shard."""
        self._open()
        return list(self._stored)

    def metadata(self) -> dict[str, str] | None:
        return self._open().metadata() or None

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._load([name])[name]

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return self._load(self.offset_keys())

    def get_slice(self, name: str) -> "Slice":
        return Slice(self, name)

    def _open(self) -> _core.Checkpoint:
        if self._checkpoint is None:
            raise ValueError(f"gpubuf: {os.fspath(self._path)!r} has been closed")
        return self._checkpoint

    def _empty(self, name: str, device: Device) -> torch.Tensor:
        if name not in self._stored:
            raise KeyError(f"gpubuf: {os.fspath(self._path)!r} has no tensor {name!r}")
        dtype, shape = self._stored[name]
        torch_dtype = getattr(torch, _TORCH_NAMES.get(dtype, dtype), None)
        if torch_dtype is None:
            raise ValueError(f"gpubuf: tensor {name!r} is {dtype}, which this PyTorch lacks")
        if dtype == "F4":  # PyTorch counts pairs
            if shape[-1] % 2 != 0:
                raise ValueError(f"gpubuf: F4 tensor {name!r} of shape {shape} ends in half a byte")
            shape = [*shape[:-1], shape[-1] // 2]
        return torch.empty(shape, dtype=torch_dtype, device=device)

    def _load(self, names: list[str]) -> dict[str, torch.Tensor]:
        tensors = {name: self._empty(name, self._device) for name in names}
        self._fill(tensors)
        return tensors

    def _fill(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Each has the stored shape. One that cannot take the stored bytes gets them by a copy."""
        checkpoint, done = self._open(), 0
        direct: dict[torch.device, dict[str, torch.Tensor]] = {}
        copied = {}
        for name, tensor in tensors.items():
            if _takes_bytes(tensor) and _FILE_NAMES.get(str(tensor.dtype)) == self._stored[name][0]:
                direct.setdefault(tensor.device, {})[name] = tensor
            elif not tensor.is_meta:
                copied[name] = tensor
        total = sum(tensor.nbytes for group in direct.values() for tensor in group.values())
        total += sum(self._empty(name, "meta").nbytes for name in copied)

        with _reporting(self._path, self._progress) as report:

            def read(device: torch.device, group: Mapping[str, torch.Tensor]) -> None:
                nonlocal done
                reads = [(name, (x.data_ptr(), x.nbytes), 0, ()) for name, x in group.items()]
                advance = report and (lambda more, _: report(done + more, total))
                checkpoint.read(reads, place_of(device), advance)
                done += sum(x.nbytes for x in group.values())

            for device, group in direct.items():
                read(device, group)
            for name, tensor in copied.items():
                stored = self._empty(name, _first_stop(tensor.device))
                read(stored.device, {name: stored})
                tensor.detach().copy_(stored)
                del stored
        for device in {tensor.device for tensor in copied.values() if tensor.is_cuda}:
            torch.cuda.current_stream(device).synchronize()


class Slice:
    """A stored tensor, of which indexing reads only the part that it chooses."""

    def __init__(self, file: safe_open, name: str) -> None:
        self._file, self._name, self._checkpoint = file, name, file._open()
        self._whole = file._empty(name, "meta")

    def get_shape(self) -> list[int]:
        return list(self._file._stored[self._name][1])

    def get_dtype(self) -> str:
        return self._file._stored[self._name][0]

    def __getitem__(self, index: Any) -> torch.Tensor:  # noqa: ANN401
        for part in index if isinstance(index, tuple) else (index,):
            if not isinstance(part, _EVENLY_SPACED) or isinstance(part, bool):
                return self[...][index]
        view, device = self._whole[index], self._file._device
        result = torch.empty(view.shape, dtype=view.dtype, device=_first_stop(device))
        size = view.itemsize
        axes = [(n, step * size) for n, step in zip(view.shape, view.stride(), strict=True)]
        memory = result.data_ptr(), result.nbytes
        read = self._name, memory, int(view.storage_offset()) * size, axes
        with _reporting(self._file._path, self._file._progress) as report:
            self._checkpoint.read([read], place_of(result.device), report)
        return result if result.device.type == device.type else result.to(device)


def load_file(
    filename: Path,
    device: Device = "cpu",
    *,
    backend: str = "mmap",
    io_mode: IoMode = "automatic",
    progress: Progress = False,
) -> dict[str, torch.Tensor]:
    """Like safetensors.torch.load_file, for a file, an index or a folder.

    The tensors come from PyTorch's allocator, and are complete on return.
    """
    with safe_open(
        filename, "pt", device, backend=backend, io_mode=io_mode, progress=progress
    ) as file:
        return file.get_tensors()


def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: Path,
    metadata: Mapping[str, str] | None = None,
    *,
    progress: Progress = False,
) -> None:
    """Like safetensors.torch.save_file. If it fails, what was at `filename` is as it was."""
    if not isinstance(tensors, Mapping):
        raise ValueError(f"gpubuf: expected a dict of tensors, and got {type(tensors)}")
    for key, text in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(f"gpubuf: metadata maps str to str, not {key!r} to {text!r}")
    plain = {name: _plain(name, tensor) for name, tensor in tensors.items()}
    _refuse_overlaps(tensors)
    entries = {
        name: (_describe(name, x), (x.data_ptr(), x.nbytes), place_of(x.device))
        for name, x in plain.items()
    }
    with _reporting(filename, progress) as report:
        _core.write_tensor_file(filename, entries, dict(metadata or {}), report)


def _first_stop(device: torch.device) -> torch.device:
    return device if device.type == "cuda" else torch.device("cpu")


def _takes_bytes(tensor: torch.Tensor) -> bool:
    in_reach = (tensor.is_cuda or tensor.is_cpu) and is_plain(tensor)
    return in_reach and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def _describe(name: str, tensor: torch.Tensor) -> tuple[str, list[int]]:
    dtype, shape = _FILE_NAMES.get(str(tensor.dtype)), list(tensor.shape)
    if dtype is None:
        raise ValueError(f"gpubuf: tensor {name!r} is {tensor.dtype}, which safetensors lacks")
    if dtype == "F4":
        shape = [*shape[:-1], 2 * shape[-1]] if shape else [2]
    return dtype, shape


def _plain(name: object, tensor: object) -> torch.Tensor:
    """The tensor with its values in its bytes, on the host or a CUDA device."""
    if not isinstance(name, str):
        raise TypeError(f"gpubuf: a tensor's name is a str, not {name!r}")
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"gpubuf: {name!r} is {type(tensor)}, not a tensor")
    if tensor.layout != torch.strided:
        raise ValueError(f"gpubuf: tensor {name!r} is sparse: call to_dense() first")
    if not tensor.is_contiguous():
        raise ValueError(f"gpubuf: tensor {name!r} is not contiguous: call contiguous() first")
    refuse_sleeping(tensor)
    plain = (tensor if tensor.is_cuda else tensor.cpu()).resolve_conj().resolve_neg()
    if plain.data_ptr() == 0 and plain.numel() != 0:
        raise ValueError(f"gpubuf: tensor {name!r} has no memory of its own")
    return plain


def _refuse_overlaps(tensors: Mapping[str, torch.Tensor]) -> None:
    spans = sorted(
        (str(tensor.device), tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes, name)
        for name, tensor in tensors.items()
        if tensor.numel() != 0
    )
    for (device, _, end, name), (next_device, start, _, other) in itertools.pairwise(spans):
        if device == next_device and start < end:
            raise RuntimeError(
                f"gpubuf: tensors {name!r} and {other!r} share memory, and would not after "
                "loading: leave one out, or clone it"
            )


@contextlib.contextmanager
def _reporting(filename: Path, progress: Progress) -> Iterator[Callable[[int, int], object] | None]:
    if callable(progress) or not progress:
        yield progress or None
        return
    with tqdm(desc=os.path.basename(os.path.abspath(filename)), unit="B", unit_scale=True) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
