"""Where junctions and free ends lie, judged from the plain stretches of vessel that lead to them."""

from dataclasses import dataclass, fields

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.caps import fit_caps
from octa_rt.graph.centrelines import norms, unit
from octa_rt.graph.lumen import Lumen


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
    behind: Array
    """(n, 3) a point of the stretch a little further back, which tells its bend."""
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
    a flat one at its end face. One that is a single voxel wide, or whose fit strays, stays as it is.
    """
    direction, radius = stubs.direction, stubs.radius
    to_tip = np.einsum("nk,nk->n", stubs.tip - stubs.point, direction)
    reach, face = lumen.reach(
        stubs.point, direction, np.maximum(to_tip, 0) + 4 * (radius + lumen.spacing.max())
    )
    voxels_per_um = np.maximum(np.abs(direction) / lumen.spacing, 1e-9)
    cut, on_face = face >= 0, lumen.on_face(stubs.tip)
    length = reach - np.minimum(0.5 / voxels_per_um[np.arange(len(face)), face], reach)
    ends = stubs.point + length[:, None] * direction

    single_file = lumen.section_area(radius) < 1.1 * lumen.spacing.prod() * voxels_per_um.max(axis=1)
    single_file |= radius < lumen.single_voxel_radius
    capped = ~(single_file | cut | on_face)
    search = np.maximum(reach, to_tip + radius) + 1.5 * lumen.spacing.max()
    own = stubs[capped]
    ends[capped] = fit_caps(lumen, own.point, own.direction, own.behind, own.radius, search[capped])
    capped &= norms(ends - stubs.tip) < 3 * radius + 2 * lumen.spacing.max()
    placed = capped | cut & ~single_file
    return np.where(placed[:, None], ends, stubs.tip), cut | on_face, placed
