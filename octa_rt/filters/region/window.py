"""The columns that show no tissue: outside a window, and in deep shadows. Depths count blocks.

They have no streaks, but nor has a stroke. They differ from one in that their level is not the tissue's, or in
that they surround the vessels on all sides.
"""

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
_NOISE_SPOTS = 0.006
"""A greater share of blocks that stand out is no noise's. Capillaries without tails make spots, but few streaks."""
_STEP_TO_AIR, _STEP, _CLEAR_STEP = 0.6, 1.2, 4.5
"""In standard deviations of a block: the least step from tissue to the air's level, to any other level, and to a
level that is no stroke's even if it fades with depth or shows faint streaks."""
_LEAST_SHADOW = 0.08
"""Without the air's level to compare with, a smaller share of the field that is a little dark may be chance."""
_ROUND = 0.6
"""A window is round if this share of its rim lies on a circle, and this share of what is outside is blind."""
_RIM_SHARES = (0.04, 0.6)
"""The shares of the field that may lie outside a window whose rim is faint."""


def find_blind_columns(cues: Cues, bed: Bed | None, top: Array, air: float | None) -> Array:
    """A (y, x) mask. `top` is each column's first block of tissue, and `air` the air's level if it is known."""
    columns = _Columns(cues, bed, top, air)
    blind = columns.at_another_level(columns.quiet, -1)
    blind |= columns.at_another_level(columns.corners & ~blind, -1)
    if bed:  # A large vessel is bright too, but fills no corner at every depth.
        blind |= columns.at_another_level(columns.corners & ~blind, 1)
    if bed and bed.dense and not blind[columns.corners].all():
        blind |= columns.around_the_vessels(blind)
    return np.asarray(blind | _outside_circle(blind, cues.pitch_um[1:]))


