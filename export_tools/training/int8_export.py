"""Write a network in 8-bit integers, for `--precision fast` on a CPU.

Tensors are (N, Z, Y, X, C), the layout of ONNX Runtime's integer kernels, and nothing is padded. Each channel has its
own step, from its range on sample scans. The steps are folded into the weights, so every tensor has a scale of 1.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from export_tools.onnx_builder import Operand
from export_tools.rewrite.int8 import integer_conv
from export_tools.training.layers import Conv, Expand, Upsample
from export_tools.training.networks import INPUT_CENTRE, INPUT_GAIN, Network, centred
from export_tools.training.onnx_export import Features, Writer, to_numpy
from octa_rt.core.arrays import Array

_IMAGE_STEPS = {"scan": 3 / 255, "enhanced": 1 / 255, "mask": 1 / 255}
_LOGIT_STEP = 1 / 16
_MIDDLE = 128
"""Stands for 0 in tensors of either sign."""
_RUN = 4
"""The voxels along x that a first layer takes as channels: the fast kernels need multiples of four."""


@dataclass(frozen=True)
class _Integers:
    tensor: str
    steps: Array
    """What a 1 is worth in each channel."""
    cell: int
    trimmed: Array
    """The input voxels that are gone from either face of each axis."""


def _steps(sample: Tensor) -> Array:
    """For each channel, the step at which 255 is its greatest value."""
    top = to_numpy(sample.amax((0, 2, 3, 4)))
    return np.asarray(np.maximum(top, 0.02 * top.max().clip(1e-4)) / 255)


class _IntegerWriter(Writer):
    def sizes(self, tensor: str) -> list[str]:
        return [self.b.op("Shape", tensor, start=axis, end=axis + 1) for axis in range(5)]

    def shaped(self, tensor: str, *sizes: Operand) -> str:
        return self.b.op("Reshape", tensor, self.b.op("Concat", *sizes, axis=0))

    def convolve(self, x: _Integers, kernel: Array, bias: Array, steps: Array, **attributes: Any) -> str:
        """To outputs in units of `steps`. Only 2D convolutions are fast, and ONNX Runtime drops the transposes."""
        b, kernel = self.b, kernel * (x.steps / steps[:, None])[..., None, None, None]
        n, nz, ny, nx, channels = self.sizes(x.tensor)

        def in_2d(tensor: str, flat: Array) -> str:
            tensor = integer_conv(
                b, b.op("Transpose", tensor, perm=[0, 3, 1, 2]), flat, bias / steps, **attributes
            )
            return b.op("Transpose", tensor, perm=[0, 2, 3, 1])

        if kernel.shape[2] > 1:
            lines = in_2d(self.shaped(x.tensor, n, nz, [-1], channels), kernel[..., 0])
            return self.shaped(lines, n, [-1], ny, nx, [len(kernel)])
        planes = in_2d(self.shaped(x.tensor, [-1], ny, nx, channels), kernel[:, :, 0])
        return self.shaped(planes, n, nz, b.op("Shape", planes, start=1))

    def woven(self, tensor: str, factor: int) -> str:
        """Channels that are phases in z, y and x become a grid `factor` times as fine."""
        b, (n, nz, ny, nx, _) = self.b, self.sizes(tensor)
        # ONNX Runtime is quick only at transposes that move one axis.
        slices = b.op("Mul", n, nz)
        rows = b.op("Mul", slices, b.op("Mul", ny, [factor]))
        for outer, inner in ((slices, b.op("Mul", ny, nx)), (rows, nx)):
            tensor = b.op("Transpose", self.shaped(tensor, outer, inner, [factor, -1]), perm=[0, 2, 1, 3])
        return self.shaped(tensor, n, b.op("Mul", b.op("Concat", nz, ny, nx, axis=0), [factor]), [-1])

    def stacked(self, images: str, channels: int, layer: Conv) -> str:
        """(N, C, Z, Y, X) images as cells, whose channels are the slices that `layer` reads, in runs along x."""
        b, taps, (n, _, nz, ny, nx) = self.b, layer.shape[2], self.sizes(images)
        stop = b.op("Squeeze", b.op("Sub", nz, [taps - 1]))
        slices = b.op(
            "Add", b.op("Range", np.array(0), stop, np.array(layer.stride)), np.arange(taps)[:, None]
        )
        runs = b.op("Reshape", b.op("Gather", images, slices, axis=2), [0, channels * taps, -1, _RUN])
        runs = b.op("Transpose", runs, perm=[0, 2, 1, 3])
        return self.shaped(runs, n, [-1], ny, b.op("Div", nx, [_RUN]), [channels * taps * _RUN])

    def quantised(self, images: str, names: tuple[str, ...]) -> _Integers:
        """Still (N, C, Z, Y, X)."""
        steps = np.array([_IMAGE_STEPS[name] for name in names])
        tensor = self.b.op("QuantizeLinear", images, steps, np.zeros(len(names), np.uint8), axis=1)
        return _Integers(tensor, steps, 1, np.zeros(3, int))

    def entry(self, images: _Integers, layer: Conv, trimmed: Array, steps: Array, zero: int) -> _Integers:
        """A level's first layer, on all but `trimmed` voxels. Each run of voxels gives all the cells in it."""
        b, stride, (pz, py, px), taps = self.b, layer.stride, layer.padding, layer.shape[2]
        side = _RUN // 2 if px else 0
        margins = {2 + axis: (int(n), int(n)) for axis, n in enumerate(trimmed - (pz, py, side))}
        runs = self.stacked(b.trim(images.tensor, margins), len(images.steps), layer)

        kernel = INPUT_GAIN * to_numpy(layer.kernel())
        bias = to_numpy(layer.bias) - INPUT_CENTRE * kernel.sum((1, 2, 3, 4)) + zero * steps
        starts = range(side - px, side - px + _RUN, stride)
        spare = _RUN + 2 * side - kernel.shape[4]
        wide = np.concatenate([np.pad(kernel, [(0, 0)] * 4 + [(start, spare - start)]) for start in starts])
        wide = np.moveaxis(wide.reshape(*wide.shape[:4], -1, _RUN), 5, 3)
        tensor = self.convolve(
            replace(images, tensor=runs, steps=images.steps.repeat(taps * _RUN)),
            wide.reshape(len(wide), -1, 1, *wide.shape[4:]),
            np.tile(bias, len(starts)),
            np.tile(steps, len(starts)),
            strides=[stride, 1],
        )
        return _Integers(b.op("Reshape", tensor, [0, 0, 0, -1, len(kernel)]), steps, stride, trimmed)

    def plain(self, x: _Integers, layer: Conv, steps: Array) -> _Integers:
        kernel, bias = to_numpy(layer.kernel()), to_numpy(layer.bias)
        tensor = self.convolve(x, kernel, bias, steps, dilations=[layer.dilation] * 2)
        return _Integers(tensor, steps, x.cell, x.trimmed + x.cell * np.array(layer.padding))

    def doubled(self, x: _Integers, layer: Upsample, steps: Array) -> _Integers:
        """Each 2×2 cells across the beam give the finer ones between their centres."""
        shares = np.array([[0.75, 0.25], [0.25, 0.75]])
        weight = to_numpy(layer.expand.weight).reshape(2, len(steps), -1)
        kernel = np.einsum("zoi,yv,xu->zyxoivu", weight, shares, shares).reshape(8 * len(steps), -1, 1, 2, 2)
        bias = to_numpy(layer.expand.bias) + _MIDDLE * steps
        tensor = self.convolve(x, kernel, np.tile(bias, 8), np.tile(steps, 8))
        cell = x.cell // 2
        return _Integers(self.woven(tensor, 2), steps, cell, x.trimmed + np.array([0, cell, cell]))

    def around(self, images: Features, network: Network, steps: Array) -> _Integers:
        """The surroundings, which cost little and stay in floats up to their output."""
        x = self.tidy(self.level(self.pooled(images), network.surroundings, None), always=True)
        zeros = np.full(len(steps), _MIDDLE, np.uint8)
        tensor = self.b.op("QuantizeLinear", self.viewed(x, "volume").tensor, steps, zeros, axis=1)
        return _Integers(self.b.op("Transpose", tensor, perm=[0, 2, 3, 4, 1]), steps, x.cell, x.trimmed)

    def total(self, first: _Integers, second: _Integers) -> _Integers:
        """The ReLU of the sum of two tensors of either sign. ONNX Runtime makes one step of it."""
        b = self.b
        terms = (
            b.op("DequantizeLinear", x.tensor, 1.0, np.array(_MIDDLE, np.uint8)) for x in (first, second)
        )
        return replace(first, tensor=b.op("QuantizeLinear", b.op("Add", *terms), 1.0, np.array(0, np.uint8)))

    def logits(self, x: _Integers, layer: Expand, threshold: float | None) -> str:
        """Shifted by under half a step so that `threshold` falls between two, or rounding would bias the mask."""
        weight, steps = to_numpy(layer.weight), np.full(len(layer.weight), _LOGIT_STEP)
        shift = 0 if threshold is None else 0.5 - np.log(threshold / (1 - threshold)) / _LOGIT_STEP % 1
        bias = to_numpy(layer.bias) + (_MIDDLE + shift) * steps
        image = self.woven(self.convolve(x, weight[..., None, None, None], bias, steps), x.cell)
        image = self.b.op("Transpose", image, perm=[0, 4, 1, 2, 3])
        return self.b.op("DequantizeLinear", image, _LOGIT_STEP, np.array(_MIDDLE, np.uint8))


