"""A lab's own scan and mask as a training example."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

import octa_rt
from export_tools.training.examples import Example
from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.filters.levels import canonical
from octa_rt.filters.resample import resample
from octa_rt.inference.model_set import ModelSet
from octa_rt.io.scan import load_scan
from octa_rt.segment.preparation import preprocess


def load_labelled(
    scan_path: Path,
    mask_path: Path,
    models: ModelSet,
    *,
    spacing_um: Sequence[float] | None = None,
    axes: str | None = None,
    scale: str | None = None,
) -> Example:
    """Read both files, and prepare the scan as an analysis with `models` would."""
    job, settings = Job(), Settings()
    volume = load_scan(scan_path, spacing_um=spacing_um, axes=axes, settings=settings, job=job)
    spacing = volume.spacing_um
    assert spacing is not None
    mask = load_scan(mask_path, spacing_um=spacing, axes=axes, settings=settings, job=job, kind="mask").data
    if mask.shape != volume.data.shape:
        raise InputError(
            f"The mask {mask_path} has the shape {mask.shape} but its scan has {volume.data.shape}. "
            "Give each scan with the mask that was drawn on it."
        )
    if not 0 < mask.mean() < 0.6:
        raise InputError(
            f"The mask {mask_path} marks {mask.mean():.0%} of the volume. Vessels must be nonzero and the rest zero."
        )
    scan, facts = preprocess(canonical(volume.data, scale, job), spacing, models, job)
    mask = resample(mask, scan.shape, job, average=True) > 0.5
    centrelines = octa_rt.skeletonize(mask)
    return Example(
        scan, ideal_enhancement(mask, centrelines, facts["resampled_to_um"] or spacing), centrelines
    )


def ideal_enhancement(mask: Array, centrelines: Array, spacing_um: Spacing) -> Array:
    """The simulator's profile for a drawn mask: 1 on the centrelines, falling to 0.5 at the wall."""
    to_wall = ndimage.distance_transform_edt(mask, spacing_um)[mask] - min(spacing_um) / 2
    to_axis = ndimage.distance_transform_edt(~centrelines, spacing_um)[mask]
    image = np.zeros(mask.shape, np.float32)
    image[mask] = 1 - (to_axis / (to_axis + to_wall)) ** 2 / 2
    return image
