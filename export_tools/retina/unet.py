"""A small 2D U-Net (Ronneberger et al. 2015), shaped for ONNX Runtime's blocked layout.

Nothing runs at full resolution: the first layer has a stride of 2 and the last gives a cell's four pixels as
channels. Widths are multiples of 16, skips are sums and there is no normalisation, so only convolutions are left
once the layers are fused.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from export_tools.onnx_builder import Builder

_CENTRE, _GAIN = 0.3, 4.0
"""They bring an image's usual grey to 0 and its spread to about 1."""


class Conv(nn.Module):
    """One that keeps its shape learns a change to the identity. The weight is a matrix, as Muon needs."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.shape, self.stride, self.padding = (
            (outputs, inputs, size, size),
            stride,
            (size - stride + 1) // 2,
        )
        identity, residual = torch.zeros(self.shape), inputs == outputs and stride == 1
        if residual:
            identity[..., size // 2, size // 2] = torch.eye(outputs)
        self.register_buffer("identity", identity, persistent=False)
        gain, taps = 0.4 if residual or size == 1 else 1.2, inputs * size * size
        self.weight = nn.Parameter(torch.randn(outputs, taps) * gain / math.sqrt(taps))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def kernel(self) -> Tensor:
        return self.weight.view(self.shape) + self.get_buffer("identity")

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.kernel().contiguous(memory_format=torch.channels_last)
        return functional.conv2d(x, kernel, self.bias, self.stride, self.padding)

    def write(self, b: Builder, x: str) -> str:
        weights = (tensor.detach().cpu().numpy() for tensor in (self.kernel(), self.bias))
        return b.op("Conv", x, *weights, strides=[self.stride] * 2, pads=[self.padding] * 4)


class SeparableConv(nn.Module):
    """A 3×3 kernel for each channel, and then a 1×1 convolution (Chollet 2017): a seventh of the arithmetic."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.spread = nn.Conv2d(inputs, inputs, size, stride, size // 2, groups=inputs)
        self.mix = Conv(inputs, outputs, 1)
        self.spread.weight.data *= 0.7
        self.spread.weight.data[..., size // 2, size // 2] += 0.9
        nn.init.zeros_(self.spread.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        return self.mix.forward(self.spread(x.contiguous(memory_format=torch.channels_last)))

    def write(self, b: Builder, x: str) -> str:
        layer = self.spread
        weights = (tensor.detach().cpu().numpy() for tensor in layer.parameters())
        x = b.op("Conv", x, *weights, strides=layer.stride, pads=layer.padding * 2, group=layer.groups)
        return self.mix.write(b, x)


class Level(nn.Module):
    """Halves the resolution, and holds all the coarser levels. Each is (channels, layers down, layers up)."""

    def __init__(self, inputs: int, levels: Sequence[tuple[int, int, int]], separable: bool) -> None:
        super().__init__()
        ((width, down, up), *coarser), layer = levels, SeparableConv if separable else Conv
        first = Conv(1, width, 6, stride=2) if inputs == 1 else layer(inputs, width, 3, stride=2)
        self.down = nn.ModuleList([first, *(layer(width, width, 3) for _ in range(down))])
        self.coarser = Level(width, coarser, separable) if coarser else None
        self.narrow = Conv(coarser[0][0], width, 1) if coarser else None
        self.up = nn.ModuleList(layer(width, width, 3) for _ in range(up))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.down:
            x = layer(x).relu_()
        if self.coarser and self.narrow:
            x = x + functional.interpolate(self.narrow(self.coarser(x)), scale_factor=2)
        for layer in self.up:
            x = layer(x).relu_()
        return x

    def write(self, b: Builder, x: str) -> str:
        for layer in self.down:
            assert isinstance(layer, Conv | SeparableConv)
            x = b.op("Relu", layer.write(b, x))
        if self.coarser and self.narrow:
            coarse = self.narrow.write(b, self.coarser.write(b, x))
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            x = b.op("Add", x, b.op("Resize", coarse, "", np.array([1.0, 1, 2, 2]), **nearest))
        for layer in self.up:
            assert isinstance(layer, Conv | SeparableConv)
            x = b.op("Relu", layer.write(b, x))
        return x


class UNet(nn.Module):
    """(n, 1, y, x) images between 0 and 1 to logits. y and x are multiples of `alignment`."""

    def __init__(self, levels: Sequence[tuple[int, int, int]], separable: bool = False) -> None:
        super().__init__()
        self.alignment, self.separable = 2 ** len(levels), separable
        self.levels = Level(1, levels, separable)
        self.pixels = Conv(levels[0][0], 4, 1)

    def forward(self, images: Tensor) -> Tensor:
        return functional.pixel_shuffle(self.pixels(self.levels((images - _CENTRE) * _GAIN)), 2)

    @classmethod
    def from_onnx(cls, model: onnx.ModelProto) -> Self:
        """The network that `to_onnx` wrote."""
        constants = {each.name: torch.tensor(numpy_helper.to_array(each)) for each in model.graph.initializer}
        levels: list[list[int]] = []
        weights, returns, separable = [], 0, False
        for node in model.graph.node:
            returns += node.op_type == "Resize"
            if node.op_type == "Conv":
                kernel, bias = (constants[name] for name in node.input[1:])
                weights.append((kernel, bias))
                if helper.get_node_attr_value(node, "strides")[0] == 2:
                    levels.append([0, 0, 0])
                elif kernel.shape[-1] == 3:
                    level, separable = levels[-1 - returns], kernel.shape[1] == 1
                    level[0] = len(kernel)
                    level[2 if returns else 1] += 1
        network = cls([(width, down, up) for width, down, up in levels], separable)
        layers = (each for each in network.modules() if isinstance(each, Conv | nn.Conv2d))
        for layer, (kernel, bias) in zip(layers, weights, strict=True):
            weight = (kernel - layer.get_buffer("identity")).flatten(1) if isinstance(layer, Conv) else kernel
            layer.load_state_dict({"weight": weight, "bias": bias})
        return network

    def to_onnx(self) -> onnx.ModelProto:
        """(n, 1, z, y, x) to probabilities of that shape. The depth slices are the batch."""
        b = Builder()
        volume = b.input("input", ("n", 1, "z", "y", "x"))
        images = b.op("Reshape", volume, b.op("Concat", [-1, 1], b.op("Shape", volume, start=3), axis=0))
        x = self.pixels.write(b, self.levels.write(b, b.op("Mul", b.op("Sub", images, _CENTRE), _GAIN)))
        pixels = b.op("DepthToSpace", b.op("Sigmoid", x), blocksize=2)
        return b.model(b.op("Reshape", pixels, b.op("Shape", volume)))
