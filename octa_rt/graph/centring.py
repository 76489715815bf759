"""From chains of voxels to smooth centrelines through the centroids of the mask's sections.

Thinning is trustworthy only where a vessel is a plain tube. Near a junction or an end it bends and stops short, so
those stretches are dropped, and each node is placed where the vessels that lead to it point. That in turn holds
only for round vessels. The section of an irregular one has no steady centroid and its axis points anywhere, so the
less round a vessel is, the nearer it stays to where thinning left it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.centrelines import HALF, Centrelines, Part, norms
from octa_rt.graph.folds import unfolded
from octa_rt.graph.lumen import Lumen, Sections
from octa_rt.graph.nodes import Stubs, place_free_ends, place_junctions
from octa_rt.graph.tracing import components, offsets
from octa_rt.graph.tubes import end_radii, plain_span, typical_radius

# In radii of the node: how near to it the sections are used, and how near two junctions are one.
_FREE_MARGIN, _JUNCTION_MARGIN, _SAME_JUNCTION = 0.45, 0.3, 0.5
_FIRST_STEP_VOXELS = 1.7  # The first round only finds the way, so fewer sections will do.
_STAIRCASE_VOXELS = 1.5  # The longest wiggle that thinning leaves in a straight vessel.
# In radii: how far from a circle a section is when its centroid counts half, and a whole line when its heading does.
_ODD_SECTION, _ODD_LINE = 0.2, 0.05
_LEAST_SMOOTHING_VOXELS, _LEAST_SMOOTHING_RADII = 0.3, 0.2  # Below these, a wiggle is never a bend.
_MOST_SMOOTHING_RADII = 1.5  # Over more, a line would cut the corners of its vessel.
_SMOOTHING_PER_ROUGHNESS = 8.0  # Enough that a rough wall adds only a few percent of length.
_UNTRUSTED = (
    1e-4  # The weight of a point outside the plain stretch: just enough to hold a line that has none.
)
_SAME_HEADING = (
    0.7  # The cosine of 45°. A smoothed heading that is further from the line's own is an accident.
)


class _Axes(NamedTuple):
    """What the sections say of each line, before its nodes are placed."""

    points: Array
    """(n, 3) the centroids where they are trusted, and else the points as they were."""
    span: Array
    """(lines, 2) the first and last point of the plain stretch."""
    radius: Array
    is_link: Array
    """Whether it is only a straight link between two junctions."""
    tips: Array
    """(lines, 2, 3) the centroid at its start, twice, which is where a ring closes."""
    cut: Array
    """(lines, 2) whether the section at each end meets a face."""


def centre_lines(lines: Centrelines, lumen: Lumen, *, from_voxels: bool) -> Centrelines:
    """One round of centring and smoothing, in which junctions that coincide become one node.

    Adds the value `at_face`, which is set on the ends that a face of the volume cuts.
    """
    radius = typical_radius(lines, lumen)
    if from_voxels:
        staircase = np.maximum(_STAIRCASE_VOXELS * lumen.spacing.max(), radius)
        lines = _even(lines, _FIRST_STEP_VOXELS * lumen.pitch, staircase, lumen)
    node_radius = end_radii(lines, lumen, radius)
    centred, radius, at_face = _centred(lines, lumen, radius, node_radius)
    lines, keep = _merge_junctions(centred, node_radius)
    # Just enough smoothing to hide the voxels, so that real bends keep their length: over one voxel in the
    # thinnest vessels, and over 0.6 where a section averages several.
    coarsest = lumen.spacing.max()
    scale = np.maximum(
        np.clip(1.35 * coarsest - 0.6 * radius, 0.6 * coarsest, coarsest), _LEAST_SMOOTHING_RADII * radius
    )
    lines = _even(lines, lumen.pitch, scale[keep], lumen)
    flags = np.zeros(len(lines.points), bool)
    flags[lines.tips] = at_face[keep]
    return replace(lines, points=np.clip(lines.points, 0, lumen.corner)).with_values(at_face=flags)


def _even(lines: Centrelines, pitch_um: float, scale_um: Array, lumen: Lumen) -> Centrelines:
    return lines.remade(lambda part: part.resampled(pitch_um).smoothed(scale_um[part.rows]), lumen.job)


def _centred(
    lines: Centrelines, lumen: Lumen, radius: Array, node_radius: Array
) -> tuple[Centrelines, Array, Array]:
    """The sections' centroids between newly placed nodes, for lines of about that `radius`.

    Also returns each line's radius, and (lines, 2) which ends a face cuts.
    """
    parts = lines.map(lambda part: _axes(part, lumen, radius[part.rows], node_radius[part.rows]), lumen.job)
    axes = _Axes(*map(np.concatenate, zip(*(part for part, _ in parts), strict=True)))
    stubs, (free, _, junction) = Stubs.plus(*(part for _, part in parts)), _kinds_of_ends(lines)
    tips, at_face, placed = axes.tips, np.zeros_like(free), np.ones_like(free)
    tips[junction] = place_junctions(stubs[junction.ravel()], lumen)
    tips[free], at_face[free], placed[free] = place_free_ends(stubs[free.ravel()], lumen)
    at_face |= free & axes.cut
    span, dead_ends = np.where(placed, axes.span, lines.tips), free & ~at_face

    def joined(part: Part) -> Centrelines:
        keep = part.within(span[part.rows] - part.at.start) & ~axes.is_link[part.rows][part.line]
        return unfolded(_between(part, keep, tips[part.rows]), axes.radius[part.rows], dead_ends[part.rows])

    return replace(lines, points=axes.points).remade(joined, lumen.job), axes.radius, at_face


def _kinds_of_ends(lines: Centrelines) -> tuple[Array, Array, Array]:
    """(lines, 2) which are free, which close a ring, and which are at a junction."""
    free, ring = lines.degrees == 1, (lines.degrees == 2) & (lines.ends == lines.ends[:, ::-1])
    return free, ring, ~(free | ring)


def _axes(lines: Part, lumen: Lumen, radius: Array, node_radius: Array) -> tuple[_Axes, Stubs]:
    """The lines' own axes, and a stub for each of their ends."""
    sections, (free, ring, junction) = lumen.sections(lines, radius), _kinds_of_ends(lines)
    margin = np.where(free, _FREE_MARGIN, _JUNCTION_MARGIN) * node_radius + lumen.pitch / 2
    margin = np.where(free, np.minimum(margin, lines.lengths[:, None] / 3), margin * ~ring)
    span = plain_span(lines, sections, margin, node_radius, lumen.pitch)
    link = junction.all(axis=1) & (lines.ends[:, 0] != lines.ends[:, 1])
    bare = (span[:, 0] > span[:, 1]) | link & (lines.lengths < node_radius.sum(axis=1))
    span[bare] = lines.tips[bare].sum(axis=1, keepdims=True) // 2
    plain = lines.within(span)

    radius = np.maximum(lines.mean(sections.radius, plain), lumen.spacing.min() / 2)
    trusted = plain & ~bare[lines.line]
    # A line of single voxels is its own axis; sections through their corners would only shake it.
    wide = (radius > lumen.single_voxel_radius)[lines.line]
    roundness, regularity = _roundness(lines, lumen, sections, plain, radius)
    centres = lines.points + (trusted * wide * roundness)[:, None] * (sections.centre - lines.points)
    noise = _noise_scale(lines, lumen, sections, plain)
    least = _LEAST_SMOOTHING_VOXELS * lumen.pitch
    weights = np.where(trusted, 1, _UNTRUSTED)
    calm = lines.smoothed(
        np.full(len(lines), least), (centres, weights * (least / np.maximum(noise, least)) ** 4), 2
    )
    steady = np.maximum(2 * lumen.spacing.max(), radius / 2)
    # Towards a junction the curvature is mostly that of the other branches pulling at the centroids.
    straight, curved = (lines.smoothed(steady, (calm.points, weights), order) for order in (2, 3))
    row, side = np.divmod(np.arange(free.size), 2)
    at, extent = span.ravel(), np.diff(lines.arc[span])[row, 0] + lumen.pitch

    def of_axis(value: Callable[[Centrelines], Array]) -> Array:
        return np.where(free.reshape(-1, 1), value(curved), value(straight))

    # A short or tangled stretch can point anywhere, even backwards.
    heading, own = of_axis(lambda axis: axis.tangents_at(at, row)), lines.tangents[at]
    heading = np.where((np.einsum("nk,nk->n", heading, own) > _SAME_HEADING)[:, None], heading, own)
    # One section of a vessel a few voxels wide says little about its size.
    local = radius[row] / (radius[row] + 3 * lumen.spacing.max())
    back = (radius[row] / 2 + 2.5 * lumen.spacing.max()) / np.maximum(
        lines.steps[lines.starts[row] + 1], 1e-9
    )
    back = np.clip(at - (2 * side - 1) * (back + HALF).astype(np.int64), *span[row].T)
    tips = lines.points[lines.tips]
    stubs = Stubs(
        node=lines.ends.ravel(),
        tip=tips.reshape(-1, 3),
        point=of_axis(lambda axis: axis.points[at]),
        direction=heading * (2 * side - 1)[:, None],
        behind=of_axis(lambda axis: axis.points[back]),
        radius=local * sections.radius[at] + (1 - local) * radius[row],
        node_radius=node_radius.ravel(),
        trust=np.minimum(extent / (2 * radius[row] + 2 * lumen.pitch), 1) * ~bare[row],
        regularity=regularity[row],
        chord=(tips[:, ::-1] - tips).reshape(-1, 3),
    )
    points = np.where(trusted[:, None], calm.points, lines.points)
    closing = sections.centre[lines.tips[:, [0, 0]]]
    return _Axes(points, span + lines.at.start, radius, bare & link, closing, sections.cut[lines.tips]), stubs


