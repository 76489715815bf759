"""From an angiogram to its enhanced volume and mask, by the stages in a model set's manifest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.words import times
from octa_rt.core.zone import Zone
from octa_rt.filters.components import remove_small
from octa_rt.filters.morphology import close, gaussian_radius, smooth
from octa_rt.filters.resample import resample
from octa_rt.inference import model_set as manifest
from octa_rt.inference.blocks import Block
from octa_rt.inference.host_runner import Runner
from octa_rt.inference.model_set import MANIFEST, MaskStep, ModelSet, NetworkSpec
from octa_rt.inference.tiling import aligned
from octa_rt.segment import free_ends

COARSEST_UM = (10.0, 6.0, 6.0)
"""A capillary is about 5 µm wide. Depth may be coarser, since most capillaries run across the beam."""

_SPACING_TOLERANCE = 1.12
"""Closer than this to the valid range, resampling would blur more than it helps."""

_TIE_BREAK, _AT_WALL = 0.2, 0.37
"""Resampling leaves many voxels midway between vessel and background, and a fixed rule for them would bias
diameters. The enhanced volume decides them, with a weight too small to overrule any others, and from its usual level
on the mask's wall."""


@dataclass(frozen=True)
class Stage:
    """A network, then the clean-up of its mask. It computes any box of `output` from blocks of its inputs."""

    name: str
    network: NetworkSpec
    output: str
    in_place: bool = field(default=False, compare=False)
    """Whether it may overwrite the input that its output replaces."""

    @property
    def inputs(self) -> set[str]:
        read_by = {manifest.KeepInput: "mask", manifest.RemoveNoise: "enhanced"}
        return {
            *self.network.inputs,
            *(read_by[type(s)] for s in self.network.mask_steps if type(s) in read_by),
        }

    def reach(self, box: Box, shape: Sequence[int], zone: Zone | None = None) -> Box:
        """The part of its inputs that `box` depends on, in a volume of `shape`."""
        # Past the volume's end, the last aligned tile reads mirrored voxels from up to one alignment further in.
        margin = np.add(self.network.halo, self.network.alignment).tolist()
        if self.network.at_free_ends:
            margin = free_ends.reach(self.network)
        return boxes.grown(aligned(self._before_cleanup(box, shape, zone), self.network), margin, shape)

    def needs(self, zone: Zone) -> Zone:
        """Where its inputs must be right for its output to be right in `zone`."""
        return self._computed(zone).grown(self.network.halo, self.network.alignment)

    def compute(
        self, blocks: Mapping[str, Block], box: Box, runner: Runner, job: Job, zone: Zone | None = None
    ) -> Block:
        """The output within `box`, from `blocks` that hold its `reach` of each input. It is 0 outside a `zone`."""
        channels = [blocks[name] for name in self.network.inputs]
        wider, computed = self._before_cleanup(box, channels[0].shape, zone), zone and self._computed(zone)
        run = partial(runner.apply, self.name, above=self.network.threshold)
        with job.stage(self.name):
            if self.network.at_free_ends:
                in_place = self.in_place and self.output == "mask"
                block = free_ends.joined_ends(channels, wider, self.network, run, job, in_place)
            else:
                block = run(channels, wider, zone=computed)
            if computed:  # What the tiles happen to cover must not show.
                block.clear_outside(computed, job)
        if self.network.threshold is None:
            return block
        with job.stage(f"{self.name}_cleanup"):
            for step in self.network.mask_steps:
                cleaned = _cleaned(block.values, step, {k: blocks[k].within(wider) for k in self.inputs}, job)
                block = block if cleaned is block.values else Block(cleaned, wider, block.shape)
            return block if wider == box else Block(np.ascontiguousarray(block.within(box)), box, block.shape)

    def _computed(self, zone: Zone) -> Zone:
        """The zone's edge cuts a component as a face does, so small ones are judged without looking beyond it."""
        steps = [step for step in self.network.mask_steps if not isinstance(step, manifest.RemoveSmall)]
        return zone.grown([sum(map(_step_reach, steps))] * 3) if any(map(_step_reach, steps)) else zone

    def _before_cleanup(self, box: Box, shape: Sequence[int], zone: Zone | None) -> Box:
        wider = boxes.grown(box, [sum(map(_step_reach, self.network.mask_steps))] * 3, shape)
        inside = self._computed(zone).around(wider) or box if zone else wider
        return tuple(
            slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(box, inside, strict=True)
        )


Compute = Callable[[Stage, Mapping[str, Block], Box, Runner, Job, Zone], Block]
"""`Stage.compute`, or what stands in for it."""


def stages_of(models: ModelSet) -> list[Stage]:
    return [Stage(stage.network, models.networks[stage.network], stage.output) for stage in models.stages]


