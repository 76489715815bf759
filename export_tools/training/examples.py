"""Labelled volumes for training, on the networks' grid: simulated ones, and a lab's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from export_tools.training.gaps import with_plasma_gaps
from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.job import Job
from octa_rt.filters.levels import canonical
from octa_rt.filters.region import find_region
from octa_rt.filters.resample import resample
from octa_rt.inference.model_set import load_model_set
from octa_rt.segment.preparation import preprocess
from octa_rt.simulate import (
    Framing,
    Optics,
    VesselNetwork,
    draw,
    draw_centrelines,
    grow_network,
    random_anatomy,
    random_optics,
    render_scan,
)
from octa_rt.simulate.framing import lay_frame
from octa_rt.simulate.scene import lay_under_surface

SPACING_RANGE_UM = (1.4, 2.25)
"""The networks see no spacing, so it is kept narrow enough for them to know a round vessel from a tail."""
SHAPE = (144, 96, 96)
_GROWN_SIZE_UM = (450.0, 520.0, 520.0)
_LEAST_LIGHT = 0.1
"""With a smaller share of the light, as in a deep shadow, a vessel cannot be seen."""


@dataclass(frozen=True)
class Example:
    """(z, y, x) volumes of one shape."""

    scan: Array
    """Preprocessed."""
    enhanced: Array
    """What EnhVess should give. The lumen is where it reaches 0.5."""
    centrelines: Array
    known: Array
    """How much each voxel counts: 0 where the truth is unknown or the networks' output is not used."""


def _random_spacing(rng: Generator, stack: bool) -> Spacing:
    """A scanner's spacing, or that of a microscope's `stack`, whose slices lie far apart."""
    axial, lateral = np.exp(rng.uniform(np.log(1.0), np.log(4.0), 2))
    kind = rng.random()
    if stack:
        axial, lateral = rng.uniform(2, 5), rng.uniform(0.9, 1.6)
    elif kind < 0.35:
        axial = lateral = rng.uniform(1.4, 1.6)
    elif kind < 0.55:
        axial, lateral = rng.uniform(2, 3.5), rng.uniform(1.3, 2)
    elif kind < 0.75:
        axial = lateral
    elif kind < 0.82:
        axial = lateral = rng.uniform(2.5, 3.5)
    elif kind < 0.84:
        axial = 5.0
    return float(axial), float(lateral * (rng.uniform(0.8, 1.3) if rng.random() < 0.1 else 1)), float(lateral)


def _phantom_optics(rng: Generator) -> Optics:
    """What people draw to check a tool: even tubes, with or without blur, background, noise and tails."""
    blur_um = rng.uniform(0.3, 2.5) * (rng.random() < 0.7)
    return Optics(
        along_beam=1.0,
        flow_spread=0.0,
        calibre_power=0.0,
        dropouts=0.0,
        wall_signal=1.0,
        blood_length_um=1e6,
        tail_strength=rng.uniform(0.2, 0.7) * (rng.random() < 0.3),
        tail_growth=0.0,
        tissue_signal=0.0,
        tissue_texture=0.0,
        attenuation_length_um=1e6,
        axial_blur_um=blur_um,
        lateral_blur_um=blur_um,
        rayleigh_length_um=1e6,
        vignetting=0.0,
        repeats=rng.choice([1e6, rng.uniform(2, 30)], p=[0.7, 0.3]),
        grain_um=(0.0, 0.0, 0.0),
        noise_floor=10 ** rng.uniform(-2.3, -0.5) * (rng.random() < 0.7),
        read_noise=10 ** rng.uniform(-2.3, -0.7) * (rng.random() < 0.55),
        stripes=0.0,
        flicker=0.0,
    )


def _stray_vessels(rng: Generator, size_um: Array, count: int) -> VesselNetwork:
    """Arcs of any calibre and direction, which cross other vessels and may end in the tissue."""
    along = np.linspace(-1, 1, 25)[:, None]
    points, radii = [], []
    for _ in range(count):
        radius = np.exp(rng.uniform(np.log(2), np.log(50 if count < 4 else 7)))
        heading, bend = rng.normal(size=(2, 3)) * (rng.choice([0.1, 1, 1, 5]), 1, 1)
        reach = rng.uniform(25, 200) + 8 * radius
        course = along * heading / np.linalg.norm(heading) + along**2 * bend * rng.uniform(0, 0.25)
        points.append(rng.uniform(0, size_um) + reach * course)
        radii.append(np.full(len(along), radius))
    starts = np.arange(count * len(along)).reshape(count, len(along))[:, :-1].ravel()
    return VesselNetwork(np.concatenate(points), np.concatenate(radii), np.column_stack([starts, starts + 1]))


