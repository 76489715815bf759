"""How well the measured region is found, and how little the length density depends on a scan's framing.

    python -m benchmarks.framing [--scanners development]

Finished cubes are framed afterwards, by other rules than those of `octa_rt.simulate.Framing`.
"""

import argparse
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from benchmarks import development_scanners
from benchmarks.accuracy import Row, print_table
from benchmarks.accuracy_scans import SCANNERS, SIZE_UM, Scanner, vessel_shapes
from octa_rt.core.arrays import Array
from octa_rt.pipelines.cortex import Pipeline
from octa_rt.simulate import Simulation, VesselNetwork, draw
from octa_rt.simulate.scene import lay_under_surface

SPACING = (2.0, 2.0, 2.0)
FLOORS = (0.01, 0.03, 0.1, 0.2)
"""The noise floors, as shares of a lumen's signal. The scans take them in turn."""
GLASS_UM = 2.5
"""Glass that touches the tissue reflects from just over this height above it."""
VISIBLE = 3.0
"""Tissue is usable where a capillary's signal is this many times the added noise floor."""


@dataclass(frozen=True)
class Plan:
    air_um: float = 0.0
    sag_um: float = 0.0
    tilt: tuple[float, float] = (0.0, 0.0)
    below_um: float = 0.0
    glass_gap_um: float | None = None
    window: float = np.inf
    corner_light: float = 1.0
    fading_um: float = np.inf
    bad_bscans: bool = False
    stroke: bool = False


_CURVED = Plan(air_um=110, sag_um=-60, tilt=(0.1, -0.06), below_um=30)
FRAMINGS = {
    "none": Plan(),
    "curved surface": _CURVED,
    "cover glass": replace(_CURVED, air_um=150, glass_gap_um=12),
    "glass on the tissue": Plan(air_um=90, tilt=(0.05, 0.08), glass_gap_um=0),
    "round window": Plan(window=0.95),
    "vignetting": Plan(corner_light=0.15),
    "empty depth": Plan(below_um=230),
    "1/e in 120 µm": Plan(fading_um=120),
    "bright and blank B-scans": Plan(bad_bscans=True),
    "stroke": Plan(stroke=True),
    "all together": replace(
        _CURVED,
        air_um=150,
        below_um=150,
        glass_gap_um=5,
        window=1,
        corner_light=0.5,
        fading_um=200,
        bad_bscans=True,
        stroke=True,
    ),
}


def cube(render: Scanner, network: VesselNetwork, stroke: bool) -> Simulation:
    """A scan that lies wholly in tissue. A stroke stops the flow in a fifth of the field, off its centre."""
    if stroke:
        _, y, x = network.points_um[network.edges].mean(1).T / SIZE_UM
        network = network.with_edges(np.hypot(y - 0.35, x - 0.7) > 0.25)
    shape = tuple(round(SIZE_UM / step) for step in SPACING)
    drawing = draw(network, shape, SPACING)
    scan = render(drawing, np.random.default_rng(2020))
    if (
        render is development_scanners.cedar
    ):  # It stores 45 dB in 16 bits, and light and noise add up on a linear scale.
        scan = 10 ** (scan * np.float32(4.5 / 65535))
    return Simulation(scan, drawing.mask, network.inside(shape, SPACING), SPACING, np.zeros(shape[1:]))


def _noise(shape: tuple[int, ...], rng: Generator) -> Array:
    """Noise of mean 1: Rayleigh with or without a grain, or gamma."""
    kind = rng.integers(3)
    if kind == 2:
        return np.asarray(rng.standard_gamma(4, shape, np.float32) / 4)
    parts = rng.standard_normal((2, *shape), np.float32)
    noise = np.hypot(*(ndimage.gaussian_filter(parts, (0, 0.6, 0.6, 0.6), mode="wrap") if kind else parts))
    return np.asarray(noise / noise.mean())


