"""The angiogram from repeated B-scans: what still differs between them once the sample's own motion is removed."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from octa_rt.core.arrays import Array, Box
from octa_rt.core.jit import inline, kernel, vector_kernel
from octa_rt.core.job import Job
from octa_rt.io.layout import spread_rows
from octa_rt.io.padding import unpadded_box

_MOST_SHIFT = (4, 16)
"""Voxels along x and z by which a sample may move between two repeats, which are milliseconds apart."""
_SAMPLED_VOXELS = 8192
"""Enough of a B-scan to tell its shift from chance."""
_CLEARLY_BETTER = 0.9
"""A shift is believed if it leaves at most this share of the difference. Speckle alone gains a few per cent."""
_STILL_VOXELS = 0.1
"""After a greater shift, the first and last rows show tissue that the other repeat has not seen."""
_JITTER_B_SCANS = 15
"""A move along z that lasts for more than half of so many B-scans may be the shape of the tissue, and stays."""
_NEAR, _FAR = 0.8, -0.2
"""The weights of a derivative along z, for one and two voxels away. They suit speckle, which is finely grained."""
_STRETCH = 64
"""Voxels along x that hold many grains of speckle, at much the same brightness."""
_LOG_LEAN = -0.14
"""Speckle's lean to the bright side is 0.19 in amplitudes, and -0.28 in their logarithm. Added noise has none."""
_LOG_SPREAD = 2.03
"""From the 5th to the 95th percentile of the natural logarithm of speckle's amplitude, by Rayleigh's distribution."""


@dataclass(frozen=True)
class Angiogram:
    flow: Array
    """(z, y, x) float32: the mean change from one repeat to the next. Of amplitudes it is the decorrelation."""

    structure: Array
    """(z, y, x) float32: the mean amplitude."""

    shifted_b_scans: int
    """How many had moved by a voxel or more."""

    scale: str
    """Of the repeats: "linear" or "log"."""


def angiogram(repeats: Array, job: Job, scale: str | None = None) -> Angiogram:
    """Of (z, y, x, r) complex fields, amplitudes or their logarithms, in any memory order.

    Without a `scale`, the speckle tells whether they are logarithms.
    """
    wholes, content = [np.zeros(repeats.shape[:3], np.float32) for _ in range(2)], _content(repeats)
    repeats, flow, structure = (volume[content] for volume in (repeats, *wholes))
    dtype = np.complex64 if np.iscomplexobj(repeats) else np.float32
    shifted = np.zeros(repeats.shape[1], np.bool_)
    logarithm = None if dtype == np.complex64 or scale == "linear" else _logarithm(repeats, scale == "log")
    is_by_a_lines = abs(repeats.strides[0]) <= abs(repeats.strides[2])  # As scanners store them.

    def compute(start: int, stop: int) -> None:
        for y in range(start, stop):
            if is_by_a_lines:
                frames = np.require(repeats[:, y].T, dtype, ["C", "A", "W", "E"])
            else:
                frames = _transposed(
                    np.require(repeats[:, y].transpose(2, 0, 1), dtype, ["C", "A", "W", "E"])
                )
            pictures, shifted[y] = _b_scan(_undone(frames, *logarithm) if logarithm else frames)
            flow[:, y], structure[:, y] = _transposed(pictures)

    job.map_range(compute, len(shifted), 8, report=True)
    for y in np.flatnonzero(jitter := _jitter(structure, job)):
        for volume in flow, structure:
            volume[:, y] = volume[(np.arange(len(volume)) + jitter[y]).clip(0, len(volume) - 1), y]
    if dtype == np.float32:
        _to_decorrelation(flow, structure)
    count = int(np.count_nonzero(shifted | (jitter != 0)))
    return Angiogram(wholes[0], wholes[1], count, "log" if logarithm else "linear")


def _content(repeats: Array) -> Box:
    """The box within any planes of padding. Their edge stays still while the tissue moves, and would pass for flow."""
    first = repeats[..., 0].real
    is_finite = np.isfinite(first[np.ix_(*[(0, -1)] * 3)]).all()  # Each outer plane holds a corner.
    return unpadded_box(first if is_finite else np.nan_to_num(first, posinf=0, neginf=0))


