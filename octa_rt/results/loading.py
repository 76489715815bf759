"""From a result folder back to the result."""

import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.kind import Kind
from octa_rt.filters.preview import GreyScan
from octa_rt.io.read import read_image
from octa_rt.io.stacks import read_stack
from octa_rt.measure.checks import OF_THE_GRAPH, Caveat
from octa_rt.measure.retina.crossings import Crossing, from_picture
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.faz import Faz
from octa_rt.measure.stalls import Stalls
from octa_rt.results import folder as folders
from octa_rt.results.graph_files import read_graph
from octa_rt.results.journal import REVIEWED
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result
from octa_rt.results.summary import read_summary
from octa_rt.segment.retina.layers import PLEXUSES, EnFace, Layers

ARRAY_FILES = {
    "enhanced": "enhanced.tif",
    "preview": "scan_preview.tif",
    "mask": "mask.tif",
    "skeleton": "skeleton.tif",
    "region": "region.tif",
    "tissue": "tissue.npy",
    "layers": "layers.npy",
    "enface_mask": "enface_mask.png",
}
"""The file of each of a result's arrays."""

REPORT, STALL_STATES = "report.html", "stalls.npy"
GRID_PREFIX = "grid_"
"""Of the pictures of an en-face image that are on its measuring grid."""


def load_result(directory: str | os.PathLike[str]) -> Result:
    """Open a saved result. Saving it again carries along the folder's further files, such as exports."""
    folder = Path(directory).absolute()
    return folders.read_whole(folder, partial(_load, folder))


def load_vessels(folder: Path) -> Result:
    """A saved result to measure in, without its skeleton, grey volumes and further files, which are most of it."""
    return folders.read_whole(folder, partial(_load, folder, ("mask", "region", "tissue")))


def load_preview(folder: Path, shape: tuple[int, ...]) -> Array | None:
    path = folder / ARRAY_FILES["preview"]
    try:
        return _read_array(path, shape, "preview") if path.exists() else None
    except (OSError, ValueError) as error:
        raise InputError(f"The result in {folder} is damaged or incomplete: {error}") from error


def _load(folder: Path, only: tuple[str, ...] = ()) -> Result:
    summary = read_summary(folder)
    # A copy of a result may lack its list of contents.
    names = folders.our_files(folder) or [name for name in ARRAY_FILES.values() if (folder / name).exists()]
    further = set(names) - {*folders.ALWAYS_WRITTEN, *ARRAY_FILES.values()} | {REPORT}
    try:
        fields = _fields_of(summary)
        stored, shape = (*names, *folders.ALWAYS_WRITTEN), fields["provenance"].shape
        wanted = [field for field in only or ARRAY_FILES if ARRAY_FILES[field] in stored]
        arrays = Job().map(lambda field: _read_array(folder / ARRAY_FILES[field], shape, field), wanted)
        fields.update(zip(wanted, arrays, strict=True))
        if "region" not in fields:
            fields["region"] = _region_between(fields.get("tissue"), fields["provenance"])
        if only:
            return Result(graph=read_graph(folder), skeleton=np.empty(0, bool), **fields)
        # Read now, since the folder may be gone or replaced when the result is saved again.
        carried = {
            name: (folder / name).read_bytes() for name in sorted(further) if (folder / name).is_file()
        }
        writers = {name: partial(Path.write_bytes, data=content) for name, content in carried.items()}
        graph = read_graph(folder)
        if STALL_STATES in names:
            states, interval_s = np.load(folder / STALL_STATES), summary["input"]["frame_interval_s"]
            fields["stalls"] = Stalls(states, graph.segments["segment_id"], interval_s)
        result = Result(graph=graph, more_files=writers, **fields)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, msgspec.ValidationError) as error:
        raise InputError(f"The result in {folder} is damaged or incomplete: {error}") from error
    with suppress(InputError):  # Only a review needs all of an eye's pictures.
        return replace(result, eye=_read_eye(folder, result)) if result.kind.is_eye else result
    return result


@dataclass(frozen=True)
class ScanContext:
    """What a result knows of its scan beside the vessels. It still holds when the mask is traced again."""

    provenance: Provenance
    caveats: tuple[Caveat, ...]
    quality: Mapping[str, Any]
    tissue: Array | None
    region: Array
    scan: GreyScan | None
    """If its radii were fitted to one."""


