"""En-face and B-scan projections of the scan, the enhanced volume and the mask."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.filters.preview import grey_range, to_grey
from octa_rt.output.report.content import Panel, Picture
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result

ACCENT = "#1b6fa8"

_RAMP = ((78, 84, 200), (43, 142, 196), (34, 176, 138), (134, 213, 73), (253, 231, 37))
_THINNEST_SLAB_UM = 60
_MOST_SLABS = 4
_B_SCAN_UM = 24  # Thick enough to catch several vessels, thin enough to keep their tails apart.
_MOST_PIXELS = 768
_LEFT_OUT = np.array([110, 20, 20], np.uint8)


def ramp(steps: int) -> Array:
    """(steps, 3) uint8 colours that grow lighter throughout, so that they read in grey and to all eyes."""
    places = np.linspace(0, len(_RAMP) - 1, steps)
    channels = [np.interp(places, range(len(_RAMP)), channel) for channel in zip(*_RAMP, strict=True)]
    return np.column_stack(channels).round().astype(np.uint8)


def depth_slabs(result: Result) -> dict[str, slice]:
    """Equal ranges of the slices that were measured, by their names."""
    made, measured = result.provenance, np.flatnonzero(result.region.any(axis=(1, 2)))
    top, depths = (int(measured[0]), int(np.ptp(measured)) + 1) if len(measured) else (0, made.shape[0])
    count = max(min(int(depths * made.spacing_um[0] / _THINNEST_SLAB_UM), _MOST_SLABS, depths), 1)
    edges = [top + depths * i // count for i in range(count + 1)]
    return {_named(0, slice(*ends), made): slice(*ends) for ends in itertools.pairwise(edges)}


def volume_panels(result: Result) -> list[Panel]:
    window = (0.0, 1.0) if result.enhanced is None else grey_range(result.enhanced)
    panels = [_en_face(result, window)]
    if len(result.mask) > 1:
        panels.append(_b_scans(result, window))
    is_trimmed = "trim" in (result.provenance.review or {}).get("edits", ())
    if is_trimmed or not (result.kind.is_eye or result.region.all()):
        panels.insert(0, _region(result))
    return panels


def scale_bar(picture: Picture) -> tuple[float, str]:
    """A round length of up to a quarter of the picture's width, in µm and in words."""
    most = picture.pixels.shape[1] * picture.pixel_um[1] / 4
    power = 10.0 ** math.floor(math.log10(most))
    length = max((factor * power for factor in (2, 5) if factor * power <= most), default=power)
    return length, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def scan_from_above(scan: Array, region: Array) -> Array:
    """(y, x, 3) the maximum of the measured voxels, with the A-lines that were left out tinted."""
    covered = np.asarray(region.any(axis=0))
    values = _projection(scan, region, slice(None))
    return _tinted(values if covered.all() else np.where(covered, values, scan.max(0)), covered)


def mask_from_above(mask: Array) -> Array:
    """(y, x, 3) coloured by the depth of each A-line's first vessel."""
    depths = np.flatnonzero(mask.any(axis=(1, 2)))
    slab = slice(depths[0], depths[-1] + 1) if len(depths) else slice(0, 1)
    return _by_depth(_first_vessel(mask, slab), slab, len(mask))


