"""The foveal avascular zone (FAZ)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from octa_rt.core.arrays import Array

_SMALLEST_RADIUS_UM = 80.0
"""The spaces between healthy capillaries are narrower."""
_GAP_UM = 70.0
"""The zone does not leak through a gap in its ring of capillaries that is under twice this wide."""
_SPECK_UM2 = 6000.0
_OFF_CENTRE_UM = 800.0
"""Of several empty areas, the FAZ is a wide one within about this distance of the scan's centre."""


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
        outline = max(find_contours(ndimage.gaussian_filter(np.pad(zone, 4).astype(float), 1), 0.5), key=len)
        perimeter_um = np.linalg.norm(np.diff(outline * pixel_um, axis=0), axis=1).sum()
        centre_y, centre_x = (np.argwhere(zone).mean(0) * pixel_um).tolist()
        area_mm2 = float(zone.sum() * math.prod(pixel_um) / 1e6)
        return cls(zone, (centre_y, centre_x), area_mm2, float(perimeter_um / 1000))

    @property
    def acircularity(self) -> float:
        """The perimeter over that of a circle of the same area."""
        return self.perimeter_mm / math.sqrt(4 * math.pi * self.area_mm2)


def find_faz(vessels: Array, analysed: Array, pixel_um: Sequence[float]) -> Faz | None:
    """The FAZ in a (y, x) mask with capillaries. None if there is none, or if it reaches out of `analysed`."""
    from scipy import ndimage

    # A dim capillary is a row of dots, and counts. A speck on its own does not.
    pieces, _ = ndimage.label(ndimage.binary_dilation(vessels, np.ones((3, 3))))
    walls = (
        vessels & (np.bincount(pieces.ravel(), vessels.ravel()) * math.prod(pixel_um) >= _SPECK_UM2)[pieces]
    )
    unknown = np.pad(~analysed[1:-1, 1:-1], 1, constant_values=True)
    clearance = ndimage.distance_transform_edt(~(walls | unknown), pixel_um)
    y, x = ((np.arange(n) - (n - 1) / 2) * step for n, step in zip(vessels.shape, pixel_um, strict=True))
    nearness = np.exp(-np.add.outer(y * y, x * x) / (2 * _OFF_CENTRE_UM**2))
    scores = np.maximum(clearance - _SMALLEST_RADIUS_UM, 0) * nearness * (nearness > 0.1)
    if not scores.any():
        return None
    cores, _ = ndimage.label(clearance > _GAP_UM)
    reach = ndimage.distance_transform_edt(cores != cores.flat[scores.argmax()], pixel_um)
    if (unknown & (reach <= _GAP_UM + max(pixel_um))).any():
        return None
    rounded = (reach <= _GAP_UM + min(pixel_um) / 2) & ~walls
    zone = ndimage.binary_fill_holes(_with_corners(rounded, clearance) & (reach <= 2 * _GAP_UM))
    return Faz.of(zone, pixel_um)


def _with_corners(rounded: Array, clearance: Array) -> Array:
    """Closing the gaps also cuts off the corners. A corner narrows to its end, whereas behind a gap it widens again."""
    from skimage.morphology import local_maxima
    from skimage.segmentation import watershed

    seeds = np.where(rounded, 1, 2 * local_maxima(clearance))
    return np.asarray(watershed(-clearance, seeds, mask=rounded | (clearance > 0)) == 1)


def judged_faz(likelihood, analysed, pixel_um):
    return find_faz(likelihood > 0.5, analysed, pixel_um)