def _logarithm(repeats: Array, is_known: bool) -> tuple[float, float] | None:
    """If the values are logarithms, the tissue's usual one, and the gain that makes natural logarithms of them.

    Both come from the brightest quarter of the scan, which neither noise nor a black level has touched.
    """
    rows, width = spread_rows(repeats[..., 0]), repeats.shape[2]
    length = min(_STRETCH, width)
    stretches = rows[..., : width - width % length].reshape(-1, length).astype(float)
    stretches = stretches[np.isfinite(stretches).all(1) & (stretches[:, 0] != stretches[:, -1])]
    if not len(stretches):
        return None
    levels = stretches.mean(1)
    bright = stretches[levels >= np.quantile(levels, 0.75)]
    low, middle, high = np.quantile(bright - bright.mean(1, keepdims=True), (0.05, 0.5, 0.95)).tolist()
    if high > low and (is_known or high + low - 2 * middle < _LOG_LEAN * (high - low)):
        return float(np.median(bright)), _LOG_SPREAD / (high - low)
    return None


def _undone(frames: Array, usual: float, gain: float) -> Array:
    """The amplitudes of logarithmic (r, x, z) `frames`. What is 0 in all repeats is padding, and stays so."""
    with np.errstate(over="ignore", invalid="ignore"):  # What is not finite counts as missing.
        return np.asarray(np.exp(gain * (frames - usual)) * frames.any(0))


def _to_decorrelation(change: Array, structure: Array) -> None:
    """Divide the change by the amplitude. The tissue's usual one is added to that, or noise would look like blood."""
    sample = np.abs(spread_rows(structure), dtype=float)
    usual = (
        float(np.square(sample).sum() / sample.sum()) if sample.any() else 1.0
    )  # Dark voxels hardly count.
    for plane, amplitudes in zip(change, structure, strict=True):
        plane /= amplitudes + usual


