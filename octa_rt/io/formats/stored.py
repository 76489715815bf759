"""What every format's reader hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.layout import shape_text
from octa_rt.io.volume import Geometry


@dataclass(frozen=True)
class Stored:
    """An array in an open file. It can be refused for its header before `read` allocates anything."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    read: Callable[[], Array]

    axes: str | None = "zyx"
    """The format's usual order of the spatial axes. None where there is none."""

    steps_um: Sequence[float | None] = ()
    """The spacing along each axis of `shape`, where it is stored."""

    channel_axis: int | None = None
    variable: str | None = None
    geometry: Geometry | None = None


def long_axes(shape: Sequence[int]) -> int:
    return sum(size > 1 for size in shape)


def choose_variable(shapes: Mapping[str, Sequence[int]], wanted: str | None, name: str) -> str:
    """The array that was asked for, or else the only one that can be meant."""
    if wanted is None:
        for ndim in (3, 2):
            fitting = [key for key, shape in shapes.items() if long_axes(shape) >= ndim]
            if len(fitting) == 1:
                return fitting[0]
            if fitting:
                break
        if len(shapes) == 1:
            return next(iter(shapes))
    elif wanted.lstrip("/") in shapes:
        return wanted.lstrip("/")
    if not shapes:
        raise InputError(f"{name} holds no numeric array.")
    listing = ", ".join(f"{key} ({shape_text(shape)})" for key, shape in list(shapes.items())[:30])
    problem = "holds several arrays" if wanted is None else f"has no array {wanted!r}. It holds"
    raise InputError(f"{name} {problem}: {listing}. Pick one with --variable.")


def read_in_slabs(
    read_slab: Callable[[slice], Array], shape: tuple[int, ...], dtype: DTypeLike, job: Job, align: int = 1
) -> Array:
    """An array read in order along its first axis, so that the job can be cancelled on the way."""
    out = np.empty(shape, dtype)
    step = max(1, 2**24 // (out[0].nbytes * align)) * align
    for start in range(0, len(out), step):
        job.check()
        out[start : start + step] = read_slab(slice(start, start + step))
    return out


def read_stream(stream: Any, shape: Sequence[int], dtype: DTypeLike, job: Job) -> Array:
    """The next bytes of a binary `stream` as an array, in blocks: a share or a decompressor can take seconds."""
    out = np.empty(shape, dtype)
    buffer, filled = out.reshape(-1).view(np.uint8), 0
    while filled < len(buffer):
        job.check()
        count = stream.readinto(buffer[filled : filled + 2**23].data)
        if not count:
            raise ValueError(f"it ends after {filled:,} of its {len(buffer):,} bytes of voxels")
        filled += count
    return out
