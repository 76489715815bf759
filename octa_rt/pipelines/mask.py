"""The mask pipeline: from any tool's mask to a measured graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Job, Progress
from octa_rt.core.kind import Kind
from octa_rt.core.memory import mask_footprint
from octa_rt.core.settings import Settings
from octa_rt.filters.components import remove_small
from octa_rt.filters.morphology import close
from octa_rt.filters.preview import GreyScan, make_preview
from octa_rt.filters.roughness import check_not_noise, surface_faces
from octa_rt.filters.scale import looks_logarithmic
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions
from octa_rt.io.regions import Drawing
from octa_rt.io.scan import Source, load_scan
from octa_rt.io.volume import Volume
from octa_rt.measure.diameters import blur_quality
from octa_rt.measure.quality import Quality
from octa_rt.measure.scan_checks import scan_caveats
from octa_rt.measure.tissue import Tissue
from octa_rt.pipelines.base import BasePipeline
from octa_rt.pipelines.graph_stages import build_graph
from octa_rt.pipelines.regions import RegionChoice, result_folder_of
from octa_rt.results.assembly import measured_fields, origin_fields
from octa_rt.results.loading import ScanContext, load_scan_context
from octa_rt.results.result import Result


class MaskPipeline(BasePipeline):
    """It runs no network, so of the arguments of `Pipeline` only `threads` and `memory_gib` matter."""

    name, unused_settings = "mask", ("scale",)

    def close(self) -> None:
        """There is nothing to free."""

    def _load(self, models: Any, device: str, precision: str, tile: int | Sequence[int] | None) -> None:
        if models is not None:
            raise InputError("A given mask needs no networks. Leave out --models.")

    def run(
        self,
        source: Source,
        spacing_um: Sequence[float] | None = None,
        *,
        axes: str | None = None,
        image: Source | None = None,
        image_options: ReadOptions | None = None,
        region: Drawing | None = None,
        exclude: Drawing | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> Result:
        """See `extract_graph`."""
        reading, settings = self._split(options, Settings)
        job = Job(self.threads, progress, cancel, self.memory_gib)

        def check_memory(shape: tuple[int, ...], _: Spacing) -> None:
            boxes.roi_box(settings.roi, shape)
            job.memory.check_memory(mask_footprint(shape, image is not None))

        volume = load_scan(
            source,
            spacing_um=spacing_um,
            axes=axes,
            settings=settings,
            job=job,
            kind="mask",
            check_memory=check_memory,
            **reading,
        )
        scan = None
        if image is not None:
            scan = _load_image(
                image, volume, axes, {"flip": reading.get("flip")} | (image_options or {}), job
            )
        choice = RegionChoice.load(region, exclude, volume, job)
        context = _inherited_context(volume, source, image, region)
        if context and spacing_um is None and not settings.refractive_index:
            # The file holds the spacing to six digits only.
            volume = replace(volume, spacing_um=context.provenance.spacing_um)
        return _analyse(volume, scan, context, choice, settings, job)


def extract_graph(
    mask: Source,
    spacing_um: Sequence[float] | None = None,
    image: Source | None = None,
    *,
    threads: int | None = None,
    memory_gib: float | None = None,
    **options: Any,
) -> Result:
    """Trace and measure the vessels in a mask from any tool, given as a path or a (z, y, x) array.

    The mask is used as it is, unless `close_mask` or `min_component_voxels` ask otherwise. `image` is a scan on the
    same grid, on which the skeleton is recentred and `fwhm_um` is fitted. `options` are those of `Pipeline.run`,
    and `image_options`, which holds the keywords of `read_volume` for the image's file. A mask from a result folder
    is measured in that result's region and scan.
    """
    return MaskPipeline(threads=threads, memory_gib=memory_gib).run(mask, spacing_um, image=image, **options)


def _analyse(
    volume: Volume,
    scan: Volume | None,
    context: ScanContext | None,
    choice: RegionChoice,
    settings: Settings,
    job: Job,
) -> Result:
    """The stages from the loaded mask, `volume`, to its result."""
    spacing = volume.spacing_um
    assert spacing is not None
    roi = boxes.roi_box(settings.roi, volume.data.shape)
    part, bounds, found, origin_um = _inherited_region(context, roi, volume.data.shape)
    measured = choice.apply(found, part)
    mask = np.logical_and(_cleaned(volume.data, settings, job)[part], measured, order="C")
    tissue = Tissue.of(part, spacing, bounds, measured, origin_um)
    check_not_noise(mask, volume.name, job)
    grey, settings = _scan_for_diameters(context, scan, settings, job)
    image, grey_part = scan.data[part] if scan else None, grey and grey.within(part)
    skeleton, vessels = build_graph(mask, tissue, image, settings, job, cut_by_region=True, scan=grey_part)
    mask, skeleton, measured = (boxes.pasted(array, part, roi) for array in (mask, skeleton, measured))

    preview = grey.grey[roi] if grey else make_preview(scan.data[roi], "log", job) if scan else None
    if context:
        figures, caveats = context.quality, context.caveats
    else:
        quality = None if preview is None else Quality.of(preview, measured, mask, skeleton, spacing, job)
        figures = quality.figures() if quality else {}
        caveats = tuple(scan_caveats(Kind.MASK, volume, quality, roi[1].start))
    facts: dict[str, Any] = {
        "region": choice.record("result" if context else "whole"),
        "measured_box": None if bounds is None else boxes.ranges(boxes.within(part, roi)),
        "diameters": vessels.diameter_fit,
        "origin_um": origin_um + np.multiply(boxes.corner(roi), spacing),
    }
    return Result(
        mask=mask,
        skeleton=skeleton,
        region=measured,
        tissue=bounds,
        preview=preview,
        quality={**figures, **blur_quality(vessels.diameter_fit)},
        **measured_fields(Kind.MASK, vessels, caveats),
        **origin_fields(volume, roi, settings, job, {"image": scan}, choice.paths, **facts),
    )


def _load_image(image: Source, mask: Volume, axes: str | None, reading: ReadOptions, job: Job) -> Volume:
    scan = load_scan(
        image, spacing_um=mask.spacing_um, axes=axes, settings=Settings(), job=job, kind="image", **reading
    )
    if scan.data.shape != mask.data.shape:
        raise InputError(
            f"The image is {shape_text(scan.data.shape)} but the mask is {shape_text(mask.data.shape)}. "
            "Give the scan that the mask was made from, with its axes in the same order."
        )
    return scan


def _inherited_region(
    context: ScanContext | None, roi: Box, shape: Sequence[int]
) -> tuple[Box, Array | None, Array, Array]:
    """The part of `roi` to measure, the tissue's bounds and the region within that part, and the origin in µm."""
    if context is None:
        return roi, None, boxes.between(None, boxes.extent(roi)), np.zeros(3)
    measured_box = boxes.roi_box(context.provenance.measured_box, shape)
    part = boxes.overlap(roi, measured_box)
    if min(boxes.extent(part)) <= 0:
        raise InputError("The ROI lies outside the part of the scan that its result measured.")
    z, y, x = boxes.within(part, measured_box)
    bounds = None if context.tissue is None else context.tissue[:, y, x] - z.start
    return part, bounds, context.region[part], np.array(context.provenance.origin_um)