def _b_scan(frames: Array) -> tuple[Array, bool]:
    """The flow and the structure of (r, x, z) `frames` where the first lies, and whether any had to be shifted."""
    amplitudes, is_finite = _amplitudes(frames)
    if not is_finite:
        frames = np.where(np.isfinite(amplitudes).all(0), frames, 0)
        amplitudes = _amplitudes(frames)[0]
    steps = [_shift(_misfits(a, b, *_MOST_SHIFT)) for a, b in pairwise(amplitudes)]
    shape = np.array(frames.shape[1:])
    offsets = np.cumsum([(0, 0), *steps], axis=0).clip(-(shape // 4), shape // 4)
    start, stop = -offsets.min(0), shape - offsets.max(0)  # The part that all repeats have seen.
    boxes = [tuple(map(slice, start + offset, stop + offset)) for offset in offsets]
    parts = [np.ascontiguousarray(frame[box]) for frame, box in zip(frames, boxes, strict=True)]
    change, mean = pictures = np.zeros((2, *(stop - start)), np.float32)
    fractions = [_add_change(a, b, change) for a, b in pairwise(parts)]
    if max(map(abs, fractions)) > _STILL_VOXELS and change.shape[1] > 2:
        change[:, [0, -1]] = change[:, [1, -2]]
    for each, box in zip(amplitudes, boxes, strict=True):
        mean += each[box]
    change /= len(steps)
    mean /= len(frames)
    if is_shifted := bool(offsets.any()):
        pictures = np.pad(pictures, [(0, 0), *zip(start, shape - stop, strict=True)], "reflect")
    return pictures, is_shifted


def _jitter(structure: Array, job: Job) -> Array:
    """By how many voxels each B-scan lies deeper than those around it."""

    def step(y: int) -> float:
        before, after = (np.ascontiguousarray(structure[:, each]) for each in (y - 1, y))
        misfits = _misfits(before, after, _MOST_SHIFT[1], 0)
        whole = _shift(misfits)[0]
        above, least, below = np.pad(misfits[:, 0], 1, "edge")[len(misfits) // 2 + whole :][:3]
        # Whole voxels would add up to a false wave. Where the B-scans share their speckle, the misfit is a V.
        is_sharp = least < _CLEARLY_BETTER * max(above, below)
        return whole + (
            float(np.clip((above - below) / (max(above, below) - least), -1, 1)) / 2 if is_sharp else 0
        )

    depths = np.cumsum([0, *job.map(step, range(1, structure.shape[1]))])
    padded = np.pad(depths, _JITTER_B_SCANS // 2, "reflect", reflect_type="odd")
    around = np.lib.stride_tricks.sliding_window_view(padded, _JITTER_B_SCANS)
    return np.asarray(np.rint(depths - np.median(around, axis=1)), int)


def _shift(misfits: Array) -> tuple[int, ...]:
    """The rows and columns by which the least of `misfits` lies from their middle, if it is clearly less."""
    least, middle = divmod(int(misfits.argmin()), misfits.shape[1]), tuple(n // 2 for n in misfits.shape)
    return tuple(np.subtract(least, middle)) if misfits[least] < _CLEARLY_BETTER * misfits[middle] else (0, 0)


@vector_kernel
def _misfits(first: Array, second: Array, rows: int, columns: int) -> Array:
    """How much two pictures differ, for each shift of `second` from minus to plus so many `rows` and `columns`."""
    height, width = first.shape
    rows, columns = min(rows, height // 4), min(columns, width // 4)
    misfits = np.zeros((2 * rows + 1, 2 * columns + 1), np.float32)
    for at in range(rows, height - rows, max(1, (height - 2 * rows) * width // _SAMPLED_VOXELS)):
        row = first[at, columns : width - columns]
        for down in range(2 * rows + 1):
            for right in range(2 * columns + 1):
                other, misfit = second[at + down - rows, right:], np.float32(0)
                for i in range(len(row)):
                    misfit += abs(row[i] - other[i])
                misfits[down, right] += misfit
    return misfits


@kernel
def _transposed(pictures: Array) -> Array:
    """Each of a stack of pictures, in strips that fit the cache."""
    count, height, width = pictures.shape
    out = np.empty((count, width, height), pictures.dtype)
    for number in range(count):
        for top in range(0, height, 16):
            strip = pictures[number, top : top + 16]
            for column in range(width):
                row = out[number, column, top:]
                for i in range(len(strip)):
                    row[i] = strip[i, column]
    return out


@kernel
def _amplitudes(frames: Array) -> tuple[Array, bool]:
    """The float32 sizes of the values in `frames`, and whether all are finite."""
    values, amplitudes, finite = frames.ravel(), np.empty(frames.size, np.float32), 0
    for i in range(len(values)):
        amplitudes[i] = size = np.sqrt(_power(values[i]))
        finite += size < np.inf
    return amplitudes.reshape(frames.shape), finite == frames.size


@inline
def _power(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@vector_kernel
def _add_change(first: Array, second: Array, change: Array) -> float:
    """Add to `change` how the (x, z) repeats differ, apart from bulk motion. Returns the shift in voxels.

    That motion turns each A-line's phase, and shifts the B-scan along z by part of a voxel. Both are fitted, as is a
    change of brightness. The second fit discounts the voxels that differ after the first, since those are blood.
    """
    (width, depth), zero, tiny = first.shape, np.float32(0), np.float32(1e-30)
    carrier = nothing = (
        first[0, 0] * zero
    )  # The phase's own step from one depth to the next, set by the scanner's FFT.
    for x in range(0, width, 8):
        carrier += (first[x, 1:] * np.conj(first[x, :-1])).sum()
    carrier *= np.float32(1) / (abs(carrier) + tiny)
    near, far = np.float32(_NEAR) * carrier, np.float32(_FAR) * carrier * carrier

    slopes, turns, sums = np.empty_like(first), np.empty(width, first.dtype), np.empty(depth + 4, first.dtype)
    along = steepness = power_a = power_b = zero
    for x in range(width):
        a, b, slope, turn, better, power = first[x], second[x], slopes[x], nothing, nothing, zero
        for z in range(depth):
            turn += a[z] * np.conj(b[z])
            power += _power(a[z]) + _power(b[z])
        usual = max(power - np.float32(2) * abs(turn), np.float32(1e-6) * power) / np.float32(depth) + tiny
        turn *= np.float32(1) / (abs(turn) + tiny)
        for z in range(depth):
            sums[z + 2] = a[z] + b[z] * turn
        sums[:2], sums[-2:] = sums[2], sums[-3]
        for z in range(depth):
            slope[z] = (
                np.conj(near) * sums[z + 3] - near * sums[z + 1] + np.conj(far) * sums[z + 4] - far * sums[z]
            )
        for z in range(depth):
            difference = b[z] * turn - a[z]
            weight = np.float32(1) / (_power(difference) + usual)
            better += weight * a[z] * np.conj(b[z])
            along += weight * (np.conj(slope[z]) * difference).real
            steepness += weight * _power(slope[z])
            power_a += weight * _power(a[z])
            power_b += weight * _power(b[z])
        turns[x] = better * (np.float32(1) / (abs(better) + tiny))
    gain, shift = np.sqrt((power_a + tiny) / (power_b + tiny)), along / (steepness + tiny)
    for x in range(width):
        a, b, slope, out, turn = first[x], second[x], slopes[x], change[x], gain * turns[x]
        for z in range(depth):
            out[z] += np.sqrt(_power(b[z] * turn - a[z] - shift * slope[z]))
    return float(2 * shift)
