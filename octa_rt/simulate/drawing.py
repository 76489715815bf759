"""Vessel networks on a voxel grid."""

from dataclasses import dataclass, replace

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.jit import kernel
from octa_rt.simulate.network import VesselNetwork


@dataclass(frozen=True)
class Drawing:
    """For each voxel in or near a vessel, the wall that it lies deepest inside or nearest to."""

    network: VesselNetwork
    spacing_um: Spacing
    wall_um: Array
    """(z, y, x) distance to that wall, negative in the lumen. Infinite a voxel or more away from it."""
    edge: Array
    """(z, y, x) index of that wall's edge, or -1."""

    @property
    def mask(self) -> Array:
        """The lumen: the voxels whose centres lie within the radius."""
        return self.wall_um <= 0

    @property
    def edge_radii_um(self) -> Array:
        return np.asarray(self.network.radii_um[self.network.edges].mean(1), np.float32)

    def without(self, voxels: Array) -> "Drawing":
        """With no vessel in or near the voxels of a (z, y, x) mask."""
        return replace(
            self, wall_um=np.where(voxels, np.inf, self.wall_um), edge=np.where(voxels, -1, self.edge)
        )

    def ideal_enhancement(self) -> Array:
        """1 on the centreline, 0.5 on the wall, and 0 from half a voxel outside it."""
        near = self.edge >= 0
        wall = self.wall_um[near]
        off_axis = (1 + wall / self.edge_radii_um[self.edge[near]]).clip(0, 1)
        image = np.zeros(near.shape, np.float32)
        image[near] = np.where(wall <= 0, 1 - off_axis**2 / 2, (0.5 - wall / min(self.spacing_um)).clip(0))
        return image


def draw(network: VesselNetwork, shape: tuple[int, ...], spacing_um: Spacing) -> Drawing:
    """Draw `network` on a (z, y, x) grid whose first voxel has its centre at 0 µm."""
    wall, edge = np.full(shape, np.inf, np.float32), np.full(shape, -1, np.int32)
    ends = np.ascontiguousarray(network.points_um[network.edges], np.float64)
    radii = np.ascontiguousarray(network.radii_um[network.edges], np.float64)
    _draw_edges(ends, radii, np.array(spacing_um, np.float64), wall, edge)
    return Drawing(network, spacing_um, wall, edge)


def draw_mask(network: VesselNetwork, shape: tuple[int, ...], spacing_um: Spacing) -> Array:
    """The boolean (z, y, x) mask of the voxels whose centres lie in a lumen."""
    return draw(network, shape, spacing_um).mask


def draw_centrelines(network: VesselNetwork, shape: tuple[int, ...], spacing_um: Spacing) -> Array:
    """The boolean (z, y, x) mask of the voxels that a centreline passes through."""
    network = network.inside(shape, spacing_um)
    steps = int(2 * network.edge_lengths_um.max(initial=0) / min(spacing_um)) + 2
    along = np.linspace(0, 1, steps)[:, None, None]
    places = (network.points_um[network.edges[:, 0]] + along * network.edge_vectors_um) / spacing_um
    lines = np.zeros(shape, bool)
    lines[tuple(np.rint(places).astype(int).reshape(-1, 3).T)] = True
    return lines


@kernel
def _draw_edges(ends: Array, radii: Array, spacing: Array, wall: Array, edge: Array) -> None:
    """Note in the (z, y, x) `wall` each voxel's µm beyond the nearest tube's wall, and in `edge` which tube that is.

    The tubes have (n, 2, 3) `ends` and (n, 2) `radii` in µm. Voxels far from all of them are left alone.
    """
    fringe = 0.6 * spacing.max()
    low, high = np.zeros(3, np.int64), np.zeros(3, np.int64)
    for e in range(len(ends)):
        reach = max(radii[e, 0], radii[e, 1]) + fringe
        for axis in range(3):
            a, b = ends[e, 0, axis], ends[e, 1, axis]
            low[axis] = max(np.ceil((min(a, b) - reach) / spacing[axis]), 0)
            high[axis] = min(np.floor((max(a, b) + reach) / spacing[axis]) + 1, wall.shape[axis])
        az, ay, ax = ends[e, 0, 0], ends[e, 0, 1], ends[e, 0, 2]
        vz, vy, vx = ends[e, 1, 0] - az, ends[e, 1, 1] - ay, ends[e, 1, 2] - ax
        inverse = 1 / max(vz * vz + vy * vy + vx * vx, 1e-12)
        for z in range(low[0], high[0]):
            for y in range(low[1], high[1]):
                dz, dy = z * spacing[0] - az, y * spacing[1] - ay
                for x in range(low[2], high[2]):
                    dx = x * spacing[2] - ax
                    t = min(max((dz * vz + dy * vy + dx * vx) * inverse, 0.0), 1.0)
                    off_axis = np.sqrt((dz - t * vz) ** 2 + (dy - t * vy) ** 2 + (dx - t * vx) ** 2)
                    distance = off_axis - radii[e, 0] - t * (radii[e, 1] - radii[e, 0])
                    if distance < fringe and distance < wall[z, y, x]:
                        wall[z, y, x], edge[z, y, x] = distance, e
