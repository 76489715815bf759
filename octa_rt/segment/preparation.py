"""What is learnt from the raw scan before the networks run, so that it can then be freed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.filters.contrast import tissue_contrast
from octa_rt.filters.levels import Canonical, canonical, pedestal
from octa_rt.filters.normalise import median_log
from octa_rt.filters.padding import unpadded_box
from octa_rt.filters.preview import GreyScan
from octa_rt.filters.region import Region, find_region
from octa_rt.filters.region.mirror import mirror_outside
from octa_rt.filters.resample import resample
from octa_rt.filters.scale import sample_rows
from octa_rt.inference.blocks import packed
from octa_rt.inference.model_set import ModelSet
from octa_rt.io.volume import Volume
from octa_rt.segment.cortex import working_shape


@dataclass(frozen=True)
class Prepared:
    """The boxes count the input's voxels."""

    roi: Box
    content: Box
    """The scan without its outer planes of padding: what the networks' input covers."""
    part: Box
    """Where the two overlap: what may be measured."""
    found: Region
    """The region that was found, counted from the corner of `part`."""
    preview: GreyScan
    """An 8-bit copy of `part`."""
    clipped: Array
    """Which voxels on the `lattice` of `part` were clipped."""
    facts: dict[str, Any]


def prepare(
    data: Array,
    spacing_um: Spacing,
    settings: Settings,
    models: ModelSet,
    job: Job,
    choose: Callable[[Array, Box], Array],
    structure: Volume | None = None,
) -> tuple[Array, Prepared]:
    """The networks' input, packed, and the rest.

    `choose` gives the bounds to measure, from those found in a box. `structure` is the OCT on the grid of `data`.
    """
    # Padding is cut off first, so that it changes neither the statistics nor the networks' alignment.
    roi, content = boxes.roi_box(settings.roi, data.shape), unpadded_box(data)
    part = boxes.overlap(roi, content)
    if min(boxes.extent(part)) <= 0:
        raise InputError("The ROI holds nothing but the padding around the scan.")
    stored = canonical(data[content], settings.scale, job)
    box = boxes.within(part, content)
    preview = GreyScan.of(stored.values[box], stored.scale, job, stored.ceiling)
    clipped = stored.values[box][boxes.lattice(boxes.extent(part))] >= stored.ceiling
    found = find_region(
        stored.values,
        spacing_um,
        job,
        None if structure is None else canonical(structure.data[content], None, job).values,
    )
    scan, facts = preprocess(stored, spacing_um, models, job, choose(found.bounds, content))
    del stored
    return packed(scan, job), Prepared(roi, content, part, found.within(box), preview, clipped, facts)


def preprocess(
    stored: Canonical, spacing_um: Spacing, models: ModelSet, job: Job, bounds: Array | None = None
) -> tuple[Array, dict[str, Any]]:
    """The networks' input on their own grid, and what the summary should say of it. It uses up `stored`.

    What lies outside the (2, y, x) `bounds` is replaced. Without them every voxel stays, as training needs.
    """
    scan, scale = stored.values, stored.scale
    tissue = find_region(scan, spacing_um, job).bounds if bounds is None else bounds
    shape = working_shape(scan.shape, spacing_um, models)
    steps = tuple(step * old / new for step, old, new in zip(spacing_um, scan.shape, shape, strict=True))
    parameters = msgspec.to_builtins(models.preprocessing)
    method = parameters.pop("method")
    record = {"method": method, "resampled_to_um": None if shape == scan.shape else steps}

    def on_grid(volume: Array) -> Array:
        return volume if volume.shape == shape else resample(volume, shape, job, average=True)

    if method == "median_log":
        mirror_outside(scan, bounds, job)
        rows = sample_rows(scan)
        parameters["pedestal"] = max(pedestal(rows[rows > 0]), 0) if rows.any() else 0
        # A median must span as much tissue as it did in training: on a coarser grid it would erase capillaries.
        scan, facts = median_log(on_grid(scan), scale, job, **parameters)
    else:
        scan, facts = tissue_contrast(scan, tissue, spacing_um, scale, job)
        mirror_outside(scan, bounds, job)
    return on_grid(scan), record | facts | stored.facts
