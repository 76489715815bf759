"""The tissue's surface, under air and glass. Depths count blocks."""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.region import windows
from octa_rt.filters.region.cues import Bed, Cues
from octa_rt.filters.region.windows import average, between, quantile

_LASTING_UM = 30.0
"""Anything thinner is not the tissue."""
_LAYER_UM = 50.0
"""Levels are compared over this depth on either side of the surface. No vessel bulges further."""
_BLACK = 0.02
"""A lower level is nearly all zeros."""
_LEAST_STEP = 0.8
"""The smallest change of level at a surface, in standard deviations of a block."""
_HIGH_STEP = 8.0
"""A higher step is detected before its middle."""
_AIR_SKIRT = 0.6
"""The noise scale is about logarithmic, so beside a high step a block of air is only this far below the tissue."""
_SHARPNESS = 1.8
"""A surface's step is this many times the next, so that a focus or attenuation is none."""
_ROUGHNESS_UM = (4.0, 10.0)
"""How far a faint and a clear surface may stray from a smooth sheet. The tops of vessels stray further."""
_DOUBTFUL_ROUGHNESS_UM = 2.5
"""The same for thin air that is bright or covers little, and so may be the best-lit tissue or a gap in the vessels."""
_AIR_STREAKS = 0.1
"""What has stronger streaks is dark tissue."""
_LEAST_AIR = 0.08
"""The share of the columns that must have air above them."""
_GLASS_COVER = 0.7
"""The share of the columns that a cover glass spans."""
_BARE_UM = 55.0
"""The top of the cortex may show no vessel down to this depth."""
_SMOOTHING_UM = 55.0
"""Wider than a surface vessel."""


@dataclass(frozen=True)
class Surface:
    smooth: Array
    """(y, x) the depth of the surface."""
    top: Array
    """(y, x) the same, but over any vessel that bulges from it and under any glass that touches it."""
    air: float | None
    """The air's level, if it differs from the tissue's."""


def find_surface(cues: Cues, bed: Bed | None) -> Surface | None:
    """None if the scan starts in tissue."""
    level, layer = windows.mean(cues.level, (0, 1, 1)), cues.blocks(_LAYER_UM)
    if bed:
        top, columns = bed.start, bed.columns
    else:
        lasting = windows.opened(level, cues.reach(_LASTING_UM))
        midway = (quantile(lasting[:layer], 0.1) + quantile(lasting.max(0), 0.5)) / 2
        top, stop = windows.best_run(lasting - midway)
        columns = stop > top
    level[cues.glass] = np.nan
    tissue, end = quantile(between(level, top, top + layer, columns), 0.3), np.maximum(top - 2, 1)
    # Black may be the air itself, or padding above it.
    black = windows.slide(np.maximum, level < _BLACK, (1, 0, 0))
    lit = np.where(black, np.float32(np.nan), level)
    # The air's level is guessed from what lies above the vessels: the darkest, the nearest, or the brightest.
    above = between(lit, 0, end, columns)
    guesses = [(lit, quantile(above, 0.1))]
    for air in (
        (quantile(between(lit, top - 2 * layer, end, columns), 0.5), quantile(above, 0.8)) if bed else ()
    ):
        if all(abs(air - tried) > cues.noise / 2 for _, tried in guesses):
            guesses.append((lit, air))
    if black.any():
        guesses.append((level, 0.0))
    for levels, air in guesses:
        if surface := _at_step(levels, air, tissue, cues, bed):
            return surface
    if not (bed and bed.dense):
        return None
    air = quantile(between(level, top - 2 * layer, end, columns), 0.5)
    return _below_all_glass(_over_vessels(level, air, cues, bed), cues, bed)


def _below_all_glass(surface: Surface | None, cues: Cues, bed: Bed) -> Surface | None:
    """Crowded reflections leave no air to tell a step from, but the tissue cannot start above the last of them."""
    glass = cues.glass[: int(quantile(bed.start[bed.columns], 0.7)) + cues.blocks(_LAYER_UM)]
    covered = np.asarray(glass.any(0))
    if covered.mean() < _GLASS_COVER:
        return surface
    # Where two reflections cross, they are too thick to pass for glass. Such gaps are closed.
    underside = -windows.opened(
        (glass[::-1].argmax(0) - len(glass)) * covered, cues.reach(0, 2 * _SMOOTHING_UM)[1:]
    )
    smooth = np.maximum(_smooth_sheet(underside, underside > 0, cues), surface.smooth if surface else 0)
    return Surface(smooth, _under_glass(smooth, smooth, cues), None)


