"""One ONNX operator for each layer: the form that the rewrites are checked against, and that peers run."""

import onnx

from export_tools.onnx_builder import Builder
from export_tools.rewrite.layers import Layer


def plain_model(network: list[Layer]) -> onnx.ModelProto:
    """(N, C, Z, Y, X) to the last layer, padded with zeros in each layer as in training."""
    b = Builder()
    tensors: dict[Layer, str] = {}
    for layer in network:
        x = [tensors[source] for source in layer.inputs]
        match layer.kind:
            case "input":
                y = b.input("input", ["n", layer.channels, "z", "y", "x"])
            case "conv":
                y = b.op("Conv", *x, layer.weight, layer.bias, pads=[layer.radius] * 6)
            case "up":
                y = b.op("ConvTranspose", *x, layer.weight, layer.bias, strides=[2] * 3, pads=[1] * 6)
            case "pool":
                y = b.op("MaxPool", *x, kernel_shape=[2] * 3, strides=[2] * 3)
            case "affine":
                zero = 0 * layer.bias
                y = b.op("BatchNormalization", *x, layer.weight, layer.bias, zero, zero + 1, epsilon=0.0)
            case "relu":
                y = b.op("Relu", *x)
            case "clip":
                y = b.op("Clip", *x, 0.0, layer.ceiling)
            case "concat":
                y = b.op("Concat", *x, axis=1)
            case "softmax":
                y = b.trim(b.op("Softmax", *x, axis=1), {1: (1, 0)})
        tensors[layer] = y
    return b.model(tensors[network[-1]], ["n", network[-1].channels, None, None, None])
