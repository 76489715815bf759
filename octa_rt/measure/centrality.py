"""Centralities of the nodes, with distances counted in segments, as networkx defines them on a simple graph."""

import math
from functools import partial
from operator import call
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel, vector_kernel
from octa_rt.core.job import Job
from octa_rt.graph.tracing import components, incidence

EXACT_NODES = 2500
"""A larger component is searched from `SOURCES` of its nodes only, so that the time grows in proportion."""

SOURCES = 400
"""The sampling error falls with the root of this number. Each result states its own."""
_FEW_NODES = 200
"""Up to so many, threads cost more than they save."""
_LANCZOS_STEPS, _MOST_RESTARTS, _RESIDUAL = 60, 100, 1e-9
"""A vessel network's eigenvector takes two or three rounds of so many steps to reach that residual. Only a long chain
or a regular lattice needs more."""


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
    tasks = [
        partial(_eigenvector, links, roots),
        *(partial(_search_from, each, neighbours, first) for each in pieces),
    ]
    eigenvector, *searches = job.map(call, tasks, threads=None if count > _FEW_NODES else 1)
    sums = np.sum(searches, axis=0)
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
        "eigenvector": eigenvector,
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
    vector = np.full(size, size**-0.5)
    for _ in range(_MOST_RESTARTS):
        basis, diagonal, beside = _lanczos(a.copy(), b.copy(), vector)
        weights = _leading(np.diag(diagonal) + np.diag(beside[:-1], -1) + np.diag(beside[:-1], 1))
        vector = np.einsum("k,kn->n", weights, basis)
        vector /= np.sqrt(np.square(vector).sum())
        if abs(beside[-1] * weights[-1]) < _RESIDUAL:
            break
    values[member] = np.abs(vector)
    return values


def _leading(matrix: Array) -> Array:
    """The leading eigenvector, by inverse iteration, since `eigh` leaves OpenBLAS's threads spinning."""
    shifted = matrix - (np.linalg.eigvalsh(matrix)[-1] + _RESIDUAL) * np.eye(len(matrix))
    vector = np.linalg.solve(shifted, np.linalg.solve(shifted, np.ones(len(matrix))))
    return np.asarray(vector / np.linalg.norm(vector))


@vector_kernel
def _lanczos(a: Array, b: Array, start: Array) -> tuple[Array, Array, Array]:
    """From the unit vector `start`: a (k, nodes) orthonormal basis in which the links from `a` to `b` make a
    tridiagonal matrix, its (k,) diagonal, and the (k,) entries beside it.

    Importing SciPy's sparse solver would take longer than all the measures together.
    """
    basis, diagonal, beside = (
        np.zeros((_LANCZOS_STEPS + 1, len(start))),
        np.zeros(_LANCZOS_STEPS),
        np.zeros(_LANCZOS_STEPS),
    )
    for node in range(len(start)):
        basis[0, node] = start[node]
    for k in range(_LANCZOS_STEPS):
        last, new = basis[k], basis[k + 1]
        for link in range(len(a)):
            new[a[link]] += last[b[link]]
            new[b[link]] += last[a[link]]
        for back in range(k + 1):
            earlier, share = basis[k - back], 0.0
            for node in range(len(new)):
                share += new[node] * earlier[node]
            for node in range(len(new)):
                new[node] -= share * earlier[node]
            diagonal[k] += share * (back == 0)
        square = 0.0
        for node in range(len(new)):
            square += new[node] ** 2
        beside[k] = math.sqrt(square)
        if beside[k] < _RESIDUAL:
            break
        for node in range(len(new)):
            new[node] /= beside[k]
    return basis[: k + 1], diagonal[: k + 1], beside[: k + 1]


def _assortativity(links: Array) -> float:
    """The correlation of the degrees at the two ends of a link (Newman 2002). NaN if all are alike."""
    degrees = np.bincount(links.ravel())[links].astype(float)
    if not len(links) or degrees.var() == 0:
        return np.nan
    return float((degrees - degrees.mean()).prod(axis=1).mean() / degrees.var())
