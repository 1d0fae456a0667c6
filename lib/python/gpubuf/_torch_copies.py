"""Tensor.cuda and Tensor.cpu, at the speed of the link."""

import types
from typing import Any, TypeAlias

import numpy
import torch

from . import _core
from ._arrays import host_array

Device: TypeAlias = str | int | torch.device

# PyTorch's own call is as fast for less. Each question to a tensor adds a few percent to it.
_FEWEST_BYTES = 1 << 20
_FEWEST_ELEMENTS = _FEWEST_BYTES // 16


def to_device(tensor: object, device: Device | None = None) -> torch.Tensor:
    """Like tensor.cuda(device). It also takes a NumPy array, or what NumPy makes one of."""
    x = tensor if isinstance(tensor, torch.Tensor) else _as_tensor(tensor)
    if x.numel() < _FEWEST_ELEMENTS or not (x.is_cpu and _is_worth_it(x)):
        return x.cuda() if device is None else x.cuda(device)
    target = as_device("cuda" if device is None else device)
    if target.type != "cuda":
        raise ValueError(f"gpubuf: to_device copies to a CUDA device, not to {target}")
    result: torch.Tensor = _Copy.apply(x, target)
    return result


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    """Like tensor.cpu()."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"gpubuf: expected a tensor, and got {type(tensor)}")
    if _core.any_asleep():
        refuse_sleeping(tensor)
    if tensor.numel() < _FEWEST_ELEMENTS or not (tensor.is_cuda and _is_worth_it(tensor)):
        return tensor.cpu()
    result: torch.Tensor = _Copy.apply(tensor, torch.device("cpu"))
    return result


def as_device(device: Device) -> torch.device:
    return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its address, shape, strides and type say all about it."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested)
    )


def refuse_sleeping(tensor: torch.Tensor) -> None:
    if tensor.is_cuda and is_plain(tensor):
        _core.refuse_sleeping(tensor.data_ptr())


def place_of(device: torch.device) -> tuple[int, int]:
    """A tensor's device, and its current stream, as the extension takes them."""
    if device.type != "cuda":
        return -1, 0
    return device.index, torch._C._cuda_getCurrentRawStream(device.index)


def copy_bytes(source: torch.Tensor, fresh: torch.Tensor) -> None:
    """Between the host and a device. The two have the same strides, and no gaps."""
    copy = _core.upload if fresh.is_cuda else _core.download_to_fresh
    place = place_of((fresh if fresh.is_cuda else source).device)
    copy(source.data_ptr(), fresh.data_ptr(), source.nbytes, *place)


class _Copy(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(context: Any, x: torch.Tensor, device: torch.device) -> torch.Tensor:  # noqa: ANN401
        context.source = x.device
        x = x.resolve_conj().resolve_neg()
        result = torch.empty_like(x, device=device)
        if x.stride() != result.stride():
            x = torch.empty_like(result, device=x.device).copy_(x)
        copy_bytes(x, result)
        return result

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:  # noqa: ANN401
        return gradients[0].to(context.source), None


def _is_worth_it(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and tensor.nbytes >= _FEWEST_BYTES


def _as_tensor(values: object) -> torch.Tensor:
    if isinstance(values, list | tuple | int | float | complex):
        return torch.as_tensor(values, device="cpu")
    array = numpy.asarray(host_array(values))
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or not array.dtype.isnative:
        raise TypeError(f"gpubuf: PyTorch has no type for elements of {array.dtype}")
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype, device="cpu")
    # Through the address, since PyTorch warns of an array that is read-only.
    interface = {"data": (array.ctypes.data, False), "shape": (array.nbytes,), "typestr": "|u1"}
    owner = types.SimpleNamespace(__array_interface__=interface, array=array)
    return torch.from_numpy(numpy.asarray(owner)).view(dtype).view(array.shape)
