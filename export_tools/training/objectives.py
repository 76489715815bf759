"""What each stage of training minimises.

Connectivity is rewarded by the skeleton recall loss (Kirchhoff et al., ECCV 2024): every voxel of a
centreline counts alike, however thin its vessel.
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from export_tools.training.batches import MARGIN, Crops, crops_at, wider_scans_at
from export_tools.training.examples import Example
from export_tools.training.gaps import between_vessels, pose_gaps
from export_tools.training.networks import Networks
from octa_rt.core.arrays import Array

_CROSS_ENTROPY = 5.0
_SKELETON_RECALL = 0.4
_SHIFT_AGREEMENT = 40.0
_KEEPING_APART = 5.0
"""What a voxel between two close vessels counts for beyond any other: filling it makes a false junction."""
_DICE_SMOOTHING = 500.0
"""In voxels. It keeps a crop with hardly any vessel from ruling the batch."""


def _cross_entropy(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    return _CROSS_ENTROPY * functional.binary_cross_entropy_with_logits(logits, target, weight)


def segmentation_loss(
    logits: Tensor, ideal: Tensor, centrelines: Tensor, between: Tensor, weight: Tensor
) -> Tensor:
    """Cross-entropy, soft Dice and skeleton recall against the lumen, where `ideal` reaches 0.5."""
    lumen, found, lines = (ideal >= 0.5).float(), logits.sigmoid() * weight, centrelines * weight
    overlap, total = ((found * lumen).flatten(1).sum(1), found.addcmul(lumen, weight).flatten(1).sum(1))
    dice = (2 * overlap + _DICE_SMOOTHING) / (total + _DICE_SMOOTHING)
    missed = (lines.sum() - (found * centrelines).sum()) / (lines.sum() + 100)
    return (
        _cross_entropy(logits, lumen, weight.addcmul(weight, between, value=_KEEPING_APART))
        + (1 - dice).mean()
        + _SKELETON_RECALL * missed
    )


def _shift_disagreement(found: Tensor, shift: Array) -> Tensor:
    """Between each crop in the batch's first half and its shifted twin in the second, away from their faces."""
    first, second = found.chunk(2)
    for axis, step in enumerate(shift.tolist(), start=2):
        length = found.shape[axis] - 8 - step
        first, second = first.narrow(axis, 4 + step, length), second.narrow(axis, 4, length)
    return _SHIFT_AGREEMENT * functional.mse_loss(first, second)


def narrow_spaces(example: Example) -> list[Array]:
    """The channel that `segment` needs beside an example's own."""
    return [between_vessels(example.enhanced >= 0.5)]


def segment(networks: Networks, crops: Crops, step: int, rng: Generator, polishing: bool) -> Tensor:
    """EnhVess and SegVess learn together. While `polishing` they also learn to ignore where their grid lies."""
    device, shift = next(networks.parameters()).device, rng.integers(8, size=3)
    places = crops.places(step, rng, 2 if polishing else 3)
    if polishing:
        places += [(volume, start + shift) for volume, start in places]
    scan, ideal, centrelines, between, weight = crops_at(places).to(device)
    enhanced = networks.enhvess(scan, wider=wider_scans_at(places).to(device))
    logits = networks.segvess(scan, enhanced.sigmoid())
    loss = _cross_entropy(enhanced, ideal, weight) + segmentation_loss(
        logits, ideal, centrelines, between, weight
    )
    return loss + _shift_disagreement(logits.sigmoid(), shift) if polishing else loss


@torch.no_grad()
def segmented(networks: Networks, scan: Array) -> list[Array]:
    """EnhVess's output and SegVess's mask for a preprocessed scan."""
    padded = np.pad(scan, [(0, -n % networks.enhvess.alignment) for n in scan.shape], mode="symmetric")
    device = next(networks.parameters()).device
    batch, wider = (
        torch.from_numpy(np.pad(padded, margin, mode="symmetric"))[None, None].to(device)
        for margin in (0, MARGIN[:, None])
    )
    enhanced = networks.enhvess(batch, wider=wider).sigmoid()
    outputs = (enhanced, networks.segvess(batch, enhanced) > 0)
    return [output[0, 0, *map(slice, scan.shape)].cpu().numpy() for output in outputs]


def connect(networks: Networks, crops: Crops, step: int, rng: Generator, polishing: bool) -> Tensor:
    """ConVess learns to fill SegVess's own gaps, and gaps cut into its masks and into true ones."""
    batch = crops_at(crops.places(step, rng, 4))
    for crop in batch.numpy()[:, :, 0].swapaxes(0, 1):
        pose_gaps(crop, rng)
    scan, wanted, _, enhanced, mask, weight = batch.to(next(networks.parameters()).device)
    return 10 * _cross_entropy(networks.convess(scan, enhanced, mask), wanted, weight)
