"""How wide each line and each junction is, and where a line is a plain tube."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen, Sections

_NEAR_RADII = 6.0
_TOO_WIDE = 1.15


def typical_radius(lines: Centrelines, lumen: Lumen) -> Array:
    """A rough radius for each line, from three of its points."""
    index = (lines.tips @ np.array([[3, 2, 1], [1, 2, 3]]) + 2) // 4
    radius = lumen.local_radius(lines.points[index.ravel()]).reshape(-1, 3)
    return np.asarray(np.maximum(np.sort(radius)[:, 1], lumen.spacing.min() / 2))


def end_radii(lines: Centrelines, lumen: Lumen, radius: Array) -> Array:
    """(lines, 2) the size of the junction at each end, and the line's own `radius` at its other ends."""
    radii = np.repeat(radius[:, None], 2, axis=1)
    junction = lines.degrees > 2
    _, first, node = np.unique(lines.ends[junction], return_index=True, return_inverse=True)
    radii[junction] = lumen.local_radius(lines.points[lines.tips[junction][first]])[node]
    return np.asarray(np.maximum(radii, lumen.spacing.min() / 2))


def plain_span(
    lines: Centrelines, sections: Sections, margin: Array, end_radius: Array, pitch_um: float
) -> Array:
    """(lines, 2) the first and last point of the stretch in which each line is a plain tube.

    It begins `margin` (lines, 2) from each end, or up to a few of `end_radius` further in while the section still
    takes in another vessel or meets a face. Where there is no such stretch, the first point is past the last.
    """

    def beyond(distance: Array) -> Array:
        start, stop = distance[:, 0] - 1e-6, lines.lengths - distance[:, 1] + 1e-6
        return np.asarray((lines.arc >= start[lines.line]) & (lines.arc <= stop[lines.line]))

    inner = beyond(margin)
    whole = inner & ~sections.cut
    # The mean of the narrower half, since most sections of a short line are too wide.
    usual = lines.mean(sections.width, whole)[lines.line]
    usual = lines.mean(sections.width, whole & (sections.width <= usual + 1e-9))[lines.line]
    near = _NEAR_RADII * (end_radius + pitch_um / 2)
    shared = (sections.width > _TOO_WIDE * usual + pitch_um / 2) & ~beyond(near * (lines.degrees > 1))
    return lines.span(inner & ~shared & ~(sections.cut & ~np.isnan(usual) & ~beyond(near)))