def _roundness(
    lines: Centrelines, lumen: Lumen, sections: Sections, plain: Array, radius: Array
) -> tuple[Array, Array]:
    """From 0 to 1: (n,) how like a circle about its point each section is, and (lines,) how like a cylinder each line.

    Both fall gradually, so that no small change of the mask makes a line jump. Half a voxel is always let off.
    """
    oblong = sections.width / 2 - sections.radius - lumen.spacing.max() / 2
    of_section = (oblong + norms(sections.centre - lines.points) / 2) / np.maximum(sections.radius, 1e-9)
    of_line = lines.mean(oblong + np.abs(sections.radius - radius[lines.line]), plain) / radius
    return 1 / (1 + (of_section.clip(0) / _ODD_SECTION) ** 4), 1 / (1 + (of_line.clip(0) / _ODD_LINE) ** 2)


def _noise_scale(lines: Centrelines, lumen: Lumen, sections: Sections, plain: Array) -> Array:
    """(n,) the length over which the centroids must be averaged, since their shaking would add length.

    They shake where the wall is rough, which shows in the sections' radii as real bends do not, and where the
    section is a ribbon or a blob, whose centroid swings with the slightest turn of the plane.
    """
    coarsest = lumen.spacing.max()
    inner = plain & np.roll(plain, 2) & np.roll(plain, -2)
    wobble = sections.radius - (np.roll(sections.radius, 2) + np.roll(sections.radius, -2)) / 2
    roughness = np.nan_to_num(lines.mean(np.abs(wobble), inner))[lines.line]
    oblong = sections.width / 2 - sections.radius
    rough = np.minimum(_SMOOTHING_PER_ROUGHNESS * roughness - _STAIRCASE_VOXELS * coarsest, sections.width)
    most = _MOST_SMOOTHING_RADII * sections.radius + 2 * coarsest
    return np.asarray(np.minimum(np.maximum(rough, 2 * (oblong - coarsest)), most))


