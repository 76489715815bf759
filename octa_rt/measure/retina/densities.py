"""Densities of the inner retina and of each plexus."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.job import Job
from octa_rt.graph.tracing import link_voxels
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.segment.retina.layers import PLEXUSES, Layers
from octa_rt.skeleton.thinning import thin

_STAIRCASE = 0.948
"""A line's length over that of its chain of pixels, averaged over all directions (Kulpa 1977)."""

Counts = dict[str, tuple[Array, Array]]
"""For each kind of density, the (y, x) amounts of vessel and of tissue in every A-line."""


def enface_counts(masks: Mapping[str, Array], analysed: Array) -> Counts:
    return {f"{_prefix(slab, 'vessel_')}density_2d": (mask, analysed) for slab, mask in masks.items()}


def volume_counts(mask: Array, layers: Layers) -> Counts:
    """`mask` is 0 outside the inner retina."""
    vessel = np.zeros((2, *mask.shape[1:]), np.int32)
    for z in range(len(mask))[layers.depth_range(len(mask))]:
        vessel[0] += mask[z]
        vessel[1] += mask[z] & (z >= layers.depths[1])
    superficial, deep = np.diff(layers.depths, axis=0)
    return {
        "vessel_density_3d": (vessel[0], superficial + deep),
        "superficial_density_3d": (vessel[0] - vessel[1], superficial),
        "deep_density_3d": (vessel[1], deep),
    }


def densities(counts: Counts, where: Array | None) -> dict[str, float]:
    """The share of vessel in the A-lines `where`. NaN where there is no tissue."""
    if where is None:
        return dict.fromkeys(counts, math.nan)
    return {
        name: _ratio(vessel[where].sum(), tissue[where].sum()) for name, (vessel, tissue) in counts.items()
    }


def length_densities(
    masks: Mapping[str, Array], analysed: Array, spacing_um: Spacing, job: Job
) -> dict[str, float]:
    """The mm of centre line in a mm² of each en-face mask."""

    def per_mm(mask: Array) -> float:
        pixels = thin(mask[None], spacing_um, job)
        steps = np.diff(pixels[link_voxels(pixels, (1, *mask.shape))], axis=1) * spacing_um
        length_um = _STAIRCASE * np.linalg.norm(steps, axis=2).sum()
        return 1000 * _ratio(length_um, analysed.sum() * math.prod(spacing_um[1:]))

    return {f"{_prefix(slab)}length_density_2d_per_mm": per_mm(mask) for slab, mask in masks.items()}


def with_plexuses(
    graph: VesselGraph, layers: Layers, spacing_um: Spacing
) -> tuple[VesselGraph, dict[str, float]]:
    """The graph with the `plexus` in which most of each segment lies, and each plexus's length density."""
    z, y, x = (positions(graph.points) / spacing_um).T
    y, x = (np.rint(at).astype(int).clip(0, n - 1) for at, n in zip((y, x), layers.found.shape, strict=True))
    deep_points = np.concatenate([[0], np.cumsum(z + 0.5 >= layers.depths[1, y, x])])
    deep = np.diff(deep_points[graph.starts]) / np.maximum(np.diff(graph.starts), 1)
    volumes_mm3 = np.diff(layers.depths, axis=0).sum((1, 2)) * math.prod(spacing_um) / 1e9
    measures = {
        f"{plexus}_length_density_mm_per_mm3": _ratio(
            float(graph.segments["length_um"] @ share) / 1000, volume
        )
        for plexus, share, volume in zip(PLEXUSES, (1 - deep, deep), volumes_mm3, strict=True)
    }
    plexus = np.array(PLEXUSES)[(deep > 0.5).astype(int)]
    return replace(graph, segments={**graph.segments, "plexus": plexus}), measures


def _prefix(slab: str, of_inner: str = "") -> str:
    return of_inner if slab == "inner" else f"{slab}_"


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan
