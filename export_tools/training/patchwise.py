"""A network's form for small patches, which lets it run only near vessels."""

import math

import onnx

from export_tools.onnx_builder import Builder
from export_tools.training.layers import Conv, Expand
from export_tools.training.networks import LevelNet
from export_tools.training.onnx_export import folded, to_numpy


def patchwise(network: LevelNet) -> tuple[onnx.ModelProto, tuple[int, int, int]]:
    """The model and its (z, y, x) halo. It takes a patch that is one cell deep, and pads nothing.

    The network has one level, in which only the first layer looks along z.
    """
    ((entry, *planes, head),) = network.levels()
    assert isinstance(head, Expand)
    assert all(isinstance(layer, Conv) and not layer.padding[0] for layer in planes)
    b, (kernel, bias) = Builder(), folded(entry, on_images=True)
    images = b.input("input", ("n", len(network.inputs), kernel.shape[2], "y", "x"))
    x = b.op("Reshape", images, b.op("Concat", [0, -1], b.op("Shape", images, start=3), axis=0))
    flat = kernel.reshape(len(kernel), -1, *kernel.shape[3:])
    x = b.op("Relu", b.op("Conv", x, flat, bias, strides=[entry.stride] * 2))
    for layer in planes:
        kernel, bias = folded(layer)
        x = b.op("Relu", b.op("Conv", x, kernel[:, :, 0], bias, dilations=[layer.dilation] * 2))
    phases = to_numpy(head.weight)[..., None, None], to_numpy(head.bias).repeat(math.prod(head.factor))
    x = b.op("DepthToSpace", b.op("Conv", x, *phases), blocksize=entry.stride, mode="CRD")
    side = entry.padding[1] + entry.stride * sum(layer.padding[1] for layer in planes)
    return b.model(b.op("Unsqueeze", b.op("Sigmoid", x), [1])), (entry.padding[0], side, side)