@torch.no_grad()
def to_int8_onnx(network: Network, samples: Tensor, threshold: float | None) -> onnx.ModelProto:
    """The model of `to_onnx`, for images like the (N, C, Z, Y, X) `samples`, and the `threshold` on its output."""
    writer = _IntegerWriter()
    floats = writer.images(network)
    images = writer.quantised(floats.tensor, network.inputs)
    # Each layer also runs on the samples, to show its range.
    coarser = network.around(samples, samples.shape[2:]) if network.surroundings else None
    x, last = None, None
    for entry, *layers in network.levels():
        sample = entry.linear(centred(samples))
        if coarser is None:
            steps, trimmed = _steps(sample), -(-np.array(entry.padding) // entry.stride) * entry.stride
            x = writer.entry(images, entry, trimmed, steps, 0)
        else:
            # A term's range need only be as wide below zero as the other's is above.
            steps = 2 * _steps(torch.maximum(sample, coarser))
            x = writer.doubled(x, last, steps) if x and last else writer.around(floats, network, steps)
            x = writer.total(writer.entry(images, entry, x.trimmed, steps, _MIDDLE), x)
            sample += coarser
        *hidden, last = layers
        sample = sample.relu()
        for layer in hidden:
            sample = layer(sample)
            x = writer.plain(x, layer, _steps(sample))
        coarser = last(sample)
    assert x
    assert last
    return writer.finished(network, floats, writer.logits(x, last, threshold), x.trimmed)
