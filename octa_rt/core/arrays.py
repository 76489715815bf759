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
