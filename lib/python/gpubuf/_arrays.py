"""DeviceArray, and the copies that take any library's arrays."""

import importlib
import sys
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _core
from ._pool import DevicePool, device_number, with_room

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_Out = TypeVar("_Out")
_CPU, _CUDA, _PINNED = 1, 2, 3  # DLPack's kinds of device


def _numpy() -> Any:  # noqa: ANN401
    return importlib.import_module("numpy")


class Dtype(str):
    """The name of an element type, which also equals that type of NumPy or PyTorch."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if str(other).removeprefix("torch.") == str(self):
            return True
        try:
            return other is not None and bool(_numpy().dtype(other) == _numpy().dtype(str(self)))
        except (TypeError, ValueError):
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other


class DeviceArray:
    """An array on a device. Other libraries take it with no copy, by from_dlpack or asarray."""

    def __init__(self, array: _core.Array) -> None:
        self._array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> Dtype:
        return Dtype(self._array.dtype)

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    @property
    def device(self) -> int:
        return self._array.device

    @property
    def address(self) -> int:
        return self._array.address

    def __repr__(self) -> str:
        return f"<gpubuf.DeviceArray: {self.dtype} of shape {self.shape} on device {self.device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:  # noqa: ANN401
        if copy and dl_device == (_CPU, 0):
            return to_host(self).__dlpack__(max_version=max_version)
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("gpubuf: a DeviceArray is exported in place; to_host makes a copy")
        if stream is not None and stream < -1:
            raise ValueError(f"gpubuf: {stream} is not the number of a CUDA stream")
        array = with_room(self._array.clone) if copy else self._array
        return array.to_capsule(max_version is not None and max_version[0] >= 1, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        try:
            typestr = _numpy().dtype(self._array.dtype).str
        except TypeError:
            typestr = "V"
        if "V" in typestr or typestr == "<f1":
            raise AttributeError(f"gpubuf: only DLPack can describe elements of {self.dtype}")
        self._array.note_export()
        return {
            "version": 3,
            "strides": None,
            "shape": self.shape,
            "typestr": typestr,
            "data": (self.address, False),
        }

    def __array__(
        self, dtype: "DTypeLike | None" = None, copy: bool | None = None
    ) -> "NDArray[Any]":
        if copy is False:
            raise ValueError("gpubuf: NumPy cannot have a DeviceArray without a copy")
        return to_host(self) if dtype is None else to_host(self).astype(dtype, copy=False)


def to_device(
    array: object, *, device: object = None, pool: DevicePool | None = None
) -> DeviceArray:
    """Copies a host array to a device, in row-major order. The copy is complete on return."""
    number = device_number(device)
    target = _core.DevicePool.default_pool(number) if pool is None else pool
    if not isinstance(target, _core.DevicePool):
        raise TypeError(f"gpubuf: expected a DevicePool, and got {type(pool)}")
    if number not in (-1, target.device):
        raise ValueError(
            f"gpubuf: device {number} was asked for, but the pool is on device {target.device}"
        )
    source = host_array(array)
    return DeviceArray(with_room(lambda: _core.to_device(source, target)))


@overload
def to_host(tensor: object, *, out: None = None) -> "NDArray[Any]": ...
@overload
def to_host(tensor: object, *, out: _Out) -> _Out: ...
def to_host(tensor: Any, *, out: Any = None) -> Any:
    """Copies a CUDA array into a new NumPy array or into `out`, and returns that.

    The copy follows the work that the array's library has queued.
    """
    if out is not None and _has_gaps(out):
        _wait_for_work_on(out)
        dense = out.contiguous() if _is_tensor(out) else out.copy(order="C")
        out[...] = to_host(tensor, out=dense)
        return out
    if isinstance(tensor, DeviceArray):
        tensor = tensor._array
    elif _is_tensor(tensor):
        _core.refuse_sleeping(tensor.data_ptr())
        with sys.modules["torch"].cuda.device_of(tensor):
            return _core.to_host(tensor.detach().contiguous(), out)
    elif (_has_gaps(tensor) or not hasattr(tensor, "__dlpack__")) and (
        interface := getattr(tensor, "__cuda_array_interface__", None)
    ):
        _core.refuse_sleeping(interface["data"][0])
        if not (hasattr(tensor, "__dlpack__") and hasattr(tensor, "copy")):
            return _from_interface(interface, out)
        tensor = tensor.copy(order="C")
    return _core.to_host(tensor, out)


def empty(nbytes: int, pool: DevicePool) -> DeviceArray:
    return DeviceArray(with_room(lambda: _core.empty(nbytes, pool)))


def host_array(array: Any) -> object:  # noqa: ANN401
    """The same values, in row-major order with no gaps."""
    place = array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else None
    if place not in (None, _CPU, _PINNED) or (
        place is None and hasattr(array, "__cuda_array_interface__")
    ):
        raise ValueError(f"gpubuf: this {type(array).__name__} is not in host memory")
    if _is_tensor(array):
        if _has_gaps(array) or array.is_conj() or array.is_neg():
            _wait_for_work_on(array)
        return array.detach().contiguous()
    if isinstance(array, bytes | bytearray):
        return array
    numpy = _numpy()
    if place is not None and not hasattr(array, "__array__"):
        try:
            array = numpy.from_dlpack(_Producer(array))
        except (BufferError, RuntimeError):
            return array  # NumPy lacks its type
    array = numpy.asarray(array)
    if _has_gaps(array):
        _wait_for_work_on(array)
    return numpy.asarray(array, order="C")


class _Producer:
    """NumPy asks with keywords that few producers know, and then gives up on DLPack 1."""

    def __init__(self, array: Any) -> None:  # noqa: ANN401
        self._array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, max_version: object = None, **_: object) -> object:
        try:
            return self._array.__dlpack__(max_version=max_version)
        except TypeError:
            return self._array.__dlpack__()


def _is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _has_gaps(array: Any) -> bool:  # noqa: ANN401
    if _is_tensor(array):
        return not array.is_contiguous()
    return hasattr(array, "flags") and not array.flags["C_CONTIGUOUS"]


def _wait_for_work_on(array: Any) -> None:  # noqa: ANN401
    """Before the host touches an array that may be pinned."""
    _core.wait_for_work_on(array.data_ptr() if _is_tensor(array) else array.ctypes.data)


def _from_interface(interface: dict[str, Any], out: Any) -> Any:  # noqa: ANN401
    """Downloads all that lies between the first element and the last."""
    numpy, shape, strides = _numpy(), tuple(interface["shape"]), interface.get("strides")
    dtype = numpy.dtype(interface["typestr"])
    if interface.get("mask") is not None or dtype.kind not in "biufc":
        raise TypeError(
            f"gpubuf: an array of {dtype} that is masked, or has no numbers, is refused"
        )
    result = numpy.empty(shape, dtype)
    if result.size != 0:
        reaches = [(n - 1) * step for n, step in zip(shape, strides or result.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = numpy.empty(sum(map(abs, reaches)) + dtype.itemsize, numpy.uint8)
        source, stream = interface["data"][0] - before, interface.get("stream") or 1
        _core.download_to_fresh(source, span.ctypes.data, span.size, -1, stream)
        result = numpy.asarray(numpy.ndarray(shape, dtype, span, before, strides), order="C")
    if out is None:
        return result
    view = numpy.from_dlpack(out) if hasattr(out, "__dlpack__") else numpy.asarray(memoryview(out))
    if (view.dtype, view.shape) != (dtype, shape):
        raise ValueError(
            f"gpubuf: the tensor is {dtype} of shape {shape}, "
            f"but `out` is {view.dtype} of shape {view.shape}"
        )
    view[...] = result
    return out
