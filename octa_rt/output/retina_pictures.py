"""A retina's pictures, as (row, column, 3) bytes."""

from collections.abc import Mapping, Sequence

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.measure.retina.sectors import RADII_UM, polar
from octa_rt.segment.retina.layers import PLEXUSES

COLOURS = {"superficial": (186, 85, 235), "deep": (60, 200, 90)}
LAYER_COLOURS = {"ILM": (80, 200, 255), "IPL": (255, 215, 0), "OPL": (255, 120, 60)}
_FAZ, _GRID, _LEFT_OUT = (255, 215, 0), (80, 200, 255), (150, 30, 30)


def grey(image: Array) -> Array:
    """An image between 0 and 1 as bytes."""
    return (image * 255).astype(np.uint8)


def in_colours(masks: Mapping[str, Array]) -> Array:
    """The plexuses' masks, the superficial one over the deep one."""
    picture = np.zeros((*next(iter(masks.values())).shape, 3), np.uint8)
    for plexus in reversed(PLEXUSES):
        if plexus in masks:
            picture[masks[plexus]] = COLOURS[plexus]
    return picture


def arteries_and_veins(labels: Array) -> Array:
    """Red and blue, and so magenta where they overlap."""
    return grey(np.dstack([labels[0], np.zeros_like(labels[0]), labels[1]]))


def b_scan(scan: Array, depths: Array, mask: Array | None = None) -> Array:
    """A (z, x) B-scan of bytes with its (3, x) layers as lines, and the vessels in their plexus's colour."""
    picture, z = np.dstack([scan] * 3), np.arange(len(scan))[:, None]
    if mask is not None:
        picture //= 2
        picture[mask] = in_colours(dict(zip(PLEXUSES, (z < depths[1], z >= depths[1]), strict=True)))[mask]
    found = depths[2] > depths[0]
    for depth, colour in zip(depths, LAYER_COLOURS.values(), strict=True):
        picture[((z == depth) | (z == depth - 1)) & found] = colour
    picture[-4:, ~found] = _LEFT_OUT
    return picture


def fovea_map(
    image: Array, analysed: Array, faz: Array | None, pixel_um: Sequence[float], centre_um: Sequence[float]
) -> Array:
    """An en-face image between 0 and 1 with the FAZ's outline, the ETDRS grid and the A-lines left out."""
    picture = np.dstack([grey(image)] * 3)
    picture[~analysed] = _LEFT_OUT
    distance, quadrant = polar(image.shape, pixel_um, centre_um)
    ring = np.searchsorted(RADII_UM, distance)
    picture[_borders(4 * ring + quadrant * np.isin(ring, (1, 2)))] = _GRID
    if faz is not None:
        picture[_borders(faz)] = _FAZ
    return picture


def _borders(regions: Array) -> Array:
    padded = np.pad(regions, ((0, 1), (0, 1)), mode="edge")
    return np.asarray((regions != padded[1:, :-1]) | (regions != padded[:-1, 1:]))
