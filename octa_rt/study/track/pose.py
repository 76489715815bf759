"""The rough pose of one vessel network in another, with no first guess.

The vessels round a junction are a fingerprint of it. Written as harmonics about the beam, two fingerprints are
compared in all rotations at once. Most of the best pairs are wrong, but only the right ones agree with each other.
"""

import numpy as np
from scipy.sparse import coo_array

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.study.track.transform import Transform

_NEIGHBOURS = 12
"""A neighbourhood reaches as far as this many segments' middles, which in cortex is about 60 µm."""
_RINGS, _LAYERS, _HARMONICS = 4, 7, np.arange(1, 8)
"""A fingerprint's cells are a quarter of its reach wide, which a deformation does not blur. The harmonic 0 is left
out, since it mostly shows how near the scan's faces are."""
_ANGLES = np.arange(36) * np.pi / 18
_MOST_SOUGHT, _MOST_OFFERED, _CANDIDATES = 300, 8000, 3
"""So many fingerprints of the moving network are sought among so many of the fixed one, each in its best places."""
_SOUGHT_PER_PIECE = 8
_SAME_TURN = np.radians(25)
_STRAIN, _SLOPE = 0.08, 0.25
"""Two pairs agree if the distance between them differs by no more than the first share, and their difference in
depth by no more than the second share of it: each scan may be tilted by 7°."""
_LEAST_PAIRS = 3


def neighbourhood_um(lines: Centrelines) -> float:
    """The scale of a network's meshes."""
    middles = lines.points[lines.quartiles[:, 1]]
    return float(
        np.median(kd_tree(middles).query(spread(middles, 500), [min(_NEIGHBOURS + 1, len(middles))])[0])
    )


