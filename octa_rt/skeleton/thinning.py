"""Thinning of a mask to curves one voxel wide."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.skeleton.bits import BitMask, draw_voxels
from octa_rt.skeleton.topology import choose, classify, exposed, foresee, peel

_WORDS_PER_PIECE = 2**14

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


def thin(mask: Array | BitMask, spacing_um: Spacing, job: Job, anchors: Array | None = None) -> Array:
    """The (n, 3) voxels of the skeleton, in C order. The (m, 3) voxels `anchors` are not peeled off.

    Directional thinning with a sequential check, after Lee, Kashyap and Chu (1994). Layers come off each
    axis at the same speed in µm, so that the curves are central whatever the voxel's shape.
    """
    mask = BitMask.of(mask, job)
    loose = mask.copy(job)
    if anchors is not None:
        loose.set(anchors, False)
    skeleton = _peeled(mask, loose, spacing_um, job, keep_curves=True)
    del loose
    trim_corners(skeleton, job)
    return skeleton.voxels(job)


def face_anchors(mask: BitMask, spacing_um: Spacing, job: Job) -> Array:
    """One voxel in the middle of each patch in which the mask meets a face of the volume, as (m, 3)."""

    def of_face(place: tuple[int, int]) -> Array:
        (axis, index), alone = place, Job(1)
        box = tuple(slice(index, index + 1) if k == axis else slice(None) for k in range(3))
        face = BitMask.of(mask[box], alone)
        face = _peeled(face, face.copy(alone), spacing_um, alone, keep_curves=False)
        addresses = np.concatenate(face.address_pieces(alone))
        simple, end = classify(face.bits, addresses, face.plane, face.row)
        voxels = face.voxels_at(addresses[end & ~simple])
        voxels[:, axis] = index
        return voxels

    faces = [(axis, index) for axis, size in enumerate(mask.shape) if size > 1 for index in (0, size - 1)]
    return np.concatenate([np.empty((0, 3), np.int64), *job.map(of_face, faces)])


def _peeled(mask: BitMask, loose: BitMask, spacing_um: Spacing, job: Job, *, keep_curves: bool) -> BitMask:
    """What is left of `mask` when none of its `loose` voxels can go."""
    left, staying, active = mask.copy(job), mask.copy(job), np.flatnonzero(loose.words != 0)
    at_first = len(active)
    peeled_um = np.array(spacing_um) / 2
    idle: set[int] = set()
    while len(idle) < 3 and len(active):
        axis = min({0, 1, 2} - idle, key=lambda k: (peeled_um[k], k))
        peeled_um = np.maximum(peeled_um, peeled_um[axis])
        peeled_um[axis] += spacing_um[axis]
        idle.add(axis)
        if len(active) > _WORDS_PER_PIECE:
            job.report(1 - len(active) / at_first)
        for sign in (-1, 1):
            step = sign * (mask.plane, mask.row, 1)[axis]
            cleared, active = _peel(left, staying, loose, active, step, mask, keep_curves, job)
            if cleared:
                idle.clear()
    return left


def _peel(
    mask: BitMask,
    staying: BitMask,
    loose: BitMask,
    active: Array,
    step: int,
    ends_from: BitMask,
    keep_curves: bool,
    job: Job,
) -> tuple[int, Array]:
    """One layer off one side (see `choose`): how many voxels went, and what is left of the `active` words."""
    if not len(active):
        return 0, active
    steps = mask.plane, mask.row

    def piece(start: int, stop: int) -> tuple[Array, Array, Array]:
        addresses, left = exposed(mask.words.ravel(), loose.words.ravel(), active[start:stop], step)
        volumes = mask.bits, staying.bits, loose.bits
        return *choose(*volumes, addresses, *steps, ends_from.bits, keep_curves), left

    chosen, cubes, left = zip(*job.map_range(piece, len(active), _WORDS_PER_PIECE), strict=True)
    doubts = job.map(lambda k: foresee(staying.bits, chosen[k], cubes[k], *steps), range(len(chosen)))
    cleared = sum(
        peel(mask.bits, staying.bits, *each, step, *steps) for each in zip(chosen, doubts, strict=True)
    )
    return cleared, np.concatenate(left)


def trim_corners(mask: BitMask, job: Job) -> None:
    """Clear what is still simple and no end: corners of staircases, and ribbons that lie diagonally."""

    def spare_among(addresses: Array) -> Array:
        simple, end = classify(mask.bits, addresses, mask.plane, mask.row)
        return np.asarray(addresses[simple & ~end & mask.holds_at(addresses)])

    pieces, staying, loose = mask.address_pieces(job), mask.copy(job), mask.copy(job)
    while len(spare := np.concatenate(job.map(spare_among, pieces))):
        active = np.unique(spare >> 6)
        loose.words.ravel()[active] = 0  # No other word is read.
        loose.set(mask.voxels_at(spare))
        for dz, dy, dx in _DIRECTIONS:
            step = dz * mask.plane + dy * mask.row + dx
            active = _peel(mask, staying, loose, active, step, mask, True, job)[1]
