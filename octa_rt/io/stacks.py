"""A result's volumes as files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from imagecodecs import packbits_encode

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.formats.opening import opened
from octa_rt.io.layout import axis_order, contiguous
from octa_rt.io.volume import Geometry

# Past this an ImageJ file has one page header and the data in one piece, which rules out compression.
_CLASSIC_TIFF_BYTES = 2**32 - 2**26


def write_stack(data: Array, spacing_um: Sequence[float], path: Path, job: Job) -> None:
    """An ImageJ TIFF with the voxel size. A mask becomes 0 and 255, compressed.

    Grey values hardly shrink, and are compressed only if most slices are blank, as around the tissue of a deep scan.
    """
    is_mask = data.dtype == bool
    dtype = np.dtype(np.uint8 if is_mask else data.dtype if data.dtype.char in "BH" else np.float32)
    size = data.size * dtype.itemsize
    compresses = is_mask or (size < _CLASSIC_TIFF_BYTES and data[:, ::16, ::16].any(axis=(1, 2)).mean() < 0.5)

    def encoded() -> Iterator[Any]:
        strip = b""
        for z, plane in enumerate(data):
            job.check()
            if not compresses:
                yield np.ascontiguousarray(plane, dtype)
                continue
            if z == 0 or not np.array_equal(plane, data[z - 1]):  # Blank slices repeat, and so do a region's.
                values = np.ascontiguousarray(
                    plane.view(np.uint8) * np.uint8(255) if is_mask else plane, dtype
                )
                strip = bytes(packbits_encode(values.view(np.uint8), axis=-1))
            yield strip

    storage: dict[str, Any] = {"truncate": size > _CLASSIC_TIFF_BYTES}
    if compresses:
        storage = {"compression": "packbits", "rowsperstrip": data.shape[1]}
    z, y, x = spacing_um
    tifffile.imwrite(
        path,
        encoded(),
        shape=(1, data.shape[0], 1, *data.shape[1:], 1),
        dtype=dtype,
        imagej=True,
        resolution=(1 / x, 1 / y),
        metadata={"axes": "TZCYXS", "spacing": z, "unit": "um"},
        maxworkers=1,
        **storage,
    )


def write_picture(pixels: Array, path: Path) -> None:
    """A PNG of (row, column) grey or (row, column, 3) RGB bytes. A mask becomes 0 and 255."""
    from PIL import Image

    Image.fromarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels).save(path, "PNG")


def read_stack(path: Path, shape: Sequence[int], *, is_mask: bool) -> Array:
    with opened(path, {}, Job(threads=1)) as stored:
        data = stored.read().reshape(shape)
    return np.not_equal(data, 0, out=data.view(bool)) if is_mask else data


def write_overlay(
    mask: Array, start: Sequence[int], shape: Sequence[int], axes: str, geometry: Geometry, path: Path
) -> None:
    """`mask`, whose first voxel is at `start` of the input's (z, y, x) `shape`, in the input's format."""
    margins = [(at, size - at - own) for at, size, own in zip(start, shape, mask.shape, strict=True)]
    whole = np.pad(mask, margins) if mask.shape != tuple(shape) else mask
    as_stored = whole.view(np.uint8).transpose(np.argsort(axis_order(axes)))
    # Both formats keep the first axis fastest.
    geometry.write(contiguous(as_stored.T, np.uint8, Job(threads=1)).T, path)
