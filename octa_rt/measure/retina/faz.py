"""The foveal avascular zone (FAZ)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box
from octa_rt.core.jit import kernel

_SMALLEST_RADIUS_UM = 80.0
"""The spaces between healthy capillaries are narrower."""
_GAP_UM = 70.0
"""The zone does not leak through a gap in its ring of capillaries that is under twice this wide."""
_DOOR, _BAY_UM = 0.75, 140.0
"""A space belongs to the zone if the way into it has this share of its own width, and as far as this depth."""
_SPECK_UM2 = 6000.0
"""A smaller piece of the mask on its own is noise."""
_OFF_CENTRE_UM = 800.0
"""Of several empty areas, the FAZ is a wide one within about this distance of the scan's centre."""
_REACH_UM = 450.0
"""A zone is followed this far beyond 2.5 times the radius of the widest circle in it."""
_LINE_UM = 40.0
"""Half the width of the widest capillary that may lie within the zone."""
_BLINK_UM = 62.0
"""The zone runs on across a strip that was left out if that is narrower."""
_ROUNDER = 0.01
"""By so much must `_roundness` rise for a line to count as lying within the zone."""
_DOUBT_UM, _DOUBTS, _THRESHOLDS = 60.0, (0.3, 0.55), (0.5, 0.2)
"""Noise smears faint capillaries into a haze of low likelihood. Where 4p(1 − p), blurred by this sigma, rises from the
first doubt to the second, the threshold for a capillary falls from the first to the second."""
_OTHER_THRESHOLDS, _MOST_CHANGE = (0.6, 1.5), 0.35
"""If the areas at these multiples of the threshold, the first without its bays, differ by more than this share, faint
capillaries decide it."""


@dataclass(frozen=True)
class Faz:
    mask: Array
    centre_um: tuple[float, float]
    area_mm2: float
    perimeter_mm: float

    doubt: str | None = None
    """Why its size cannot be trusted, if so."""

    @classmethod
    def of(cls, zone: Array, pixel_um: Sequence[float]) -> Self:
        """Measure a (y, x) bool zone."""
        from scipy import ndimage
        from skimage.measure import find_contours

        # Smoothed by a pixel, so that the staircase does not lengthen the outline.
        smooth = ndimage.gaussian_filter(
            np.pad(zone[ndimage.find_objects(zone.view(np.uint8))[0]], 4).astype(float), 1
        )
        outline = max(find_contours(smooth, 0.5), key=len)
        perimeter_um = np.linalg.norm(np.diff(outline * pixel_um, axis=0), axis=1).sum()
        centre_y, centre_x = (np.argwhere(zone).mean(0) * pixel_um).tolist()
        area_mm2 = float(zone.sum() * math.prod(pixel_um) / 1e6)
        return cls(zone, (centre_y, centre_x), area_mm2, float(perimeter_um / 1000))

    @property
    def acircularity(self) -> float:
        """The perimeter over that of a circle of the same area."""
        return self.perimeter_mm / math.sqrt(4 * math.pi * self.area_mm2)


def find_faz(likelihood: Array, analysed: Array, pixel_um: Sequence[float]) -> Faz | None:
    """The FAZ in a (y, x) mask with capillaries, or in their likelihood from 0 to 1.

    None if there is none, or if it reaches out of what was `analysed`.
    """
    from scipy import ndimage

    line = [math.ceil(_BLINK_UM / step) for step in pixel_um]
    unknown = ~analysed if analysed.all() else ndimage.grey_opening(~analysed, line)
    unknown[[0, -1]] = unknown[:, [0, -1]] = True
    if (start := _start(_walls(likelihood > 0.5, pixel_um) | unknown, ~unknown, pixel_um)) is None:
        return None
    box, seed = start
    unknown, strength = unknown[box].copy(), likelihood[box] * np.float32(1)
    unknown[[0, -1]] = unknown[:, [0, -1]] = True
    doubt = ndimage.gaussian_filter(4 * strength * (1 - strength), np.divide(_DOUBT_UM, pixel_um))
    strength /= np.interp(doubt, _DOUBTS, _THRESHOLDS)
    if (zone := _zone(strength > 1, unknown, seed, pixel_um)) is None:
        return None
    whole = np.zeros(likelihood.shape, bool)
    whole[box] = zone
    faz = Faz.of(whole, pixel_um)
    if likelihood.dtype == bool:
        return faz
    least = _zone(strength > _OTHER_THRESHOLDS[0], unknown, seed, pixel_um, door=1)
    most = _zone(strength > _OTHER_THRESHOLDS[1], unknown, seed, pixel_um)
    if least is None or most is None or abs(most.sum() - least.sum()) > _MOST_CHANGE * zone.sum():
        return replace(faz, doubt="its outline depends on capillaries that hardly show")
    return faz


