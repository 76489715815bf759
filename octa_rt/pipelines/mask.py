"""The mask pipeline: from any tool's mask to a measured graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Spacing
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
from octa_rt.results.loading import Frame, load_frame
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
        (reading, settings), job = (
            self._split(options, Settings),
            Job(self.threads, progress, cancel, self.memory_gib),
        )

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
        spacing = volume.spacing_um
        assert spacing is not None
        box, scan = boxes.roi_box(settings.roi, volume.data.shape), None
        if image is not None:
            scan = load_scan(
                image,
                spacing_um=spacing,
                axes=axes,
                settings=Settings(),
                job=job,
                kind="image",
                **({"flip": reading.get("flip")} | (image_options or {})),
            )
            if scan.data.shape != volume.data.shape:
                raise InputError(
                    f"The image is {shape_text(scan.data.shape)} but the mask is {shape_text(volume.data.shape)}. "
                    "Give the scan that the mask was made from, with its axes in the same order."
                )
        choice = RegionChoice.load(region, exclude, volume, job)
        part, bounds, found, origin_um = box, None, boxes.between(None, boxes.extent(box)), np.zeros(3)
        if frame := _inherited_frame(volume, source, image, region):
            if spacing_um is None and not settings.refractive_index:
                spacing = frame.provenance.spacing_um  # The file holds it to six digits only.
            measured_box = boxes.roi_box(frame.provenance.measured_box, volume.data.shape)
            part, origin_um = boxes.overlap(box, measured_box), np.array(frame.provenance.origin_um)
            if min(boxes.extent(part)) <= 0:
                raise InputError("The ROI lies outside the part of the scan that its result measured.")
            z, y, x = boxes.within(part, measured_box)
            bounds, found = (
                None if frame.tissue is None else frame.tissue[:, y, x] - z.start,
                frame.region[part],
            )
        measured, brightness = choice.apply(found, part), scan.data[box] if scan else None
        voxels = np.logical_and(_cleaned(volume.data, settings, job)[part], measured, order="C")
        tissue = Tissue.of(part, spacing, bounds, measured, origin_um)
        check_not_noise(voxels, volume.name, job)
        grey, settings = _scan_for_diameters(frame, scan, settings, job)
        skeleton, vessels = build_graph(
            voxels,
            tissue,
            scan.data[part] if scan else None,
            settings,
            job,
            cut_by_region=True,
            scan=grey and grey.within(part),
        )
        voxels, skeleton, measured = (
            boxes.pasted(array, part, box) for array in (voxels, skeleton, measured)
        )
        preview = (
            grey.grey[box] if grey else None if brightness is None else make_preview(brightness, "log", job)
        )
        quality = (
            None if frame or preview is None else Quality.of(preview, measured, voxels, skeleton, spacing)
        )
        facts: dict[str, Any] = {
            "region": choice.record("result" if frame else "whole"),
            "measured_box": None if bounds is None else boxes.ranges(boxes.within(part, box)),
            "diameters": vessels.diameter_fit,
            "origin_um": origin_um + np.multiply(boxes.corner(box), spacing),
        }
        return Result(
            mask=voxels,
            skeleton=skeleton,
            region=measured,
            tissue=bounds,
            preview=preview,
            quality={
                **(frame.quality if frame else quality.figures() if quality else {}),
                **blur_quality(vessels.diameter_fit),
            },
            **measured_fields(
                Kind.MASK,
                vessels,
                frame.caveats if frame else scan_caveats(Kind.MASK, volume, quality, box[1].start),
            ),
            **origin_fields(
                replace(volume, spacing_um=spacing),
                box,
                settings,
                job,
                {"image": scan},
                choice.paths,
                **facts,
            ),
        )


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


def _inherited_frame(mask: Volume, *sources: object) -> Frame | None:
    """That of the first result which one of the `sources` belongs to, if the mask is on its grid."""
    folder = next(filter(None, map(result_folder_of, sources)), None)
    frame = load_frame(folder) if folder else None
    return frame if frame and frame.provenance.shape == mask.data.shape else None


def _scan_for_diameters(
    frame: Frame | None, image: Volume | None, settings: Settings, job: Job
) -> tuple[GreyScan | None, Settings]:
    """A result's mask is measured in that result's scan and at its resolution. Any other keeps its own diameters,
    unless a resolution says that the image is the scanner's."""
    if frame and frame.scan:
        resolution = settings.resolution_um or frame.provenance.settings.get("resolution_um")
        return frame.scan, replace(settings, resolution_um=resolution)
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