class _Columns:
    """The scan from its surface down. Masks and maps are (y, x)."""

    def __init__(self, cues: Cues, bed: Bed | None, top: Array, air: float | None) -> None:
        self.bed, self.air, self.noise = bed, air, cues.noise
        thickness = max(int(quantile((bed.stop - top)[bed.columns], 0.5)), 1) if bed else len(cues.level)
        self.streaks = _column_means(windows.flattened(cues.streaks, top, thickness))
        self.spots = _column_means(windows.flattened(cues.spots, top, thickness))
        patches = windows.mean(self.streaks, (2, 2))
        self.clear = quantile(patches, 0.75)
        """The streaks where vessels are seen well."""
        self.quiet = patches < max(0.2 * self.clear, _NOISE_STREAKS)
        self.lines = windows.flattened(cues.level, top, min(thickness, cues.blocks(_COMPARED_UM)))
        self.smooth = windows.mean(self.lines, (0, 1, 1))
        upper = np.sort(self.smooth[: cues.blocks(_UPPER_UM)], 0)
        self.upper = upper[len(upper) // 3]
        """The static tissue's level near the surface."""
        self.tissue = quantile(self.upper[~self.quiet] if bed else self.upper, 0.5)
        self.corners = np.zeros(top.shape, bool)
        self.corners[np.ix_([0, 1, -2, -1], [0, 1, -2, -1])] = True

    def at_another_level(self, candidates: Array, sign: int) -> Array:
        """The columns like the darkest (`sign` -1) or brightest (1) of `candidates`, if those hold only noise."""
        apart = sign * (self.upper - self.tissue) / self.noise
        candidates = candidates & (apart > 0.5)
        core, whole = self._like(candidates & (apart > quantile(apart[candidates], 0.7) - 0.5))
        return whole & bool(
            shrunk(core, 1).any() and self._is_noise(core, whole, sign) and not self._is_spotted(whole)
        )

    def around_the_vessels(self, blind: Array) -> Array:
        """The rim of a field that has the tissue's level, but no vessel on any side."""
        core, whole = self._like(self.corners & self.quiet)
        rim = _outside_hull(windows.opened(~(core | self.quiet | blind), (1, 1))) & (whole | self.quiet)
        surrounds = rim[self.corners].all() and _RIM_SHARES[0] < rim.mean() < _RIM_SHARES[1]
        empty = average(self.streaks[shrunk(rim, 1)]) < 0.1 * self.clear
        return (windows.mean(rim, (1, 1)) > 0.3) & bool(surrounds and empty and not self._is_spotted(rim))

    def _is_spotted(self, columns: Array) -> bool:
        return average(self.spots[_inside(columns)]) > max(_NOISE_SPOTS, average(self.spots[~columns]) / 4)

    def _is_noise(self, core: Array, whole: Array, sign: int) -> bool:
        own, away = quantile(self.upper[core], 0.5), ~grown(core, 2)
        beside = quantile(self.upper[grown(core, 5) & away], 0.3 if sign < 0 else 0.5)
        if sign < 0:  # Beside a large vessel, ordinary tissue would look dark.
            # Without a bed, that vessel may be all that lies away from them, and the tissue is what lies beneath it.
            tissue = self.tissue if self.bed else quantile(self.smooth[:, away], 0.33)
            beside = min(beside, quantile(self.upper[away], 0.2), tissue)
        step = sign * (own - beside) / self.noise
        at_air = self.air is not None and abs(own - self.air) < 0.4 * abs(beside - self.air)
        if sign < 0 and self.air is not None and own > self.air and not at_air:
            return False  # Dim tissue.
        # The core was picked for being even, so capillaries show only once the gaps in it are filled.
        streaks = max(average(self.streaks[_inside(core)]), average(self.streaks[_inside(whole)]))
        corners = average(core[self.corners])
        if sign < 0 and step > _CLEAR_STEP:
            return streaks < max(_NOISE_STREAKS, 0.25 * self.clear) and (
                at_air or bool(self.bed) or corners > 0.2
            )
        if at_air:
            return step > _STEP_TO_AIR and streaks < _NOISE_STREAKS
        # A faint step may also be that between bright B-scans and the tissue among them.
        holds_vessels = self.bed and average(self.streaks[core]) > average(self.streaks[~whole]) / 2
        if streaks > _NOISE_STREAKS or holds_vessels:
            return False
        fades = own - quantile(self.smooth[-3:, core], 0.33) > self.noise
        stands_out = corners > 0.7 or bool(self.bed and self.bed.dense and core.mean() > _LEAST_SHADOW)
        return step > _STEP and stands_out and not fades and average(whole) < _RIM_SHARES[1]

    def _like(self, seeds: Array) -> tuple[Array, Array]:
        """The columns whose levels follow those of `seeds` at every depth, without and with their blurred edge."""
        if seeds.sum() < 6:
            return np.zeros_like(seeds), np.zeros_like(seeds)
        profile = np.array([quantile(plane[seeds], 0.5) for plane in self.smooth], np.float32)[:, None, None]
        distance = _column_means(np.abs(self.smooth - profile))
        by_chance = 1.6 * min(quantile(distance[seeds], 0.4), 0.7 * self.noise) + 0.1 * self.noise
        tolerance = max(by_chance, 0.2 * (self.tissue - quantile(self.upper[seeds], 0.5)))
        core = whole = windows.mean(distance < tolerance, (1, 1)) > 0.5

        distance = _column_means(np.abs(self.lines - profile))
        own, beside = quantile(distance[core], 0.5), quantile(distance[grown(core, 5) & ~grown(core, 3)], 0.3)
        # The noise scale is about logarithmic, so half-way up a high step is still outside.
        edge = own + (beside - own) * np.clip(0.3 + 0.04 * (beside - own) / self.noise, 0.35, 0.8)
        for _ in range(3):
            whole = whole | (windows.mean(whole, (1, 1)) > 0.2) & (distance < edge)
        return core, whole


def _inside(mask: Array) -> Array:
    """A (y, x) mask without its rim, which is itself a streak."""
    return shrunk(mask, 2) if shrunk(mask, 2).any() else shrunk(mask, 1)


def _column_means(values: Array) -> Array:
    return np.asarray(np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1))


def _outside_circle(blind: Array, pitch_um: Array) -> Array:
    """What lies outside a circle that most of the rim follows. It closes gaps, as where a bright B-scan crosses."""
    places = np.moveaxis(np.indices(blind.shape), 0, -1) * (pitch_um / pitch_um.max())
    rim = places[grown(blind, 1) & ~blind]
    if len(rim) < len(blind) / 2:
        return np.zeros_like(blind)
    misfit = np.zeros(len(rim))
    for _ in range(5):
        near = rim[np.abs(misfit) <= max(2 * np.median(np.abs(misfit)), 1)]
        centre = np.linalg.lstsq(np.column_stack([2 * near, np.ones(len(near))]), (near**2).sum(1))[0][:2]
        radius = np.median(np.linalg.norm(near - centre, axis=1))
        misfit = np.linalg.norm(rim - centre, axis=1) - radius
    outside = np.linalg.norm(places - centre, axis=-1) > radius + 0.5
    fits = np.mean(np.abs(misfit) < 1.5) > _ROUND and outside.any() and blind[outside].mean() > _ROUND
    return np.asarray(outside & fits)


def _outside_hull(mask: Array) -> Array:
    """What lies outside the convex hull of a (y, x) mask."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    along = np.moveaxis(np.indices(mask.shape), 0, -1) @ np.stack([np.sin(angles), np.cos(angles)])
    return np.asarray((along > along[mask].max(0, initial=-np.inf) + 1e-6).any(-1))