def _at_step(level: Array, air: float, tissue: float, cues: Cues, bed: Bed | None) -> Surface | None:
    """Where the level leaves that of the air, if it does so sharply and along a smooth sheet."""
    for _ in range(2):  # The first surface gives better levels for the second.
        if not abs(tissue - air) > cues.noise / 2:
            return None
        # Half-way up the step, but low enough for the dim corners of a field.
        margin = min(max(abs(tissue - air), cues.noise) / 2, 4 * cues.noise)
        departure = level - air if tissue > air else np.abs(level - air)
        top, found = _lasting_run((departure / margin - 1).clip(-1, 1), cues)
        known = found & bed.columns if bed else found
        if known.mean() < (0.1 if bed else 0.5):
            return None
        smooth = _smooth_sheet(top, known, cues)
        under_air = known & (smooth > 1.5)
        if under_air.sum() < _LEAST_AIR * known.sum():
            return None
        over = between(level, smooth - cues.blocks(_LAYER_UM), smooth - 1, under_air)
        air = quantile(over, 0.4)
        tissue = quantile(between(level, smooth + 0.5, smooth + cues.blocks(_LASTING_UM), under_air), 0.3)

    above, below, deeper = (
        quantile(between(cues.level, smooth + start, smooth + start + 2, under_air), 0.25) / cues.noise
        for start in (-3, 0.5, 4)
    )
    step, roughness_um = abs(below - above), quantile(np.abs(top - smooth)[under_air], 0.6) * cues.pitch_um[0]
    roughest_um = min(_ROUGHNESS_UM[0] + step, _ROUGHNESS_UM[1])
    if quantile(smooth[under_air], 0.5) < cues.blocks(_LASTING_UM) and (
        air > tissue or under_air.mean() < 0.25
    ):
        roughest_um = _DOUBTFUL_ROUGHNESS_UM
    if not (
        step > max(_LEAST_STEP * (1 if bed else 2), _SHARPNESS * abs(deeper - below))
        and roughness_um < roughest_um
        and (air < _BLACK or average(between(cues.level, smooth - 3, smooth - 1, under_air) < _BLACK) < 0.5)
        and average(between(cues.streaks, 0, smooth - 2, under_air)) < _AIR_STREAKS
        and air - quantile(over, 0.1) < max(cues.noise, abs(tissue - air) / 2.5)  # Air is even.
    ):
        return None
    if tissue - air > _HIGH_STEP * cues.noise:
        # The low margin has let in blocks that are partly air. Their levels tell how much of them is.
        first = [quantile(between(level, smooth + k - 0.5, smooth + k + 0.5, under_air), 0.3) for k in (0, 1)]
        smooth = smooth + np.nansum(((tissue - np.array(first)) / (tissue - air) / _AIR_SKIRT).clip(0, 1))
    local = windows.median(np.where(found, top, smooth), (1, 1))
    bulging = (local < smooth - 1.5) & (local > smooth - cues.blocks(_LAYER_UM))
    return Surface(smooth, _under_glass(np.where(bulging, local, smooth), smooth, cues), air)


def _over_vessels(level: Array, air: float, cues: Cues, bed: Bed) -> Surface | None:
    """Where air is as bright as static tissue: a sheet laid on the vessels, if glass or much noise lies above."""
    layer = cues.blocks(_LAYER_UM)
    departure = np.abs(level - air) / (_LEAST_STEP * cues.noise)
    top, found = _lasting_run((departure - 1).clip(-0.3, 1), cues)
    top = np.where(found, np.clip(top, bed.start - layer, bed.start + layer // 2), bed.start)
    top = windows.median(np.where(bed.columns, top, len(level)), (1, 1))
    top = windows.slide(np.minimum, top, cues.reach(0, _LASTING_UM)[1:]).clip(0)
    smooth = _smooth_sheet(top, bed.columns, cues)
    under_glass = between(cues.glass, 0, smooth + 1, bed.columns).sum() > bed.columns.sum() / 2
    above = average(between(cues.streaks, 0, smooth - 1, bed.columns))
    within = average(between(cues.streaks, bed.start, bed.stop, bed.columns))
    empty = above < 0.1 * within and average(between(departure, 0, smooth - 1, bed.columns) > 2) < 0.01
    if under_glass or (empty and quantile(smooth[bed.columns], 0.5) > cues.blocks(_BARE_UM)):
        return Surface(smooth, _under_glass(smooth, smooth, cues), None)
    return None


def _lasting_run(evidence: Array, cues: Cues) -> tuple[Array, Array]:
    """Where each column's tissue starts, and whether it has any. Glass outweighs the brightness around it."""
    evidence[np.isnan(evidence)] = -1
    evidence[cues.glass] = -3
    top, stop = windows.best_run(evidence)
    return top, stop - top >= cues.blocks(_LASTING_UM)


def _under_glass(top: Array, smooth: Array, cues: Cues) -> Array:
    glass = cues.glass[: max(int(smooth.max()) + 2, 1)]
    depths = np.arange(len(glass), dtype=np.float32)[:, None, None]
    return np.asarray(np.maximum(top, ((depths + 1) * (glass & (depths < smooth + 1))).max(0)))


def _smooth_sheet(depths: Array, known: Array, cues: Cues) -> Array:
    """A bowl through the `known` (y, x) depths that agree, with their smoothed departures from it."""
    y, x = (np.linspace(-1, 1, n)[i] for n, i in zip(depths.shape, np.indices(depths.shape), strict=True))
    terms = np.stack([np.ones(depths.shape), y, x, y * y, x * x, x * y], axis=-1)
    # Where the tissue reaches the top of the scan, its surface lies somewhere above.
    fitted = known & (depths > 0) if (depths[known] > 0).mean() > 0.3 else known
    misfit = depths - np.median(depths[fitted])
    for _ in range(4):
        trusted = fitted & (np.abs(misfit) <= 3 * np.median(np.abs(misfit[fitted])) + 1)
        bowl = terms @ np.linalg.lstsq(terms[trusted], depths[trusted], rcond=1e-2)[0]
        misfit = depths - bowl
    misfit = np.where(known & ((depths > 0) | (bowl > 0)), misfit, 0)
    return np.asarray(bowl + windows.mean(windows.median(misfit, cues.reach(0, _SMOOTHING_UM)[1:]), (1, 1)))
