"""The shape of a mask round given points, found by casting rays through its voxels.

A voxel counts as a full box and each ray is followed from wall to wall, so areas have no bias at any angle
or spacing, and the work grows with a vessel's radius and not with its area.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from octa_rt.core.arrays import Array, Spacing, read_only
from octa_rt.core.jit import inline, kernel
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines, norms, unit

_RAYS_PER_SECTION = 12  # Enough, since each section turns them and a segment averages many.
_LONGEST_RAY_RADII = 6.0  # Of a section. A ray that gets further runs along another vessel.
_RING_ANGLES = np.arange(16) * np.pi / 8
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_CHORD_OFFSETS = (-0.375, -0.125, 0.125, 0.375)  # In pixels along the vessel, to even out its staircase.
_POINTS_PER_PIECE = 4096
_SPHERE_DIRECTIONS = unit(
    np.array([d for d in product((-1.0, 0.0, 1.0), repeat=3) if np.count_nonzero(d) in (1, 3)])
)


def section_axes(tangents: Array) -> tuple[Array, Array]:
    """Two (n, 3) unit vectors across each tangent. The first is level, so that tails lie along the second."""
    level = np.stack([np.zeros(len(tangents)), tangents[:, 2], -tangents[:, 1]], axis=1)
    level[norms(level) < 1e-6] = (0.0, 1.0, 0.0)
    level = unit(level)
    return level, np.cross(tangents, level)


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
    """A bool mask with its spacing.

    A mask of one slice is a picture of round vessels, so everything is measured within its plane.
    """

    def __init__(self, mask: Array, spacing_um: Spacing, job: Job) -> None:
        self.mask = read_only(mask)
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

    def section_area(self, radius: Array) -> Array:
        """The area in µm² of the voxels across a vessel of this `radius`."""
        return np.asarray(np.pi * radius**2 if self.flat_axis is None else 2 * radius * self.pitch)

    def contains(self, points: Array) -> Array:
        voxels = np.rint(points / self.spacing).astype(np.int64)
        clipped = np.clip(voxels, 0, np.array(self.mask.shape) - 1)
        return np.asarray(self.mask[tuple(clipped.T)] & (voxels == clipped).all(axis=1))

    def faces_at(self, points: Array) -> Array:
        """(n, 3) along which axes each point is in the outermost voxels. An axis of one voxel has no faces."""
        return np.asarray(
            (np.minimum(points, self.corner - points) < 0.49 * self.spacing) & (self.corner > 0)
        )

    def on_face(self, points: Array) -> Array:
        return np.asarray(self.faces_at(points).any(axis=1))

    def reach(self, points: Array, directions: Array, limits: Array) -> tuple[Array, Array]:
        """How far each ray stays in the vessel, and the axis through whose face it leaves the volume, or -1."""
        return _reach(self.mask, self.spacing, True, *map(np.ascontiguousarray, (points, directions, limits)))

    def reach_in_tissue(self, points: Array, directions: Array, limits: Array) -> tuple[Array, Array]:
        """Like `reach`, for rays that start outside the vessels and stop at the first."""
        return _reach(
            self.mask, self.spacing, False, *map(np.ascontiguousarray, (points, directions, limits))
        )

    def reach_beside(self, points: Array, directions: Array, aside: Array, limits: Array) -> Array:
        """How far two parallel rays, `aside` from each ray on opposite sides, can both get within a vessel."""
        first, second = section_axes(directions)
        ring = (
            first[:, None] * np.cos(_RING_ANGLES)[:, None] + second[:, None] * np.sin(_RING_ANGLES)[:, None]
        )
        origins = (points[:, None] + aside[:, None, None] * ring).reshape(-1, 3)
        inside = np.flatnonzero(self.contains(origins))
        row = inside // len(_RING_ANGLES)
        reach = np.zeros(len(origins))
        reach[inside] = self.reach(origins[inside], directions[row], limits[row])[0]
        return np.asarray(reach.reshape(len(points), 2, len(_RING_ANGLES) // 2).min(axis=1).max(axis=1))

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
        rays = _SPHERE_DIRECTIONS
        if self.flat_axis is not None:
            turn = np.linspace(0, 2 * np.pi, len(rays), endpoint=False)
            rays = np.insert(np.stack([np.cos(turn), np.sin(turn)], axis=1), self.flat_axis, 0, axis=1)

        def piece(start: int, stop: int) -> Array:
            origins = np.repeat(points[start:stop], len(_SPHERE_DIRECTIONS), axis=0)
            reach, _ = self.reach(origins, np.tile(rays, (stop - start, 1)), np.full(len(origins), np.inf))
            return np.sort(reach.reshape(stop - start, -1))

        pieces = self.job.map_range(piece, len(points), _POINTS_PER_PIECE // 4)
        return np.concatenate([np.empty((0, len(_SPHERE_DIRECTIONS))), *pieces])

    def sections(self, lines: Centrelines, radius: Array) -> Sections:
        """The sections at all points of `lines`, each line being of about that `radius`."""
        limits = _LONGEST_RAY_RADII * radius[lines.line] + 2 * self.spacing.max()
        if self.flat_axis is not None:
            return self._chords(lines, np.eye(3)[self.flat_axis], limits)
        # Each section's rays are turned against those before, so that their errors cancel along a vessel.
        turns = (lines.place + 1) * _GOLDEN_RATIO % 1
        points, tangents = lines.points, lines.tangents
        found = np.empty((len(points), 6))

        def piece(start: int, stop: int) -> None:
            part = slice(start, stop)
            frame = (points[part], *section_axes(tangents[part]))
            _sections(self.mask, self.spacing, *frame, turns[part], limits[part], found[part])

        self.job.map_range(piece, len(points), _POINTS_PER_PIECE)
        return Sections(np.sqrt(found[:, 0] / np.pi), found[:, 1], found[:, 3:], found[:, 2] > 0)

    def _chords(self, lines: Centrelines, normal: Array, limits: Array) -> Sections:
        """The sections within one slice, each the mean of a few parallel chords that span a pixel between them."""
        across = unit(np.cross(normal, lines.tangents))
        reach, cut = np.zeros((2, len(across))), np.zeros(len(across), bool)
        for offset, side in product(_CHORD_OFFSETS, range(2)):
            origins = np.clip(lines.points + offset * self.pitch * lines.tangents, 0, self.corner)
            length, face = self.reach(origins, (1 - 2 * side) * across, limits)
            reach[side] += length / len(_CHORD_OFFSETS)
            cut |= face >= 0
        width = reach.sum(axis=0)
        return Sections(width / 2, width, lines.points + across * (reach[0] - reach[1])[:, None] / 2, cut)


@inline
def _enter(position: float, direction: float, spacing: float) -> tuple[int, int, float, float]:
    """Along one axis: the voxel, the step to the next, and the ray's length to its wall and between walls."""
    voxel = math.floor(position / spacing + 0.5)
    step = 1 if direction > 0 else -1
    per_um = 1 / max(abs(direction), 1e-12)
    return voxel, step, abs((voxel + step / 2) * spacing - position) * per_um, spacing * per_um


