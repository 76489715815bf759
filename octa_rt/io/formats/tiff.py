"""TIFF: plain, ImageJ, OME and BigTIFF, whole or written page by page."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import Stored, choose_variable, read_stream
from octa_rt.io.options import ReadOptions
from octa_rt.io.spacing import to_um


@contextmanager
def open_tiff(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with tifffile.TiffFile(path) as file:
        _check_page_chain(file)
        stacks = _stacks(file)
        shapes = {key: _shape_and_axes(parts)[0] for key, parts in stacks.items()}
        variable = choose_variable(shapes, options.get("variable") if len(stacks) > 1 else None, path.name)
        parts = stacks[variable]
        shape, axes = _shape_and_axes(parts)
        yield Stored(
            shape,
            parts[0].dtype,
            lambda: _read(file, parts, job).reshape(shape),
            steps_um=_steps_um(file, file.series.index(parts[0]), axes),
            channel_axis=_channel_axis(file, shape, axes),
            variable=variable if len(stacks) > 1 else None,
        )


def _stacks(file: tifffile.TiffFile) -> dict[str, list[Any]]:
    """The file's stacks by number, each as the series that make it up.

    Every call that appended to a file began a new series, so those with pages of one size belong together.
    """
    groups: dict[object, list[Any]] = {}
    for number, series in enumerate(file.series):
        page = series.keyframe
        stands_alone = file.is_ome and len(series.shape) > len(page.shape)
        groups.setdefault(number if stands_alone else (page.shape, page.dtype), []).append(series)
    for key, parts in list(groups.items()):
        if len(parts) > 1 and all(len(part.shape) > len(part.keyframe.shape) + 1 for part in parts):
            groups |= {(key, number): [part] for number, part in enumerate(groups.pop(key))}
    return {str(number): parts for number, parts in enumerate(groups.values())}


def _shape_and_axes(parts: Sequence[Any]) -> tuple[tuple[int, ...], str]:
    if len(parts) == 1:
        return parts[0].shape, parts[0].axes
    page = parts[0].keyframe
    return (sum(part.size for part in parts) // page.size, *page.shape), "I" + page.axes


def _channel_axis(file: tifffile.TiffFile, shape: tuple[int, ...], axes: str) -> int | None:
    """Writers label the first axis of a bare 3D array as channels or colours, though it is slices."""
    long_axes = "".join(letter for letter, size in zip(axes, shape, strict=True) if size > 1)
    composite = (file.imagej_metadata or {}).get("mode") == "composite"
    if long_axes in ("SYX", "CYX") and not composite:
        return None
    return next((axes.index(letter) for letter in "SC" if letter in long_axes), None)


def _check_page_chain(file: tifffile.TiffFile) -> None:
    """tifffile stops quietly at the last page that it can reach."""
    count = len(file.pages)
    file.filehandle.seek(file.pages.next_page_offset or 0)
    link = file.filehandle.read(file.tiff.offsetsize)
    if count == 0 or len(link) < file.tiff.offsetsize or struct.unpack(file.tiff.offsetformat, link)[0]:
        raise ValueError(f"its list of pages breaks off after {count}")
    promised = (file.imagej_metadata or {}).get("images", 1)
    if file.is_shaped and not file.is_imagej:
        first = file.pages.first
        promised = math.prod((file.shaped_metadata or [{}])[0].get("shape", ())) // max(first.size, 1)
    found = sum(series.size // max(series.keyframe.size, 1) for series in file.series)
    if found < promised:
        raise ValueError(f"it has {found} of the {promised} pages that its header promises")


def _read(file: tifffile.TiffFile, parts: Sequence[Any], job: Job) -> Array:
    if (
        len(parts) == 1
        and parts[0].dataoffset is not None
        and parts[0].parent is file
        and not parts[0].is_multifile
    ):
        file.filehandle.seek(parts[0].dataoffset)
        return read_stream(file.filehandle, parts[0].shape, parts[0].dtype.newbyteorder(file.byteorder), job)
    pages = [page for part in parts for page in part.pages]
    if any(page is None or not all(page.databytecounts) for page in pages):
        raise ValueError("some of its slices are missing")
    if len(parts) > 1:  # Pages that differ in their compression alone are sorted into separate series.
        pages.sort(key=lambda page: page.offset)
    out = np.empty((len(pages), *parts[0].keyframe.shape), parts[0].dtype)
    file.filehandle.set_lock(True)

    def decode(number: int) -> None:
        pages[number].asarray(out=out[number], maxworkers=1)

    # The parts of a multi-file OME set are opened and closed as they are read, which threads cannot share.
    if parts[0].is_multifile:
        return np.asarray(parts[0].asarray(maxworkers=1))
    decode(0)
    job.map(decode, range(1, len(pages)))
    return out


def _steps_um(file: tifffile.TiffFile, image: int, axes: str) -> list[float | None]:
    """Only ImageJ and OME store the step between pages; a plain TIFF's resolution is a printer's."""
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata or "").findall(".//{*}Pixels")[image].attrib
        z, y, x = (
            to_um(pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
            for axis in "ZYX"
        )
        if z == y == x == 1 and "PhysicalSizeXUnit" not in pixels:  # What converters write for "unknown".
            return []
    elif (notes := file.imagej_metadata) and "XResolution" in file.pages.first.tags:
        unit = notes.get("unit")
        per_x, per_y = file.pages.first.resolution
        z = to_um(notes.get("spacing"), notes.get("zunit", unit))
        y = to_um(1 / per_y if per_y else None, notes.get("yunit", unit))
        x = to_um(1 / per_x if per_x else None, unit)
    else:
        return []
    return [{"Y": y, "X": x}.get(letter, z) for letter in axes]
