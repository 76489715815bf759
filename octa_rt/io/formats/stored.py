"""What every format's reader hands back."""

import mmap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions
from octa_rt.io.shading import Shading
from octa_rt.io.volume import Geometry

_BLOCK_BYTES = 2**24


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

    interval_s: float | None = None
    """From one time point to the next, where it is stored."""

    channel_axis: int | None = None
    variable: str | None = None
    geometry: Geometry | None = None
    shading: Shading = field(default_factory=Shading)

    has_alpha: bool = False
    """Whether the second of two channels is the opacity."""

    channel_picked: bool = False
    """Whether the reader has followed the option `channel` itself."""

    in_slabs: bool = False
    """Whether `read` needs next to no memory besides one array of the job's, which may be in a file."""

    facts: Mapping[str, Any] = field(default_factory=dict)
    """What else the header says that belongs in the summary."""


def upright(stored: Stored, orientation: int | None, rows: int) -> Stored:
    """`stored` turned as its TIFF or EXIF `orientation` says. The axis after `rows` is the columns."""
    if orientation is None or orientation not in range(2, 9):
        return stored
    order = list(range(len(stored.shape)))
    if orientation > 4:
        order[rows : rows + 2] = rows + 1, rows
    reversed_axes = ((), (rows + 1,), (rows, rows + 1), (rows,))[(orientation - 1) % 4]
    return replace(
        stored,
        shape=tuple(stored.shape[axis] for axis in order),
        steps_um=[stored.steps_um[axis] for axis in order] if stored.steps_um else (),
        read=lambda: np.flip(stored.read().transpose(order), reversed_axes),
    )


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


def choose_series(
    series: Mapping[str, Sequence[Path]], options: ReadOptions, folder: Path
) -> tuple[str, bool]:
    """The name of a folder's series of slices, and whether `channel` picked it. Much shorter ones are strays."""
    longest = max(map(len, series.values()), default=0)
    if longest < 2:
        raise InputError(
            f"The folder {folder.name} holds no series of TIFF, PNG, BMP, JPEG or DICOM slices. "
            "If it holds whole scans, give those files."
        )
    wanted, channel = options.get("variable"), options.get("channel")
    if wanted is not None and len(series.get(wanted, ())) > 1:
        return wanted, False
    rivals = {name: (len(files),) for name, files in series.items() if len(files) >= max(2, longest / 2)}
    are_channels = len(rivals) > 1 and len(set(rivals.values())) == 1
    if are_channels and wanted is None and isinstance(channel, int) and 0 <= channel < len(rivals):
        return sorted(rivals)[channel], True
    return choose_variable(rivals, wanted if len(rivals) > 1 else None, folder.name), False


def whole_stack_error(path: Path) -> InputError:
    return InputError(
        f"{path.name} is a whole stack, so the folder {path.parent.name} is not one scan's slices. "
        f"To analyse each scan in it, give {path.parent / ('*' + path.suffix)}."
    )


def read_in_slabs(
    read_slab: Callable[[slice], Array], shape: tuple[int, ...], dtype: DTypeLike, job: Job, align: int = 1
) -> Array:
    """An array read in order along its first axis, so that the job can be cancelled on the way."""
    out = job.memory.zeros(shape, dtype)
    step = max(1, _BLOCK_BYTES // (out[0].nbytes * align)) * align
    for start in range(0, len(out), step):
        job.check()
        slab = read_slab(slice(start, start + step))
        _claimed(out[start : start + step], job)[:] = slab
    return out


def read_stream(stream: Any, shape: Sequence[int], dtype: DTypeLike, job: Job) -> Array:
    """The next bytes of a binary `stream` as an array."""
    return fill_from_stream(job.memory.zeros(shape, dtype), stream, job)


def fill_from_stream(out: Array, stream: Any, job: Job) -> Array:
    """In blocks, so that the job can be cancelled: a network share or a decompressor can take seconds."""
    buffer, filled = out.reshape(-1).view(np.uint8), 0
    while filled < len(buffer):
        end = filled + len(_claimed(buffer[filled : filled + _BLOCK_BYTES], job))
        while filled < end:
            job.check()
            count = stream.readinto(buffer[filled:end].data)
            if not count:
                raise ValueError(f"it ends after {filled:,} of its {len(buffer):,} bytes of voxels")
            filled += count
    return out


def _claimed(new: Array, job: Job) -> Array:
    """`new`, with each page touched. The system takes longer to hand out memory than to fill it from a cached file.

    All threads share that work, whereas the file is read in order, as a hard disk needs.
    """
    pages = new.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE]
    job.map_range(lambda start, stop: pages[start:stop].fill(0), len(pages), 2**22 // mmap.PAGESIZE)
    return new
