"""Which segments are no vessels: spurs and tiny loops of a rough wall, and those that the image does not show."""

import heapq

import numpy as np

from octa_rt.arrays import Array
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.tracing import incidence
from octa_rt.jit import kernel

_MIN_CORRELATION = 0.5
_WIDE_VOXELS = 6.0
_BRIGHT = 0.75


def prune_spurs(lines: Centrelines, lumen: Lumen, radii: float, min_length_um: float = 0.0) -> Centrelines:
    """Remove free branches shorter than `radii` times their junction's radius plus 1.5 voxels, until none is left.

    Every junction keeps two branches, so a vessel is never eaten from its end and no component goes.
    """
    while len(lines):
        lumen.job.check()
        free = lines.degrees == 1
        row = np.flatnonzero(free.any(axis=1) & ~free.all(axis=1))
        root = free[row, 0].astype(np.int64)
        radius = lumen.local_radius(lines.points[lines.tips[row, root]])
        short = lines.lengths[row] < np.maximum(
            radii * radius + 1.5 * lumen.pitch * (radii > 0), min_length_um
        )
        row, root = row[short], root[short]
        node, leaves = lines.ends[row, root], lumen.on_face(lines.points[lines.tips[row, 1 - root]])
        order = np.lexsort((lines.lengths[row].round(6), leaves, node))
        rank = np.arange(len(row)) - np.searchsorted(node[order], node[order])
        spurs = row[order][rank < lines.degrees[row, root][order] - 2]
        if not len(spurs):
            break
        lines = lines.select(~np.isin(np.arange(len(lines)), spurs)).merged()
    return lines


def open_tiny_loops(lines: Centrelines, lumen: Lumen, radii: float) -> Centrelines:
    """Remove the thinnest segment of each loop that is shorter than a circle of `radii` times the vessel's radius.

    Such a loop runs round a pinhole in one vessel or through a handle on its wall. A ring on its own is kept.
    """
    rows = np.flatnonzero((lines.degrees > 2).all(axis=1))
    if not len(rows) or not radii:
        return lines
    nodes, first, links = np.unique(lines.ends[rows], return_index=True, return_inverse=True)
    links = links.reshape(-1, 2)
    radius = lumen.local_radius(lines.points[lines.tips[rows].ravel()[first]])
    limits = 2 * np.pi * radii * radius[links].max(axis=1)
    thickness = lumen.local_radius(lines.points[lines.tips[rows].sum(axis=1) // 2])
    graph = (links.ravel(), *incidence(links), lines.lengths[rows].round(6))
    present, distance = np.ones(len(rows), bool), np.full(len(nodes), np.inf)
    for start in range(0, len(rows), 4096):
        lumen.job.check()
        _open_loops(
            *graph, thickness.round(6), limits, start, min(start + 4096, len(rows)), present, distance
        )
    return lines.select(~np.isin(np.arange(len(lines)), rows[~present])).merged()


@kernel
def _open_loops(
    vertices: Array,
    ends: Array,
    first: Array,
    lengths: Array,
    thickness: Array,
    limits: Array,
    start: int,
    stop: int,
    present: Array,
    distance: Array,
) -> None:
    """For each link from `start` to `stop`, search for a short way round it by Dijkstra's method."""
    came_by = np.empty(len(distance), np.int64)
    link = start
    while link < stop:
        source, target = vertices[2 * link], vertices[2 * link + 1]
        if not present[link] or lengths[link] >= limits[link]:
            link += 1
            continue
        distance[source] = lengths[link]
        queue, visited = [(lengths[link], source)], [source]
        while queue and queue[0][1] != target:
            so_far, node = heapq.heappop(queue)
            for end in ends[first[node] : first[node + 1]]:
                other, further = vertices[end ^ 1], so_far + lengths[end // 2]
                if end // 2 != link and present[end // 2] and further < min(distance[other], limits[link]):
                    distance[other], came_by[other] = further, end
                    visited.append(other)
                    heapq.heappush(queue, (further, other))
        if queue:
            thinnest, node = link, target
            while node != source:
                if thickness[came_by[node] // 2] < thickness[thinnest]:
                    thinnest = came_by[node] // 2
                node = vertices[came_by[node]]
            present[thinnest] = False
        else:
            link += 1
        for node in visited:
            distance[node] = np.inf


def prune_unseen(lines: Centrelines, pitch_um: float) -> Centrelines:
    """Remove segments whose sections correlate poorly with a Gaussian, worst first (Stefan and Lee 2020).

    One stays if its going would make a new free end, or if it is wide or as bright as the other vessels: then the
    fit fails only for want of a peak. All stay if most of the network fits poorly, as on a scan full of speckle.
    """
    correlation = lines.mean(np.sqrt(lines.values["fit_r2"]))
    good = correlation >= _MIN_CORRELATION
    if not good.any() or lines.lengths[good].sum() < 0.5 * lines.lengths.sum():
        return lines
    brightness = lines.mean(lines.values["brightness"])
    vessel = np.median(brightness[good])
    tissue = np.median(lines.mean(lines.values["background"])[good])
    wide = lines.mean(lines.values["radius_um"]) > _WIDE_VOXELS * pitch_um
    doubtful = np.flatnonzero(
        (correlation < _MIN_CORRELATION) & (brightness < tissue + _BRIGHT * (vessel - tissue)) & ~wide
    )
    degree, keep = np.bincount(lines.ends.ravel()), np.ones(len(lines), bool)
    for row in doubtful[np.argsort(correlation[doubtful], kind="stable")]:
        ends = lines.ends[row]
        if (degree[ends] - 1 - (ends[0] == ends[1]) != 1).all():
            np.subtract.at(degree, ends, 1)
            keep[row] = False
    return lines.select(keep).merged()
