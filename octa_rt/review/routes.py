"""Where a new centreline runs, and which segments it meets. The journal records the answer, not the question."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.review.bright_path import bright_path
from octa_rt.review.network import EditableGraph, Segment, as_lines
from octa_rt.review.volumes import Volumes

_WIDEST_RADIUS_UM = 50.0
"""How far from a new line to look for a vessel that it may lie in."""


@dataclass(frozen=True)
class Route:
    points: Array

    attached: tuple[int | None, int | None]
    """The segments on which its first and last point lie. None is a free end."""


def join_route(network: EditableGraph, volumes: Volumes, a: int, b: int, image: Array) -> Route:
    """From a free end to the other's free end, or to its side if that is much nearer, or else side to side."""
    first, second = network[a], network[b]
    free_a, free_b = network.free_ends(first), network.free_ends(second)
    pairs = [(first.points[i], second.points[j]) for i in free_a for j in free_b if (a, i) != (b, j)]
    if a == b:  # Only a ring with a gap.
        pairs = [pair for pair in pairs if math.dist(*pair) < first.facts["length_um"] / 2]
    if not set(first.ends) & set(second.ends):
        to_sides = [(first.points[i], _landing(second, first.points[i], volumes)) for i in free_a]
        to_sides += [(_landing(first, second.points[j], volumes), second.points[j]) for j in free_b]
        distances, rows = kd_tree(second.points).query(first.points)
        start, stop = first.points[np.argmin(distances)], second.points[rows[np.argmin(distances)]]
        nearest = (_landing(first, start, volumes), _landing(second, stop, volumes))
        # An end is worth a detour, but not one across the volume.
        limit = 1.4 * distances.min() + 6 * volumes.lumen.pitch
        pairs = next(
            near
            for kind in (pairs, to_sides, [nearest])
            if (near := [pair for pair in kind if pair is nearest or math.dist(*pair) <= limit])
        )
    if not pairs:
        raise InputError(
            f"Segments {a} and {b} meet already. To connect them in a second place, draw the connection."
            if a != b
            else f"Segment {a} cannot be joined to itself, since it is not a ring with a gap."
        )
    start, stop = min(pairs, key=lambda pair: math.dist(*pair))
    way = bright_path(image, volumes.lumen.spacing, start, stop)
    # Round by the vessels that are there already is brighter, but not what was meant.
    if norms(np.diff(way, axis=0)).sum() > 2 * math.dist(start, stop):
        way = np.array([start, stop])
    way = _smooth(way, volumes)
    if a != b:
        way = _from_where_it_leaves(first, _from_where_it_leaves(second, way[::-1], volumes)[::-1], volumes)
    return Route(way, (a, b))


def _from_where_it_leaves(segment: Segment, way: Array, volumes: Volumes) -> Array:
    """A way that begins by running back along `segment` would make a hairpin, and so begins farther on."""
    distances, rows = kd_tree(segment.points).query(way)
    reach = _reach(segment.values["radius_um"][rows], volumes)
    last = int(np.argmin(np.append(distances <= reach, False))) - 1
    start = _landing(segment, way[last], volumes)
    if last > len(way) - 2 or math.dist(start, way[0]) <= 2 * reach[0]:
        return way
    return _smooth(np.concatenate([[start], way[last + 1 :]]), volumes)


def drawn_route(network: EditableGraph, volumes: Volumes, places: Array, image: Array | None) -> Route:
    """Through `places`, along what is bright in `image` or else straight. An end on a segment is attached to it.

    Where the way begins or ends by following the graph, that stretch is left out.
    """
    spacing, pitch = volumes.lumen.spacing, volumes.lumen.pitch
    if image is not None:
        legs = [bright_path(image, spacing, *pair)[1:] for pair in itertools.pairwise(places)]
        places = np.concatenate([places[:1], *legs])
    way = _smooth(places, volumes)
    if norms(np.diff(way, axis=0)).sum() < pitch:
        raise InputError(
            "The points are less than a voxel apart. Give them as (z, y, x) in µm along the vessel."
        )
    under = _segments_under(way, network, volumes)
    first, last = _followed(under, network) - 1, len(way) - _followed(under[::-1], network)
    if first >= last:
        raise InputError("The graph has this vessel already. To close a short gap in it, use join.")
    way = way[max(first, 0) : last + 1]
    attached = (under[first] if first >= 0 else None, under[last] if last < len(under) else None)
    for row, key in zip((0, -1), attached, strict=True):
        if key is not None:
            way[row] = _landing(network[key], way[row], volumes)
    return Route(_smooth(way, volumes), attached)


def _smooth(way: Array, volumes: Volumes) -> Array:
    lumen = volumes.lumen
    line = Centrelines(way, np.array([0, len(way)]), np.array([[0, 1]])).resampled(lumen.pitch)
    return line.smoothed(np.array([1.5 * lumen.pitch])).resampled(lumen.pitch).points


def _reach(radius_um: Array, volumes: Volumes) -> Array:
    """How near to a centreline counts as on it."""
    return np.asarray(np.nan_to_num(radius_um) + volumes.lumen.spacing.max())


def _landing(segment: Segment, place: Array, volumes: Volumes) -> Array:
    """The segment's point nearest to `place`, or the node beside it, so that no stub is left between them."""
    row = np.argmin(norms(segment.points - place))
    tips = segment.points[[0, -1]]
    gaps = norms(tips - segment.points[row])
    near_tip = gaps.min() <= _reach(segment.values["mask_radius_um"][row], volumes)
    return np.asarray(tips[np.argmin(gaps)] if near_tip else segment.points[row])


def _segments_under(way: Array, network: EditableGraph, volumes: Volumes) -> list[int | None]:
    """For each point, the segment in whose vessel it lies."""
    keys = network.within(way.min(axis=0) - _WIDEST_RADIUS_UM, way.max(axis=0) + _WIDEST_RADIUS_UM)
    if not keys:
        return [None] * len(way)
    lines = as_lines([network[key] for key in keys])
    distances, rows = kd_tree(lines.points, balanced_tree=False, compact_nodes=False).query(way)
    inside = distances <= _reach(lines.values["mask_radius_um"][rows], volumes)
    return [
        keys[line] if is_inside else None for line, is_inside in zip(lines.line[rows], inside, strict=True)
    ]


def _followed(under: Iterable[int | None], network: EditableGraph) -> int:
    """How many of the first points run along segments that are connected."""
    count, nodes = 0, None
    for key in under:
        if key is None or (nodes is not None and not nodes & set(network[key].ends)):
            break
        count, nodes = count + 1, set(network[key].ends)
    return count
