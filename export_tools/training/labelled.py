"""A lab's own scan and labels as a training example, with a part held back to judge the training by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import octa_rt
from export_tools.training.batches import CROP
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

UNLABELLED, BACKGROUND, VESSEL = 0, 1, 2
_HELD_BACK = 0.2
"""The share of the labelled vessel that training does not see."""
_PAINTED_ENHANCEMENT = 0.75
"""A stroke does not show where its vessel's centreline runs. This is the ideal enhancement's mean over a lumen."""
_MOST_WEIGHT = 20.0
"""Few labels count for more, as if they filled their crop, but by no more than this."""
_DARK = 0.4
"""Preprocessed tissue is about 0.25 bright and a vessel 1. Labels that are darker than this mark no vessels."""


@dataclass(frozen=True)
class Labelled:
    name: str
    example: Example
    """Without the labels that are held back."""
    is_complete: bool
    scan: Array
    options: Mapping[str, Any]
    """How `scan` is analysed."""
    held_back: Array
    """The (z, y, x) labels that are held back, on the scan's own grid."""

    def held_back_dice(self, pipeline: octa_rt.Pipeline) -> float:
        """Of the analysis's mask, over the voxels that were labelled and held back."""
        mask = pipeline.run(self.scan, axes="zyx", check_orientation=False, **self.options).mask
        found, vessel = mask & (self.held_back != UNLABELLED), self.held_back == VESSEL
        return float(2 * np.sum(found & vessel) / (found.sum() + vessel.sum()))


def load_labelled(
    scan_path: Path,
    labels_path: Path,
    models: ModelSet,
    *,
    sparse: bool = False,
    spacing_um: Sequence[float] | None = None,
    axes: str | None = None,
    scale: str | None = None,
) -> Labelled:
    """Read both files, and prepare the scan as an analysis with `models` would.

    `sparse` labels hold the three values above. Other labels are a complete mask, nonzero in the vessels.
    """
    job, settings = Job(), Settings()
    volume = load_scan(scan_path, spacing_um=spacing_um, axes=axes, settings=settings, job=job)
    spacing = volume.spacing_um
    assert spacing is not None

    stored = octa_rt.read_volume(labels_path, axes=axes).data
    if stored.shape != volume.data.shape:
        raise InputError(
            f"The labels {labels_path} have the shape {stored.shape} but their scan has {volume.data.shape}. "
            "Give each scan with the labels that were drawn on it."
        )
    scan, facts = preprocess(canonical(volume.data, scale, job), spacing, models, job)
    _check_values(stored, resample(scan, stored.shape, job), labels_path, sparse)
    labels = stored.astype(np.uint8) if sparse else (stored != 0) + np.uint8(BACKGROUND)
    held_back = labels * _held_back_part(labels == VESSEL, labels_path)

    taught = labels - held_back
    known = resample(taught != UNLABELLED, scan.shape, job, average=True)
    vessel = resample((taught if sparse else labels) == VESSEL, scan.shape, job, average=True)
    if sparse:
        # Resampling thins a stroke that lies in one slice, so a voxel takes the label that most of its labels have.
        ideal, centrelines = _PAINTED_ENHANCEMENT * (vessel > known / 2), np.zeros(scan.shape, bool)
        known /= np.maximum(ndimage.uniform_filter(known, CROP), 1 / _MOST_WEIGHT)
    else:
        centrelines = octa_rt.skeletonize(vessel > 0.5)
        ideal = ideal_enhancement(vessel > 0.5, centrelines, facts["resampled_to_um"] or spacing)
    example, options = Example(scan, ideal, centrelines, known), {"spacing_um": spacing, "scale": scale}
    return Labelled(scan_path.name, example, not sparse, volume.data, options, held_back)


def _check_values(labels: Array, scan: Array, path: Path, sparse: bool) -> None:
    """Refuse labels that would teach the opposite of what was meant. `scan` is preprocessed, on their grid."""
    values = set(np.unique(labels).tolist()) - {UNLABELLED}
    if values == {BACKGROUND, VESSEL}:
        background, vessel = (np.median(scan[labels == value]) for value in (BACKGROUND, VESSEL))
        if sparse and vessel < _DARK < background:
            raise InputError(f"The labels in {path} seem to be swapped: 1 must be background, and 2 vessel.")
        if not sparse and background < _DARK < vessel:
            raise InputError(
                f"The value 1 in {path} marks dark tissue, which --labelled would teach as vessel. If 0 is "
                "unlabelled, 1 background and 2 vessel, give the files with --sparse."
            )
    elif sparse:
        raise InputError(
            f"Sparse labels are 0 for unlabelled, 1 for background and 2 for vessel, and need some of both. {path} "
            f"holds {', '.join(f'{value:g}' for value in np.unique(labels)[:6])}. Give a complete mask with --labelled."
        )
    if not sparse and not 0 < (share := np.mean(labels != 0)) < 0.6:
        raise InputError(
            f"The mask {path} marks {share:.0%} of the volume. Vessels must be nonzero and the rest zero."
        )


def _held_back_part(vessel: Array, path: Path) -> Array:
    """A mask of the far end of the volume, along y or x, whichever the labelled vessels spread over more.

    It is one block, since voxels picked at random would lie beside those that were trained on.
    """
    counts = {axis: vessel.sum(axis=(0, 3 - axis)) for axis in (1, 2)}
    axis = max(counts, key=lambda axis: np.count_nonzero(counts[axis]))
    beyond = np.cumsum(counts[axis]) > (1 - _HELD_BACK) * counts[axis].sum()
    if not counts[axis][~beyond].any():
        raise InputError(f"{path} marks too little vessel to hold a part of it back. Label more vessels.")
    return np.asarray(beyond[:, None] if axis == 1 else beyond)


def ideal_enhancement(mask: Array, centrelines: Array, spacing_um: Spacing) -> Array:
    """The simulator's profile for a drawn mask: 1 on the centrelines, falling to 0.5 at the wall."""
    to_wall = ndimage.distance_transform_edt(mask, spacing_um)[mask] - min(spacing_um) / 2
    to_axis = ndimage.distance_transform_edt(~centrelines, spacing_um)[mask]
    image = np.zeros(mask.shape, np.float32)
    image[mask] = 1 - (to_axis / (to_axis + to_wall)) ** 2 / 2
    return image
