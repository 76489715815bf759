"""From an angiogram to its enhanced volume and mask, by the recipe in a model set's manifest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.filters.components import remove_small
from octa_rt.filters.morphology import close, gaussian_radius, smooth
from octa_rt.filters.resample import resample
from octa_rt.inference.host import Runner
from octa_rt.inference.model_set import MANIFEST, ModelSet
from octa_rt.inference.tiling import aligned

COARSEST_UM = (10.0, 6.0, 6.0)
"""A capillary is about 5 µm wide. Depth may be coarser, since most capillaries run across the beam."""

_SPACING_TOLERANCE = 1.12
"""Closer than this to the valid range, resampling would blur more than it helps."""

_PREPROCESSING = {"median_log": {"mean", "std"}, "tissue_contrast": set()}
_OUTPUTS = {"enhvess": "enhanced", "segvess": "mask", "convess": "mask"}
_STEPS = {
    "keep_input": set(),
    "close": set(),
    "smooth": {"sigma", "above"},
    "remove_small": {"voxels"},
    "remove_noise": {"above", "voxels", "fraction"},
}


def check_recipe(models: ModelSet) -> None:
    """Refuse a manifest that this pipeline cannot follow, before any scan is read."""

    def require(condition: object, what: str) -> None:
        if not condition:
            raise InputError(f"{models.folder / MANIFEST} cannot be used: {what}.")

    def numbers_for(entry: Mapping[str, Any], names: set[str]) -> bool:
        return entry.keys() == names and all(
            isinstance(n, int | float) and 0 < n < 1e6 for n in entry.values()
        )

    method, parameters = _split(models.preprocessing, "method")
    require(method in _PREPROCESSING, f"the preprocessing method {method!r} is unknown")
    names = _PREPROCESSING[method]
    require(numbers_for(parameters, names), f"{method} takes the positive numbers {sorted(names)}")
    known = ["scan"]
    for name, output in _OUTPUTS.items():
        require(name in models.networks, f"it has no network {name}")
        network = models.networks[name]
        require(network.inputs and all(x in known for x in network.inputs), f"{name} can only take {known}")
        require(
            (network.threshold is None) == (output != "mask"), "segvess and convess, only, need a threshold"
        )
        for entry in network.mask_steps:
            step, parameters = _split(entry, "step")
            usable = step in _STEPS and output == "mask" and (step != "keep_input" or "mask" in known)
            require(usable and numbers_for(parameters, _STEPS[step]), f"{name} cannot be followed by {entry}")
        known.append(output)


def working_shape(shape: Sequence[int], spacing_um: Spacing, models: ModelSet) -> tuple[int, ...]:
    """The grid that the networks run on: the scan's own, along each axis whose spacing they are valid for."""
    if any(step > most for step, most in zip(spacing_um, COARSEST_UM, strict=True)):
        raise InputError(
            f"A spacing of {' × '.join(f'{step:g}' for step in spacing_um)} µm (z, y, x) is too coarse to show "
            f"cortical capillaries: the limit is {COARSEST_UM[0]:g} µm in depth and {COARSEST_UM[1]:g} µm laterally. "
            "Check the spacing and its unit."
        )
    ratios = np.divide(spacing_um, np.clip(spacing_um, models.finest_um, models.coarsest_um))
    return tuple(
        n if 1 / _SPACING_TOLERANCE <= ratio <= _SPACING_TOLERANCE else max(round(n * float(ratio)), 1)
        for n, ratio in zip(shape, ratios, strict=True)
    )


def map_back(
    enhanced: Array, mask: Array, region: Box, shape: Sequence[int], job: Job
) -> tuple[Array, Array]:
    """The part `region` of both volumes on the input's grid, whose size is `shape`."""
    if mask.shape == tuple(shape):
        return (
            (enhanced, mask)
            if region == boxes.whole(shape)
            else (enhanced[region].copy(), mask[region].copy())
        )
    with job.stage("resample"):
        enhanced = resample(enhanced, shape, job, box=region)
        mapped = np.empty(enhanced.shape, bool)

        def threshold(z0: int, z1: int) -> None:
            slab = (slice(region[0].start + z0, region[0].start + z1), *region[1:])
            # Many voxels fall midway between vessel and background. A fixed rule for them would bias diameters.
            lean = 0.2 * (enhanced[z0:z1].clip(0, 1) - 0.5)
            mapped[z0:z1] = resample(mask, shape, Job(1), box=slab) + lean > 0.5

        job.map_slabs(threshold, mapped.shape)
    return enhanced, mapped


def segment(scan: Array, region: Box, models: ModelSet, runner: Runner, job: Job) -> tuple[Array, Array]:
    """The enhanced volume and the mask of a preprocessed scan: of full size, and right within `region`."""
    regions = _regions(region, scan.shape, models)
    with job.stage("enhvess"):
        placed = {"scan": runner.place(scan)}
        inputs = [placed[x] for x in models.networks["enhvess"].inputs]
        placed["enhanced"] = runner.apply("enhvess", inputs, regions["enhvess"])
        enhanced = runner.fetch(placed["enhanced"])
    mask = np.empty(0, bool)
    for name in ("segvess", "convess"):
        network, before = models.networks[name], mask
        with job.stage(name):
            if before.size:
                placed["mask"] = runner.place(before)
            inputs = [placed[x] for x in network.inputs]
            mask = runner.fetch(runner.apply(name, inputs, regions[name], network.threshold))
        with job.stage(f"{name}_cleanup"):
            for step in network.mask_steps:
                mask = _apply_step(step, mask, before, enhanced, regions[name], job)
    return enhanced, mask


def _apply_step(
    step: Mapping[str, Any], mask: Array, before: Array, enhanced: Array, region: Box, job: Job
) -> Array:
    match step["step"]:
        case "keep_input":
            return np.asarray(mask | before)
        case "close":
            return close(mask, job)
        case "smooth":
            return smooth(mask, step["sigma"], step["above"], job)
        case "remove_noise":
            # Speckle can mimic a faint, short capillary anywhere, but not a clear one.
            if np.count_nonzero(mask[region]) >= step["fraction"] * mask[region].size:
                return mask
            clear = remove_small(mask[region] & (enhanced[region] > step["above"]), step["voxels"], job)
            return mask if clear.any() else np.zeros_like(mask)
        case _:
            return remove_small(mask, step["voxels"], job, in_place=True)


def _reach(step: Mapping[str, Any]) -> int:
    """How far away a voxel can change the step's result. A component that reaches `voxels` away is not small."""
    if step["step"] == "smooth":
        return gaussian_radius(step["sigma"])
    return int({"close": 2, "remove_small": step.get("voxels")}.get(step["step"]) or 0)


def _regions(region: Box, shape: Sequence[int], models: ModelSet) -> dict[str, Box]:
    """Where each network must be right for the final mask to be right in `region`."""
    regions = {}
    for name in reversed(_OUTPUTS):
        network = models.networks[name]
        regions[name] = boxes.grown(region, [sum(map(_reach, network.mask_steps))] * 3, shape)
        # Past the volume's end, the last aligned block reads mirrored voxels from up to one block further in.
        reach = [halo + step for halo, step in zip(network.halo, network.alignment, strict=True)]
        region = boxes.grown(aligned(regions[name], network), reach, shape)
    return regions


def _split(entry: Mapping[str, Any], key: str) -> tuple[str, dict[str, Any]]:
    return str(entry.get(key)), {name: value for name, value in entry.items() if name != key}
