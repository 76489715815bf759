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
from octa_rt.measure.checks import Caveat
from octa_rt.measure.retina.crossings import find_crossings
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.faz import Faz, find_faz
from octa_rt.measure.retina.quality import Quality, faz_caveats
from octa_rt.measure.scan_checks import scan_caveats
from octa_rt.measure.tissue import Tissue
from octa_rt.pipelines.graph_stages import build_graph
from octa_rt.pipelines.regions import RegionChoice, result_folder_of
from octa_rt.results.assembly import measured_fields, origin_fields
from octa_rt.results.result import Result
from octa_rt.segment.retina.artefacts import find_artefacts
from octa_rt.segment.retina.brightness import stretched
from octa_rt.segment.retina.choriocapillaris import find_flow
from octa_rt.segment.retina.enface import Condition, examine
from octa_rt.segment.retina.grid import measuring_shape, regridded, same_share, with_changes
from octa_rt.segment.retina.layers import EnFace, Layers
from octa_rt.segment.retina.networks import Segmenter, working_size
from octa_rt.segment.retina.vessels import segment_volume
from octa_rt.skeleton.bits import draw_voxels
from octa_rt.skeleton.thinning import thin

_NOTHING_LEFT = "Nothing is left to measure. Check that --roi and --region hold some of the inner retina."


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
        size = working_size(shape[1:], spacing[1:], self._engine.models)
        self._box, memory = boxes.roi_box(self._settings.roi, shape), self._job.memory
        memory.check_memory(retina_footprint(shape, companions=memory.inputs[0] * self._with_oct))
        self._segment = Segmenter(self._engine, size, self._job)
        self._stated, self._spacing = (
            spacing,
            (spacing[0], spacing[1] * self._scale, spacing[2] * self._scale),
        )

    def of_image(self, scan: Volume, has_value: Array, choice: RegionChoice) -> Result:
        """The image is segmented whole and measured on its measuring grid. The result's arrays are on its own."""
        job, box, picture, stated = self._job, self._box, scan.data[0], self._stated[1:]
        is_choroid, drawn = self._facts.slab == "choriocapillaris", self._drawn(scan)
        with job.stage("region"):
            artefacts = find_artefacts(picture, has_value, stated, choice.a_lines)
        if not artefacts.known.any():
            raise InputError(f"{scan.name} holds no finite value. Export it again.")
        # A flow deficit is too small to lose any pixel to resampling.
        grid = picture.shape if is_choroid else measuring_shape(artefacts.known, stated)
        networks = [] if is_choroid else list(dict.fromkeys((self._settings.vessels, "all")))
        found = examine(picture, artefacts, stated, grid, networks, replace(self._segment, size=grid))
        shown = stretched(picture, artefacts.known)

        own = boxes.extent(box)[1:]
        shape = tuple(
            max(round(n * new / old), 1) for n, new, old in zip(own, grid, picture.shape, strict=True)
        )
        ends = [side.start for side in box[1:]] + [side.stop for side in box[1:]]
        part = None if own == picture.shape else np.divide(ends, picture.shape * 2).tolist()
        likelihoods = {name: regridded(each, shape, part) for name, each in found.likelihoods.items()}
        dy, dx = (np.multiply(self._spacing[1:], own) / shape).tolist()
        spacing, corner = (dy, dy, dx), np.multiply(boxes.corner(box), self._spacing)
        _, top, left = (corner + np.subtract(spacing, self._spacing) / 2).tolist()
        origin = (0.0, top, left)

        region = choice.apply(found.condition.measurable[None][box], box) & has_value[box[1:]]
        analysed = regridded(region[0], shape)
        if not analysed.any():
            raise InputError(_NOTHING_LEFT)
        if is_choroid:
            vessels = mask = find_flow(shown[box[1:]], analysed, stated)
        else:
            vessels = mask = analysed & ((likelihood := likelihoods[networks[0]]) > 0.5)
            if shape != own:
                mask = same_share(regridded(likelihood, own), region[0], vessels[analysed].mean())
        if "enface_mask" in drawn:
            before, mask = mask, drawn["enface_mask"] & region[0]
            vessels = with_changes(vessels, before, mask) & analysed
        faz = self._faz(drawn, vessels, likelihoods.get("all"), found.condition, spacing)
        view = EnFace(regridded(found.image, shape, part).clip(0, 1), vessels)
        eye = Eye(
            vessels[None].copy(), {"inner": view}, spacing, None, faz, region=analysed[None], origin_um=origin
        )

        kind = Kind.CHORIOCAPILLARIS if is_choroid else Kind.EN_FACE
        quality = Quality(found.condition, box[1:], region[0], self._spacing[1:], "faz" in drawn)
        facts = (
            {"measuring_grid": {"shape": shape, "spacing_um": spacing, "origin_um": origin}}
            if shape != own
            else {}
        )
        result = self._result(kind, scan, eye, boxes.whole(eye.mask.shape), None, quality, choice, facts)
        if shape != own:
            with job.stage("thinning"):
                skeleton = draw_voxels(thin(mask[None], self._spacing, job), region.shape)
            result = replace(result, mask=mask[None].copy(), skeleton=skeleton, region=region)
        return replace(result, enface_mask=mask, preview=(shown * 255).astype(np.uint8)[None][box])

    def of_volume(
        self,
        scan: Volume,
        structure: Volume | None,
        layers: Layers,
        labels: Array | None,
        choice: RegionChoice,
    ) -> Result:
        """The volume is segmented whole, and then cut to the ROI and to the measured region."""
        job, spacing, box, drawn = self._job, self._spacing, self._box, self._drawn(scan)
        reflectance = structure.data if structure else None
        found = segment_volume(
            scan.data, reflectance, layers, self._stated, self._settings, self._segment, choice.a_lines
        )
        crossings, inner, lines, shape = None, found.inner, box[1:], boxes.extent(box)
        if labels is not None:
            with job.stage("crossings"):
                depths = layers.depth_range(len(scan.data))
                top = layers.depths[0] - depths.start
                crossings = find_crossings(labels, found.flow[depths], top, inner.image, spacing)
        with job.stage("region"):
            layers = layers.within(box)
            slab = boxes.between(layers.slab(), shape)
            region = choice.apply(slab & inner.condition.measurable[lines], box) & slab
            if not (analysed := np.asarray(region.any(axis=0))).any():
                raise InputError(_NOTHING_LEFT)
            preview = make_preview(np.ascontiguousarray(scan.data[box]), "log", job)
        vessels = drawn.get("enface_mask", inner.likelihoods[self._settings.vessels][lines] > 0.5)
        views = {"inner": EnFace(inner.image[lines], vessels & analysed)}
        views |= {
            name: EnFace(view.image[lines], view.mask[lines] & analysed)
            for name, view in found.plexuses.items()
        }
        faz = self._faz(drawn, vessels, inner.likelihoods["all"][lines], inner.condition, spacing)
        z, y, x = np.multiply(boxes.corner(box), spacing).tolist()
        mask = found.mask[box] & region
        eye = Eye(mask, views, spacing, None, faz, layers, crossings, region=region, origin_um=(z, y, x))
        if reflectance is not None:
            eye = replace(eye, oct_b_scans={y: reflectance[box][:, y].copy() for y in eye.shown_b_scans})
        # The inner retina takes up only a part of the scan's depths.
        part = (layers.depth_range(len(mask)), *boxes.whole(shape[1:]))
        facts = {
            "companions": {"oct": structure},
            "layers": layers.summary(),
            "measured_box": boxes.ranges(part),
        }
        quality = Quality(inner.condition, lines, analysed, spacing[1:], "faz" in drawn)
        bounds = layers.slab() - part[0].start
        result = self._result(Kind.RETINA, scan, eye, part, bounds, quality, choice, facts | found.facts)
        flow = np.ascontiguousarray(found.flow[box])
        return replace(
            result, enhanced=flow, preview=preview, enface_mask=views["inner"].mask, layers=layers.depths
        )

    def _drawn(self, scan: Volume) -> dict[str, Array]:
        """The user's corrections, as (y, x) masks of the ROI."""
        drawn = {}
        for name, source in self._corrections.items():
            option = f"--{name.replace('_', '-')}"
            picture = load_drawing(
                source, scan, option, self._job, upright=result_folder_of(source) is not None
            )
            drawn[name] = picture.data[0][self._box[1:]]
            if len(picture.data) > 1 or not drawn[name].any():
                raise InputError(
                    f"{option} takes one picture from above, which is 0 except in what it marks."
                )
        return drawn

    def _faz(
        self,
        drawn: Mapping[str, Array],
        vessels: Array,
        likelihood: Array | None,
        condition: Condition,
        spacing: Spacing,
    ) -> Faz | None:
        """On the grid of `vessels`, by the `likelihood` of all vessels or the user's corrections.

        It is looked for outside the user's region too, since the ETDRS grid is centred on it.
        """
        faz, shape = None, vessels.shape
        if likelihood is not None:
            if "enface_mask" in drawn and self._settings.vessels == "all":
                likelihood = np.where(vessels == (likelihood > 0.5), likelihood, vessels)
            with self._job.stage("densities"):
                measurable = regridded(condition.measurable[self._box[1:]], shape)
                faz = find_faz(likelihood, measurable, [step / self._scale for step in spacing[1:]])
        if (zone := drawn.get("faz")) is None:
            return faz and replace(Faz.of(faz.mask, spacing[1:]), doubt=faz.doubt)
        zone = (
            with_changes(faz.mask, regridded(faz.mask, zone.shape), zone) if faz else regridded(zone, shape)
        )
        return Faz.of(zone, spacing[1:]) if zone.any() else None

    def _result(
        self,
        kind: Kind,
        scan: Volume,
        eye: Eye,
        part: Box,
        bounds: Array | None,
        quality: Quality,
        choice: RegionChoice,
        facts: dict[str, Any],
    ) -> Result:
        """On the grid of `eye`. The graph is traced in the `part` that holds the inner retina between its `bounds`."""
        whole, settings, job = boxes.whole(eye.mask.shape), self._settings, self._job
        side = self._facts.side(scan.record.get("laterality"), scan.name)
        eye = replace(
            eye, side=side, has_capillaries=settings.vessels == "all", is_withheld=quality.is_unusable
        )
        assert eye.region is not None
        tissue = Tissue.of(part, eye.spacing_um, bounds, eye.region[part], eye.origin_um)
        caveats = [*scan_caveats(kind, scan, None), *quality.caveats(eye.has_capillaries)]
        if eye.layers and (left_out := np.count_nonzero(~eye.layers.found)):
            text = f"{left_out:,} A-lines ({eye.layers.left_out:.1%}) have no layers."
            caveats.append(
                Caveat("no_layers", f"{text} They are left out of the masks and of every measure.")
            )
        if kind is Kind.CHORIOCAPILLARIS:  # It is a sheet with holes, which has no graph.
            traced = np.zeros_like(eye.mask)
        else:
            traced, caveats = eye.mask[part], [*caveats, *faz_caveats(eye.faz, eye.analysed)]
        skeleton, vessels = build_graph(traced, tissue, None, settings, job, cut_by_region=not eye.layers)
        files = {
            name: each for name, each in self._corrections.items() if isinstance(each, str | os.PathLike)
        }
        corrections = {
            name: Path(files[name]).name if name in files else "an array" for name in self._corrections
        }
        facts = facts | {
            "eye": side,
            "slab": self._facts.slab,
            "region": choice.record("eye"),
            "corrections": corrections or None,
            "inputs": [*choice.paths, *(Path(each).absolute() for each in files.values())],
            "lateral_scale": {"axial_length_mm": self._facts.axial_length_mm, "factor": self._scale},
        }
        scan = replace(scan, spacing_um=self._spacing)
        return Result(
            mask=eye.mask,
            skeleton=boxes.pasted(skeleton, part, whole),
            region=eye.region,
            tissue=bounds,
            quality=quality.figures(),
            **measured_fields(kind, replace(vessels, findings=eye), caveats),
            **origin_fields(scan, self._box, settings, job, **facts, **self._engine.describe()),
        )
