"""The cortex pipeline: the stages from an angiogram to a measured graph, in order."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Job, Progress
from octa_rt.core.kind import Kind
from octa_rt.core.memory import cortex_footprint, network_footprint
from octa_rt.core.paging import paging_out
from octa_rt.core.settings import Settings
from octa_rt.core.zone import Zone
from octa_rt.filters.resample import source_box
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import ModelSet, TissueContrast
from octa_rt.io.orientation import CONTRADICTED, NOT_CHECKED, check_cortex_orientation
from octa_rt.io.regions import Drawing
from octa_rt.io.retina import load_oct
from octa_rt.io.scan import Source, load_scan, settings_for
from octa_rt.measure.diameters import blur_quality
from octa_rt.measure.quality import Quality
from octa_rt.measure.scan_checks import OTHER_AXIS, region_caveats, scan_caveats
from octa_rt.measure.stalls import Stalls, find_stalls
from octa_rt.measure.tissue import Tissue
from octa_rt.pipelines.acquisition import Acquisition
from octa_rt.pipelines.graph_stages import build_graph
from octa_rt.pipelines.networks import NetworkPipeline
from octa_rt.pipelines.regions import RegionChoice
from octa_rt.results.assembly import measured_fields, origin_fields
from octa_rt.results.result import Result
from octa_rt.segment import cortex as segmentation
from octa_rt.segment.head_start import HeadStart
from octa_rt.segment.preparation import Prepared, prepare


class Pipeline(NetworkPipeline):
    """A model set, loaded once to analyse many scans. Several threads may use it at once.

    models      "bundled" (the default), "published", or a model set's folder
    device      "cpu", "cuda", "cuda:1" for another card, or "auto" for CUDA where it works
    precision   "exact" is float32 everywhere; "fast" is int8 (CPU) or float16 (CUDA) where that is faster
    threads     default: all cores
    memory_gib  the most host memory that one run and its save may add to the process; default: what is free
    tile        the largest tile, in voxels along each axis; it changes speed and memory, not results
    """

    name, default_models = "cortex", "bundled"
    unused_settings = ("close_mask", "min_component_voxels")

    def _check_models(self, models: ModelSet) -> None:
        segmentation.check_model_set(models)

    def run(
        self,
        source: Source,
        spacing_um: Sequence[float] | None = None,
        *,
        axes: str | None = None,
        oct: Source | None = None,
        oct_variable: str | None = None,
        region: Drawing | None = None,
        exclude: Drawing | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> Result:
        """Analyse a file or an array.

        oct           the structural volume, stored like the angiogram, which helps to find the measured region
        oct_variable  which array of an OCT file that holds several
        region        a mask of what to measure, in place of the region found; (z, y, x), or (y, x) from above
        exclude       such a mask of what to leave out
        options       the fields of `Settings` and the keywords of `read_volume`
        """
        job = Job(self.threads, progress, cancel, self.memory_gib)
        with paging_out():
            return self._run(
                source,
                spacing_um,
                job,
                None,
                axes=axes,
                oct=oct,
                oct_variable=oct_variable,
                region=region,
                exclude=exclude,
                **options,
            )

    def start(
        self,
        shape: Sequence[int],
        spacing_um: Sequence[float],
        *,
        axes: str = "yzx",
        progress: Progress | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> Acquisition:
        """Begin a scan whose B-scans will be pushed as they are acquired.

        shape    the whole scan's, in the order of `axes`, which begin with y
        options  the other keywords of `run`
        """
        return Acquisition(self, shape, spacing_um, axes, progress, cancel, options)

    @property
    def _in_slabs(self) -> bool:
        return isinstance(self.models.preprocessing, TissueContrast)

    def _check_memory(
        self, job: Job, settings: Settings, shape: tuple[int, ...], spacing: Spacing, **parts: bool
    ) -> None:
        boxes.roi_box(settings.roi, shape)
        working = segmentation.working_shape(shape, spacing, self.models)
        job.memory.check_memory(
            cortex_footprint(shape, working, sum(job.memory.inputs[:1]), in_slabs=self._in_slabs, **parts)
        )

    def _run(
        self,
        source: Source,
        spacing_um: Sequence[float] | None,
        job: Job,
        head_start: HeadStart | None,
        *,
        axes: str | None,
        oct: Source | None = None,
        oct_variable: str | None = None,
        region: Drawing | None = None,
        exclude: Drawing | None = None,
        **options: Any,
    ) -> Result:
        engine, (reading, settings) = self._open_engine(), self._split(options, Settings)
        job.memory.pages = self._in_slabs
        parts = {"with_oct": oct is not None, "with_drawing": region is not None or exclude is not None}
        volume = load_scan(
            source,
            spacing_um=spacing_um,
            axes=axes,
            settings=settings,
            job=job,
            check_memory=lambda shape, spacing: self._check_memory(job, settings, shape, spacing, **parts),
            **reading,
        )
        spacing = volume.spacing_um
        assert spacing is not None
        choice = RegionChoice.load(region, exclude, volume, job)
        structure = load_oct(oct, volume, axes, {**reading, "variable": oct_variable}, job)
        with job.stage("preprocess"):
            orientation = check_cortex_orientation(volume) if settings.check_orientation else NOT_CHECKED
            scan, prepared = prepare(
                volume.data,
                spacing,
                settings_for(volume, settings),
                self.models,
                job,
                choice.bounds,
                structure,
            )
        volume = replace(volume, data=np.empty(0), structure=None)  # Each is freed once it has served.
        structure = structure and replace(structure, data=np.empty(0))

        part, roi, found, shape = prepared.part, prepared.roi, prepared.found, boxes.extent(prepared.content)
        pasted = partial(boxes.pasted, zeros=job.memory.zeros)
        with job.stage("region"):
            measured = choice.apply(boxes.between(found.bounds, boxes.extent(part), job.memory.zeros), part)
            if not measured.any():
                raise InputError(
                    "The ROI holds no tissue in which a capillary would be seen. "
                    "Move it, or give --region to measure it anyway."
                )
            wanted = boxes.around(measured, boxes.corner(boxes.within(part, prepared.content)))
            zone = Zone.of(prepared.bounds).resampled(shape, scan.shape)
            compute = head_start.resumed(scan, zone) if head_start else segmentation.Stage.compute
        runner = engine.runner(scan.shape, job.memory.workspace(), job)
        needed = source_box(wanted, shape, scan.shape)
        blocks = segmentation.segment(scan, needed, zone, self.models, runner, job, compute)
        del scan, compute
        blocks = segmentation.map_back(*blocks, wanted, shape, job)
        # All the ROI's slices, so that `part` is a view of them and the result needs no copy.
        frame = (roi[0], *part[1:])
        with job.stage("region"):
            volumes = [_measured_only(block, wanted, measured, prepared, frame, job) for block in blocks]
        del blocks
        enhanced, mask = (volume[boxes.within(part, frame)] for volume in volumes)

        tissue = Tissue.of(part, spacing, np.stack([found.surface, found.bounds[1]]), measured)
        grey = prepared.preview.within(boxes.within(part, prepared.shown))
        skeleton, vessels = build_graph(mask, tissue, enhanced, settings, job, cut_by_region=True, scan=grey)
        if series := volume.series:
            with job.stage("stalls"):
                lines, capillaries = vessels.lines, vessels.is_of("capillary")
                states = find_stalls(
                    series, lines, capillaries, mask, np.array(spacing), np.array(boxes.corner(part)), job
                )
                ids = vessels.graph.segments["segment_id"]
                vessels = vessels.with_stalls(Stalls(states, ids, volume.record["frame_interval_s"]))
        with job.stage("quality"):
            voxels, needs_surface = math.prod(boxes.extent(roi)), settings.surface_depth_um is not None
            quality = Quality.of(grey.grey, measured, mask, skeleton, spacing, job, prepared.clipped, voxels)
            caveats = [
                *[OTHER_AXIS] * (orientation == CONTRADICTED),
                *scan_caveats(Kind.CORTEX, volume, quality, part[1].start),
                *region_caveats(
                    tissue,
                    mask,
                    enhanced,
                    math.prod(boxes.extent(prepared.shown)),
                    has_surface=found.surface_found,
                    needs_surface=needs_surface,
                ),
            ]
        del enhanced, mask
        enhanced, mask = (pasted(volumes.pop(0), frame, roi) for _ in range(2))  # The largest first.
        with job.stage("preview"):
            preview = pasted(prepared.preview.grey, prepared.shown, roi)
        skeleton = pasted(skeleton, part, roi)
        facts: dict[str, Any] = {
            "measured_box": boxes.ranges(boxes.within(part, roi)),
            "region": choice.record("found")
            | {
                "surface_found": found.surface_found,
                "left_out": found.left_out,
                "oct": structure is not None,
            },
            "preprocessing": prepared.facts
            | {"orientation": orientation}
            | (head_start.facts if head_start else {}),
            "diameters": vessels.diameter_fit,
        }
        inputs = (*choice.paths, *([structure.path] if structure and structure.path else ()))
        return Result(
            mask=mask,
            skeleton=skeleton,
            region=pasted(measured, part, roi),
            enhanced=enhanced,
            preview=preview,
            tissue=tissue.bounds,
            quality=quality.figures() | blur_quality(vessels.diameter_fit),
            **measured_fields(Kind.CORTEX, vessels, caveats),
            **origin_fields(volume, roi, settings, job, inputs=inputs, **facts, **engine.describe()),
        )

    def run_network(self, name: str, array: Array) -> Array:
        """One network in tiles, with nothing before or after it: (z, y, x) or (channel, z, y, x) to (z, y, x)."""
        engine, job = self._open_engine(), Job(self.threads, memory_gib=self.memory_gib)
        if name not in self.models.networks:
            raise InputError(
                f"There is no network {name!r}. This model set has {', '.join(self.models.networks)}."
            )
        inputs = self.models.networks[name].inputs
        channels = np.asarray(array, np.float32)
        channels = channels[None] if channels.ndim == 3 else channels
        if channels.ndim != 4 or len(channels) != len(inputs) or not channels.size:
            raise InputError(
                f"{name} takes (channel, z, y, x) with the channels {inputs}, not {np.shape(array)}."
            )
        job.memory.check_memory(network_footprint(name, channels.shape[1:]))
        return engine.apply(name, channels, job.memory.workspace(), job)


def _measured_only(
    block: Block, wanted: Box, measured: Array, prepared: Prepared, frame: Box, job: Job
) -> Array:
    """A network's output as an array for the scan's box `frame`, with 0 where `prepared.part` is not `measured`."""
    inner, part = boxes.within(frame, prepared.content), boxes.within(prepared.part, prepared.content)
    if block.in_volume is not None and frame == prepared.content:
        volume, written = block.in_volume, block.box[0]
    else:
        volume, written = boxes.pasted(block.within(wanted), wanted, inner, job.memory.zeros), wanted[0]

    def clear(z: int) -> None:
        inside = measured[z - part[0].start] if part[0].start <= z < part[0].stop else np.False_
        if not inside.all() and (plane := volume[z - inner[0].start]).any():
            plane *= inside

    job.map(clear, range(written.start, written.stop))
    return volume


def analyze(
    source: Source,
    spacing_um: Sequence[float] | None = None,
    *,
    models: str | os.PathLike[str] | None = None,
    device: str = "auto",
    precision: str = "exact",
    threads: int | None = None,
    memory_gib: float | None = None,
    tile: int | Sequence[int] | None = None,
    **options: Any,
) -> Result:
    """Analyse one cortex scan, from a path or an array. See `Pipeline` and `Pipeline.run` for the keywords."""
    with Pipeline(models, device, precision, threads, memory_gib, tile) as pipeline:
        return pipeline.run(source, spacing_um, **options)
