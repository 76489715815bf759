"""A result whose mask was corrected voxel by voxel in another program, traced and measured as the first was."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.neighbours import kd_tree
from octa_rt.core.words import times
from octa_rt.filters.roughness import check_not_noise
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.measure.classes import VESSEL_TYPES
from octa_rt.measure.vasculature import Vasculature
from octa_rt.pipelines.graph_stages import build_graph
from octa_rt.results.journal import has_edits
from octa_rt.results.loading import load_result, load_scan_context
from octa_rt.results.result import Result
from octa_rt.review.editor import Review, automatic_folder
from octa_rt.review.remake import as_measured, eye_with_mask, with_vessels
from octa_rt.review.volumes import Volumes, check_correctable
from octa_rt.skeleton.bits import draw_voxels
from octa_rt.skeleton.thinning import thin
from octa_rt.version import __version__


def present_result(folder: Path) -> Result:
    """The result in `folder`, with its review's edits if it has any."""
    folder = automatic_folder(folder)
    return Review(folder).result() if has_edits(folder) else load_result(folder)


def retraced(folder: Path, mask: Array) -> Result:
    """The `present_result` with another (z, y, x) bool mask. Its scan, region, settings and warnings still hold."""
    result, job = present_result(folder), Job(None)
    check_correctable(result, folder)
    if mask.shape != result.mask.shape:
        raise InputError(
            f"The mask has {times(mask.shape)} voxels, but the result in {folder} has {times(result.mask.shape)}. "
            "Open that result again, and correct its mask."
        )
    volumes, made = Volumes(result, job), result.provenance
    mask = np.logical_and(mask[volumes.box], volumes.tissue.region, order="C")
    eye = eye_with_mask(volumes, mask) if result.eye else None
    image = scan = None
    if not eye:
        check_not_noise(mask, "The corrected mask", job)
        scan = load_scan_context(automatic_folder(folder)).scan
        scan = scan and scan.within(volumes.box)
        # A result of `graph --image` keeps that image only as its preview.
        image = volumes.layers["scan"] if made.image and volumes.enhanced is None else volumes.enhanced
    measured, tissue = as_measured(mask, volumes.tissue, eye)
    is_cut = not (eye and eye.layers)
    skeleton, vessels = build_graph(
        measured, tissue, image, volumes.settings, job, cut_by_region=is_cut, scan=scan
    )
    if skeleton.shape != mask.shape:
        skeleton = draw_voxels(thin(mask, made.spacing_um, job), mask.shape)
    made = msgspec.structs.replace(
        made, diameters=vessels.diameter_fit and msgspec.to_builtins(vessels.diameter_fit)
    )
    return with_vessels(
        replace(result, provenance=made, stalls=None),  # They were found along the old segments.
        replace(vessels, graph=_with_marks(vessels, result.graph), findings=eye),
        volumes.whole(mask),
        volumes.whole(skeleton),
        volumes.settings,
        {"edits": {"mask": 1}, "version": __version__},
    )


def _with_marks(vessels: Vasculature, before: VesselGraph) -> VesselGraph:
    """A segment is an arteriole or a venule if most of it runs within one that was marked so."""
    graph, marks = vessels.graph, {}
    for name in (name for name in VESSEL_TYPES if before.segments.get(name, np.empty(0)).any()):
        marked = np.repeat(before.segments[name], np.diff(before.starts))
        distances, rows = kd_tree(positions(before.points)[marked]).query(positions(graph.points))
        reach = np.fmax(before.points["radius_um"][marked][rows], max(vessels.tissue.spacing_um))
        marks[name] = vessels.lines.mean((distances <= reach).astype(float)) > 0.5
    return replace(graph, segments=graph.segments | marks)
