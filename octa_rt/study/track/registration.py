"""Laying one vessel network on another: from a rough pose, by closest points, to a smooth deformation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines, norms, unit
from octa_rt.study.track.pose import find_pose, neighbourhood_um, spread, turned_onto
from octa_rt.study.track.transform import Transform

_SEARCHES = ((1.25, 0.0), (2.0, 1.0), (4.0, 3.0))
"""The fingerprints' reach in neighbourhoods, and the power of the radius by which a vessel counts. The later ones
lean on wide vessels, for scans that have few capillaries in common."""
_ROUNDS = (
    *[(0.25, np.inf)] * 2,
    *[(0.15, np.inf)] * 2,
    *[(0.15, 1.5)] * 2,
    *[(0.12, 0.9)] * 4,
    *[(0.08, 0.6)] * 4,
    *[(0.05, 0.5)] * 3,
    *[(0.0, 0.5)] * 3,
)
"""In neighbourhoods: how far off a point may be and still count half, and the standard deviation of the Gaussian
that smooths the displacements. The first is never under a voxel. Infinite smoothing fits the affine part."""
_GRID_STEP, _MOST_NODES = 0.33, 200_000
"""In neighbourhoods. A network of scattered clumps gets a coarser grid."""
_MOST_POINTS = 30_000
_DAMPING = 0.03
"""Where the matched vessels are under this share of the usual amount, the displacement stays as it is."""
_ALIGNED = 0.8
"""The cosine of the angle within which two centrelines run the same way."""
_LEAST_MATCHED, _LEAST_LENGTH = 0.35, 8.0
"""Of one place, this share of the centrelines lies on the other scan's where the two overlap, and this many
neighbourhoods of length."""


@dataclass(frozen=True)
class Registration:
    transform: Transform
    matched_fraction: float = 1.0
    """Of the centrelines where the two overlap, the share that lies on the other's. It is the sparser scan's."""
    residual_um: float = 0.0
    """The median distance between those centrelines."""
    deformation_um: float = 0.0
    """The 95th percentile of their displacement beyond the affine map."""
    matched_length_um: float = 0.0


def register(moving: Centrelines, fixed: Centrelines, voxel_um: float, job: Job) -> Registration | None:
    """The map from `moving` to `fixed`, or None if they are not the same vessels."""
    scale = max(neighbourhood_um(moving), neighbourhood_um(fixed), 4 * voxel_um)
    target = _Target(fixed, voxel_um)
    for reach, width_power in _SEARCHES:
        if pairs := find_pose(moving, fixed, reach * scale, width_power, job):
            found = _judged(_refined(moving, target, pairs, scale, job), moving, target, scale)
            if found.matched_fraction >= _LEAST_MATCHED and found.matched_length_um >= _LEAST_LENGTH * scale:
                return found
    return None


class _Target:
    def __init__(self, lines: Centrelines, voxel_um: float) -> None:
        self.lines, self.voxel_um = lines, voxel_um
        self.tree = kd_tree(lines.points)

    def offsets(self, points: Array, tangents: Array, reach_um: float) -> tuple[Array, Array, Array]:
        """The (n, 3) ways from points to the nearest centreline, its directions, and the (n,) cosines to those.

        The cosine is 0 where there is none within reach.
        """
        distance, nearest = self.tree.query(points, distance_upper_bound=reach_um)
        nearest = np.minimum(nearest, len(self.lines.points) - 1)
        along, way = self.lines.tangents[nearest], self.lines.points[nearest] - points
        way -= along * np.einsum("nk,nk->n", way, along)[:, None]
        return way, along, np.abs(np.einsum("nk,nk->n", tangents, along)) * np.isfinite(distance)


def _refined(
    moving: Centrelines, target: _Target, pairs: tuple[Array, Array], scale: float, job: Job
) -> Transform:
    rows = spread(np.arange(len(moving.points)), _MOST_POINTS)
    points, tangents = moving.points[rows], moving.tangents[rows]
    # The axis of a wide vessel is less certain.
    certainty = 1 / (1 + (moving.values["mask_radius_um"][rows] / (4 * target.voxel_um)) ** 2)
    transform = turned_onto(*pairs)
    for _ in range(4):
        way = pairs[1] - transform.forward(pairs[0])
        weights = 1 / (1 + (norms(way) / max(np.median(norms(way)), scale / 8)) ** 2) ** 2
        transform = _affine_step(transform, pairs[0], way, weights[:, None, None] * np.eye(3), scale)
    low, high = points.min(axis=0), points.max(axis=0)
    step = max(_GRID_STEP * scale, float(np.cbrt(np.prod(high - low) / _MOST_NODES)))
    grid = np.zeros((*(np.ceil((high - low) / step).astype(np.int64) + 1), 3))
    transform = replace(transform, displacement_um=grid, corner_um=low, step_um=step)
    for number, (slack, smoothing) in enumerate(_ROUNDS):
        job.report(number / len(_ROUNDS))
        some = slice(None, None, 1 if smoothing < 0.8 else 1 + 3 * len(points) // _MOST_POINTS)
        slack_um, at = max(slack * scale, target.voxel_um), points[some]
        way, along, cosine = target.offsets(
            transform.forward(at), unit(tangents[some] @ transform.linear.T), 2.5 * slack_um
        )
        weights = certainty[some] * cosine**8 / (1 + (norms(way) / slack_um) ** 2) ** 2
        # A point may slide along its vessel.
        stiffness = weights[:, None, None] * (np.eye(3) - along[:, :, None] * along[:, None])
        if np.isinf(smoothing):
            transform = _affine_step(transform, at, way, stiffness, scale)
        else:
            transform = _deforming_step(transform, at, way, stiffness, smoothing * scale)
    return transform


def _affine_step(
    transform: Transform, points: Array, way: Array, stiffness: Array, scale: float
) -> Transform:
    """Move the (n, 3) points by `way` as well as an affine map can. `stiffness` is their (n, 3, 3) weight."""
    weights = np.einsum("nkk->n", stiffness) + 1e-12
    centre = np.average(points, axis=0, weights=weights)
    terms = np.column_stack([(points - centre) / scale, np.ones(len(points))])
    squares = (terms[:, :, None] * terms[:, None]).reshape(-1, 16)
    normal = (stiffness.reshape(-1, 9).T @ squares).reshape(3, 3, 4, 4).transpose(0, 2, 1, 3).reshape(12, 12)
    # What the points leave open, such as a stretch in depth of a thin scan, is held as it is.
    normal += np.diag(np.tile([_DAMPING] * 3 + [1e-6], 3)) * weights.sum()
    change = np.linalg.solve(normal, (np.einsum("njk,nk->jn", stiffness, way) @ terms).ravel()).reshape(3, 4)
    linear = change[:, :3] / scale
    return replace(
        transform,
        linear=transform.linear + linear,
        shift_um=transform.shift_um + change[:, 3] - linear @ centre,
    )


def _deforming_step(
    transform: Transform, points: Array, way: Array, stiffness: Array, smoothing_um: float
) -> Transform:
    """As `_affine_step`, but each node of the grid takes the shift that best suits the points around it."""
    shape = transform.displacement_um.shape[:3]
    node = np.ravel_multi_index(
        np.rint((points - transform.corner_um) / transform.step_um).astype(int).T, shape
    )
    upper = np.triu_indices(3)
    columns = (*stiffness[:, *upper].T, *np.einsum("njk,nk->jn", stiffness, way))
    sums = np.stack([np.bincount(node, each, np.prod(shape)) for each in columns]).reshape(-1, *shape)
    for size in shape:  # Each product moves the axis that it has smoothed to the end.
        blur = ndimage.gaussian_filter1d(np.eye(size), smoothing_um / transform.step_um, mode="constant")
        sums = np.tensordot(sums, blur, (1, 0))
    zz, zy, zx, yy, yx, xx, *pull = sums
    total = zz + yy + xx
    damping = _DAMPING * (total**2).sum() / (total.sum() + 1e-12) + 1e-12
    first, second, third = (
        np.stack(row) for row in ((zz + damping, zy, zx), (zy, yy + damping, yx), (zx, yx, xx + damping))
    )
    # Cramer's rule, which for 3 × 3 is several times quicker than a solver.
    minors = np.stack([np.cross(a, b, axis=0) for a, b in ((second, third), (third, first), (first, second))])
    change = (minors * pull).sum(axis=1) / (first * minors[0]).sum(axis=0)
    return replace(transform, displacement_um=transform.displacement_um + np.moveaxis(change, 0, -1))


def _judged(transform: Transform, moving: Centrelines, target: _Target, scale: float) -> Registration:
    """Seen from each network in turn, since either may have lost many vessels."""
    moved = _Target(replace(moving, points=transform.forward(moving.points)), target.voxel_um)
    sides = []
    for lines, other in ((moved.lines, target), (target.lines, moved)):
        rows = spread(np.arange(len(lines.points)), _MOST_POINTS // 2)
        way, _, cosine = other.offsets(lines.points[rows], lines.tangents[rows], scale / 4)
        near = norms(way) < np.maximum(target.voxel_um, lines.values["mask_radius_um"][rows] / 2)
        matched = near & (cosine > _ALIGNED)
        sides.append((matched.sum() / max(np.count_nonzero(cosine), 1), rows, matched, norms(way)))
    _, rows, matched, distance = sides[0]
    if not matched.any():
        return Registration(transform, 0.0)
    bent = norms(transform.displacement_at(moving.points[rows[matched]]))
    return Registration(
        transform,
        float(max(side[0] for side in sides)),
        float(np.median(distance[matched])),
        float(np.percentile(bent, 95)),
        float(matched.mean() * moving.lengths.sum()),
    )
