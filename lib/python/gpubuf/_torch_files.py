"""Safetensors files, to and from PyTorch's own tensors."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from tqdm.auto import tqdm

from . import _core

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
_HOST = -1


def load_file(
    filename: str | os.PathLike[str],
    device: str | int | torch.device = "cpu",
    *,
    backend: str = "mmap",
    progress: bool = False,
) -> dict[str, torch.Tensor]:
    """Like safetensors.torch.load_file, whose `backend` makes no difference here.

    The tensors come from PyTorch's allocator, and are complete on return.
    """
    if backend not in ("mmap", "pread"):
        raise ValueError(f"gpubuf: the backend is 'mmap' or 'pread', not {backend!r}")
    target = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    first_stop = target if target.type == "cuda" else torch.device("cpu")
    file = _core.TensorFile(filename)
    tensors = {
        name: _empty(name, dtype, shape, first_stop)
        for name, (dtype, shape) in file.tensors().items()
    }
    with _progress_bar(filename, progress) as report:
        file.read(_memory_of(tensors), report)
    if first_stop.type == target.type:
        return tensors
    return {name: tensor.to(target) for name, tensor in tensors.items()}


def save_file(
    tensors: Mapping[str, torch.Tensor],
    filename: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
    *,
    progress: bool = False,
) -> None:
    """Like safetensors.torch.save_file. If it fails, what was at `filename` is as it was."""
    if not isinstance(tensors, Mapping):
        raise ValueError(f"gpubuf: expected a dict of tensors, and got {type(tensors)}")
    for key, text in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(f"gpubuf: metadata maps str to str, not {key!r} to {text!r}")
    plain = {name: _plain(name, tensor) for name, tensor in tensors.items()}
    _refuse_overlaps(tensors)
    memory = _memory_of(plain)
    entries = {name: (_describe(name, tensor), memory[name]) for name, tensor in plain.items()}
    with _progress_bar(filename, progress) as report:
        _core.write_tensor_file(filename, entries, dict(metadata or {}), report)


def _empty(name: str, dtype: str, shape: Sequence[int], device: torch.device) -> torch.Tensor:
    torch_dtype = getattr(torch, _TORCH_NAMES.get(dtype, dtype), None)
    if torch_dtype is None:
        raise ValueError(f"gpubuf: tensor {name!r} is {dtype}, which this PyTorch has no type for")
    if dtype == "F4":  # PyTorch counts pairs
        if shape[-1] % 2 != 0:
            raise ValueError(f"gpubuf: F4 tensor {name!r} of shape {shape} has an odd last extent")
        shape = [*shape[:-1], shape[-1] // 2]
    return torch.empty(shape, dtype=torch_dtype, device=device)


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


def _memory_of(tensors: Mapping[str, torch.Tensor]) -> dict[str, tuple[int, int, int, int]]:
    places = {
        device: (device.index, torch.cuda.current_stream(device).cuda_stream)
        if device.type == "cuda"
        else (_HOST, 0)
        for device in {tensor.device for tensor in tensors.values()}
    }
    return {
        name: (tensor.data_ptr(), tensor.nbytes, *places[tensor.device])
        for name, tensor in tensors.items()
    }


@contextlib.contextmanager
def _progress_bar(
    filename: str | os.PathLike[str], wanted: bool
) -> Iterator[Callable[[int, int], None] | None]:
    if not wanted:
        yield None
        return
    with tqdm(desc=os.path.basename(filename), unit="B", unit_scale=True) as bar:

        def report(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
