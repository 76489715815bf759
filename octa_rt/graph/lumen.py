"""The shape of a mask round given points, found by casting rays through its voxels."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines, unit
from octa_rt.graph.rays import find_sections, reaches
from octa_rt.skeleton.bits import BitMask

_LONGEST_RAY_RADII = 6.0  # Of a section. A ray that gets further runs along another vessel.
_FIRST_RAY_VOXELS = 5.0  # Past the wall of most vessels.
_RING_ANGLES = np.arange(16) * np.pi / 8
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_CHORD_OFFSETS = (-0.375, -0.125, 0.125, 0.375)  # In pixels along the vessel, to even out its staircase.
_POINTS_PER_PIECE, _RAYS_PER_PIECE = 512, 8192
_SPHERE_DIRECTIONS = unit(
    np.array([d for d in product((-1.0, 0.0, 1.0), repeat=3) if np.count_nonzero(d) in (1, 3)])
)


def section_axes(tangents: Array) -> tuple[Array, Array]:
    """Two (n, 3) unit vectors across each tangent. The first is level, so that tails lie along the second."""
    first, second = _section_axes(np.ascontiguousarray(tangents, float))
    return first, second


@kernel
def _section_axes(tangents: Array) -> Array:
    """`section_axes` as (2, n, 3)."""
    axes = np.empty((2, len(tangents), 3))
    for n in range(len(tangents)):
        z, y, x = tangents[n, 0], tangents[n, 1], tangents[n, 2]
        level = math.sqrt(y * y + x * x)
        a, b = (x / level, -y / level) if level >= 1e-6 else (1.0, 0.0)
        axes[0, n, 0], axes[0, n, 1], axes[0, n, 2] = 0.0, a, b
        axes[1, n, 0], axes[1, n, 1], axes[1, n, 2] = y * b - x * a, -z * b, z * a
    return axes


@dataclass(frozen=True)
class Sections:
    """The mask's perpendicular section at each point of some lines, in µm."""

    radius: Array
    """Of the circle of the same area."""

    width: Array
    """The longest chord through the point."""

    centre: Array
    """(n, 3) the centroid."""

    cut: Array
    """Whether it meets a face of the volume."""


