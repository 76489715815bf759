"""The memory plan: what a run and the saving of its result add to the process, known before it is spent.

Every figure is in bytes, and is a measured peak of resident memory (`python -m benchmarks.memory`) with a margin.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.free_memory import available_bytes, return_freed_memory
from octa_rt.core.paging import RESIDENT_BYTES, zeros_on_disk

GIB, MIB = 2**30, 2**20

_CODE = 115 * MIB
"""The compiled kernels, and the libraries that a run loads as it goes."""
_LEAST_WORKSPACE = 80 * MIB
"""For the networks' smallest useful tiles, and later for the report and the exports."""
_WRITING_WORKSPACE = 25 * MIB
"""For the report and the exports alone, where no network runs."""
_LEFT_BY_NETWORKS = 40 * MIB
"""What the C library keeps of the cortex networks' tiles while the result is saved. It varies from run to run."""
_PER_THREAD = 3 * MIB
"""A thread's stack, and the piece that it works on."""
_PER_FACE = 24
"""For each voxel face of a mask's surface, while it is thinned."""
_PER_SKELETON_VOXEL = 1100
"""While the centrelines are traced, centred and measured, and again while they are saved."""
_MOST_KEPT = 0.95 * GIB
"""A cortex run's volumes beyond this go to temporary files. A usual scan of 350×512×512 stays under it."""
_SMALL_VOLUME = 4 * MIB
"""Up to this size, one is not worth a file."""
_PAGES_IN_USE = 3 * RESIDENT_BYTES
"""What is resident of those files."""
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
    unpaged: float = math.inf
    """What stays of `segmenting` and `tracing` when the volumes are in files. Infinite if they cannot be."""


def cortex_footprint(
    shape: Sequence[int],
    working: Sequence[int],
    scan_bytes: float = 0,
    with_oct: bool = False,
    *,
    with_drawing: bool = False,
    in_slabs: bool = True,
    pushed: bool = False,
) -> Footprint:
    """The networks run on a grid of the shape `working`. The scan is freed before, and its room used again.

    A drawing is the user's region or what is excluded. `in_slabs` says that the preprocessing needs no whole volume.
    """
    voxels, fine, what = math.prod(shape), math.prod(working), f"A scan of {_text(shape)} voxels"
    segmenting = tracing = 13 * voxels
    if tuple(shape) != tuple(working):
        what += f", resampled to {_text(working)},"
        segmenting = max(13 * fine + 2 * voxels, 6 * fine + 12 * voxels)
    # The pushed B-scans stay, and are copied for each round. That may be in any type, since none has come yet.
    segmenting, tracing = (size + 8 * voxels * pushed + _LEFT_BY_NETWORKS for size in (segmenting, tracing))
    unpaged = (1.4 + 3 * with_drawing + 4 * pushed) * max(voxels, fine) - scan_bytes if in_slabs else math.inf
    unpaged += _LEFT_BY_NETWORKS
    skeleton, companions = max(voxels, fine) / 600, 4 * voxels * with_oct
    return Footprint(
        what, segmenting - scan_bytes, tracing - scan_bytes, skeleton, companions, unpaged=unpaged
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
        self._largest_file = self._largest_unpaged_file = 0.0
        self._kept: list[tuple[weakref.ref[Array], int]] = []
        self._is_full = False
        self.inputs: list[float] = []
        self.pages = False
        """Whether the pipeline can keep its volumes in files. It says so before anything is read."""

    def check_file(self, stored: float, what: str, in_slabs: bool = False) -> None:
        """Before an array of `stored` bytes is read. The limit waits until the whole need is known.

        `in_slabs` says that its reader fills one array from `zeros`, piece by piece.
        """
        reading = 2 * stored  # Decoders hold it twice for a moment.
        self._largest_file = max(self._largest_file, reading)
        if not (in_slabs and self.pages):
            self._largest_unpaged_file = max(self._largest_unpaged_file, reading)
            self._require(reading, what, allowed=math.inf)
        self._check_again()

    def add_input(self, kept: float) -> None:
        """Before a volume is read that stays in memory."""
        self.inputs.append(kept)
        self._check_again()

    def check_memory(self, footprint: Footprint) -> None:
        """Once the main input's shape is known."""
        self._footprint = footprint
        self._require(min(self._needs()), footprint.what, self._allowed)

    def has_room_for(self, size: int) -> bool:
        """Whether a further volume of `size` bytes stays in memory."""
        kept = sum(size for array, size in self._kept if array() is not None)
        return not self._is_full and kept + size <= self._most_kept()

    @contextmanager
    def in_files(self) -> Iterator[None]:
        """Meanwhile there is no room, so that what is read stays in a file."""
        self._is_full = True
        try:
            yield
        finally:
            self._is_full = False

    def zeros(self, shape: Sequence[int], dtype: DTypeLike, depths: int | None = None) -> Array:
        """A volume, in memory or else in a file. If only so many `depths` will be written, the others take no room."""
        size = (shape[0] if depths is None else depths) * math.prod(shape[1:]) * np.dtype(dtype).itemsize
        if size > _SMALL_VOLUME and not self.has_room_for(size):
            return zeros_on_disk(shape, dtype)
        array = np.zeros(shape, dtype)
        if size > _SMALL_VOLUME:
            self._kept.append((weakref.ref(array), size))
        return array

    def workspace(self) -> float:
        """What is left for the networks' tiles."""
        return self._limit - self._held() - min(self._footprint.segmenting, self._paged_volumes())

    def check_graph(self, *, faces: int = 0, skeleton_voxels: int = 0) -> None:
        """Before a mask with so many `faces` is thinned, and before so many `skeleton_voxels` are traced."""
        if self._allowed < math.inf:
            return_freed_memory()
        graph = _PER_FACE * faces + _PER_SKELETON_VOXEL * skeleton_voxels
        needed = self._held() + self._footprint.workspace + graph
        needed += min(self._footprint.tracing, self._paged_volumes())
        size = f"a surface of {faces:,} voxel faces" if faces else f"{skeleton_voxels:,} voxels of centreline"
        self._require(needed, f"The vessels have {size}, so that their graph", self._allowed)

    @cached_property
    def _free(self) -> int:
        return available_bytes()

    @property
    def _limit(self) -> float:
        return min(self._free, self._allowed)

    def _needs(self) -> tuple[float, float]:
        """With all volumes in memory, and with all in files."""
        footprint, graph = self._footprint, _PER_SKELETON_VOXEL * self._footprint.skeleton_voxels
        in_memory = max(self._largest_file, footprint.segmenting, footprint.tracing + graph)
        paged = max(self._largest_unpaged_file, footprint.unpaged + graph) + _PAGES_IN_USE
        return self._held() + footprint.workspace + in_memory, self._held() + footprint.workspace + paged

    def _most_kept(self) -> float:
        """The bytes of the volumes that stay in memory."""
        if self._footprint.unpaged == math.inf:
            return math.inf
        in_memory, paged = self._needs()
        graph = _PER_SKELETON_VOXEL * self._footprint.skeleton_voxels  # In case it proves twice as large.
        return (
            _MOST_KEPT
            if in_memory <= paged or min(in_memory, paged + _MOST_KEPT) + graph <= self._limit
            else 0
        )

    def _paged_volumes(self) -> float:
        return self._footprint.unpaged + _PAGES_IN_USE + self._most_kept()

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
