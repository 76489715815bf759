"""The vessels' outline: the mask without the specks on its walls, and with hollow vessels filled.

Thinning keeps every hole and contact, so one wrong voxel can give a wide vessel a loop or a long branch.
"""

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.job import Job
from octa_rt.graph.hollows import hollow_voxels
from octa_rt.graph.lumen import Lumen
from octa_rt.skeleton.bits import BitMask
from octa_rt.skeleton.thinning import trim_corners
from octa_rt.skeleton.topology import find_specks, flip_specks

_SPECK_ROUNDS = 2  # The second takes what is left of a cluster of three or four.
_BYTES_PER_PIECE = 2**19
_TALL = 2.5  # A voxel this many times as high as it is wide is too slender to be a vessel's whole section.
_FACE_NEIGHBOURS = np.concatenate([np.eye(3, dtype=np.int64), -np.eye(3, dtype=np.int64)])
_AROUND_TIP = np.indices((5, 5, 5)).reshape(3, -1).T - 2
_TIP_VOXELS = 19  # Of those: a vessel three voxels wide and its tip. A wall has more.


class Outline:
    """Changes `vessels` in place. `lumen` is a view of them."""

    def __init__(self, vessels: BitMask, spacing_um: Spacing, job: Job) -> None:
        self.lumen = lumen = Lumen(vessels, spacing_um, job)
        self._vessels = vessels
        self._bumps: list[Array] = []
        self._pits: list[Array] = []
        is_tall = lumen.spacing.max() >= _TALL * np.median(lumen.spacing)
        tall_axis = int(lumen.spacing.argmax()) if is_tall else -1
        flipped, layout = vessels.copy(job), (vessels.plane, vessels.row, tall_axis)
        bits = flipped.bits
        for _ in range(_SPECK_ROUNDS):
            specks = job.map_range(lambda a, b: find_specks(bits, a, b, *layout), len(bits), _BYTES_PER_PIECE)
            voxels = vessels.voxels_at(flip_specks(bits, np.concatenate(specks), *layout))
            is_bump = vessels.holds(voxels)
            bumps, pits = voxels[is_bump], voxels[~is_bump]
            if not is_tall:
                tips = _tips_on_faces(bumps * lumen.spacing, lumen)
                flipped.set(bumps[tips])
                bumps = np.delete(bumps, tips, axis=0)
            self._bumps.append(bumps)
            self._pits.append(pits)
            vessels.set(bumps, False)
            vessels.set(pits)
        vessels.set(hollow_voxels(lumen))
        vessels.fill_cavities(job)

    def round_pits(self, skeleton: BitMask) -> None:
        """Lead a `skeleton` round the pits that were filled, so that it stays within the mask."""
        pits = np.concatenate(self._pits)
        if len(met := pits[skeleton.holds(pits)]):
            around = (met[:, None] + _FACE_NEIGHBOURS).reshape(-1, 3)
            skeleton.set(around[self._vessels.holds(around)])
            skeleton.set(pits, False)
            trim_corners(skeleton, self.lumen.job)

    def restore_bumps(self) -> None:
        """Once the graph's shape is settled, since they are a good part of a thin vessel's section."""
        self._vessels.set(np.concatenate(self._bumps))


def _tips_on_faces(points: Array, lumen: Lumen) -> Array:
    """The rows of those of the (n, 3) `points` that are the tip of a thin vessel where it leaves the volume."""
    rows = np.flatnonzero(lumen.on_face(points))
    around = (points[rows, None] + _AROUND_TIP * lumen.spacing).reshape(-1, 3)
    return np.asarray(rows[lumen.contains(around).reshape(-1, len(_AROUND_TIP)).sum(axis=1) <= _TIP_VOXELS])
