"""From a mask to a measured graph: the stages in their order."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Job, Progress
from octa_rt.core.memory import spare_bytes
from octa_rt.core.settings import Settings
from octa_rt.filters.components import fill_cavities, remove_small
from octa_rt.filters.morphology import close
from octa_rt.filters.preview import make_preview
from octa_rt.graph.bridging import bridge_gaps
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.centring import centre_lines
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.pruning import prune_short, prune_unseen, prune_wall
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.graph.voxels import trace_skeleton, voxels_of, with_bridge_voxels
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions, split_keywords
from octa_rt.io.scan import Source, load_scan
from octa_rt.measure.network import graph_measures, mask_measures, tabulate, with_centralities
from octa_rt.measure.segments import measure_image, measure_sections
from octa_rt.measure.tissue import Tissue
from octa_rt.results.result import Result, make_result
from octa_rt.skeleton.bits import draw_voxels
from octa_rt.skeleton.orientation import Mirror
from octa_rt.skeleton.recentring import recentre
from octa_rt.skeleton.thinning import face_anchors, thin

T = TypeVar("T")

_BYTES_PER_VOXEL, _BYTES_PER_VOXEL_WITH_IMAGE = 5, 12


def extract_graph(
    mask: Source,
    spacing_um: Sequence[float] | None = None,
    image: Source | None = None,
    *,
    axes: str | None = None,
    image_options: ReadOptions | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
    **keywords: Any,
) -> Result:
    """Trace and measure the vessels in a mask from any tool, given as a path or a (z, y, x) array.

    The mask is used as it is, unless `close_mask` or `min_component_voxels` ask otherwise. `image` is a scan on the
    same grid, on which the skeleton is recentred and `fwhm_um` is fitted. `keywords` are fields of `Settings` and
    of `ReadOptions`; `image_options` are the latter for the image's file.
    """
    reading, rest = split_keywords(keywords)
    settings, job = Settings(**rest), Job(threads, progress, cancel)

    def admit(shape: tuple[int, ...], _: Spacing) -> None:
        boxes.roi_box(settings.roi, shape)
        needed = math.prod(shape) * (_BYTES_PER_VOXEL if image is None else _BYTES_PER_VOXEL_WITH_IMAGE)
        spare_bytes(needed, None, f"The graph of a {shape_text(shape)} mask")

    volume = load_scan(
        mask,
        spacing_um=spacing_um,
        axes=axes,
        settings=settings,
        job=job,
        kind="mask",
        admit=admit,
        **reading,
    )
    assert volume.spacing_um is not None
    box = boxes.roi_box(settings.roi, volume.data.shape)
    companions, brightness = {}, None
    if image is not None:
        in_tissue = replace(settings, refractive_index=None)
        scan = load_scan(
            image,
            spacing_um=volume.spacing_um,
            axes=axes,
            settings=in_tissue,
            job=job,
            kind="image",
            **(image_options or {}),
        )
        if scan.data.shape != volume.data.shape:
            raise InputError(
                f"The image is {shape_text(scan.data.shape)} but the mask is {shape_text(volume.data.shape)}. "
                "Give the scan that the mask was made from, with its axes in the same order."
            )
        companions, brightness = {"image": scan}, scan.data[box]

    vessels = clean_mask(volume.data, settings, job)
    # The result must not change when the caller reuses the array.
    vessels = np.array(vessels[box], copy=None if volume.path else True, order="C")
    start = boxes.corner(box)
    z, y, x = np.multiply(start, volume.spacing_um).tolist()
    skeleton, graph, measures = build_graph(
        vessels, volume.spacing_um, image=brightness, settings=settings, job=job, origin_um=(z, y, x)
    )
    return make_result(
        volume,
        vessels,
        skeleton,
        graph,
        measures,
        settings=settings,
        job=job,
        start=start,
        companions=companions,
        preview=None if brightness is None else make_preview(brightness, "log", job),
    )


def clean_mask(mask: Array, settings: Settings, job: Job) -> Array:
    """`mask` itself, unless `settings` ask to close it or to drop its small components."""
    if settings.close_mask:
        with job.stage("cleaning"):
            mask = close(mask, job)
    if settings.min_component_voxels:
        with job.stage("cleaning"):
            mask = remove_small(mask, settings.min_component_voxels, job)
    return mask


def build_graph(
    mask: Array,
    spacing_um: Spacing,
    *,
    image: Array | None,
    settings: Settings,
    job: Job,
    tissue: Array | None = None,
    origin_um: Spacing = (0.0, 0.0, 0.0),
) -> tuple[Array, VesselGraph, dict[str, Any]]:
    """The skeleton, the graph and the summary's measures of a (z, y, x) bool mask.

    `tissue` and `origin_um` are the `bounds` and `origin_um` of `Tissue`.
    """
    extent = Tissue(mask.shape, spacing_um, tissue, origin_um)
    with job.stage("thinning"):
        mirror = Mirror.picked_by(mask)
        turned = mirror.copied(mask, job)
        lumen = Lumen(turned, spacing_um, job, fill_cavities(turned, job))
        with _meanwhile(partial(mask_measures, mask, extent, settings), job) as measure_mask:
            voxels = thin(lumen.filled, spacing_um, job, face_anchors(lumen.filled, spacing_um, job))
        image = None if image is None else mirror.volume(np.ascontiguousarray(image, np.float32))
    lines, specks, voxels = _measured_lines(voxels, lumen, image, settings)
    del lumen, turned, image
    with job.stage("measuring"):
        lines = replace(lines, points=mirror.points(lines.points, np.array(spacing_um)))
        specks = mirror.points(specks, np.array(spacing_um))
        graph, of_nodes = with_centralities(tabulate(lines, extent, settings, specks=specks), job)
        of_mask = measure_mask()
        of_graph = graph_measures(graph, extent, settings, of_mask)
        skeleton = draw_voxels(mirror.points(voxels), mask.shape)
    return skeleton, graph, {**of_graph, **of_mask, **of_nodes, "by_depth": of_graph["by_depth"]}


@contextmanager
def _meanwhile(task: Callable[[Job], T], job: Job) -> Iterator[Callable[[], T]]:
    """Do `task` on the threads that a serial block leaves idle, or else when its result is asked for."""
    if job.threads == 1:
        yield partial(task, job)
        return
    others = copy(job)
    others.threads -= 1
    with ThreadPoolExecutor(1, thread_name_prefix="octa_rt") as pool:
        yield pool.submit(task, others).result


def _measured_lines(
    voxels: Array, lumen: Lumen, image: Array | None, settings: Settings
) -> tuple[Centrelines, Array, Array]:
    """From a thinned mask's voxels: the centrelines, the places of single voxels, and the skeleton that is left."""
    job = lumen.job
    with job.stage("tracing"):
        traced, specks = trace_skeleton(voxels, lumen, settings.prune_radii)
    with job.stage("centrelines"):
        # Each point remembers its traced line, so that the voxels of a pruned one can leave the skeleton.
        first = centre_lines(traced.with_values(source=traced.line), lumen, from_voxels=True)
        # Only now do the spurs and loops of a wide vessel come to lie along its axis.
        lines = prune_wall(first.merged(), lumen, settings.prune_radii)
        gone = np.setdiff1d(first.values["source"], lines.values["source"])
        lines = centre_lines(lines, lumen, from_voxels=False).merged()
        lines = measure_sections(lines, lumen).with_values(bridged=np.zeros(len(lines.points), bool))
    with job.stage("fitting"):
        lines = fitted = measure_image(lines, lumen, image)
    with job.stage("pruning"):
        if image is not None and settings.prune_by_fit:
            lines = prune_unseen(lines, lumen.pitch)
        lines = prune_short(lines, lumen, settings.min_branch_um)
        gone = np.union1d(gone, np.setdiff1d(fitted.values["source"], lines.values["source"]))
        voxels = voxels_of(traced.without(gone), specks, lumen)
    if image is not None:
        # Last, since a path along the ridge of a wide or saturated vessel wanders, and the lengths would with it.
        with job.stage("recentring"):
            voxels = recentre(voxels, lumen.filled, image, job)
    if settings.bridge_gap_um:
        with job.stage("bridging"):
            lines = bridge_gaps(lines, lumen, image, settings.bridge_gap_um)
            voxels = with_bridge_voxels(voxels, lines, lumen)
    return lines, specks, voxels
