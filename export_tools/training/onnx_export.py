"""Write a network as ONNX made of 2D convolutions, which alone get ONNX Runtime's fast layout.

A 1×3×3 kernel runs on the view (N, C, Z·Y, X) and a 3×1×1 kernel on (N, C, Z, Y·X). What wraps around from
one slice to the next, like the zero padding, spoils only a border along y, which becomes the halo. Along z no layer
computes more than is right, and no shape is fixed, which `rolling` relies on.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx
from torch import Tensor, nn

from export_tools.onnx_builder import Builder
from export_tools.training.layers import Conv, Expand, Upsample
from export_tools.training.networks import INPUT_CENTRE, INPUT_GAIN, POOL, LevelNet
from octa_rt.core.arrays import Array
from octa_rt.inference.model_set import Window

View = Literal["volume", "planes", "depths"]
_CONTEXT_CELL = 4
"""Borders are cut in multiples of this many voxels, so that the levels' grids stay aligned."""
_WORTH_TRIMMING = 8
"""Cutting off a spoilt border costs a copy, so one thinner than this many voxels is carried along."""


@dataclass(frozen=True)
class Features:
    tensor: str
    view: View
    size: str
    """The tensor that holds its (Y, X)."""
    cell: int
    """The input voxels to a cell."""
    trimmed: Array
    """The input voxels cut from either face of each axis."""
    spoilt: Array
    """The input voxels from either face within which values depend on the tiling."""


