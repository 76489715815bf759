"""From chains of voxels to smooth centrelines through the centroids of the mask's sections.

Thinning is trustworthy only where a vessel is a plain tube. Near a junction or an end it bends and stops short, so
those stretches are dropped, and each node is placed where the vessels that lead to it point.
"""

from dataclasses import replace

import numpy as np

from octa_rt.arrays import Array
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.graph.lumen import Lumen, Sections
from octa_rt.graph.nodes import Stubs, place_free_ends, place_junctions
from octa_rt.graph.tracing import components, offsets

import os

P = eval(os.environ.get("P", "{}"))


def centre_lines(traced: Centrelines, lumen: Lumen) -> Centrelines:
    """Centre and smooth `traced`, and make one node of junctions that coincide.

    The result has the values `at_face`, which is set on ends that a face of the volume cuts, and `source`, the
    number of the line in `traced`.
    """
    source = np.arange(len(traced))
    radius = typical_radius(traced, lumen)
    lines = traced.resampled(lumen.pitch).smoothed(np.maximum(1.5 * lumen.spacing.max(), radius))
    for merging in (True, False):
        lumen.job.check()
        node_radius = end_radii(lines, lumen, radius)
        lines, radius, at_face = _recentred(lines, lumen, radius, node_radius)
        if merging:
            lines, keep = _merge_junctions(lines, node_radius)
            source, radius = source[keep], radius[keep]
    flags = np.zeros(len(lines.points), bool)
    flags[lines.tips] = at_face
    return lines.with_values(at_face=flags, source=source[lines.line])


def typical_radius(lines: Centrelines, lumen: Lumen) -> Array:
    """A rough radius for each line, from three of its points."""
    index = np.rint(lines.tips @ np.array([[3, 2, 1], [1, 2, 3]]) / 4 + 0.01).astype(np.int64)
    radius = lumen.local_radius(lines.points[index.ravel()]).reshape(-1, 3)
    return np.asarray(np.maximum(np.median(radius, axis=1), lumen.spacing.min() / 2))


def end_radii(lines: Centrelines, lumen: Lumen, radius: Array) -> Array:
    """(lines, 2) the size of the junction at each end, and the line's own `radius` at its other ends."""
    radii = np.repeat(radius[:, None], 2, axis=1)
    junction = lines.degrees > 2
    _, first, node = np.unique(lines.ends[junction], return_index=True, return_inverse=True)
    radii[junction] = lumen.local_radius(lines.points[lines.tips[junction][first]])[node]
    return np.maximum(radii, lumen.spacing.min() / 2)


def plain_span(lines: Centrelines, sections: Sections, margin: Array, pitch_um: float) -> Array:
    """(lines, 2) the first and last point of the stretch in which each line is a plain tube.

    It begins `margin` (lines, 2) from each end, or further in while the section still takes in another vessel or
    meets a face. Where there is no such stretch, the first point is past the last.
    """
    from_start = lines.arc / margin[lines.line, 0]
    from_end = (lines.lengths[lines.line] - lines.arc) / margin[lines.line, 1]
    inner = np.minimum(from_start, from_end) >= 1
    whole = inner & ~sections.cut
    # The mean of the narrower half, since the sections of a short line are mostly too wide.
    usual = lines.mean(sections.width, whole)
    usual = lines.mean(sections.width, whole & (sections.width <= usual[lines.line] + 1e-9))
    wide = sections.width > P.get("wide", 1.25) * usual[lines.line] + 0.5 * pitch_um
    near = np.minimum(from_start, from_end) < P.get("near", 5)
    return lines.span(inner & ~(near & (wide | sections.cut & ~np.isnan(usual[lines.line]))))


