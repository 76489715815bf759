"""The mask and the skeleton of a corrected graph."""

from collections.abc import Sequence

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.review.network import Segment, as_lines
from octa_rt.review.volumes import Volumes


def edited_voxels(volumes: Volumes, lines: Centrelines, deleted: Sequence[Segment]) -> tuple[Array, Array]:
    """The mask and the skeleton within the measured box, where `lines` are the graph as it now is."""
    mask, skeleton = volumes.result.mask[volumes.box].copy(), volumes.result.skeleton[volumes.box].copy()
    if deleted:
        _erase(mask, skeleton, as_lines(deleted), lines, volumes)
    _paint(mask, skeleton, lines, volumes)
    return mask, skeleton


def _erase(mask: Array, skeleton: Array, deleted: Centrelines, kept: Centrelines, volumes: Volumes) -> None:
    """Clear the voxels round deleted lines that are nearer to their wall than to any other vessel's."""
    spacing = volumes.lumen.spacing
    reach = 2 * np.nan_to_num(deleted.values["mask_radius_um"]) + 2 * spacing.max()
    voxels = _balls(deleted.points, reach, volumes)
    voxels = voxels[(mask | skeleton)[tuple(voxels.T)]]

    def distances(lines: Centrelines) -> tuple[Array, Array]:
        """To the nearest centreline, and to its wall."""
        to_axis, rows = kd_tree(lines.points).query(voxels * spacing)
        return to_axis, to_axis - np.append(np.nan_to_num(lines.values["mask_radius_um"]), 0)[rows]

    (axis, wall), (kept_axis, kept_wall) = distances(deleted), distances(kept)
    outside = (wall < kept_wall) & (kept_wall > volumes.lumen.pitch / 2)
    mask[tuple(voxels[outside].T)] = skeleton[tuple(voxels[outside].T)] = False
    # Within the vessel that stays, the stump is eaten from its tip, which cannot break that vessel's own line.
    stump = skeleton[tuple(voxels.T)] & (axis < kept_axis)
    for voxel in voxels[stump][np.argsort(-kept_axis[stump])]:
        around = tuple(slice(max(at - 1, 0), at + 2) for at in voxel)
        skeleton[tuple(voxel)] = np.count_nonzero(skeleton[around]) > 2


def _paint(mask: Array, skeleton: Array, lines: Centrelines, volumes: Volumes) -> None:
    """Add the drawn lines to the skeleton, and as tubes where the mask lacks them."""
    drawn = lines.values["drawn"]
    missing = drawn & ~mask[tuple(volumes.voxels(lines.points).T)]
    radii = np.nan_to_num(lines.values["mask_radius_um"][missing])
    mask[tuple(_balls(lines.points[missing], radii, volumes).T)] = True
    voxels = volumes.voxels(lines.points)
    rows = np.flatnonzero((drawn[:-1] | drawn[1:]) & (lines.place[1:] > 0))
    links = list(zip(voxels[rows], voxels[rows + 1], strict=True))
    # A smooth centreline lies a little off the skeleton, and runs on beyond it to the vessel's tip.
    handovers = rows[drawn[rows] != drawn[rows + 1]]
    for row in (*handovers, *lines.tips[drawn[lines.tips] & (lines.degrees > 1)]):
        reach = 2 * np.nan_to_num(lines.values["mask_radius_um"][[row]]) + 3 * volumes.lumen.spacing.max()
        near = _balls(lines.points[[row]], reach, volumes)
        if len(near := near[skeleton[tuple(near.T)]]):
            links.append(
                (voxels[row], near[np.argmin(norms(near * volumes.lumen.spacing - lines.points[row]))])
            )
    for start, stop in links:
        line = tuple(np.rint(np.linspace(start, stop, np.abs(stop - start).max() + 1)).astype(int).T)
        mask[line] = skeleton[line] = True


def _balls(centres: Array, radii: Array, volumes: Volumes) -> Array:
    """(n, 3) the voxels within any of these balls."""
    shape = volumes.lumen.mask.shape
    found = [np.empty(0, np.int64)]
    for centre, radius in zip(centres, radii, strict=True):
        low, high = volumes.voxels(np.array([centre - radius, centre + radius]))
        voxels = np.indices(high - low + 1).reshape(3, -1).T + low
        inside = norms(voxels * volumes.lumen.spacing - centre) <= radius
        found.append(np.ravel_multi_index(tuple(voxels[inside].T), shape))
    return np.column_stack(np.unravel_index(np.unique(np.concatenate(found)), shape))
