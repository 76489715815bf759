"""Train the two networks and write their model set."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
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
from octa_rt.core.arrays import Array
from octa_rt.inference.model_set import ModelSet
from octa_rt.inference.sessions import open_session
from octa_rt.segment.retina.orientation import TURNS

LEVELS = {"all": ((32, 1, 2), (32, 1, 1), (48, 2, 0)), "large": ((32, 1, 2), (48, 2, 1), (64, 3, 0))}
"""Whether a vessel is a large one takes more context to tell than whether there is one."""
SEPARABLE_LEVELS = ((32, 2, 3), (48, 2, 1), (64, 2, 0))
"""Of the network that is distilled from `all`. It is deeper and wider, and still takes a third of the time."""

_BATCH, _RATE, _TUNING_RATE = 8, 0.003, 0.0015
_DISTILLING_RATE = 0.005
_LESSONS, _REPEATS = 50, 3
"""Making a teacher's batch costs more than a step, so each run of so many batches is gone through so often."""
_UNLABELLED_SHARE = 0.3
"""Of a teacher's examples. These are real images, whose capillaries have no labels."""
_STEEPNESS = 4
"""Logits times this give a mask that is nearly binary and still has a gradient."""
_DENSITY_PIXELS = 32
_THRESHOLDS = {"all": 0.43, "large": 0.5}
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
    teacher: ModelSet | None = None,
) -> tuple[UNet, Examples]:
    """Train the network `all` or `large`, or resume a run with the same data, length and seed.

    It begins with the weights of `start`, if that is given. With a `teacher` it learns that set's answers in place of
    labels (Hinton et al. 2015), and a new network is separable.
    """
    torch.manual_seed(seed)
    weights, taught = (
        each.read(each.networks[name].files["cpu"]) if each else b"" for each in (start, teacher)
    )
    if start:
        network = UNet.from_onnx(onnx.load_from_string(weights)).to(device)
    else:
        network = UNet(SEPARABLE_LEVELS if teacher else LEVELS[name], separable=bool(teacher)).to(device)
    if teacher:
        sources = replace(sources, real=sources.trees, real_share=_UNLABELLED_SHARE)
    examples = Examples(sources, name == "all", seed, meshes=min(2 + steps // 8, 96))
    session = open_session(taught, "cpu") if teacher else None

    @lru_cache(_LESSONS)
    def lesson(number: int) -> Array:
        assert session is not None
        images = examples.batch(_BATCH, np.random.default_rng([seed, 3, number]))[0]
        return np.stack([images, session.run(None, {"input": images[:, :, None]})[0][:, :, 0]])

    def loss(step: int, rng: np.random.Generator, _: bool) -> Tensor:
        if (
            teacher
        ):  # Shown each answer in any orientation, the pupil learns the teacher's mean over all eight.
            turn = TURNS[rng.integers(len(TURNS))]
            batch = turn.of(lesson(step // (_LESSONS * _REPEATS) * _LESSONS + step % _LESSONS)).copy()
        else:
            batch = examples.batch(_BATCH, rng)
        images, labels = torch.from_numpy(batch).to(device)
        criterion = functional.binary_cross_entropy_with_logits if teacher else _loss
        return criterion(network(images).float(), labels)

    data = hashlib.sha256(weights + b"teacher" * bool(teacher) + taught)
    for pair in (*sources.trees, *sources.real, *sources.drawn):
        data.update(pair.image.tobytes() + pair.label.tobytes())
    checkpoints.mkdir(parents=True, exist_ok=True)
    checkpoint = checkpoints / f"{name}_{steps}_{seed}_{data.hexdigest()[:12]}.pt"
    schedule = Schedule(
        steps, _TUNING_RATE if start else _DISTILLING_RATE if teacher else _RATE, seed, falling_share=0.8
    )
    optimise(network, loss, schedule, checkpoint, report)
    return network.cpu(), examples


def export(trained: Mapping[str, tuple[UNet, Examples]], folder: Path, origin: Mapping[str, Any]) -> ModelSet:
    """Write the ONNX files and their manifest. The examples calibrate the int8 forms."""
    exports = {}
    for name, (network, examples) in trained.items():
        model, tile = network.to_onnx(), (1, 4096, 4096)
        forms = {"cpu": Form(model, tile, _BYTES_PER_PIXEL)}
        if not network.separable:  # That would be slower in integers.
            images = examples.batch(64, np.random.default_rng(0))[0]
            forms["cpu-fast"] = Form(to_int8(model, images[:, :, None]), tile, _BYTES_PER_PIXEL)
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
