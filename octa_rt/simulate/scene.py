"""A simulated scan together with its truth."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from octa_rt.core.arrays import Array, Spacing
from octa_rt.simulate.drawing import draw
from octa_rt.simulate.framing import Framing, lay_frame
from octa_rt.simulate.growth import grow_network
from octa_rt.simulate.network import VesselNetwork
from octa_rt.simulate.optics import Optics
from octa_rt.simulate.render import render_scan, render_structure, tissue_light

_VISIBLE = 4.0
"""A capillary counts as visible where its signal is this many times the scanner's noise."""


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
    region: Array | None = None
    """The tissue in which a capillary would be seen. Only for a scan with a `Framing`."""
    oct: Array | None = None
    """The structural scan, if it was asked for."""

    def length_density(self, region: Array) -> float:
        """The true length of vessel in a (z, y, x) mask over the mask's volume, in mm per mm³."""
        along = (np.arange(8)[:, None, None] + 0.5) / 8
        places = self.network.points_um[self.network.edges[:, 0]] + along * self.network.edge_vectors_um
        inside = region[tuple(np.rint(places / self.spacing_um).astype(int).T)].mean(1)
        return float(
            1e6 * (inside @ self.network.edge_lengths_um) / (region.sum() * np.prod(self.spacing_um))
        )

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
    sag_um: float = 0.0,
) -> tuple[VesselNetwork, Array]:
    """Shear a network under a surface that is `air_um` deep at the centre.

    It has the slopes `tilt` along y and x, and lies a further `sag_um` deeper at the corners.
    """

    def depth(y_um: Array, x_um: Array) -> Array:
        centre = (np.array(shape) - 1) * spacing_um / 2
        y_um, x_um = y_um - centre[1], x_um - centre[2]
        sag = sag_um * (y_um**2 + x_um**2) / max(centre[1] ** 2 + centre[2] ** 2, 1)
        return np.asarray(air_um + tilt[0] * y_um + tilt[1] * x_um + sag)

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
    framing: Framing | None = None,
    with_oct: bool = False,
) -> Simulation:
    """A cortical angiogram, by default a typical one: linear float32 values and about 4% vessel.

    `network` replaces the grown one. `air_um` is the depth of the surface, negative for a scan that starts
    inside the tissue, and `tilt` its slopes along y and x. `framing` adds what real scans hold besides tissue,
    and `with_oct` a structural scan.
    """
    rng, optics, plan = np.random.default_rng(seed), optics or Optics(), framing or Framing()
    if network is None:
        size = np.array(shape) * spacing_um
        size[0] += max(np.abs(tilt) @ size[1:] / 2 - air_um - min(plan.sag_um, 0), 0)
        network = grow_network(tuple(size), rng)
    network, surface = lay_under_surface(
        _flowing(network, plan, shape, spacing_um), shape, spacing_um, air_um, tilt, plan.sag_um
    )
    drawing = draw(network, shape, spacing_um)
    # A generator of its own, so that a seed gives the same vessels and speckle however the scan is framed.
    framing_rng = rng.spawn(1)[0]
    frame = lay_frame(plan, surface, spacing_um, optics.focus_um, framing_rng)
    scan = render_scan(drawing, optics, rng, surface, frame if framing else None)
    noise = np.hypot(optics.noise_floor, optics.read_noise)
    region = tissue_light(frame, optics, shape[0]) > _VISIBLE * noise if framing else None
    structure = render_structure(frame, optics, shape[0], spacing_um, framing_rng) if with_oct else None
    return Simulation(
        scan, drawing.mask, network.inside(shape, spacing_um), spacing_um, surface, region, structure
    )


def _flowing(
    network: VesselNetwork, framing: Framing, shape: tuple[int, ...], spacing_um: Spacing
) -> VesselNetwork:
    """Without the vessels in the stroke and below the tissue. The surface is still at z = 0."""
    middles = network.points_um[network.edges].mean(1)
    off_centre = np.linalg.norm((middles - (np.array(shape) - 1) * spacing_um / 2)[:, 1:], axis=1)
    keep = (off_centre >= framing.stroke_um / 2) & (middles[:, 0] < framing.tissue_um)
    return network if keep.all() else network.with_edges(keep)
