"""What the networks are shown outside the region: the tissue, mirrored at the region's edge.

They take bright tissue beside darkness for a vessel, and judge the noise from their surroundings, so neither the
scan as it is nor a constant will do. A mirror is also what they see beyond a volume's faces.
"""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job


def mirror_outside(volume: Array, bounds: Array | None, job: Job) -> None:
    """Overwrite a (z, y, x) volume outside its region's `bounds`, if it has any."""
    if bounds is None or (not bounds[0].any() and (bounds[1] == len(volume)).all()):
        return
    job.map_range(lambda y0, y1: _mirror_depths(volume, bounds, y0, y1), volume.shape[1], 32)
    outside = np.flatnonzero(bounds[1] <= bounds[0])
    sources = mirrored_lines(bounds[1] > bounds[0]).ravel()[outside]

    def copy(z0: int, z1: int) -> None:
        for plane in volume[z0:z1].reshape(z1 - z0, -1):
            plane[outside] = plane[sources]

    job.map_slabs(copy, volume.shape)


def mirrored_lines(inside: Array) -> Array:
    """For each A-line, the flat index of its mirror image in the nearest edge of the (y, x) mask, along y or x."""
    sources = np.arange(inside.size).reshape(inside.shape)
    for _ in range(2):  # A corner may be in line with nothing but what the first round filled.
        nearest, found = np.full(inside.shape, np.inf), sources.copy()
        for turns in range(4):
            known, before, distance, after = (np.rot90(a, turns) for a in (inside, sources, nearest, found))
            places = np.arange(known.shape[1])
            edge = np.maximum.accumulate(np.where(known, places, -1), axis=1)
            start = (
                np.take_along_axis(np.maximum.accumulate(np.where(known, -1, places), axis=1), edge, 1) + 1
            )
            closer = (edge >= 0) & (places - edge < distance)
            width = np.maximum(edge + 1 - start, 1)
            image = start + np.abs((places - start + width + 0.5) % (2 * width) - width).astype(int)
            distance[closer] = (places - edge)[closer]
            after[closer] = np.take_along_axis(before, image.clip(0, len(places) - 1), 1)[closer]
        sources, inside = found, np.isfinite(nearest)
    return sources


@kernel
def _mirror_depths(volume: Array, bounds: Array, y0: int, y1: int) -> None:
    """Fill the rows `y0:y1` of a (z, y, x) volume above and below their (2, y, x) bounds, mirror upon mirror."""
    depth, _, nx = volume.shape
    for y in range(y0, y1):
        first, last = bounds[0, y], bounds[1, y]
        for z in range(last.min(), depth):
            for x in range(nx):
                if z >= last[x] > first[x]:
                    image = 2 * last[x] - 1 - z
                    volume[z, y, x] = volume[
                        image if image >= first[x] else z - 2 * (last[x] - first[x]), y, x
                    ]
        for z in range(first.max() - 1, -1, -1):
            for x in range(nx):
                if z < first[x] < last[x]:
                    image = 2 * first[x] - 1 - z
                    volume[z, y, x] = volume[image if image < last[x] else z + 2 * (last[x] - first[x]), y, x]
