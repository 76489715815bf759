"""A plain 3D U-Net (Çiçek et al., MICCAI 2016), trained on the bundled networks' data as their peer."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from export_tools.training.batches import Crops, crops_at
from export_tools.training.examples import Simulator
from export_tools.training.loop import Schedule, optimise
from export_tools.training.objectives import narrow_spaces, segmentation_loss
from octa_rt.core.arrays import Array
from octa_rt.simulate import VesselNetwork

_WIDTHS = (8, 16, 32)


def _block(inputs: int, outputs: int) -> nn.Module:
    layers = [
        (nn.Conv3d(n, outputs, 3, padding=1), nn.BatchNorm3d(outputs), nn.ReLU()) for n in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(a, b) for a, b in zip((1, *_WIDTHS), _WIDTHS, strict=False))
        self.widen = nn.ModuleList(nn.ConvTranspose3d(2 * n, n, 2, stride=2) for n in _WIDTHS[-2::-1])
        self.up = nn.ModuleList(_block(2 * n, n) for n in _WIDTHS[-2::-1])
        self.head = nn.Conv3d(_WIDTHS[0], 1, 1)
        nn.init.constant_(self.head.get_parameter("bias"), -3)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(functional.max_pool3d(x, 2) if skips else x)
            skips.append(x)
        for widen, block, skip in zip(self.widen, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([widen(x), skip], dim=1))
        logits: Tensor = self.head(x)
        return logits.float()


def train_unet(
    steps: int, checkpoint: Path, real_graphs: Sequence[VesselNetwork]
) -> Callable[[Array], Array]:
    """Train or resume. The result maps a preprocessed scan, in multiples of 4 voxels, to probabilities."""
    torch.manual_seed(0)
    unet, crops = UNet(), Crops(Simulator(0, real_graphs).example, annotate=narrow_spaces)
    unet.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def objective(step: int, rng: Generator, polishing: bool) -> Tensor:
        scan, *truth = crops_at(crops.places(step, rng, 3))
        return segmentation_loss(unet(scan), *truth)

    optimise(unet, objective, Schedule(steps, 0.005, 0), checkpoint, lambda done, loss: None)
    unet.eval()

    @torch.no_grad()
    def predict(scan: Array) -> Array:
        return np.asarray(unet(torch.from_numpy(scan)[None, None]).sigmoid()[0, 0])

    return predict
