"""Analysed scans of simulated mice under a window that clouds, from which `benchmarks.studies` draws its studies."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.pipelines.cortex import Pipeline
from octa_rt.simulate import Anatomy, Optics, grow_network, simulate_scan

MICE = 24
VISITS = {
    **{f"clear {repeat}": (0.0, 1.0) for repeat in range(3)},
    **{f"clouded {level}": (level, 1.0) for level in (0.15, 0.3, 0.6, 1.0)},
    "dilated": (0.0, 1.15),
    "dilated and clouded": (0.6, 1.15),
}
"""For each scan of a mouse, how far the window has clouded, and the factor on the capillaries' radii."""


def summaries(cache: Path) -> list[dict[str, dict[str, Any]]]:
    """Each mouse's summaries by visit. They take about 80 s, and are then read from the file `cache`."""
    if not cache.exists():
        with Pipeline(threads=1) as pipeline:
            mice = [{name: _summary(pipeline, mouse, name) for name in VISITS} for mouse in range(MICE)]
        cache.write_text(json.dumps(mice))
    return list(json.loads(cache.read_text()))


def _summary(pipeline: Pipeline, mouse: int, visit: str) -> dict[str, Any]:
    """Full clouding triples the noise, widens the blur by 40% and scatters 30% of the light."""
    (clouding, dilation), clear = VISITS[visit], Optics()
    radius_um = np.random.default_rng(mouse).normal(3.3, 0.15)
    vessels = grow_network((150, 160, 160), mouse, Anatomy(capillary_radius_um=radius_um * dilation))
    optics = replace(
        clear,
        noise_floor=clear.noise_floor * (1 + 2 * clouding),
        lateral_blur_um=clear.lateral_blur_um * (1 + 0.4 * clouding),
        haze=0.3 * clouding,
    )
    rng = np.random.default_rng([mouse, list(VISITS).index(visit)])
    scan = simulate_scan((64, 80, 80), (2, 2, 2), rng, network=vessels, optics=optics).scan
    return dict(pipeline.run(scan, (2, 2, 2), check_orientation=False).summary)