def _tinted(values: Array, measured: Array) -> Array:
    grey = to_grey(values, *grey_range(values))[..., None]
    return np.where(measured[..., None], grey, grey // 2 + _LEFT_OUT)


def _by_depth(tops: Array, slab: slice, depths: int) -> Array:
    """The colours of what `_first_vessel` found in `slab`. A single image is white."""
    colours = np.zeros((depths + 1, 3), np.uint8)
    colours[::-1][slab] = ramp(slab.stop - slab.start)[::-1] if depths > 1 else 255
    return colours.take(tops, axis=0)


def _region(result: Result) -> Panel:
    """From above, and in the sections through the middle of the region."""
    (dz, dy, dx), region = result.provenance.spacing_um, result.region
    scan = result.mask.view(np.uint8) if result.preview is None else result.preview
    y, x = (int(np.median(at)) if len(at) else 0 for at in np.nonzero(region.any(axis=0)))
    row = [_picture("From above", scan_from_above(scan, region), (dy, dx))]
    if len(region) > 1:
        row += [
            _picture(f"B-scan {y}", _tinted(scan[:, y], region[:, y]), (dz, dx)),
            _picture(f"Across the B-scans, at A-line {x}", _tinted(scan[..., x], region[..., x]), (dz, dy)),
        ]
    share = np.count_nonzero(region) / region.size
    text = f"What is tinted red was left out. Every density refers to the rest, which is {share:.0%} of the scan."
    return Panel("Measured region", {"": row}, text)


def _projection(volume: Array, region: Array, slab: slice) -> Array:
    """The maximum along the beam of the measured voxels, so that a cover glass does not hide the vessels."""
    brightest = np.zeros(volume.shape[1:], volume.dtype)
    for plane, measured in zip(volume[slab], region[slab], strict=True):
        if measured.any():
            np.maximum(brightest, plane if measured.all() else plane * measured, out=brightest)
    return brightest


def _en_face(result: Result, window: tuple[float, float]) -> Panel:
    slabs = depth_slabs(result)
    greys = {
        title: [_projection(data, result.region, slab) for slab in slabs.values()]
        for title, data in _greys(result).items()
    }
    tops = [_first_vessel(result.mask, slab) for slab in slabs.values()]
    if len(slabs) > 1:
        slabs["All depths"] = slice(next(iter(slabs.values())).start, list(slabs.values())[-1].stop)
        for projections in (*greys.values(), tops):
            projections.append(np.maximum.reduce(projections))
    pixel_um, rows = result.provenance.spacing_um[1:], {}
    for i, (name, slab) in enumerate(slabs.items()):
        caption = "yellow is shallow, blue is deep" if len(result.mask) > 1 else ""
        rows[name] = [
            *(_grey(title, projections[i], window, pixel_um) for title, projections in greys.items()),
            _picture("Mask", _by_depth(tops[i], slab, len(result.mask)), pixel_um, caption),
        ]
    if len(result.mask) == 1:
        return Panel("Image", {"": rows.popitem()[1]})
    if result.kind.is_eye:  # It is curved, so a level slab shows only a part of it.
        rows = dict([rows.popitem()])
    return Panel(
        "En face",
        rows,
        "Maximum projections of the measured region along the beam, with x to the right and y downwards.",
    )


def _b_scans(result: Result, window: tuple[float, float]) -> Panel:
    dz, dy, dx = result.provenance.spacing_um
    count, rows = result.mask.shape[1], {}
    thickness = min(max(round(_B_SCAN_UM / dy), 1), count)
    for quarter in (1, 2, 3):
        start = (count - thickness) * quarter // 4
        slab = slice(start, start + thickness)
        rows[_named(1, slab, result.provenance)] = [
            *(_grey(title, data[:, slab].max(1), window, (dz, dx)) for title, data in _greys(result).items()),
            _picture("Mask", result.mask[:, slab].max(1) * np.uint8(255), (dz, dx)),
        ]
    text = "Maximum projections across neighbouring B-scans, with depth downwards."
    if result.preview is not None:
        text += " The tails under the scan's vessels should be gone from the mask."
    return Panel("B-scans", rows, text)


def _greys(result: Result) -> dict[str, Array]:
    volumes = {"Scan": result.preview, "Enhanced": result.enhanced}
    return {title: data for title, data in volumes.items() if data is not None}


def _first_vessel(mask: Array, slab: slice) -> Array:
    """How many slices above the volume's end each A-line first meets the mask within `slab`; 0 if never."""
    top = np.zeros(mask.shape[1:], np.min_scalar_type(len(mask)))
    for z in range(slab.start, slab.stop):
        np.maximum(top, mask[z] * top.dtype.type(len(mask) - z), out=top)
    return top


def _grey(title: str, values: Array, window: tuple[float, float], pixel_um: Sequence[float]) -> Picture:
    # A maximum over speckle is grey even where there is no vessel, so each projection gets its own black.
    return _picture(title, to_grey(values, *(grey_range(values) if title == "Scan" else window)), pixel_um)


def _picture(title: str, pixels: Array, pixel_um: Sequence[float], caption: str = "") -> Picture:
    """At no more than a screen's size, so that the file stays small however large the scan is."""
    sizes = list(pixel_um)
    for axis, count in enumerate(pixels.shape[:2]):
        if count > _MOST_PIXELS:
            pixels = np.maximum.reduceat(pixels, np.arange(_MOST_PIXELS) * count // _MOST_PIXELS, axis)
            sizes[axis] *= count / _MOST_PIXELS
    return Picture(title, pixels, sizes, caption)


def _named(axis: int, slab: slice, made: Provenance) -> str:
    origin, step = made.origin_um[axis], made.spacing_um[axis]
    return f"{'zyx'[axis]} {origin + slab.start * step:,.0f}–{origin + slab.stop * step:,.0f} µm"
