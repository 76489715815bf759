"""The measured region: the tissue in which a capillary would be seen. docs/region.md explains the method."""

from dataclasses import dataclass, field, replace

import numpy as np

from octa_rt.core.arrays import Array, Box, Spacing, Voxels
from octa_rt.core.job import Job
from octa_rt.filters.region import windows
from octa_rt.filters.region.blocks import reduce_to_blocks
from octa_rt.filters.region.bottom import find_bottom
from octa_rt.filters.region.cues import find_bed, read_cues
from octa_rt.filters.region.lines import blank_rows, present_lines, without_zeros
from octa_rt.filters.region.surface import Surface, find_surface
from octa_rt.filters.region.window import find_blind_columns

_SMALLEST_UM = (80.0, 40.0, 40.0)
"""A smaller scan has no room for both air and tissue."""
_NARROWEST_UM = 100.0
"""A narrower one may be mostly one vessel, beside which tissue looks empty. Only its surface is looked for."""


@dataclass(frozen=True)
class Region:
    bounds: Array
    """(2, y, x) int32: each A-line's first measured voxel and one past its last. Both 0 where it is left out."""
    surface: Array
    """(y, x) int32: the voxel from which depths count. Negative where the surface lies above the scan."""
    surface_found: bool = False
    """False if the scan starts in tissue."""
    left_out: dict[str, float] = field(default_factory=dict)
    """The share of the scan that is `outside_window` (or in a deep shadow), `above_surface`, `below_signal`, in
    `blank_bscans`, or `padding`. Only the reasons that apply are listed."""

    def within(self, box: Box) -> "Region":
        """Counted from the corner of `box`, beyond which the depths may lie. `left_out` still describes the scan."""
        z, y, x = box
        return replace(self, bounds=self.bounds[:, y, x] - z.start, surface=self.surface[y, x] - z.start)


def find_region(volume: Voxels, spacing_um: Spacing, job: Job, structure: Voxels | None = None) -> Region:
    """The region of a (z, y, x) angiogram, whose zeros are missing data. `structure` is its structural OCT."""
    depth, ny, nx = volume.shape
    whole = np.zeros((2, ny, nx), np.int32)
    whole[1] = depth
    bounds = whole.copy()
    left_out: dict[str, float] = {}

    def narrow(reason: str, first: Array | int, last: Array | int) -> None:
        before = np.diff(bounds, axis=0).sum(dtype=np.int64)
        bounds[:] = np.maximum(bounds[0], first), np.minimum(bounds[1], last)
        bounds[:, bounds[1] <= bounds[0]] = 0
        if lost := before - np.diff(bounds, axis=0).sum(dtype=np.int64):
            left_out[reason] = left_out.get(reason, 0.0) + float(lost / (depth * ny * nx))

    surface = None
    if (np.multiply(volume.shape, spacing_um) >= _SMALLEST_UM).all():
        present = present_lines(volume)
        blocks = reduce_to_blocks(volume, spacing_um, present, job)
        cues = read_cues(
            blocks, None if structure is None else reduce_to_blocks(structure, spacing_um, present, job)
        )
        bed = find_bed(cues)
        found = find_surface(cues, bed)
        sheet = found or Surface(np.zeros(cues.level.shape[1:]), np.zeros(cues.level.shape[1:]), None)
        top = np.ceil(np.maximum(sheet.top, sheet.smooth)).clip(0, len(cues.level) - 1).astype(int)
        job.check()

        def in_voxels(depths: Array) -> Array:
            # The voxels that are left over below the last block go with it.
            voxels = np.where(depths > len(cues.level) - 0.5, depth, depths * blocks.depth)
            return np.asarray(np.rint(windows.interpolate(voxels, blocks.centres, (ny, nx))), np.int32)

        narrow("blank_bscans", 0, depth * np.outer(present.any(1), present.any(0)))
        narrow("outside_window", 0, depth * present)
        narrow("above_surface", in_voxels(sheet.top), depth)
        surface = in_voxels(sheet.smooth) if found else None
        if min(ny * spacing_um[1], nx * spacing_um[2]) >= _NARROWEST_UM:
            blind = find_blind_columns(cues, bed, top, sheet.air)
            # A block on the rim is partly outside, so the region stops near the centre of the last one inside.
            narrow(
                "outside_window",
                0,
                depth * (windows.interpolate(1.0 * blind, blocks.centres, (ny, nx)) < 0.1),
            )
            narrow("below_signal", 0, in_voxels(find_bottom(cues, bed, top, ~blind, sheet.air)))
            rows, columns = job.map(
                lambda axis: blank_rows(volume, bounds, blocks.scale, spacing_um, axis), (1, 2)
            )
            narrow("blank_bscans", 0, depth * ~(rows[:, None] | columns))
    narrow("padding", *without_zeros(volume, bounds))
    if not bounds.any():
        return Region(whole, whole[0])
    return Region(bounds, bounds[0].copy() if surface is None else surface, surface is not None, left_out)
