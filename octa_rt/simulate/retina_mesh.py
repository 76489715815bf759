"""Capillary plexuses seen from the front, as bent Voronoi meshes. Lengths are in pixels."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree

_STEP = 0.35


def smooth_field(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> Array:
    """Blurred noise with a mean of 0 and a standard deviation of 1, which wraps around."""
    from scipy import fft, ndimage

    field = fft.irfftn(ndimage.fourier_gaussian(fft.rfftn(rng.normal(size=shape)), sigma, shape[-1]), shape)
    return np.asarray((field - field.mean()) / max(field.std(), 1e-12), np.float32)


def capillary_mesh(shape: tuple[int, int], cell: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """A plexus whose loops are about `cell` across, as two (y, x) images.

    The first holds the centre lines, each segment with a brightness of its own around 1 per pixel of length.
    The second is each pixel's distance from the nearest centre line.
    """
    from scipy import ndimage

    starts, ends = _edges(max(shape), cell, rng)
    counts = np.ceil(np.linalg.norm(ends - starts, axis=1) / _STEP).astype(int)
    segment = np.repeat(np.arange(len(counts)), counts)
    along = (np.arange(len(segment)) - (np.cumsum(counts) - counts)[segment] + 0.5) / counts[segment]
    points = starts[segment] + along[:, None] * (ends - starts)[segment] + np.array(shape) / 2
    for sigma, reach in ((cell / 2, cell / 8), (25.0, rng.uniform(1, 6))):
        bends = [smooth_field(shape, sigma, rng) for _ in range(2)]
        points += reach * np.stack(
            [ndimage.map_coordinates(b, points.T, order=1, mode="grid-wrap") for b in bends], 1
        )
    lengths = np.minimum(np.linalg.norm(np.diff(points, axis=0, append=points[-1:]), axis=1), 3 * _STEP)
    lengths[np.cumsum(counts) - 1] = _STEP / 2
    weights = lengths * rng.lognormal(0, rng.uniform(0.1, 0.3), len(counts))[segment]

    inside = ((points > -1) & (points < shape)).all(axis=1)
    points, weights = points[inside], weights[inside]
    lines, corners = np.zeros(np.add(shape, 2)), np.floor(points).astype(int)
    for offset in np.ndindex(2, 2):
        shares = np.prod(1 - np.abs(corners + offset - points), axis=1)
        np.add.at(lines, tuple((corners + offset + 1).T), weights * shares)
    distance, _ = kd_tree(points).query(np.indices(shape).reshape(2, -1).T)
    return lines[1:-1, 1:-1].astype(np.float32), distance.reshape(shape).astype(np.float32)


def _edges(size: int, cell: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Both ends of the straight edges of a mesh around the origin, stretched in one direction and thinned."""
    from scipy import spatial

    stretch, angle = np.sqrt(rng.uniform(1, 2.5)), rng.uniform(0, np.pi)
    reach = size * 0.75 + 3 * cell
    grid = np.mgrid[-reach * stretch : reach * stretch : cell, -reach / stretch : reach / stretch : cell]
    seeds = grid.reshape(2, -1).T
    mesh = spatial.Voronoi(seeds + rng.normal(0, cell * rng.uniform(0.2, 0.4), seeds.shape))
    pairs = np.array(mesh.ridge_vertices)
    pairs = pairs[(pairs >= 0).all(axis=1) & (rng.random(len(pairs)) > rng.uniform(0.15, 0.35))]
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    ends = (mesh.vertices * (1 / stretch, stretch) @ turn)[pairs]
    ends = ends[(np.abs(ends) < size / 2 + 20).all(axis=(1, 2))]
    return ends[:, 0], ends[:, 1]