def spread(rows: Array, most: int) -> Array:
    """At most `most` of the rows, evenly spread over them."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.int64)]


def find_pose(
    moving: Centrelines, fixed: Centrelines, reach_um: float, width_power: float, job: Job
) -> tuple[Array, Array] | None:
    """(n, 3) places in `moving`, and the same places in `fixed` to about a quarter of `reach_um`.

    Each vessel counts by its radius to the `width_power`.
    """
    moving, fixed = moving.resampled(reach_um / 6), fixed.resampled(reach_um / 6)
    sought, offered = _anchors(moving, _MOST_SOUGHT, 1 / 3), _anchors(fixed, _MOST_OFFERED, 1 / 2)
    ours, theirs = job.map(
        lambda pair: _fingerprints(*pair, reach_um, width_power), [(sought, moving), (offered, fixed)]
    )
    theirs = np.ascontiguousarray(theirs.conj().transpose(0, 2, 1))
    turns = np.outer(_ANGLES, _HARMONICS)
    waves = np.hstack([np.cos(turns), -np.sin(turns)]).astype(np.float32)

    def best(start: int, stop: int) -> Array:
        products = ours[:, start:stop] @ theirs
        likeness = waves @ np.concatenate([products.real, products.imag]).transpose(1, 0, 2)
        places = np.argsort(-likeness.max(axis=1))[:, :_CANDIDATES]
        rows = np.broadcast_to(np.arange(stop - start)[:, None], places.shape)
        return np.stack([start + rows, places, likeness[rows, :, places].argmax(axis=2)]).reshape(3, -1)

    rows, places, angles = np.hstack(job.map_range(best, len(sought), _SOUGHT_PER_PIECE))
    agree = _agreement(sought[rows], offered[places], _ANGLES[angles], reach_um)
    group = np.flatnonzero(agree[np.argmax(((agree @ agree) * agree).sum(axis=1))])
    if len(group) >= _LEAST_PAIRS:
        support = agree[np.ix_(group, group)].sum(axis=1)
        group = group[support >= support.max() / 2]
    return (sought[rows[group]], offered[places[group]]) if len(group) >= _LEAST_PAIRS else None


def turned_onto(moving: Array, fixed: Array) -> Transform:
    """The rotation about the beam and the shift that best lay (n, 3) points on their partners."""
    angle = np.angle(np.vdot(_level(moving - moving.mean(axis=0)), _level(fixed - fixed.mean(axis=0))))
    cos, sin = np.cos(angle), np.sin(angle)
    linear = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return Transform(linear, np.median(fixed - moving @ linear.T, axis=0))


def _level(vectors: Array) -> Array:
    """y and x as one complex number."""
    return np.asarray(vectors[..., 1] + 1j * vectors[..., 2])


def _anchors(lines: Centrelines, most: int, filled: float) -> Array:
    """The junctions, which two scans have in common. Other points fill up a share of `most`."""
    at_junction = lines.degrees > 2
    first = np.unique(lines.ends[at_junction], return_index=True)[1]
    junctions = spread(lines.points[lines.tips[at_junction][first]], most)
    others = spread(
        np.delete(lines.points, lines.tips.ravel(), axis=0), max(int(filled * most) - len(junctions), 0)
    )
    return np.concatenate([junctions, others])


def _fingerprints(anchors: Array, lines: Centrelines, reach_um: float, width_power: float) -> Array:
    """(harmonics, anchors, cells) the vessels in rings and layers round each anchor, scaled to length 1."""
    near = kd_tree(anchors).sparse_distance_matrix(kd_tree(lines.points), reach_um, output_type="ndarray")
    anchor, point = near["i"], near["j"]
    offsets = ((lines.points[point] - anchors[anchor]) / reach_um).astype(np.float32)
    aside = _level(offsets)
    weights = (lines.shares * lines.values["mask_radius_um"] ** width_power)[point]
    weights = (weights * np.minimum(4 * (1 - near["v"] / reach_um), 1)).astype(np.float32)
    ring = (np.abs(aside) * _RINGS - 0.5).clip(0, _RINGS - 1.001)
    layer = (offsets[:, 0] * _RINGS + _LAYERS // 2).clip(0, _LAYERS - 1.001)
    # Near the axis, a small error is a large angle.
    turn = aside / np.hypot(np.abs(aside), 0.12)
    harmonics = np.cumprod(np.broadcast_to(turn[:, None], (len(turn), len(_HARMONICS))), axis=1)
    total: Array = np.zeros((len(anchors) * _RINGS * _LAYERS, len(_HARMONICS)), np.complex64)
    for outer, lower in np.ndindex(2, 2):
        at_ring, at_layer = np.floor(ring) + outer, np.floor(layer) + lower
        shares = weights * (1 - np.abs(ring - at_ring)) * (1 - np.abs(layer - at_layer))
        cell = (anchor * _RINGS + at_ring.astype(np.int64)) * _LAYERS + at_layer.astype(np.int64)
        total += coo_array((shares, (cell, np.arange(len(cell)))), (len(total), len(cell))) @ harmonics
    prints = total.reshape(len(anchors), -1, len(_HARMONICS))
    prints /= np.linalg.norm(prints, axis=(1, 2), keepdims=True) + 1e-9
    return np.ascontiguousarray(prints.transpose(2, 0, 1))


def _agreement(moving: Array, fixed: Array, angles: Array, reach_um: float) -> Array:
    """(n, n) 1 where two pairs of places, each with its rotation, can belong to one pose."""
    before, after = (each[:, None] - each for each in (moving.astype(np.float32), fixed.astype(np.float32)))
    span, slack = norms(before), reach_um / 4
    turned = _level(before) * np.exp(1j * angles[:, None]).astype(np.complex64)
    agree = (
        (span > 2 * slack)  # Overlapping fingerprints are no second opinion.
        & (np.abs(norms(after) - span) < slack + _STRAIN * span)
        & (np.abs(after[..., 0] - before[..., 0]) < slack + _SLOPE * span)
        & (np.abs(_level(after) - turned) < slack + _SAME_TURN * span)
        & (np.cos(angles[:, None] - angles) > np.cos(_SAME_TURN))
    )
    return np.asarray(agree & agree.T, np.float32)
