"""What is learnt from the raw scan before the networks run, so that it can then be freed."""

import math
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
from octa_rt.core.zone import Zone
from octa_rt.filters.contrast import contrast_by_slice
from octa_rt.filters.levels import Canonical, canonical, pedestal
from octa_rt.filters.normalise import median_log
from octa_rt.filters.preview import GreyScan
from octa_rt.filters.region import Region, find_region
from octa_rt.filters.region.mirror import mirror_outside
from octa_rt.filters.resample import resample
from octa_rt.filters.scale import sample_rows
from octa_rt.inference.blocks import Block, pack
from octa_rt.inference.model_set import ModelSet
from octa_rt.io.padding import unpadded_box
from octa_rt.io.volume import Volume
from octa_rt.segment.cortex import depth_seen, working_shape

_TRACED_MARGIN_UM = 60.0
"""Above and below the region. The graph and the diameters look no further beyond a vessel."""


@dataclass(frozen=True)
class Prepared:
    """The boxes count the input's voxels."""

    roi: Box
    content: Box
    """The scan without its outer planes of padding: what the networks' input covers."""
    shown: Box
    """Where the two overlap."""
    part: Box
    """Its slices that lie near the region: what may be measured."""
    bounds: Array
    """(2, y, x) the depths of `content` in which the networks run."""
    found: Region
    """The region that was found, counted from the corner of `part`."""
    preview: GreyScan
    """An 8-bit copy of `shown`."""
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
) -> tuple[Block, Prepared]:
    """The networks' input, and the rest.

    `choose` gives the bounds to measure, from those found in a box. `structure` is the OCT on the grid of `data`.
    """
    # Padding is cut off first, so that it changes neither the statistics nor the networks' alignment.
    roi, content = boxes.roi_box(settings.roi, data.shape), unpadded_box(data)
    shown = boxes.overlap(roi, content)
    if min(boxes.extent(shown)) <= 0:
        raise InputError("The ROI holds nothing but the padding around the scan.")
    stored = canonical(data[content], settings.scale, job)
    in_content = boxes.within(shown, content)
    # Much of the search for the region is serial.
    with job.meanwhile(
        partial(GreyScan.of, stored.within(in_content), stored.scale, clipped_at=stored.ceiling)
    ) as grey:
        oct = None if structure is None else canonical(structure.data[content], None, job)
        found = find_region(stored, spacing_um, job, oct)
        del oct
        bounds = choose(found.bounds, content)
        box = in_content
        if near := Zone.of(bounds).around(in_content):
            wider = boxes.grown(near, [math.ceil(_TRACED_MARGIN_UM / spacing_um[0])] * 3, stored.shape)
            box = (boxes.overlap(wider, in_content)[0], *in_content[1:])
        clipped = stored.within(box)[boxes.lattice(boxes.extent(box))] >= stored.ceiling
        scan, facts = network_input(stored, spacing_um, models, job, bounds)
        preview = grey()
    part = tuple(slice(s.start + at, s.stop + at) for s, at in zip(box, boxes.corner(content), strict=True))
    return scan, Prepared(roi, content, shown, part, bounds, found.within(box), preview, clipped, facts)


def preprocess(
    stored: Canonical, spacing_um: Spacing, models: ModelSet, job: Job, bounds: Array | None = None
) -> tuple[Array, dict[str, Any]]:
    """As `network_input`, but in float32, as training needs. Without `bounds`, every voxel stays."""
    tissue = find_region(stored, spacing_um, job).bounds if bounds is None else bounds
    scan, facts = network_input(stored, spacing_um, models, job, tissue, mirrored=bounds is not None)
    return scan.values * scan.unit, facts


def network_input(
    stored: Canonical, spacing_um: Spacing, models: ModelSet, job: Job, bounds: Array, mirrored: bool = True
) -> tuple[Block, dict[str, Any]]:
    """The packed scan on the networks' own grid, and what the summary should say of it.

    What lies outside the (2, y, x) `bounds` is `mirrored`, as far as the networks can see, and 0 from there on.
    """
    shape = working_shape(stored.shape, spacing_um, models)
    steps = tuple(step * old / new for step, old, new in zip(spacing_um, stored.shape, shape, strict=True))
    parameters = msgspec.to_builtins(models.preprocessing)
    method = parameters.pop("method")
    record = {"method": method, "resampled_to_um": None if shape == stored.shape else steps}

    if method == "median_log":
        values = stored.values
        mirror_outside(values, bounds if mirrored else None, job)
        rows = sample_rows(values)
        parameters["pedestal"] = max(pedestal(rows[rows > 0]), 0) if rows.any() else 0
        # A median must span as much tissue as it did in training: on a coarser grid it would erase capillaries.
        values = values if values.shape == shape else resample(values, shape, job, average=True)
        values, facts = median_log(values, stored.scale, job, **parameters)
        scan = job.memory.zeros(shape, np.uint16)
        job.map_slabs(lambda z0, z1: pack(values[z0:z1], scan[z0:z1]), shape)
        return Block.whole(scan), record | facts | stored.facts

    convert, facts = contrast_by_slice(stored, bounds, spacing_um, stored.scale)
    whole = boxes.whole(stored.shape)
    tissue = (mirrored and Zone.of(bounds).around(whole)) or whole
    seen = boxes.grown(
        tissue, [math.ceil(depth_seen(models) * steps[0] / spacing_um[0]) + 2] * 3, stored.shape
    )[0]
    scan = job.memory.zeros(stored.shape, np.uint16, seen.stop - seen.start)

    def fill(z0: int, z1: int) -> None:
        for z in range(tissue[0].start + z0, tissue[0].start + z1):
            convert(plane := stored[z], z)
            pack(plane, scan[z])

    job.map_slabs(fill, (boxes.extent(tissue)[0], *stored.shape[1:]))
    if mirrored:
        mirror_outside(scan[seen], (bounds - seen.start).clip(0), job)
    return Block.whole(_resampled(scan, seen, shape, job)), record | facts | stored.facts


def _resampled(scan: Array, depths: slice, shape: tuple[int, ...], job: Job) -> Array:
    """A packed scan on a grid of `shape`. Only its `depths` hold anything."""
    if scan.shape == shape:
        return scan
    first, stop = (depth * shape[0] // len(scan) for depth in (depths.start, depths.stop))
    out, lines = job.memory.zeros(shape, np.uint16, stop - first), boxes.whole(shape)[1:]

    def fill(z0: int, z1: int) -> None:
        for z in range(first + z0, first + z1):
            plane = resample(scan, shape, Job(1), box=(slice(z, z + 1), *lines), average=True)
            np.add(plane[0], np.float32(0.5), out=out[z], casting="unsafe")

    job.map_slabs(fill, (stop - first, *shape[1:]))
    return out
