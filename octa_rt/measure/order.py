"""Branching order, and the vessels that it counts from."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.jit import kernel
from octa_rt.core.settings import Settings
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.measure.classes import top_layer

_POINT_REACH_UM = 50.0
"""No tissue of the cortex is this far from a vessel, so such a point was given in the wrong unit."""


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
        first_order = top_layer(segments, settings.surface_depth_um, None)
    return _spread(np.flatnonzero(first_order), lines.ends.ravel(), *lines.incidence)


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
    """(segments,) the order of each, by a breadth-first search from the rows `first_order`.

    `vertices` (2 × segments,) is the node at each segment end, and `ends[first[n] : first[n + 1]]` are those at node n.
    """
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
