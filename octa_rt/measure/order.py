"""Branching order, and the vessels that it counts from."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.jit import kernel
from octa_rt.core.settings import Settings
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.graph.tracing import components, incidence

_STEEP_DEG = 40.0
_WIDER_THAN_CAPILLARIES = 1.25
_PENETRATING_DEPTH_UM = 100.0
_POINT_REACH_UM = 50.0


def branch_order(
    lines: Centrelines, segments: dict[str, Array], settings: Settings, origin_um: Array
) -> Array:
    """1 for the first-order segments that `settings` names, 2 for those they touch, and so on. NaN if unreached."""
    if not len(lines):
        return np.empty(0)
    if settings.order_points_um:
        first_order = _nearest_segments(lines, np.array(settings.order_points_um), origin_um)
    elif settings.order_from == "penetrating":
        first_order = segments["penetrating"]
    else:
        first_order = _surface_vessels(segments, settings.surface_depth_um)
    return _spread(np.flatnonzero(first_order), lines.ends.ravel(), *incidence(lines.ends))


def _surface_vessels(segments: dict[str, Array], surface_depth_um: float | None) -> Array:
    depth = segments["depth_um"]
    if surface_depth_um is not None:
        return np.asarray(depth <= surface_depth_um)
    # Specks and the stumps of cut vessels are often shallower than any vessel, and would leave the rest unreached.
    ends = np.stack([segments["node_a"], segments["node_b"]], axis=1)
    component = components(int(ends.max()) + 1, ends)[0][ends[:, 0]]
    length = np.bincount(component, segments["length_um"])[component]
    main = length >= 0.1 * length.max()
    radius = np.nan_to_num(segments["diameter_um"]) / 2
    top = np.argmin(np.where(main, depth, np.inf))
    return np.asarray(depth - radius <= depth[top] + max(radius[top], 0.05 * np.ptp(depth[main])) + 1e-6)


def find_penetrating(lines: Centrelines, segments: dict[str, Array]) -> Array:
    """Which segments belong to a run of steep, wide ones that dives 100 µm, or half the network's depth if less."""
    diameter, known = segments["diameter_um"], np.isfinite(segments["diameter_um"])
    if not known.any() or not np.ptp(lines.points[:, 0]):  # Nothing dives in a single slice.
        return np.zeros_like(known)
    capillary = np.quantile(diameter[known], 0.3, weights=lines.lengths[known] + 1e-9, method="inverted_cdf")
    wide = diameter >= _WIDER_THAN_CAPILLARIES * capillary
    # A piece no longer than it is wide has no direction to speak of, and must not break the run.
    steep = wide & ((segments["angle_deg"] <= _STEEP_DEG) | (lines.lengths < diameter))
    run = components(int(lines.ends.max()) + 1, lines.ends[steep])[0][lines.ends[:, 0]]
    top, bottom = np.full(run.max() + 1, np.inf), np.full(run.max() + 1, -np.inf)
    z = lines.points[:, 0]
    np.minimum.at(top, run[steep], np.minimum.reduceat(z, lines.starts[:-1])[steep])
    np.maximum.at(bottom, run[steep], np.maximum.reduceat(z, lines.starts[:-1])[steep])
    return np.asarray(steep & ((bottom - top)[run] >= min(_PENETRATING_DEPTH_UM, np.ptp(z) / 2)))


def _nearest_segments(lines: Centrelines, points_um: Array, origin_um: Array) -> Array:
    chosen = np.zeros(len(lines), bool)
    for point in points_um:
        distance = norms(lines.points + origin_um - point)
        nearest = np.argmin(distance)
        if distance[nearest] - np.nan_to_num(lines.values["radius_um"][nearest]) > _POINT_REACH_UM:
            raise InputError(
                f"The point {tuple(point.tolist())} that the branching order should count from is "
                f"{distance[nearest]:.0f} µm from the nearest vessel. Give it as Z Y X in µm, not in voxels."
            )
        chosen[lines.line[nearest]] = True
    return chosen


@kernel
def _spread(first_order: Array, vertices: Array, ends: Array, first: Array) -> Array:
    order, queue = np.full(len(vertices) // 2, np.nan), np.empty(len(vertices) // 2, np.int64)
    done, found = 0, len(first_order)
    for place, segment in enumerate(first_order):
        queue[place], order[segment] = segment, 1
    while done < found:
        segment = queue[done]
        done += 1
        for node in vertices[2 * segment : 2 * segment + 2]:
            for end in ends[first[node] : first[node + 1]]:
                if np.isnan(order[end // 2]):
                    queue[found], order[end // 2] = end // 2, order[segment] + 1
                    found += 1
    return order
