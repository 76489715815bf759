"""The 3×3×3 median, as a network of minima and maxima over whole rows."""

from collections.abc import Iterator

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import inline, vector_kernel
from octa_rt.core.job import Job

Pair = tuple[int, int]


def _merge(a: list[int], b: list[int], pairs: list[Pair]) -> list[int]:
    """Batcher's odd-even merge of two sorted lists of rows: adds its exchanges and returns the rows in order."""
    if not a or not b:
        return a + b
    if len(a) == len(b) == 1:
        pairs.append((a[0], b[0]))
        return a + b
    even, odd = _merge(a[::2], b[::2], pairs), _merge(a[1::2], b[1::2], pairs)
    pairs.extend(zip(odd, even[1:], strict=False))
    return list(_interleave(even, odd))


def _interleave(even: list[int], odd: list[int]) -> Iterator[int]:
    for i in range(len(even)):
        yield even[i]
        yield from odd[i : i + 1]


def _sort(rows: list[int], pairs: list[Pair]) -> list[int]:
    half = len(rows) // 2
    return _merge(_sort(rows[:half], pairs), _sort(rows[half:], pairs), pairs) if half else rows


def _sorting_networks() -> tuple[Array, Array, Array, Array]:
    """The (n, 2) exchanges that sort 9 rows and the rows' order after them, then the same for merging two nines."""
    sorting: list[Pair] = []
    merging: list[Pair] = []
    nine = _sort(list(range(9)), sorting)
    eighteen = _merge(nine, [row + 9 for row in nine], merging)
    return np.array(sorting), np.array(nine), np.array(merging), np.array(eighteen)


def median3(volume: Array, job: Job) -> Array:
    """The 3×3×3 median of a (z, y, x) volume without NaN, as float32. The faces repeat outwards."""
    nz, ny, nx = volume.shape
    source = read_only(volume)
    out = np.empty(volume.shape, np.float32)
    networks = _sorting_networks()
    step = max(1, 2**22 // (nz * nx))
    job.map_range(lambda y0, y1: _median_rows(source, *networks, y0, y1, out), ny, step, report=True)
    return out


@inline
def _exchange(rows: Array, pairs: Array) -> None:
    """For each of the (n, 2) `pairs` of the (row, x) `rows`, the first takes the minima and the other the maxima."""
    for k in range(len(pairs)):
        low, high = rows[pairs[k, 0]], rows[pairs[k, 1]]
        for x in range(rows.shape[1]):
            a, b = low[x], high[x]
            low[x] = min(a, b)
            high[x] = max(a, b)


@inline
def _copy(source: Array, target: Array, length: int) -> None:
    """The first `length` values of a row, as a plain loop that vectorises."""
    for x in range(length):
        target[x] = source[x]


@vector_kernel
def _median_rows(
    volume: Array, sorting: Array, nine: Array, merging: Array, eighteen: Array, y0: int, y1: int, out: Array
) -> None:
    """Fill rows `y0:y1` of `out` with the median of `volume`, both (z, y, x). The rest is from `_sorting_networks`.

    Each slice's 3×3 neighbourhoods are sorted once. Two slices merged serve the slice above and below.
    """
    nz, ny, nx = volume.shape
    width = (nx + 63) // 64 * 64  # Whole vectors only: a scalar tail would cost as much as the rest.
    planes = np.zeros((4, 9, width), volume.dtype)
    merged = np.zeros((18, width), volume.dtype)
    best = np.zeros(width, volume.dtype)
    for y in range(y0, y1):
        for z in range(-1, nz + 2):
            plane = planes[z & 3]
            for k in range(3):
                row = volume[min(max(z, 0), nz - 1), min(max(y + k - 1, 0), ny - 1)]
                _copy(row, plane[3 * k, 1:], nx - 1)
                _copy(row, plane[3 * k + 1], nx)
                _copy(row[1:], plane[3 * k + 2], nx - 1)
                plane[3 * k, 0], plane[3 * k + 2, nx - 1] = row[0], row[nx - 1]
            _exchange(plane, sorting)
            if z < 2 or z & 1:
                continue
            for k in range(18):
                _copy(planes[(z - 2 + k // 9) & 3, k % 9], merged[k], width)
            _exchange(merged, merging)
            for side in range(min(2, nz - z + 2)):
                # The 14th of 27 is the least, over k, of the larger of the kth of 9 and the (14 - k)th of 18.
                _copy(merged[eighteen[13]], best, width)
                for k in range(9):
                    a, b = planes[(z - 3 + 3 * side) & 3, nine[k]], merged[eighteen[12 - k]]
                    for x in range(width):
                        best[x] = min(best[x], max(a[x], b[x]))
                _copy(best, out[z - 2 + side, y], nx)
