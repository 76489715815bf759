"""A scan's stored values in one canonical form, so that the way it was stored changes no result.

Everything here is read from the order and the differences of the values. An offset therefore cancels exactly.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array, Box
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.filters.scale import looks_logarithmic, spread_evenly
from octa_rt.io.padding import between_runs, end_runs, padding_value

_LINES = 768
"""The sampled A-lines, besides their mirror images. Every B-scan of a usual scan holds some."""
_LEAST_CLIPPED = 0.002
"""Clipping a smaller share of the voxels changes no measure, and is left as it is."""
_TAIL_SPAN = 1.5
"""The bright tail's slope is taken between the clipped share and this many times that share."""
_TAIL_SHORTENING = 0.55
"""Vessels have a brightest level, so the tail ends sooner than its slope at the clipping suggests."""
_NEIGHBOURHOOD = 27
_PADDING = _NEIGHBOURHOOD + 1
"""The mark of padding. A clipped voxel's is the number of clipped voxels in the 3×3×3 around it."""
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

    stored: Array
    """The scan as it was read. Indexing gives its canonical values, as a float32 copy."""
    floor: float
    marks_zero: bool
    """Whether a stored 0 stands for missing data."""
    marks: Array | None
    """(z, y, x) uint8. Where it is not 0, it picks the voxel's value among the `levels`."""
    levels: Array
    scale: str
    """"linear" or "log"."""
    ceiling: float
    """Values from here on were clipped when the scan was stored, and are estimates. Infinite if none were."""
    facts: dict[str, object]
    """What the summary says of the storage."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def __getitem__(self, key: Any) -> Array:
        stored = self.stored[key]
        values: Array = np.subtract(stored, np.float32(self.floor), dtype=np.float32, order="C")
        values.clip(0, np.inf, out=values)  # A quarter of the time of `np.maximum`.
        if self.marks_zero and self.floor < 0:
            values[stored == 0] = 0
        if self.marks is not None and (at := np.flatnonzero((marks := self.marks[key].ravel()) != 0)).size:
            values.ravel()[at] = self.levels[marks[at]]
        return values

    @property
    def values(self) -> Array:
        """All of them at once."""
        return self[:]

    def within(self, box: Box) -> "Canonical":
        return replace(self, stored=self.stored[box], marks=None if self.marks is None else self.marks[box])


def canonical(volume: Array, scale: str | None, job: Job) -> Canonical:
    """Take the offset and the padding from a (z, y, x) scan, restore its clipped voxels and tell its scale."""
    lines = _sample(volume)
    padding = padding_value(lines)
    measured = lines.ravel() if padding is None else lines[~end_runs(lines, padding)]
    measured, marks_zero = _without_markers(np.sort(measured))
    floor, top = float(measured[0]), float(measured[-1])
    marks = None
    if padding is not None and padding > floor:
        marks = _marked(between_runs(volume, padding), volume.shape, job)
    found = Canonical(volume, floor, marks_zero, marks, np.zeros(_PADDING + 1, np.float32), "", math.inf, {})
    found = replace(found, scale=scale or ("log" if looks_logarithmic(found) else "linear"))

    clipped = float(np.mean(measured == top))
    tail = top - float(measured[int(max(1 - _TAIL_SPAN * clipped, 0) * (len(measured) - 1))])
    # The highest level of a drawn scan is flat too, but so is its background.
    is_drawn = max(np.median(lines), measured[len(measured) // 10]) - floor <= _BLACK * (top - floor)
    if clipped >= _LEAST_CLIPPED and not is_drawn:
        found = replace(found, ceiling=float(np.float32(top) - np.float32(floor)))
        found = _restored(found, _TAIL_SHORTENING * tail / math.log(_TAIL_SPAN), job)
    facts: dict[str, object] = {
        "scale": found.scale,
        "scale_source": "given" if scale else "detected",
        "darkest_value": floor,
        "padding_value": padding,
        "clipped_at": top if found.ceiling < math.inf else None,
    }
    return replace(found, facts=facts)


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
    y, x = np.nonzero(chosen | chosen[::-1] | chosen[:, ::-1] | chosen[::-1, ::-1])
    return np.stack([plane[y, x] for plane in volume]).astype(np.float32)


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


def _marked(bounds: Array, shape: tuple[int, ...], job: Job) -> Array:
    """Marks for the padding outside the (2, y, x) `bounds`."""
    marks = job.memory.zeros(shape, np.uint8)
    job.map(
        lambda z: np.copyto(marks[z], _PADDING, where=(z < bounds[0]) | (z >= bounds[1])), range(shape[0])
    )
    return marks


def _restored(scan: Canonical, decay: float, job: Job) -> Canonical:
    """Continue the histogram past the ceiling with an exponential tail, which falls by 1/e over `decay`.

    A clipped voxel's place in the tail is told by how many of its neighbours are clipped too.
    """
    marks = job.memory.zeros(scan.shape, np.uint8) if scan.marks is None else scan.marks

    def count(z0: int, z1: int) -> Array:
        depths = np.arange(z0 - 1, z1 + 1).clip(0, len(marks) - 1)
        clipped = np.stack([replace(scan, marks=None)[z] == np.float32(scan.ceiling) for z in depths])
        if scan.marks is not None:
            clipped &= marks[depths] != _PADDING
        return _count_neighbours(clipped, marks[z0:z1])

    counts = np.sum(job.map_slabs(count, scan.shape), axis=0)
    brighter = 1 - (np.cumsum(counts) - counts / 2) / np.sum(counts)
    levels = np.append(scan.ceiling - decay * np.log(brighter.clip(1e-3)), 0).astype(np.float32)
    return replace(scan, marks=marks, levels=levels)


@kernel
def _count_neighbours(clipped: Array, marks: Array) -> Array:
    """Mark each clipped voxel of a (z, y, x) slab with the number of those in the 3×3×3 around it.

    The bool `clipped` has one more slice at either end, and the other faces repeat. Returns how common each number is.
    """
    nz, ny, nx = marks.shape
    counts = np.zeros(_NEIGHBOURHOOD + 1, np.int64)
    for z in range(nz):
        for y in range(ny):
            for x in range(nx):
                if not clipped[z + 1, y, x]:
                    continue
                count = 0
                for k in range(z, z + 3):
                    for j in (max(y - 1, 0), y, min(y + 1, ny - 1)):
                        for i in (max(x - 1, 0), x, min(x + 1, nx - 1)):
                            count += clipped[k, j, i]
                marks[z, y, x] = count
                counts[count] += 1
    return counts
