"""What tells tissue from air, glass and noise: each block's level, its streaks, and whether it is glass."""

from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.region import windows
from octa_rt.filters.region.blocks import Blocks

_STREAK_UM = 11.5
"""Tails, shadows and vessels last over this much depth. Speckle and glass do not."""
_STREAK_CLIP = 1.2
"""In standard deviations. A faint vessel then counts as much as a bright one."""
_SPOT = 3.5
"""In standard deviations. Noise strays this far in one block of two thousand."""
_STRIPE_ROWS = 5
"""A row of blocks is compared with so many on either side."""
_GLASS_UM = 22.0
"""A reflection is thinner than this, even after the blur."""
_GLASS_CONTRAST = 2.5
"""In standard deviations, above the blocks over and under it."""
_SHEET_UM, _SHEET_COVER = 42.0, 0.8
"""A reflection covers this share of a square so wide. No vessel is both so wide and so thin."""
_BED_UM = (60.0, 70.0)
"""The least thickness of a bed of capillaries, and a width that always holds some."""
_BED_STREAKS = 0.04
"""Noise alone seldom has stronger streaks in a box of that size."""
_BED_FIELD_UM, _BED_COVER = 120.0, 0.2
"""A narrower field, or a smaller share of one, holds single vessels and no bed."""
_DENSE_FIELD_UM, _DENSE_COVER = 180.0, 0.45


@dataclass(frozen=True)
class Cues:
    """The arrays are (z, y, x), in blocks."""

    level: Array
    """The brightness without bright B-scans, in units of a voxel's noise."""
    noise: float
    """The standard deviation of `level`."""
    streaks: Array
    """The product of the fine lateral pattern a little above and a little below. Its mean in noise is 0."""
    spots: Array
    """Where a block stands out from those beside it."""
    glass: Array
    pitch_um: Array

    def reach(self, depth_um: float, width_um: float = 0.0) -> list[int]:
        """The blocks, either way along each axis, of a window of about this size. At least 1, unless it is 0."""
        sizes = (depth_um, width_um, width_um)
        return [
            max(int(size / pitch / 2), int(size > 0))
            for size, pitch in zip(sizes, self.pitch_um, strict=True)
        ]

    def blocks(self, depth_um: float) -> int:
        return max(round(depth_um / float(self.pitch_um[0])), 1)

    def upside_down(self) -> "Cues":
        return replace(
            self,
            level=self.level[::-1],
            streaks=self.streaks[::-1],
            spots=self.spots[::-1],
            glass=self.glass[::-1],
        )


@dataclass(frozen=True)
class Bed:
    """Roughly where the vessels are. The arrays are (y, x), and count blocks."""

    start: Array
    stop: Array
    columns: Array
    """Where they are clearly seen."""
    dense: bool
    """Whether they fill so much of so wide a field that a large part without any is no chance."""


def read_cues(angiogram: Blocks, structure: Blocks | None) -> Cues:
    """Levels and glass come from the structural scan, if there is one."""
    pattern, noise = _pattern(angiogram.values)
    spots = np.abs(pattern) > _SPOT * noise
    pattern = (pattern / noise).clip(-_STREAK_CLIP, _STREAK_CLIP)
    lag = int(np.ceil(_STREAK_UM / angiogram.pitch_um[0]))
    streaks = np.pad(
        pattern[lag:] * pattern[:-lag], ((lag // 2, lag - lag // 2), (0, 0), (0, 0)), "symmetric"
    )

    values, noise = (
        (structure.values, _pattern(structure.values)[1]) if structure else (angiogram.values, noise)
    )
    level = np.minimum(*(_without_stripes(values, axis, noise) for axis in (1, 2)))
    cues = Cues(level, noise, streaks, spots, np.zeros(0, bool), angiogram.pitch_um)
    ridge = values - windows.opened(values, cues.reach(_GLASS_UM)) > _GLASS_CONTRAST * noise
    near_ridge = windows.slide(np.maximum, ridge, (1, 0, 0))  # The glass may be tilted.
    return replace(cues, glass=ridge & (windows.mean(near_ridge, cues.reach(0, _SHEET_UM)) > _SHEET_COVER))


def find_bed(cues: Cues) -> Bed | None:
    """None for a scan with few vessels or none."""
    streaks = windows.mean(cues.streaks, cues.reach(0, _BED_UM[1]))
    clear = windows.quantile(windows.mean(streaks, cues.reach(_BED_UM[0])).max(0), 0.7)
    start, stop = windows.best_run(streaks - max(0.4 * clear, _BED_STREAKS))
    columns = stop - start >= cues.blocks(_BED_UM[0])
    field_um, cover = min(cues.pitch_um[1:] * columns.shape), columns.mean()
    if field_um < _BED_FIELD_UM or cover < _BED_COVER:
        return None
    return Bed(start, stop, columns, field_um >= _DENSE_FIELD_UM and cover >= _DENSE_COVER)


def _pattern(values: Array) -> tuple[Array, float]:
    """What is left without anything that is even along y or along x, and the standard deviation of `values`."""
    for reaches in ((0, 2, 0), (0, 0, 2)):
        values = values - windows.mean(values, reaches)
    sizes = np.abs(values[::3])
    sizes = sizes[sizes > 1e-4]  # Padding has no noise.
    # The median is 0.67 standard deviations, of which each of the two filters has left the root of 0.8.
    return values, max(windows.quantile(sizes, 0.5) / (0.67 * 0.8), 0.02) if sizes.size else 1.0


def _without_stripes(values: Array, axis: int, noise: float) -> Array:
    """Take from each row along `axis` how much brighter it is than those beside it, over a lasting range of depths."""
    rows = windows.middle(values, axis)
    excess = windows.median(rows - windows.median(rows, (0, _STRIPE_ROWS)), (3, 0)).clip(0)
    level: Array = values - np.expand_dims(excess, axis)
    # A vessel may fill most of a row, whose rest must not then sink below the rows beside it.
    depths, across = excess.max(1) > noise, (0, _STRIPE_ROWS * (axis == 2), _STRIPE_ROWS * (axis == 1))
    if depths.any():
        level[depths] = np.maximum(level[depths], windows.opened(values[depths], across))
    return level
