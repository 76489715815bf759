"""The gaps that ConVess learns to close: in the signal of a scan, and in masks."""

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array
from octa_rt.simulate import draw_centrelines
from octa_rt.simulate.drawing import Drawing

_CAPILLARY_RADIUS_UM = 5.5
"""Only in a thinner vessel do the blood cells pass in single file, with gaps between them."""


def _cut_gaps(centrelines: Array, rng: Generator, per_voxel: float = 0.025) -> Array:
    """Boxes and slabs centred on centrelines: the (z, y, x) voxels to clear."""
    gaps = np.zeros(centrelines.shape, bool)
    places = np.argwhere(centrelines)
    for place in places[rng.random(len(places)) < per_voxel]:
        size = np.full(3, rng.integers(1, 7))
        if rng.random() < 0.5:
            size = np.where(np.arange(3) == rng.integers(3), size, rng.integers(6, 14))
        low = place - (size - rng.integers(2, size=3)) // 2
        gaps[*map(slice, low.clip(0), low + size)] = True
    return gaps


def with_plasma_gaps(drawing: Drawing, rng: Generator) -> Drawing:
    """Without short stretches of its capillaries, in which no red cell passed while the beam was there."""
    if not len(drawing.network.edges):
        return drawing
    lines = draw_centrelines(drawing.network, drawing.edge.shape, drawing.spacing_um)
    gaps = _cut_gaps(lines, rng, rng.uniform(0.005, 0.03))
    gaps[gaps] = drawing.edge_radii_um[drawing.edge[gaps]] < _CAPILLARY_RADIUS_UM
    return drawing.without(gaps)


def _grown(mask: Array) -> Array:
    """A dilation by a cube of 5 voxels."""
    mask = mask.copy()
    for axis in (0, 1, 2) * 2:
        view = np.moveaxis(mask, axis, 0)
        view[1:] |= view[:-1]
        view[:-1] |= view[1:]
    return mask


def between_vessels(mask: Array) -> Array:
    """The (z, y, x) spaces of up to 4 voxels that keep vessels apart."""
    return np.asarray(~_grown(~_grown(mask)) & ~mask)


def pose_gaps(crop: Array, rng: Generator) -> None:
    """Make a crop into a task for ConVess: its second channel becomes the target, and its last the weight."""
    scan, ideal, centrelines, enhanced, mask, weight = crop
    lumen, lines = ideal >= 0.5, centrelines > 0
    if rng.random() < 0.4:
        mask[:] = lumen
        enhanced[:] = ideal if rng.random() < 0.3 else enhanced
    if rng.random() < 0.6:
        gaps = _cut_gaps(lines & (mask > 0), rng)
        weight[gaps & lumen] *= 2
        mask[gaps] = 0
        if rng.random() < 0.3:
            enhanced[gaps] *= rng.uniform(0, 0.5)
    if rng.random() < 0.25:  # ConVess is also run alone, on scans that others have normalised.
        scan[:] = scan * rng.uniform(0.1, 1) + rng.uniform(0, 0.2)
    # Only the lumen around a missing centreline is wanted: widening a vessel would join it to its neighbours.
    wanted = lumen & _grown(lines & (mask == 0))
    between = between_vessels(mask > 0) & ~lumen
    weight *= (1 - mask) * (1 + 2 * (wanted & (ideal > 0.85)) + 8 * centrelines + 12 * between)
    ideal[:] = wanted
