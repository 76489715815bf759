"""The class of each segment of a cortex's vessels."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.tracing import components

CLASSES = ("capillary", "penetrating", "surface", "other")
VESSEL_TYPES = ("arteriole", "venule")
"""Columns of flags that only a review sets. They are independent of the class."""

CAPILLARY_UM = 10.0
"""The usual upper limit of a capillary's diameter. Few vessels are near it, so noise moves few across it."""
_SURFACE_LAYER_UM = 25.0
"""Pial vessels cross over one another, so a wall may lie about one such vessel under the shallowest."""
_MAIN_SHARE = 0.1
"""A connected part with less than this share of the largest one's length is a fragment."""

STEEP_DEG = 40.0
"""Penetrating vessels follow the surface's normal, and a window is seldom tilted by half as much as this."""
_WIDER_THAN_CAPILLARIES, _CAPILLARY_QUANTILE = 1.25, 0.3
"""Most of any cortex's length is capillary, so this quantile of the diameters is a capillary's."""
_PENETRATING_DEPTH_UM = 100.0
"""Capillaries turn before they have run this far in one direction."""


def vessel_classes(lines: Centrelines, segments: dict[str, Array], surface_depth_um: float | None) -> Array:
    """(segments,) the first that applies of penetrating, capillary and surface, or else other."""
    # A bridge has no diameter, but it has the radius of the vessel that it continues.
    diameter = np.where(
        np.isnan(own := segments["diameter_um"]), 2 * lines.mean(lines.values["radius_um"]), own
    )
    on_top = top_layer(segments, surface_depth_um, _SURFACE_LAYER_UM)
    rules = segments["penetrating"], diameter < CAPILLARY_UM, on_top & (diameter >= CAPILLARY_UM)
    return np.select(rules, ("penetrating", "capillary", "surface"), "other")


def top_layer(
    segments: dict[str, Array], surface_depth_um: float | None, thickness_um: float | None
) -> Array:
    """Which segments lie above `surface_depth_um`, or without it have their upper wall in the network's top layer.

    That layer ends `thickness_um` under the shallowest segment's axis, by default a twentieth of the network's
    depth, and no higher than that segment's lower wall.
    """
    depth = segments["depth_um"]
    if surface_depth_um is not None or not len(depth):
        return np.asarray(depth <= (surface_depth_um or 0))
    # Specks and the stumps of cut vessels are often shallower than any vessel, and must not set the top.
    ends = np.stack([segments["node_a"], segments["node_b"]], axis=1)
    component = components(int(ends.max()) + 1, ends)[0][ends[:, 0]]
    length = np.bincount(component, segments["length_um"])[component]
    main = length >= _MAIN_SHARE * length.max()
    radius = np.nan_to_num(segments["diameter_um"]) / 2
    top = np.argmin(np.where(main, depth, np.inf))
    thickness = max(radius[top], thickness_um or np.ptp(depth[main]) / 20)
    return np.asarray(depth - radius <= depth[top] + thickness + 1e-6)


def least_trunk_um(diameters: Array, lengths: Array) -> float:
    """The diameter from which a segment is clearly wider than the capillaries among these."""
    if not (known := np.isfinite(diameters)).any():
        return np.inf
    weights = lengths[known] + 1e-9
    capillary = np.quantile(diameters[known], _CAPILLARY_QUANTILE, weights=weights, method="inverted_cdf")
    return float(_WIDER_THAN_CAPILLARIES * capillary)


def find_penetrating(lines: Centrelines, segments: dict[str, Array]) -> Array:
    """Which segments belong to a run of steep, wide ones that dives 100 µm, or half the network's depth if less."""
    diameter = segments["diameter_um"]
    if np.isnan(diameter).all() or not np.ptp(lines.points[:, 0]):  # Nothing dives in a single slice.
        return np.zeros(len(diameter), bool)
    wide = diameter >= least_trunk_um(diameter, lines.lengths)
    # A piece no longer than it is wide has no direction to speak of, and must not break the run.
    steep = wide & ((segments["angle_deg"] <= STEEP_DEG) | (lines.lengths < diameter))
    run = components(int(lines.ends.max()) + 1, lines.ends[steep])[0][lines.ends[:, 0]]
    top, bottom = np.full(run.max() + 1, np.inf), np.full(run.max() + 1, -np.inf)
    z = lines.points[:, 0]
    np.minimum.at(top, run[steep], np.minimum.reduceat(z, lines.starts[:-1])[steep])
    np.maximum.at(bottom, run[steep], np.maximum.reduceat(z, lines.starts[:-1])[steep])
    return np.asarray(steep & ((bottom - top)[run] >= min(_PENETRATING_DEPTH_UM, np.ptp(z) / 2)))
