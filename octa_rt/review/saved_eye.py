"""A saved eye, and its measures and report once its graph has been corrected."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.read import read_image
from octa_rt.measure.retina.crossings import Crossing, from_picture
from octa_rt.measure.retina.densities import with_plexuses
from octa_rt.measure.retina.eye import measure_eye
from octa_rt.measure.retina.faz import Faz
from octa_rt.output.report.retina import extras_of
from octa_rt.output.retina_files import mesh_files
from octa_rt.results.result import Result
from octa_rt.results.summary import plain
from octa_rt.segment.retina.layers import PLEXUSES, Layers
from octa_rt.segment.retina.vessels import EnFace


class SavedEye:
    """What edits leave alone: the layers, the FAZ, the crossings and a volume's en-face images with their masks."""

    def __init__(self, folder: Path, result: Result) -> None:
        def picture(name: str, channel: int | None = None) -> Array:
            return read_image(folder / f"{name}.png", channel=channel)

        def view(name: str) -> EnFace:
            return EnFace((picture(name) + 0.5) / 255, picture(f"{name}_mask") > 0)

        summary, self._enface = result.summary, {"inner": view("enface")}
        self._layers = self._faz = self._crossings = None
        if (depths := result.layers) is not None:
            self._layers = Layers(depths, depths[2] > depths[0], summary["layers"]["source"])
            self._enface |= {plexus: view(plexus) for plexus in PLEXUSES}
        if summary["faz_area_mm2"] is not None:
            sizes = summary["faz_area_mm2"], summary["faz_perimeter_mm"]
            self._faz = Faz(picture("faz_mask") > 0, summary["fovea"]["centre_um"], *sizes)
        if crossings := summary.get("crossings"):
            labels = np.stack([picture("artery_vein_corrected", channel) > 0 for channel in (0, 2)])
            found = [Crossing(**crossing) for crossing in crossings["list"]]
            self._crossings = from_picture(found, labels, crossings["labels"])

    def completed(self, result: Result, job: Job) -> Result:
        """A corrected result with the retina's own measures, files and part of the report."""
        spacing, enface, layers = tuple(result.summary["spacing_um"]), self._enface, self._layers
        of_plexuses: dict[str, float] = {}
        graph, meshes, volume = result.graph, {}, None
        if layers is None:
            enface = {"inner": replace(enface["inner"], mask=result.mask[0])}
        else:
            # A drawn vessel may reach out of the inner retina.
            z = np.arange(len(result.mask))[:, None, None]
            volume = result.mask & (z >= layers.depths[0]) & (z < layers.depths[2]), layers
            graph, of_plexuses = with_plexuses(graph, layers, spacing)
            meshes = mesh_files(result.mask, layers, spacing)
        findings = measure_eye(enface, self._faz, spacing, result.summary["eye"], job, volume)
        findings = replace(findings, crossings=self._crossings)
        result = replace(
            result,
            graph=graph,
            summary=plain({**result.summary, **of_plexuses, **findings.summary()}),
            enface_mask=enface["inner"].mask,
            more_files=meshes | findings.files(),
        )
        return replace(result, extras=partial(extras_of, result, findings, {}))
