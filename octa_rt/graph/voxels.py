"""Between a skeleton's voxels and the lines through them."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.pruning import prune_wall
from octa_rt.graph.tracing import link_voxels
from octa_rt.skeleton.bits import BitMask
from octa_rt.skeleton.thinning import trim_corners


def trace_skeleton(voxels: Array, lumen: Lumen, prune_radii: float) -> tuple[Centrelines, Array]:
    """The skeleton's lines without the spurs and loops of a rough wall, and the places of voxels on their own."""
    links, places = link_voxels(voxels, lumen.mask.shape), voxels * lumen.spacing
    lines = prune_wall(Centrelines.traced(places, links, {}), lumen, prune_radii)
    return lines, places[np.bincount(links.ravel(), minlength=len(voxels)) == 0]


def skeleton_of(traced: Centrelines, specks: Array, lumen: Lumen) -> BitMask:
    """The skeleton that is left of traced lines."""
    places = np.concatenate([traced.points, specks])
    skeleton = BitMask.of_voxels(np.rint(places / lumen.spacing).astype(np.int64), lumen.mask.shape)
    trim_corners(skeleton, lumen.job)
    return skeleton


def draw_bridges(skeleton: BitMask, lines: Centrelines, lumen: Lumen) -> None:
    """Add a straight line of voxels for each bridge, between the voxels nearest to its ends."""
    edges = np.flatnonzero(np.diff(lines.values["bridged"], prepend=False, append=False))
    tips = lines.points[np.stack([edges[::2], edges[1::2] - 1], axis=1)]
    voxels = skeleton.voxels(lumen.job)
    for start, stop in voxels[kd_tree(voxels * lumen.spacing).query(tips)[1]]:
        skeleton.set(np.rint(np.linspace(start, stop, np.abs(stop - start).max() + 1)).astype(np.int64))
    trim_corners(skeleton, lumen.job)
