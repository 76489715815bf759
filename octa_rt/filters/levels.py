"""A scan's stored values in one canonical form, so that the way it was stored changes no result.

Everything here is read from the order and the differences of the values. An offset therefore cancels exactly.
"""

import math
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.filters.padding import end_runs, padding_value
from octa_rt.filters.scale import looks_logarithmic, spread_evenly

_LINES = 768
"""The sampled A-lines, besides their mirror images. Every B-scan of a usual scan holds some."""
_LEAST_CLIPPED = 0.002
"""Clipping a smaller share of the voxels changes no measure, and is left as it is."""
_TAIL_SPAN = 1.5
"""The bright tail's slope is taken between the clipped share and this many times that share."""
_TAIL_SHORTENING = 0.55
"""Vessels have a brightest level, so the tail ends sooner than its slope at the clipping suggests."""
_NEIGHBOURHOOD = 27
_SPIKE = 4
"""A value that is this many times as common as those beside it is a marker and not a measurement."""
_DARK_QUANTILES = (0.001, 0.1)
_ZERO_BELOW = 0.3
"""In speckle of four repeats, zero lies this many times the distance of the two dark quantiles below the lower."""
_BLACK = 3e-4
"""Values below this share of the vessels' brightness are black: the scan holds no noise there."""
_LOST_BACKGROUND = 0.3
"""The background of a scan that is black but for its vessels, as a share of their brightness."""


@dataclass(frozen=True)
class Canonical:
    """A scan with 0 for missing data and for its darkest level, and positive values elsewhere."""

    values: Array
    """(z, y, x) float32. It is a copy, which the next stage may overwrite."""
    scale: str
    """"linear" or "log"."""
    ceiling: float
    """Values from here on were clipped when the scan was stored, and are estimates. Infinite if none were."""
    facts: dict[str, object]
    """What the summary says of the storage."""


