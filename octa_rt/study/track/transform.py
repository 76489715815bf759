"""A smooth map from one scan's coordinates to another's."""

from dataclasses import dataclass, field

import numpy as np

from octa_rt.core.arrays import Array, read_only
from octa_rt.core.jit import kernel

_INVERSE_STEPS = 8
"""Each shrinks the error by the tissue's strain, which is at most about a third."""


@dataclass(frozen=True)
class Transform:
    """A point `p`, as (z, y, x) in µm, goes to `linear @ p + shift_um` plus the displacement at `p`."""

    linear: Array = field(default_factory=lambda: np.eye(3))
    shift_um: Array = field(default_factory=lambda: np.zeros(3))

    displacement_um: Array = field(default_factory=lambda: np.zeros((1, 1, 1, 3)))
    """(z, y, x, 3) on a grid. It is linear between the nodes, and constant past the outer ones."""

    corner_um: Array = field(default_factory=lambda: np.zeros(3))
    step_um: float = 1.0
    """The grid's first node, and the distance between its nodes."""

    def displacement_at(self, points: Array) -> Array:
        return interpolate(
            read_only(self.displacement_um), read_only((points - self.corner_um) / self.step_um)
        )

    def forward(self, points: Array) -> Array:
        return np.asarray(points @ self.linear.T + self.shift_um + self.displacement_at(points))

    def inverse(self, points: Array) -> Array:
        back = np.linalg.inv(self.linear).T
        found = undeformed = (points - self.shift_um) @ back
        for _ in range(_INVERSE_STEPS):
            found = undeformed - self.displacement_at(found) @ back
        return np.asarray(found)

    @property
    def angles_deg(self) -> tuple[float, float]:
        """The rotation about the beam from y towards x, and the angle between the two scans' beams."""
        left, _, right = np.linalg.svd(self.linear)
        turn = left @ right
        about_beam = np.arctan2(turn[2, 1] - turn[1, 2], turn[1, 1] + turn[2, 2])
        return float(np.degrees(about_beam)), float(np.degrees(np.arccos(min(turn[0, 0], 1))))


@kernel
def interpolate(grid: Array, places: Array) -> Array:
    """The (n, 3) trilinear values of a (z, y, x, 3) `grid` at (n, 3) `places`, which count its nodes."""
    values, (nz, ny, nx, _) = np.zeros((len(places), 3)), grid.shape
    for i in range(len(places)):
        z = min(max(places[i, 0], 0.0), nz - 1.0)
        y = min(max(places[i, 1], 0.0), ny - 1.0)
        x = min(max(places[i, 2], 0.0), nx - 1.0)
        for a in range(int(z), min(int(z) + 2, nz)):
            for b in range(int(y), min(int(y) + 2, ny)):
                for c in range(int(x), min(int(x) + 2, nx)):
                    weight = (1 - abs(z - a)) * (1 - abs(y - b)) * (1 - abs(x - c))
                    for k in range(3):
                        values[i, k] += weight * grid[a, b, c, k]
    return values
