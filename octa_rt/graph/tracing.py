"""From skeleton voxels to links, and from links to unbranched chains."""

from itertools import product

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.skeleton.bits import BitGrid

# Half of the 26 neighbours, nearest first.
_AHEAD = np.array(sorted((d for d in product((-1, 0, 1), repeat=3) if d > (0, 0, 0)), key=np.count_nonzero))


def link_voxels(voxels: Array, shape: tuple[int, ...]) -> Array:
    """The (m, 2) pairs of neighbours among the (n, 3) `voxels`, which are in C order.

    Voxels at a junction all touch each other, which would make false loops. Only a spanning tree of them is linked.
    """
    grid = BitGrid(shape)
    links = _pairs(grid.addresses(voxels), _AHEAD @ np.array([grid.plane, grid.row, 1]))
    crowded = np.flatnonzero((np.bincount(links.ravel()) > 2)[links].all(axis=1))
    return np.delete(links, crowded[components(len(voxels), links[crowded])[1]], axis=0)


@kernel
def _pairs(addresses: Array, steps: Array) -> Array:
    """(m, 2) the rows of the (n,) rising `addresses` that lie one of `steps` apart."""
    links = np.empty((len(addresses) * len(steps), 2), np.int64)
    count = 0
    for step in steps:
        voxel = other = 0
        while other < len(addresses):  # A merge without branches, which could not be predicted.
            gap = addresses[other] - addresses[voxel] - step
            links[count, 0], links[count, 1] = voxel, other
            count += gap == 0
            voxel, other = voxel + (gap >= 0), other + (gap <= 0)
    return links[:count].copy()


@kernel
def components(count: int, links: Array) -> tuple[Array, Array]:
    """(count,) the lowest vertex of each vertex's component, and which of the (m, 2) links close a loop."""
    roots = np.arange(count)
    closes = np.empty(len(links), np.bool_)
    for link in range(len(links)):
        a, b = links[link, 0], links[link, 1]
        while roots[a] != a or roots[b] != b:
            roots[a] = roots[roots[a]]
            roots[b] = roots[roots[b]]
            a, b = roots[a], roots[b]
        closes[link] = a == b
        roots[max(a, b)] = min(a, b)
    for vertex in range(count):
        roots[vertex] = roots[roots[vertex]]
    return roots, closes


def incidence(links: Array, count: int = 0) -> tuple[Array, Array]:
    """The ends of links at each of at least `count` vertices: `ends[first[v] : first[v + 1]]`.

    End `e` is `links.ravel()[e]`, so it belongs to link `e // 2`, whose other end is `e ^ 1`.
    """
    vertices = links.ravel()
    first = offsets(np.bincount(vertices, minlength=count))
    return _sorted_by(vertices, first.copy()), first


@kernel
def _sorted_by(vertices: Array, free: Array) -> Array:
    """A stable `argsort` of (n,) `vertices`, given the first place of each in `free`, which is used up."""
    ends = np.empty(len(vertices), np.int64)
    for end, vertex in enumerate(vertices):
        ends[free[vertex]] = end
        free[vertex] += 1
    return ends


def offsets(counts: Array) -> Array:
    """Where each of consecutive runs of `counts` items starts, and where the last one stops."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def chains(links: Array) -> tuple[Array, Array]:
    """Line the (m, 2) links up into chains that stop at every vertex whose degree is not 2.

    Returns the end (see `incidence`) by which each link is entered, chain after chain, and the chains' `offsets`.
    A ring is a chain that starts and stops at one of its vertices.
    """
    return _walk(links.ravel(), *incidence(links))


@kernel
def _walk(vertices: Array, ends: Array, first: Array) -> tuple[Array, Array]:
    """The work of `chains`, from the (2 m,) vertices of the links' ends and their `incidence`."""
    count = len(vertices) // 2
    entered, starts = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    seen = np.zeros(count, np.bool_)
    step = chain = 0
    for rings in range(2):
        for end in ends:
            vertex = vertices[end]
            if seen[end // 2] or (first[vertex + 1] - first[vertex] == 2 and not rings):
                continue
            while not seen[end // 2]:
                seen[end // 2] = True
                entered[step] = end
                step += 1
                vertex = vertices[end ^ 1]
                if first[vertex + 1] - first[vertex] == 2:
                    end = ends[first[vertex]] + ends[first[vertex] + 1] - (end ^ 1)
            chain += 1
            starts[chain] = step
    return entered, starts[: chain + 1]
