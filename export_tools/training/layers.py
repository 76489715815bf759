"""Convolutions that ONNX Runtime can run as 2D ones, and that commute with lateral flips.

A flip of the input along y or x flips every feature map and swaps its channels in a fixed way (Cohen and
Welling, ICML 2016). That is a symmetry of the weights alone, so it costs nothing to run.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

Triple = tuple[int, int, int]
_ONE = torch.ones(1)


def _swapped(channels: int, axis: int) -> Tensor:
    """Where each channel goes under a flip. Images stay, as do a quarter of the features; others go in fours."""
    index = torch.arange(channels)
    return index if channels < 16 else torch.where(index < channels // 4, index, index ^ (axis + 1))


def strongest_channels(use: Tensor, count: int) -> Tensor:
    """The `count` channels of most `use`, in an order that flips swap as they do any `count` channels."""
    steady = len(use) // 4
    fours = torch.arange(steady, len(use)).view(-1, 4)
    best = use[fours].sum(1).topk(3 * count // 16).indices
    return torch.cat([use[:steady].topk(count // 4).indices, fours[best].ravel()])


def _phases_as_channels(x: Tensor) -> Tensor:
    """(N, C, Z, Y, X) to (N, 8 C, Z/2, Y/2, X/2), stored with the channels last."""
    n, channels, nz, ny, nx = x.shape
    cells = x.permute(0, 2, 3, 4, 1).reshape(n, nz // 2, 2, ny // 2, 2, nx // 2, 2 * channels)
    return cells.permute(0, 1, 3, 5, 2, 4, 6).flatten(4).permute(0, 4, 1, 2, 3)


class Layer(nn.Module):
    """The weight is stored as a matrix, which is what the Muon optimiser works on."""

    def __init__(self, shape: tuple[int, ...], outputs: int, rows: int, gain: float) -> None:
        super().__init__()
        self.shape = shape
        self.weight = nn.Parameter(torch.randn(rows, math.prod(shape) // rows))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("weight_twins", torch.stack([self._twins(axis) for axis in (0, 1)]), False)
        self.register_buffer("bias_twins", torch.stack([_swapped(outputs, axis) for axis in (0, 1)]), False)
        self.symmetrise()
        self.weight.data *= gain / self.weight.data.std() / math.sqrt(self.weight.shape[1])

    def _twins(self, axis: int) -> Tensor:
        raise NotImplementedError

    def symmetrise(self, gradients: bool = False) -> None:
        """Average each weight, or its gradient, with its mirror images."""
        for name, parameter in self.named_parameters():
            values = parameter.grad if gradients else parameter.data
            if values is not None:
                for twins in self.get_buffer(f"{name}_twins"):
                    values.view(-1).lerp_(values.take(twins), 0.5)


class Conv(Layer):
    """A convolution and a ReLU. One that keeps its shape learns a change to the identity."""

    def __init__(self, inputs: int, outputs: int, size: Triple, stride: int = 1, dilation: int = 1) -> None:
        residual = inputs == outputs and stride == 1
        super().__init__((outputs, inputs, *size), outputs, outputs, 0.4 if residual else 1.2)
        self.stride, self.dilation = stride, dilation
        self.padding = tuple(((k - 1) * dilation + 1 - stride) // 2 for k in size)
        identity = torch.zeros(self.shape)
        if residual:
            identity[:, :, size[0] // 2, size[1] // 2, size[2] // 2] = torch.eye(outputs)
        self.register_buffer("identity", identity, False)

    def _twins(self, axis: int) -> Tensor:
        index = torch.arange(math.prod(self.shape)).view(self.shape).flip(3 + axis)
        return index[_swapped(self.shape[0], axis)][:, _swapped(self.shape[1], axis)].ravel()

    def kernel(self) -> Tensor:
        return self.weight.view(self.shape) + self.get_buffer("identity")

    def rescale(self, inputs: Tensor = _ONE, outputs: Tensor = _ONE) -> None:
        """Multiply the weights by a factor for each input channel, and for each output channel."""
        kernel = self.kernel() * (outputs[:, None] * inputs)[..., None, None, None]
        self.weight.data = (kernel - self.get_buffer("identity")).view_as(self.weight)
        self.bias.data *= outputs

    def linear(self, x: Tensor) -> Tensor:
        kernel = self.kernel().contiguous(memory_format=torch.channels_last_3d)
        if self.shape[3:] == (
            1,
            1,
        ):  # In 2D, since the gradient of a dilated 3D convolution is slow on a CPU.
            padding, dilation = (self.padding[0], 0), (self.dilation, 1)
            lines = functional.conv2d(x.flatten(3), kernel[..., 0], self.bias, 1, padding, dilation)
            return lines.unflatten(3, x.shape[3:])  # type: ignore[no-any-return]
        if self.stride == 2:  # Likewise for one that has a stride and few inputs.
            x = functional.pad(x, [n for n in self.padding[::-1] for _ in range(2)])
            return functional.conv3d(_phases_as_channels(x), _phases_as_channels(kernel), self.bias)
        return functional.conv3d(x, kernel, self.bias, self.stride, self.padding, self.dilation)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x).relu()


def plane(channels: int, dilation: int = 1) -> Conv:
    return Conv(channels, channels, (1, 3, 3), dilation=dilation)


def depth(channels: int, dilation: int = 1) -> Conv:
    return Conv(channels, channels, (3, 1, 1), dilation=dilation)


class Expand(Layer):
    """Each cell gives the `factor` finer cells inside it: a transposed convolution with no overlap."""

    def __init__(self, inputs: int, outputs: int, factor: Triple, bias: float = 0.0) -> None:
        super().__init__((*factor, outputs, inputs), outputs, outputs * math.prod(factor), 0.5)
        self.factor = factor
        self.bias.data += bias

    def _twins(self, axis: int) -> Tensor:
        index = torch.arange(math.prod(self.shape)).view(self.shape).flip(1 + axis)
        return index[..., _swapped(self.shape[3], axis), :][..., _swapped(self.shape[4], axis)].ravel()

    def rescale(self, inputs: Tensor = _ONE, outputs: Tensor = _ONE) -> None:
        """As for a `Conv`."""
        self.weight.data.view(self.shape).mul_(outputs[:, None] * inputs)
        self.bias.data *= outputs

    def forward(self, x: Tensor) -> Tensor:
        n, _, nz, ny, nx = x.shape
        fz, fy, fx = self.factor
        phases = functional.linear(x.permute(0, 2, 3, 4, 1), self.weight, self.bias.repeat(fz * fy * fx))
        cells = phases.view(n, nz, ny, nx, fz, fy, -1).permute(0, 1, 4, 2, 5, 3, 6)
        return cells.reshape(n, nz * fz, ny * fy, nx * fx, -1).permute(0, 4, 1, 2, 3)


class Upsample(nn.Module):
    """Twice the resolution: learnt in depth, and bilinear across the beam, where weaving phases is slow."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.expand = Expand(inputs, outputs, (2, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        cells: Tensor = self.expand(x).permute(0, 2, 3, 4, 1)
        n, nz, ny, nx, channels = cells.shape
        rows, columns = (
            functional.interpolate(torch.eye(size, device=x.device)[None], scale_factor=2, mode="linear")[0].T
            for size in (ny, nx)
        )
        # As matrix products, since the gradient of `interpolate` is slow on a CPU.
        cells = rows @ (columns @ cells).reshape(n, nz, ny, -1)
        return cells.view(n, nz, 2 * ny, 2 * nx, channels).permute(0, 4, 1, 2, 3)
