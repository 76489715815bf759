"""What napari calls, as napari.yaml says: a reader of result folders, and a writer of corrected masks.

Both speak in plain tuples and arrays, so nothing here imports napari. It imports this module for every folder
that is dropped on it, so the rest of octa_rt is imported only for one of ours.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError

if TYPE_CHECKING:
    from octa_rt.results.result import Result

Layer = tuple[Array, dict[str, Any], str]

_FOLDER = "octa_rt_mask_of"
"""The key in the mask layer's metadata that names its result's folder."""
_POINT_VOXELS = 1.5
"""The size of a centreline's points, which lie about a voxel apart and should touch."""


def get_reader(path: str | list[str]) -> Callable[[str], list[Layer]] | None:
    is_result = isinstance(path, str) and all(
        Path(path, name).is_file() for name in ("summary.json", "graph.npz")
    )
    return read_result if is_result else None


def read_result(path: str) -> list[Layer]:
    """The result's layers, with its review's edits. The mask comes last, so that it is the one selected."""
    from octa_rt.filters.preview import grey_range
    from octa_rt.review.retrace import present_result

    folder = Path(path).resolve()
    result = present_result(folder)
    first_axis = int(len(result.mask) == 1)

    def layer(kind: str, name: str, data: Array, axes: slice = slice(first_axis, 3), **options: Any) -> Layer:
        made = result.provenance
        place = {
            "scale": made.spacing_um[axes],
            "translate": made.origin_um[axes],
            "axis_labels": tuple("zyx"[axes]),
        }
        return data, {"name": name, "units": ("um",) * len("zyx"[axes]), **place, **options}, kind

    def flat(volume: Array) -> Array:
        return np.asarray(volume[0]) if first_axis else volume

    def labels(mask: Array, colour: str) -> dict[str, Any]:
        return {"data": np.array(mask, np.uint8), "colormap": {0: "transparent", None: colour}}

    def layers() -> Iterator[Layer]:
        if result.preview is not None:
            yield layer("image", "scan", flat(result.preview), contrast_limits=(0, 255))
        if result.enhanced is not None:
            limits = grey_range(result.enhanced)
            yield layer("image", "enhanced", flat(result.enhanced), contrast_limits=limits, visible=False)
        yield layer("labels", "region", **labels(flat(result.region), "#50c8ff"), opacity=0.2, visible=False)
        if (zone := _faz_of(result)) is not None:
            yield layer("labels", "FAZ", axes=slice(1, 3), **labels(zone, "#ffd700"), opacity=0.3)
        if len(result.graph.points["segment_id"]):
            voxels, options = _centrelines(result)
            yield layer("points", "centrelines", voxels[:, first_axis:], **options)
        metadata = {_FOLDER: os.fspath(folder)}
        yield layer("labels", "mask", **labels(flat(result.mask), "#ff5a4d"), opacity=0.35, metadata=metadata)

    return list(layers())


def write_result(path: str, data: Array, attributes: Mapping[str, Any]) -> list[str]:
    """Trace and measure the mask layer's `data`, and save that as a result folder."""
    try:
        _save_corrected(Path(path), np.asarray(data) != 0, attributes.get("metadata", {}).get(_FOLDER))
    except (
        InputError
    ) as error:  # napari takes any ValueError to mean that there is no writer, and hides its message.
        raise OSError(str(error)) from error
    return [path]


def _save_corrected(target: Path, mask: Array, source: str | None) -> None:
    from octa_rt.output.cohort import renew_cohort_of
    from octa_rt.results.folder import our_files
    from octa_rt.results.summary import read_summary
    from octa_rt.review.retrace import retraced

    if not source:
        raise InputError("Only the layer 'mask' of a result that octa_rt opened can be saved as a result.")
    if our_files(target):
        earlier, original = read_summary(target), read_summary(Path(source))
        # The timings are as good as a serial number.
        is_same_analysis = earlier.get("timings_s") == original["timings_s"]
        if not (is_same_analysis and "mask" in earlier.get("review", {}).get("edits", ())):
            raise InputError(
                f"{target} holds a result that is no correction of this mask, and it is left as it is. Name a new "
                f"folder, such as {Path(source).name}_corrected."
            )
    retraced(Path(source), mask[None] if mask.ndim == 2 else mask).save(target, overwrite=True)
    renew_cohort_of(target)


def _faz_of(result: "Result") -> Array | None:
    """On the mask's grid."""
    from octa_rt.segment.retina.grid import regridded

    return regridded(result.eye.faz.mask, result.mask.shape[1:]) if result.eye and result.eye.faz else None


def _centrelines(result: "Result") -> tuple[Array, dict[str, Any]]:
    """The (n, 3) points in voxels, and their layer's options. Each point has its segment's row of segments.csv."""
    from octa_rt.graph.vessel_graph import positions
    from octa_rt.output.report.colouring import colour_range

    graph, made = result.graph, result.provenance
    features = {name: np.repeat(column, np.diff(graph.starts)) for name, column in graph.segments.items()}
    return (positions(graph.points) - made.origin_um) / made.spacing_um, {
        "features": features | {"radius_um": graph.points["radius_um"]},
        "face_color": "diameter_um",
        "face_colormap": "viridis",
        "face_contrast_limits": colour_range(graph.segments["diameter_um"]),
        "border_width": 0,
        "size": _POINT_VOXELS,
    }
