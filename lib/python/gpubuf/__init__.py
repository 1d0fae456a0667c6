"""Fast transfers to and from CUDA devices, and memory pools that can sleep.

Importing it needs no GPU. `gpubuf.torch` and `gpubuf.cupy` import their libraries on first use.
"""

import contextlib as _contextlib
import importlib as _importlib
import typing as _typing
from collections import abc as _abc

from . import _core
from ._arrays import DeviceArray, to_device, to_host
from ._core import CudaError, OutOfMemory, PoolStats, Snapshot, __version__, drain
from ._pool import DevicePool

__all__ = [
    "CudaError",
    "DeviceArray",
    "DevicePool",
    "OutOfMemory",
    "PoolStats",
    "Snapshot",
    "__version__",
    "drain",
    "label",
    "to_device",
    "to_host",
]


@_contextlib.contextmanager
def label(name: str) -> _abc.Iterator[None]:
    """Tags this thread's allocations, for snapshots. Labels nest, as in "decode/kv cache"."""
    with _contextlib.closing(_core.OpenLabel(name)):
        yield


if _typing.TYPE_CHECKING:
    from . import cupy as cupy
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name in ("cupy", "torch"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
