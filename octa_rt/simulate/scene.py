"""A simulated scan together with its truth."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array, Spacing
from octa_rt.simulate.drawing import draw
from octa_rt.simulate.growth import grow_network
from octa_rt.simulate.network import VesselNetwork
from octa_rt.simulate.optics import Optics
from octa_rt.simulate.render import render_scan


@dataclass(frozen=True)
class Simulation:
    scan: Array
    mask: Array
    """The lumen: the voxels whose centres lie within a vessel's radius."""
    network: VesselNetwork
    """The centrelines inside the volume."""
    spacing_um: Spacing
    surface_um: Array
    """(y, x) depth at which the tissue starts."""

    def measures(self) -> dict[str, float]:
        """The true `total_length_um`, `n_segments`, `n_junctions`, `mean_diameter_um` and volume fraction."""
        air = np.ceil(self.surface_um / self.spacing_um[0]).clip(0, len(self.mask)).sum()
        fraction = np.count_nonzero(self.mask) / max(self.mask.size - air, 1)
        return self.network.measures() | {"vessel_volume_fraction": float(fraction)}


def lay_under_surface(
    network: VesselNetwork,
    shape: tuple[int, ...],
    spacing_um: Spacing,
    air_um: float,
    tilt: tuple[float, float],
) -> tuple[VesselNetwork, Array]:
    """Shear a network under a plane with slopes `tilt` along y and x, `air_um` deep at the centre."""

    def depth(y_um: Array, x_um: Array) -> Array:
        centre = (np.array(shape) - 1) * spacing_um / 2
        return np.asarray(air_um + tilt[0] * (y_um - centre[1]) + tilt[1] * (x_um - centre[2]))

    surface = depth(np.arange(shape[1])[:, None] * spacing_um[1], np.arange(shape[2]) * spacing_um[2])
    return network.moved(np.outer(depth(*network.points_um[:, 1:].T), (1, 0, 0))), surface


def simulate_scan(
    shape: tuple[int, ...] = (128, 160, 160),
    spacing_um: Spacing = (1.5, 1.5, 1.5),
    seed: int | Generator = 0,
    *,
    network: VesselNetwork | None = None,
    optics: Optics | None = None,
    air_um: float = 0.0,
    tilt: tuple[float, float] = (0.0, 0.0),
) -> Simulation:
    """A cortical angiogram, by default a typical one: linear float32 values and about 4% vessel.

    `network` replaces the grown one. `air_um` is the depth of the surface, negative for a scan that starts
    inside the tissue, and `tilt` its slopes along y and x.
    """
    rng = np.random.default_rng(seed)
    if network is None:
        size = np.array(shape) * spacing_um
        size[0] += max(np.abs(tilt) @ size[1:] / 2 - air_um, 0)
        network = grow_network(tuple(size), rng)
    network, surface = lay_under_surface(network, shape, spacing_um, air_um, tilt)
    drawing = draw(network, shape, spacing_um)
    scan = render_scan(drawing, optics, rng, surface)
    return Simulation(scan, drawing.mask, network.inside(shape, spacing_um), spacing_um, surface)
