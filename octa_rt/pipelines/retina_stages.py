"""The stages from a loaded eye to its result, in order."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.kind import Kind
from octa_rt.core.memory import retina_footprint
from octa_rt.core.retina_settings import EyeFacts, RetinaSettings, lateral_scale
from octa_rt.filters.preview import make_preview
from octa_rt.inference.engine import Engine
from octa_rt.io.regions import Drawing, load_drawing
from octa_rt.io.volume import Volume
from octa_rt.measure.checks import eye_caveats
from octa_rt.measure.quality import Quality
from octa_rt.measure.retina.crossings import find_crossings
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.faz import Faz, find_faz
from octa_rt.measure.scan_checks import scan_caveats
from octa_rt.measure.tissue import Tissue
from octa_rt.pipelines.graph_stages import build_graph
from octa_rt.pipelines.regions import result_folder_of
from octa_rt.results.assembly import measured_fields, origin_fields
from octa_rt.results.result import Result
from octa_rt.segment.retina import vessels as segmentation
from octa_rt.segment.retina.brightness import normalised
from octa_rt.segment.retina.choriocapillaris import find_flow
from octa_rt.segment.retina.layers import EnFace, Layers


class RetinaRun:
    """One run. `check_memory` comes first, while the scan is being loaded."""

    def __init__(
        self,
        engine: Engine,
        settings: RetinaSettings,
        job: Job,
        facts: EyeFacts,
        corrections: Mapping[str, Drawing | None],
        with_oct: bool,
    ) -> None:
        self._engine, self._settings, self._job, self._with_oct = engine, settings, job, with_oct
        self._facts, self._corrections = (
            facts,
            {name: each for name, each in corrections.items() if each is not None},
        )
        self._scale = lateral_scale(facts.axial_length_mm, settings.assumed_axial_length_mm)

    def check_memory(self, shape: tuple[int, ...], spacing: Spacing) -> None:
        """Refuse what cannot be analysed. The masks go by the stated spacing, and the measures by the true one."""
        size = segmentation.working_size(shape[1:], spacing[1:], self._engine.models)
        memory = self._job.memory
        memory.check_memory(retina_footprint(shape, companions=memory.inputs[0] * self._with_oct))
        self._segment = segmentation.Segmenter(self._engine, size, self._job)
        self._stated, self._spacing = (
            spacing,
            (spacing[0], spacing[1] * self._scale, spacing[2] * self._scale),
        )

    def of_image(self, scan: Volume) -> Result:
        image, job, whole = normalised(scan.data[0]), self._job, boxes.whole(scan.data.shape)
        kind, everywhere = Kind.EN_FACE, np.ones(image.shape, bool)
        if self._facts.slab == "choriocapillaris":
            kind, capillaries = Kind.CHORIOCAPILLARIS, None
            view = EnFace(image, find_flow(image, everywhere, self._stated[1:]))
        else:
            view, capillaries = segmentation.segment_enface(
                image, self._settings.vessels, self._segment, True
            )
        with job.stage("densities"):
            view, faz = self._corrected(scan, view, capillaries, everywhere)
        eye = Eye(view.mask[None].copy(), {"inner": view}, self._spacing, self._side(scan), faz)
        return self._result(kind, scan, eye, whole, None, (image * 255).astype(np.uint8)[None])

    def of_volume(
        self, scan: Volume, structure: Volume | None, layers: Layers, labels: Array | None
    ) -> Result:
        job, spacing, whole = self._job, self._spacing, boxes.whole(scan.data.shape)
        reflectance = structure.data if structure else None
        found = segmentation.segment_volume(
            scan.data, reflectance, layers, self._stated, self._settings, self._segment
        )
        with job.stage("densities"):
            inner, faz = self._corrected(scan, found.enface["inner"], found.capillaries, layers.found)
            preview = make_preview(scan.data, "log", job)
        eye = Eye(found.mask, found.enface | {"inner": inner}, spacing, self._side(scan), faz, layers)
        eye = replace(eye, has_capillaries=self._settings.vessels == "all")
        if reflectance is not None:
            eye = replace(eye, oct_b_scans={y: reflectance[:, y].copy() for y in eye.shown_b_scans})
        # The inner retina takes up only a part of the scan's depths.
        part = (layers.depth_range(len(scan.data)), *whole[1:])
        slab = layers.slab() - part[0].start
        if labels is not None:
            with job.stage("crossings"):
                crossings = find_crossings(
                    labels, found.flow[part], slab[0], found.enface["inner"].image, spacing
                )
            eye = replace(eye, crossings=crossings)
        facts = {
            "companions": {"oct": structure},
            "layers": layers.summary(),
            "measured_box": boxes.ranges(part),
        }
        result = self._result(Kind.RETINA, scan, eye, part, slab, preview, **facts, **found.facts)
        return replace(result, enhanced=found.flow)

    def _side(self, scan: Volume) -> str | None:
        return self._facts.side(scan.record.get("laterality"), scan.name)

    def _corrected(
        self, scan: Volume, view: EnFace, capillaries: Array | None, analysed: Array
    ) -> tuple[EnFace, Faz | None]:
        """The en-face vessels and the FAZ among the `capillaries`, unless the user has drawn either."""
        drawn = {}
        for name, source in self._corrections.items():
            option = f"--{name.replace('_', '-')}"
            picture = load_drawing(
                source, scan, option, self._job, upright=result_folder_of(source) is not None
            )
            if len(picture.data) > 1 or not (picture.data[0] & analysed).any():
                raise InputError(
                    f"{option} takes one picture from above, which is 0 except in what it marks."
                )
            drawn[name] = picture.data[0] & analysed
        if "enface_mask" in drawn:
            view = replace(view, mask=drawn["enface_mask"])
            capillaries = (
                view.mask if capillaries is not None and self._settings.vessels == "all" else capillaries
            )
        if "faz" in drawn:
            return view, Faz.of(drawn["faz"], self._spacing[1:])
        return view, None if capillaries is None else find_faz(capillaries, analysed, self._spacing[1:])

    def _result(
        self, kind: Kind, scan: Volume, eye: Eye, part: Box, slab: Array | None, preview: Array, **facts: Any
    ) -> Result:
        """The graph is traced in the `part` of the scan that holds the inner retina's `slab`."""
        whole, settings, job = boxes.whole(eye.mask.shape), self._settings, self._job
        tissue = Tissue.of(part, self._spacing, slab)
        # The choriocapillaris is a sheet with holes, which has no graph.
        traced = np.zeros_like(eye.mask) if kind is Kind.CHORIOCAPILLARIS else eye.mask[part]
        skeleton, vessels = build_graph(traced, tissue, None, settings, job)
        quality = Quality.of(
            preview[part], tissue.region, traced, skeleton, self._spacing, None, preview.size
        )
        caveats = [*eye_caveats(kind, eye), *scan_caveats(kind, scan, quality)]
        files = {
            name: each for name, each in self._corrections.items() if isinstance(each, str | os.PathLike)
        }
        facts |= {
            "eye": eye.side,
            "slab": self._facts.slab,
            "corrections": {
                name: Path(files[name]).name if name in files else "an array" for name in self._corrections
            }
            or None,
            "inputs": [Path(each).absolute() for each in files.values()],
            "lateral_scale": {"axial_length_mm": self._facts.axial_length_mm, "factor": self._scale},
        }
        scan = replace(scan, spacing_um=self._spacing)
        return Result(
            mask=eye.mask,
            skeleton=boxes.pasted(skeleton, part, whole),
            region=boxes.pasted(tissue.region, part, whole),
            preview=preview,
            tissue=slab,
            quality=quality.figures(),
            **measured_fields(kind, replace(vessels, findings=eye), caveats),
            **origin_fields(scan, whole, settings, job, **facts, **self._engine.describe()),
        )
