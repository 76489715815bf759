"""The depth at which the signal dies. Depths count blocks.

The whole scan sets one depth below the surface, at which its vessels sink into the noise. A column ends sooner
only where its static signal has sunk to the noise too, so that a stroke keeps the depth of the tissue around it.
"""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.region import windows
from octa_rt.filters.region.cues import Bed, Cues
from octa_rt.filters.region.surface import find_surface
from octa_rt.filters.region.windows import between, quantile

_VISIBLE_STREAKS = 0.04
"""At this mean, the bundled networks still find about nine tenths of the capillaries."""
_FADED = 0.25
"""In a scan that is faint throughout, the signal dies at this share of its best streaks."""
_VISIBLE_SPOTS = 0.005
"""The share of blocks that stand out where capillaries without tails are seen as well."""
_ABRUPT = 4.0
"""Attenuation does not weaken the streaks so many times within two layers."""
_LEAST_STEP = 1.5
"""In standard deviations of a block: the change of level over four blocks that is an edge of the tissue."""
_STEEP_FALL = 6.0
"""In standard deviations of a block, over two layers. In the lower half of such a fall the networks miss the
capillaries, which are faint beside those just above."""
_LAYER_UM = 30.0
"""Profiles are smoothed, and levels compared, over this depth."""
_PATCH_UM = 45.0
"""The bottom follows nothing narrower."""


def find_bottom(cues: Cues, bed: Bed | None, top: Array, seen: Array, air: float | None) -> Array:
    """(y, x) one past each column's last block. `seen` marks the columns with tissue, which starts at `top`."""
    depth, layer = len(cues.level), cues.blocks(_LAYER_UM)
    if air is None and not seen.all():
        air = quantile(cues.level[:, ~seen], 0.5)
    columns = windows.shrunk(seen, 2) & (bed.columns if bed else True)
    thickness, limit = depth, _VISIBLE_STREAKS
    if not (bed and columns.any()) and (underside := find_surface(cues.upside_down(), None)):
        return np.asarray(depth - underside.smooth)
    if columns.any():
        profile = _Profile(cues, top, columns)
        if bed:
            thickness, limit = _visible_thickness(cues, bed, profile, air)
        thickness = min(thickness, _steep_fall(profile, layer) or depth)

    last: Array = np.minimum(top + thickness, depth)
    if thickness == depth and air is None:
        return last
    level = windows.mean(cues.level, cues.reach(1, _LAYER_UM))
    if air is None or thickness < depth:
        excess = np.abs(level - quantile(between(level, last + 1, depth, columns), 0.3))
    else:  # Noise may fade with depth, so that what is darker than the air is not thereby tissue.
        excess = (level - air) * (1 if quantile(between(level, top, top + layer, columns), 0.3) > air else -1)
    # Without tails, a stroke is about half as far above the floor as the tissue around it.
    margin = min(0.4 * quantile(between(excess, last - layer, last, columns), 0.5), 2 * cues.noise)
    if not bed:
        margin = min(0.4 * quantile(between(excess, top, top + layer, columns), 0.5), 0.6 * cues.noise)
    if not margin > cues.noise / 2:
        return last
    streaks = windows.mean(cues.streaks, cues.reach(_LAYER_UM / 1.5, _PATCH_UM))
    evidence = np.maximum(excess / margin, streaks / (4 * limit)).clip(0, 2) - 1
    evidence[np.arange(depth)[:, None, None] < top] = 0
    stop = windows.best_run(evidence)[1]
    stop -= stop < depth  # The smoothing has spread the tissue by a block.
    shortfall = np.where(seen, last - np.clip(stop, top, last), 0)
    return np.asarray(last - windows.mean(windows.median(shortfall, cues.reach(0, _PATCH_UM)[1:]), (1, 1)))


class _Profile:
    """The cues of some (y, x) `columns`, for each depth below `top`."""

    def __init__(self, cues: Cues, top: Array, columns: Array) -> None:
        streaks, spots, levels = (
            windows.flattened(values, top, len(values))[:, columns]
            for values in (cues.streaks, cues.spots, cues.level)
        )
        self.counts = (~np.isnan(levels)).sum(1)
        self.streaks, self.spots = (
            np.nansum(values, 1) / np.maximum(self.counts, 1) for values in (streaks, spots)
        )
        self.static = np.sort(levels)[np.arange(len(levels)), self.counts // 4] / cues.noise
        """The darkest quarter, which is static tissue or noise, whatever the tails."""


def _steep_fall(profile: _Profile, layer: int) -> int | None:
    """The depth half-way down a steep fall of the static signal, below which nothing stands out."""
    static = profile.static[profile.counts > profile.counts[0] / 4]
    falls = static[layer : -2 * layer] - static[3 * layer :]
    if not falls.size or falls.max() < _STEEP_FALL:
        return None
    start = layer + int(falls.argmax())
    stop = start + 2 * layer
    spots, streaks = (values[stop : len(static)].mean() for values in (profile.spots, profile.streaks))
    if spots > _VISIBLE_SPOTS / 2 or streaks > 2 * _VISIBLE_STREAKS:
        return None
    return start + int(np.argmax(static[start:] < (static[start] + static[stop]) / 2))


def _visible_thickness(cues: Cues, bed: Bed, profile: _Profile, floor: float | None) -> tuple[int, float]:
    """How far below the surface capillaries are seen, or the scan's depth if throughout; and the streaks there."""
    depth, layer = len(cues.level), cues.blocks(_LAYER_UM)
    streaks, spots, static, counts = profile.streaks, profile.spots, profile.static, profile.counts
    limit = float(np.clip(_FADED * windows.mean(streaks, [layer]).max(), 1e-3, _VISIBLE_STREAKS))
    lit = static - quantile(static[counts > counts[0] / 4][-layer:], 0.5) > 0.5
    visible = np.maximum(streaks / limit, lit * spots / _VISIBLE_SPOTS)
    end = int(windows.best_run((visible - 1) * counts)[1])
    if counts[end + 1 :].sum() < 2 * counts[0] or end < layer:
        return depth, limit

    before, after, deeper = (
        quantile(static[start : start + layer], 0.5) for start in (end - layer, end + 1, end + 3 * layer)
    )
    at_floor = floor is not None and abs(after - floor / cues.noise) < 1
    if abs(after - before) < 1 and (not (bed.dense or at_floor) or counts[end:].sum() < layer * counts[0]):
        return depth, limit  # The vessels are absent by chance.
    if streaks[max(end - 2 * layer, 0) : end].max() > _ABRUPT * limit:
        # No blood flows below, if the static signal goes on. The tissue then ends with that signal.
        if floor is None:
            goes_on = np.full(len(static), abs(after - before) < 2 and after - deeper > 0.5)
        else:
            goes_on = np.abs(static - floor / cues.noise) > max(1.5, abs(before - floor / cues.noise) / 3)
        goes_on[2:-2] &= np.abs(static[4:] - static[:-4]) < _LEAST_STEP
        goes_on = np.append(goes_on | (counts < counts[0] / 4) & goes_on[counts >= counts[0] / 4][-1], False)
        further = end + int(goes_on[end:].argmin())
        end = further if further > end + layer else end
    return (depth if end == len(static) else end), limit
