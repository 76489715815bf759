"""Which voxels of a mask or a label image are vessel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.words import listed
from octa_rt.io.layout import contiguous, spread_rows

# The largest believable vessel shares. Tissue holds a few percent, and a projected retina up to about 60%.
_MOST_VESSEL_3D, _MOST_VESSEL_2D = 0.6, 0.7
_FEWEST_VOXELS_TO_JUDGE = 1000  # A smaller mask may well be all vessel.
_MOST_CLASSES = 16  # Up to so many whole values may be classes of vessel, however they are mixed.
# In a float mask, values beyond these stand for "no data", as -9999 and 3.4e38 do.
_LOWEST_LABEL, _HIGHEST_LABEL = -998.0, np.float32(1e19)


def mask_values(
    data: Array, name: str, job: Job, label: Sequence[int] | None = None, invert: bool = False
) -> tuple[Array, int]:
    """The (z, y, x) vessels as C-ordered bool, and how many voxels were missing."""
    sample = spread_rows(data)
    levels = np.unique(sample[_is_present(sample)])
    _check_not_grey(sample, levels, name)
    chosen = [0] if invert else label
    if chosen is None and data.dtype.kind != "f":
        mask, missing = contiguous(data, bool, job), 0
    else:
        mask, missing = np.empty(data.shape, bool), 0
        for plane, values in zip(mask, data, strict=True):
            job.check()
            present = _is_present(values)
            missing += present.size - int(np.count_nonzero(present))
            plane[:] = present & (values != 0 if chosen is None else np.isin(values, chosen, kind="sort"))
    if chosen is None:
        if (len(levels) > 1 and levels[0] < 0) or (mask.all() and data.min() < data.max()):
            raise InputError(
                f"It is not clear which of the values of {name} are vessel: it holds {_shares(data)}. Name them "
                "with --label (label= in Python), or save the mask with 0 for the background."
            )
    elif not mask.any() and (invert or data.any()):
        raise InputError(
            f"No voxel of {name} is {' or '.join(map(str, chosen))}: it holds {_shares(data)}. Name the "
            "vessels' values with --label (label= in Python)."
        )
    if label is None and is_mostly_vessel(mask):
        way_out = "Leave out --invert" if invert else "If the vessels are its zeros, give --invert"
        raise InputError(
            f"{mask.mean():.0%} of {name} would be vessel: it holds {_shares(data)}. {way_out} (invert= in "
            f"Python). Otherwise name the vessels' values, such as --label {0 if invert else levels[-1]:g}."
        )
    return mask, missing


def marked_voxels(data: Array, name: str, job: Job) -> Array:
    """The non-zero voxels of a (z, y, x) mask of something else than vessels, of which there may be any share."""
    sample = spread_rows(data)
    _check_not_grey(sample, np.unique(sample[_is_present(sample)]), name)
    return contiguous(np.where(_is_present(data), data, 0) if data.dtype.kind == "f" else data, bool, job)


def is_mostly_vessel(mask: Array) -> bool:
    """Whether a (z, y, x) bool mask looks like the background of one.

    A background also fills the faces of the volume, which one wide vessel in a tight box does not.
    """
    most = _MOST_VESSEL_2D if 1 in mask.shape else _MOST_VESSEL_3D
    if mask.size < _FEWEST_VOXELS_TO_JUDGE or not most * mask.size < np.count_nonzero(mask) < mask.size:
        return False
    faces = [np.moveaxis(mask, axis, 0)[end] for axis in range(3) if mask.shape[axis] > 1 for end in (0, -1)]
    return bool(np.mean([face.mean() for face in faces]) > most)


def _is_present(values: Array) -> Array:
    if values.dtype.kind != "f":
        return np.ones(values.shape, bool)
    return (values >= _LOWEST_LABEL) & (values <= _HIGHEST_LABEL)


def _check_not_grey(sample: Array, levels: Array, name: str) -> None:
    if len(levels) <= 2:
        return
    touching = (sample[..., 1:] != 0) & (sample[..., :-1] != 0)
    changes = np.count_nonzero(touching & (sample[..., 1:] != sample[..., :-1]))
    # A label image has many values too, but they are constant within a vessel.
    varies_within = len(levels) > _MOST_CLASSES and 2 * changes > np.count_nonzero(touching)
    if varies_within or (levels != np.round(levels)).any():
        raise InputError(
            f"{name} holds grey values or probabilities from {levels[0]:g} to {levels[-1]:g}, not a mask. "
            "Threshold it first, or give a scan to `octa-rt analyze`."
        )


def _shares(data: Array, most: int = 6) -> str:
    """The commonest values, such as "1 (98%) and 2 (2%)"."""
    counts: dict[Any, int] = {}
    for plane in data:
        for value, count in zip(*np.unique(plane[_is_present(plane)], return_counts=True), strict=True):
            counts[value] = counts.get(value, 0) + count
    commonest = sorted(sorted(counts, key=counts.__getitem__)[-most:])
    shares = [f"{value:g} ({100 * counts[value] / data.size:.3g}%)" for value in commonest]
    return listed([*shares, *["others"] * (len(counts) > most)] or ["no numbers"])
