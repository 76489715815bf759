"""The inputs that only a retina has: an en-face image, the twin OCT volume, and artery and vein labels."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.io.formats.opening import is_zarr, known_ending, opened
from octa_rt.io.formats.thorlabs import STRUCTURE
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions, flipped_axes, refuse_mask_options
from octa_rt.io.read import flipped, read_image, view_array, view_file
from octa_rt.io.scan import MemoryCheck, Source, load_scan
from octa_rt.io.spacing import FieldWidth
from octa_rt.io.volume import Volume

Picture = str | os.PathLike[str] | Array

_COLOURED, _TINTED = 0.15, 0.06
"""A pixel is drawn in colour if its channels differ by this share of the range, or by the second beside such a one."""
_MOSTLY_COLOURED = 0.3
"""If a greater share of a picture's middle has colour, it is the angiogram itself that has."""
_MOST_BINNING = 8
"""So many of the OCT's depth samples may make one of the angiogram's. Optovue's are 4."""


def as_enface(source: Source, reading: ReadOptions) -> Volume | None:
    """`source` as a volume of one slice, or None if it is no single image. What is drawn on it in colour is NaN."""
    refuse_mask_options(reading)
    if isinstance(source, Volume):
        return flipped(source, flipped_axes(reading)) if len(source.data) == 1 else None
    if not isinstance(source, str | os.PathLike):
        if not _is_flat(getattr(source, "shape", ())):
            return None
        return _in_grey(lambda options: view_array(source, None, options, expected="picture"), reading)
    if (path := Path(source)).is_dir() and not is_zarr(path):
        return None
    with opened(path, reading, job := Job(threads=1)) as stored:
        if not _is_flat(stored.shape):
            return None
    image = _in_grey(lambda options: view_file(path, None, options, job, expected="picture"), reading)
    return replace(image, geometry=None)


