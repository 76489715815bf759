"""A network as a list of layers in running order, and what can be told from that list."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from octa_rt.core.arrays import Array

Kind = Literal["input", "conv", "up", "pool", "affine", "relu", "clip", "concat", "softmax"]

_NEGLIGIBLE = 1e-8
"""A channel with less than this share of a layer's effect is lost in float32's rounding."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One step. The first of a network is its input, and the last gives one channel.

    conv     `weight` (out, in, k, k, k) with k odd, and `bias`; padded to keep the size
    up       a transposed convolution, `weight` (in, out, 4, 4, 4), stride 2, cropped by 1
    pool     the 2×2×2 maximum
    affine   `weight` times each channel plus `bias`: batch or input normalisation
    clip     to between 0 and `ceiling`
    softmax  of two channels, of which it keeps the second
    """

    kind: Kind
    inputs: tuple["Layer", ...]
    channels: int
    weight: Array = None  # type: ignore[assignment]
    bias: Array = None  # type: ignore[assignment]
    ceiling: float = np.inf

    @property
    def level(self) -> int:
        """How many times the volume has been halved here."""
        before = self.inputs[0].level if self.inputs else 0
        return before + {"pool": 1, "up": -1}.get(self.kind, 0)

    @property
    def radius(self) -> int:
        return int(self.weight.shape[-1] // 2) if self.kind == "conv" else 0


def margins(network: list[Layer]) -> dict[Layer, int]:
    """How many of its own voxels each layer must give beyond each face of the output. The input's is the halo."""
    needed = dict.fromkeys(network, 0)
    for layer in reversed(network):
        own = needed[layer]
        wanted = {"pool": 2 * own, "up": own // 2 + 1}.get(layer.kind, own + layer.radius)
        for source in layer.inputs:
            needed[source] = max(needed[source], wanted)
    return needed


def alignment(network: list[Layer]) -> int:
    """Tiles that start at multiples of this pool the same voxels together."""
    return int(2 ** max(layer.level for layer in network))


def live_channels(network: list[Layer]) -> dict[Layer, Array]:
    """For each convolution, the channels whose variation can reach the output above float32's rounding."""
    spread: dict[Layer, Array] = {}  # A bound on how far each channel moves when the input moves by 1,
    for layer in network:
        before = np.concatenate([spread[source] for source in layer.inputs] or [np.ones(layer.channels)])
        spread[layer] = _slopes(layer) @ before
    gain = {layer: np.zeros(layer.channels) for layer in network}  # and on how far the output moves with it.
    gain[network[-1]] += 1
    for layer in reversed(network):
        back = gain[layer] @ _slopes(layer)
        for source in layer.inputs:
            gain[source] += back[: source.channels]
            back = back[source.channels :]
    share = {layer: spread[layer] * gain[layer] for layer in network if layer.kind in ("conv", "up")}
    return {layer: np.flatnonzero(values >= _NEGLIGIBLE * values.sum()) for layer, values in share.items()}


def _slopes(layer: Layer) -> Array:
    if layer.kind in ("conv", "up"):
        sums: Array = np.abs(layer.weight).sum(axis=(2, 3, 4))
        return sums if layer.kind == "conv" else sums.T
    if layer.kind == "affine":
        return np.diag(np.abs(layer.weight))
    return np.ones((1, layer.inputs[0].channels)) if layer.kind == "softmax" else np.eye(layer.channels)
