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

_VISIBLE_STREAKS = 0.05
"""At this mean, the bundled networks still find about nine tenths of the capillaries."""
_FADED = 0.3
"""In a scan that is faint throughout, the signal dies at this share of its best streaks."""
_VISIBLE_SPOTS = 0.005
"""The share of blocks that stand out where capillaries without tails are seen as well."""
_ABRUPT = 4.5
"""Attenuation does not weaken the streaks so many times within two layers."""
_LAYER_UM = 30.0
"""Profiles are smoothed, and levels compared, over this depth."""
_PATCH_UM = 45.0
"""The bottom follows nothing narrower."""


def find_bottom(cues: Cues, bed: Bed | None, top: Array, seen: Array, air: float | None) -> Array:
    """(y, x) one past each column's last block. `seen` marks the columns with tissue, which starts at `top`."""
    depth, layer = len(cues.level), cues.blocks(_LAYER_UM)
    if not bed or not (columns := windows.shrunk(seen, 2) & bed.columns).any():
        underside = find_surface(cues.upside_down(), None)
        return np.asarray(depth - underside.smooth if underside else np.full(top.shape, depth))

    thickness, limit = _visible_thickness(cues, bed, top, columns, air)
    last: Array = np.minimum(top + thickness, depth)
    level = windows.mean(cues.level, cues.reach(1, _LAYER_UM))
    floor = quantile(between(level, last + 1, depth, columns), 0.3) if thickness < depth else air
    if floor is None:
        return last
    excess = np.abs(level - floor)
    # Without tails, a stroke is about half as far above the floor as the tissue around it.
    margin = min(0.4 * quantile(between(excess, last - layer, last, columns), 0.5), 2 * cues.noise)
    if not margin > cues.noise / 4:
        return last
    streaks = windows.mean(cues.streaks, cues.reach(_LAYER_UM / 1.5, _PATCH_UM))
    evidence = np.maximum(excess / margin, streaks / (4 * limit)).clip(max=2) - 1
    evidence[np.arange(depth)[:, None, None] < top] = 0
    shortfall = np.where(seen, last - np.clip(windows.best_run(evidence)[1], top, last), 0)
    return np.asarray(last - windows.mean(windows.median(shortfall, cues.reach(0, _PATCH_UM)[1:]), (1, 1)))


def _visible_thickness(
    cues: Cues, bed: Bed, top: Array, columns: Array, air: float | None
) -> tuple[int, float]:
    """How far below the surface capillaries are seen, or the scan's depth if throughout; and the streaks there."""
    depth, layer = len(cues.level), cues.blocks(_LAYER_UM)
    streaks, spots, levels = (
        windows.flattened(values, top, depth)[:, columns] for values in (cues.streaks, cues.spots, cues.level)
    )
    counts = (~np.isnan(levels)).sum(1)
    streaks, spots = (np.nansum(values, 1) / np.maximum(counts, 1) for values in (streaks, spots))
    # The darkest quarter is static tissue or noise, whatever the tails.
    static = np.sort(levels)[np.arange(len(levels)), counts // 4] / cues.noise
    limit = min(_VISIBLE_STREAKS, _FADED * float(windows.mean(streaks, [layer]).max()))
    lit = static - quantile(static[counts > counts[0] / 4][-layer:], 0.5) > 0.5
    visible = np.maximum(streaks / max(limit, 1e-6), lit * spots / _VISIBLE_SPOTS)
    end = int(windows.best_run((visible - 1) * counts)[1])
    if counts[end + 1 :].sum() < 2 * counts[0] or end < layer:
        return depth, limit

    before, after, deeper = (
        quantile(static[start : start + layer], 0.5) for start in (end - layer, end + 1, end + 3 * layer)
    )
    # The vessels may also end because no blood flows below, or by chance. The static signal then goes on.
    if air is None:
        is_tissue = abs(after - before) < 2 and after - deeper > 0.5
    else:
        is_tissue = after - air / cues.noise > max(1.5, (before - air / cues.noise) / 2)
    abrupt = streaks[max(end - 2 * layer, 0) : end].max() > _ABRUPT * limit
    by_chance = abs(after - before) < 1 and (not bed.dense or counts[end:].sum() < layer * counts[0])
    return depth if (abrupt and is_tissue) or by_chance else end, limit
