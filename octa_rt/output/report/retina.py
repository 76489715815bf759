"""What a retina adds to the report."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.preview import grey_range, to_grey
from octa_rt.measure.retina.eye import Findings
from octa_rt.output import retina_pictures as pictures
from octa_rt.output.report.content import Extras, Panel, Picture, Table
from octa_rt.results.result import Result
from octa_rt.segment.retina.layers import PLEXUSES

_B_SCANS = 5
_REFERENCES = (
    "Visualization and quantization of 3D retinal vessels in OCTA images. Opt Express 32(1):471.",
    "Zhang M et al. Projection-resolved optical coherence tomographic angiography. Biomed Opt Express 2016;7:816-828.",
)
_HEADLINES = {
    "vessel_density_2d": ("2D vessel density", "{:.1%}"),
    "vessel_density_3d": ("3D vessel density", "{:.1%}"),
    "length_density_2d_per_mm": ("2D length density", "{:.1f} mm/mm²"),
    "faz_area_mm2": ("FAZ area", "{:.3f} mm²"),
    "faz_acircularity": ("FAZ acircularity", "{:.2f}"),
}


def shown_b_scans(findings: Findings, pixel_um: float) -> list[int]:
    """The B-scan through the fovea, and others spread over the scan."""
    spread = np.linspace(0, len(findings.analysed) - 1, 2 * _B_SCANS + 1)[1::2]
    fovea = round(findings.centre_um[0] / pixel_um)
    return [fovea, *(round(y) for y in np.delete(spread, np.abs(spread - fovea).argmin()))]


def summary_extras(summary: Mapping[str, Any]) -> Extras:
    """The part that needs only the summary, and so is there for a loaded result too."""
    headlines = {
        label: "not found" if summary[key] is None else form.format(summary[key])
        for key, (label, form) in _HEADLINES.items()
        if key in summary
    }
    return Extras(
        headlines=headlines,
        warnings=list(_warnings(summary)),
        methods=_methods(summary),
        references=_REFERENCES if "layers" in summary else (),
        segment_colours={"plexus": {name: "#" + bytes(rgb).hex() for name, rgb in pictures.COLOURS.items()}},
    )


def extras_of(result: Result, findings: Findings, structure: Mapping[int, Array]) -> Extras:
    """`structure` holds the OCT's `shown_b_scans`, if there is one."""
    panels, tables = _panels(result, findings, structure), _tables(result.summary, findings)
    return replace(summary_extras(result.summary), panels=list(panels), tables=list(tables))


def _panels(result: Result, findings: Findings, structure: Mapping[int, Array]) -> Iterator[Panel]:
    pixel_um, inner, faz = result.summary["spacing_um"][1:], findings.enface["inner"], findings.faz
    fovea = pictures.fovea_map(
        inner.image, findings.analysed, faz.mask if faz else None, pixel_um, findings.centre_um
    )
    row = [Picture("En face", fovea, pixel_um), Picture("Vessels", pictures.grey(inner.mask), pixel_um)]
    text = "The FAZ is outlined in yellow and the ETDRS grid in blue. A-lines that were left out are red."
    yield Panel("Inner retina", {"": row}, text)
    if result.layers is not None:
        masks = {plexus: findings.enface[plexus].mask for plexus in PLEXUSES}
        rows = {"Both": [Picture("Both plexuses", pictures.in_colours(masks), pixel_um)]}
        for plexus, mask in masks.items():
            rows[plexus.title()] = [
                Picture(f"{plexus.title()} flow", pictures.grey(findings.enface[plexus].image), pixel_um),
                Picture(f"{plexus.title()} vessels", pictures.in_colours({plexus: mask}), pixel_um),
            ]
        yield Panel("Plexuses", rows, "The superficial plexus is purple and the deep one green.")
    if result.layers is not None and result.preview is not None:
        yield _layers_panel(result, findings, structure)
    if findings.crossings:
        labels = Picture("Corrected labels", pictures.arteries_and_veins(findings.crossings.labels), pixel_um)
        yield Panel(
            "Crossings", {"": [labels]}, "Arteries are red and veins blue. The upper one is drawn through."
        )


