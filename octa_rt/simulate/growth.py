"""Cortical vessel networks with known graphs: surface vessels, their diving branches and a capillary bed.

Vessels that the graph does not join keep clear of each other, so a drawn mask has the graph's topology.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.simulate.network import VesselNetwork

STEP_UM = 5.0
CLEARANCE_UM = 5.0
MARGIN_UM = 70.0
"""The network grows this far past the box, so that its density does not fall towards the faces."""


@dataclass(frozen=True)
class Anatomy:
    """The defaults give about 0.8 m of vessel per mm³, which fills about 4% of the tissue."""

    junction_distance_um: float = 37.5
    capillary_radius_um: float = 3.35
    radius_spread: float = 0.15
    """The standard deviation of the logarithm of the capillaries' radii."""
    winding: float = 0.12
    """How far a capillary strays from its chord, as a share of its length."""
    upright: float = 1.0
    """Above 1 capillaries prefer to run along the beam, below 1 across it."""
    surface_radius_um: float = 18.0
    surface_vessels_per_mm: float = 5.0
    diving_radius_um: float = 8.0


def random_anatomy(rng: Generator) -> Anatomy:
    """An anatomy from ranges wider than the mouse cortex's."""
    return Anatomy(
        junction_distance_um=rng.uniform(29, 50),
        capillary_radius_um=rng.uniform(2.0, 4.2),
        radius_spread=rng.uniform(0.05, 0.3),
        winding=rng.uniform(0.02, 0.2),
        upright=rng.uniform(0.55, 1.25),
        surface_radius_um=rng.uniform(9, 30),
        surface_vessels_per_mm=rng.uniform(3, 9),
        diving_radius_um=rng.uniform(5, 13),
    )


def grow_network(
    size_um: tuple[float, ...], seed: int | Generator = 0, anatomy: Anatomy | None = None
) -> VesselNetwork:
    """A network that fills the box from 0 to `size_um` and reaches past it. The tissue starts at z = 0."""
    rng, anatomy = np.random.default_rng(seed), anatomy or Anatomy()
    low, high = np.array([0.0, -MARGIN_UM, -MARGIN_UM]), np.array(size_um) + MARGIN_UM
    trunks = _Trunks(rng, anatomy, low, high).grow()
    return _add_capillaries(trunks, rng, anatomy, low, high)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


class _Trunks:
    """Trees that wander over the surface, branch, and dive where they grow thin."""

    def __init__(self, rng: Generator, anatomy: Anatomy, low: Array, high: Array) -> None:
        self.rng, self.anatomy, self.low, self.high = rng, anatomy, low, high
        self.points, self.radii = np.zeros((0, 3)), np.zeros(0)
        self.edges: list[tuple[int, int]] = []
        self.buds: list[tuple[int, float, float]] = []

    def grow(self) -> VesselNetwork:
        rng, size = self.rng, self.high - self.low
        for _ in range(round(self.anatomy.surface_vessels_per_mm * size[1:].mean() / 1000)):
            radius = self.anatomy.surface_radius_um * rng.uniform(0.7, 1.3)
            start, heading = rng.uniform(self.low, self.high), rng.uniform(0, 2 * np.pi)
            start[0] = radius + 2
            if self._room(start, radius).min(initial=np.inf) > 0:
                root = self._append([start], [radius], parent=None)
                self._walk(root, heading, radius)
                self._walk(root, heading + np.pi, radius)
        while self.buds:
            self._walk(*self.buds.pop(0))
        edges = np.array(self.edges, np.int64).reshape(-1, 2)
        return VesselNetwork(self.points, self.radii, edges)

    def _room(self, point: Array, radius: float) -> Array:
        return np.asarray(np.linalg.norm(self.points - point, axis=1) - self.radii - radius - CLEARANCE_UM)

    def _append(self, points: list[Array], radii: list[float], parent: int | None) -> int:
        first = len(self.points)
        self.points, self.radii = np.concatenate([self.points, points]), np.concatenate([self.radii, radii])
        if parent is not None:
            chain = [parent, *range(first, len(self.points))]
            self.edges += pairwise(chain)
        return first

    def _walk(self, parent: int, heading: float, radius: float) -> None:
        rng, anatomy = self.rng, self.anatomy
        point, origin = self.points[parent], self.points[parent]
        own_stem = (
            np.linalg.norm(self.points - origin, axis=1) < 2 * self.radii[parent] + radius + CLEARANCE_UM
        )
        points: list[Array] = []
        radii, buds = [], []
        turn = pitch = room = 0.0
        lean = np.zeros(3)
        until_dive = rng.uniform(30, 120) if radius < 1.3 * anatomy.diving_radius_um else np.inf
        until_bud, depth = rng.uniform(40, 160), rng.uniform(250, 900)
        while np.all(point[1:] > self.low[1:]) and np.all(point < self.high) and point[0] < depth:
            until_dive -= STEP_UM
            until_bud -= STEP_UM
            turn = 0.85 * turn + rng.normal(0, 0.15 / radius if until_dive > 0 else 0.01)
            heading += turn
            if until_dive < 0:
                pitch = min(pitch + 0.25, np.pi / 2)
                lean = 0.93 * lean + rng.normal(0, 0.06, 3)
                radius = max(radius * (1 - 0.6 * STEP_UM / depth), anatomy.capillary_radius_um)
            elif until_bud < 0:
                branch = max(
                    radius * rng.uniform(0.2, 0.75), anatomy.diving_radius_um * rng.uniform(0.7, 1.2)
                )
                buds.append((len(points), heading + rng.choice([-1, 1]) * rng.uniform(0.9, 1.5), branch))
                radius, until_bud = 0.96 * radius, rng.uniform(60, 160)
                if radius < 1.3 * anatomy.diving_radius_um:
                    until_dive = rng.uniform(30, 120)
            direction = np.array([np.tan(pitch * 0.999), np.sin(heading), np.cos(heading)])
            point = point + STEP_UM * _unit(_unit(direction) + lean)
            last_room, room = room, self._room(point, radius)[~own_stem].min(initial=np.inf)
            if room < 0:
                break
            if room < min(30, last_room - 2) and until_dive > 0:
                until_dive = 0.0
            points.append(point)
            radii.append(radius)
        if len(points) * STEP_UM > 2 * self.radii[parent] + 40:
            first = self._append(points, radii, parent)
            self.buds += [(first + at, way, size) for at, way, size in buds if at < len(points) - 8]


