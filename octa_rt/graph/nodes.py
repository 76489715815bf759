"""Where junctions and free ends lie, judged from the plain stretches of vessel that lead to them."""

from dataclasses import dataclass, fields

import numpy as np

from octa_rt.arrays import Array
from octa_rt.graph.centrelines import norms
from octa_rt.graph.lumen import Lumen, section_axes
import os

P = eval(os.environ.get("P", "{}"))

# Rays along a vessel, at these fractions of its radius from the axis, tell a round end from a flat one.
_INNER, _OUTER = 0.3, 0.75
_ANGLES = (np.arange(8) + 0.5) * np.pi / 4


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
    normal, pull = np.tile(P.get("eps", 0.02) * np.eye(3), (len(nodes), 1, 1)), np.zeros((len(nodes), 3, 1))
    np.add.at(normal, node, across)
    np.add.at(pull, node, across @ (stubs.point - stubs.tip)[:, :, None])
    shift = np.linalg.solve(normal, pull)[:, :, 0]
    tip, most = stubs.tip[first], P.get("most", 3) * stubs.node_radius[first]
    shift *= (most / np.maximum(norms(shift), most))[:, None]
    for _ in range(3):
        shift[~lumen.contains(tip + shift)] /= 2
    return np.asarray((tip + shift)[node])


def place_free_ends(stubs: Stubs, lumen: Lumen) -> tuple[Array, Array, Array]:
    """Each end's place, whether a face cuts the vessel there, and whether the end was moved at all.

    A cut vessel ends where its axis meets the outermost voxels' centres, a round one at the centre of its cap, and
    a flat one half a voxel inside. One that is a single voxel wide, or that bends too much to follow, stays as it is.
    """
    direction, radius = stubs.direction, stubs.radius
    to_tip = np.einsum("nk,nk->n", stubs.tip - stubs.point, direction)
    limit = np.maximum(to_tip, 0) + 4 * radius + 4 * lumen.spacing.max()
    reach, face = lumen.reach(stubs.point, direction, limit)
    inner, outer = (_reach_beside(stubs, lumen, fraction, limit, reach) for fraction in (_INNER, _OUTER))

    inner_cap, outer_cap = (np.sqrt(1 - fraction**2) * radius for fraction in (_INNER, _OUTER))
    voxels_per_um = np.maximum(np.abs(direction) / lumen.spacing, 1e-9)
    round_end = inner - outer > 0.4 * (inner_cap - outer_cap)
    length = inner - np.where(round_end, inner_cap, 0.5 / voxels_per_um.max(axis=1))
    cut = face >= 0
    length[cut] = reach[cut] - np.minimum(0.5 / voxels_per_um[cut, face[cut]], reach[cut])

    voxel_section = lumen.spacing.prod() * voxels_per_um.sum(axis=1)
    placed = (np.pi * radius**2 > 1.2 * voxel_section) & (cut | (reach > to_tip - radius / 2))
    ends = stubs.point + np.maximum(length, lumen.pitch / 4)[:, None] * direction
    return np.where(placed[:, None], ends, stubs.tip), cut | lumen.on_face(stubs.tip), placed


def _reach_beside(stubs: Stubs, lumen: Lumen, fraction: float, limit: Array, on_axis: Array) -> Array:
    """The median reach of a ring of rays along the axis. Those that start outside the vessel do not count."""
    first, second = section_axes(stubs.direction)
    ring = first[:, None] * np.cos(_ANGLES)[:, None] + second[:, None] * np.sin(_ANGLES)[:, None]
    origins = (stubs.point[:, None] + fraction * stubs.radius[:, None, None] * ring).reshape(-1, 3)
    rays = len(_ANGLES)
    reach, _ = lumen.reach(origins, stubs.direction.repeat(rays, axis=0), limit.repeat(rays))
    inside = lumen.contains(origins).reshape(-1, rays)
    ordered = np.sort(np.where(inside, reach.reshape(-1, rays), np.inf))
    count, row = inside.sum(axis=1), np.arange(len(inside))
    return np.where(count > 0, (ordered[row, (count - 1) // 2] + ordered[row, count // 2]) / 2, on_axis)