def _wide_vessel(rng: Generator, size_um: Array) -> VesselNetwork:
    """A nearly level one, whose tail may reach the bottom of the scan."""
    radius, turn = rng.uniform(10, 42), rng.uniform(0, np.pi)
    along = np.linspace(-250, 250, 41)[:, None]
    heading = np.array([rng.normal(0, 0.1), np.sin(turn), np.cos(turn)])
    middle = size_um * (rng.uniform(0.1, 0.6), *rng.uniform(0.3, 0.7, 2))
    points = middle + along * heading + along**2 * rng.normal(0, 4e-4, 3)
    return VesselNetwork(points, np.full(41, radius), np.column_stack([np.arange(40), np.arange(1, 41)]))


def _with_bright_tails(optics: Optics, rng: Generator) -> Optics:
    """Under a wide vessel these are nearly as bright as its lumen, so that only its round shape tells them apart."""
    return replace(
        optics,
        tail_strength=rng.uniform(0.5, 0.9),
        tail_length_um=rng.uniform(18, 50),
        tail_growth=rng.uniform(0.5, 0.9),
        tail_shoulder=rng.uniform(0, 1),
        tail_texture=rng.uniform(0, 0.3),
        calibre_power=rng.uniform(0.2, 0.6),
        saturation=rng.uniform(0.6, 2),
        blood_length_um=1e6,
        attenuation_length_um=rng.uniform(500, 3000),
        tissue_speckle=0.0,
        repeats=max(optics.repeats, rng.uniform(4, 25)),
    )


def _random_framing(rng: Generator, size_um: Array) -> Framing:
    def sometimes(chance: float, low: float, high: float, otherwise: float = 0.0) -> float:
        return rng.uniform(low, high) if rng.random() < chance else otherwise

    return Framing(
        sag_um=sometimes(0.4, -20, 20),
        tissue_um=sometimes(0.25, 0.5 * size_um[0], size_um[0], np.inf),
        glass_lines=int(sometimes(0.4, 1, 4)),
        glass_signal=rng.uniform(0.5, 3),
        glass_gap_um=rng.uniform(0, 25),
        window=sometimes(0.25, 1, 1.4, np.inf),
        corner_light=sometimes(0.4, 0.4, 1, 1.0),
        focus_band_um=sometimes(0.3, 120, 400, np.inf),
        shadows=int(rng.random() < 0.2),
        shadow_um=rng.uniform(25, 70),
        bright_bscans=sometimes(0.3, 0.01, 0.06),
        bright_signal=rng.uniform(0.1, 0.5),
        blank_bscans=sometimes(0.1, 0.02, 0.05),
    )


def _companions(network: VesselNetwork, rng: Generator) -> VesselNetwork:
    """Copies of some capillaries that run close beside them, and must not be merged with them."""
    segment, offset = network.segment_of_edge(), rng.normal(size=3)
    chosen = (rng.random(len(segment)) < 0.6)[segment] & (network.radii_um[network.edges].max(1) < 6)
    return network.with_edges(chosen).moved(offset / np.linalg.norm(offset) * rng.uniform(9, 16))


