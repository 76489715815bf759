"""The retina pipeline as its callers see it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Job, Progress
from octa_rt.core.retina_settings import EyeFacts, RetinaSettings
from octa_rt.inference.model_set import ModelSet
from octa_rt.io import retina as inputs
from octa_rt.io.orientation import check_retina_axes
from octa_rt.io.read import flipped
from octa_rt.io.regions import Drawing
from octa_rt.io.scan import Source, load_scan
from octa_rt.io.volume import Volume
from octa_rt.pipelines.networks import NetworkPipeline
from octa_rt.pipelines.regions import RegionChoice
from octa_rt.pipelines.retina_stages import RetinaRun
from octa_rt.results.result import Result
from octa_rt.segment.retina.layer_search import find_layers
from octa_rt.segment.retina.layers import Layers, given_layers
from octa_rt.segment.retina.networks import check_model_set


class RetinaPipeline(NetworkPipeline):
    """The retina's networks, loaded once to analyse many eyes. Several threads may use it at once.

    The arguments are those of `Pipeline`. Here "bundled" is the set `retina`, which ships with the package.
    """

    name, default_models, settings_class = "retina", "retina", RetinaSettings
    unused_settings = ("scale", "resolution_um", "close_mask", "min_component_voxels")

    def _check_models(self, models: ModelSet) -> None:
        check_model_set(models)

    def run(
        self,
        source: Source,
        spacing_um: Sequence[float] | None = None,
        *,
        axes: str | None = None,
        oct: Source | None = None,
        layers: inputs.Picture | None = None,
        eye: str | None = None,
        axial_length_mm: float | None = None,
        field_mm: float | None = None,
        slab: str | None = None,
        enface_mask: Drawing | None = None,
        faz: Drawing | None = None,
        region: Drawing | None = None,
        exclude: Drawing | None = None,
        arteries: inputs.Picture | None = None,
        veins: inputs.Picture | None = None,
        oct_variable: str | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> Result:
        """Analyse an angiogram or a single (y, x) en-face image. Each input is a path or an array.

        oct              the structural volume, with the angiogram's shape and axes
        layers           (surface, y, x) depths in voxels, as in OCTA-500; default: found in the scan
        eye              "od" or "os", for the nasal and temporal sectors; default: a DICOM's laterality
        axial_length_mm  corrects the lateral spacing
        field_mm         the image's width, in place of the lateral spacing
        slab             what a single image shows: "inner", "superficial", "deep" or "choriocapillaris"
        enface_mask, faz corrected (y, x) masks of the vessels and of the FAZ, in place of those that are found
        region           a mask of what to measure, in place of the region that is found; (y, x) or (z, y, x)
        exclude          a mask of what to leave out of it
        arteries, veins  (y, x) labels, whose crossings are then resolved
        options          the fields of `RetinaSettings` and the keywords of `read_volume`
        """
        (reading, settings), job = (
            self._split(options, RetinaSettings),
            Job(self.threads, progress, cancel, self.memory_gib),
        )
        facts, corrections = EyeFacts(eye, axial_length_mm, slab), {"enface_mask": enface_mask, "faz": faz}
        analysis = RetinaRun(self._open_engine(), settings, job, facts, corrections, oct is not None)
        spacing = inputs.spacing_or_field(spacing_um, field_mm)
        further = (oct, layers, arteries, veins)
        if image := inputs.as_enface(source, reading):
            if any(each is not None for each in further):
                raise InputError(
                    f"{image.name} is a single en-face image, but an OCT volume, layers and crossings need the "
                    "3D angiogram. Give that, or leave them out."
                )
            scan = inputs.load_enface(image, spacing, axes, job, analysis.check_memory)
            return analysis.of_image(
                scan, np.isfinite(image.data[0]), RegionChoice.load(region, exclude, scan, job)
            )

        if facts.slab not in (None, "inner"):
            raise InputError(
                "A volume gives all its slabs, so --slab is for single en-face images. Leave it out."
            )
        scan = load_scan(
            source,
            spacing_um=spacing,
            axes=axes,
            settings=settings,
            job=job,
            check_memory=analysis.check_memory,
            **reading,
        )
        if scan.series:
            raise InputError("t in --axes is for stalls in cortex scans. Give one volume of the eye.")
        if settings.check_orientation:
            check_retina_axes(scan)
        labels = inputs.load_labels(arteries, veins, scan.data.shape[1:])
        structure = inputs.load_oct(oct, scan, axes, {**reading, "variable": oct_variable}, job)
        with job.stage("layers"):
            if layers is None:
                scan, structure, found = _upright(scan, structure, job, settings.check_orientation)
            else:
                assert scan.spacing_um is not None
                found = given_layers(layers, scan.data, scan.spacing_um[0])
        result = analysis.of_volume(
            scan, structure, found, labels, RegionChoice.load(region, exclude, scan, job)
        )
        paths = (Path(each).absolute() for each in further if isinstance(each, str | os.PathLike))
        return replace(result, inputs=(*result.inputs, *paths))


def _upright(
    scan: Volume, structure: Volume | None, job: Job, may_flip: bool
) -> tuple[Volume, Volume | None, Layers]:
    """The scans and their layers. Where these show only from the other end, as in Zeiss's cubes, depth is reversed."""
    spacing = scan.spacing_um
    assert spacing is not None

    def turned(volume: Volume) -> Volume:
        return replace(other := flipped(volume, "z"), data=np.ascontiguousarray(other.data))

    def layers_of(scan: Volume, structure: Volume | None) -> Layers | InputError:
        try:
            return find_layers(scan.data, structure.data if structure else None, spacing, job)
        except InputError as error:
            return error

    found = layers_of(scan, structure)
    # In an OCT that is upside down the choroid can pass for the inner retina, but not in its angiogram.
    is_suspect = isinstance(found, InputError) or (structure and not found.has_choroid(scan.data, spacing[0]))
    if may_flip and is_suspect:
        other, its_structure = turned(scan), structure and turned(structure)
        is_reversed = isinstance(found, InputError) or isinstance(layers_of(other, None), Layers)
        if is_reversed and isinstance(again := layers_of(other, its_structure), Layers):
            return other, its_structure, again
    if isinstance(found, InputError):
        raise found
    return scan, structure, found


def analyze_retina(
    octa: Source,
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
    """Analyse one eye, from a path or an array. See `RetinaPipeline` and its `run` for the keywords."""
    with RetinaPipeline(models, device, precision, threads, memory_gib, tile) as pipeline:
        return pipeline.run(octa, spacing_um, **options)
