"""From edited centrelines to a whole result, measured by the functions that made the automatic one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.core.settings import Settings
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.measure.checks import OF_THE_GRAPH
from octa_rt.measure.network import tabulate
from octa_rt.measure.tissue import Tissue
from octa_rt.measure.vasculature import MaskStatistics, Vasculature
from octa_rt.results.assembly import measured_fields
from octa_rt.results.result import Result
from octa_rt.results.summary import plain
from octa_rt.review.edits import automatic_lines, flags_of
from octa_rt.review.network import Segment, as_lines
from octa_rt.review.volumes import Volumes
from octa_rt.segment.retina.grid import with_changes


def remake(
    volumes: Volumes,
    segments: Mapping[int, Segment],
    deleted: Sequence[Segment],
    settings: Settings,
    record: Mapping[str, Any],
) -> Result:
    """`record` becomes the summary's "review"."""
    automatic, tissue, job = volumes.result, volumes.tissue, volumes.job
    mask, skeleton = edited_voxels(volumes, segments, deleted)
    graph, eye, enface_mask = edited_graph(volumes, segments, settings), automatic.eye, automatic.enface_mask
    measured, whole = mask, boxes.whole(automatic.mask.shape)
    mask, skeleton = (boxes.pasted(array, volumes.box, whole) for array in (mask, skeleton))
    if eye and eye.layers:  # Edits leave a volume's en-face masks alone.
        eye = replace(eye, mask=mask)
    elif eye:  # A single image's is the mask itself, which is measured on a grid of its own.
        measured, enface_mask = with_changes(eye.mask[0], automatic.mask[0], mask[0])[None], mask[0]
        eye = replace(eye, mask=measured, enface={"inner": replace(eye.enface["inner"], mask=measured[0])})
        tissue = Tissue(eye.analysed[None], eye.spacing_um, None, eye.origin_um)
    statistics = MaskStatistics.of(measured, tissue, job)
    vessels = replace(Vasculature.of(graph, tissue, statistics, settings.depth_bin_um, job), findings=eye)
    of_scan = [caveat for caveat in automatic.caveats if caveat.code not in OF_THE_GRAPH]
    made = automatic.provenance
    made = msgspec.structs.replace(made, settings=made.settings | plain(settings), review=plain(record))
    fields = measured_fields(automatic.kind, vessels, of_scan)
    fields["enface_mask"] = enface_mask
    return replace(automatic, mask=mask, skeleton=skeleton, provenance=made, more_files={}, **fields)


def edited_voxels(
    volumes: Volumes, segments: Mapping[int, Segment], deleted: Sequence[Segment]
) -> tuple[Array, Array]:
    """The mask and the skeleton within the measured box."""
    mask, skeleton = volumes.result.mask[volumes.box].copy(), volumes.result.skeleton[volumes.box].copy()
    lines = _lines(volumes, segments)
    if deleted:
        _erase(mask, skeleton, as_lines(deleted), lines, volumes)
    _paint(mask, skeleton, lines, volumes)
    return mask, skeleton


def edited_graph(volumes: Volumes, segments: Mapping[int, Segment], settings: Settings) -> VesselGraph:
    """With the ids that the segments and nodes had before."""
    lines, ids = _lines(volumes, segments), np.array(sorted(segments), np.int64)
    before, flags = volumes.result.graph, flags_of(lines)
    alone = before.nodes["degree"] == 0
    specks = positions(before.nodes)[alone] - volumes.origin
    graph = tabulate(lines, volumes.tissue, settings, specks=specks, penetrating=flags.pop("penetrating"))
    node_ids = np.concatenate([np.unique(lines.ends), before.nodes["node_id"][alone]])
    rising = np.argsort(node_ids)
    nodes = {name: column[rising] for name, column in (graph.nodes | {"node_id": node_ids}).items()}
    ends = {"node_a": lines.ends[:, 0], "node_b": lines.ends[:, 1]}
    table = graph.segments | {"segment_id": ids} | ends | flags
    return VesselGraph(nodes, table, graph.points | {"segment_id": ids[lines.line]})


