"""Type names shared by the whole package. Every triple is (z, y, x)."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Spacing = tuple[float, float, float]
Box = tuple[slice, ...]
