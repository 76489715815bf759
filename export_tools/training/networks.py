"""The three networks. Each works at a quarter or half of the resolution, where 2D convolutions are cheap."""

import copy
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from export_tools.training.layers import Conv, Expand, Layer, Upsample, depth, plane, strongest_channels
from octa_rt.core.errors import InputError

INPUT_CENTRE, INPUT_GAIN = 0.25, 3.0
"""Bring the preprocessed scan's background to 0 and its spread to about 1."""
_FINE_CHANNELS = 16
"""Of EnhVess's finest level, where a channel costs the most. Sets of release 0.2 have 32."""
_FAINTEST = 0.02
"""A channel that stays under this share of the brightest on the samples may well exceed it on other scans."""
POOL = 4
"""The surroundings start from the means of cubes of this many voxels."""


def centred(image: Tensor) -> Tensor:
    return (image - INPUT_CENTRE).mul_(INPUT_GAIN)


def _pooled(image: Tensor) -> Tensor:
    for axis in (2, 3, 4):  # Several times as quick on a CPU as `avg_pool3d`.
        image = image.unflatten(axis, (-1, POOL)).sum(axis + 1)
    return image / POOL**3


def _middle(features: Tensor, size: Sequence[int]) -> Tensor:
    """The central cells, at most `size`. Cut with the channels last, so that the gradient keeps that layout."""
    margins = [max(have - want, 0) // 2 for have, want in zip(features.shape[2:], size, strict=True)]
    box = [slice(margin, -margin or None) for margin in margins]
    return features.permute(0, 2, 3, 4, 1)[:, *box].contiguous().permute(0, 4, 1, 2, 3)


class LevelNet(nn.Module):
    """(N, C, Z, Y, X) images to (N, 1, Z, Y, X) logits, for sizes that are multiples of `alignment`.

    Each level adds its own look at the images to the output of the coarser one. From coarse to fine they
    are `surroundings`, `context`, and `detail` with `finish`.
    """

    def __init__(
        self,
        inputs: Sequence[str],
        context: Sequence[nn.Module],
        finish: Sequence[nn.Module],
        detail: Conv | None = None,
        surroundings: Sequence[nn.Module] = (),
    ) -> None:
        super().__init__()
        self.inputs, self.alignment = tuple(inputs), 2 * POOL if surroundings else 4
        self.context, self.detail, self.finish = nn.Sequential(*context), detail, nn.Sequential(*finish)
        self.surroundings = nn.Sequential(*surroundings)

    def levels(self) -> list[list[Any]]:
        """Those below the surroundings. Each starts with a `Conv` of the images, and ends with a finer grid."""
        if self.detail is None:
            return [[*self.context, *self.finish]]
        return [[*self.context], [self.detail, *self.finish]]

    def around(self, scan: Tensor, shape: Sequence[int]) -> Tensor:
        """The output of the surroundings for the middle of `scan`, of that `shape`."""
        *far, upsample = self.surroundings
        features = nn.Sequential(*far)(centred(_pooled(scan)))
        features = upsample(_middle(features, [n // (2 * POOL) + 2 for n in shape]))
        return _middle(features, [n // POOL for n in shape])

    def forward(self, *images: Tensor, wider: Tensor | None = None) -> Tensor:
        """`wider` is the scan with a margin, which lets a small crop see its true surroundings."""
        x = torch.stack([centred(image[:, 0]) for image in images], dim=-1).permute(0, 4, 1, 2, 3)
        coarser = (
            self.around(images[0] if wider is None else wider, x.shape[2:]) if self.surroundings else None
        )
        for entry, *layers in self.levels():
            features = entry.linear(x)
            coarser = nn.Sequential(*layers)(
                (features if coarser is None else features.add_(coarser)).relu_()
            )
        assert coarser is not None
        return coarser.float()


@torch.no_grad()
def balanced(network: LevelNet, images: Sequence[Tensor]) -> LevelNet:
    """A copy with the same output, whose features all reach about 1 on the `images`.

    An 8-bit tensor has one step for all its channels, and would otherwise leave the faint ones few levels.
    """
    network, tops = copy.deepcopy(network), {}
    levels = [[*network.surroundings]] * bool(network.surroundings) + network.levels()
    # A level's first layer is added to the output of the one before, so the next layer sees what both must share.
    hooks = [
        layer.register_forward_pre_hook(lambda layer, x: tops.update({layer: x[0].amax((0, 2, 3, 4))}))
        for level in levels
        for layer in level[1:]
    ]
    network(*images)
    for hook in hooks:
        hook.remove()
    for number, level in enumerate(levels):
        for before, layer in itertools.pairwise(level):
            top = tops[layer].clamp(min=_FAINTEST * float(tops[layer].max()) + 1e-6)
            getattr(layer, "expand", layer).rescale(inputs=top)
            before.rescale(outputs=1 / top)
            if number and before is level[0]:
                levels[number - 1][-1].expand.rescale(outputs=1 / top)
    return network


def _head(channels: int, factor: int) -> Expand:
    """Starts near the share of vessel in tissue, so that the first steps need not learn it."""
    return Expand(channels, 1, (factor, factor, factor), bias=-3.0)


def _enhvess(fine: int) -> LevelNet:
    c = 48
    # Only from afar does the bright tail of a wide vessel differ from a lumen.
    far = [plane(32), depth(32), depth(32, 2), plane(32), depth(32, 3)]
    surroundings = [Conv(1, 32, (4, 4, 4), stride=2), *far, Upsample(32, c)]
    near = [plane(c), depth(c), plane(c), depth(c, 2), plane(c), depth(c), plane(c)]
    return LevelNet(
        ["scan"],
        [Conv(1, c, (6, 6, 6), stride=4), *near, Upsample(c, fine)],
        [plane(fine), depth(fine), _head(fine, 2)],
        Conv(1, fine, (6, 4, 4), stride=2),
        surroundings,
    )


class Networks(nn.Module):
    """EnhVess, SegVess and ConVess, as they are trained and saved together."""

    def __init__(self, fine: int = _FINE_CHANNELS) -> None:
        super().__init__()
        c = 48
        self.enhvess = _enhvess(fine)
        self.segvess = LevelNet(
            ["scan", "enhanced"], [Conv(2, 16, (4, 4, 4), stride=2), plane(16)], [_head(16, 2)]
        )
        self.convess = LevelNet(
            ["scan", "enhanced", "mask"],
            [Conv(3, c, (4, 4, 4), stride=4), plane(c), depth(c), depth(c), depth(c), plane(c)],
            [_head(c, 4)],
        )

    def save(self, path: Path) -> None:
        np.savez(path, **{name: value.cpu().numpy() for name, value in self.state_dict().items()})

    @torch.no_grad()
    def narrowed(self) -> "Networks":
        """A copy whose finest level keeps only the channels that count most. It needs training again."""
        narrow, state = Networks(), self.state_dict()
        wide: dict[str, Any] = dict(self.named_modules())
        use = wide["enhvess.finish.2"].weight.norm(dim=0) * wide["enhvess.detail"].weight.norm(dim=1)
        kept = strongest_channels(use, _FINE_CHANNELS)
        for name, layer in narrow.named_modules():
            if isinstance(layer, Layer) and layer.shape != wide[name].shape:
                weight = wide[name].weight.view(wide[name].shape)
                for axis in np.flatnonzero(np.not_equal(layer.shape, weight.shape)).tolist():
                    weight = weight.index_select(axis, kept)
                state[f"{name}.weight"] = weight.reshape(layer.weight.shape)
                if len(layer.bias) > 1:
                    state[f"{name}.bias"] = wide[name].bias[kept]
        narrow.load_state_dict(state)
        return narrow

    @classmethod
    def load(cls, path: Path) -> "Networks":
        try:
            with np.load(path) as arrays:
                networks = cls(len(arrays["enhvess.detail.bias"]))
                networks.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays})
                return networks
        except (OSError, KeyError, ValueError, RuntimeError):
            raise InputError(
                f"The model set in {path.parent} can analyse scans, but cannot be fine-tuned: its {path.name} is "
                "missing, damaged, or for other layers, such as release 0.1's. Start from `bundled`, or from a set "
                "that this release's `octa-rt-export train` wrote."
            ) from None
