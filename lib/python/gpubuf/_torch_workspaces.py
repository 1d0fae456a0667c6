"""Keeps cuBLAS's workspaces from sleeping with a pool.

PyTorch allocates a workspace at a stream's first matrix product, wherever its allocations go at
that moment, and uses it for every later one. It does not say where they are, and can only drop all
of them. A graph still writes to the one that it was captured with, so its memory is taken again,
and kept with the graph.
"""

import contextlib
import gc
import types
from collections.abc import Iterator
from typing import Any

import torch

from . import _core

_Record = dict[str, Any]  # a segment or a block of torch.cuda.memory_snapshot
_KEPT = "_gpubuf_workspaces"
_LARGEST_SMALL_BLOCK = 1 << 20


def take_out_of(pool: _core.DevicePool) -> None:
    if torch.cuda.get_allocator_backend() != "native":
        return  # all of PyTorch sleeps, or none of it
    before = torch.cuda.memory_snapshot()
    if not pool._held_among([segment["address"] for segment in before]):
        return
    torch._C._cuda_clearCublasWorkspaces()
    used = [block["address"] for _, block in _blocks(before, "active_allocated")]
    free = list(_blocks(after := torch.cuda.memory_snapshot(), "inactive"))
    dropped = set(used) - {block["address"] for _, block in _blocks(after, "active_allocated")}
    graphs = _graphs_since_last_time() if dropped else []
    kept = [
        _allocate_exactly(segment, block)
        for segment, block in (free if graphs else [])
        if any(0 <= address - block["address"] < block["size"] for address in dropped)
    ]
    for graph in graphs:
        setattr(graph, _KEPT, kept)


def _blocks(segments: list[_Record], state: str) -> Iterator[tuple[_Record, _Record]]:
    return ((s, block) for s in segments for block in s["blocks"] if block["state"] == state)


def _graphs_since_last_time() -> list[object]:
    kind = torch.cuda.CUDAGraph
    referrers = gc.get_referrers(kind, *kind.__subclasses__())
    graphs: list[object] = [each for each in referrers if issubclass(type(each), kind)]
    if not any(each is vars(torch.cuda) for each in referrers):
        graphs.append(_graphs_since_last_time)  # stands for those that gc.freeze hides
    return [graph for graph in graphs if _KEPT not in vars(graph)]


def _allocate_exactly(segment: _Record, block: _Record) -> list[torch.Tensor]:
    """PyTorch takes the smallest free block that fits, so asking again and again comes to this."""
    device, pool_id = segment["device"], tuple(segment["segment_pool_id"])
    address, end = block["address"], block["address"] + block["size"]
    most = _LARGEST_SMALL_BLOCK if segment["segment_type"] == "small" else block["size"]
    stream = torch.cuda.default_stream(device)
    if segment["stream"] != 0:
        stream = torch.cuda.ExternalStream(segment["stream"], device)
    taken, others, reserved = [], [], torch.cuda.memory_reserved(device)
    # A MemPool that has been dropped refuses, and then nothing else can get the block either.
    with contextlib.suppress(RuntimeError), contextlib.ExitStack() as stack:
        stack.enter_context(torch.cuda.stream(stream))
        if pool_id != (0, 0):
            owner: Any = types.SimpleNamespace(id=pool_id)
            stack.enter_context(torch.cuda.use_mem_pool(owner, device))
        while address < end and torch.cuda.memory_reserved(device) <= reserved:
            size = min(most, end - address)
            tensor = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device))
            if tensor.data_ptr() == address:
                taken.append(tensor)
                address += size
            else:
                others.append(tensor)
    return taken
