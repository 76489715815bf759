"""How wide each line and each junction is, and where a line is a plain tube."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.graph.centrelines import HALF, Centrelines, Part
from octa_rt.graph.lumen import Lumen, Sections

_NEAR_RADII = 6.0  # How far from their junction two branches that part at 20° still touch.
_APART_RADII = 2.0  # Two axes that are further apart have a wall between them.
_CORE_SHARE = 0.75  # Of that distance: so near a junction, a line is still inside it at any angle.
_TOO_WIDE = 1.15  # Against a line's usual width: more than its own wall varies.
_FAIR_SAMPLE = 0.33  # Of a line's sections. Fewer that miss a face do so by a kink, and are far too wide.


def typical_radius(lines: Centrelines, lumen: Lumen) -> Array:
    """A rough radius for each line, from three of its points."""
    radius = lumen.local_radius(lines.points[lines.quartiles.ravel()]).reshape(-1, 3)
    return np.asarray(np.maximum(np.sort(radius)[:, 1], lumen.spacing.min() / 2))


def end_radii(lines: Centrelines, lumen: Lumen, radius: Array) -> Array:
    """(lines, 2) the size of the junction at each end, and the line's own `radius` at its other ends."""
    radii = np.repeat(radius[:, None], 2, axis=1)
    junction = lines.degrees > 2
    _, first, node = np.unique(lines.ends[junction], return_index=True, return_inverse=True)
    radii[junction] = lumen.local_radius(lines.points[lines.tips[junction][first]])[node]
    return np.asarray(np.maximum(radii, lumen.spacing.min() / 2))


def uncut(lines: Centrelines, sections: Sections, chosen: Array) -> Array:
    """(n,) the `chosen` points whose section meets no face, or all of them on a line that runs along a face.

    A cut section only understates its vessel, so one that is wider than the others counts too.
    """
    whole = chosen & ~sections.cut
    whole |= chosen & (sections.radius > _TOO_WIDE * lines.mean(sections.radius, whole)[lines.line])
    return np.where((lines.sum(whole) < _FAIR_SAMPLE * lines.sum(chosen))[lines.line], chosen, whole)


def plain_span(lines: Part, sections: Sections, margin: Array, end_radius: Array, pitch_um: float) -> Array:
    """(lines, 2) the first and last point of the stretch in which each line is a plain tube.

    It begins `margin` (lines, 2) from each end, or up to a few of `end_radius` further in while the section still
    takes in another vessel or meets a face. Where there is no such stretch, the first point is past the last.
    """

    def beyond(distance: Array) -> Array:
        start, stop = distance[:, 0] - 1e-6, lines.lengths - distance[:, 1] + 1e-6
        return np.asarray((lines.arc >= start[lines.line]) & (lines.arc <= stop[lines.line]))

    inner = beyond(margin)
    whole = uncut(lines, sections, inner)
    # The mean of the narrower half, since most sections of a short line are too wide.
    usual = lines.mean(sections.width, whole)[lines.line]
    usual = lines.mean(sections.width, whole & (sections.width <= usual + 1e-9))[lines.line]
    # And of its narrower half again, as long as that is much narrower: a link between wide vessels has a short neck.
    for _ in range(2):
        narrower = lines.mean(sections.width, whole & (sections.width <= usual + 1e-9))[lines.line]
        usual = np.where(_TOO_WIDE * narrower < usual, narrower, usual)
    near = _NEAR_RADII * (end_radius + pitch_um / 2)
    shared = (sections.width > _TOO_WIDE * usual + pitch_um / 2) & ~beyond(near * (lines.degrees > 1))
    # With no other line beside it, a wide stretch is this vessel's own.
    at, apart = np.flatnonzero(shared), _APART_RADII * end_radius + pitch_um
    others, line = lines.whole, lines.line[at]
    graph = (others.points, others.starts, others.arc, others.ends.ravel(), *others.incidence)
    places = at + lines.at.start, line + lines.rows.start
    shared[at] = _beside_another(*graph, *places, apart[line], near[line], sections.width[at] / 2)
    return lines.span(~shared & (whole | inner & beyond(near)))


@kernel
def _beside_another(
    points: Array,
    starts: Array,
    arc: Array,
    vertices: Array,
    ends: Array,
    first: Array,
    at: Array,
    line: Array,
    apart: Array,
    near: Array,
    own_reach: Array,
) -> Array:
    """(m,) whether each of the points `at`, on its `line`, is still beside a line that left the same junction.

    It is compared with the point as far along that one. `apart` and `near` are (m, 2) in µm, for each end of the line:
    how far apart the two must be, and how far from the junction that is asked. They are never apart within the (m,)
    `own_reach` of the points' sections.
    """
    found = np.zeros(len(at), np.bool_)
    for i, point in enumerate(at):
        for own in range(2 * line[i], 2 * line[i] + 2):
            way = arc[starts[own // 2 + 1] - 1] - arc[point] if own % 2 else arc[point]
            for end in ends[first[vertices[own]] : first[vertices[own] + 1]]:
                if end == own or way > near[i, own % 2]:
                    continue
                low, high = starts[end // 2], starts[end // 2 + 1] - 1
                steps = int(min(way / max(arc[high], 1e-9), 1.0) * (high - low) + HALF)
                other, square = high - steps if end % 2 else low + steps, 0.0
                for k in range(3):
                    square += (points[point, k] - points[other, k]) ** 2
                found[i] |= (
                    square < max(apart[i, own % 2], own_reach[i]) ** 2
                    or way < _CORE_SHARE * apart[i, own % 2]
                )
    return found