class Lumen:
    """A mask with its spacing.

    A mask of one slice is a picture of round vessels, so everything is measured within its plane.
    """

    def __init__(self, mask: Array | BitMask, spacing_um: Spacing, job: Job) -> None:
        self.mask = BitMask.of(mask, job)
        self.spacing = np.array(spacing_um, float)
        self.flat_axis = mask.shape.index(1) if 1 in mask.shape else None
        """The axis across a mask of one slice. Its thickness says nothing, and is replaced by the pixels' size."""
        if self.flat_axis is not None:
            self.spacing[self.flat_axis] = math.sqrt(np.delete(self.spacing, self.flat_axis).prod())
        self.pitch = float(np.cbrt(self.spacing.prod()))
        """The edge of a cube as large as a voxel."""
        self.single_voxel_radius = 0.66 * float(self.spacing.min())
        """A line of single cubic voxels has no wider sections, even along a diagonal."""
        self.corner = (np.array(mask.shape) - 1) * self.spacing
        """The centre of the last voxel."""
        self.job = job
        self.for_kernels = (self.mask.padded, mask.shape, self.spacing)

    def section_area(self, radius: Array) -> Array:
        """The area in µm² of the voxels across a vessel of this `radius`."""
        return np.asarray(np.pi * radius**2 if self.flat_axis is None else 2 * radius * self.pitch)

    def contains(self, points: Array) -> Array:
        voxels = np.rint(points / self.spacing).astype(np.int64)
        return self.mask.holds(np.clip(voxels, -1, self.mask.shape))

    def faces_at(self, points: Array) -> Array:
        """(n, 3) along which axes each point is in the outermost voxels. An axis of one voxel has no faces."""
        return np.asarray(
            (np.minimum(points, self.corner - points) < 0.49 * self.spacing) & (self.corner > 0)
        )

    def on_face(self, points: Array) -> Array:
        return np.asarray(self.faces_at(points).any(axis=1))

    def reach(self, points: Array, directions: Array, limits: Array) -> tuple[Array, Array]:
        """How far each ray stays in the vessel, and the axis through whose face it leaves the volume, or -1."""
        reach, face = self.fans(points, directions[:, None], limits)
        return reach[:, 0], face[:, 0]

    def fans(
        self, points: Array, directions: Array, limits: Array, *, in_vessel: bool = True
    ) -> tuple[Array, Array]:
        """`reach` as (n, m), for m rays from each point. `directions` are (n, m, 3), or (1, m, 3) for all alike.

        Unless `in_vessel`, the rays start outside the vessels and stop at the first.
        """
        points, directions, limits = (
            np.require(array, float, ["C", "W"]) for array in (points, directions, limits)
        )

        def piece(start: int, stop: int) -> tuple[Array, Array]:
            rays = directions[start:stop] if len(directions) > 1 else directions
            return reaches(*self.for_kernels, in_vessel, points[start:stop], rays, limits[start:stop])

        if len(points) <= (step := _RAYS_PER_PIECE // directions.shape[1]):
            return piece(0, step)
        reach, face = zip(*self.job.map_range(piece, len(points), step), strict=True)
        return np.concatenate(reach), np.concatenate(face)

    def longest_chord(self, points: Array, normals: Array, limits: Array) -> Array:
        """(n,) through each point and across its unit normal, as far as `limits` to either side."""
        first, second = section_axes(normals)
        ring = (
            first[:, None] * np.cos(_RING_ANGLES)[:, None] + second[:, None] * np.sin(_RING_ANGLES)[:, None]
        )
        reach = self.fans(points, ring, limits)[0]
        return np.asarray(np.add(*np.split(reach, 2, axis=1)).max(axis=1))

    def local_radius(self, points: Array) -> Array:
        """The vessel's radius round each point, from the median of rays all round.

        Unlike the distance to the wall, this is not upset by a pinhole or by a point off the axis.
        """
        middle = len(_SPHERE_DIRECTIONS) // 2
        median = self._sorted_reach(points)[:, middle - 1 : middle + 1].mean(axis=1)
        # Half of all rays leave an axis at 60° or more, and half of those in a plane at 45° or more.
        return np.asarray(median * math.sin(math.pi / (3 if self.flat_axis is None else 4)))

    def clearance(self, points: Array) -> Array:
        """About how far each point is from the wall: the mean of the shorter half of the rays."""
        return np.asarray(self._sorted_reach(points)[:, : len(_SPHERE_DIRECTIONS) // 2].mean(axis=1))

    def _sorted_reach(self, points: Array) -> Array:
        """(n, rays) from the shortest ray up. Those past the median may be cut short."""
        rays = _SPHERE_DIRECTIONS
        if self.flat_axis is not None:
            turn = np.linspace(0, 2 * np.pi, len(rays), endpoint=False)
            rays = np.insert(np.stack([np.cos(turn), np.sin(turn)], axis=1), self.flat_axis, 0, axis=1)

        def shortest(points: Array, limit: float) -> Array:
            """The few rays along a vessel would take most of the time, and so are followed only where they count."""
            reach = reaches(*self.for_kernels, True, points, rays[None], np.full(len(points), limit))[0]
            reach.sort()
            if (wider := reach[:, len(rays) // 2] > limit - 1e-6).any():
                reach[wider] = shortest(points[wider], 3 * limit)
            return reach

        points, first = np.require(points, float, ["C", "W"]), _FIRST_RAY_VOXELS * self.spacing.max()
        pieces = np.array_split(points, len(points) // _POINTS_PER_PIECE + 1)
        return np.concatenate(self.job.map(lambda piece: shortest(piece, first), pieces))

    def sections(self, lines: Centrelines, radius: Array) -> Sections:
        """The sections at all points of `lines`, each line being of about that `radius`. On one thread."""
        limits = _LONGEST_RAY_RADII * radius[lines.line] + 2 * self.spacing.max()
        if self.flat_axis is not None:
            return self._chords(lines, np.eye(3)[self.flat_axis], limits)
        # Each section's rays are turned against those before, so that their errors cancel along a vessel.
        turns = (lines.place + 1) * GOLDEN_RATIO
        turns -= np.floor(turns)
        found = find_sections(*self.for_kernels, lines.points, _section_axes(lines.tangents), turns, limits)
        return Sections(np.sqrt(found[:, 0] / np.pi), found[:, 1], found[:, 3:], found[:, 2] > 0)

    def _chords(self, lines: Centrelines, normal: Array, limits: Array) -> Sections:
        """The sections within one slice, each the mean of a few parallel chords that span a pixel between them."""
        across = unit(lines.tangents @ np.cross(normal, np.eye(3)))
        reach, cut = np.zeros((2, len(across))), np.zeros(len(across), bool)
        sides = np.stack([across, -across], axis=1)
        for offset in _CHORD_OFFSETS:
            origins = np.clip(lines.points + offset * self.pitch * lines.tangents, 0, self.corner)
            length, face = reaches(*self.for_kernels, True, origins, sides, limits)
            reach += length.T / len(_CHORD_OFFSETS)
            cut |= (face[:, 0] >= 0) | (face[:, 1] >= 0)
        width = reach.sum(axis=0)
        return Sections(width / 2, width, lines.points + across * (reach[0] - reach[1])[:, None] / 2, cut)
