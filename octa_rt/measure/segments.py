"""Measures along centrelines, and of each segment."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.centrelines import Centrelines, Part, norms
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.tubes import end_radii, plain_span, typical_radius, uncut
from octa_rt.measure.gaussian import fit_gaussians

_POINTS_PER_FIT = 3  # They lie a voxel apart, so this is about the width of the thinnest vessel.
_NEARLY_NARROWEST = 1.1  # Within the error of a single section.
_WIDEST_IN_JUNCTION = 1.2  # Against the typical radius, which is that much too small in a flattened vessel.


def measure_sections(lines: Centrelines, lumen: Lumen) -> Centrelines:
    """Add the values `radius_um` and `measured`, from the mask.

    Sections within a junction or cut by a face are not measured, unless the line has too few others. Their points take
    the radius of the line's nearest measured section. A line that is wholly outside the mask has none.
    """
    radius = typical_radius(lines, lumen)
    end_radius = end_radii(lines, lumen, radius)
    found = lines.map(lambda part: _radii(part, lumen, radius[part.rows], end_radius[part.rows]), lumen.job)
    radii, measured = map(np.concatenate, zip(*found, strict=True))
    return lines.with_values(radius_um=radii, measured=measured)


def _radii(lines: Part, lumen: Lumen, radius: Array, end_radius: Array) -> tuple[Array, Array]:
    """(n,) the radius at each point, and whether it was measured there."""
    sections = lumen.sections(lines, radius)
    margin = np.where(lines.degrees > 2, end_radius, 0) + 0.45 * lumen.pitch
    index, found = np.arange(len(lines.points)), sections.radius > 0
    plain = lines.within(plain_span(lines, sections, margin, end_radius, lumen.pitch)) & found
    narrowest = np.minimum.reduceat(np.where(found, sections.radius, np.inf), lines.starts[:-1])
    measured = uncut(lines, sections, plain)
    bare = (lines.sum(measured) == 0)[lines.line]
    measured |= bare & found & (sections.radius <= _NEARLY_NARROWEST * narrowest[lines.line])
    # All sections of a line within a junction run along the other vessels, but the rays all round do not.
    own = np.minimum(sections.radius, np.where(bare, _WIDEST_IN_JUNCTION * radius[lines.line], np.inf))

    before = np.maximum.accumulate(np.where(measured, index, -1))
    after = np.minimum.accumulate(np.where(measured, index, len(index))[::-1])[::-1]
    first, last = lines.tips[lines.line].T
    nearest = np.where(
        (before >= first) & ((after > last) | (index - before <= after - index)), before, after
    )
    return np.where(nearest <= last, own[np.minimum(nearest, last)], np.nan), measured


def measure_image(lines: Centrelines, lumen: Lumen, image: Array | None) -> Centrelines:
    """Add the values `fwhm_um`, `fit_r2`, `brightness` and `background` at the measured points, NaN elsewhere.

    A few points in a row share the fit of the middle one, since their sections are all but the same.
    """
    columns = np.full((4, len(lines.points)), np.nan)
    if image is not None:
        measured, radius = lines.values["measured"], lines.values["radius_um"]
        at = np.flatnonzero(measured)
        place = np.arange(len(at)) - np.searchsorted(at, lines.starts)[lines.line[at]]
        bounds = np.append(np.flatnonzero(place % _POINTS_PER_FIT == 0), len(at))
        middle = at[(bounds[:-1] + bounds[1:]) // 2]
        radius = np.maximum(lines.mean(radius, measured)[lines.line[middle]], radius[middle])
        fits = fit_gaussians(
            image, lumen.spacing, lines.points[middle], lines.tangents[middle], radius, lumen.job
        )
        columns[:, at] = np.repeat(
            [fits.fwhm_um, fits.r2, fits.brightness, fits.background], np.diff(bounds), axis=1
        )
    return lines.with_values(
        **dict(zip(("fwhm_um", "fit_r2", "brightness", "background"), columns, strict=True))
    )


def segment_measures(lines: Centrelines, depth_um: Array) -> dict[str, Array]:
    """The columns of the segments' table that need no other segment. `depth_um` is that of each point."""
    values, shares = lines.values, lines.shares + 1e-12
    radius = values["radius_um"]
    chord = norms(np.diff(lines.points[lines.tips], axis=1)[:, 0])
    at_face = values["at_face"][lines.tips]
    return {
        "length_um": lines.lengths,
        "diameter_um": 2 * lines.mean(radius, values["measured"]),
        "fwhm_um": lines.mean(values["fwhm_um"]),
        "tortuosity": np.maximum(lines.lengths / np.where(chord > 1e-6, chord, np.nan), 1),
        "volume_um3": np.pi * lines.mean(radius**2, shares) * lines.lengths,
        "surface_um2": 2 * np.pi * lines.mean(radius, shares) * lines.lengths,
        "depth_um": lines.mean(depth_um, shares),
        "angle_deg": lines.mean(np.degrees(np.arccos(np.minimum(np.abs(lines.tangents[:, 0]), 1))), shares),
        "fit_correlation": lines.mean(np.sqrt(values["fit_r2"])),
        "at_face": at_face.any(axis=1),
        "dead_end": ((lines.degrees == 1) & ~at_face).any(axis=1),
        "bridged": lines.sum(values["bridged"]) > 0,
        "diameter_error_um": 2 * lines.mean(values["radius_error_um"], values["measured"]),
        "mask_diameter_um": 2 * lines.mean(values["mask_radius_um"], values["measured"]),
    }
