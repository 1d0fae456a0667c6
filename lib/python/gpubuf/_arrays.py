"""Arrays for the package's own modules."""

import numpy

from . import _core
from ._pool import DevicePool, with_room


def empty(nbytes: int, pool: DevicePool) -> _core.DeviceArray:
    return with_room(lambda: _core.to_device(numpy.empty(nbytes, numpy.uint8), pool=pool))


def host_array(array: object) -> object:
    """The same values, in row-major order with no gaps."""
    return numpy.asarray(array, order="C")
