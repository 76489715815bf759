"""The one way in for every pipeline: a path, an array or a `Volume`, checked and ready to compute on."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.io.layout import shape_text
from octa_rt.io.masks import mask_values
from octa_rt.io.options import ReadOptions, flipped_axes, refuse_mask_options, vessel_choice
from octa_rt.io.read import Expected, flipped, view_array, view_file
from octa_rt.io.spacing import FieldWidth, settle_spacing
from octa_rt.io.values import check_not_constant, scan_values
from octa_rt.io.volume import Volume

Source = str | os.PathLike[str] | Array | Volume

MemoryCheck = Callable[[tuple[int, ...], Spacing], object]
"""Gets the (z, y, x) shape and the spacing before any voxel is read, and raises to refuse the job."""


def load_scan(
    source: Source,
    *,
    spacing_um: Sequence[float] | FieldWidth | None = None,
    axes: str | None = None,
    settings: Settings,
    job: Job,
    kind: Literal["scan", "image", "mask"] = "scan",
    check_memory: MemoryCheck | None = None,
    **options: Unpack[ReadOptions],
) -> Volume:
    """Read or wrap `source`, as the stage "read". The volume that comes back always has a spacing.

    Its data is (z, y, x) in C order: bool for a mask, otherwise uint8, uint16 or float32 with 0 for missing
    voxels. It may be the caller's own array, and read-only, so it must not be changed.
    An "image" accompanies a scan or a mask, and is spared the checks on its content. It and a mask may be 2D,
    and then come back as one slice.
    """
    if kind != "mask":
        refuse_mask_options(options)
    choice = vessel_choice(options)
    expected: Expected = "volume" if kind == "scan" else "either"

    def inspect(volume: Volume) -> Volume:
        if kind == "scan" and volume.path and 1 in volume.data.shape:
            raise InputError(
                f"Expected a 3D volume but {volume.name} is {shape_text(volume.data.shape)}, a single 2D "
                "slice. Give the whole stack, or the folder of its slices."
            )
        if kind != "mask" and volume.record.get("indexed_colours"):
            raise InputError(
                f"{volume.name} has a palette of unrelated colours, so its values are no brightness. Export it in "
                "grey, or pick a colour of a PNG or BMP picture with --channel."
            )
        if "repeats" in volume.record and settings.scale:
            volume = replace(volume, record={"scale": settings.scale, **volume.record})
        volume = settle_spacing(volume, spacing_um, settings.refractive_index)
        job.memory.add_input(_kept_bytes(volume.data, kind))
        if check_memory is not None and volume.spacing_um is not None:
            check_memory(volume.data.shape, volume.spacing_um)
        return volume

    with job.stage("read"):
        if isinstance(source, Volume):
            if axes is not None and str(axes).lower() != "zyx":
                raise InputError(f"A Volume is (z, y, x) already. Give axes={axes!r} to read_volume instead.")
            view = view_array(source.data, axes, {}, expected=expected)
            record = {**view.record, **source.record, **choice, **({"axes_given": True} if axes else {})}
            volume = inspect(flipped(replace(source, data=view.data, record=record), flipped_axes(options)))
        elif isinstance(source, str | os.PathLike):
            volume = view_file(Path(source), axes, options, job, inspect, expected)
        else:
            volume = view_array(source, axes, options, inspect, expected, job)
        if kind == "mask":
            # `read_volume` may have picked the vessels already, however many they are.
            picked = {"label": [1]} if "label" in volume.record and volume.data.dtype == bool else {}
            data, missing = mask_values(volume.data, volume.name, job, **(choice or picked))
        else:
            data, missing = scan_values(volume.data, volume.name, job)
        record = {**volume.record, "missing_voxels": missing + volume.record.get("missing_voxels", 0)}
        volume = replace(volume, data=data, record=record)
        if kind == "scan":
            check_not_constant(data, volume.name, job)
            _check_not_a_picture(volume)
    return volume


def settings_for(volume: Volume, settings: Settings) -> Settings:
    """A scale that is given with repeats is theirs, and not their angiogram's."""
    return replace(settings, scale=None) if "repeats" in volume.record else settings


def _kept_bytes(stored: Array, kind: str) -> int:
    """The size of the loaded volume. A caller's array counts too, since it may have to be copied."""
    is_small = stored.dtype.kind in "bu" and stored.itemsize <= 2
    return stored.size * (1 if kind == "mask" else stored.itemsize if is_small else 4)


def _check_not_a_picture(volume: Volume) -> None:
    data = volume.data
    if data.shape[2] in (3, 4) and (data[..., :3] == data[..., :1]).all():
        raise InputError(
            f"Expected a 3D volume but {volume.name} is {shape_text(data.shape)}, a single grey picture saved "
            "as RGB. Give the whole stack, or the folder of its slices."
        )