def load_scan_context(folder: Path) -> ScanContext:
    try:
        fields = _fields_of(read_summary(folder))
        made: Provenance = fields["provenance"]
        tissue = (
            _read_array(folder / ARRAY_FILES["tissue"], made.shape, "tissue") if made.measured_box else None
        )
        if made.region:
            region = _read_array(folder / ARRAY_FILES["region"], made.shape, "region")
        else:
            region = _region_between(tissue, made)
        scan = None
        if fit := made.diameters:
            preview = (folder.parent if folder.name == REVIEWED else folder) / ARRAY_FILES["preview"]
            grey = _read_array(preview, made.shape, "preview")
            scan = GreyScan(grey, fit["scale"], fit["ceiling"])
    except (OSError, ValueError, KeyError, EOFError, msgspec.ValidationError) as error:
        raise InputError(
            f"The measured region or the scan's preview in {folder} cannot be read: {error} "
            "Restore it, or move the mask to another folder."
        ) from error
    of_scan = tuple(caveat for caveat in fields["caveats"] if caveat.code not in OF_THE_GRAPH)
    return ScanContext(made, of_scan, fields["quality"], tissue, region, scan)


def _region_between(bounds: Array | None, made: Provenance) -> Array:
    """Release 0.2 stored no region, and measured between the tissue's bounds."""
    box = boxes.roi_box(made.measured_box, made.shape)
    return boxes.pasted(boxes.between(bounds, boxes.extent(box)), box, boxes.whole(made.shape))


def _fields_of(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `Result.summary`. Entries that a later release has added stay among the measures."""
    rest = {key: value for key, value in summary.items() if key != "format_version"}
    withheld = rest.pop("withheld")
    made = {key: rest.pop(key) for key in Provenance.__struct_fields__ if key in rest}
    caveats = tuple(
        Caveat(
            each["code"], each["message"], tuple(name for name in withheld if withheld[name] == each["code"])
        )
        for each in rest.pop("warnings")
    )
    fields = {"kind": Kind(rest.pop("kind")), "quality": rest.pop("quality"), "caveats": caveats}
    return fields | {"provenance": msgspec.convert(made, Provenance), "measures": rest}


def _read_array(path: Path, shape: tuple[int, ...], field: str) -> Array:
    if path.suffix == ".tif":
        return read_stack(path, shape, is_mask=field not in ("enhanced", "preview"))
    return np.asarray(read_image(path) > 0 if path.suffix == ".png" else np.load(path, allow_pickle=False))


def _read_eye(folder: Path, result: Result) -> Eye:
    def picture(name: str, channel: int | None = None) -> Array:
        return read_image(folder / f"{name}.png", channel=channel)

    def view(name: str) -> EnFace:
        return EnFace((picture(name) + 0.5) / 255, picture(f"{name}_mask") > 0)

    measures, made = result.measures, result.provenance
    mask, region, spacing_um, origin_um = result.mask, result.region, made.spacing_um, made.origin_um
    prefix = GRID_PREFIX if made.measuring_grid else ""
    enface = {"inner": view(f"{prefix}enface")}
    if grid := made.measuring_grid:
        mask, region = enface["inner"].mask[None], picture(f"{prefix}region")[None] > 0
        spacing_um, origin_um = (tuple(grid[key]) for key in ("spacing_um", "origin_um"))
    layers = faz = crossings = None
    if (depths := result.layers) is not None and made.layers:
        layers = Layers(depths, depths[2] > depths[0], made.layers["source"])
        enface |= {plexus: view(plexus) for plexus in PLEXUSES}
    if measures["fovea"]["source"] == "FAZ":
        faz = Faz.of(picture(f"{prefix}faz_mask") > 0, spacing_um[1:])
    if listed := measures.get("crossings"):
        labels = np.stack([picture("artery_vein_corrected", channel) > 0 for channel in (0, 2)])
        crossings = from_picture([Crossing(**each) for each in listed["list"]], labels, listed["labels"])
    return Eye(
        mask,
        enface,
        spacing_um,
        made.eye or None,
        faz,
        layers,
        crossings,
        has_capillaries=made.settings["vessels"] == "all",
        region=region,
        origin_um=origin_um,
        is_withheld=any("vessel_volume_fraction" in caveat.withholds for caveat in result.caveats),
    )
