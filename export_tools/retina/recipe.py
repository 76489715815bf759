"""Train the two networks and write their model set."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from export_tools.int8 import to_int8
from export_tools.model_set import Export, Form, write_model_set
from export_tools.retina.examples import Examples, Sources
from export_tools.retina.unet import UNet
from export_tools.training.loop import Schedule, optimise
from octa_rt.inference.model_set import ModelSet

LEVELS = {"all": ((32, 1, 2), (32, 1, 1), (48, 2, 0)), "large": ((32, 1, 2), (48, 2, 1), (64, 3, 0))}
"""Whether a vessel is a large one takes more context to tell than whether there is one."""

_BATCH, _RATE, _TUNING_RATE = 8, 0.003, 0.0015
_STEEPNESS = 4
"""Logits times this give a mask that is nearly binary and still has a gradient."""
_DENSITY_PIXELS = 32
_THRESHOLDS = {"all": 0.45, "large": 0.5}
"""At 0.5, noise would still thin the mask of all vessels by a few percent."""
_BYTES_PER_PIXEL = 200


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, Dice, and the error of the local density. Without the last, doubt would thin the mask."""
    found = logits.sigmoid()
    dice: Tensor = (2 * (found * labels).sum() + 1) / (found.sum() + labels.sum() + 1)
    excess = functional.avg_pool2d((_STEEPNESS * logits).sigmoid() - (labels > 0.5).float(), _DENSITY_PIXELS)
    return (
        functional.binary_cross_entropy_with_logits(logits, labels) + 0.5 * (1 - dice) + excess.abs().mean()
    )


def train(
    name: str,
    sources: Sources,
    steps: int,
    seed: int,
    checkpoints: Path,
    device: str,
    report: Callable[[int, float], object],
    start: ModelSet | None = None,
) -> tuple[UNet, Examples]:
    """Train the network `all` or `large`, or resume a run with the same data, length and seed.

    It begins with the weights of `start`, if that is given.
    """
    torch.manual_seed(seed)
    network, data = UNet(LEVELS[name]), hashlib.sha256()
    if start:
        data.update(weights := start.read(start.networks[name].files["cpu"]))
        network.load_onnx(onnx.load_from_string(weights))
    network.to(device)
    examples = Examples(sources, name == "all", seed, meshes=min(2 + steps // 8, 96))

    def loss(_: int, rng: np.random.Generator, __: bool) -> Tensor:
        images, labels = torch.from_numpy(examples.batch(_BATCH, rng)).to(device)
        return _loss(network(images).float(), labels)

    for pair in (*sources.trees, *sources.real, *sources.drawn):
        data.update(pair.image.tobytes() + pair.label.tobytes())
    checkpoints.mkdir(parents=True, exist_ok=True)
    checkpoint = checkpoints / f"{name}_{steps}_{seed}_{data.hexdigest()[:12]}.pt"
    schedule = Schedule(steps, _TUNING_RATE if start else _RATE, seed, falling_share=0.8)
    optimise(network, loss, schedule, checkpoint, report)
    return network.cpu(), examples


def export(trained: Mapping[str, tuple[UNet, Examples]], folder: Path, origin: Mapping[str, Any]) -> ModelSet:
    """Write the ONNX files and their manifest. The examples calibrate the int8 forms."""
    exports = {}
    for name, (network, examples) in trained.items():
        model, tile = network.to_onnx(), (1, 4096, 4096)
        images = examples.batch(64, np.random.default_rng(0))[0]
        forms = {
            "cpu": Form(model, tile, _BYTES_PER_PIXEL),
            "cpu-fast": Form(to_int8(model, images[:, :, None]), tile, _BYTES_PER_PIXEL),
        }
        alignment = (1, network.alignment, network.alignment)
        exports[name] = Export(
            forms, ["flow"], (0, 0, 0), alignment, threshold=_THRESHOLDS[name], whole_slices=True
        )
    return write_model_set(
        folder,
        exports,
        name=folder.resolve().name,
        origin=origin,
        finest_um=(0.05, 7.5, 7.5),
        coarsest_um=(500, 30, 30),
        preprocessing={"method": "retina_gamma"},
        stages=(),
    )