def _inherited_context(mask: Volume, *sources: object) -> ScanContext | None:
    """That of the first result which one of the `sources` belongs to, if the mask is on its grid."""
    folder = next(filter(None, map(result_folder_of, sources)), None)
    context = load_scan_context(folder) if folder else None
    return context if context and context.provenance.shape == mask.data.shape else None


def _scan_for_diameters(
    context: ScanContext | None, image: Volume | None, settings: Settings, job: Job
) -> tuple[GreyScan | None, Settings]:
    """A result's mask is measured in that result's scan and at its resolution. Any other keeps its own diameters,
    unless a resolution says that the image is the scanner's."""
    if context and context.scan:
        resolution = settings.resolution_um or context.provenance.settings.get("resolution_um")
        return context.scan, replace(settings, resolution_um=resolution)
    if settings.resolution_um is None:
        return None, settings
    if image is None or len(image.data) == 1:
        raise InputError(
            "A resolution is for fitting the diameters to a 3D scan. Give that with --image, or leave out --resolution."
        )
    return GreyScan.of(image.data, "log" if looks_logarithmic(image.data) else "linear", job), settings


def _cleaned(mask: Array, settings: Settings, job: Job) -> Array:
    """`mask` itself, unless `settings` ask to close it or to drop its small components."""
    if settings.close_mask:
        with job.stage("cleaning"):
            mask = close(mask, job)
    if settings.min_component_voxels:
        job.memory.check_graph(faces=int(surface_faces(mask, job).sum()))
        with job.stage("cleaning"):
            mask = remove_small(mask, settings.min_component_voxels, job)
    return mask
