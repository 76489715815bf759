"""The three networks. Each works at a quarter or half of the resolution, where 2D convolutions are cheap."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from export_tools.training.layers import Conv, Expand, Upsample, depth, plane
from octa_rt.errors import InputError

INPUT_CENTRE, INPUT_GAIN = 0.25, 3.0
"""Bring the preprocessed scan's background to 0 and its spread to about 1."""


class Network(nn.Module):
    """(N, C, Z, Y, X) images to (N, 1, Z, Y, X) logits, for sizes that are multiples of 4.

    `detail` is a second, finer look at the images, which is added to the output of `context`.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        context: Sequence[nn.Module],
        detail: Conv | None,
        finish: Sequence[nn.Module],
    ) -> None:
        super().__init__()
        self.inputs = tuple(inputs)
        self.context, self.detail, self.finish = nn.Sequential(*context), detail, nn.Sequential(*finish)

    def forward(self, *images: Tensor) -> Tensor:
        x = torch.stack([image[:, 0] for image in images], dim=-1).permute(0, 4, 1, 2, 3)
        x = (x - INPUT_CENTRE) * INPUT_GAIN
        features = self.context(x)
        if self.detail is not None:
            features = (features + self.detail.linear(x)).relu_()
        logits: Tensor = self.finish(features)
        return logits.float()


def _head(channels: int, factor: int) -> Expand:
    """Starts near the share of vessel in tissue, so that the first steps need not learn it."""
    return Expand(channels, 1, (factor, factor, factor), bias=-3.0)


class Networks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        c = 48
        # Tails are long and narrow, so the context reaches more than twice as far in depth as across.
        wide = [plane(c), depth(c), depth(c, 2), plane(c), plane(c), depth(c, 4), depth(c, 2), depth(c)]
        self.enhvess = Network(
            ["scan"],
            [Conv(1, c, (6, 6, 6), stride=4), *wide, Upsample(c, 32)],
            Conv(1, 32, (6, 4, 4), stride=2),
            [plane(32), depth(32), _head(32, 2)],
        )
        self.segvess = Network(
            ["scan", "enhanced"], [Conv(2, 16, (4, 4, 4), stride=2), plane(16)], None, [_head(16, 2)]
        )
        self.convess = Network(
            ["scan", "enhanced", "mask"],
            [Conv(3, c, (4, 4, 4), stride=4), plane(c), depth(c), depth(c), depth(c), plane(c)],
            None,
            [_head(c, 4)],
        )

    def save(self, path: Path) -> None:
        np.savez(path, **{name: value.cpu().numpy() for name, value in self.state_dict().items()})

    def load(self, path: Path) -> None:
        try:
            with np.load(path) as arrays:
                self.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays})
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{path} does not hold these networks' weights ({error}). Start from `bundled`, or from a model "
                "set that `octa-rt-export train` wrote."
            ) from None
