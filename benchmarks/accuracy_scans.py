"""The held-out scans: kinds of scanner that training never sees, on grown and on real vessel shapes.

Their tails, speckle, noise and dropouts follow other laws than those of `octa_rt.simulate.render`. Tune on the
`development` scanners only: the `blind` ones are worth something as long as no choice depends on them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from benchmarks import blind_scanners, development_scanners
from octa_rt.core.arrays import Array, Spacing
from octa_rt.simulate import Simulation, VesselNetwork, draw, grow_network, load_cortex_graph, render_scan
from octa_rt.simulate.drawing import Drawing

HELD_OUT_GRAPH = "mouse_20110408.mat"
SIZE_UM = 288.0
Scanner = Callable[[Drawing, Generator], Array]


SCANNERS: dict[str, dict[str, Scanner]] = {
    "blind": blind_scanners.SCANNERS,
    "development": development_scanners.SCANNERS,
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
