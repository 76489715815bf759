"""Single-frame DICOM files as one volume. Their headers, and not their names, tell the series and the order."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.dicom import even_step_mm, position
from octa_rt.io.formats.opening import blamed_on, opened
from octa_rt.io.formats.stored import Stored, choose_series, whole_stack_error
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um


def stored_series(files: list[Path], options: ReadOptions, job: Job) -> Stored:
    folder, headers = files[0].parent, {}
    for path in files:
        job.check()
        if (header := _image_header(path)) is not None:
            headers[path] = header
    series = _by_series(headers)
    variable, by_channel = choose_series(series, options, folder)
    files, step_mm = _in_order({path: headers[path] for path in series[variable]}, folder.name)

    of_slices = Job(threads=1)

    def read_one(path: Path) -> Array:
        with opened(path, {}, of_slices, as_slice=True) as stored:
            if (stored.shape, stored.shading) != (first.shape, first.shading):
                raise InputError(
                    f"{files[0].name} and {path.name} differ in size or shading, though of one series."
                )
            return stored.read()

    with opened(files[0], {}, job, as_slice=True) as first:
        return replace(
            first,
            shape=(len(files), *first.shape[1:]),
            read=lambda: np.concatenate(job.map(read_one, files)),
            steps_um=[to_um(step_mm, "mm") or first.steps_um[0], *first.steps_um[1:]],
            variable=variable if len(series) > 1 else None,
            channel_picked=by_channel,
        )


def _image_header(path: Path) -> Any:
    """None for a file that holds no image by its class, such as DICOMDIR or a report."""
    with blamed_on(path, "DICOM"):
        header = pydicom.dcmread(path, stop_before_pixels=True)
        kind = getattr(header.file_meta.get("MediaStorageSOPClassUID"), "keyword", "")
        if "Rows" not in header and kind.endswith("Storage") and "Image" not in kind and "Bscan" not in kind:
            return None
        if not (header.Rows and header.Columns):
            raise ValueError("its image is empty")
        if int(header.get("NumberOfFrames") or 1) > 1:
            raise whole_stack_error(path)
        return header


def _by_series(headers: Mapping[Path, Any]) -> dict[str, list[Path]]:
    """Each series under its description, or else its number."""
    identities = [header.get("SeriesInstanceUID") for header in headers.values()]
    if len(set(identities)) == len(identities):  # Some converters begin a new series with every file.
        identities = [
            (header.get("SeriesNumber"), header.Rows, header.Columns) for header in headers.values()
        ]
    series: dict[Any, list[Path]] = {}
    for identity, path in zip(identities, headers, strict=True):
        series.setdefault(identity, []).append(path)
    for key in ("SeriesDescription", "SeriesNumber", "SeriesInstanceUID"):
        named = {str(headers[own[0]].get(key) or ""): own for own in series.values()}
        if len(named) == len(series) and all(named):
            return named
    return {str(number): own for number, own in enumerate(series.values())}


def _in_order(headers: Mapping[Path, Any], name: str) -> tuple[list[Path], float | None]:
    """The files by position, else by instance number, and the step between their positions.

    Positions do not tell which slice is the first, so they are run through the way the instance numbers run.
    """
    files, first = list(headers), next(iter(headers.values()))
    numbers = [header.get("InstanceNumber") for header in headers.values()]
    counts = np.array(numbers if all(isinstance(number, int) for number in numbers) else [0] * len(files))
    places = [position(header) for header in headers.values()]
    if not all(places) and all(header.get("SliceLocation") is not None for header in headers.values()):
        places = [(0, 0, header.SliceLocation) for header in headers.values()]
    if all(places) and (extent := np.ptp(points := np.array(places, float), axis=0)).any():
        along = points[:, extent.argmax()]
        if plane := first.get("ImageOrientationPatient"):
            along = along * (np.sign(np.cross(plane[:3], plane[3:])[extent.argmax()]) or 1)
        order = np.argsort(along)
        order = order[::-1] if (np.diff(counts[order]) < 0).all() else order
        return [files[at] for at in order], even_step_mm([places[at] for at in order], name)
    steps = np.diff(np.sort(counts))
    if not steps.any():
        raise InputError(
            f"The DICOM files in {name} have neither positions nor instance numbers that tell their order. "
            "Export the volume as one file."
        )
    if steps.min() != steps.max():
        raise InputError(
            f"The instance numbers in {name} are not evenly spaced: a slice is missing or repeated. "
            "Export the volume again."
        )
    return [files[at] for at in np.argsort(counts)], None
