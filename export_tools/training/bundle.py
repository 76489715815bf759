"""Trained networks as a model set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from export_tools.int8 import to_int8, unbiased
from export_tools.model_set import Export, Form, write_model_set
from export_tools.training.examples import SPACING_RANGE_UM
from export_tools.training.int8_shortcuts import in_pairs, with_shortcuts
from export_tools.training.networks import LevelNet, Networks, balanced
from export_tools.training.onnx_export import to_onnx
from export_tools.training.patchwise import patchwise
from export_tools.training.rolling import rolling
from octa_rt.inference.model_set import ModelSet, Patches

WEIGHTS = "weights.npz"
_SEGVESS_THRESHOLD, _CONVESS_THRESHOLD = 0.45, 0.4
"""SegVess's keeps faint capillaries whole, and ConVess's, which only ever adds across gaps, errs towards joining."""
_ROLLING_TILE = (8, 256, 256)
"""A slab's depth and a column's sides. Wider columns have less halo, but fall out of the cache."""
_PATCH_CELL, _PATCHED_TILE = (2, 8, 2), (16, 128, 1024)
"""A sixth of such cells touch a vessel. Smaller ones are mostly halo."""
_FLOOR = 0.04
"""SegVess finds no vessel where the enhanced volume is this dark, unless the samples show that it comes close."""
_CLEANUP = (
    {"step": "remove_small", "voxels": 50},
    {"step": "remove_noise", "above": 0.75, "voxels": 70, "fraction": 0.01},
)


def _export(
    network: LevelNet,
    samples: Mapping[str, Tensor],
    tile: tuple[int, int, int],
    threshold: float | None = None,
    mask_steps: Sequence[Mapping[str, Any]] = (),
) -> Export:
    model, halo, windows = to_onnx(network)
    # Most of a halo as wide as the surroundings' is only read and pooled.
    memory, halo_cost = (64, 0.125) if network.surroundings else (48, 1.0)
    # A CPU is quickest on tiles that nearly fit its cache, and a GPU on those with the least halo.
    forms = {"cpu": Form(model, tile, memory), "cuda": Form(model, (512,) * 3, 2 * memory)}
    if network.inputs[-1] == "enhanced":  # Patches are no quicker in 8 bits.
        forms["cpu-exact"] = _in_patches(network, samples)
    elif network.surroundings:
        integers = in_pairs(rolling(_in_8_bits(network, samples, model, halo), windows))
        for key, form in ("cpu-exact", rolling(model, windows)), ("cpu-fast", integers):
            forms[key] = Form(form, _ROLLING_TILE, memory, windows)
    else:
        forms["cpu-fast"] = Form(_in_8_bits(network, samples, model, halo), tile, memory)
    return Export(
        forms,
        network.inputs,
        halo,
        (network.alignment,) * 3,
        threshold,
        mask_steps,
        halo_cost=halo_cost,
        at_free_ends="mask" in network.inputs,
    )


def _in_8_bits(
    network: LevelNet, samples: Mapping[str, Tensor], model: onnx.ModelProto, halo: Sequence[int]
) -> onnx.ModelProto:
    images = [samples[name] for name in network.inputs]
    padded = [
        np.pad(crop, [(n, n) for n in (0, *halo)], "symmetric") for crop in torch.cat(images, 1).numpy()
    ]
    even = to_onnx(balanced(network, images))[0]
    return unbiased(with_shortcuts(to_int8(even, padded, diffuse=True)), model, padded)


def _in_patches(network: LevelNet, samples: Mapping[str, Tensor]) -> Form:
    model, halo = patchwise(network)
    faintest = samples["enhanced"][samples["mask"] > 0].numpy().min(initial=1)
    return Form(model, _PATCHED_TILE, 2, patches=Patches(_PATCH_CELL, halo, min(_FLOOR, float(faintest) / 2)))


@torch.no_grad()
def export_model_set(networks: Networks, scans: Tensor, folder: Path, origin: Mapping[str, Any]) -> ModelSet:
    """Write the ONNX files and their manifest, and the weights that fine-tuning starts from.

    The preprocessed (N, 1, Z, Y, X) `scans` set the ranges of the int8 forms.
    """
    folder.mkdir(parents=True, exist_ok=True)
    networks.cpu().save(folder / WEIGHTS)
    enhanced = networks.enhvess(scans).sigmoid()
    samples = {"scan": scans, "enhanced": enhanced, "mask": (networks.segvess(scans, enhanced) > 0).float()}
    exports = {
        "enhvess": _export(networks.enhvess, samples, (88, 128, 128)),
        "segvess": _export(networks.segvess, samples, (48, 64, 128), _SEGVESS_THRESHOLD),
        "convess": _export(networks.convess, samples, (200, 64, 64), _CONVESS_THRESHOLD, _CLEANUP),
    }
    return write_model_set(
        folder,
        exports,
        name=folder.resolve().name,
        origin=origin,
        finest_um=[SPACING_RANGE_UM[0]] * 3,
        coarsest_um=[SPACING_RANGE_UM[1]] * 3,
        preprocessing={"method": "tissue_contrast"},
    )
