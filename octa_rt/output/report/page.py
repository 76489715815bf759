"""report.html: one file that opens offline."""

from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.kind import Kind
from octa_rt.core.words import counted, times, voxel_size
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.output.report import document, numbers
from octa_rt.output.report.colouring import colourings
from octa_rt.output.report.methods import methods
from octa_rt.output.report.overview import panels_of, title_of
from octa_rt.output.report.packing import box_um, labels_of, pack_graph
from octa_rt.output.report.pictures import encoded
from octa_rt.output.report.views import ACCENT, depth_slabs
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result

# These two keep the file under 15 MB and the 3D view smooth, whatever the graph's size.
_MOST_SEGMENTS = 40_000
_POINTS_BETWEEN_ENDS = 50_000

_COLOURINGS = ("diameter_um", "length_um", "tortuosity", "branch_order", "depth_um")


def write_report(result: Result, path: Path) -> None:
    is_flat = len(result.mask) == 1
    charts = [vars(chart) for chart in numbers.charts(result)]
    data = {"charts": charts, "accent": ACCENT, "is_flat": is_flat, "box": box_um(result.provenance)}
    if count := len(result.graph.segments["segment_id"]):
        data |= _graph_data(result, is_flat)
    text = "" if is_flat else "Drag to turn, scroll to zoom, and drag with the right button to move. "
    text += "Point at a segment for its values."
    if count > _MOST_SEGMENTS:
        text += f" Only the {_MOST_SEGMENTS:,} longest segments are drawn."
    paragraph, references = methods(result)
    page = document.render(
        "report.html",
        **overview(result),
        subtitle=_subtitle(result.provenance),
        review_note=_review_note(result),
        data=data,
        graph_text=text,
        slabs=list(depth_slabs(result)),
        methods=paragraph,
        references=references,
        tables=[
            numbers.measures_table(result),
            *numbers.quality_tables(result),
            *numbers.record_tables(result.provenance),
        ],
    )
    path.write_bytes(page)


def overview(result: Result) -> dict[str, Any]:
    """What the report and a notebook both show."""
    return {
        "title": title_of(result),
        "headlines": numbers.headlines(result.summary).values(),
        "caveats": result.caveats,
        "panels": panels_of(result),
        "encoded": encoded,
    }


def _subtitle(made: Provenance) -> str:
    sizes = [round(n * step) for n, step in zip(made.shape, made.spacing_um, strict=True)]
    sizes, axes = (sizes, "z, y, x") if made.shape[0] > 1 else (sizes[1:], "y, x")
    grid = f"{times(sizes)} µm in {voxel_size(made.shape, made.spacing_um)} ({axes})"
    took = f"analysed in {sum(made.timings_s.values()):.1f} s on {made.device.upper()}"
    return " · ".join(filter(None, (numbers.EYES.get(made.eye), made.slab, grid, took)))


def _review_note(result: Result) -> str:
    if not (review := result.provenance.review):
        return ""
    note = f"This is the corrected result, after {counted(sum(review['edits'].values()), 'edit')}."
    if result.kind.is_eye and "faz" not in review["edits"]:
        note += " The FAZ is that of the automatic result."
    return note + " Edits of the graph leave the en-face masks as they were." * (result.kind is Kind.RETINA)


def _graph_data(result: Result, is_flat: bool) -> dict[str, Any]:
    graph, made, labels = result.graph, result.provenance, labels_of(is_flat)
    columns, scales = colourings(graph.segments, _COLOURINGS, is_flat)
    columns |= {name: graph.segments[name] for name in ("segment_id", *labels)}
    keep, counts = _longest(graph), np.diff(graph.starts)
    points = positions(graph.points)[np.repeat(keep, counts)]
    stride = max(-(-len(points) // _POINTS_BETWEEN_ENDS), 3)
    top, step = box_um(made)[0][0], made.spacing_um[0]
    slabs = depth_slabs(result).values()
    return {
        "graph": pack_graph(
            points, counts[keep], {name: values[keep] for name, values in columns.items()}, stride
        ),
        "labels": labels,
        "scales": scales,
        "slabs": [
            (-1e9, 1e9),
            *((top + slab.start * step, top + slab.stop * step) for slab in slabs),
        ],
    }


def _longest(graph: VesselGraph) -> Array:
    keep = np.ones(len(graph.segments["segment_id"]), bool)
    keep[np.argsort(graph.segments["length_um"])[:-_MOST_SEGMENTS]] = False
    return keep
