"""What is learnt from the raw scan before the networks run, so that it can then be freed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.filters.padding import unpadded_box
from octa_rt.filters.preview import make_preview
from octa_rt.inference.host import packed
from octa_rt.inference.model_set import ModelSet
from octa_rt.segment import cortex as segmentation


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
    scan, tissue, facts = segmentation.preprocess(scan, spacing_um, settings.scale, models, job)
    scan = packed(scan, job)

    # Where the raw scan stays in memory anyway, its preview waits until the peak of memory has passed.
    preview: Callable[[], Array] = partial(make_preview, data[part], facts["scale"], job)
    if not (isinstance(lasting, np.ndarray) and np.may_share_memory(lasting, data)):
        preview = partial(np.asarray, preview())
    z, y, x = boxes.within(part, content)
    return scan, Prepared(roi, content, part, tissue[:, y, x] - z.start, preview, facts)
