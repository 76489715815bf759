"""What is learnt from the raw scan before the networks run, so that it can then be freed."""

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
from octa_rt.filters.resample import resample
from octa_rt.filters.scale import sample_rows
from octa_rt.filters.tissue import find_tissue
from octa_rt.inference.blocks import packed
from octa_rt.inference.model_set import ModelSet
from octa_rt.segment.cortex import working_shape


@dataclass(frozen=True)
class Prepared:
    """The boxes count the input's voxels."""

    roi: Box
    content: Box
    """The scan without its outer planes of padding: what the networks' input covers."""
    part: Box
    """Where the two overlap: what is measured."""
    tissue: Array
    """As `find_tissue` gives it, for `part`."""
    preview: GreyScan
    """An 8-bit copy of `part`."""
    facts: dict[str, Any]


def prepare(
    data: Array, spacing_um: Spacing, settings: Settings, models: ModelSet, job: Job
) -> tuple[Array, Prepared]:
    """The networks' input, packed, and the rest."""
    # Padding is cut off first, so that it changes neither the statistics nor the networks' alignment.
    roi, content = boxes.roi_box(settings.roi, data.shape), unpadded_box(data)
    part = boxes.overlap(roi, content)
    if min(boxes.extent(part)) <= 0:
        raise InputError("The ROI holds nothing but the padding around the scan.")
    stored = canonical(data[content], settings.scale, job)
    z, y, x = boxes.within(part, content)
    preview = GreyScan.of(stored.values[z, y, x], stored.scale, job)
    scan, tissue, facts = preprocess(stored, spacing_um, models, job)
    del stored
    return packed(scan, job), Prepared(roi, content, part, tissue[:, y, x] - z.start, preview, facts)


def preprocess(
    stored: Canonical, spacing_um: Spacing, models: ModelSet, job: Job
) -> tuple[Array, Array, dict[str, Any]]:
    """The networks' input on their own grid, the tissue, and what the summary should say. It uses up `stored`."""
    scan, scale = stored.values, stored.scale
    tissue = find_tissue(scan, spacing_um, job)
    shape = working_shape(scan.shape, spacing_um, models)
    steps = tuple(step * old / new for step, old, new in zip(spacing_um, scan.shape, shape, strict=True))
    parameters = msgspec.to_builtins(models.preprocessing)
    method = parameters.pop("method")
    record = {"method": method, "resampled_to_um": None if shape == scan.shape else steps}

    def on_grid(volume: Array) -> Array:
        return volume if volume.shape == shape else resample(volume, shape, job, average=True)

    if method == "median_log":
        rows = sample_rows(scan)
        parameters["pedestal"] = max(pedestal(rows[rows > 0]), 0) if rows.any() else 0
        # A median must span as much tissue as it did in training: on a coarser grid it would erase capillaries.
        scan, facts = median_log(on_grid(scan), scale, job, **parameters)
    else:
        scan, facts = tissue_contrast(scan, tissue, spacing_um, scale, job)
    return on_grid(scan), tissue, record | facts | stored.facts
