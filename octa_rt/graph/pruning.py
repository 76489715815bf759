"""Which segments are no vessels: spurs of a rough wall, and those that the image does not show."""

from collections.abc import Callable

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.apart import Apart
from octa_rt.graph.centrelines import Centrelines, norms, unit
from octa_rt.graph.loops import open_tiny_loops
from octa_rt.graph.lumen import Lumen

# Half the chord that makes a branch part of a wall: in its heights, and at least in its own radii.
_WALL_HEIGHTS, _WALL_RADII = 0.6, 1.5
_STRAIGHT_TO_FACE = (
    0.6  # The sine of 37°. A prong of the parent's own cut end meets the face at more of a slant.
)
_PRONGS_FROM_VOXELS = 2.5  # The radius from which a vessel's cut end can thin to prongs.
_STOUT, _STOUT_VOXELS = 0.4, 1.3  # Of the parent's radius, and from its axis: more than a bump on its wall.
_CUT_RADII = 1.3  # A stout branch that a face cuts need only stand clearly out of its parent's wall.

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

    Two voxels are allowed on top of that. A flat or lumpy parent is wider in some directions than its radius says,
    so a branch also goes if the vessel is still broad where the branch should have left it. One that a face cuts may
    be longer than it looks, and is let off some of that. One that runs beside its parent behind a wall always stays.
    """

    def is_spur(lines: Centrelines, root: Array) -> Array:
        apart = Apart.of(lines, lumen, root // 2, *_sisters(lines, root))
        furthest, beside = apart.furthest, apart.beside
        distance, outwards = norms(furthest - beside), unit(furthest - beside)
        junction = lines.points[lines.tips.ravel()[root]]
        places = np.concatenate([junction, beside, furthest])
        at_root, at_parent, own = lumen.local_radius(places).reshape(3, -1)
        radius = np.maximum(at_root, at_parent)
        voxel = norms(outwards * lumen.spacing)  # Its extent that way, which a slight tilt hardly changes.
        # The skeleton stops short of the wall, by more the wider the branch.
        height = distance + lumen.reach(furthest, outwards, distance)[0]

        # Not the prongs into which a wide vessel's own cut end thins, which share its patch of the face.
        faces = lumen.faces_at(furthest)
        foot = np.where(faces, furthest, beside)
        prong = lumen.contains(foot) & (norms(foot - furthest) >= _STRAIGHT_TO_FACE * distance)
        cut = faces.any(axis=1) & ~(prong & (radius >= _PRONGS_FROM_VOXELS * lumen.pitch))
        stout = cut & (own > _STOUT * radius) & (norms(foot - beside) > _STOUT_VOXELS * voxel)
        spur = height < (radii - cut / 2) * radius + (2 - _STOUT_VOXELS * stout) * voxel + 1e-6

        neck = np.where(stout, (height - voxel / 2) / min(_CUT_RADII, radii), (height - 2 * voxel) / radii)
        broad = np.maximum(_WALL_HEIGHTS * height, _WALL_RADII * own + lumen.pitch)
        places = junction + (furthest - junction) * (neck / np.maximum(distance, 1e-9))[:, None]
        ask = ~spur & lumen.contains(places)
        spur[ask] = (
            lumen.longest_chord(places[ask], unit(furthest - junction)[ask], 2 * broad[ask])
            > 2 * broad[ask] - 1e-6
        )
        return np.asarray(spur & ~apart.is_walled_off(radius, lumen))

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


def _sisters(lines: Centrelines, root: Array) -> tuple[Array, Array]:
    """As `Apart.of` takes them: the other lines at each `root`, for twice as far as its own line goes."""
    ends, first = lines.incidence
    node = lines.ends.ravel()[root]
    owner = np.repeat(np.arange(len(root)), first[node + 1] - first[node])
    end = ends[first[node][owner] + np.arange(len(owner)) - np.searchsorted(owner, owner)]
    owner, end = owner[end != root[owner]], end[end != root[owner]]
    reach = 2 * np.diff(lines.starts)[root // 2][owner, None] * np.array([-1, 1])
    return owner, np.clip(lines.tips.ravel()[end, None] + reach, *lines.tips[end // 2].T[..., None])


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
    return lines.merged(keep)
