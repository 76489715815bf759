"""TIFF: plain, ImageJ, OME and BigTIFF, whole or written page by page."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.core.paging import followed
from octa_rt.io.formats.stored import Stored, choose_variable, read_stream, upright
from octa_rt.io.options import ReadOptions
from octa_rt.io.shading import Shading, inverted_bits, read_palette
from octa_rt.io.spacing import to_um

_MOST_COMPOSITE_CHANNELS = 4
_SECONDS = {"ms": 0.001, "msec": 0.001, "s": 1, "sec": 1, "seconds": 1, "min": 60, "h": 3600}


def open_tiff_slice(path: Path, options: ReadOptions, job: Job) -> AbstractContextManager[Stored]:
    """A folder's slice stands alone, though its OME header may describe all the folder's files."""
    return open_tiff(path, options, job, is_ome=False)


@contextmanager
def open_tiff(path: Path, options: ReadOptions, job: Job, **flags: Any) -> Iterator[Stored]:
    with tifffile.TiffFile(path, **flags) as file:
        _check_page_chain(file)
        stacks = _stacks(file)
        shapes = {key: _shape_and_axes(parts)[0] for key, parts in stacks.items()}
        variable = choose_variable(shapes, options.get("variable") if len(stacks) > 1 else None, path.name)
        parts = stacks[variable]
        shape, axes = _shape_and_axes(parts)
        page = parts[0].keyframe
        greys, shading = _shading(page)

        def read() -> Array:
            data = _read(file, parts, job)
            return (data if greys is None else _as_greys(data, parts, greys)).reshape(shape)

        stored = Stored(
            shape,
            page.dtype if greys is None else greys.dtype,
            read,
            steps_um=_steps_um(file, file.series.index(parts[0]), axes),
            interval_s=_interval_s(file, file.series.index(parts[0])) if "T" in axes else None,
            channel_axis=_channel_axis(file, shape, axes, options),
            variable=variable if len(stacks) > 1 else None,
            shading=shading,
            has_alpha=any(page.extrasamples),
            in_slabs=greys is None and not parts[0].is_multifile,
        )
        rows = len(shape) - 2 - (page.axes[-1] == "S") if "YX" not in axes else axes.index("YX")
        yield upright(stored, page.tags.valueof("Orientation"), rows)


def _shading(page: Any) -> tuple[Array | None, Shading]:
    """As `read_palette`."""
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        return read_palette(page.colormap.T)
    # tifffile takes a page without the tag for one whose minimum is white.
    if page.tags.valueof("PhotometricInterpretation") == tifffile.PHOTOMETRIC.MINISWHITE:
        return None, inverted_bits(page.bitspersample, page.dtype.kind)
    return None, Shading()


def _as_greys(data: Array, parts: Sequence[Any], greys: Array) -> Array:
    """Each page may have a palette of its own. `greys` is that of the first."""
    pages, entries = _pages(parts), data.reshape(-1, *parts[0].keyframe.shape)
    out = np.empty(entries.shape, greys.dtype)
    for number, plane in enumerate(entries):
        own = _shading(pages[number].aspage())[0] if len(pages) == len(entries) else None
        out[number] = (greys if own is None else own).take(plane)
    return out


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


def _channel_axis(
    file: tifffile.TiffFile, shape: tuple[int, ...], axes: str, options: ReadOptions
) -> int | None:
    """tifffile labels the first axis of a bare 3D array as channels or colours, though it is slices."""
    long_axes = "".join(letter for letter, size in zip(axes, shape, strict=True) if size > 1)
    if long_axes in ("SYX", "CYX"):
        is_composite = (file.imagej_metadata or {}).get("mode") == "composite"
        is_meant = options.get("channel") is not None or not file.pages.first.software.startswith("tifffile")
        if not (is_composite and is_meant and shape[axes.index(long_axes[0])] <= _MOST_COMPOSITE_CHANNELS):
            return None
    return next((axes.index(letter) for letter in "SC" if letter in long_axes), None)


def _check_page_chain(file: tifffile.TiffFile) -> None:
    """tifffile stops quietly at the last page that it can reach."""
    count = len(file.pages)
    file.filehandle.seek(file.pages.next_page_offset or 0)
    link = file.filehandle.read(file.tiff.offsetsize)
    if count == 0 or len(link) < file.tiff.offsetsize or struct.unpack(file.tiff.offsetformat, link)[0]:
        raise ValueError(f"its list of pages breaks off after {count}")
    for page in (file.pages.first, file.pages[count - 1]):
        _check_tags(file, page.offset)
    promised = (file.imagej_metadata or {}).get("images", 1)
    if file.is_shaped and not file.is_imagej:
        first = file.pages.first
        promised = math.prod((file.shaped_metadata or [{}])[0].get("shape", ())) // max(first.size, 1)
    found = sum(series.size // max(series.keyframe.size, 1) for series in file.series)
    if found < promised:
        raise ValueError(f"it has {found} of the {promised} pages that its header promises")


def _check_tags(file: tifffile.TiffFile, offset: int) -> None:
    """tifffile skips a tag whose value lies past the file's end, and with it the axes, the palette or the strips."""
    form, handle = file.tiff, file.filehandle
    handle.seek(offset)
    (count,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    entry = f"{form.byteorder}HH{2 * form.offsetformat[-1]}"
    for code, kind, length, start in struct.iter_unpack(entry, handle.read(count * form.tagsize)):
        size = length * struct.calcsize(form.byteorder + tifffile.TIFF.DATA_FORMATS.get(kind, ""))
        if size > form.offsetsize and start + size > handle.size:
            raise ValueError(f"it ends before the value of its tag {code}")


def _pages(parts: Sequence[Any]) -> list[Any]:
    pages = [page for part in parts for page in part.pages]
    if any(page is None or not all(page.databytecounts) for page in pages):
        raise ValueError("some of its slices are missing")
    # Pages that differ in their compression alone are sorted into separate series.
    return sorted(pages, key=lambda page: page.offset) if len(parts) > 1 else pages


def _read(file: tifffile.TiffFile, parts: Sequence[Any], job: Job) -> Array:
    if (
        len(parts) == 1
        and parts[0].dataoffset is not None
        and parts[0].parent is file
        and not parts[0].is_multifile
    ):
        shape, dtype = parts[0].shape, parts[0].dtype.newbyteorder(file.byteorder)
        if not job.memory.has_room_for(parts[0].nbytes):
            return followed(np.memmap(file.filehandle.path, dtype, "r", parts[0].dataoffset, shape))
        file.filehandle.seek(parts[0].dataoffset)
        return read_stream(file.filehandle, shape, dtype, job)
    pages = _pages(parts)
    for page in pages:  # Some decoders fill in a strip that breaks off.
        if (
            max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
            > page.parent.filehandle.size
        ):
            raise ValueError("it ends before its last voxels")
    out = job.memory.zeros((len(pages), *parts[0].keyframe.shape), parts[0].dtype)
    file.filehandle.set_lock(True)

    def decode(number: int) -> None:
        pages[number].asarray(out=out[number], maxworkers=1)

    # The parts of a multi-file OME set are opened and closed as they are read, which threads cannot share.
    if parts[0].is_multifile:
        return np.asarray(parts[0].asarray(maxworkers=1))
    decode(0)
    job.map(decode, range(1, len(pages)))
    return out


def _interval_s(file: tifffile.TiffFile, image: int) -> float | None:
    notes = file.imagej_metadata or {}
    step, unit = notes.get("finterval"), notes.get("tunit", "s")
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata or "").findall(".//{*}Pixels")[image].attrib
        step, unit = pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
    seconds = float(step or 0) * _SECONDS.get(unit, 0)
    return seconds if 0 < seconds < math.inf else None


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
        # ImageJ omits a step of 1 between slices. Between channels or time points it never writes one.
        z = to_um(notes.get("spacing", 1 if {"Z", "I"} & set(axes) else None), notes.get("zunit", unit))
        y = to_um(1 / per_y if per_y else None, notes.get("yunit", unit))
        x = to_um(1 / per_x if per_x else None, unit)
    else:
        return []
    return [{"Y": y, "X": x}.get(letter, z) for letter in axes]
