"""What a retina adds to the report."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.words import listed
from octa_rt.filters.preview import grey_range, to_grey
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.sectors import RADII_UM, quadrants
from octa_rt.output import retina_pictures as pictures
from octa_rt.output.report.content import Panel, Picture, Table
from octa_rt.segment.retina.layers import PLEXUSES

SLABS = {
    "inner": "inner retina",
    "superficial": "superficial plexus",
    "deep": "deep plexus",
    "choriocapillaris": "choriocapillaris",
}

_ABOVE_UM, _BELOW_UM = 100, 400
"""How much of a B-scan is shown around the inner retina: some vitreous, and the choroid."""


def eye_panels(eye: Eye, preview: Array | None, slab: str) -> Iterator[Panel]:
    pixel_um, inner, is_choroid = eye.spacing_um[1:], eye.enface["inner"], slab == "choriocapillaris"
    fovea = pictures.fovea_map(
        inner.image, eye.analysed, eye.faz.mask if eye.faz else None, pixel_um, eye.centre_um
    )
    row = [
        Picture("En face", fovea, pixel_um, letters=_quadrant_letters(eye)),
        Picture("Flow", pictures.grey(inner.mask), pixel_um, "the deficits are black")
        if is_choroid
        else Picture("Vessels", pictures.grey(inner.mask), pixel_um),
    ]
    text = "The FAZ is outlined in yellow. " * bool(eye.faz)
    text += f"The ETDRS grid is blue, and its letters mark the {listed(quadrants(eye.side))} sectors. "
    text += "What was left out is red. " * (not eye.analysed.all())
    text += "The table lists the sectors that were measured nearly whole."
    yield Panel(SLABS[slab].capitalize(), {"": row}, text, _sector_table(eye, is_choroid))
    if eye.layers:
        masks = {plexus: eye.enface[plexus].mask for plexus in PLEXUSES}
        rows = {"Both": [Picture("Both plexuses", pictures.in_colours(masks), pixel_um)]}
        for plexus, mask in masks.items():
            rows[plexus.title()] = [
                Picture(f"{plexus.title()} flow", pictures.grey(eye.enface[plexus].image), pixel_um),
                Picture(f"{plexus.title()} vessels", pictures.in_colours({plexus: mask}), pixel_um),
            ]
        yield Panel("Plexuses", rows, "The superficial plexus is purple and the deep one green.")
    if eye.layers and preview is not None:
        yield _layers_panel(eye, eye.layers.depths, preview)
    if eye.crossings:
        labels = Picture("Corrected labels", pictures.arteries_and_veins(eye.crossings.labels), pixel_um)
        header = ["y (µm)", "x (µm)", "On top", "By (µm)", "Artery's depth (µm)", "Vein's depth (µm)"]
        table = Table("Artery and vein crossings", header, list(map(astuple, eye.crossings.found)))
        text = "Arteries are red and veins blue. The upper one is drawn through."
        yield Panel("Crossings", {"": [labels]}, text, table)


def _quadrant_letters(eye: Eye) -> dict[str, Sequence[float]]:
    """Each quadrant's initial, in the middle of the inner ring."""
    size_um, letters = np.multiply(eye.mask.shape[1:], eye.spacing_um[1:]), {}
    for name, number in quadrants(eye.side).items():
        outwards = np.array([np.sin(number * np.pi / 2), np.cos(number * np.pi / 2)])
        place = (eye.centre_um + np.mean(RADII_UM[:2]) * outwards) / size_um
        letters[name[0].upper()] = place.clip(0.04, 0.96).tolist()
    return letters


def _sector_table(eye: Eye, is_choroid: bool) -> Table:
    def cell(name: str, sector: str | None) -> str:
        density = eye.density(name, sector)
        return "–" if np.isnan(density) else f"{100 * (1 - density if is_choroid else density):.1f}"

    title = "Flow deficit fraction" if is_choroid else "Vessel density"
    header = [
        f"{name.replace('vessel', 'inner').split('_')[0].title()} {name[-2:].upper()}" for name in eye.counts
    ]
    rows = [
        [(sector or "whole field").replace("_", " "), *(cell(name, sector) for name in eye.counts)]
        for sector in (None, *(name for name, pixels in eye.sectors.items() if pixels is not None))
    ]
    return Table(f"{title} by ETDRS sector (%)", ["Sector", *(header if eye.layers else [title])], rows)


def _layers_panel(eye: Eye, layers: Array, preview: Array) -> Panel:
    (depth_um, _, x_um), inside, rows = eye.spacing_um, layers[:, eye.analysed], {}
    top, bottom = max(int(inside.min() - _ABOVE_UM / depth_um), 0), int(inside.max() + _BELOW_UM / depth_um)
    for y in eye.shown_b_scans:
        depths, flow = layers[:, y] - top, preview[top:bottom, y]
        views = {
            "Angiogram": pictures.b_scan(flow, depths),
            "Vessels": pictures.b_scan(flow, depths, eye.mask[top:bottom, y]),
        }
        if (structure := eye.oct_b_scans.get(y)) is not None:
            views["OCT"] = pictures.b_scan(to_grey(structure[top:bottom], *grey_range(structure)), depths)
        rows[f"B-scan {y}"] = [
            Picture(f"{name}, B-scan {y}", view, (depth_um, x_um)) for name, view in views.items()
        ]
    text = (
        "The ILM is blue, the bottom of the IPL yellow and the bottom of the OPL orange. "
        "A red bar marks A-lines that were left out."
    )
    return Panel("Layers", rows, text)