@kernel
def _cast(
    mask: Array,
    spacing: tuple[float, float, float],
    origin: tuple[float, float, float],
    direction: tuple[float, float, float],
    limit: float,
    in_vessel: bool,
) -> tuple[float, int, float, float]:
    """Follow a ray (Amanatides and Woo 1987) until it has crossed a voxel's width of tissue.

    A narrower gap is a notch in this vessel's wall; another component is never as close. Unless `in_vessel`, the ray
    runs through tissue instead, and stops at the first vessel. Returns its length `t` in µm, the axis of the face
    that it leaves through or -1, and the sums of Δ(t²) and Δ(t³) over its voxels.
    """
    z, step_z, next_z, every_z = _enter(origin[0], direction[0], spacing[0])
    y, step_y, next_y, every_y = _enter(origin[1], direction[1], spacing[1])
    x, step_x, next_x, every_x = _enter(origin[2], direction[2], spacing[2])
    gap = 0.999 * min(every_z, every_y, every_x) if in_vessel else 1e-9
    t = reach = squares = cubes = 0.0
    while t < limit and t - reach < gap:
        depth, height, width = mask.shape
        axis = 0 if not 0 <= z < depth else 1 if not 0 <= y < height else 2 if not 0 <= x < width else -1
        if axis >= 0:
            return reach, axis if t == reach and mask.shape[axis] > 1 else -1, squares, cubes
        end = min(next_z, next_y, next_x, limit)
        voxel = (np.uint64(z), np.uint64(y), np.uint64(x))
        if mask[voxel] == in_vessel:
            reach = end
            squares += end * end - t * t
            cubes += end * end * end - t * t * t
        t = end
        along_z, along_y, along_x = next_z == t, next_y == t, next_x == t
        z, next_z = z + step_z * along_z, next_z + every_z * along_z
        y, next_y = y + step_y * along_y, next_y + every_y * along_y
        x, next_x = x + step_x * along_x, next_x + every_x * along_x
    return reach, -1, squares, cubes


