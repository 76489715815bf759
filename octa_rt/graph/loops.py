"""Tiny loops: round a pinhole in one vessel, or through a handle on its wall."""

import heapq
import math
from functools import partial

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, kernel
from octa_rt.graph.apart import Apart
from octa_rt.graph.centrelines import Centrelines, norms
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
    A ring on its own is kept. So is a segment that leaves the others as a branch would, or runs beside them behind a
    wall: a capillary that touches a wide vessel twice makes a narrow loop too.
    """
    between_junctions = lines.degrees.min(axis=1) > 2
    inner = lines.select(between_junctions)
    if not len(inner) or not radii:
        return lines
    _, first, links = np.unique(inner.ends.ravel(), return_index=True, return_inverse=True)
    places = inner.points[inner.tips.ravel()[first]]
    widths = radii * _VESSEL_PER_JUNCTION * lumen.local_radius(places)[links].reshape(-1, 2).max(axis=1)
    widths = np.minimum(widths, _OF_WIDE_VESSEL * widths + 2 * lumen.pitch)
    graph = (inner.points, inner.starts, inner.lengths, places, links, *incidence(links), widths)
    present, clearance = np.ones(len(inner), bool), np.full(len(inner), np.nan)
    rows = np.arange(len(inner))
    while len(rows):
        pieces = np.array_split(rows, len(rows) // _LINES_PER_PIECE + 1)
        loop, member = np.concatenate(lumen.job.map(partial(_tiny_loops, *graph, present), pieces)).T
        new = np.unique(member[np.isnan(clearance[member])])
        clearance[new] = (
            lumen.clearance(inner.points[inner.quartiles[new].ravel()]).reshape(-1, 3).mean(axis=1)
        )
        # With all lines ranked alike in every loop, those that go together cut nothing off.
        order = np.lexsort((member, -inner.lengths[member].round(6), clearance[member].round(6), loop))
        rows, weakest, owner = np.unique(loop[order], return_index=True, return_inverse=True)
        weak, others = member[order[weakest]], inner.tips[np.delete(member[order], weakest)]
        apart = Apart.of(inner, lumen, weak, np.delete(owner, weakest), others)
        radius = lumen.local_radius(apart.beside)
        inside = norms(apart.furthest - apart.beside) < radii * radius + 2 * lumen.spacing.max()
        inside &= ~apart.is_walled_off(radius, lumen)
        present[weak[inside]] = False
        rows = rows[inside & present[rows]]
    return lines.without(np.flatnonzero(between_junctions)[~present])


@kernel
def _tiny_loops(
    points: Array,
    starts: Array,
    lengths: Array,
    places: Array,
    vertices: Array,
    ends: Array,
    first: Array,
    widths: Array,
    present: Array,
    rows: Array,
) -> Array:
    """(m, 2) each of the lines `rows` whose shortest loop is a tiny one, beside each line of that loop.

    `lengths` and `widths` are (lines,) in µm, and the nodes lie at (nodes, 3) `places`. The search is A*.
    """
    distance, came_by = np.full(len(places), np.inf), np.empty(len(places), np.int64)
    found, queue, visited = [0][:0], [(0.0, 0)], [0]
    for line in rows:
        source, target = vertices[2 * line], vertices[2 * line + 1]
        limit = _LONGEST_IN_CIRCLES * 2 * math.pi * widths[line]
        if lengths[line] >= limit:
            continue
        distance[source] = lengths[line]
        queue.clear()
        queue.append((lengths[line], source))
        visited.append(source)
        while queue and queue[0][1] != target and len(visited) < _MOST_NODES:
            node = heapq.heappop(queue)[1]
            for end in ends[first[node] : first[node + 1]]:
                other, further = vertices[end ^ 1], distance[node] + lengths[end // 2]
                if end // 2 == line or not present[end // 2] or further > distance[other] - 1e-6:
                    continue
                square = 0.0
                for k in range(3):
                    step = places[other, k] - places[target, k]
                    square += step * step
                at_least = further + math.sqrt(square)
                if at_least < limit:
                    distance[other], came_by[other] = further, end
                    visited.append(other)
                    heapq.heappush(queue, (at_least, other))
        if queue and queue[0][1] == target:
            count, node, area = len(found), target, _fan_area(points, starts, line, starts[line])
            found += [line, line]
            while node != source:
                found += [line, came_by[node] // 2]
                area += _fan_area(points, starts, came_by[node] // 2, starts[line])
                node = vertices[came_by[node]]
            if 2 * area >= widths[line] * distance[target]:
                del found[count:]
        while visited:
            distance[visited.pop()] = np.inf
    return np.array(found, np.int64).reshape(-1, 2)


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
