"""One place in the cortex, scanned at several times: in another pose, through another window, with changed vessels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array, Spacing
from octa_rt.simulate.drawing import Drawing, draw
from octa_rt.simulate.growth import grow_network
from octa_rt.simulate.network import VesselNetwork
from octa_rt.simulate.optics import Optics
from octa_rt.simulate.render import render_scan
from octa_rt.simulate.scene import Simulation

_CAPILLARY_UM = 10.0
"""The diameter under which a segment is a capillary, as for `vessel_class`."""
_WAVELENGTHS_UM = (250.0, 600.0)
"""Of the waves that deform the tissue."""


@dataclass(frozen=True)
class Pose:
    """How the tissue lies under the scanner. It turns about the middle of the field's surface."""

    rotation_deg: float = 0.0
    """About the beam."""
    tilt_deg: tuple[float, float] = (0.0, 0.0)
    """About y and x."""
    shift_um: Spacing = (0.0, 0.0, 0.0)
    deformation_um: float = 0.0
    """About the largest displacement by smooth waves, which `seed` draws."""
    seed: int = 0

    @classmethod
    def random(
        cls,
        seed: int | Generator,
        shift_um: float = 40.0,
        tilt_deg: float = 5.0,
        deformation_um: float = 10.0,
    ) -> Self:
        """Turned by any angle, and shifted sideways and tilted by this much in any direction."""
        rng = np.random.default_rng(seed)
        turn, aside, lean = rng.uniform(0, 2 * np.pi, 3)
        tilt = tilt_deg * np.cos(lean), tilt_deg * np.sin(lean)
        shift = rng.uniform(-10, 10), shift_um * np.cos(aside), shift_um * np.sin(aside)
        return cls(float(np.degrees(turn)), tilt, shift, deformation_um, int(rng.integers(2**31)))

    def moved(self, points_um: Array) -> Array:
        """(n, 3) points, from the middle of the surface."""
        from scipy.spatial.transform import Rotation

        rng = np.random.default_rng(self.seed)
        waves, pushes = rng.normal(size=(2, 3, 3))
        waves *= 2 * np.pi / rng.uniform(*_WAVELENGTHS_UM, 3) / np.linalg.norm(waves, axis=0)
        pushes *= self.deformation_um / np.sqrt(3) / np.linalg.norm(pushes, axis=1, keepdims=True)
        bent = points_um + np.sin(points_um @ waves + rng.uniform(0, 2 * np.pi, 3)) @ pushes
        turn = Rotation.from_euler(
            "xyz", [self.rotation_deg, *self.tilt_deg], degrees=True
        )  # Our z is first.
        return np.asarray(turn.apply(bent) + self.shift_um)


@dataclass(frozen=True)
class Place:
    """Vessels that reach well past the field. Segments are numbered by `network.segment_of_edge()`."""

    network: VesselNetwork
    """With the middle of the surface at 0, and with the closed segments."""
    shape: tuple[int, ...]
    spacing_um: Spacing
    air_um: float = 30.0
    """The surface's depth in the middle of the field. At less than 0 the scan starts inside the tissue."""
    closed: Array = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def grow(
        cls,
        shape: tuple[int, ...] = (96, 128, 128),
        spacing_um: Spacing = (2.0, 2.0, 2.0),
        seed: int | Generator = 0,
    ) -> Self:
        """It fills the field in any rotation, and after a shift by a third."""
        depth, *sides = np.multiply(shape, spacing_um)
        width = max(float(np.hypot(*sides) + 2 * max(sides) / 3) - 140, max(sides))  # It grows 70 µm further.
        network = grow_network((depth, width, width), seed)
        return cls(network.moved(np.array([0, -width / 2, -width / 2])), shape, spacing_um)

    @cached_property
    def segment_of_edge(self) -> Array:
        return self.network.segment_of_edge()

    def some_capillaries(self, share: float, seed: int | Generator = 0) -> Array:
        """The numbers of this share of the open capillaries, drawn at random."""
        thin = np.flatnonzero(self.network.segments()["diameter_um"] < _CAPILLARY_UM)
        chosen = np.random.default_rng(seed).permutation(np.setdiff1d(thin, self.closed))
        return chosen[: round(share * len(chosen))]

    def with_closed(self, segments: Array) -> Self:
        """No blood flows in these segments, so that no scan shows them."""
        return replace(self, closed=np.union1d(self.closed, segments))

    def with_dilated(self, factor: float, segments: Array | None = None) -> Self:
        """These segments, or all, are wider by `factor`. A junction widens only if all its vessels do."""
        wider = np.ones(len(self.network.radii_um), bool)
        if segments is not None:
            wider[self.network.edges[~np.isin(self.segment_of_edge, segments)]] = False
        radii = self.network.radii_um * np.where(wider, factor, 1)
        return replace(self, network=replace(self.network, radii_um=radii))

    def in_scan(self, points_um: Array, pose: Pose) -> Array:
        """Where (n, 3) points of the network lie in a scan, in µm from its first voxel."""
        _, y, x = (np.array(self.shape) - 1) * self.spacing_um / 2
        return np.asarray(pose.moved(points_um) + np.array([self.air_um, y, x]))

    def draw(self, pose: Pose) -> Drawing:
        """The open vessels on the scan's grid."""
        flowing = self.network.with_edges(~np.isin(self.segment_of_edge, self.closed))
        posed = replace(flowing, points_um=self.in_scan(flowing.points_um, pose))
        return draw(posed, self.shape, self.spacing_um)

    def scan(
        self, seed: int | Generator = 0, pose: Pose | None = None, optics: Optics | None = None
    ) -> Simulation:
        """An angiogram with its truth. `seed` draws the noise and each vessel's flow."""
        pose = pose or Pose()
        drawing, surface = self.draw(pose), self._surface_um(pose)
        inside = drawing.network.inside(self.shape, self.spacing_um)
        return Simulation(
            render_scan(drawing, optics, seed, surface), drawing.mask, inside, self.spacing_um, surface
        )

    def _surface_um(self, pose: Pose) -> Array:
        """(y, x) found by moving points along the surface until each lies in its A-line."""
        wanted = np.indices((1, *self.shape[1:])).reshape(3, -1).T * self.spacing_um
        back, points = (
            replace(pose, deformation_um=0, shift_um=(0, 0, 0)).moved(np.eye(3)).T,
            np.zeros(wanted.shape),
        )
        for _ in range(5):
            found = self.in_scan(points, pose)
            points += ((wanted - found) * (0, 1, 1)) @ back * (0, 1, 1)
        return found[:, 0].reshape(self.shape[1:])


def clouded(optics: Optics, signal: float = 0.45, blur: float = 1.25) -> Optics:
    """The scanner behind a window that leaves this share of the signal, and widens the blur by this factor."""
    return replace(
        optics,
        noise_floor=optics.noise_floor / signal,
        read_noise=optics.read_noise / signal,
        lateral_blur_um=optics.lateral_blur_um * blur,
        axial_blur_um=optics.axial_blur_um * blur,
    )
