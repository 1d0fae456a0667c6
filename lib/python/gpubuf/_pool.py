"""DevicePool, and how it gets on with the caches of other libraries."""

import importlib
import operator
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from . import _core

_Result = TypeVar("_Result")
_CURRENT = -1


def device_number(device: Any) -> int:  # noqa: ANN401
    """For None, a number, "cuda", "cuda:1", or a device of PyTorch or CuPy."""
    if device is None:
        return _CURRENT
    device = getattr(device, "id", device)
    if hasattr(device, "__index__"):
        return operator.index(device)
    if named := re.fullmatch(r"cuda(?::(\d+))?", str(device)):
        return int(named[1] or _CURRENT)
    raise ValueError(f"gpubuf: a device is a number, 'cuda' or such as 'cuda:1', not {device!r}")


def _bytes(name: str, count: float) -> int:
    # A small fraction was meant as a share, or in some larger unit.
    if isinstance(count, float) and count < 2**64 and (count.is_integer() or count >= 1024):
        count = int(count)
    if not hasattr(count, "__index__") or not 0 <= count < 2**64:
        raise TypeError(f"gpubuf: {name} is a number of bytes, not {count!r}")
    return int(count)


def torch_uses_cuda() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_initialized())


def with_room(allocate: Callable[[], _Result]) -> _Result:
    """If there is no room, has PyTorch and CuPy give back what they cache, and tries again."""
    try:
        return allocate()
    except _core.OutOfMemory:
        cupy = sys.modules.get("cupy")
        if cupy is not None:
            cupy.get_default_memory_pool().free_all_blocks()
        if torch_uses_cuda():
            sys.modules["torch"].cuda.empty_cache()
        elif cupy is None:
            raise
    return allocate()


def wrap(pool: _core.DevicePool) -> "DevicePool":
    result = DevicePool.__new__(DevicePool)
    _core.DevicePool.__init__(result, pool)
    return result


class DevicePool(_core.DevicePool):
    """Device memory with one limit, which can sleep."""

    def __init__(
        self,
        *,
        max_bytes: float | None = None,
        initial_bytes: float = 0,
        max_idle_bytes: float | None = None,
        device: object = None,
        peer_access: bool = False,
        **unknown: NoReturn,
    ) -> None:
        if unknown:
            known = "max_bytes, initial_bytes, max_idle_bytes, device and peer_access"
            raise TypeError(f"gpubuf: a pool's options are {known}, not {', '.join(unknown)}")
        super().__init__(
            None if max_bytes is None else _bytes("max_bytes", max_bytes),
            _bytes("initial_bytes", initial_bytes),
            None if max_idle_bytes is None else _bytes("max_idle_bytes", max_idle_bytes),
            device_number(device),
            peer_access,
        )

    @staticmethod
    def default_pool(device: object = None) -> "DevicePool":
        """The pool that to_device uses if it is given none."""
        return wrap(_core.DevicePool.default_pool(device_number(device)))

    def trim(self, keep_bytes: float = 0) -> None:
        """Gives idle memory back to the driver, until at most `keep_bytes` are reserved."""
        super().trim(_bytes("keep_bytes", keep_bytes))

    def sleep(self, *, keep_contents: bool = True) -> None:
        """Waits for the device, and gives all memory back. Every address stays."""
        if torch_uses_cuda() and not self.asleep:
            importlib.import_module("._torch_workspaces", __package__).take_out_of(self)
        super().sleep(keep_contents=keep_contents)

    def wake(self) -> None:
        """Brings the memory back. After OutOfMemory the pool sleeps on, and has lost nothing."""
        with_room(super().wake)
