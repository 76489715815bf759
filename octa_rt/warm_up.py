"""Compile every kernel for every type that it can meet, so that numba's cache serves all later runs."""

import numpy as np

from octa_rt.cortex import Pipeline
from octa_rt.extract import extract_graph
from octa_rt.filters.median import median3
from octa_rt.filters.morphology import smooth
from octa_rt.filters.resample import resample
from octa_rt.job import Job
from octa_rt.simulate import simulate_scan
from octa_rt.skeleton.thinning import skeletonize


def warm_up() -> None:
    spacing, job = (1.5, 1.5, 1.5), Job()
    simulated = simulate_scan((48, 64, 64), spacing, 0)
    with Pipeline(device="cpu") as pipeline:
        for dtype in (np.float32, np.uint16, np.uint8):
            scan = (simulated.scan * (255 / simulated.scan.max())).astype(dtype)
            pipeline.run(scan, spacing, axes="zyx")
            median3(scan, job)
            resample(scan, (8, 8, 8), job)
    smooth(simulated.mask, 1.0, 0.3, job)
    skeletonize(simulated.mask)
    extract_graph(simulated.mask, spacing, simulated.scan, bridge_gap_um=10.0)
