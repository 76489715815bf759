"""Tiny loops: round a pinhole in one vessel, or through a handle on its wall."""

import heapq
import math

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, kernel
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.tracing import incidence

_LINES_PER_PIECE = 2048
_MOST_NODES = 300  # For one search, which keeps the time in proportion on a mask like a sponge.
_LONGEST_IN_CIRCLES = (
    4.0  # Of the widest tiny loop. Two strands that run side by side for longer are two vessels.
)
_OF_WIDE_VESSEL = (
    0.65  # Of the width allowed, and two voxels. A wider loop is a capillary that passes close by.
)
_VESSEL_PER_JUNCTION = 0.8  # The ratio of their radii.


def open_tiny_loops(lines: Centrelines, lumen: Lumen, radii: float) -> Centrelines:
    """Remove the least central segment of each loop that is narrower than `radii` times the vessel's radius.

    A loop's width is twice its area over its length: the radius of a circle, or the gap between two long strands.
    A ring on its own is kept.
    """
    between_junctions = lines.degrees.min(axis=1) > 2
    inner = lines.select(between_junctions)
    if not len(inner) or not radii:
        return lines
    nodes, first, links = np.unique(inner.ends.ravel(), return_index=True, return_inverse=True)
    radius = lumen.local_radius(inner.points[inner.tips.ravel()[first]])
    widths = radii * _VESSEL_PER_JUNCTION * radius[links].reshape(-1, 2).max(axis=1)
    widths = np.minimum(widths, _OF_WIDE_VESSEL * widths + 2 * lumen.pitch)
    clearance = lumen.clearance(inner.points[inner.quartiles.ravel()]).reshape(-1, 3).mean(axis=1).round(6)
    graph = (inner.points, inner.starts, inner.lengths.round(6), links, *incidence(links))
    present, distance = np.ones(len(inner), bool), np.full(len(nodes), np.inf)
    for start in range(0, len(inner), _LINES_PER_PIECE):
        lumen.job.check()
        _open(*graph, clearance, widths, start, min(start + _LINES_PER_PIECE, len(inner)), present, distance)
    return lines.without(np.flatnonzero(between_junctions)[~present])


@kernel
def _open(
    points: Array,
    starts: Array,
    lengths: Array,
    vertices: Array,
    ends: Array,
    first: Array,
    clearance: Array,
    widths: Array,
    start: int,
    stop: int,
    present: Array,
    distance: Array,
) -> None:
    """For each line from `start` to `stop`, open the shortest loop through it for as long as that is a tiny one.

    `lengths`, `clearance` and `widths` are (lines,) in µm. The result is in the (lines,) bool `present`, and the
    (nodes,) `distance` is room to work in.
    """
    came_by = np.empty(len(distance), np.int64)
    line = start
    while line < stop:
        source, target = vertices[2 * line], vertices[2 * line + 1]
        limit = _LONGEST_IN_CIRCLES * 2 * math.pi * widths[line]
        if not present[line] or lengths[line] >= limit:
            line += 1
            continue
        distance[source] = lengths[line]
        queue, visited = [(lengths[line], source)], [source]
        while queue and queue[0][1] != target and len(visited) < _MOST_NODES:
            so_far, node = heapq.heappop(queue)
            for end in ends[first[node] : first[node + 1]]:
                other, further = vertices[end ^ 1], so_far + lengths[end // 2]
                if end // 2 != line and present[end // 2] and further < min(distance[other], limit):
                    distance[other], came_by[other] = further, end
                    visited.append(other)
                    heapq.heappush(queue, (further, other))
        closed = len(queue) > 0 and queue[0][1] == target
        weakest, node, area = line, target, _fan_area(points, starts, line, starts[line])
        while closed and node != source:
            other = came_by[node] // 2
            weakest = other if clearance[other] < clearance[weakest] else weakest
            area += _fan_area(points, starts, other, starts[line])
            node = vertices[came_by[node]]
        if closed and 2 * area < widths[line] * distance[target]:
            present[weakest] = False
        else:
            line += 1
        for node in visited:
            distance[node] = np.inf


@inline
def _fan_area(points: Array, starts: Array, line: int, apex: int) -> float:
    """The area of the triangles from the point `apex` to a line, in six pieces so as to skip its staircase."""
    area, count = 0.0, starts[line + 1] - starts[line] - 1
    for piece in range(6):
        a, b = starts[line] + count * piece // 6, starts[line] + count * (piece + 1) // 6
        aa = bb = ab = 0.0
        for k in range(3):
            u, v = points[a, k] - points[apex, k], points[b, k] - points[apex, k]
            aa, bb, ab = aa + u * u, bb + v * v, ab + u * v
        area += math.sqrt(max(aa * bb - ab * ab, 0.0)) / 2
    return area