def _shed(entry: Conv) -> int:
    """The cells at either end of z for which a level's first layer would need slices beyond its images."""
    return -(-entry.padding[0] // entry.stride)


def to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


def folded(layer: Conv, on_images: bool = False) -> tuple[Array, Array]:
    """The kernel and the bias. Those of a layer that looks at the images centre them too."""
    kernel, bias = to_numpy(layer.kernel()), to_numpy(layer.bias)
    if not on_images:
        return kernel, bias
    kernel = INPUT_GAIN * kernel
    return kernel, bias - INPUT_CENTRE * kernel.sum((1, 2, 3, 4))


class Writer:
    def __init__(self) -> None:
        self.b = Builder()
        self.entries: list[tuple[Features, int]] = []
        """The images that each level looks at, and the input voxels by which that look shortens them along z."""

    def volume(self, tensor: str, cell: int, trimmed: Array, spoilt: Array) -> Features:
        return Features(tensor, "volume", self.b.op("Shape", tensor, start=3), cell, trimmed, spoilt)

    def reshaped(self, tensor: str, first: list[int], last: str) -> str:
        return self.b.op("Reshape", tensor, self.b.op("Concat", first, last, axis=0))

    def viewed(self, x: Features, view: View) -> Features:
        if view == x.view:
            return x
        last = x.size
        if view != "volume":
            last = self.b.op("Gather", last, [1]) if view == "planes" else self.b.op("ReduceProd", last)
        return replace(x, tensor=self.reshaped(x.tensor, [0, 0, -1], last), view=view)

    def trim(self, x: Features, voxels: Array) -> Features:
        """Cut the borders until `voxels` of the input are gone from each face."""
        cells = (voxels - x.trimmed) // x.cell
        if not cells.any():
            return x
        margins = {2 + axis: (int(n), int(n)) for axis, n in enumerate(cells)}
        tensor = self.b.trim(self.viewed(x, "volume").tensor, margins)
        return Features(tensor, "volume", self.b.op("Sub", x.size, 2 * cells[1:]), x.cell, voxels, x.spoilt)

    def tidy(self, x: Features, always: bool = False) -> Features:
        step = max(x.cell, _CONTEXT_CELL)
        voxels = np.maximum(x.spoilt // step * step, x.trimmed)
        return self.trim(x, voxels) if always or (voxels - x.trimmed).max() >= _WORTH_TRIMMING else x

    def conv(self, x: Features, layer: Conv, on_images: bool = False) -> Features:
        """The layer without its ReLU."""
        b, (kernel, bias) = self.b, folded(layer, on_images)
        (pz, py, px), stride, gap = layer.padding, layer.stride, layer.dilation
        view: View = "depths" if stride == 1 and pz else "planes"
        if stride > 1:
            flat, shrink = kernel.reshape(len(kernel), -1, *kernel.shape[3:]), np.array([_shed(layer), 0, 0])
            stacked = self._stacked_depths(x, layer)
            tensor = b.op("Conv", stacked, flat, bias, pads=[py, px] * 2, strides=[stride] * 2)
            size = b.op("Div", x.size, [stride] * 2)
        else:
            x = self.viewed(x if view == x.view else self.tidy(x), view)
            # Only y, which shares the rows with z, is padded. The other axes shed their halo as they go.
            flat, shrink = kernel[..., 0] if pz else kernel[:, :, 0], np.array([pz, 0, px])
            tensor = b.op("Conv", x.tensor, flat, bias, pads=[py, 0] * 2, dilations=[gap] * 2)
            size = b.op("Sub", x.size, 2 * shrink[1:])
        cell = x.cell * stride
        spoilt = -(-(x.spoilt + x.cell * np.array(layer.padding)) // cell) * cell
        return Features(tensor, view, size, cell, x.trimmed + cell * shrink, spoilt)

    def _stacked_depths(self, images: Features, layer: Conv) -> str:
        """As planes: for each of the layer's steps along z, the slices that it sees as channels."""
        b, (_, channels, taps, _, _), margin = self.b, layer.shape, _shed(layer) * layer.stride
        slices = b.op("Gather", b.op("Shape", images.tensor), np.array(2))
        steps = b.op("Range", np.array(margin), b.op("Sub", slices, np.array(margin)), np.array(layer.stride))
        index = b.op("Add", steps, np.arange(taps)[:, None] - layer.padding[0])
        stacked = b.op("Gather", images.tensor, index, axis=2)
        return self.reshaped(stacked, [0, channels * taps, -1], b.op("Gather", images.size, [1]))

    def _phases(self, x: Features, layer: Expand) -> str:
        x = self.viewed(x, "planes") if x.view == "volume" else x
        count, channels = math.prod(layer.factor), layer.shape[3]
        kernel = to_numpy(layer.weight).reshape(count, channels, -1).swapaxes(0, 1)
        return self.b.op(
            "Conv", x.tensor, kernel.reshape(count * channels, -1, 1, 1), to_numpy(layer.bias).repeat(count)
        )

    def image(self, x: Features, layer: Expand) -> Features:
        """The last layer, which has one channel."""
        b, f = self.b, layer.factor[0]
        # ONNX Runtime is quick only at transposes that move one axis. The reshapes keep these from merging.
        tensor = b.op("Reshape", self._phases(x, layer), [0, f * f, f, -1])
        tensor = b.op("Transpose", tensor, perm=[0, 1, 3, 2])
        tensor = self.reshaped(tensor, [0, f, f, -1], b.op("Mul", x.size, [1, f]))
        tensor = b.op("Transpose", tensor, perm=[0, 3, 1, 4, 2, 5])
        size = b.op("Mul", x.size, [f, f])
        return Features(self.reshaped(tensor, [0, 1, -1], size), "volume", size, 1, x.trimmed, x.spoilt)

    def upsample(self, x: Features, layer: Upsample) -> Features:
        b, channels = self.b, layer.expand.shape[3]
        x = self.tidy(x, always=True)
        phases = self.reshaped(self._phases(x, layer.expand), [0, channels, 2, -1], x.size)
        woven = b.op("Transpose", phases, perm=[0, 1, 3, 2, 4, 5])
        planes = self.reshaped(woven, [0, 0, -1], b.op("Gather", x.size, [1]))
        # A convolution that changes nothing brings the tensor into the fast layout for the resizing.
        planes = b.op("Conv", planes, np.eye(channels)[..., None, None])
        tensor = b.op("Resize", planes, "", np.array([1.0, 1, 2, 2]), mode="linear")
        cell = x.cell // 2
        spoilt = x.spoilt + np.array([0, cell, cell])
        return Features(tensor, "planes", b.op("Mul", x.size, [2, 2]), cell, x.trimmed, spoilt)

    def chain(self, x: Features, layers: Iterable[nn.Module]) -> Features:
        for layer in layers:
            if isinstance(layer, Expand):
                x = self.image(x, layer)
            elif isinstance(layer, Upsample):
                x = self.upsample(x, layer)
            elif isinstance(layer, Conv):
                x = self.relu(self.conv(x, layer))
        return x

    def relu(self, x: Features) -> Features:
        return replace(x, tensor=self.b.op("Relu", x.tensor))

    def pooled(self, images: Features) -> Features:
        """As products with a vector, one axis at a time, which take a third of `AveragePool`'s time."""
        b, tensor, mean = self.b, images.tensor, np.full((1, POOL), 1 / POOL)
        for run in (b.op("ReduceProd", images.size), b.op("Gather", images.size, [1])):
            tensor = b.op("MatMul", mean, self.reshaped(tensor, [-1, POOL], run))
        tensor = b.op("MatMul", b.op("Reshape", tensor, [-1, POOL]), mean.T)
        size = b.op("Div", b.op("Shape", images.tensor, start=2), [POOL] * 3)
        return self.volume(self.reshaped(tensor, [-1, 1], size), POOL, images.trimmed, images.spoilt)

    def level(self, images: Features, layers: Iterable[nn.Module], coarser: Features | None) -> Features:
        """The first of `layers` looks at the images, and is added to the `coarser` level's output."""
        entry, *others = layers
        assert isinstance(entry, Conv)
        shed = _shed(entry) * entry.stride * images.cell
        if coarser is not None:
            # The level's own lateral border falls inside the part of the coarser one that is kept, and spoils it.
            kept = coarser.trimmed - np.array([shed, 0, 0])
            images = self.trim(replace(images, spoilt=kept), kept)
        tensor = self.b.named(images.tensor, f"images_{len(self.entries)}")
        images = self.volume(tensor, images.cell, images.trimmed, images.spoilt)
        self.entries.append((images, 2 * shed))
        x = self.conv(images, entry, on_images=True)
        if coarser is not None:
            total = self.b.add_alike(x.tensor, self.viewed(coarser, "planes").tensor)
            x = replace(x, tensor=total, spoilt=np.maximum(x.spoilt, coarser.spoilt))
        return self.chain(self.relu(x), others)

    def images(self, network: LevelNet) -> Features:
        none = np.zeros(3, int)
        return self.volume(self.b.input("input", ("n", len(network.inputs), "z", "y", "x")), 1, none, none)

    def finished(self, network: LevelNet, images: Features, logits: str, trimmed: Array) -> onnx.ModelProto:
        """The model, with an output between 0 and 1. A mask among the inputs is kept."""
        b = self.b
        output = b.op("Sigmoid", logits)
        if "mask" in network.inputs:
            channel = network.inputs.index("mask")
            margins = {1: (channel, len(network.inputs) - 1 - channel)}
            margins |= {2 + axis: (int(n), int(n)) for axis, n in enumerate(trimmed)}
            output = b.op("Max", output, b.trim(images.tensor, margins))
        return b.model(output)


def to_onnx(network: LevelNet) -> tuple[onnx.ModelProto, tuple[int, ...], list[Window]]:
    """The model, its (z, y, x) halo, and what each level reads as the tensor `images_0`, `images_1` and so on."""
    writer = Writer()
    images = writer.images(network)
    x = writer.level(writer.pooled(images), network.surroundings, None) if network.surroundings else None
    for layers in network.levels():
        x = writer.level(images, layers, x)
    assert x is not None
    halo = -(-x.spoilt // network.alignment) * network.alignment
    windows = [Window(tuple((halo - e.trimmed).tolist()), shed, e.cell) for e, shed in writer.entries]
    return writer.finished(network, images, x.tensor, x.trimmed), tuple(halo.tolist()), windows
