"""The held-out scans: kinds of scanner that training never sees, on grown and on real vessel shapes.

Their tails, speckle, noise and dropouts follow other laws than those of `octa_rt.simulate.render`. Tune on the
`development` scanners only: the `blind` ones are worth something as long as no choice depends on them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from benchmarks import blind_scanners
from octa_rt.core.arrays import Array, Spacing
from octa_rt.simulate import Simulation, VesselNetwork, draw, grow_network, load_cortex_graph, render_scan
from octa_rt.simulate.drawing import Drawing
from octa_rt.simulate.fields import normal_field

HELD_OUT_GRAPH = "mouse_20110408.mat"
SIZE_UM = 288.0
Scanner = Callable[[Drawing, Generator], Array]


def _beam_sine(drawing: Drawing) -> Array:
    """For each edge, the sine of its angle to the beam."""
    network = drawing.network
    return np.asarray(np.linalg.norm(network.edge_vectors_um[:, 1:], axis=1) / network.edge_lengths_um)


def _on_lumen(drawing: Drawing, per_edge: Array) -> Array:
    return np.where(drawing.mask, per_edge.astype(np.float32)[drawing.edge], np.float32(0))


def interferometric(drawing: Drawing, rng: Generator) -> Array:
    """The mean difference between repeats of a complex field, in which blood changes and tissue does not."""
    frames = changing_fields(drawing, rng, 5)
    return np.asarray(sum(np.hypot(*(a - b)) for a, b in pairwise(frames)), np.float32)


def changing_fields(drawing: Drawing, rng: Generator, repeats: int) -> list[Array]:
    """For each repeat, the real and imaginary (z, y, x) parts of what changes in the field.

    Speckle comes from interference. Tails come from the phase that light picks up in the blood above,
    and fade as a power of the distance.
    """
    shape, spacing = drawing.edge.shape, np.array(drawing.spacing_um)
    along_beam = 0.15 + 0.85 * np.maximum(_beam_sine(drawing) ** 2, (drawing.edge_radii_um / 12).clip(max=1))
    blood = _on_lumen(drawing, along_beam)
    disturbed, source, distance = np.zeros(shape, np.float32), np.zeros(shape[1:]), np.zeros(shape[1:])
    for z, lumen in enumerate(drawing.mask):
        source = np.where(lumen, source / (1 + distance / 12) ** 2 + blood[z] * spacing[0], source)
        distance = np.where(lumen, 0, distance + spacing[0])
        disturbed[z] = np.where(lumen, 0, 0.45 * -np.expm1(-source / 6) / (1 + distance / (12 + source)) ** 2)
    depth = (np.arange(shape[0]) * spacing[0]).astype(np.float32)[:, None, None]
    amplitude = np.sqrt((blood + disturbed + 0.015) * np.exp(-depth / 250))
    spread = np.array([1.6, 2.1, 2.1]) / spacing
    gain = np.prod([np.linalg.norm(ndimage.gaussian_filter1d(np.eye(41)[20], sigma)) for sigma in spread])

    def frame() -> Array:
        parts = (
            ndimage.gaussian_filter(amplitude * rng.standard_normal(shape, np.float32), spread) for _ in "ri"
        )
        return np.stack(
            [part / np.float32(gain) + 0.05 * rng.standard_normal(shape, np.float32) for part in parts]
        )

    return [frame() for _ in range(repeats)]


def decorrelation(drawing: Drawing, rng: Generator) -> Array:
    """A saturating 8-bit signal with straight-sided tails, whole pieces of capillary missing, a box-shaped
    blur and Rician noise."""
    shape, spacing = drawing.edge.shape, np.array(drawing.spacing_um)
    radii = drawing.edge_radii_um
    speed = (0.2 + 0.8 * _beam_sine(drawing)) * np.sqrt(radii / 3) * rng.uniform(0.7, 1.3, len(radii))
    speed[(rng.random(len(radii)) < 0.06) & (radii < 4.5)] *= 0.3
    signal, reach = _on_lumen(drawing, speed), _on_lumen(drawing, 25 + 5 * radii)
    tail, fall = np.zeros(shape[1:], np.float32), np.zeros(shape[1:], np.float32)
    for z in range(shape[0]):
        stronger = 0.55 * signal[z] > tail
        tail = np.where(stronger, 0.55 * signal[z], (tail - fall).clip(0))
        fall = np.where(stronger, tail * spacing[0] / reach[z].clip(1), fall)
        signal[z] = np.maximum(signal[z], tail)
    for axis, width in enumerate(4.5 / spacing):
        signal = ndimage.convolve1d(
            signal, (width / 2 + 0.5 - np.abs(np.arange(-3, 4))).clip(0, 1) / width, axis
        )
    signal = 0.08 - np.expm1(-signal)
    noise = [(0.07 + 0.16 * signal) * normal_field(rng, shape, 0.7 / spacing) for _ in "ri"]
    return np.asarray(np.rint(170 * np.hypot(signal + noise[0], noise[1])).clip(1, 255), np.uint8)


SCANNERS: dict[str, dict[str, Scanner]] = {
    "blind": blind_scanners.SCANNERS,
    "development": {"interferometric": interferometric, "decorrelation": decorrelation},
    "training": {"training's kind": lambda drawing, rng: render_scan(drawing, seed=rng)},
}


@dataclass(frozen=True)
class Case:
    scanner: str
    shapes: str
    truth: Simulation
    rescan: Callable[[Array], Array]
    """The scan again, with blood only in the given part of the true mask."""

    @property
    def spacing(self) -> str:
        return "×".join(f"{step:g}" for step in self.truth.spacing_um)


def _scan(render: Scanner, drawing: Drawing, blood: Array) -> Array:
    empty = ndimage.binary_dilation(drawing.mask & ~blood) & ~blood
    return render(drawing.without(empty), np.random.default_rng(2020))


def vessel_shapes(data: Path | None) -> dict[str, VesselNetwork]:
    """A grown network, and the real graph that training leaves out if the public data is at hand."""
    shapes = {"grown": grow_network((SIZE_UM,) * 3, seed=2020)}
    if data is not None:
        real = load_cortex_graph(data / "cortex_graphs" / HELD_OUT_GRAPH)
        shapes["real"] = real.moved(-np.array([0.0, 160, 160]))
    return shapes


def cases(data: Path | None, scanners: str, spacing_um: Spacing, *, crowded: bool = False) -> Iterator[Case]:
    """A cube from each scanner and each source of shapes. `crowded` lays a second network through the first."""
    shape = tuple(round(SIZE_UM / step) for step in spacing_um)
    for name, network in vessel_shapes(data).items():
        if crowded:
            network = network.beside(network.moved(np.array([9.0, 14, 17])))
        drawing, inside = draw(network, shape, spacing_um), network.inside(shape, spacing_um)
        for scanner, render in SCANNERS[scanners].items():
            rescan = partial(_scan, render, drawing)
            truth = Simulation(rescan(drawing.mask), drawing.mask, inside, spacing_um, np.zeros(shape[1:]))
            yield Case(scanner, name, truth, rescan)
