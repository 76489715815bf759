"""Centralities of the nodes, with distances counted in segments, as networkx defines them on a simple graph."""

from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.graph.tracing import components, incidence

EXACT_NODES = 2500
"""A larger component is searched from `SOURCES` of its nodes only, so that the time grows in proportion."""

SOURCES = 400
"""The sampling error falls with the root of this number. Each result states its own."""
_FEW_NODES = 200
"""Up to so many, threads cost more than they save."""
_DENSE_NODES = 300
"""Up to so many, a dense eigensolver takes less time than importing SciPy's sparse one."""


def centralities(count: int, ends: Array, job: Job) -> tuple[dict[str, Array], dict[str, Any]]:
    """Columns for `count` nodes that the (m, 2) `ends` join, and entries for the summary."""
    links = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]], axis=1) @ np.array([count, 1]))
    links = np.stack(np.divmod(links, max(count, 1)), axis=1)
    roots = components(count, links)[0]
    size = np.bincount(roots)[roots]
    # Nodes are numbered in spatial order, so every k-th of them is an even sample.
    order = np.argsort(roots, kind="stable")
    rank = np.empty(count, np.int64)
    rank[order] = np.arange(count) - np.searchsorted(roots[order], roots[order])
    used = np.where(size > EXACT_NODES, SOURCES, size)
    is_source = (rank * used + size // 2) // size != ((rank + 1) * used + size // 2) // size
    sources = np.flatnonzero(is_source)

    ends_at, first = incidence(links, count)
    neighbours = links.ravel()[ends_at ^ 1]
    pieces = np.array_split(sources, 16 if count > _FEW_NODES else 1)
    sums = np.sum(job.map(lambda piece: _search_from(piece, neighbours, first), pieces), axis=0)
    mean, square = sums[:, :2].T / used, sums[:, 2:].T / used
    error = np.sqrt(np.maximum(square - mean**2, 0) / used * (1 - used / size))

    far = np.where(size > 1, mean[0] * size, np.inf)
    closeness = (size - 1) ** 2 / far / max(count - 1, 1)
    pairs = max((count - 1) * (count - 2), 1)
    columns = {
        "closeness": closeness,
        "closeness_error": closeness * error[0] * size / far,
        "betweenness": mean[1] * size / pairs,
        "betweenness_error": error[1] * size / pairs,
        "eigenvector": _eigenvector(links, roots),
    }
    summary: dict[str, Any] = {"assortativity": _assortativity(links), "centrality_sources": len(sources)}
    for name in ("closeness", "betweenness"):
        total = columns[name].sum()
        summary[f"mean_{name}"] = total / count if count else np.nan
        summary[f"{name}_relative_error"] = columns[f"{name}_error"].sum() / total if total else 0.0
    return columns, summary


@kernel
def _search_from(sources: Array, neighbours: Array, first: Array) -> Array:
    """(nodes, 4) the sums over `sources` of the distance and the dependency (Brandes 2001), and of their squares.

    Node i's neighbours are `neighbours[first[i]:first[i + 1]]`, and distances count segments.
    """
    count = len(first) - 1
    sums, queue = np.zeros((count, 4)), np.empty(count, np.int64)
    distance, paths, share = np.full(count, -1), np.zeros(count), np.zeros(count)
    for source in sources:
        queue[0], distance[source], paths[source] = source, 0, 1.0
        done, found = 0, 1
        while done < found:
            node = queue[done]
            done += 1
            for end in range(first[node], first[node + 1]):
                other = neighbours[end]
                if distance[other] < 0:
                    queue[found], distance[other] = other, distance[node] + 1
                    found += 1
                paths[other] += paths[node] * (distance[other] > distance[node])
        for place in range(found - 1, 0, -1):
            node, dependency = queue[place], 0.0
            for end in range(first[node], first[node + 1]):
                dependency += share[neighbours[end]] * (distance[neighbours[end]] > distance[node])
            dependency *= paths[node]
            share[node] = (1 + dependency) / paths[node]
            sums[node, 0] += distance[node]
            sums[node, 1] += dependency
            sums[node, 2] += distance[node] ** 2
            sums[node, 3] += dependency**2
        for place in range(found):
            distance[queue[place]], paths[queue[place]] = -1, 0.0
    return sums


def _eigenvector(links: Array, roots: Array) -> Array:
    """The leading eigenvector of the largest component, of length 1. It means nothing for the other nodes."""
    values = np.full(len(roots), np.nan)
    if not len(links):
        return values
    member = roots == np.argmax(np.bincount(roots))
    size = np.count_nonzero(member)
    a, b = (np.cumsum(member) - 1)[links[member[links[:, 0]]]].T
    if size <= _DENSE_NODES:
        adjacency = np.zeros((size, size))
        adjacency[a, b] = adjacency[b, a] = 1
        vector = np.linalg.eigh(adjacency)[1][:, -1]
    else:
        from scipy.sparse import coo_array
        from scipy.sparse.linalg import eigsh

        upper = coo_array((np.ones(len(a)), (a, b)), shape=(size, size)).tocsr()
        vector = eigsh(upper + upper.T, k=1, which="LA", v0=np.ones(size), tol=1e-8)[1][:, 0]
    values[member] = np.abs(vector)
    return values


def _assortativity(links: Array) -> float:
    """The correlation of the degrees at the two ends of a link (Newman 2002). NaN if all are alike."""
    degrees = np.bincount(links.ravel())[links].astype(float)
    if not len(links) or degrees.var() == 0:
        return np.nan
    return float((degrees - degrees.mean()).prod(axis=1).mean() / degrees.var())