def _in_grey(view: Callable[[ReadOptions], Volume], reading: ReadOptions) -> Volume:
    """An export is a grey angiogram with lines and text in colour. Any other picture in colours needs a channel."""
    if reading.get("channel") is None:
        with suppress(InputError):
            if not (image := view(reading)).record.get("indexed_colours"):
                return image
    try:
        channels = [view({**reading, "channel": number}) for number in range(3)]
    except InputError:
        return view(reading)
    low, grey, high = np.sort([each.data for each in channels], axis=0).astype(np.float32)
    coloured = high - low > _COLOURED * (high.max() - low.min())
    if coloured[0][tuple(slice(n // 4, n - n // 4) for n in coloured.shape[1:])].mean() > _MOSTLY_COLOURED:
        return view(reading)
    from scipy import ndimage

    coloured = ndimage.binary_dilation(
        coloured, mask=high - low > _TINTED * (high.max() - low.min()), iterations=2
    )
    record = {**channels[0].record, "channel": reading.get("channel"), "coloured_pixels": int(coloured.sum())}
    return replace(channels[0], data=np.where(coloured, np.nan, grey), record=record)


def spacing_or_field(
    spacing_um: Sequence[float] | None, field_mm: float | None
) -> Sequence[float] | FieldWidth | None:
    """Beside the field's width, a spacing can only be a volume's along depth."""
    if field_mm is None:
        return spacing_um
    if spacing_um is not None and np.size(spacing_um) != 1:
        raise InputError(
            "Give --field-mm or --spacing, not both. Beside --field-mm, --spacing takes Z alone."
        )
    return FieldWidth(field_mm, None if spacing_um is None else float(np.ravel(spacing_um)[0]))


def load_enface(
    image: Volume,
    spacing_um: Sequence[float] | FieldWidth | None,
    axes: str | None,
    job: Job,
    check_memory: MemoryCheck,
) -> Volume:
    """The one slice gets the thickness of a pixel, and a depth spacing that was given is ignored."""
    if axes is not None and str(axes).lower() not in ("yx", "zyx"):
        raise InputError(f"{image.name} is a single en-face image, (y, x), so --axes {axes} does not apply.")
    if spacing_um is None and image.spacing_um is None:
        raise InputError(
            f"The pixel size of {image.name} is not stored. Give the image's width with --field-mm, or the pixel size "
            "in µm with --spacing Y X (field_mm or spacing_um in Python)."
        )
    if spacing_um is not None and not isinstance(spacing_um, FieldWidth):
        if np.shape(spacing_um) not in ((2,), (3,)):
            raise InputError(
                f"The spacing of an en-face image must be two numbers, Y X in µm, not {spacing_um!r}."
            )
        spacing_um = (spacing_um[-2], *spacing_um[-2:])
    scan = load_scan(
        image, spacing_um=spacing_um, settings=Settings(), job=job, kind="image", check_memory=check_memory
    )
    missing = scan.record["missing_voxels"] - scan.record.get("coloured_pixels", 0)
    return replace(scan, record={**scan.record, "missing_voxels": missing})


def load_oct(
    source: Source | None, scan: Volume, axes: str | None, reading: ReadOptions, job: Job
) -> Volume | None:
    """The OCT volume on the grid of `scan`. If it has several depth samples for each of that, they are averaged.

    Without a `source` it is the scan's own, if that was computed from repeats.
    """
    if source is None:
        own = scan.structure
        return None if own is None else Volume(np.ascontiguousarray(own), scan.spacing_um, scan.record)

    def check_shape(shape: tuple[int, ...], _: object) -> None:
        if shape[1:] != scan.data.shape[1:] or shape[0] / len(scan.data) not in range(1, _MOST_BINNING + 1):
            raise InputError(
                f"The OCT volume is {shape_text(shape)} but the angiogram is {shape_text(scan.data.shape)} (z, y, x). "
                "Give the OCT of the same scan, with its axes in the same order."
            )

    axes = None if isinstance(source, Volume) else axes and axes.lower().replace("r", "").replace("t", "")
    reading = {**reading, "frame_interval_s": None}
    if isinstance(source, str | os.PathLike) and known_ending(Path(source)) == ("Thorlabs OCT", ".oct"):
        reading = {**reading, "variable": reading.get("variable") or STRUCTURE}
    volume = load_scan(
        source,
        spacing_um=scan.spacing_um,
        axes=axes,
        settings=Settings(),
        job=job,
        kind="image",
        check_memory=check_shape,
        **reading,
    )
    if len(volume.data) == len(scan.data):
        return volume
    return replace(
        volume, data=volume.data.reshape(len(scan.data), -1, *scan.data.shape[1:]).mean(1, np.float32)
    )


def load_labels(arteries: Picture | None, veins: Picture | None, shape: tuple[int, ...]) -> Array | None:
    """(2, y, x) bool, perhaps transposed against the scan's `shape`."""
    if arteries is None and veins is None:
        return None
    if arteries is None or veins is None:
        raise InputError("Crossings need both label images: give --arteries and --veins.")
    labels = [_picture(arteries), _picture(veins)]
    if labels[0].shape != labels[1].shape or labels[0].shape not in (shape, shape[::-1]):
        raise InputError(
            f"The artery and vein labels are {shape_text(labels[0].shape)} and {shape_text(labels[1].shape)}, but "
            f"the scan has {shape_text(shape)} A-lines. Give the labels of this scan."
        )
    masks = np.stack([label > label.max() / 2 for label in labels])
    if (masks[0] & masks[1]).sum() > masks.any(0).sum() / 2:
        raise InputError("The artery and vein labels are mostly the same pixels. Give one image of each.")
    return masks


def _is_flat(shape: Sequence[int]) -> bool:
    """Whether all axes but two are too short to be anything but colours."""
    return len(shape) == 2 or sum(n > 4 for n in shape) == 2


def _picture(source: Picture) -> Array:
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    return np.asarray(view_array(source, None, {}, expected="picture").data[0])
