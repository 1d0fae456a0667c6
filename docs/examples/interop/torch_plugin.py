"""Makes libtorch_allocator.so PyTorch's allocator of CUDA memory."""

import ctypes
import os

import torch

# The setter of each of PyTorch's hooks, and the library's function for it.
HOOKS = {
    "set_record_stream_fn": "gpubuf_torch_record_stream",
    "set_reset_fn": "gpubuf_torch_empty_cache",
    "set_begin_allocate_to_pool": "gpubuf_torch_begin_capture",
    "set_end_allocate_to_pool_fn": "gpubuf_torch_end_capture",
}


class Statistics:
    """Stands in for torch.cuda's memory statistics, which a plug-in cannot supply."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def reserved_bytes(self, device: int = 0) -> int:
        return self._ask("gpubuf_torch_reserved", device)

    def peak_reserved_bytes(self, device: int = 0) -> int:
        return self._ask("gpubuf_torch_peak_reserved", device)

    def _ask(self, name: str, device: int) -> int:
        function = self._library[name]
        function.restype = ctypes.c_size_t
        return int(function(device))


def install(library_path: str | os.PathLike[str]) -> Statistics:
    """Call it before PyTorch's first use of CUDA; later, it raises RuntimeError."""
    path = os.path.abspath(library_path)
    library = ctypes.CDLL(path)
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        path, "gpubuf_torch_allocate", "gpubuf_torch_free"
    )
    for setter, function in HOOKS.items():
        address = ctypes.cast(library[function], ctypes.c_void_p).value
        getattr(allocator.allocator(), setter)(address)
    torch.cuda.memory.change_current_allocator(allocator)
    return Statistics(library)