def _layers_panel(result: Result, findings: Findings, structure: Mapping[int, Array]) -> Panel:
    assert result.layers is not None
    assert result.preview is not None
    depth_um, y_um, x_um = result.summary["spacing_um"]
    inside = result.layers[:, findings.analysed]
    top, bottom = max(int(inside.min() - 100 / depth_um), 0), int(inside.max() + 400 / depth_um)
    rows = {}
    for y in shown_b_scans(findings, y_um):
        depths, flow = result.layers[:, y] - top, result.preview[top:bottom, y]
        views = {
            "Angiogram": pictures.b_scan(flow, depths),
            "Vessels": pictures.b_scan(flow, depths, result.mask[top:bottom, y]),
        }
        if y in structure:
            views["OCT"] = pictures.b_scan(
                to_grey(structure[y][top:bottom], *grey_range(structure[y])), depths
            )
        rows[f"B-scan {y}"] = [
            Picture(f"{name}, B-scan {y}", view, (depth_um, x_um)) for name, view in views.items()
        ]
    text = (
        "The ILM is blue, the bottom of the IPL yellow and the bottom of the OPL orange. "
        "A red bar marks A-lines that were left out."
    )
    return Panel("Layers", rows, text)


def _tables(summary: Mapping[str, Any], findings: Findings) -> Iterator[Table]:
    def percent(value: float | None) -> float | None:
        return None if value is None or math.isnan(value) else round(100 * value, 1)

    names = list(findings.by_sector["centre"])
    header = [
        f"{name.replace('vessel', 'inner').split('_')[0].title()} {name[-2:].upper()} (%)" for name in names
    ]
    areas = {"whole field": summary, **findings.by_sector}
    rows = [
        [area.replace("_", " "), *(percent(values[name]) for name in names)] for area, values in areas.items()
    ]
    yield Table("Vessel density by ETDRS sector", ["Sector", *header], rows)
    if findings.crossings:
        header = ["y (µm)", "x (µm)", "On top", "By (µm)", "Artery's depth (µm)", "Vein's depth (µm)"]
        yield Table(
            "Artery and vein crossings", header, [astuple(crossing) for crossing in findings.crossings.found]
        )


def _warnings(summary: Mapping[str, Any]) -> Iterator[str]:
    if (layers := summary.get("layers")) and layers["a_lines_left_out"]:
        yield (
            f"{layers['a_lines_left_out']:,} A-lines ({layers['left_out_fraction']:.1%}) have no layers. "
            "They are left out of the masks and of every measure."
        )
    if summary["faz_area_mm2"] is None:
        yield "No closed FAZ was found near the scan's centre, so the ETDRS grid is centred on the scan."


def _methods(summary: Mapping[str, Any]) -> str:
    vessels = {"all": "All vessels", "large": "The large vessels"}[summary["settings"]["vessels"]]
    text = f"{vessels} were segmented with a 2D U-Net in the en-face image"
    if layers := summary.get("layers"):
        found = "given" if layers["source"] == "given" else f"found in the {layers['source']}"
        text = (
            f"The inner retina, from the ILM to the OPL, was cut along layers that were {found}. Projection artefacts "
            f"were removed by keeping the {summary['projection_removal']['method']}, after Zhang et al. {text}, "
            "and in each depth slice after correcting its brightness (Opt Express 32:471)"
        )
    if (scale := summary["lateral_scale"])["axial_length_mm"]:
        text += f". The lateral scale was multiplied by {scale['factor']:.3f}"
        text += f" for an axial length of {scale['axial_length_mm']:g} mm"
    return text + ". The foveal avascular zone is the widest area without vessels near the scan's centre."
