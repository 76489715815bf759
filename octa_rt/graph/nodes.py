"""Where junctions and free ends lie, judged from the plain stretches of vessel that lead to them."""

from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.caps import fit_caps
from octa_rt.graph.centrelines import norms, unit
from octa_rt.graph.lumen import Lumen

_INERTIA = 0.03  # Holds a junction whose branches say nothing of its place. A good branch has the weight 1.
_FURTHEST_RADII = 3.0  # How far thinning can leave a node from its place, as at a fork of 35°.
_SHORT_OF_WALL = 0.9  # Of the way to the wall, so that a junction stays within the vessel.
_SHARE_OF_LINK = (
    0.6  # Of the way to the next node: two junctions can meet, but not pass each other and fold the line.
)
_TOWARDS = 0.5  # The cosine of 60°, within which a junction moves along a line.
_IRREGULAR = 0.3  # Below this `regularity`, the heading is no guide, and an end moves half as far at most.
_SEARCH_RADII = 4.0  # How far past a free end a face or a cap is looked for.
_SINGLE_FILE = 1.1  # In voxels of section: one voxel, and the error of measuring it.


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
    chord: Array
    """(n, 3) from the node to the line's other end."""
    regularity: Array
    """From 0 to 1: how like a cylinder the vessel is."""
    trust: Array
    """From 0 to 1: whether the stretch is long enough to have a direction."""

    def plus(self, *others: "Stubs") -> "Stubs":
        return Stubs(
            *(np.concatenate([getattr(each, name) for each in (self, *others)]) for name in vars(self))
        )

    def __getitem__(self, rows: Array) -> "Stubs":
        return Stubs(*(column[rows] for column in vars(self).values()))


def place_junctions(stubs: Stubs, lumen: Lumen) -> Array:
    """(n, 3) for each stub, the point nearest to the axes of all stubs of its node, by least squares.

    Thinning puts a fork where the branches' walls part, which at an acute angle is well past where their axes do.
    """
    nodes, first, node = np.unique(stubs.node, return_index=True, return_inverse=True)
    across = np.eye(3) - stubs.direction[:, :, None] * stubs.direction[:, None, :]
    across *= (stubs.trust * stubs.regularity * np.minimum(stubs.radius / stubs.node_radius, 1) ** 2)[
        :, None, None
    ]
    normal, pull = np.tile(_INERTIA * np.eye(3), (len(nodes), 1, 1)), np.zeros((len(nodes), 3, 1))
    np.add.at(normal, node, across)
    np.add.at(pull, node, across @ (stubs.point - stubs.tip)[:, :, None])
    shift = np.linalg.solve(normal, pull)[:, :, 0]
    tip, heading = stubs.tip[first], unit(shift)
    in_sight = _SHORT_OF_WALL * lumen.reach(tip, heading, _FURTHEST_RADII * stubs.node_radius[first])[0]
    towards = np.einsum("nk,nk->n", unit(stubs.chord), heading[node])
    ahead = (towards > _TOWARDS) & stubs.chord.any(axis=1)
    np.minimum.at(in_sight, node[ahead], _SHARE_OF_LINK * norms(stubs.chord[ahead]) / towards[ahead])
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
        stubs.point, direction, np.maximum(to_tip, 0) + _SEARCH_RADII * (radius + lumen.spacing.max())
    )
    voxels_per_um = np.maximum(np.abs(direction) / lumen.spacing, 1e-9)
    cut, on_face = face >= 0, lumen.on_face(stubs.tip)
    length = reach - np.minimum(0.5 / voxels_per_um[np.arange(len(face)), face], reach)
    ends = stubs.point + length[:, None] * direction

    single_file = lumen.section_area(radius) < _SINGLE_FILE * lumen.spacing.prod() * voxels_per_um.max(axis=1)
    single_file |= radius < lumen.single_voxel_radius
    capped = ~(single_file | cut | on_face)
    search = np.maximum(reach, to_tip + radius) + 1.5 * lumen.spacing.max()
    own = stubs[capped]
    ends[capped] = fit_caps(lumen, own.point, own.direction, own.behind, own.radius, search[capped])
    moved = (norms(ends - stubs.tip) - 2 * lumen.spacing.max()) / radius
    strays = (stubs.regularity < _IRREGULAR) & (moved > _FURTHEST_RADII / 2)
    capped &= (moved < _FURTHEST_RADII) & ~strays
    cut &= ~strays
    placed = capped | cut & ~single_file
    return np.where(placed[:, None], ends, stubs.tip), cut | on_face, placed
