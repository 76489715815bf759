"""Array types shared by the whole package. Every triple is (z, y, x)."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Spacing = tuple[float, float, float]
Box = tuple[slice, ...]


class Voxels(Protocol):
    """A (z, y, x) volume that is only indexed: an array, or something that works out the values asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


def read_only(array: Array) -> Array:
    """A C-contiguous view for a kernel to read. numba would compile again for each layout and write flag."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def unrepeated(array: Array, axes: tuple[int, ...] = (0, 1, 2)) -> Array:
    """A view with one entry along those of the `axes` on which `array` is broadcast, as a region often is."""
    return array[tuple(slice(None if step or k not in axes else 1) for k, step in enumerate(array.strides))]


def count_set(volume: Array) -> int:
    """The number of voxels that are set in a bool volume, at once if it is broadcast."""
    own = unrepeated(volume)
    return int(np.count_nonzero(own)) * (volume.size // max(own.size, 1))
