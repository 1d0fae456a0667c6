"""PyTorch's tensors in a gpubuf pool."""

import contextlib
import ctypes
import functools
from collections.abc import Iterable, Iterator, Mapping

import torch

from . import _core
from ._arrays import empty
from ._pool import DevicePool, device_number, wrap
from ._torch_copies import Device, copy_bytes, is_plain, refuse_sleeping
from ._torch_models import laid_over, storage_key

_is_installed = False


def install(pool: DevicePool | None = None) -> None:
    """Makes pools PyTorch's whole allocator: `pool` on its device, and one for each other device.

    Call it once, before PyTorch first uses CUDA.
    """
    global _is_installed
    if pool is not None and not isinstance(pool, DevicePool):
        raise TypeError(f"gpubuf: expected a DevicePool, and got {type(pool)}")
    if _is_installed and pool is None:
        return
    if _is_installed or torch.cuda.is_initialized():
        raise RuntimeError("gpubuf: call install() once, and before PyTorch first uses CUDA")
    allocator = _plug_in(*_core.torch_functions)
    for setter, hook in _core.torch_hooks.items():
        getattr(allocator, setter)(hook)
    if pool is not None:
        _core.install_for_torch(pool)
    torch.cuda.memory.change_current_allocator(torch.cuda.memory._CUDAAllocator(allocator))
    _is_installed = True


def installed_pool(device: Device | None = None) -> DevicePool:
    """The pool that has a device's tensors after install()."""
    if not _is_installed:
        raise RuntimeError("gpubuf: install() has not been called")
    return wrap(_core.installed_pool(device_number(device)))


def mem_pool(pool: DevicePool) -> "torch.cuda.MemPool":
    """A MemPool whose memory comes from `pool`, for torch.cuda.use_mem_pool and torch.cuda.graph.

    Keep it for as long as a graph that was captured with it.
    """
    if _is_installed:
        raise RuntimeError("gpubuf: after install(), PyTorch has no MemPool: use installed_pool()")
    source = _core.SegmentSource(pool)
    with torch.cuda.device(pool.device):
        result = torch.cuda.MemPool(_plug_in(*source.functions))
    vars(result).update(_gpubuf_source=source, _gpubuf_pool=pool)
    _watch_refusals()
    return result


def move_to_pool(pool: "DevicePool | torch.cuda.MemPool", *owners: object) -> None:
    """Moves the tensors of modules, optimizers, lists and dicts into a pool or its mem_pool.

    They stay the same objects, and those that shared memory still do. If it fails, each tensor is
    whole, in its old place or its new one.
    """
    memory = None if isinstance(pool, DevicePool) else pool
    target = getattr(pool, "_gpubuf_pool", pool)
    if not isinstance(target, DevicePool):
        raise TypeError(f"gpubuf: expected a DevicePool or its mem_pool, and got {type(pool)}")
    groups: dict[int, list[torch.Tensor]] = {}
    for name, tensor in _tensors_in(owners, "argument"):
        if tensor.is_meta or not is_plain(tensor):
            why = "is on 'meta'" if tensor.is_meta else "is no plain, dense tensor"
            raise ValueError(f"gpubuf: {name} {why}, and so nothing was moved")
        refuse_sleeping(tensor)
        groups.setdefault(storage_key(tensor), []).append(tensor)
    addresses = {key: group[0].untyped_storage().data_ptr() for key, group in groups.items()}
    in_place = set(target._held_among(list(addresses.values())))
    device = torch.device("cuda", target.device)
    for each in {group[0].device for group in groups.values() if group[0].is_cuda}:
        torch.cuda.synchronize(each)
    for key, group in groups.items():
        if addresses[key] not in in_place:
            storage = _moved(group[0].untyped_storage(), target, memory, device)
            for tensor in group:
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data = laid_over(storage, tensor)
    torch.cuda.empty_cache()


def _moved(
    old: torch.UntypedStorage,
    pool: DevicePool,
    memory: "torch.cuda.MemPool | None",
    device: torch.device,
) -> torch.UntypedStorage:
    source = torch.empty(0, dtype=torch.uint8, device=old.device).set_(old)
    if memory is None and source.nbytes != 0:
        new = torch.from_dlpack(empty(source.nbytes, pool))
    else:
        with torch.cuda.use_mem_pool(memory, device) if memory else contextlib.nullcontext():
            new = torch.empty_like(source, device=device)
    if source.is_cpu:
        copy_bytes(source, new)
    else:
        new.copy_(source)
        torch.cuda.current_stream(device).synchronize()  # before another stream reuses the source
    return new.untyped_storage()


def _tensors_in(owner: object, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    parts: Iterable[tuple[object, object]] = ()
    if isinstance(owner, torch.Tensor):
        yield name, owner
        parts = [("grad", owner.grad)] if owner.is_leaf else []
    elif isinstance(owner, torch.nn.Module):
        parts = [*owner.named_parameters(), *owner.named_buffers()]
    elif isinstance(owner, torch.optim.Optimizer):
        parts = _state_of(owner)
    elif isinstance(owner, Mapping):
        parts = owner.items()
    elif isinstance(owner, list | tuple | Iterator):
        parts = enumerate(owner)
    elif name.count(".") == 1:
        raise TypeError(f"gpubuf: {name} is {type(owner)}, which has no tensors to move")
    for key, part in parts:
        if part is not None:
            yield from _tensors_in(part, f"{name}.{key}")


def _state_of(optimizer: torch.optim.Optimizer) -> Iterator[tuple[str, object]]:
    """Less what it keeps on the CPU on purpose, such as the count of its steps."""
    for group in optimizer.param_groups:
        counts_on_host = not (group.get("capturable") or group.get("fused"))
        for parameter in group["params"]:
            yield "parameter", parameter
            for key, value in optimizer.state.get(parameter, {}).items():
                if isinstance(value, torch.Tensor) and value.is_cpu:
                    is_count = value.dim() == 0 and (key == "step" or parameter.dim() != 0)
                    if parameter.is_cuda or (is_count and counts_on_host):
                        continue
                yield key, value


@functools.cache
def _plug_in(allocate: int, free: int) -> "torch._C._cuda_CUDAAllocator":
    allocator = torch._C._cuda_customAllocator(allocate, free)
    # PyTorch frees segments through it after their MemPool is gone, and while Python ends. Some
    # versions hold no reference for that.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(allocator))
    return allocator


@functools.cache
def _watch_refusals() -> None:
    torch._C._cuda_attach_out_of_memory_observer(_explain_refusal)


def _explain_refusal(device: int, size: int, _: int, free_on_device: int) -> None:
    """Raises in place of PyTorch's error, if memory that it will not let go of is in the way."""
    refusal = _core.SegmentSource.take_refusal()
    idle = sum(
        segment["total_size"]
        for segment in (torch.cuda.memory_snapshot() if refusal else [])
        if (segment["device"], segment["active_size"]) == (device, 0)
        and (tuple(segment["segment_pool_id"]) != (0, 0) or size > free_on_device)
    )
    if idle:
        raise torch.OutOfMemoryError(
            f"CUDA out of memory. PyTorch's cache holds {idle >> 20} MiB that no tensor uses, "
            "and cannot be made to release it here. It gives back a MemPool's memory only once "
            "that MemPool is dropped, and its own in torch.cuda.empty_cache() outside "
            f"use_mem_pool. gpubuf.torch.install() has no such cache.\n{refusal}"
        )