def _scatter(rng: Generator, low: Array, high: Array, distance: float) -> Array:
    """Points about `distance` apart, none closer than 0.6 of it (Matérn's second hard-core process)."""
    points = rng.uniform(low, high, (int(2.6 * np.prod(high - low) / distance**3), 3))
    crowded = kd_tree(points).query_pairs(0.6 * distance, output_type="ndarray")[:, 1]
    return np.delete(points, crowded, axis=0)


def _pair_up(nodes: Array, free: Array, rng: Generator, anatomy: Anatomy) -> list[tuple[int, int]]:
    """Join near nodes while both have a free place, with no sharp fork and no triangle."""
    pairs = kd_tree(nodes).query_pairs(1.7 * anatomy.junction_distance_um, output_type="ndarray")
    pairs = pairs[np.lexsort(pairs.T)]
    pairs = pairs[free[pairs].max(1) > 1]
    chords = nodes[pairs[:, 1]] - nodes[pairs[:, 0]]
    cost = np.linalg.norm(chords / (anatomy.upright, 1, 1), axis=1) * rng.uniform(1, 1.6, len(pairs))
    order = np.argsort(cost)
    leaving: list[dict[int, Array]] = [{} for _ in nodes]
    links = []
    for (a, b), direction in zip(pairs[order].tolist(), _unit(chords[order]), strict=True):
        if len(leaving[a]) == free[a] or len(leaving[b]) == free[b] or leaving[a].keys() & leaving[b].keys():
            continue
        if all(direction @ d < 0.3 for d in leaving[a].values()) and all(
            direction @ d > -0.3 for d in leaving[b].values()
        ):
            leaving[a][b], leaving[b][a] = direction, -direction
            links.append((a, b))
    return links