def _between(lines: Centrelines, keep: Array, tips: Array) -> Centrelines:
    """The `keep` points between new (lines, 2, 3) `tips`, less those that a tip has moved past."""
    back = lines.points[lines.tips] - tips
    outwards = lines.tangents_at(lines.tips.ravel(), np.arange(len(lines)).repeat(2)).reshape(-1, 2, 3) * [
        [-1],
        [1],
    ]
    moved = norms(back) * (np.einsum("nsk,nsk->ns", back, outwards) > 0)
    for side, along in enumerate((lines.arc, lines.lengths[lines.line] - lines.arc)):
        near = np.flatnonzero(keep & (along < 1.5 * moved[lines.line, side]))
        line = lines.line[near]
        keep[near[np.einsum("nk,nk->n", lines.points[near] - tips[line, side], back[line, side]) > 0]] = False
    keep[lines.tips] = True
    joined = lines.gathered(np.flatnonzero(keep), offsets(lines.sum(keep)), lines.ends)
    joined.points[joined.tips] = tips
    return joined


def _merge_junctions(lines: Centrelines, node_radius: Array) -> tuple[Centrelines, Array]:
    """Contract the lines between junctions that lie within each other's core. Also returns which lines are left."""
    short = (lines.degrees > 2).all(axis=1) & (lines.lengths < _SAME_JUNCTION * node_radius.min(axis=1))
    roots = components(int(lines.ends.max(initial=0)) + 1, lines.ends[short])[0]
    short &= np.isin(roots[lines.ends[:, 0]], roots[lines.ends[~short]])  # No component may vanish.
    ends = components(len(roots), lines.ends[short])[0][lines.ends]
    sums = np.stack([np.bincount(ends.ravel(), each) for each in lines.points[lines.tips.ravel()].T], axis=1)
    left = replace(lines, ends=ends).select(~short)
    left.points[left.tips] = sums[left.ends] / np.bincount(ends.ravel())[left.ends][..., None]
    return left, ~short
