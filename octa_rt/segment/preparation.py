"""What is learnt from the raw scan before the networks run, so that it can then be freed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.filters.contrast import tissue_contrast
from octa_rt.filters.normalise import looks_logarithmic, median_log
from octa_rt.filters.padding import unpadded_box
from octa_rt.filters.preview import make_preview
from octa_rt.filters.resample import resample
from octa_rt.filters.tissue import find_tissue
from octa_rt.inference.blocks import packed
from octa_rt.inference.model_set import ModelSet
from octa_rt.segment.cortex import working_shape


@dataclass(frozen=True)
class Prepared:
    """The boxes count the input's voxels."""

    roi: Box
    content: Box
    """The scan without its zero padding: what the networks' input covers."""
    part: Box
    """Where the two overlap: what is measured."""
    tissue: Array
    """As `find_tissue` gives it, for `part`."""
    preview: Callable[[], Array]
    """Gives an 8-bit copy of `part`."""
    facts: dict[str, Any]


def prepare(
    data: Array, spacing_um: Spacing, settings: Settings, models: ModelSet, job: Job, *, lasting: object
) -> tuple[Array, Prepared]:
    """The networks' input, packed, and the rest. `lasting` is what the caller holds on to in any case."""
    # Padding is cut off first, so that it changes neither the statistics nor the networks' alignment.
    roi, content = boxes.roi_box(settings.roi, data.shape), unpadded_box(data)
    part = boxes.overlap(roi, content)
    if min(boxes.extent(part)) <= 0:
        raise InputError("The ROI holds nothing but the zeros around the scan.")
    scan = np.ascontiguousarray(data[content])
    scan, tissue, facts = preprocess(scan, spacing_um, settings.scale, models, job)
    scan = packed(scan, job)

    # Where the raw scan stays in memory anyway, its preview waits until the peak of memory has passed.
    preview: Callable[[], Array] = partial(make_preview, data[part], facts["scale"], job)
    if not (isinstance(lasting, np.ndarray) and np.may_share_memory(lasting, data)):
        preview = partial(np.asarray, preview())
    z, y, x = boxes.within(part, content)
    return scan, Prepared(roi, content, part, tissue[:, y, x] - z.start, preview, facts)


def preprocess(
    scan: Array, spacing_um: Spacing, scale: str | None, models: ModelSet, job: Job
) -> tuple[Array, Array, dict[str, Any]]:
    """The networks' input on their own grid, the scan's tissue, and what the summary should say of them."""
    tissue, scale_source = find_tissue(scan, spacing_um, job), "given" if scale else "detected"
    surface = min(int(np.median(tissue[0])), len(scan) - 1)
    scale = scale or ("log" if looks_logarithmic(scan[surface:]) else "linear")
    shape = working_shape(scan.shape, spacing_um, models)
    steps = tuple(step * old / new for step, old, new in zip(spacing_um, scan.shape, shape, strict=True))
    parameters = msgspec.to_builtins(models.preprocessing)
    method = parameters.pop("method")
    record = {"method": method, "resampled_to_um": None if shape == scan.shape else steps}

    def on_grid(volume: Array) -> Array:
        return volume if volume.shape == shape else resample(volume, shape, job, average=True)

    if method == "median_log":
        # A median must span as much tissue as it did in training: on a coarser grid it would erase capillaries.
        scan, facts = median_log(on_grid(scan), scale, job, **parameters)
    else:
        scan, facts = tissue_contrast(scan, tissue, spacing_um, scale, job)
    return on_grid(scan), tissue, record | facts | {"scale": scale, "scale_source": scale_source}
