"""report.html: one file that opens offline."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from octa_rt.core.arrays import Array
from octa_rt.core.kind import Kind
from octa_rt.core.words import counted, label, times, voxel_size
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.measure.classes import CLASSES
from octa_rt.output.report import document, numbers
from octa_rt.output.report.content import Panel
from octa_rt.output.report.document import each, joined, section
from octa_rt.output.report.methods import methods
from octa_rt.output.report.overview import panels_of, title_of
from octa_rt.output.report.packing import LABELS, box_um, pack_graph
from octa_rt.output.report.pictures import figures
from octa_rt.output.report.retina import eye_tables
from octa_rt.output.report.views import ACCENT, depth_slabs, ramp
from octa_rt.output.retina_pictures import COLOURS
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result

# These two keep the file under 15 MB and the 3D view smooth, whatever the graph's size.
_MOST_SEGMENTS = 40_000
_POINTS_BETWEEN_ENDS = 50_000

_COLOURINGS = ("diameter_um", "length_um", "tortuosity", "branch_order", "depth_um")
_CLASS_COLOURS = {
    "vessel_class": dict(zip(CLASSES, ("#2fd0b0", "#e879f9", "#ffb347", "#6aa9ff"), strict=True)),
    "plexus": {name: "#" + bytes(rgb).hex() for name, rgb in COLOURS.items()},
}
"""The colourings by a text column of the segments."""
_TAB = Markup('<button type="button" value="{}" aria-pressed="{}">{}</button>')


def write_report(result: Result, path: Path) -> None:
    charts = numbers.charts(result)
    data = {"charts": [vars(chart) for chart in charts], "accent": ACCENT}
    parts = [_headlines(result), *map(_panel, panels_of(result))]
    if len(result.graph.segments["segment_id"]):
        data |= _graph_data(result)
        parts.append(_graph_section(result, data))
    if charts:
        cards = Markup('<div class="grid">{}</div>').format(
            Markup('<div class="card"><div class="chart"></div></div>') * len(charts)
        )
        parts.append(section("charts", "Distributions", "", cards))
    tables = list(eye_tables(result.eye)) if result.eye else []
    tables += [numbers.measures_table(result), *numbers.record_tables(result.provenance)]
    columns = Markup('<div class="columns">{}</div>').format(joined(map(document.table, tables)))
    parts += [
        _methods(result),
        section("record", "All measures, and how they were made", "", columns),
        document.scripts(data, document.asset("report.js")),
    ]
    path.write_bytes(
        document.sheet("Vessel report", title_of(result), _subtitle(result.provenance), joined(parts))
    )


def _subtitle(made: Provenance) -> str:
    sizes = [round(n * step) for n, step in zip(made.shape, made.spacing_um, strict=True)]
    sizes, axes = (sizes, "z, y, x") if made.shape[0] > 1 else (sizes[1:], "y, x")
    grid = f"{times(sizes)} µm in {voxel_size(made.shape, made.spacing_um)} ({axes})"
    return f"{grid} · analysed in {sum(made.timings_s.values()):.1f} s on {made.device.upper()}"


def _headlines(result: Result) -> Markup:
    card = Markup('<div class="card"><dt>{}</dt><dd>{}</dd></div>')
    cards = joined(card.format(*pair) for pair in numbers.headlines(result).items())
    parts = [Markup('<dl class="headlines">{}</dl>').format(cards)]
    if review := result.provenance.review:
        note = f"This is the corrected result, after {counted(sum(review['edits'].values()), 'edit')}."
        if result.kind.is_eye:
            kept = (
                "The FAZ and the en-face measures are those"
                if result.kind is Kind.RETINA
                else "The FAZ is that"
            )
            note += f" {kept} of the automatic result."
        parts.append(each('<p class="note">{}</p>', [note]))
    if messages := [caveat.message for caveat in result.caveats]:
        return joined([*parts, each('<p class="warning" role="alert">{}</p>', messages)])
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


def _graph_data(result: Result) -> dict[str, Any]:
    graph, made = result.graph, result.provenance
    columns = {name: graph.segments[name] for name in ("segment_id", *LABELS)}
    classes = {name: colours for name, colours in _CLASS_COLOURS.items() if name in graph.segments}
    for name, colours in classes.items():
        places = [graph.segments[name] == value for value in colours]
        columns[name] = np.select(places, list(range(len(colours))), len(colours))
    keep, counts = _longest(graph), np.diff(graph.starts)
    points = positions(graph.points)[np.repeat(keep, counts)]
    stride = max(-(-len(points) // _POINTS_BETWEEN_ENDS), 3)
    box, step = box_um(made), made.spacing_um[0]
    slabs = depth_slabs(made).values()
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
    slabs = list(depth_slabs(result.provenance))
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


def _methods(result: Result) -> Markup:
    text, references = methods(result.kind, result.provenance)
    body = Markup(
        '<div class="card"><div id="methods-text"><p>{}</p><ul>{}</ul></div>'
        '<button type="button" id="copy">Copy</button></div>'
    ).format(text, each("<li>{}</li>", references))
    return section(
        "methods", "Methods", "For a paper. It names only the steps that this result went through.", body
    )