@inline
def _triple(rows: Array, i: int) -> tuple[float, float, float]:
    """One row of an (n, 3) array, which as a tuple stays in registers."""
    return rows[i, 0], rows[i, 1], rows[i, 2]


@kernel
def _reach(
    mask: Array, spacing: Array, in_vessel: bool, points: Array, directions: Array, limits: Array
) -> tuple[Array, Array]:
    """`_cast` from (n, 3) `points` in µm along unit `directions`: the (n,) lengths in µm, and the (n,) faces."""
    reach, face = np.empty(len(points)), np.empty(len(points), np.int64)
    voxel = (spacing[0], spacing[1], spacing[2])
    for i in range(len(points)):
        reach[i], face[i] = _cast(
            mask, voxel, _triple(points, i), _triple(directions, i), limits[i], in_vessel
        )[:2]
    return reach, face


@kernel
def _sections(
    mask: Array,
    spacing: Array,
    points: Array,
    first: Array,
    second: Array,
    turns: Array,
    limits: Array,
    found: Array,
) -> None:
    """Fill the (n, 6) `found` with each section's area in µm², its width, whether it is cut, and its centroid in µm.

    It lies across the (n, 3) unit vectors `first` and `second`. `turns` is the first ray's angle, in wedges.
    """
    voxel = (spacing[0], spacing[1], spacing[2])
    wedge = 2 * math.pi / _RAYS_PER_SECTION
    cos_wedge, sin_wedge = math.cos(wedge), math.sin(wedge)
    for i in range(len(points)):
        u, v = _triple(first, i), _triple(second, i)
        cos, sin = math.cos(wedge * turns[i]), math.sin(wedge * turns[i])
        area = width = moment_u = moment_v = 0.0
        cut = False
        for _ in range(_RAYS_PER_SECTION // 2):
            chord = 0.0
            for sign in range(-1, 2, 2):
                a, b = sign * cos, sign * sin
                ray = (a * u[0] + b * v[0], a * u[1] + b * v[1], a * u[2] + b * v[2])
                reach, face, squares, cubes = _cast(mask, voxel, _triple(points, i), ray, limits[i], True)
                chord += reach
                cut |= face >= 0
                area += squares / 2
                moment_u += a * cubes / 3
                moment_v += b * cubes / 3
            width = max(width, chord)
            cos, sin = cos * cos_wedge - sin * sin_wedge, sin * cos_wedge + cos * sin_wedge
        found[i, 0], found[i, 1], found[i, 2] = area * wedge, width, cut
        for k in range(3):
            found[i, 3 + k] = points[i, k] + (moment_u * u[k] + moment_v * v[k]) / max(area, 1e-12)
