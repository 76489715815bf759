"""Where junctions and free ends lie, judged from the plain stretches of vessel that lead to them."""

import math
from dataclasses import dataclass, fields

import numpy as np

from octa_rt.arrays import Array
from octa_rt.graph.centrelines import norms, unit
from octa_rt.graph.lumen import Lumen
from octa_rt.jit import kernel

_BINS_PER_VOXEL = 16
_VESSEL_VOTE = 3


@dataclass(frozen=True)
class Stubs:
    """One row for each end of a line."""

    node: Array
    tip: Array
    """(n, 3) where the node is now."""
    point: Array
    """(n, 3) where the line's plain stretch stops."""
    direction: Array
    """(n, 3) in which it was heading there."""
    radius: Array
    node_radius: Array
    trust: Array
    """From 0 to 1: whether the stretch is long enough to have a direction."""

    def __getitem__(self, rows: Array) -> "Stubs":
        return Stubs(*(getattr(self, column.name)[rows] for column in fields(self)))


def place_junctions(stubs: Stubs, lumen: Lumen) -> Array:
    """(n, 3) for each stub, the point nearest to the axes of all stubs of its node, by least squares.

    Thinning puts a fork where the branches' walls part, which at an acute angle is well past where their axes do.
    """
    nodes, first, node = np.unique(stubs.node, return_index=True, return_inverse=True)
    across = np.eye(3) - stubs.direction[:, :, None] * stubs.direction[:, None, :]
    across *= (stubs.trust * np.minimum(stubs.radius / stubs.node_radius, 1) ** 2)[:, None, None]
    normal, pull = np.tile(0.01 * np.eye(3), (len(nodes), 1, 1)), np.zeros((len(nodes), 3, 1))
    np.add.at(normal, node, across)
    np.add.at(pull, node, across @ (stubs.point - stubs.tip)[:, :, None])
    shift = np.linalg.solve(normal, pull)[:, :, 0]
    tip, heading = stubs.tip[first], unit(shift)
    in_sight = 0.9 * lumen.reach(tip, heading, 3 * stubs.node_radius[first])[0]
    shift = np.minimum(norms(shift), in_sight)[:, None] * heading
    return np.asarray((tip + shift)[node])


def place_free_ends(stubs: Stubs, lumen: Lumen) -> tuple[Array, Array, Array]:
    """Each end's place, whether a face cuts the vessel there, and whether the end was moved at all.

    A cut vessel ends where its axis meets the outermost voxels' centres, a round one at the centre of its cap, and
    a flat one at its end face. One that is a single voxel wide, or that bends too much to follow, stays as it is.
    """
    direction, radius = stubs.direction, stubs.radius
    to_tip = np.einsum("nk,nk->n", stubs.tip - stubs.point, direction)
    reach, face = lumen.reach(
        stubs.point, direction, np.maximum(to_tip, 0) + 4 * (radius + lumen.spacing.max())
    )
    length = _length_to_cap(stubs, lumen, np.maximum(reach, to_tip + radius) + lumen.spacing.max())

    voxels_per_um = np.maximum(np.abs(direction) / lumen.spacing, 1e-9)
    cut = face >= 0
    length[cut] = reach[cut] - np.minimum(0.5 / voxels_per_um[cut, face[cut]], reach[cut])

    single_file = np.pi * radius**2 < 1.1 * lumen.spacing.prod() * voxels_per_um.max(axis=1)
    single_file |= radius < lumen.single_voxel_radius
    on_face = lumen.on_face(stubs.tip)
    placed = ~single_file & (cut | (~on_face & (length > to_tip - 2 * radius - lumen.spacing.max())))
    ends = stubs.point + length[:, None] * direction
    return np.where(placed[:, None], ends, stubs.tip), cut | on_face, placed


def _length_to_cap(stubs: Stubs, lumen: Lumen, search: Array) -> Array:
    def piece(start: int, stop: int) -> Array:
        part = slice(start, stop)
        rays = (stubs.point[part], stubs.direction[part], stubs.radius[part], search[part])
        return _fit_caps(lumen.filled, lumen.spacing, *rays, lumen.pitch)

    dome, flat = np.concatenate([np.empty((2, 3, 0)), *lumen.job.map_range(piece, len(search), 256)], axis=2)
    # A bar along an axis ends on its last voxels' centres, like a line of single voxels. Otherwise an end is
    # round unless the voxels clearly say that it is flat.
    along = np.abs(stubs.direction)
    bar = (along.max(axis=1) > 0.995) & (lumen.spacing[along.argmax(axis=1)] < 1.1 * lumen.pitch)
    is_flat = bar & (flat[0] == 0) | (flat[0] + _VESSEL_VOTE < 0.6 * dome[0])
    to_flat = np.where(bar, flat[1], flat[1:].mean(axis=0))
    return np.asarray(np.where(is_flat, to_flat, dome[1:].mean(axis=0)))


@kernel
def _fit_caps(
    mask: Array, spacing: Array, points: Array, directions: Array, radii: Array, search: Array, pitch: float
) -> Array:
    """Slide a round and a flat cap along each ray, to where a tube that ends there gets most voxels right.

    Returns (2, 3, n): for each cap the fewest votes against it, and the least and the greatest length with those.
    """
    found, step = np.empty((2, 3, len(points))), pitch / _BINS_PER_VOXEL
    low, high = np.empty(3, np.int64), np.empty(3, np.int64)
    for i in range(len(points)):
        radius, behind = radii[i], math.ceil(radii[i] / step)
        outer, in_favour = radius + pitch, 0
        votes = np.zeros((2, behind + int(search[i] / step) + 2), np.int64)
        for k in range(3):
            back, ahead = (
                points[i, k] - radius * directions[i, k],
                points[i, k] + search[i] * directions[i, k],
            )
            low[k] = math.ceil((min(back, ahead) - outer) / spacing[k])
            high[k] = math.floor((max(back, ahead) + outer) / spacing[k]) + 1
        for z in range(low[0], high[0]):
            for y in range(low[1], high[1]):
                for x in range(low[2], high[2]):
                    dz, dy, dx = (
                        z * spacing[0] - points[i, 0],
                        y * spacing[1] - points[i, 1],
                        x * spacing[2] - points[i, 2],
                    )
                    along = dz * directions[i, 0] + dy * directions[i, 1] + dx * directions[i, 2]
                    dome = radius**2 - (dz * dz + dy * dy + dx * dx - along * along)
                    if dome < radius**2 - outer**2 or not -radius < along < search[i]:
                        continue
                    within = 0 <= z < mask.shape[0] and 0 <= y < mask.shape[1] and 0 <= x < mask.shape[2]
                    # The axis may be a little off, so vessel counts for more than tissue, and further out.
                    core = dome > 0.1 * radius**2
                    vote = _VESSEL_VOTE if within and mask[z, y, x] else -1 if core else 0
                    in_favour += max(vote, 0)
                    rise = math.sqrt(dome) if core else radius
                    votes[0, max(behind + math.floor((along - rise) / step + 0.501), 0)] += vote
                    votes[1, behind + math.floor(along / step + 0.501)] += vote
        for cap in range(2):
            against = in_favour
            found[cap, 0, i] = np.inf
            for place in range(votes.shape[1]):
                against -= votes[cap, place]
                if against < found[cap, 0, i]:
                    found[cap, 0, i], found[cap, 1, i] = against, (place - behind) * step
                if against == found[cap, 0, i]:
                    found[cap, 2, i] = (place - behind + 1) * step
    return found
