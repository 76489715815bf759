"""The columns that show no tissue: outside a window, and in deep shadows. Depths count blocks.

They have no streaks, but nor has a stroke. They differ from one in that their level is not the tissue's, or in
that they surround the vessels on all sides.
"""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.region import windows
from octa_rt.filters.region.cues import Bed, Cues
from octa_rt.filters.region.windows import average, grown, quantile, shrunk

_UPPER_UM = 45.0
"""So near the surface there are few tails, and a stroke is as bright as the tissue around it."""
_COMPARED_UM = 120.0
"""Columns are compared down to this depth, where the signal is strong."""
_NOISE_STREAKS = 0.025
"""The most that the streaks of noise average over a patch of columns."""
_STEP_TO_AIR, _STEP, _CLEAR_STEP = 0.6, 1.2, 4.5
"""In standard deviations of a block: the least step from tissue to the air's level, to any other level, and to a
level that is no stroke's even if it fades with depth or shows faint streaks."""
_LEAST_SHADOW = 0.08
"""Without the air's level to compare with, a smaller share of the field that is a little dark may be chance."""
_RIM_SHARES = (0.08, 0.7)
"""The shares of the field that may lie outside a window that only the vessels show."""


@dataclass(frozen=True)
class _Columns:
    lines: Array
    """(depth, y, x) levels from the surface down."""
    smooth: Array
    """The same, averaged with the neighbours."""
    upper: Array
    """(y, x) the static tissue's level near the surface."""
    tissue: float
    noise: float

    def like(self, seeds: Array) -> tuple[Array, Array]:
        """The columns whose levels follow those of `seeds` at every depth, without and with their blurred edge."""
        if seeds.sum() < 6:
            return np.zeros_like(seeds), np.zeros_like(seeds)
        profile = np.array([quantile(plane[seeds], 0.5) for plane in self.smooth], np.float32)[:, None, None]
        distance = _column_means(np.abs(self.smooth - profile))
        by_chance = 1.6 * min(quantile(distance[seeds], 0.4), self.noise / 2) + 0.1 * self.noise
        tolerance = max(by_chance, 0.2 * (self.tissue - quantile(self.upper[seeds], 0.5)))
        core = whole = windows.mean(distance < tolerance, (1, 1)) > 0.5

        distance = _column_means(np.abs(self.lines - profile))
        own, beside = quantile(distance[core], 0.5), quantile(distance[grown(core, 5) & ~grown(core, 3)], 0.3)
        for _ in range(3):
            whole = whole | (windows.mean(whole, (1, 1)) > 0.2) & (distance < own + 0.6 * (beside - own))
        return core, whole


def find_blind_columns(cues: Cues, bed: Bed | None, top: Array, air: float | None) -> Array:
    """A (y, x) mask. `top` is each column's first block of tissue, and `air` the air's level if it is known."""
    thickness = max(int(quantile((bed.stop - top)[bed.columns], 0.5)), 1) if bed else len(cues.level)
    streaks = _column_means(windows.flattened(cues.streaks, top, thickness))
    clear = quantile(windows.mean(streaks, (2, 2)), 0.75)
    quiet = windows.mean(streaks, (2, 2)) < max(0.2 * clear, _NOISE_STREAKS)
    lines = windows.flattened(cues.level, top, min(thickness, cues.blocks(_COMPARED_UM)))
    smooth = windows.mean(lines, (0, 1, 1))
    upper = np.sort(smooth[: cues.blocks(_UPPER_UM)], 0)
    upper = upper[len(upper) // 3]
    columns = _Columns(lines, smooth, upper, quantile(upper[~quiet] if bed else upper, 0.5), cues.noise)
    blind, corners = np.zeros(quiet.shape, bool), np.zeros(quiet.shape, bool)
    corners[np.ix_([0, 1, -2, -1], [0, 1, -2, -1])] = True

    # Darker than the tissue, or brighter. A large vessel is bright too, but fills no corner down to any depth.
    for sign, candidates in ((-1, quiet), (1, quiet & corners & bool(bed))):
        apart = sign * (upper - columns.tissue) / cues.noise
        candidates = candidates & (apart > 0.5)
        core, whole = columns.like(candidates & (apart > quantile(apart[candidates], 0.7) - 0.5))
        if not (inner := shrunk(core, 1)).any():
            continue
        own, beside = (
            quantile(upper[core], 0.5),
            quantile(upper[grown(core, 5) & ~grown(core, 2)], 0.4 + 0.1 * sign),
        )
        if sign < 0:  # Beside a large vessel, ordinary tissue would look dark.
            beside = min(beside, quantile(upper[~grown(core, 2)], 0.2))
        step = sign * (own - beside) / cues.noise
        plain = sign < 0 and step > _CLEAR_STEP
        at_air = air is not None and abs(own - air) < 0.4 * abs(beside - air)
        lit = air is not None and sign < 0 and own > air and not at_air
        fades = own - quantile(smooth[-3:, core], 0.33) > cues.noise
        streaked = average(streaks[inner]) > max(_NOISE_STREAKS, 0.25 * clear * plain)
        stands_out = bool(bed and bed.dense) and (plain or core.mean() > _LEAST_SHADOW)
        credible = at_air or stands_out or core[corners].mean() > 0.7
        if (
            credible
            and step > (_STEP_TO_AIR if at_air else _STEP)
            and not (lit or streaked or (fades and not plain))
        ):
            blind |= whole

    if bed and bed.dense:
        core, whole = columns.like(corners & quiet)
        rim = _outside_hull(windows.opened(~(core | quiet | blind), (1, 1))) & (whole | quiet)
        if (
            rim[corners].all()
            and _RIM_SHARES[0] < rim.mean() < _RIM_SHARES[1]
            and average(streaks[shrunk(rim, 1)]) < 0.1 * clear
        ):
            blind |= windows.mean(rim, (1, 1)) > 0.3
    return blind


def _column_means(values: Array) -> Array:
    return np.asarray(np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1))


def _outside_hull(mask: Array) -> Array:
    """What lies outside the convex hull of a (y, x) mask."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    along = np.moveaxis(np.indices(mask.shape), 0, -1) @ np.stack([np.sin(angles), np.cos(angles)])
    return np.asarray((along > along[mask].max(0, initial=-np.inf) + 1e-6).any(-1))