def framed(
    cube: Simulation, plan: Plan, floor: float, added: bool, rng: Generator
) -> tuple[Simulation, Array]:
    """A linear cube under `plan`, and the voxels that are tissue at all.

    The noise `floor` is a share of a lumen's signal. It is `added` everywhere, or replaces what signal is lost.
    """
    (thickness, ny, nx), (step, _, _) = cube.scan.shape, cube.spacing_um
    shape = (thickness + round((plan.air_um + plan.below_um) / step), ny, nx)
    network, surface = lay_under_surface(
        cube.network, shape, cube.spacing_um, plan.air_um, plan.tilt, plan.sag_um
    )
    depth = np.arange(shape[0])[:, None, None] - np.rint(surface / step).astype(int)
    scan, mask = (np.take_along_axis(a, depth.clip(0, thickness - 1), 0) for a in (cube.scan, cube.mask))
    radius = np.hypot(*np.meshgrid(np.linspace(-1, 1, ny), np.linspace(-1, 1, nx), indexing="ij"))
    tissue = (depth >= 0) & (depth < thickness) & (radius < plan.window)
    light = tissue * np.exp(-depth.clip(0) * step / plan.fading_um) * plan.corner_light ** (radius**2 / 2)
    noise = floor * _noise(shape, rng)
    if plan.bad_bscans:
        for y, rows in zip(rng.choice(ny - 4, 2), (1, 4), strict=True):
            light[:, y : y + rows] = 0
    scan = scan * light / np.median(cube.scan[cube.mask]) + noise * (1 if added else 1 - light)
    if plan.bad_bscans:
        rows = rng.choice(ny, ny // 25, replace=False)
        scan[:, rows] += (
            0.4 * _noise(scan[:, rows].shape, rng) * (light[:, rows].any() if added else light[:, rows])
        )
    if plan.glass_gap_um is not None:
        line = (
            surface - plan.glass_gap_um
            if plan.glass_gap_um == 0
            else surface.min() - plan.glass_gap_um + 0 * surface
        )
        brightness = rng.uniform(0.7, 4) * _noise(shape, rng)
        for _ in range(3):
            scan += brightness * np.exp(
                -0.5 * ((np.arange(shape[0])[:, None, None] * step - line + 3) / 2.2) ** 2
            )
            line = line - rng.uniform(18, 30) - 6 * radius**2 + np.linspace(-1, 1, nx) * rng.uniform(-8, 8)
    usable = light > VISIBLE * floor * (1 if added else 1 - light)
    network = network.inside(shape, cube.spacing_um)
    return Simulation(
        scan.astype(np.float32), mask & tissue, network, cube.spacing_um, surface, usable
    ), tissue


def rows(pipeline: Pipeline, scanners: dict[str, Scanner], networks: list[VesselNetwork]) -> Iterator[Row]:
    """For each framing, the worst figures among the scanners. Each scanner keeps its vessels."""
    cubes = {
        stroke: [
            cube(render, networks[i % len(networks)], stroke) for i, render in enumerate(scanners.values())
        ]
        for stroke in (False, True)
    }
    for row, (name, plan) in enumerate(FRAMINGS.items()):
        figures = []
        for i, scan in enumerate(cubes[plan.stroke]):
            floor = FLOORS[(row + i) % len(FLOORS)] if row else 0
            truth, tissue = framed(scan, plan, floor, i % 2 == 0, np.random.default_rng([row, i]))
            result = pipeline.run(truth.scan, SPACING, axes="zyx", check_orientation=False)
            density = result.summary["total_length_um"] / result.summary["tissue_volume_mm3"] / 1000
            in_glass = np.arange(len(tissue))[:, None, None] * SPACING[0] < truth.surface_um - GLASS_UM
            figures.append(
                (
                    density / truth.length_density(result.region) - 1,
                    result.region[truth.region].mean(),
                    1 - tissue[result.region].mean(),
                    np.count_nonzero(result.skeleton & in_glass),
                )
            )
        errors, held, foreign, in_glass = np.transpose(figures)
        yield {
            "Framing": name,
            "Length density": ", ".join(f"{error:+.1%}" for error in errors),
            "Usable tissue held": f"{held.min():.0%}",
            "Not tissue": f"{foreign.max():.1%}",
            "Centreline voxels in glass or air": f"{in_glass.max():.0f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scanners", choices=SCANNERS, default="development")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    data = Path(os.environ["OCTA_RT_DATA"]) if "OCTA_RT_DATA" in os.environ else None
    with Pipeline(threads=args.threads) as pipeline:
        print_table(rows(pipeline, SCANNERS[args.scanners], list(vessel_shapes(data).values())))


if __name__ == "__main__":
    main()
