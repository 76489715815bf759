"""Outlines that the user draws, to trim the measured region or to correct the FAZ.

They are kept in µm, since a result's mask and its eye need not share a grid.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.tissue import Tissue
from octa_rt.results.journal import Entry

_FAZ_MODES: dict[str, Callable[[Array, Array], Array]] = {
    "replace": lambda _, drawn: drawn,
    "add": np.logical_or,
    "remove": np.greater,
}


def corners(outline_um: ArrayLike) -> list[list[float]]:
    """As the journal keeps them."""
    try:
        found = np.array(outline_um, float)
    except (TypeError, ValueError):
        found = np.empty(0)
    if found.shape[1:] != (2,) or len(found) < 3 or not np.isfinite(found).all():
        raise InputError("An outline needs three or more corners, each a pair of coordinates in µm.")
    return list(found.round(4).tolist())


def enclosed(entry: Entry, grid: Tissue) -> Array:
    """(z, y, x) True in the voxels whose centres the entry's outline encloses. It is read-only."""
    from skimage.draw import polygon2mask

    if (axis := entry.get("axis", 0)) not in (0, 1, 2) or not isinstance(axis, int):
        raise InputError(f"An outline is seen along axis 0, 1 or 2, which are z, y and x, not {axis!r}.")
    shape, spacing, origin = (
        np.delete(each, axis) for each in (grid.region.shape, grid.spacing_um, grid.origin_um)
    )
    plane = polygon2mask(shape, (corners(entry["outline_um"]) - origin) / spacing)
    return np.broadcast_to(np.expand_dims(plane, axis), grid.region.shape)


def kept_by(trim: Entry, grid: Tissue) -> Array:
    if trim["keep"] not in ("inside", "outside"):
        raise InputError(f"What is kept lies 'inside' or 'outside' the outline, not {trim['keep']!r}.")
    return np.asarray(enclosed(trim, grid) == (trim["keep"] == "inside"))


def trimmed(tissue: Tissue, trims: Iterable[Entry]) -> Tissue:
    for trim in trims:
        tissue = replace(tissue, region=tissue.region & kept_by(trim, tissue))
    return tissue


def grid_of(eye: Eye) -> Tissue:
    assert eye.region is not None, "Every result's eye has one."
    return Tissue(eye.region, eye.spacing_um, None, eye.origin_um)


def faz_zone(eye: Eye, entries: Sequence[Entry]) -> Array:
    """(y, x) the FAZ after these corrections."""
    zone = eye.faz.mask if eye.faz else np.zeros_like(eye.analysed)
    for entry in entries:
        if entry["mode"] not in _FAZ_MODES:
            raise InputError(f"An outline can {', '.join(_FAZ_MODES)} the FAZ, but not {entry['mode']!r}.")
        zone = _largest_piece(_FAZ_MODES[entry["mode"]](zone, enclosed(entry, grid_of(eye))[0]))
    return np.array(zone)


def check_faz(eye: Eye, earlier: Sequence[Entry], entry: Entry) -> None:
    before, after = faz_zone(eye, earlier), faz_zone(eye, [*earlier, entry])
    if not after.any():
        raise InputError("That outline would leave no FAZ. Draw round the zone, and let it replace the old.")
    is_apart = np.array_equal(before, after) or not (before & after).any()
    if entry["mode"] != "replace" and before.any() and is_apart:
        raise InputError(
            "That outline does not cross the FAZ's edge. Let it overlap the zone, or replace it."
        )


def _largest_piece(zone: Array) -> Array:
    """A perimeter and a centre have a meaning only for one piece."""
    from scipy.ndimage import label

    pieces, _ = label(zone, np.ones((3, 3)))
    return np.asarray(zone & (pieces == np.bincount(pieces[zone], minlength=1).argmax()))
