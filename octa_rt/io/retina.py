"""The inputs that only a retina has: an en-face image, the twin OCT volume, and artery and vein labels."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.io.formats.opening import known_ending, opened
from octa_rt.io.formats.thorlabs import STRUCTURE
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions, flipped_axes, refuse_mask_options
from octa_rt.io.read import flipped, read_image, view_array, view_file
from octa_rt.io.scan import MemoryCheck, Source, load_scan
from octa_rt.io.spacing import FieldWidth
from octa_rt.io.volume import Volume

Picture = str | os.PathLike[str] | Array


def as_enface(source: Source, reading: ReadOptions) -> Volume | None:
    """`source` as a volume of one slice, or None if it is no single image."""
    refuse_mask_options(reading)
    if isinstance(source, Volume):
        return flipped(source, flipped_axes(reading)) if len(source.data) == 1 else None
    if not isinstance(source, str | os.PathLike):
        is_flat = _is_flat(getattr(source, "shape", ()))
        return view_array(source, None, reading, expected="picture") if is_flat else None
    if (path := Path(source)).is_dir():
        return None
    with opened(path, reading, job := Job(threads=1)) as stored:
        if not _is_flat(stored.shape):
            return None
    return replace(view_file(path, None, reading, job, expected="picture"), geometry=None)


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
    return load_scan(
        image, spacing_um=spacing_um, settings=Settings(), job=job, kind="image", check_memory=check_memory
    )


def load_oct(source: Source, scan: Volume, axes: str | None, reading: ReadOptions, job: Job) -> Volume:
    """The OCT volume on the grid of `scan`."""

    def check_shape(shape: tuple[int, ...], _: object) -> None:
        if shape != scan.data.shape:
            raise InputError(
                f"The OCT volume is {shape_text(shape)} but the angiogram is {shape_text(scan.data.shape)} (z, y, x). "
                "Give the OCT of the same scan, with its axes in the same order."
            )

    axes = None if isinstance(source, Volume) else axes
    if isinstance(source, str | os.PathLike) and known_ending(Path(source)) == ("Thorlabs OCT", ".oct"):
        reading = {**reading, "variable": reading.get("variable") or STRUCTURE}
    return load_scan(
        source,
        spacing_um=scan.spacing_um,
        axes=axes,
        settings=Settings(),
        job=job,
        kind="image",
        check_memory=check_shape,
        **reading,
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
