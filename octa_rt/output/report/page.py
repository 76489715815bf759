"""report.html: one file that opens offline."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from octa_rt.core.arrays import Array
from octa_rt.core.words import counted, label, times, voxel_size
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.output.report import document, numbers
from octa_rt.output.report.content import Extras, Panel
from octa_rt.output.report.document import each, joined, section
from octa_rt.output.report.methods import methods
from octa_rt.output.report.overview import Overview, overview_of
from octa_rt.output.report.packing import LABELS, box_um, pack_graph
from octa_rt.output.report.pictures import figures
from octa_rt.output.report.views import ACCENT, depth_slabs, ramp
from octa_rt.results.result import Result

# These two keep the file under 15 MB and the 3D view smooth, whatever the graph's size.
_MOST_SEGMENTS = 40_000
_POINTS_BETWEEN_ENDS = 50_000

_COLOURINGS = ("diameter_um", "length_um", "tortuosity", "branch_order", "depth_um")
_TAB = Markup('<button type="button" value="{}" aria-pressed="{}">{}</button>')


def write_report(result: Result, path: Path) -> None:
    overview, summary = overview_of(result), result.summary
    charts = numbers.charts(result)
    data = {"charts": [vars(chart) for chart in charts], "accent": ACCENT}
    parts = [_headlines(overview, summary), *map(_panel, overview.panels)]
    if len(result.graph.segments["segment_id"]):
        data |= _graph_data(result, overview.extras)
        parts.append(_graph_section(result, data))
    if charts:
        cards = Markup('<div class="grid">{}</div>').format(
            Markup('<div class="card"><div class="chart"></div></div>') * len(charts)
        )
        parts.append(section("charts", "Distributions", "", cards))
    tables = [*overview.extras.tables, numbers.measures_table(summary), *numbers.record_tables(summary)]
    columns = Markup('<div class="columns">{}</div>').format(joined(map(document.table, tables)))
    parts += [
        _methods(summary, overview.extras),
        section("record", "All measures, and how they were made", "", columns),
        document.scripts(data, document.asset("report.js")),
    ]
    path.write_bytes(document.sheet("Vessel report", overview.name, _subtitle(summary), joined(parts)))


def _subtitle(summary: Mapping[str, Any]) -> str:
    sizes = [round(n * step) for n, step in zip(summary["shape"], summary["spacing_um"], strict=True)]
    sizes, axes = (sizes, "z, y, x") if summary["shape"][0] > 1 else (sizes[1:], "y, x")
    seconds, device = sum(summary["timings_s"].values()), summary["device"].upper()
    return f"{times(sizes)} µm in {voxel_size(summary)} ({axes}) · analysed in {seconds:.1f} s on {device}"


def _headlines(overview: Overview, summary: Mapping[str, Any]) -> Markup:
    card = Markup('<div class="card"><dt>{}</dt><dd>{}</dd></div>')
    parts = [
        Markup('<dl class="headlines">{}</dl>').format(
            joined(card.format(*pair) for pair in overview.headlines.items())
        )
    ]
    if review := summary.get("review"):
        note = f"This is the corrected result, after {counted(sum(review['edits'].values()), 'edit')}."
        if "fovea" in summary:
            kept = "The FAZ and the en-face measures are those" if "layers" in summary else "The FAZ is that"
            note += f" {kept} of the automatic result."
        parts.append(each('<p class="note">{}</p>', [note]))
    if overview.warnings:
        return joined([*parts, each('<p class="warning" role="alert">{}</p>', overview.warnings)])
    return joined([*parts, Markup('<p class="fine">The automatic checks found nothing doubtful.</p>')])


def _tabs(labels: Mapping[str, str]) -> Iterator[Markup]:
    for index, (value, text) in enumerate(labels.items()):
        yield _TAB.format(value, "false" if index else "true", text)


def _panel(panel: Panel) -> Markup:
    tabs = Markup('<div class="tabs">{}</div>').format(joined(_tabs({name: name for name in panel.rows})))
    rows = joined(
        Markup('<div class="pictures" {}>{}</div>').format("hidden" if index else "", figures(pictures))
        for index, pictures in enumerate(panel.rows.values())
    )
    body = Markup('<div class="panel">{}{}</div>').format(tabs if any(panel.rows) else "", rows)
    return section(panel.slug, panel.title, panel.text, body)


def _graph_data(result: Result, extras: Extras) -> dict[str, Any]:
    graph, summary = result.graph, result.summary
    columns = {name: graph.segments[name] for name in ("segment_id", *LABELS)}
    classes = {name: colours for name, colours in extras.segment_colours.items() if name in graph.segments}
    for name, colours in classes.items():
        places = [graph.segments[name] == value for value in colours]
        columns[name] = np.select(places, list(range(len(colours))), len(colours))
    keep, counts = _longest(graph), np.diff(graph.starts)
    points = positions(graph.points)[np.repeat(keep, counts)]
    stride = max(-(-len(points) // _POINTS_BETWEEN_ENDS), 3)
    box, step = box_um(result.mask.shape, summary), summary["spacing_um"][0]
    slabs = depth_slabs(len(result.mask), summary).values()
    return {
        "graph": pack_graph(
            points, counts[keep], {name: values[keep] for name, values in columns.items()}, stride
        ),
        "labels": LABELS,
        "classes": classes,
        "ranges": {
            name: numbers.colour_range(columns[name]) for name in numbers.worth_showing(result, _COLOURINGS)
        },
        "ramp": [f"#{colour.tobytes().hex()}" for colour in ramp(20)],
        "box": box,
        "slabs": [
            (-1e9, 1e9),
            *((box[0][0] + slab.start * step, box[0][0] + slab.stop * step) for slab in slabs),
        ],
    }


def _longest(graph: VesselGraph) -> Array:
    keep = np.ones(len(graph.segments["segment_id"]), bool)
    keep[np.argsort(graph.segments["length_um"])[:-_MOST_SEGMENTS]] = False
    return keep


def _graph_section(result: Result, data: Mapping[str, Any]) -> Markup:
    colourings = {name: label(name) for name in data["classes"]} | {
        name: LABELS[name][0] for name in data["ranges"]
    }
    slabs = list(depth_slabs(len(result.mask), result.summary))
    body = Markup(
        '<div class="tabs"><span class="quiet">Colour by</span>{}<label {}>Show <select>{}</select></label></div>'
        '<div class="scene"><div class="legend"></div></div>'
    ).format(
        joined(_tabs(colourings)),
        "" if len(slabs) > 1 else "hidden",
        each("<option>{}</option>", ["All depths", *slabs]),
    )
    text = "Drag to turn, scroll to zoom, and drag with the right button to move. Point at a segment for its values."
    if len(result.graph.segments["segment_id"]) > _MOST_SEGMENTS:
        text += f" Only the {_MOST_SEGMENTS:,} longest segments are drawn."
    return section("graph", "The graph in 3D", text, body)


def _methods(summary: Mapping[str, Any], extras: Extras) -> Markup:
    text, references = methods(summary, extras)
    body = Markup(
        '<div class="card"><div id="methods-text"><p>{}</p><ul>{}</ul></div>'
        '<button type="button" id="copy">Copy</button></div>'
    ).format(text, each("<li>{}</li>", references))
    return section(
        "methods", "Methods", "For a paper. It names only the steps that this result went through.", body
    )
