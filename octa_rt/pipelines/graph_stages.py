"""From a mask to measured vessels: the stages that every pipeline ends with."""

from dataclasses import replace
from functools import partial

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.filters.preview import GreyScan
from octa_rt.filters.roughness import surface_faces
from octa_rt.graph.bridging import bridge_gaps
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.centring import centre_lines
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.outline import Outline
from octa_rt.graph.pruning import prune_short, prune_unseen, prune_wall
from octa_rt.graph.voxels import draw_bridges, skeleton_of, trace_skeleton
from octa_rt.measure.diameters import fit_diameters, with_mask_radii
from octa_rt.measure.network import tabulate
from octa_rt.measure.quality import spoilt_b_scans
from octa_rt.measure.segments import measure_image, measure_sections
from octa_rt.measure.tissue import Tissue
from octa_rt.measure.vasculature import MaskStatistics, Vasculature
from octa_rt.skeleton.bits import BitMask, draw_voxels
from octa_rt.skeleton.orientation import Mirror
from octa_rt.skeleton.recentring import recentre
from octa_rt.skeleton.thinning import face_anchors, thin


def build_graph(
    mask: Array,
    tissue: Tissue,
    image: Array | None,
    settings: Settings,
    job: Job,
    *,
    cut_by_region: bool = False,
    scan: GreyScan | None = None,
) -> tuple[Array, Vasculature]:
    """The skeleton and the measured graph of a (z, y, x) bool mask. `image` is a grey volume on its grid.

    With `cut_by_region`, a vessel that ends at the edge of the region leaves it, as it would through a face.
    With a `scan`, the radii are fitted to it. Without one they are the mask's.
    """
    spacing_um = tissue.spacing_um
    job.memory.check_graph(faces=int(surface_faces(mask, job).sum()))
    packed = BitMask.of(mask, job)
    with job.stage("thinning"):
        mirror = Mirror.picked_by(packed)
        z, y, x = (spacing_um[axis] for axis in mirror.order)
        outline = Outline(mirror.copied(packed, job), (z, y, x), job)
        vessels, voxel_um = outline.lumen.mask, tuple(outline.lumen.spacing)
        voxels = thin(vessels, voxel_um, job, face_anchors(vessels, voxel_um, job))
        job.memory.check_graph(skeleton_voxels=len(voxels))
        image = None if image is None else mirror.volume(np.ascontiguousarray(image, np.float32))
    with job.meanwhile(partial(MaskStatistics.of, packed, tissue)) as measure_mask:
        lines, specks, voxels = _measured_lines(voxels, outline, image, settings)
    del image, outline, vessels
    lines = with_mask_radii(replace(lines, points=mirror.points(lines.points, np.array(spacing_um))))
    skeleton, fit = draw_voxels(mirror.points(voxels), mask.shape, job), None
    if scan is not None:
        with job.stage("diameters"):
            striped = spoilt_b_scans(scan.grey, tissue.region, mask, skeleton, spacing_um, job)
            lumen = Lumen(packed, spacing_um, job)
            lines, fit = fit_diameters(lines, lumen, scan, settings.resolution_um, striped)
    with job.stage("measuring"):
        specks = mirror.points(specks, np.array(spacing_um))
        if cut_by_region:
            lines = _with_ends_at_the_edge(lines, tissue)
        graph = tabulate(lines, tissue, settings, specks=specks)
        measured = Vasculature.of(graph, tissue, measure_mask(), settings.depth_bin_um, job)
        return skeleton, replace(measured, diameter_fit=fit)


def _with_ends_at_the_edge(lines: Centrelines, tissue: Tissue) -> Centrelines:
    """Flag as `at_face` the free ends that have unmeasured voxels within their radius and two voxels."""
    tips, at_face = lines.tips[lines.degrees == 1], lines.values["at_face"].copy()
    reach = np.nan_to_num(lines.values["radius_um"][tips])[:, None] + 2 * np.array(tissue.spacing_um)
    for step in np.ndindex(3, 3, 3):
        if norm := np.linalg.norm(direction := np.subtract(step, 1)):
            at_face[tips] |= ~tissue.contains(lines.points[tips] + reach * direction / norm)
    return lines.with_values(at_face=at_face)


def _measured_lines(
    voxels: Array, outline: Outline, image: Array | None, settings: Settings
) -> tuple[Centrelines, Array, Array]:
    """From a thinned mask's voxels: the centrelines, the places of single voxels, and the skeleton that is left."""
    lumen, job = outline.lumen, outline.lumen.job
    with job.stage("tracing"):
        traced, specks = trace_skeleton(voxels, lumen, settings.prune_radii)
    with job.stage("centrelines"):
        # Each point remembers its traced line, so that the voxels of a pruned one can leave the skeleton.
        first = centre_lines(traced.with_values(source=traced.line), lumen, from_voxels=True)
        # Only now do the spurs and loops of a wide vessel come to lie along its axis.
        lines = prune_wall(first.merged(), lumen, settings.prune_radii)
        gone = _sources(first, traced) & ~_sources(lines, traced)
        outline.restore_bumps()
        lines = centre_lines(lines, lumen, from_voxels=False).merged()
        lines = measure_sections(lines, lumen).with_values(bridged=np.zeros(len(lines.points), bool))
    with job.stage("fitting"):
        lines = fitted = measure_image(lines, lumen, image)
    with job.stage("pruning"):
        if image is not None and settings.prune_by_fit:
            lines = prune_unseen(lines, lumen.pitch)
        lines = prune_short(lines, lumen, settings.min_branch_um)
        gone |= _sources(fitted, traced) & ~_sources(lines, traced)
        skeleton = skeleton_of(traced.select(~gone), specks, lumen)
    if image is not None:
        # Last, since a path along the ridge of a wide or saturated vessel wanders, and the lengths would with it.
        with job.stage("recentring"):
            recentre(skeleton, lumen.mask, image, job)
    if settings.bridge_gap_um:
        with job.stage("bridging"):
            lines = bridge_gaps(lines, lumen, image, settings.bridge_gap_um)
            draw_bridges(skeleton, lines, lumen)
    outline.round_pits(skeleton)
    return lines, specks, skeleton.voxels(job)


def _sources(lines: Centrelines, traced: Centrelines) -> Array:
    """Which of the `traced` lines the points of `lines` came from."""
    return np.bincount(lines.values["source"], minlength=len(traced)) > 0
