"""What each kind of journal entry does to the graph. Saved journals rely on this staying as it is."""

from dataclasses import replace

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.lumen import Lumen
from octa_rt.measure.diameters import corrected_like
from octa_rt.measure.network import POINT_VALUES, centrelines_of
from octa_rt.measure.segments import measure_image, measure_sections, segment_measures
from octa_rt.measure.tissue import Tissue
from octa_rt.results.journal import Entry
from octa_rt.review.marks import FLAGS, flags_of
from octa_rt.review.network import MARKS, Change, Draft, EditableGraph, Segment, as_lines, as_segments
from octa_rt.review.outlines import enclosed, kept_by
from octa_rt.review.volumes import Volumes

_LEAST_IN_MASK = 0.8
"""A new line with more than this share of its points in the mask is a vessel that only the tracing missed."""


def automatic_lines(volumes: Volumes) -> Centrelines:
    """The saved graph, with its own node numbers and all the values that edits carry along."""
    graph = volumes.result.graph
    lines = centrelines_of(graph, volumes.tissue)
    flags = {name: graph.segments.get(name, np.zeros(len(lines), bool))[lines.line] for name in FLAGS}
    return replace(lines, ends=graph.nodes["node_id"][lines.ends]).with_values(**flags)


def open_network(volumes: Volumes) -> EditableGraph:
    graph = volumes.result.graph
    segments = as_segments(automatic_lines(volumes))
    note_facts(segments, volumes)
    by_id = dict(zip(graph.segments["segment_id"].tolist(), segments, strict=True))
    return EditableGraph(by_id, int(graph.nodes["node_id"].max(initial=-1)) + 1)


def note_facts(segments: list[Segment], volumes: Volumes) -> None:
    """Fill in the measures that the page and the queue need."""
    if not segments:
        return
    lines = as_lines(segments)
    columns = segment_measures(lines, volumes.tissue.depth_um(lines.points))
    del columns["dead_end"]  # It depends on the other segments.
    columns |= flags_of(lines) | {"brightness": lines.mean(volumes.brightness(lines.points))}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    for segment, row in zip(segments, rows, strict=True):
        segment.facts.update(zip(columns, row, strict=True))


def change_of(entry: Entry, network: EditableGraph, volumes: Volumes) -> Change:
    draft = Draft(network)
    match entry["edit"]:
        case "delete":
            for key in entry["segments"]:
                draft.remove(key)
        case "draw" | "join":
            _add_line(draft, np.array(entry["points_um"], float) - volumes.origin, entry["attached"], volumes)
        case "mark":
            if (flag := entry["as"]) not in (*MARKS, "accepted"):
                raise InputError(f"A segment cannot be marked as {flag!r}.")
            before = {key: network[key] for key in entry["segments"]}
            return Change(
                before, {key: old.flagged(flag, bool(entry["value"])) for key, old in before.items()}
            )
        case "trim":
            _trim(draft, network, replace(volumes.tissue, region=kept_by(entry, volumes.tissue)))
        case "faz":
            enclosed(entry, volumes.tissue)  # Refuses what is no outline.
        case "order_from":
            replace(volumes.settings, order_from=entry["value"])  # Refuses what is no choice.
        case other:
            raise InputError(f"The edit {other!r} is unknown to this version of octa_rt.")
    return draft.finish(bool(entry.get("keeps_marks")))


def _trim(draft: Draft, network: EditableGraph, kept: Tissue) -> None:
    if keys := sorted(network.segments):
        lines = as_lines([replace(network[key], values={}) for key in keys])
        inside = kept.contains(lines.points)
        for row in np.flatnonzero(lines.sum(~inside)):
            draft.trim(keys[row], inside[lines.starts[row] : lines.starts[row + 1]])


def _add_line(draft: Draft, points: Array, attached: list[int | None], volumes: Volumes) -> None:
    a, b = attached
    nodes = []
    for key, rows in [(a, [0, -1])] if a == b else [(a, [0]), (b, [-1])]:
        found = (
            [(draft.new_node(), points[row]) for row in rows] if key is None else draft.cut(key, points[rows])
        )
        nodes += [node for node, _ in found]
        points[rows] = [point for _, point in found]
    neighbours = list(dict.fromkeys(segment for node in nodes for segment in draft.meeting(node)))
    line = Segment((nodes[0], nodes[1]), points, {})
    in_mask = as_lines([replace(line, values=_measured(line, neighbours, volumes))])
    values = corrected_like(in_mask, volumes.result.graph.points).values
    flags = {name: np.full(len(points), name == "drawn") for name in (*FLAGS, "at_face", "bridged")}
    flags["at_face"][[0, -1]] = volumes.lumen.on_face(points[[0, -1]]) & [a is None, b is None]
    draft.add(replace(line, values={name: values[name] for name in POINT_VALUES if name in values} | flags))


def _measured(line: Segment, neighbours: list[Segment], volumes: Volumes) -> dict[str, Array]:
    """In the mask where that has the vessel, else at half its height in the enhanced volume, or else not at all."""
    lumen, image, count = volumes.lumen, volumes.enhanced, len(line.points)
    # With its neighbours, so that the sections within junctions are left out.
    lines = as_lines([line, *(replace(other, values={}) for other in neighbours)])

    def measured_in(vessels: Lumen, corner_um: Array) -> dict[str, Array]:
        sections = measure_sections(replace(lines, points=lines.points - corner_um), vessels)
        own = replace(sections, points=lines.points).select(np.arange(len(lines)) == 0)
        return measure_image(own, lumen, image).values

    inside = lumen.contains(line.points)
    if inside.mean() > _LEAST_IN_MASK:
        return measured_in(lumen, np.zeros(3))

    tips = [
        float(other.values["mask_radius_um"][row])
        for other in neighbours
        for row in (0, -1)
        if other.ends[row] in line.ends
    ]
    radius = min(filter(np.isfinite, tips), default=np.nan)
    guess = np.full(count, 2 * lumen.pitch if np.isnan(radius) else radius)
    fits = measure_image(as_lines([line]).with_values(radius_um=guess, measured=~inside), lumen, image).values
    passes = np.isfinite(fits["fwhm_um"])
    if image is None or passes.sum() < max(0.5 * (~inside).sum(), 3):
        # As for a bridge, the thinnest vessel that it meets lends its radius to the volume but not to the diameter.
        empty = np.full(count, np.nan)
        return fits | {
            "radius_um": np.full(count, radius),
            "measured": np.zeros(count, bool),
            "fwhm_um": empty,
        }
    half = np.median((fits["brightness"] + fits["background"])[passes]) / 2
    room = 4 * np.median(fits["fwhm_um"][passes])
    low, high = volumes.voxels(np.array([line.points.min(axis=0) - room, line.points.max(axis=0) + room]))
    bright = image[tuple(map(slice, low, high + 1))] > np.float32(half)
    return measured_in(Lumen(bright, volumes.tissue.spacing_um, volumes.job), low * lumen.spacing)