def _recentred(
    lines: Centrelines, lumen: Lumen, radius: Array, node_radius: Array
) -> tuple[Centrelines, Array, Array]:
    """One round of centring. Also returns each line's radius, and (lines, 2) which ends a face cuts."""
    sections = lumen.sections(lines, radius)
    free, ring = lines.degrees == 1, (lines.degrees == 2) & (lines.ends == lines.ends[:, ::-1])
    free_margin = np.minimum(1.5 * node_radius + lumen.pitch, lines.lengths[:, None] / 3)
    margin = np.where(
        ring, 0, np.where(free, free_margin, P.get("margin", 1.0) * node_radius + 0.5 * lumen.pitch)
    )
    span = plain_span(lines, sections, margin + 1e-6, lumen.pitch)
    bare = span[:, 0] > span[:, 1]
    span[bare] = lines.tips[bare].sum(axis=1, keepdims=True) // 2
    index = np.arange(len(lines.points))
    plain = (index >= span[lines.line, 0]) & (index <= span[lines.line, 1])

    radius = np.maximum(lines.mean(sections.radius, plain), lumen.spacing.min() / 2)
    scale = (
        np.maximum(P.get("h", 1.0) * lumen.spacing.max(), P.get("r", 0.5) * radius)
        + P.get("c", 0.3) * lumen.pitch
    )
    usual = sections.width <= 1.5 * lines.mean(sections.width, plain)[lines.line] + lumen.pitch
    trusted = plain & usual & ~bare[lines.line]
    centres = np.where(trusted[:, None], sections.centre, lines.points)
    axes = replace(lines, points=centres).smoothed(
        scale * P.get("ax", 1.0), np.where(plain, np.where(trusted, 1, 0.05), 1e-4)
    )

    outwards = axes.tangents[span] * np.array([-1, 1])[:, None]
    extent = np.where(bare, 0, lines.arc[span[:, 1]] - lines.arc[span[:, 0]] + lumen.pitch)
    stubs = Stubs(
        node=lines.ends.ravel(),
        tip=lines.points[lines.tips.ravel()],
        point=axes.points[span.ravel()],
        direction=outwards.reshape(-1, 3),
        radius=np.maximum((sections.radius[span] + radius[:, None]).ravel() / 2, lumen.spacing.min() / 2),
        node_radius=node_radius.ravel(),
        trust=np.repeat(np.minimum(extent / (2 * radius + 2 * lumen.pitch), 1), 2),
    )
    tips, at_face = stubs.tip.copy(), np.zeros(lines.ends.shape, bool)
    tips[ring.ravel()] = sections.centre[lines.tips[ring[:, 0], 0]].repeat(2, axis=0)
    junction = ~(free | ring).ravel()
    tips[junction] = place_junctions(stubs[junction], lumen)
    tips[free.ravel()], at_face[free], placed = place_free_ends(stubs[free.ravel()], lumen)
    at_face |= free & sections.cut[lines.tips]

    as_traced = np.zeros_like(free)
    as_traced[free] = ~placed
    span = np.where(as_traced, lines.tips, span)
    keep = (index >= span[lines.line, 0]) & (index <= span[lines.line, 1])
    keep &= ~(bare & (lines.degrees > 2).all(axis=1) & (lines.ends[:, 0] != lines.ends[:, 1]))[lines.line]
    points = np.where((plain & ~trusted)[:, None], axes.points, centres)
    joined = _between(replace(lines, points=points), keep, tips.reshape(-1, 2, 3))
    smooth = joined.resampled(lumen.pitch).smoothed(scale)
    return replace(smooth, points=np.clip(smooth.points, 0, lumen.corner)), radius, at_face


def _between(lines: Centrelines, keep: Array, tips: Array) -> Centrelines:
    """The `keep` points between new (lines, 2, 3) `tips`, less those that a tip has moved past."""
    old = lines.points[lines.tips]
    moved = norms(tips - old)
    for side, along in enumerate((lines.arc, lines.lengths[lines.line] - lines.arc)):
        near = np.flatnonzero(keep & (along <= 1.5 * moved[lines.line, side]))
        line = lines.line[near]
        passed = np.einsum("nk,nk->n", lines.points[near] - tips[line, side], (old - tips)[line, side]) > 0
        keep[near[passed]] = False
    keep[lines.tips] = True
    index = np.flatnonzero(keep)
    joined = lines.gathered(index, offsets(lines.sum(keep)), lines.ends)
    joined.points[joined.tips] = tips
    return joined


def _merge_junctions(lines: Centrelines, node_radius: Array) -> tuple[Centrelines, Array]:
    """Contract the lines between junctions that lie within each other's core. Also returns which lines are left."""
    short = (lines.degrees > 2).all(axis=1) & (
        lines.lengths < P.get("merge", 0.7) * node_radius.min(axis=1) + 1e-6
    )
    roots, _ = components(int(lines.ends.max(initial=0)) + 1, lines.ends[short])
    short &= np.isin(roots[lines.ends[:, 0]], roots[lines.ends[~short]])  # No component may vanish.
    ends = components(len(roots), lines.ends[short])[0][lines.ends]
    count = np.bincount(ends.ravel())
    middle = np.stack(
        [np.bincount(ends.ravel(), lines.points[lines.tips.ravel(), k]) for k in range(3)], axis=1
    )
    points = lines.points.copy()
    points[lines.tips] = middle[ends] / count[ends][..., None]
    return replace(lines, points=points, ends=ends).select(~short), ~short
