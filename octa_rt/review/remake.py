"""From a review's edits to a whole result, measured by the functions that made the automatic one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.settings import Settings
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.measure.checks import OF_THE_GRAPH, Caveat
from octa_rt.measure.network import tabulate
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.faz import Faz
from octa_rt.measure.retina.quality import faz_caveats
from octa_rt.measure.tissue import Tissue
from octa_rt.measure.vasculature import MaskStatistics, Vasculature
from octa_rt.results.assembly import measured_fields
from octa_rt.results.journal import Entry
from octa_rt.results.result import Result
from octa_rt.results.summary import plain
from octa_rt.review.edits import automatic_lines
from octa_rt.review.marks import flags_of
from octa_rt.review.network import Segment, as_lines
from octa_rt.review.outlines import faz_zone, grid_of, trimmed
from octa_rt.review.volumes import Volumes
from octa_rt.review.voxels import edited_voxels
from octa_rt.segment.retina.grid import with_changes

_CLEARED_PIXELS = 15
"""About the width of a mesh of capillaries."""


@dataclass(frozen=True)
class Corrections:
    """All that a review has changed in the automatic result."""

    volumes: Volumes
    segments: Mapping[int, Segment]
    deleted: Sequence[Segment]
    settings: Settings

    tissue: Tissue
    """That of the `volumes` after the `trims`."""

    trims: Sequence[Entry]
    faz_outlines: Sequence[Entry]

    @cached_property
    def lines(self) -> Centrelines:
        if self.segments:
            return as_lines([self.segments[key] for key in sorted(self.segments)])
        lines = automatic_lines(self.volumes)
        return lines.select(np.zeros(len(lines), bool))

    def graph(self) -> VesselGraph:
        """With the ids that the segments and nodes had before."""
        lines, ids = self.lines, np.array(sorted(self.segments), np.int64)
        before, flags = self.volumes.result.graph.nodes, flags_of(lines)
        places = positions(before) - self.volumes.origin
        alone = (before["degree"] == 0) & (self.tissue.contains(places) if self.trims else True)
        graph = tabulate(
            lines, self.tissue, self.settings, specks=places[alone], penetrating=flags.pop("penetrating")
        )
        node_ids = np.concatenate([np.unique(lines.ends), before["node_id"][alone]])
        rising = np.argsort(node_ids)
        nodes = {name: column[rising] for name, column in (graph.nodes | {"node_id": node_ids}).items()}
        ends = {"node_a": lines.ends[:, 0], "node_b": lines.ends[:, 1]}
        table = graph.segments | {"segment_id": ids} | ends | flags
        return VesselGraph(nodes, table, graph.points | {"segment_id": ids[lines.line]})

    def eye(self, eye: Eye) -> Eye:
        """`eye` in the trimmed region, and with the corrected FAZ."""
        if self.trims:
            region = trimmed(grid_of(eye), self.trims).region
            eye = replace(eye, region=region, mask=eye.mask & region)
            views = {name: replace(view, mask=view.mask & eye.analysed) for name, view in eye.enface.items()}
            eye = replace(eye, enface=views)
        if self.faz_outlines:
            eye = replace(eye, faz=Faz.of(faz_zone(eye, self.faz_outlines), eye.spacing_um[1:]))
        return eye


def remake(corrections: Corrections, record: Mapping[str, Any]) -> Result:
    """`record` becomes the summary's "review"."""
    volumes, tissue, settings = corrections.volumes, corrections.tissue, corrections.settings
    result, job = volumes.result, volumes.job
    mask, skeleton = edited_voxels(volumes, corrections.lines, corrections.deleted)
    eye = corrections.eye(eye_with_mask(volumes, mask)) if result.eye else None
    if corrections.trims:
        mask, skeleton = mask & tissue.region, skeleton & tissue.region
        result = _in_region(result, volumes.whole(tissue.region), eye)
    if eye:
        result = replace(result, caveats=_faz_checked(result.caveats, eye, bool(corrections.faz_outlines)))
    measured, tissue = as_measured(mask, tissue, eye)
    statistics = MaskStatistics.of(measured, tissue, job)
    vessels = Vasculature.of(corrections.graph(), tissue, statistics, settings.depth_bin_um, job)
    voxels = volumes.whole(mask), volumes.whole(skeleton)
    return with_vessels(result, replace(vessels, findings=eye), *voxels, settings, record)