def _walls(vessels: Array, pixel_um: Sequence[float]) -> Array:
    """A dim capillary is a row of dots, and counts. A speck on its own does not."""
    from scipy import ndimage

    pieces, _ = ndimage.label(ndimage.maximum_filter(vessels, 3))
    areas = np.bincount(pieces[vessels], minlength=pieces.max() + 1) * math.prod(pixel_um)
    return np.asarray(vessels & (areas >= _SPECK_UM2)[pieces])


def _start(walls: Array, known: Array, pixel_um: Sequence[float]) -> tuple[Box, Array] | None:
    """A box around the widest empty circle near the middle of what is `known`, and that circle within the box."""
    from scipy import ndimage

    if not known.any():
        return None
    spans = (np.flatnonzero(known.any(axis=1 - axis))[[0, -1]] for axis in range(2))
    y, x = (
        (np.arange(n) - span.mean()) * step
        for n, span, step in zip(walls.shape, spans, pixel_um, strict=True)
    )
    nearness = np.outer(*(np.exp(-0.5 * np.square(along / _OFF_CENTRE_UM)) for along in (y, x)))
    clearance = ndimage.distance_transform_edt(~walls, pixel_um)
    scores = np.maximum(clearance - _SMALLEST_RADIUS_UM, 0) * nearness * (nearness > 0.1)
    if not scores.any():
        return None
    row, column = middle = np.unravel_index(scores.argmax(), scores.shape)
    reach = [round((2.5 * clearance[middle] + _REACH_UM) / step) for step in pixel_um]
    box = boxes.grown(tuple(slice(int(at), int(at) + 1) for at in middle), reach, walls.shape)
    return box, np.hypot(y[box[0], None] - y[row], x[box[1]] - x[column]) < clearance[middle]


def _zone(
    vessels: Array, unknown: Array, seed: Array, pixel_um: Sequence[float], door: float = _DOOR
) -> Array | None:
    """The empty area that is widest within `seed`. It runs on across a single line if that makes it rounder."""
    from scipy import ndimage

    def distance(mask: Array) -> Array:
        return np.asarray(ndimage.distance_transform_edt(~mask, pixel_um))

    def within(walls: Array, clearance: Array) -> Array | None:
        cores, _ = ndimage.label(clearance > _GAP_UM)
        if not (number := cores.flat[(clearance * seed).argmax()]):
            return None
        reach = distance(cores == number)
        if (unknown & (reach <= _GAP_UM + max(pixel_um))).any():
            return None
        rounded = (reach <= _GAP_UM + min(pixel_um) / 2) & ~walls
        zone = _with_corners(rounded, clearance, door) & (reach <= _GAP_UM + _BAY_UM)
        # A stump that ends in the zone is no part of its outline.
        return np.asarray(ndimage.binary_fill_holes(distance(distance(zone) > _LINE_UM) > _LINE_UM) | zone)

    walls = _walls(vessels, pixel_um)
    if (zone := within(walls, clearance := distance(walls | unknown))) is None:
        return None
    cores = clearance > _GAP_UM
    if not (others := cores & ~zone).any():
        return zone
    lines = walls & (distance(cores & zone) + distance(others) < 2 * (_GAP_UM + _LINE_UM))
    if not lines.any() or (joined := within(walls & ~lines, distance(walls & ~lines | unknown))) is None:
        return zone
    return joined if _roundness(joined, pixel_um) > _roundness(zone, pixel_um) + _ROUNDER else zone


def _roundness(zone: Array, pixel_um: Sequence[float]) -> float:
    """A disc's moment of inertia over that of the zone: 0.84 for half a disc, and nearly 1 for a ragged one."""
    return float(
        zone.sum() * math.prod(pixel_um) / (2 * np.pi * (np.argwhere(zone) * pixel_um).var(axis=0).sum())
    )


def _with_corners(rounded: Array, clearance: Array, door: float) -> Array:
    """Closing the gaps also cuts off corners and bays. Only behind a gap does the space widen again clearly."""
    from skimage.morphology import local_maxima
    from skimage.segmentation import watershed

    ceiling = np.pad(clearance, 1)
    _reconstruct(levels := door * ceiling, ceiling)
    seeds = np.where(rounded, 1, 2 * local_maxima(levels[1:-1, 1:-1]))
    return np.asarray(watershed(-clearance, seeds, mask=rounded | (clearance > 0)) == 1)


@kernel
def _reconstruct(levels: Array, ceiling: Array) -> None:
    """Spread `levels` to their 8 neighbours as far as they stay under `ceiling`. Both are (y, x), with a border of 0.

    This is Vincent's (1993) reconstruction by raster scans. scikit-image's sorts the pixels, which takes much longer.
    """
    level, most, width = levels.ravel(), ceiling.ravel(), levels.shape[1]
    first, last, changed = width + 1, level.size - width - 2, True
    while changed:
        changed = False
        for step in (1, -1):
            for i in range(first, last + 1) if step > 0 else range(last, first - 1, -1):
                row = i - step * width
                value = min(max(level[i - step], level[row - 1], level[row], level[row + 1]), most[i])
                if value > level[i]:
                    level[i], changed = value, True
