"""Compile every kernel for every type that it can meet, so that numba's cache serves all later runs."""

from importlib import import_module

import numpy as np

from octa_rt.core.job import Job
from octa_rt.filters.levels import canonical
from octa_rt.filters.median import median3
from octa_rt.filters.morphology import smooth
from octa_rt.filters.region.mirror import mirror_outside
from octa_rt.filters.resample import resample
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import NetworkSpec
from octa_rt.io.repeats import angiogram
from octa_rt.pipelines.cortex import Pipeline
from octa_rt.pipelines.mask import extract_graph
from octa_rt.pipelines.retina import RetinaPipeline
from octa_rt.review import bright_path
from octa_rt.segment.free_ends import joined_ends
from octa_rt.simulate import simulate_scan
from octa_rt.simulate.retina import simulate_eye
from octa_rt.skeleton.thinning import skeletonize
from octa_rt.study.track.tracking import track

# What `load_scan` can return.
_TYPES = (np.float32, np.uint16, np.uint8)


def warm_up() -> None:
    _cortex()
    _retina()
    bright_path.warm_up()
    import_module("matplotlib.font_manager")  # It lists the computer's fonts once, and says so on stderr.


def _cortex() -> None:
    spacing, job = (1.5, 1.5, 1.5), Job()
    simulated = simulate_scan((48, 64, 64), spacing, 0)
    with Pipeline(device="cpu") as pipeline:
        for dtype in _TYPES:
            scan = (simulated.scan * (255 / simulated.scan.max())).astype(dtype)
            pipeline.run(scan, spacing, axes="zyx")
            pipeline.run(scan[:16, :24, :24], (3.0, 1.0, 1.5), axes="zyx")
            resample(scan, (8, 8, 8), job)
            extract_graph(simulated.mask, spacing, scan, bridge_gap_um=10.0, close_mask=True)
        pipeline.run(simulate_scan((64, 32, 32), spacing, 0, air_um=30).scan, spacing, axes="zyx")
        median3(canonical(simulated.scan.clip(max=1), None, job).values, job)
        mirror_outside(simulated.scan.copy(), np.ones((2, 64, 64), np.int32).cumsum(0, np.int32), job)
        pipeline.run_network("enhvess", simulated.scan[:4, :4, :4])
        _close_a_gap(pipeline.models.networks["convess"], job)
    smooth(simulated.mask, 1.0, 0.3, job)
    skeletonize(simulated.mask)
    track([extract_graph(simulate_scan((48, 48, 48), (3.0, 3.0, 3.0)).mask, (3.0, 3.0, 3.0))] * 2)
    for kind in float, complex:
        angiogram(np.ones((4, 4, 4, 2), kind), job)


def _close_a_gap(network: NetworkSpec, job: Job) -> None:
    """A small scan seldom has one."""
    mask = np.zeros((16, 16, 48), bool)
    mask[7:10, 7:10, :22] = mask[7:10, 7:10, 25:] = True
    block = Block.whole(mask)
    joined_ends([block] * 3, block.box, network, lambda blocks, _: Block.whole(blocks[0].values > 0), job)


def _retina() -> None:
    spacing = (3.125, 12.0, 12.0)
    eye = simulate_eye((224, 64, 64), spacing)
    with RetinaPipeline(device="cpu") as pipeline:
        for dtype in _TYPES:
            octa, oct = ((scan * (255 / scan.max())).astype(dtype) for scan in (eye.octa, eye.oct))
            pipeline.run(octa, spacing, axes="zyx", oct=oct, arteries=eye.arteries, veins=eye.veins)
        pipeline.run(eye.octa.max(0), spacing[1:])
