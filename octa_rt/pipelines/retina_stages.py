"""The stages from a loaded scan to its result, in order."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.job import Job
from octa_rt.core.memory import spare_bytes
from octa_rt.core.retina_settings import RetinaSettings, checked_eye, lateral_scale
from octa_rt.filters.preview import make_preview
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.inference.engine import Engine
from octa_rt.io.layout import shape_text
from octa_rt.io.volume import Volume
from octa_rt.measure.retina.crossings import find_crossings
from octa_rt.measure.retina.densities import with_plexuses
from octa_rt.measure.retina.eye import Findings, measure_eye
from octa_rt.measure.retina.faz import find_faz
from octa_rt.output import retina_pictures as pictures
from octa_rt.output.report import retina as report
from octa_rt.output.retina_files import mesh_files
from octa_rt.pipelines.mask import build_graph
from octa_rt.results.result import Result, make_result
from octa_rt.segment.retina import vessels as segmentation
from octa_rt.segment.retina.brightness import normalised
from octa_rt.segment.retina.layers import Layers

_BYTES_PER_VOXEL, _BYTES_PER_A_LINE, _BYTES_PER_PIXEL, _FIXED_BYTES = 10, 1500, 400, 160 * 2**20
_NEED_DEPTH = ("mm3", "distance", "diameter", "fwhm", "by_depth")
"""In the names of the graph's measures that mean nothing for a single image."""


class Analysis:
    """One run. `admit` comes first, while the scan is being loaded."""

    def __init__(
        self,
        engine: Engine,
        memory_gib: float | None,
        settings: RetinaSettings,
        job: Job,
        eye: str | None,
        axial_length_mm: float | None,
    ) -> None:
        self._engine, self._memory_gib, self._settings, self._job = engine, memory_gib, settings, job
        self._eye, self._axial_length_mm = checked_eye(eye), axial_length_mm
        self._scale = lateral_scale(axial_length_mm, settings.assumed_axial_length_mm)

    def admit(self, shape: tuple[int, ...], spacing: Spacing) -> None:
        """Refuse what cannot be analysed. The masks go by the stated spacing, and the measures by the true one."""
        size = segmentation.working_size(shape[1:], spacing[1:], self._engine.models)
        per_line = _BYTES_PER_PIXEL if shape[0] == 1 else _BYTES_PER_VOXEL * shape[0] + _BYTES_PER_A_LINE
        needed = per_line * math.prod(shape[1:]) + _FIXED_BYTES
        spare = spare_bytes(needed, self._memory_gib, f"A scan of {shape_text(shape)} voxels")
        self._segment = segmentation.Segmenter(self._engine, size, spare + _FIXED_BYTES / 2, self._job)
        self._stated, self._spacing = (
            spacing,
            (spacing[0], spacing[1] * self._scale, spacing[2] * self._scale),
        )

    def of_image(self, scan: Volume) -> Result:
        image, job, settings = normalised(scan.data[0]), self._job, self._settings
        view, capillaries = segmentation.segment_enface(image, settings.vessels, self._segment, True)
        mask = view.mask[None].copy()
        skeleton, graph, measures = build_graph(mask, self._spacing, image=None, settings=settings, job=job)
        measures = {
            name: value for name, value in measures.items() if not any(word in name for word in _NEED_DEPTH)
        }
        with job.stage("densities"):
            faz = find_faz(capillaries, np.ones_like(capillaries), self._spacing[1:])
            findings = measure_eye({"inner": view}, faz, self._spacing, self._eye, job)
        preview = pictures.grey(image)[None]
        return self._result(
            scan, findings, {}, mask, (skeleton, graph, measures), kind="retina_2d", preview=preview
        )

    def of_volume(
        self, scan: Volume, structure: Volume | None, layers: Layers, labels: Array | None
    ) -> Result:
        job, spacing, settings = self._job, self._spacing, self._settings
        reflectance = structure.data if structure else None
        vessels = segmentation.segment_volume(
            scan.data, reflectance, layers, self._stated, settings, self._segment
        )
        with job.stage("densities"):
            faz = find_faz(vessels.capillaries, layers.found, spacing[1:])
            findings = measure_eye(vessels.enface, faz, spacing, self._eye, job, (vessels.mask, layers))
            preview = make_preview(scan.data, "log", job)
        # The inner retina takes up only a part of the scan's depths.
        whole = boxes.whole(scan.data.shape)
        part = (layers.depth_range(len(scan.data)), *whole[1:])
        slab, origin_um = layers.slab() - part[0].start, (part[0].start * spacing[0], 0.0, 0.0)
        if labels is not None:
            with job.stage("crossings"):
                crossings = find_crossings(
                    labels, vessels.flow[part], slab[0], vessels.enface["inner"].image, spacing
                )
            findings = replace(findings, crossings=crossings)
        skeleton, graph, measures = build_graph(
            vessels.mask[part],
            spacing,
            image=None,
            settings=settings,
            job=job,
            tissue=slab,
            origin_um=origin_um,
        )
        graph, of_plexuses = with_plexuses(graph, layers, spacing)
        thickness_um = (slab[1] - slab[0])[layers.found].mean() * spacing[0]
        shown = report.shown_b_scans(findings, spacing[1])
        result = self._result(
            scan,
            findings,
            {} if reflectance is None else {y: reflectance[:, y].copy() for y in shown},
            vessels.mask,
            (boxes.pasted(skeleton, part, whole), graph, measures | of_plexuses),
            inner_retina_thickness_um=thickness_um,
            kind="retina",
            enhanced=vessels.flow,
            preview=preview,
            tissue=slab,
            measured_box=[(side.start, side.stop) for side in part],
            companions={"oct": structure} if structure else None,
            layers=layers.summary(),
            **vessels.facts,
        )
        meshes = mesh_files(vessels.mask, layers, spacing)
        return replace(result, more_files={**meshes, **result.more_files})

    def _result(
        self,
        scan: Volume,
        findings: Findings,
        oct_b_scans: Mapping[int, Array],
        mask: Array,
        traced: tuple[Array, VesselGraph, Mapping[str, Any]],
        **more: Any,
    ) -> Result:
        """`more` goes to `make_result`."""
        skeleton, graph, measures = traced
        result = make_result(
            replace(scan, spacing_um=self._spacing),
            mask,
            skeleton,
            graph,
            measures,
            settings=self._settings,
            job=self._job,
            eye=self._eye,
            lateral_scale={"axial_length_mm": self._axial_length_mm, "factor": self._scale},
            **findings.summary(),
            **more,
            **self._engine.describe(),
        )
        files = {**result.more_files, **findings.files()}
        result = replace(
            result, enface_mask=findings.enface["inner"].mask, layers=findings.layers, more_files=files
        )
        return replace(result, extras=partial(report.extras_of, result, findings, oct_b_scans))