def check_model_set(models: ModelSet) -> None:
    """Refuse a manifest whose stages do not lead from a scan to a mask, before any scan is read."""

    def require(condition: object, what: str) -> None:
        if not condition:
            raise InputError(f"{models.folder / MANIFEST} cannot be used: {what}.")

    require(not isinstance(models.preprocessing, manifest.RetinaBrightness), "it is for `octa-rt retina`")
    for entry in models.stages:
        require(entry.network in models.networks, f"it has no network {entry.network}")
    is_mask = {"scan": False}
    for stage in stages_of(models):
        require(
            stage.inputs <= is_mask.keys(), f"{stage.name} and its mask steps can only take {list(is_mask)}"
        )
        is_mask[stage.output] = has_threshold = stage.network.threshold is not None
        require(
            has_threshold or not stage.network.mask_steps, f"{stage.name} has mask steps but no threshold"
        )
        require(
            not stage.network.at_free_ends or (has_threshold and "mask" in stage.network.inputs),
            f"{stage.name} runs at free ends, and so needs the mask and a threshold",
        )
        require(is_mask.get("mask", True), f"{stage.name} gives the mask, and so needs a threshold")
        require(
            not is_mask.get("enhanced"), f"{stage.name} gives the enhanced volume, and so takes no threshold"
        )
    require({"enhanced", "mask"} <= is_mask.keys(), "its stages must give the outputs enhanced and mask")


def working_shape(shape: Sequence[int], spacing_um: Spacing, models: ModelSet) -> tuple[int, ...]:
    """The grid that the networks run on: the scan's own, along each axis whose spacing they are valid for."""
    if any(step > most for step, most in zip(spacing_um, COARSEST_UM, strict=True)):
        raise InputError(
            f"A spacing of {times(spacing_um)} µm (z, y, x) is too coarse to show "
            f"cortical capillaries: the limit is {COARSEST_UM[0]:g} µm in depth and {COARSEST_UM[1]:g} µm laterally. "
            "Check the spacing and its unit."
        )
    ratios = np.divide(spacing_um, np.clip(spacing_um, models.spacing_um.min, models.spacing_um.max))
    return tuple(
        n if 1 / _SPACING_TOLERANCE <= ratio <= _SPACING_TOLERANCE else max(round(n * float(ratio)), 1)
        for n, ratio in zip(shape, ratios, strict=True)
    )


def depth_seen(models: ModelSet) -> int:
    """From how many slices above and below it the scan can change the result in a zone."""
    zone = Zone.of(np.array([[[0]], [[1]]], np.int32))
    for stage in reversed(stages_of(models)):
        zone = stage.needs(zone).grown(stage.network.alignment)
    return int(zone.stop.max())


def stage_zones(stages: Sequence[Stage], zone: Zone) -> list[Zone]:
    """Where each stage's output must be right, for the last one's to be right in `zone`."""
    zones = [zone]
    for stage in reversed(stages[1:]):
        zones.insert(0, stage.needs(zones[0]))
    return zones


def segment(
    scan: Block,
    wanted: Box,
    zone: Zone,
    models: ModelSet,
    runner: Runner,
    job: Job,
    compute: Compute = Stage.compute,
) -> tuple[Block, Block]:
    """The enhanced volume and the mask of a preprocessed scan, right where the box `wanted` meets `zone`."""
    stages, reaches = stages_of(models), [wanted]
    zones = stage_zones(stages, zone)
    for stage, own in zip(stages[:0:-1], zones[:0:-1], strict=True):
        reaches.insert(0, stage.reach(reaches[0], scan.shape, own))
    blocks = {"scan": scan}
    for stage, box, own in zip(stages, reaches, zones, strict=True):
        blocks[stage.output] = compute(replace(stage, in_place=True), blocks, box, runner, job, own)
    return blocks["enhanced"], blocks["mask"]


def map_back(enhanced: Block, mask: Block, box: Box, shape: tuple[int, ...], job: Job) -> tuple[Block, Block]:
    """At least `box` of both volumes on the input's grid, whose size is `shape`."""
    if mask.shape == shape:
        return enhanced, mask
    with job.stage("resample"):
        greys, vessels = enhanced.volume(job), mask.volume(job)
        enhanced, mask = (Block.zeros(box, shape, dtype, job) for dtype in (np.float32, bool))

        def fill(z0: int, z1: int) -> None:
            for z in range(z0, z1):
                plane = (slice(box[0].start + z, box[0].start + z + 1), *box[1:])
                enhanced.values[z] = grey = resample(greys, shape, Job(1), box=plane)
                lean = _TIE_BREAK * (grey.clip(0, 1) - _AT_WALL)
                mask.values[z] = resample(vessels, shape, Job(1), box=plane, cubic=True) + lean > 0.5

        job.map_slabs(fill, mask.values.shape)
    return enhanced, mask


def _cleaned(mask: Array, step: MaskStep, inputs: Mapping[str, Array], job: Job) -> Array:
    match step:
        case manifest.KeepInput():
            return np.asarray(mask | inputs["mask"])
        case manifest.Close():
            return close(mask, job)
        case manifest.Smooth():
            return smooth(mask, step.sigma, step.above, job)
        case manifest.RemoveSmall():
            return remove_small(mask, step.voxels, job, in_place=True)
        case manifest.RemoveNoise():
            # Speckle can mimic a faint, short capillary anywhere, but not a clear one.
            if np.count_nonzero(mask) >= step.fraction * mask.size:
                return mask
            clear = remove_small(mask & (inputs["enhanced"] > step.above), step.voxels, job)
            return mask if clear.any() else np.zeros_like(mask)


def _step_reach(step: MaskStep) -> int:
    """From how many voxels away the step's result can be changed. A component that reaches so far is not small."""
    match step:
        case manifest.Close():
            return 2
        case manifest.Smooth():
            return gaussian_radius(step.sigma)
        case manifest.RemoveSmall():
            return step.voxels
    return 0
