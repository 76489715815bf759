"""Thinning of a mask to curves one voxel wide."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.skeleton.bits import BitGrid, draw_voxels, set_addresses
from octa_rt.skeleton.topology import choose, classify, new_memo, peel

_BYTES_PER_PIECE = 2**16

# Faces first, then edges and corners, each beside its opposite.
_DIRECTIONS = sorted(
    (d for d in product((-1, 0, 1), repeat=3) if any(d)),
    key=lambda d: (np.abs(d).sum(), max(d, tuple(-k for k in d))),
)


def skeletonize(mask: ArrayLike) -> Array:
    """Thin the non-zero voxels of a (z, y, x) array to a bool array of centrelines.

    Every 26-connected component, loop and cavity is kept, so a closed cavity keeps a shell round it.
    `extract_graph` fills cavities first, allows for the spacing and prunes spurs.
    """
    array = np.asarray(mask)
    if array.ndim != 3 or array.dtype.kind not in "biuf":
        raise InputError(
            f"Expected a 3D mask of numbers but got {array.dtype} of shape {array.shape}. Pass a (z, y, x) array."
        )
    if array.dtype.kind == "f":
        array = np.abs(array) > 0  # NaN is no vessel.
    return draw_voxels(thin(array, (1.0, 1.0, 1.0), Job(1)), array.shape)


def thin(mask: Array, spacing_um: Spacing, job: Job, anchors: Array | None = None) -> Array:
    """The (n, 3) voxels of the skeleton, in C order. The (m, 3) voxels `anchors` are not peeled off.

    Directional thinning with a sequential check, after Lee, Kashyap and Chu (1994). Layers come off each
    axis at the same speed in µm, so that the curves are central whatever the voxel's shape.
    """
    grid = BitGrid(mask.shape)
    bits = grid.pack(mask, job)
    loose = bits.copy() if anchors is None else bits & ~grid.pack_voxels(anchors)
    _peel_layers(grid, bits, loose, spacing_um, job, keep_curves=True)
    return _trimmed(grid, bits, job)


def face_anchors(mask: Array, spacing_um: Spacing, job: Job) -> Array:
    """One voxel in the middle of each patch in which the mask meets a face of the volume, as (m, 3)."""
    anchors = [np.empty((0, 3), np.int64)]
    for axis, length in enumerate(mask.shape):
        for index in (0, length - 1) if length > 1 else ():
            face = mask[(slice(None),) * axis + (slice(index, index + 1),)]
            grid = BitGrid(face.shape)
            bits = grid.pack(face, job)
            _peel_layers(grid, bits, bits.copy(), spacing_um, job, keep_curves=False)
            voxels = grid.voxels(bits)
            simple, end = classify(bits, grid.addresses(voxels), grid.plane, grid.row)
            voxels[:, axis] = index
            anchors.append(voxels[end & ~simple])
    return np.concatenate(anchors)


def _peel_layers(
    grid: BitGrid, bits: Array, loose: Array, spacing_um: Spacing, job: Job, *, keep_curves: bool
) -> None:
    active, memo, original = np.flatnonzero(loose != 0), new_memo(), bits.copy()
    staying = bits.copy()
    at_first = len(active)
    peeled_um = np.array(spacing_um) / 2
    idle: set[int] = set()
    while len(idle) < 3 and len(active):
        axis = min({0, 1, 2} - idle, key=lambda k: (peeled_um[k], k))
        peeled_um = np.maximum(peeled_um, peeled_um[axis])
        peeled_um[axis] += spacing_um[axis]
        idle.add(axis)
        if len(active) > _BYTES_PER_PIECE:
            job.report(1 - len(active) / at_first)
        for sign in (-1, 1):
            step = sign * (grid.plane, grid.row, 1)[axis]
            cleared, active = _peel(
                grid, bits, staying, loose, active, step, original, keep_curves, memo, job
            )
            if cleared:
                idle.clear()


def _peel(
    grid: BitGrid,
    bits: Array,
    staying: Array,
    loose: Array,
    active: Array,
    step: int,
    ends_from: Array,
    keep_curves: bool,
    memo: Array,
    job: Job,
) -> tuple[int, Array]:
    """One layer off one side (see `choose`): how many voxels went, and what is left of `active`."""
    side = (step, grid.plane, grid.row)
    job.map_range(
        lambda a, b: choose(bits, staying, loose, active[a:b], *side, ends_from, keep_curves, memo),
        len(active),
        _BYTES_PER_PIECE,
    )
    cleared, remaining = peel(bits, staying, loose, active, *side, memo)
    return cleared, active[:remaining]


def trim_corners(voxels: Array, shape: tuple[int, ...], job: Job) -> Array:
    """Clear what is still simple and no end: corners of staircases, and ribbons that lie diagonally.

    The (n, 3) `voxels` may be in any order and repeat. Those that are left come back in C order.
    """
    grid = BitGrid(shape)
    return _trimmed(grid, grid.pack_voxels(voxels), job)


def _trimmed(grid: BitGrid, bits: Array, job: Job) -> Array:
    addresses, staying, memo = set_addresses(bits), bits.copy(), new_memo()
    while True:
        simple, end = classify(bits, addresses, grid.plane, grid.row)
        spare = addresses[simple & ~end]
        if not len(spare):
            return grid.voxels_at(addresses)
        loose, active = grid.pack_addresses(spare), np.unique(spare >> 3)
        for dz, dy, dx in _DIRECTIONS:
            step = dz * grid.plane + dy * grid.row + dx
            active = _peel(grid, bits, staying, loose, active, step, bits, True, memo, job)[1]
        addresses = addresses[bits[addresses >> 3] >> (addresses & 7) & 1 > 0]
