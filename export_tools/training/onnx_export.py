"""Write a network as ONNX made of 2D convolutions, which alone get ONNX Runtime's fast layout.

A 1×3×3 kernel runs on the view (N, C, Z·Y, X) and a 3×1×1 kernel on (N, C, Z, Y·X). What wraps around from
one slice to the next, like the zero padding, spoils only a border, which becomes the halo.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx
from torch import Tensor, nn

from export_tools.onnx_builder import Builder
from export_tools.training.layers import Conv, Expand, Upsample
from export_tools.training.networks import INPUT_CENTRE, INPUT_GAIN, Network
from octa_rt.arrays import Array

View = Literal["volume", "planes", "depths"]
ALIGNMENT = 4
_WORTH_TRIMMING = 8
"""Cutting off a spoilt border costs a copy, so one thinner than this many voxels is carried along."""


@dataclass(frozen=True)
class _Features:
    tensor: str
    view: View
    size: str
    """The tensor that holds its (Z, Y, X)."""
    cell: int
    """The input voxels to a cell."""
    trimmed: Array
    """The input voxels cut from either face of each axis."""
    spoilt: Array
    """The input voxels from either face within which values depend on the tiling."""


def _numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()


class _Writer:
    def __init__(self) -> None:
        self.b = Builder()

    def volume(self, tensor: str, cell: int, trimmed: Array, spoilt: Array) -> _Features:
        return _Features(tensor, "volume", self.b.op("Shape", tensor, start=2), cell, trimmed, spoilt)

    def viewed(self, x: _Features, view: View) -> _Features:
        if view == x.view:
            return x
        b = self.b
        if view == "volume":
            shape = [x.size]
        elif view == "planes":
            shape = [b.op("Identity", [-1]), b.op("Gather", x.size, [2])]
        else:
            shape = [b.op("Gather", x.size, [0]), b.op("Identity", [-1])]
        return replace(x, tensor=b.op("Reshape", x.tensor, b.op("Concat", [0, 0], *shape, axis=0)), view=view)

    def trim(self, x: _Features, voxels: Array) -> _Features:
        """Cut the borders until `voxels` of the input are gone from each face."""
        cells = (voxels - x.trimmed) // x.cell
        if not cells.any():
            return x
        margins = {2 + axis: (int(n), int(n)) for axis, n in enumerate(cells)}
        return self.volume(self.b.trim(self.viewed(x, "volume").tensor, margins), x.cell, voxels, x.spoilt)

    def tidy(self, x: _Features, always: bool = False) -> _Features:
        voxels = x.spoilt // ALIGNMENT * ALIGNMENT
        return self.trim(x, voxels) if always or (voxels - x.trimmed).max() >= _WORTH_TRIMMING else x

    def conv(self, x: _Features, layer: Conv, scale: float = 1.0, centre: float = 0.0) -> _Features:
        """The layer without its ReLU, on `(x - centre) * scale`."""
        b, kernel = self.b, scale * _numpy(layer.kernel())
        bias = _numpy(layer.bias) - centre * kernel.sum((1, 2, 3, 4))
        (pz, py, px), stride, gap = layer.padding, layer.stride, layer.dilation
        if stride > 1:
            x = self._stacked_depths(x, kernel.shape[2], stride, pz)
        view: View = "depths" if stride == 1 and pz else "planes"
        if view != x.view and stride == 1:
            x = self.tidy(x)
        x = self.viewed(x, view)
        if view == "depths":
            tensor = b.op("Conv", x.tensor, kernel[..., 0], bias, pads=[pz, 0, pz, 0], dilations=[gap, 1])
        else:
            flat = kernel.reshape(len(kernel), -1, *kernel.shape[3:])
            tensor = b.op(
                "Conv", x.tensor, flat, bias, pads=[py, px] * 2, strides=[stride] * 2, dilations=[gap] * 2
            )
        cell = x.cell * stride
        spoilt = -(-(x.spoilt + x.cell * np.array(layer.padding)) // cell) * cell
        size = b.op("Div", x.size, [1, stride, stride]) if stride > 1 else x.size
        return _Features(tensor, view, size, cell, x.trimmed, spoilt)

    def _stacked_depths(self, x: _Features, taps: int, stride: int, padding: int) -> _Features:
        """For every `stride`th slice, the `taps` slices around it as channels."""
        b, x = self.b, self.viewed(x, "volume")
        slices = b.op("Gather", x.size, np.array(0))
        centres = b.op("Range", np.array(0), slices, np.array(stride))
        index = b.op("Add", centres, np.arange(taps)[:, None] - padding)
        stacked = b.op("Gather", x.tensor, b.op("Mod", index, slices), axis=2)
        size = b.op("Div", x.size, [stride, 1, 1])
        return replace(x, tensor=b.op("Reshape", stacked, b.op("Concat", [0, -1], size, axis=0)), size=size)

    def _phases(self, x: _Features, layer: Expand) -> str:
        x = self.viewed(x, "planes") if x.view == "volume" else x
        count, channels = math.prod(layer.factor), layer.shape[3]
        kernel = _numpy(layer.weight).reshape(count, channels, -1).swapaxes(0, 1)
        return self.b.op(
            "Conv", x.tensor, kernel.reshape(count * channels, -1, 1, 1), _numpy(layer.bias).repeat(count)
        )

    def image(self, x: _Features, layer: Expand) -> _Features:
        """The last layer, which has one channel."""
        b, f = self.b, layer.factor[0]
        # ONNX Runtime is quick only at transposes that move one axis. The reshapes keep these from merging.
        tensor = b.op(
            "Reshape", self._phases(x, layer), b.op("Concat", [-1, f], b.op("ReduceProd", x.size), axis=0)
        )
        tensor = b.op("Transpose", tensor, perm=[0, 2, 1])
        size = b.op("Mul", x.size, [f] * 3)
        tensor = b.op("Reshape", tensor, b.op("Concat", [-1, f, f], b.op("Mul", x.size, [1, 1, f]), axis=0))
        tensor = b.op("Transpose", tensor, perm=[0, 3, 1, 4, 2, 5])
        return self.volume(
            b.op("Reshape", tensor, b.op("Concat", [-1, 1], size, axis=0)), 1, x.trimmed, x.spoilt
        )

    def upsample(self, x: _Features, layer: Upsample) -> _Features:
        b, channels = self.b, layer.expand.shape[3]
        x = self.tidy(x, always=True)
        phases = b.op(
            "Reshape", self._phases(x, layer.expand), b.op("Concat", [0, channels, 2], x.size, axis=0)
        )
        shape = b.op("Concat", [0, 0, -1], b.op("Gather", x.size, [2]), axis=0)
        planes = b.op("Reshape", b.op("Transpose", phases, perm=[0, 1, 3, 2, 4, 5]), shape)
        # A convolution that changes nothing brings the tensor into the fast layout for the resizing.
        planes = b.op("Conv", planes, np.eye(channels)[..., None, None])
        tensor = b.op("Resize", planes, "", np.array([1.0, 1, 2, 2]), mode="linear")
        cell = x.cell // 2
        spoilt = x.spoilt + np.array([0, cell, cell])
        return _Features(tensor, "planes", b.op("Mul", x.size, [2, 2, 2]), cell, x.trimmed, spoilt)

    def chain(self, x: _Features, layers: nn.Sequential) -> _Features:
        for layer in layers:
            if isinstance(layer, Expand):
                x = self.image(x, layer)
            elif isinstance(layer, Upsample):
                x = self.upsample(x, layer)
            elif isinstance(layer, Conv):
                x = self.conv(x, layer, *((INPUT_GAIN, INPUT_CENTRE) if x.cell == 1 else ()))
                x = replace(x, tensor=self.b.op("Relu", x.tensor))
        return x


def to_onnx(network: Network) -> tuple[onnx.ModelProto, tuple[int, ...]]:
    """The model, with an output between 0 and 1, and its (z, y, x) halo. A mask among the inputs is kept."""
    writer, none = _Writer(), np.zeros(3, int)
    b = writer.b
    images = writer.volume(b.input("input", ("n", len(network.inputs), "z", "y", "x")), 1, none, none)
    x = writer.chain(images, network.context)
    if network.detail is not None:
        # The detail's own border then falls inside the part of the context that is kept, and spoils it.
        detail = writer.conv(
            writer.trim(replace(images, spoilt=x.trimmed), x.trimmed),
            network.detail,
            INPUT_GAIN,
            INPUT_CENTRE,
        )
        joined = b.op("Relu", b.op("Add", detail.tensor, writer.viewed(x, "planes").tensor))
        x = replace(detail, tensor=joined, spoilt=np.maximum(x.spoilt, detail.spoilt))
    x = writer.chain(x, network.finish)
    output = b.op("Sigmoid", x.tensor)
    if "mask" in network.inputs:
        channel = network.inputs.index("mask")
        margins = {1: (channel, len(network.inputs) - 1 - channel)}
        margins |= {2 + axis: (int(n), int(n)) for axis, n in enumerate(x.trimmed)}
        output = b.op("Max", output, b.trim(images.tensor, margins))
    halo = -(-x.spoilt // ALIGNMENT) * ALIGNMENT
    return b.model(output), tuple(halo.tolist())
