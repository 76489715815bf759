"""Which segments are no vessels: spurs of a rough wall, and those that the image does not show."""

from collections.abc import Callable

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, kernel
from octa_rt.graph.centrelines import Centrelines, norms, unit
from octa_rt.graph.loops import open_tiny_loops
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.tracing import incidence

_ASIDE_LENGTHS, _ASIDE_RADII = 0.7, 1.5  # Of a branch: how far beside it the parent's own wall is looked for.
_STANDS_OUT_RADII = (
    0.6  # Beyond that wall, and a voxel more. The rim of a vessel along a face stands out less.
)
_STRAIGHT_TO_FACE = (
    0.6  # The sine of 37°. A prong of the parent's own cut end meets the face at more of a slant.
)
_STOUT = 0.4  # Of the parent's radius: wider than a bump on its wall.

_MIN_CORRELATION = 0.5  # With a Gaussian, as in Stefan and Lee (2020).
_WIDE_VOXELS = 6.0  # In radius. The section of a wider vessel is flat on top.
_BRIGHT = 0.75  # Of the way from the tissue's brightness to the vessels': a segment that bright is there.
_FEWEST_SECTIONS = 3  # The few of a short link between two junctions cut through those.


def prune_wall(lines: Centrelines, lumen: Lumen, radii: float) -> Centrelines:
    """Remove the tiny loops and the spurs that a rough wall makes, until none is left."""
    lines = open_tiny_loops(lines, lumen, radii)
    while True:
        pruned = _prune_spurs(lines, lumen, radii)
        lines = pruned if len(pruned) == len(lines) else open_tiny_loops(pruned, lumen, radii)
        if len(lines) == len(pruned):
            return lines


def _prune_spurs(lines: Centrelines, lumen: Lumen, radii: float) -> Centrelines:
    """Remove free branches that never reach further from their parent's axis than `radii` times its radius.

    Two voxels are allowed on top of that. A branch that runs along inside its parent goes too. One that a face cuts
    may be longer than it looks, so it is let off half a radius, and a voxel more if it is too stout for a bump.
    """

    def is_spur(lines: Centrelines, root: Array) -> Array:
        graph = (lines.points, lines.starts, lines.ends.ravel(), *incidence(lines.ends))
        furthest, beside = (lines.points[index] for index in _furthest_out(*graph, root))
        distance, outwards = norms(furthest - beside), unit(furthest - beside)
        places = np.concatenate([lines.points[lines.tips.ravel()[root]], beside, furthest])
        at_root, at_parent, own = lumen.local_radius(places).reshape(3, -1)
        voxel = norms(outwards * lumen.spacing)  # Its extent that way, which a slight tilt hardly changes.
        # A flat parent is wider in some directions than its radius says, on either side of the branch alike.
        nearest = _ASIDE_RADII * own + lumen.pitch
        widest = np.maximum(_ASIDE_LENGTHS * distance, nearest)
        extent = lumen.reach_beside(beside, outwards, widest, 2 * distance)
        # Unless those rays ran up other branches, as in a comb: then there is tissue in between.
        for aside in (nearest, (nearest + widest) / 2):
            flat = extent - voxel > at_parent
            extent[flat] = lumen.reach_beside(beside[flat], outwards[flat], aside[flat], extent[flat])
        radius = np.max([at_root, at_parent, extent - voxel], axis=0)
        allowed = radii * radius + 2 * voxel + 1e-6
        # Not the prongs into which a flat vessel's own cut end thins, which share its patch of the face.
        faces = lumen.faces_at(furthest)
        foot = np.where(faces, furthest, beside)
        cut = faces.any(axis=1) & (
            ~lumen.contains(foot) | (norms(foot - furthest) < _STRAIGHT_TO_FACE * distance)
        )
        no_bump = (own > _STOUT * radius) & (norms(foot - beside) > 1.5 * voxel)
        allowed -= cut * (radius / 2 + voxel * no_bump)
        allowed = np.maximum(allowed, extent + _STANDS_OUT_RADII * radius + voxel)
        # The skeleton stops short of the wall, by more the wider the branch.
        return np.asarray(distance + lumen.reach(furthest, outwards, distance)[0] < allowed)

    return _prune_branches(lines, lumen, is_spur) if radii else lines


