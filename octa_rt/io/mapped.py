"""An array that another program shares through a file, as the worker's `array` describes it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.io.layout import shape_text


class MappedArray(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=1)], ...]
    dtype: str
    offset: Annotated[int, msgspec.Meta(ge=0)] | None = None
    file_is_longer: bool | None = None


def map_array(description: Mapping[str, Any], read_only: bool = False) -> Array:
    """The array, without a copy. Pages are private once written, so the file never changes.

    Only a `read_only` one is sure to show what the other program writes later, and can be paged out.
    """
    try:
        array = msgspec.convert(description, MappedArray)
        dtype, offset = np.dtype(array.dtype), array.offset or 0
        if dtype.kind not in "buifc":
            raise TypeError(f"{dtype} is not a type of complex or real numbers")
        voxel_bytes = math.prod(array.shape) * dtype.itemsize
        needed, size = offset + voxel_bytes, Path(array.path).stat().st_size
        # A wrong shape shears the volume, and the file's size is the only sign of it. An offset says that the file
        # holds more than the array, so then a tail is suspect only if it is whole planes, and no further slots.
        is_planes = any((size - needed) % (voxel_bytes // length) == 0 for length in array.shape)
        may_go_on = array.file_is_longer or (offset > 0 and (not is_planes or offset % voxel_bytes == 0))
        if size < needed or (size > needed and not may_go_on):
            raise ValueError(
                f"{shape_text(array.shape)} of {dtype} takes {needed:,} bytes, but it has {size:,}"
            )
        return np.memmap(array.path, dtype, "r" if read_only else "c", offset, array.shape)
    except (msgspec.ValidationError, TypeError, ValueError, SyntaxError, OverflowError, OSError) as error:
        raise InputError(
            f'The array in {description.get("path")} cannot be mapped: {error}. "array" takes "path", "shape" '
            'and "dtype", with "offset" if the voxels start later in the file, and "file_is_longer": true if '
            "the file goes on after them."
        ) from error
