"""Loading and saving a whole module, whose tensors may share memory."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping

import torch

from ._torch_copies import Device, as_device, is_plain, refuse_sleeping
from ._torch_files import IoMode, Path, Progress, safe_open, save_file

# A model's memory is asked of PyTorch in parts of about this size. Each can be given back alone.
_SEGMENT_BYTES = 512 << 20


def load_model(
    model: torch.nn.Module,
    filename: Path,
    strict: bool = True,
    device: Device | None = None,
    *,
    backend: str = "mmap",
    io_mode: IoMode = "automatic",
    progress: Progress = False,
) -> tuple[list[str], list[str]]:
    """Like safetensors.torch.load_model, for a file, an index or a folder.

    It reads into the model's own tensors, and makes those that are on "meta" on `device`: by
    default the current GPU, if there is one. Returns the missing names and the unexpected ones.
    """
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    with safe_open(filename, "pt", backend=backend, io_mode=io_mode, progress=progress) as file:
        state, stored = model.state_dict(keep_vars=True), set(file.keys())
        # The last of several names for one tensor counts, as in load_state_dict.
        covered = _covered(state, [name for name in reversed(state) if name in stored])
        missing = sorted(state.keys() - stored - covered.keys())
        unexpected = sorted(stored - state.keys())

        # The others are made by the model's hooks, and only those can take them back.
        own = {
            id(tensor) for _, _, tensor in _slots(model) if not torch.nn.parameter.is_lazy(tensor)
        }
        names = [name for name in state if name in stored and name not in covered]
        wanted = {name: state[name] for name in names if id(state[name]) in own}
        problems = [
            f"{name!r} has shape {list(shape)}, and in the model {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if (shape := file._empty(name, "meta").shape) != tensor.shape
        ]
        if strict:
            kinds = {"Missing": missing, "Unexpected": unexpected}
            problems += [f"{kind} keys: {each}" for kind, each in kinds.items() if each]
        if problems:
            start = f"gpubuf: {os.fspath(filename)!r} does not fit this {type(model).__name__}:"
            raise RuntimeError("\n    ".join([start, *problems]))
        for tensor in wanted.values():
            refuse_sleeping(tensor)

        made = _make_real(model, wanted.values(), as_device(device))
        wanted = {name: made.get(id(tensor), tensor) for name, tensor in wanted.items()}
        file._fill(wanted)
        for tensor in wanted.values():
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
        for slots, key, tensor in list(_slots(model)):
            slots[key] = made.get(id(tensor), tensor)
        if others := [name for name in names if name not in wanted]:
            model.load_state_dict(file._load(others), strict=False)

    everything = itertools.chain(model.named_parameters(), model.named_buffers())
    if left := [name for name, tensor in everything if tensor.is_meta]:
        warnings.warn(
            f"gpubuf: these tensors are not in the checkpoint, and stay on 'meta': {left}",
            stacklevel=2,
        )
    return missing, unexpected


def save_model(
    model: torch.nn.Module,
    filename: Path,
    metadata: Mapping[str, str] | None = None,
    force_contiguous: bool = True,
    *,
    progress: Progress = False,
) -> None:
    """Like safetensors.torch.save_model: of tied tensors, one is saved."""
    state = model.state_dict()
    covered = _covered(state, sorted(state))
    tensors = {name: tensor for name, tensor in state.items() if name not in covered}
    for name, tensor in tensors.items():
        if force_contiguous and _has_storage(tensor):
            refuse_sleeping(tensor)
            tensors[name] = tensor.contiguous()
    save_file(tensors, filename, covered | dict(metadata or {}), progress=progress)


def storage_key(tensor: torch.Tensor) -> int:
    """The same for tensors that share memory, also on "meta", where they have no address."""
    return int(tensor.untyped_storage()._cdata)


def laid_over(storage: torch.UntypedStorage, tensor: torch.Tensor) -> torch.Tensor:
    """A tensor that is to `storage` what this one is to its own."""
    result = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    result.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    result = result.conj() if tensor.is_conj() else result
    return torch._neg_view(result) if tensor.is_neg() else result


def _has_storage(value: object) -> bool:
    is_lazy = torch.nn.parameter.is_lazy(value)
    return isinstance(value, torch.Tensor) and not is_lazy and is_plain(value)


def _slots(model: torch.nn.Module) -> Iterator[tuple[dict[str, torch.Tensor], str, torch.Tensor]]:
    for module in model.modules():
        for slots in vars(module)["_parameters"], vars(module)["_buffers"]:
            yield from ((slots, key, tensor) for key, tensor in slots.items() if tensor is not None)


def _covered(state: Mapping[str, torch.Tensor], sources: list[str]) -> dict[str, str]:
    """For each tensor whose elements are all in another, the first such one among `sources`."""

    def span(x: torch.Tensor) -> tuple[int, int]:
        reach = sum((count - 1) * step for count, step in zip(x.shape, x.stride(), strict=True))
        start = int(x.storage_offset())
        return start * x.itemsize, (start + reach + 1) * x.itemsize

    def covers(a: torch.Tensor, b: torch.Tensor) -> bool:
        (start, end), (b_start, b_end) = span(a), span(b)
        if end - start == a.nbytes and 0 not in a.stride():
            return start <= b_start and b_end <= end
        return (start, end, a.shape, a.stride()) == (b_start, b_end, b.shape, b.stride())

    tensors = {name: x for name, x in state.items() if _has_storage(x)}
    largest_first = sorted((n for n in sources if n in tensors), key=lambda n: -tensors[n].nbytes)
    kept: dict[int, list[str]] = {}
    result, is_source = {}, set(sources)
    for name in [*largest_first, *(name for name in tensors if name not in is_source)]:
        peers = kept.setdefault(storage_key(tensors[name]), [])
        if by := [peer for peer in peers if covers(tensors[peer], tensors[name])]:
            result[name] = by[0]
        elif name in is_source:
            peers.append(name)
    return result


def _make_real(
    model: torch.nn.Module, loaded: Iterable[torch.Tensor], device: torch.device
) -> dict[int, torch.Tensor]:
    """By id, what is to stand for each tensor on "meta" that `loaded` fills. Changes nothing."""
    loaded = [x for x in loaded if x.is_meta and is_plain(x)]
    tensors = {str(id(x)): x for _, _, x in _slots(model)}
    names = [str(id(x)) for x in loaded]
    sizes = {storage_key(x): x.untyped_storage().nbytes() for x in loaded}
    storages = dict(zip(sizes, _allocate(list(sizes.values()), device), strict=True))
    made = {}
    for old in (tensors[name] for name in {*names, *_covered(tensors, names)}):
        new = laid_over(storages[storage_key(old)], old)
        if isinstance(old, torch.nn.Parameter):
            new = torch.Tensor._make_subclass(type(old), new, old.requires_grad)
        vars(new).update(vars(old))
        made[id(old)] = new
    if made and all(parameter.is_meta for parameter in model.parameters()):
        made |= {id(x): x.to(device) for x in model.buffers() if x.is_cpu}
    return made


def _allocate(sizes: list[int], device: torch.device) -> Iterator[torch.UntypedStorage]:
    """PyTorch cuts them from a block that it has just cached, with no waste and no cudaMalloc."""
    large = [-(-size // 512) * 512 if size > 1 << 20 else 0 for size in sizes]
    cached = 0
    for index, size in enumerate(sizes):
        if large[index] > cached and device.type == "cuda":
            sums = list(itertools.accumulate(large[index:]))
            cached = next((each for each in sums if each >= _SEGMENT_BYTES), sums[-1])
            with contextlib.suppress(RuntimeError, MemoryError):
                torch.empty(cached, dtype=torch.uint8, device=device)
        cached -= large[index]
        yield torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()