def prune_short(lines: Centrelines, lumen: Lumen, min_length_um: float) -> Centrelines:
    """Remove free branches shorter than `min_length_um`."""
    return _prune_branches(lines, lumen, lambda lines, root: lines.lengths[root // 2] < min_length_um)


def _prune_branches(
    lines: Centrelines, lumen: Lumen, is_doomed: Callable[[Centrelines, Array], Array]
) -> Centrelines:
    """Remove free branches, shortest first, until `is_doomed` names none of them by its end at the junction.

    Every junction keeps two branches, so a vessel is never eaten from its end and no component goes. One that runs
    to a face is the last to go.
    """
    while True:
        lumen.job.check()
        degrees = lines.degrees.ravel()
        root = np.flatnonzero((lines.degrees > 2) & (lines.degrees[:, ::-1] == 1))
        root = root[is_doomed(lines, root)] if len(root) else root
        leaves = lumen.on_face(lines.points[lines.tips.ravel()[root ^ 1]])
        root = root[np.lexsort((lines.lengths[root // 2].round(6), leaves, lines.ends.ravel()[root]))]
        node = lines.ends.ravel()[root]
        root = root[np.arange(len(root)) - np.searchsorted(node, node) < degrees[root] - 2]
        if not len(root):
            return lines
        lines = lines.without(root // 2)


@kernel
def _furthest_out(
    points: Array, starts: Array, vertices: Array, ends: Array, first: Array, roots: Array
) -> tuple[Array, Array]:
    """Which of three points on each branch is furthest from the other lines at its root, and their nearest point.

    `points` is (n, 3) in µm and `roots` (m,) the branches' ends at their junctions. Both results are (m,) indices.
    """
    furthest, beside = np.zeros(len(roots), np.int64), np.zeros(len(roots), np.int64)
    for i, root in enumerate(roots):
        count, longest = starts[root // 2 + 1] - starts[root // 2], -1.0
        for third in range(1, 4):
            point, least, nearest = _along(starts, root, (count - 1) * third // 3), np.inf, 0
            for end in ends[first[vertices[root]] : first[vertices[root] + 1]]:
                for step in range(
                    min(starts[end // 2 + 1] - starts[end // 2], 2 * count) if end != root else 0
                ):
                    other, square = _along(starts, end, step), 0.0
                    for k in range(3):
                        square += (points[point, k] - points[other, k]) ** 2
                    if square < least - 1e-6:
                        least, nearest = square, other
            if least > longest + 1e-6:
                longest, furthest[i], beside[i] = least, point, nearest
    return furthest, beside


@inline
def _along(starts: Array, end: int, steps: int) -> int:
    """The point that is `steps` into a line from one of its ends."""
    return starts[end // 2 + 1] - 1 - steps if end % 2 else starts[end // 2] + steps  # type: ignore[no-any-return]


def prune_unseen(lines: Centrelines, pitch_um: float) -> Centrelines:
    """Remove segments whose sections correlate poorly with a Gaussian, worst first (Stefan and Lee 2020).

    One stays if its going would make a new free end, or if it is wide or as bright as the other vessels: then the
    fit fails only for want of a peak. All stay if most of the network fits poorly, as on a scan full of speckle.
    """
    correlation = lines.mean(np.sqrt(lines.values["fit_r2"]))
    good = correlation >= _MIN_CORRELATION
    if not good.any() or lines.lengths[good].sum() < 0.5 * lines.lengths.sum():
        return lines
    brightness = lines.mean(lines.values["brightness"])
    vessel = np.median(brightness[good])
    tissue = np.median(lines.mean(lines.values["background"])[good])
    wide = lines.mean(lines.values["radius_um"]) > _WIDE_VOXELS * pitch_um
    judged = (lines.sum(lines.values["measured"]) >= _FEWEST_SECTIONS) | (lines.degrees == 1).any(axis=1)
    doubtful = np.flatnonzero(
        (correlation < _MIN_CORRELATION)
        & (brightness < tissue + _BRIGHT * (vessel - tissue))
        & judged
        & ~wide
    )
    degree, keep = np.bincount(lines.ends.ravel()), np.ones(len(lines), bool)
    for row in doubtful[np.argsort(correlation[doubtful], kind="stable")]:
        ends = lines.ends[row]
        if (degree[ends] - 1 - (ends[0] == ends[1]) != 1).all():
            np.subtract.at(degree, ends, 1)
            keep[row] = False
    return lines.select(keep).merged()