def _lines(volumes: Volumes, segments: Mapping[int, Segment]) -> Centrelines:
    if segments:
        return as_lines([segments[key] for key in sorted(segments)])
    lines = automatic_lines(volumes)
    return lines.select(np.zeros(len(lines), bool))


def _erase(mask: Array, skeleton: Array, deleted: Centrelines, kept: Centrelines, volumes: Volumes) -> None:
    """Clear the voxels round deleted lines that are nearer to their wall than to any other vessel's."""
    spacing = volumes.lumen.spacing
    reach = 2 * np.nan_to_num(deleted.values["mask_radius_um"]) + 2 * spacing.max()
    voxels = _balls(deleted.points, reach, volumes)
    voxels = voxels[(mask | skeleton)[tuple(voxels.T)]]

    def distances(lines: Centrelines) -> tuple[Array, Array]:
        """To the nearest centreline, and to its wall."""
        to_axis, rows = kd_tree(lines.points).query(voxels * spacing)
        return to_axis, to_axis - np.append(np.nan_to_num(lines.values["mask_radius_um"]), 0)[rows]

    (axis, wall), (kept_axis, kept_wall) = distances(deleted), distances(kept)
    outside = (wall < kept_wall) & (kept_wall > volumes.lumen.pitch / 2)
    mask[tuple(voxels[outside].T)] = skeleton[tuple(voxels[outside].T)] = False
    # Within the vessel that stays, the stump is eaten from its tip, which cannot break that vessel's own line.
    stump = skeleton[tuple(voxels.T)] & (axis < kept_axis)
    for voxel in voxels[stump][np.argsort(-kept_axis[stump])]:
        around = tuple(slice(max(at - 1, 0), at + 2) for at in voxel)
        skeleton[tuple(voxel)] = np.count_nonzero(skeleton[around]) > 2


def _paint(mask: Array, skeleton: Array, lines: Centrelines, volumes: Volumes) -> None:
    """Add the drawn lines to the skeleton, and as tubes where the mask lacks them."""
    drawn = lines.values["drawn"]
    missing = drawn & ~mask[tuple(volumes.voxels(lines.points).T)]
    radii = np.nan_to_num(lines.values["mask_radius_um"][missing])
    mask[tuple(_balls(lines.points[missing], radii, volumes).T)] = True
    voxels = volumes.voxels(lines.points)
    rows = np.flatnonzero((drawn[:-1] | drawn[1:]) & (lines.place[1:] > 0))
    links = list(zip(voxels[rows], voxels[rows + 1], strict=True))
    # A smooth centreline lies a little off the skeleton, and runs on beyond it to the vessel's tip.
    handovers = rows[drawn[rows] != drawn[rows + 1]]
    for row in (*handovers, *lines.tips[drawn[lines.tips] & (lines.degrees > 1)]):
        reach = 2 * np.nan_to_num(lines.values["mask_radius_um"][[row]]) + 3 * volumes.lumen.spacing.max()
        near = _balls(lines.points[[row]], reach, volumes)
        if len(near := near[skeleton[tuple(near.T)]]):
            links.append(
                (voxels[row], near[np.argmin(norms(near * volumes.lumen.spacing - lines.points[row]))])
            )
    for start, stop in links:
        line = tuple(np.rint(np.linspace(start, stop, np.abs(stop - start).max() + 1)).astype(int).T)
        mask[line] = skeleton[line] = True


def _balls(centres: Array, radii: Array, volumes: Volumes) -> Array:
    """(n, 3) the voxels within any of these balls."""
    shape = volumes.lumen.mask.shape
    found = [np.empty(0, np.int64)]
    for centre, radius in zip(centres, radii, strict=True):
        low, high = volumes.voxels(np.array([centre - radius, centre + radius]))
        voxels = np.indices(high - low + 1).reshape(3, -1).T + low
        inside = norms(voxels * volumes.lumen.spacing - centre) <= radius
        found.append(np.ravel_multi_index(tuple(voxels[inside].T), shape))
    return np.column_stack(np.unravel_index(np.unique(np.concatenate(found)), shape))