class Simulator:
    """Example number `index` depends on nothing but the seed and the real graphs."""

    def __init__(self, seed: int, real_graphs: Sequence[VesselNetwork] = (), anatomies: int = 64) -> None:
        self._seed, self._real, self._anatomies = seed, real_graphs, anatomies
        self._models = load_model_set("bundled")
        self._grown: dict[int, VesselNetwork] = {}

    def _whole_network(self, rng: Generator) -> VesselNetwork:
        if self._real and rng.random() < 0.4:
            real = self._real[int(rng.integers(len(self._real)))]
            points = (real.points_um - real.points_um.min(0)) * rng.uniform(0.7, 1.1)
            return VesselNetwork(points, (real.radii_um * rng.uniform(0.8, 1.25)).clip(1.6), real.edges)
        number = int(rng.integers(self._anatomies))
        if number not in self._grown:
            growth = np.random.default_rng([self._seed, 0, number])
            self._grown[number] = grow_network(_GROWN_SIZE_UM, growth, random_anatomy(growth))
        grown = self._grown[number]
        return replace(grown, radii_um=grown.radii_um * rng.uniform(0.9, 1.12))

    def _scene(self, rng: Generator, size_um: Array) -> tuple[VesselNetwork, float]:
        """A network that fills the volume, and the depth of the tissue's surface."""
        from scipy.spatial.transform import Rotation

        whole = self._whole_network(rng)
        low, high = whole.points_um.min(0), whole.points_um.max(0)
        # Large vessels are rare, so half of the scenes look at one.
        weights = whole.radii_um ** (3 * rng.integers(2))
        centre = whole.points_um[rng.choice(len(weights), p=weights / weights.sum())] + rng.normal(0, 25, 3)
        centre = centre.clip(low + 0.6 * size_um, np.maximum(high - 0.6 * size_um, low + 0.6 * size_um))
        turn, air_um = Rotation.from_rotvec([rng.uniform(0, 2 * np.pi), 0, 0]), -rng.uniform(0, 150)
        kind = rng.random()
        if kind < 0.15:
            turn = Rotation.from_quat(rng.normal(size=4))
        elif kind < 0.7:
            centre[0], air_um = size_um[0] / 2, rng.uniform(-15, 45) * (rng.random() < 0.7)
        points = turn.apply(whole.points_um - centre) + size_um / 2
        network = replace(whole, points_um=points).cropped(
            np.array([0, -40, -40]), size_um + 190 * np.eye(3)[0] + 40
        )
        kind = rng.random()
        if kind < 0.05:
            network = network.with_edges(np.zeros(len(network.edges), bool))
        elif kind < 0.1:
            network = _stray_vessels(rng, size_um, int(rng.choice([1, 3, 12, 30])))
        elif kind < 0.32:
            network = network.beside(_stray_vessels(rng, size_um, int(rng.choice([1, 2, 3, 10]))))
        elif kind < 0.6:
            network = network.beside(_companions(network, rng))
        return network, air_um

    def example(self, index: int, plasma_gaps: float = 0.2) -> Example:
        """`plasma_gaps` is the share of examples with vessels whose signal breaks off altogether."""
        rng = np.random.default_rng([self._seed, 1, index])
        phantom = rng.random() < 0.06
        optics = _phantom_optics(rng) if phantom else random_optics(rng)
        spacing = _random_spacing(rng, stack=optics.tail_strength == 0 and rng.random() < 0.5)
        size_um = np.clip(spacing, *SPACING_RANGE_UM) * SHAPE
        shape = tuple(np.rint(size_um / spacing).astype(int).tolist())
        network, air_um = self._scene(rng, size_um)
        if rng.random() < 0.2:
            network = _wide_vessel(rng, size_um).beside(network)
            optics = _with_bright_tails(optics, rng) if not phantom and rng.random() < 0.65 else optics
        tilt = tuple(rng.normal(0, 0.07, 2) * rng.integers(2))
        framed = not phantom and rng.random() < 0.3
        framing = _random_framing(rng, size_um) if framed else Framing()
        network, surface = lay_under_surface(network, shape, spacing, air_um, tilt, framing.sag_um)
        if rng.random() < 0.05:
            optics = replace(optics, repeats=rng.uniform(30, 300), read_noise=0.0, tissue_texture=0.02)
        drawing = draw(network, shape, spacing)
        shown = with_plasma_gaps(drawing, rng) if rng.random() < plasma_gaps else drawing
        frame = lay_frame(framing, surface, spacing, optics.focus_um, rng)
        if phantom and rng.random() < 0.3:
            scan = shown.mask + np.float32(optics.noise_floor)
            scan += optics.read_noise * rng.standard_normal(shape, np.float32)
            scan = scan.clip(0)
        else:
            scan = _mishandled(render_scan(shown, optics, rng, surface, frame if framed else None), rng)
        scan, known = self._prepared(scan, spacing, rng)
        # Vessels that no light reaches are not to be guessed at.
        lit = np.array([frame.tissue_light(z) > _LEAST_LIGHT for z in range(shape[0])]) if framed else True
        known = resample(known & lit, scan.shape, Job(1), average=True) > 0.5
        if shape != scan.shape:
            grid = np.array(spacing) * shape / scan.shape
            network, spacing = network.moved((spacing - grid) / 2), tuple(grid)
            drawing = draw(network, scan.shape, spacing)
        centrelines = draw_centrelines(network, scan.shape, spacing) & drawing.mask
        fast_axis = rng.choice([1, 2])  # Motion stripes run along it.
        volumes = scan, drawing.ideal_enhancement(), centrelines, known
        return Example(*(volume.swapaxes(fast_axis, 2) for volume in volumes))

    def _prepared(self, scan: Array, spacing: Spacing, rng: Generator) -> tuple[Array, Array]:
        """The networks' input as an analysis makes it, and on the scan's own grid the mask of what is measured."""
        # Now and then a linear scan passes for a logarithmic one, or a user measures the whole volume.
        stored = canonical(scan, "log" if rng.random() < 0.04 else None, Job(1))
        bounds = find_region(stored.values, spacing, Job(1)).bounds
        depths = np.arange(len(scan))[:, None, None]
        measured = (depths >= bounds[0]) & (depths < bounds[1])
        if rng.random() < 0.12 or measured.mean() < 0.25:
            return preprocess(stored, spacing, self._models, Job(1))[0], np.ones_like(measured)
        return preprocess(stored, spacing, self._models, Job(1), bounds)[0], measured


def _mishandled(scan: Array, rng: Generator) -> Array:
    """What processing leaves in real files: hot voxels, and a threshold on the noise."""
    if rng.random() < 0.15:
        scan.ravel()[rng.integers(scan.size, size=60)] = scan.max() * (30 if scan.dtype.kind == "f" else 1)
    if rng.random() < 0.05:
        scan[scan < np.quantile(scan[:, ::4, ::4], rng.uniform(0.1, 0.6))] = 0
    return scan