def canonical(volume: Array, scale: str | None, job: Job) -> Canonical:
    """Take the offset and the padding from a (z, y, x) scan, restore its clipped voxels and tell its scale."""
    lines = _sample(volume)
    padding = padding_value(lines)
    measured = lines.ravel() if padding is None else lines[~end_runs(lines, padding)]
    measured, marks_zero = _without_markers(np.sort(measured))
    floor, top = float(measured[0]), float(measured[-1])
    padded = None if padding is None or padding <= floor else end_runs(volume, padding)
    values = np.empty(volume.shape, np.float32)

    def shift(z0: int, z1: int) -> None:
        for z in range(z0, z1):
            plane = np.subtract(volume[z], np.float32(floor), out=values[z])
            np.maximum(plane, 0, out=plane)
            if marks_zero and floor < 0:
                plane[volume[z] == 0] = 0
            if padded is not None:
                plane[padded[z]] = 0

    job.map_slabs(shift, volume.shape)
    found = scale or ("log" if looks_logarithmic(values) else "linear")

    ceiling, clipped = math.inf, float(np.mean(measured == top))
    tail = top - float(measured[int(max(1 - _TAIL_SPAN * clipped, 0) * (len(measured) - 1))])
    # The highest level of a drawn scan is flat too, but so is its background.
    is_drawn = max(np.median(lines), measured[len(measured) // 10]) - floor <= _BLACK * (top - floor)
    if clipped >= _LEAST_CLIPPED and not is_drawn:
        ceiling = float(np.float32(top) - np.float32(floor))
        _restore_clipped(values, ceiling, _TAIL_SHORTENING * tail / math.log(_TAIL_SPAN), job)
    facts: dict[str, object] = {
        "scale": found,
        "scale_source": "given" if scale else "detected",
        "darkest_value": floor,
        "padding_value": padding,
        "clipped_at": top if ceiling < math.inf else None,
    }
    return Canonical(values, found, ceiling, facts)


def pedestal(sample: Array, zero_below: float = _ZERO_BELOW) -> float:
    """What to add to a linear scan's values for them to be proportional to the signal, from a `sample` of them."""
    darkest, dark, bright = np.quantile(sample, (*_DARK_QUANTILES, 0.99)).tolist()
    contrast = (bright - darkest) or float(sample.max()) - darkest
    black = float(np.mean(sample <= darkest + _BLACK * contrast))
    return float(zero_below * (dark - darkest) + _LOST_BACKGROUND * black**2 * contrast - darkest)


def _sample(volume: Array) -> Array:
    """(z, line) A-lines from edge to edge. A mirrored volume gives the same ones."""
    _, ny, nx = volume.shape
    chosen = np.zeros((ny, nx), bool)
    chosen[spread_evenly(_LINES, ny, nx)] = True
    return volume[:, chosen | chosen[::-1] | chosen[:, ::-1] | chosen[::-1, ::-1]].astype(np.float32)


def _without_markers(ordered: Array) -> tuple[Array, bool]:
    """The sorted sample without the values that stand for "no data", and whether 0 is such a value.

    They are a 0 that is no level like those beside it, and a lowest value far below all others, such as the
    logarithm of a tiny number.
    """

    def count(value: float) -> int:
        return int(np.searchsorted(ordered, value, "right") - np.searchsorted(ordered, value))

    negative, positive = ordered[ordered < 0], ordered[ordered > 0]
    if len(negative) and len(positive):
        marks_zero = count(0) > _SPIKE * min(count(negative[-1]), count(positive[0]))
    else:  # Zero is the top of a scan that was clipped there, unless the other values keep far from it.
        marks_zero = len(negative) > 0 and -negative[-1] > (negative[-1] - negative[0]) / _SPIKE > 0
    if marks_zero:
        ordered = ordered[ordered != 0]
    above = ordered[count(ordered[0]) :]
    if (
        2 * len(above) > len(ordered)
        and above[0] - ordered[0] > above[-1 - len(above) // 1000] - above[0] > 0
    ):
        ordered = above
    return ordered, bool(marks_zero)


def _restore_clipped(values: Array, ceiling: float, decay: float, job: Job) -> None:
    """Continue the histogram past `ceiling` with an exponential tail, which falls by 1/e over `decay`.

    A clipped voxel's place in the tail is told by how many of its neighbours are clipped too.
    """
    from_slabs = job.map_slabs(lambda z0, z1: _clipped(values, ceiling, z0, z1), values.shape)
    counts = sum(np.bincount(crowding, minlength=_NEIGHBOURHOOD + 1) for _, crowding in from_slabs)
    brighter = 1 - (np.cumsum(counts) - counts / 2) / np.sum(counts)
    levels = (ceiling - decay * np.log(brighter.clip(1e-3))).astype(np.float32)
    for slab, crowding in from_slabs:
        slab[slab == ceiling] = levels[crowding]


def _clipped(values: Array, ceiling: float, z0: int, z1: int) -> tuple[Array, Array]:
    """A slab, and for each of its clipped voxels in turn the number of clipped voxels in the 3×3×3 around it."""
    slab = values[z0:z1]
    crowding = np.empty(np.count_nonzero(slab == ceiling), np.uint8)
    _count_neighbours(read_only(values), np.float32(ceiling), z0, z1, crowding)
    return slab, crowding


@kernel
def _count_neighbours(values: Array, ceiling: np.float32, z0: int, z1: int, crowding: Array) -> None:
    """Fill the (n,) `crowding` for the depths z0:z1 of the (z, y, x) `values`. The faces repeat outwards."""
    nz, ny, nx = values.shape
    found = 0
    for z in range(z0, z1):
        for y in range(ny):
            for x in range(nx):
                if values[z, y, x] != ceiling:
                    continue
                count = 0
                for k in (max(z - 1, 0), z, min(z + 1, nz - 1)):
                    for j in (max(y - 1, 0), y, min(y + 1, ny - 1)):
                        for i in (max(x - 1, 0), x, min(x + 1, nx - 1)):
                            count += values[k, j, i] == ceiling
                crowding[found] = count
                found += 1