def _add_capillaries(
    trunks: VesselNetwork, rng: Generator, anatomy: Anatomy, low: Array, high: Array
) -> VesselNetwork:
    distance = anatomy.junction_distance_um
    bed = _scatter(rng, low + np.array([10, 0, 0]), high, distance * 1.08)
    ports = np.flatnonzero((trunks.points_um[:, 0] > 2 * trunks.radii_um + 25) & (trunks.degrees == 2))[::8]
    ports = np.union1d(ports, np.flatnonzero((trunks.degrees == 1) & (trunks.points_um[:, 0] > 60)))
    if len(trunks.points_um):
        gap, nearest = kd_tree(trunks.points_um).query(bed)
        bed = bed[gap - trunks.radii_um[nearest] > 0.4 * distance]
    anchors = np.concatenate([ports, len(trunks.points_um) + np.arange(len(bed))])
    points = np.concatenate([trunks.points_um, bed])
    free = np.concatenate([np.ones(len(ports), int), np.full(len(bed), 3)])
    links = anchors[np.array(_pair_up(points[anchors], free, rng, anatomy), np.int64).reshape(-1, 2)]

    inner = 11
    t = np.arange(1, inner + 1) / (inner + 1)
    start, chord = points[links[:, 0]], points[links[:, 1]] - points[links[:, 0]]
    bends = np.cross(rng.normal(size=(3, len(links), 3)), chord) * anatomy.winding
    # The extra sine keeps each end on its chord, and so keeps the forks as wide as they were chosen.
    waves = np.array([np.sin(k * np.pi * t) * np.sin(np.pi * t) / k for k in (1, 2, 3)])
    curves = start[:, None] + t[:, None] * chord[:, None] + np.einsum("kt,kla->lta", waves, bends)
    calibre = anatomy.capillary_radius_um * np.exp(rng.normal(0, anatomy.radius_spread, len(links)))
    calibre = calibre.clip(1.6, 6.5)
    swelling = 1 + 0.3 * anatomy.radius_spread * rng.normal(size=(len(links), 3)) @ waves
    radii = np.concatenate([trunks.radii_um, np.zeros(len(bed)), (calibre[:, None] * swelling).ravel()])
    np.add.at(radii, links, calibre[:, None] * (links >= len(trunks.points_um)))
    radii[len(trunks.points_um) : len(points)] /= np.bincount(links.ravel(), minlength=len(points))[
        len(trunks.points_um) :
    ].clip(min=1)
    chains = np.column_stack(
        [links[:, 0], len(points) + np.arange(curves.size // 3).reshape(-1, inner), links[:, 1]]
    )
    curves[..., 0] = np.maximum(curves[..., 0], calibre[:, None] + 2)
    points = np.concatenate([points, curves.reshape(-1, 3)])

    keep = _without_dead_ends(links, ~_colliding(points, radii, chains, len(trunks.points_um)), trunks)
    edges = np.stack([chains[keep, :-1], chains[keep, 1:]], axis=-1).reshape(-1, 2)
    network = VesselNetwork(points, radii, np.concatenate([trunks.edges, edges]))
    return _rounded(network.with_edges(np.ones(len(network.edges), bool)))


def _colliding(points: Array, radii: Array, chains: Array, trunk_points: int) -> Array:
    """Which capillaries touch a trunk, or an earlier capillary, away from the nodes where they join it."""
    inner = chains[:, 1:-1].ravel()
    owner = np.repeat(np.arange(len(chains)), chains.shape[1] - 2)
    ends, tree = chains[:, [0, -1]], kd_tree(points[inner])
    colliding = np.zeros(len(chains), bool)
    a, b = tree.query_pairs(2 * radii[inner].max(initial=0) + CLEARANCE_UM, output_type="ndarray").T
    gap = np.linalg.norm(points[inner[a]] - points[inner[b]], axis=1) - radii[inner[a]] - radii[inner[b]]
    joined = (ends[owner[a], :, None] == ends[owner[b], None, :]).any(axis=(1, 2))
    colliding[owner[b[(gap < CLEARANCE_UM) & ~joined]]] = True
    if trunk_points:
        gap, nearest = kd_tree(points[:trunk_points]).query(points[inner])
        reach = radii[nearest] + radii[inner] + CLEARANCE_UM
        port = ends[owner].min(1)
        leaving = (port < trunk_points) & (np.linalg.norm(points[inner] - points[port], axis=1) < 1.5 * reach)
        colliding[owner[(gap < reach) & ~leaving]] = True
    return colliding


def _without_dead_ends(links: Array, keep: Array, trunks: VesselNetwork) -> Array:
    while True:
        degrees = np.bincount(links[keep].ravel(), minlength=links.max(initial=0) + 1)
        loose = keep & ((degrees[links] == 1) & (links >= len(trunks.points_um))).any(1)
        if not loose.any():
            return keep
        keep = keep & ~loose


def _rounded(network: VesselNetwork) -> VesselNetwork:
    """Smooth the corners left where a node lost its third capillary."""
    points, passing = network.points_um.copy(), network.degrees == 2
    for _ in range(2):
        neighbours = np.zeros_like(points)
        np.add.at(neighbours, network.edges, points[network.edges[:, ::-1]])
        points[passing] = points[passing] / 2 + neighbours[passing] / 4
    return VesselNetwork(points, network.radii_um, network.edges)