def eye_with_mask(volumes: Volumes, mask: Array) -> Eye:
    """The result's eye with another mask of the measured box. A volume's en-face masks stay as they are."""
    eye = volumes.result.eye
    assert eye is not None
    if eye.layers:
        return replace(eye, mask=volumes.whole(mask))
    from scipy.ndimage import maximum_filter

    # The measuring grid has specks that the image's own lacks. They go with the vessels erased round them.
    before, after = volumes.result.mask[0], mask[0]
    cleared = maximum_filter(before & ~after, _CLEARED_PIXELS) & ~maximum_filter(after, 3)
    vessels = with_changes(eye.mask[0], before | cleared, after) & eye.analysed
    return replace(eye, mask=vessels[None], enface={"inner": replace(eye.enface["inner"], mask=vessels)})


def as_measured(mask: Array, tissue: Tissue, eye: Eye | None) -> tuple[Array, Tissue]:
    """A single image of an eye is measured on a grid of its own."""
    return (eye.mask, grid_of(eye)) if eye and not eye.layers else (mask, tissue)


def with_vessels(
    result: Result,
    vessels: Vasculature,
    mask: Array,
    skeleton: Array,
    settings: Settings,
    record: Mapping[str, Any],
) -> Result:
    """`result` with corrected vessels, and their measures and warnings."""
    made, eye = result.provenance, vessels.findings
    edits = Counter((made.review or {}).get("edits", {})) + Counter(record["edits"])
    made = msgspec.structs.replace(
        made, settings=made.settings | plain(settings), review=plain({**record, "edits": edits})
    )
    if result.stalls:
        vessels = vessels.with_stalls(result.stalls.of_segments(vessels.graph.segments["segment_id"]))
    of_scan = [caveat for caveat in result.caveats if caveat.code not in OF_THE_GRAPH]
    fields = measured_fields(result.kind, vessels, of_scan)
    if eye:
        fields["enface_mask"] = eye.enface["inner"].mask if eye.layers else mask[0]
    return replace(result, mask=mask, skeleton=skeleton, provenance=made, more_files={}, **fields)


def _in_region(result: Result, region: Array, eye: Eye | None) -> Result:
    made, quality = result.provenance, dict(result.quality)
    if "measured_share" in quality:  # That of an eye counts A-lines.
        share = eye.analysed.mean() if eye else np.count_nonzero(region) / region.size
        quality["measured_share"] = round(float(share), 4)
    # Release 0.2 recorded no region, and a result without a record is taken to have measured all its tissue.
    made = msgspec.structs.replace(
        made, region=made.region or {"source": "whole", "file": None, "exclude": None}
    )
    return replace(result, region=region, quality=quality, provenance=made)


def _faz_checked(caveats: Sequence[Caveat], eye: Eye, is_drawn: bool) -> tuple[Caveat, ...]:
    """The warnings for the FAZ as it now is. Doubts about the one that was found do not apply to the user's."""
    of_faz = next(faz_caveats(None, eye.analysed)).withholds
    others = [caveat for caveat in caveats if caveat.code not in ("no_faz", "uncertain_faz")]
    if not is_drawn and len(others) < len(caveats):
        return tuple(caveats)
    for row, caveat in enumerate(others if is_drawn else ()):
        # One that withholds more than the FAZ says that the scan is too poor for any measure.
        is_general = set(caveat.withholds) - set(of_faz)
        others[row] = replace(caveat, withholds=(*caveat.withholds, *of_faz) if is_general else ())
    return (*others, *(faz_caveats(eye.faz, eye.analysed) if eye.faz else ()))
