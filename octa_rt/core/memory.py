"""The memory plan: what a run and the saving of its result add to the process, known before it is spent.

Every figure is in bytes, and is a measured peak of resident memory (`python -m benchmarks.memory`) with a margin.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.free_memory import available_bytes, return_freed_memory

GIB, MIB = 2**30, 2**20

_CODE = 115 * MIB
"""The compiled kernels, and the libraries that a run loads as it goes."""
_LEAST_WORKSPACE = 80 * MIB
"""For the networks' smallest useful tiles, and later for the report and the exports."""
_WRITING_WORKSPACE = 25 * MIB
"""For the report and the exports alone, where no network runs."""
_PER_THREAD = 3 * MIB
"""A thread's stack, and the piece that it works on."""
_PER_FACE = 24
"""For each voxel face of a mask's surface, while it is thinned."""
_PER_SKELETON_VOXEL = 1100
"""While the centrelines are traced, centred and measured, and again while they are saved."""
_READ_AHEAD_MARGIN = 3
"""A batch then holds one scan that is read, one that is analysed and one that is saved."""


@dataclass(frozen=True)
class Footprint:
    """What a pipeline needs beside its main input."""

    what: str
    segmenting: float
    """The volumes that are alive at once before there is a mask."""
    tracing: float
    """Those from then on, until the result is saved."""
    skeleton_voxels: float = 0
    """As many as such a scan usually has, so that a refusal can name the whole need at once."""
    companions: float = 0
    """The further inputs, until they have been opened."""
    workspace: float = _LEAST_WORKSPACE


def cortex_footprint(
    shape: Sequence[int], working: Sequence[int], scan_bytes: float = 0, with_oct: bool = False
) -> Footprint:
    """The networks run on a grid of the shape `working`. The scan is freed before, and its room used again."""
    voxels, fine, what = math.prod(shape), math.prod(working), f"A scan of {_text(shape)} voxels"
    segmenting = tracing = 13 * voxels
    if tuple(shape) != tuple(working):
        what += f", resampled to {_text(working)},"
        segmenting = max(13 * fine + 2 * voxels, 6 * fine + 12 * voxels)
    return Footprint(
        what, segmenting - scan_bytes, tracing - scan_bytes, max(voxels, fine) / 500, 4 * voxels * with_oct
    )


def retina_footprint(shape: Sequence[int], companions: float) -> Footprint:
    """An en-face image is one slice. A volume's slices and graph grow with its A-lines, whatever its depth."""
    voxels, lines, what = math.prod(shape), math.prod(shape[1:]), f"A scan of {_text(shape)} voxels"
    if shape[0] == 1:
        return Footprint(what, 400 * lines, 50 * lines, lines / 4)
    return Footprint(what, 3 * voxels + 1500 * lines, 5 * voxels + 200 * lines, lines / 2, companions)


def mask_footprint(shape: Sequence[int], with_image: bool) -> Footprint:
    voxels = math.prod(shape)
    tracing = (10 if with_image else 5) * voxels
    what, image = f"The graph of a {_text(shape)} mask", 4 * voxels * with_image
    return Footprint(what, 0, tracing, voxels / 500, image, _WRITING_WORKSPACE)


def network_footprint(name: str, shape: Sequence[int]) -> Footprint:
    return Footprint(f"{name} on {_text(shape)}", 4 * math.prod(shape), 0)


def has_room_to_read_ahead(shape: Sequence[int]) -> bool:
    """Only where memory is plentiful, so that overlapping scans never causes a refusal."""
    return _READ_AHEAD_MARGIN * cortex_footprint(shape, shape).tracing <= available_bytes()


class MemoryPlan:
    """One run's needs as they become known, against `limit_gib` and the memory that was free when it began.

    Each method raises `InputError` if the run would no longer fit.
    """

    def __init__(self, limit_gib: float | None = None, threads: int = 1) -> None:
        self._allowed = math.inf if limit_gib is None else limit_gib * GIB
        self._fixed = _CODE + threads * _PER_THREAD
        self._footprint = Footprint("", 0, 0)
        self._largest_file = 0.0
        self.inputs: list[float] = []

    def check_file(self, stored: float, what: str) -> None:
        """Before an array of `stored` bytes is read. The limit waits until the whole need is known."""
        reading = 2 * stored  # Decoders hold it twice for a moment.
        self._largest_file = max(self._largest_file, reading)
        self._require(reading, what, allowed=math.inf)
        self._check_again()

    def add_input(self, kept: float) -> None:
        """Before a volume is read that stays in memory."""
        self.inputs.append(kept)
        self._check_again()

    def check_memory(self, footprint: Footprint) -> None:
        """Once the main input's shape is known."""
        self._footprint = footprint
        tracing = footprint.tracing + _PER_SKELETON_VOXEL * footprint.skeleton_voxels
        peak = max(self._largest_file, footprint.segmenting, tracing)
        self._require(self._held() + footprint.workspace + peak, footprint.what, self._allowed)

    def zeros(self, shape: Sequence[int], dtype: DTypeLike, depths: int | None = None) -> Array:
        """A volume of which at most `depths` slices will be written."""
        return np.zeros(shape, dtype)

    def workspace(self) -> float:
        """What is left for the networks' tiles."""
        return min(self._free, self._allowed) - self._held() - self._footprint.segmenting

    def check_graph(self, *, faces: int = 0, skeleton_voxels: int = 0) -> None:
        """Before a mask with so many `faces` is thinned, and before so many `skeleton_voxels` are traced."""
        if self._allowed < math.inf:
            return_freed_memory()
        graph = _PER_FACE * faces + _PER_SKELETON_VOXEL * skeleton_voxels
        needed = self._held() + self._footprint.tracing + self._footprint.workspace + graph
        size = f"a surface of {faces:,} voxel faces" if faces else f"{skeleton_voxels:,} voxels of centreline"
        self._require(needed, f"The vessels have {size}, so that their graph", self._allowed)

    @cached_property
    def _free(self) -> int:
        return available_bytes()

    def _check_again(self) -> None:
        if self._footprint.what:
            self.check_memory(self._footprint)

    def _held(self) -> float:
        companions = max(sum(self.inputs[1:]), self._footprint.companions)
        return self._fixed + sum(self.inputs[:1]) + companions

    def _require(self, needed: float, what: str, allowed: float) -> None:
        if needed > (limit := min(self._free, allowed)):
            cause, remedy = (
                ("free", "Close other programs") if limit < allowed else ("allowed", "Raise --memory")
            )
            raise InputError(
                f"{what} needs about {math.ceil(100 * needed / GIB) / 100:.2f} GiB of memory, but only "
                f"{limit / GIB:.2f} GiB is {cause}. {remedy}, or save a part of the scan as a file of its own."
            )


def _text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))
