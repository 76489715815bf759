"""The files of `--region` and `--exclude`: masks of the whole scan, as a volume or as a picture from above."""

import os
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.opening import format_of
from octa_rt.io.layout import axis_order, shape_text
from octa_rt.io.masks import marked_voxels
from octa_rt.io.read import flipped, view_array, view_file
from octa_rt.io.volume import Volume

Drawing = str | os.PathLike[str] | Array


def load_drawing(source: Drawing, scan: Volume, option: str, job: Job, *, upright: bool = False) -> Volume:
    """`source` as a bool (z, y, x) volume on the grid of `scan`, or as one slice that stands for all depths.

    It is taken to be stored like the scan, unless it is known to be `upright` or fits only as it is.
    """
    shape, axes = tuple(scan.record["shape"]), scan.record["axes"]
    if isinstance(source, str | os.PathLike):
        drawn = view_file(
            Path(source),
            axes if format_of(Path(source), {}) == "slices" else None,
            {},
            job,
            expected="either",
        )
    else:
        drawn = view_array(source, None, {}, expected="either")
    name, data, flip = drawn.name, drawn.data, "" if upright else scan.record.get("flip", "")
    if is_flat := len(data) == 1 < shape[0]:
        readings = [(data, flip.replace("z", ""))]
    # NIfTI and NRRD list their axes in reverse, which says nothing of a mask in another format.
    elif upright or (axes == "xyz" and not scan.record["axes_given"]):
        readings = [(data, flip)]
    else:
        stored = data.transpose(np.argsort(axis_order(drawn.record["axes"])))
        readings = [(stored.transpose(axis_order(axes)), flip), (data, "")]
    for values, reversed_axes in readings:
        if values.shape == ((1, *shape[1:]) if is_flat else shape):
            job.memory.add_input(values.size)
            marked = marked_voxels(flipped(Volume(values, None), reversed_axes).data, name, job)
            return Volume(marked, None, {"name": name}, drawn.path)
    raise InputError(
        f"{option} names {name}, which is {shape_text(data.shape[is_flat:])}, but the scan is {shape_text(shape)} "
        f"(z, y, x). Give a mask of the whole scan, or a picture of {shape_text(shape[1:])} pixels."
    )
