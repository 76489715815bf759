"""Quicker ways to the same values in a quantised network, where ONNX Runtime's own operators are slow."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from export_tools.onnx_builder import Builder

_MOVING = ("Gather", "Pad", "Reshape")
"""Operators that only copy values. What `Pad` adds meets weights of 0."""
_TENT = np.outer([1, 2, 1], [1, 2, 1]).astype(np.int8)
"""In sixteenths. On cells that were each repeated 2×2 times, it gives their bilinear interpolation."""
_NARROW = 16
"""A convolution with at most so many outputs leaves much of the processor's integer units idle."""
_FIRST_NAME = 10**6
"""Above the number of any tensor in the network."""


def with_shortcuts(integers: onnx.ModelProto) -> onnx.ModelProto:
    """A model of `to_onnx` after `to_int8`, changed in place."""
    graph = integers.graph
    nodes = list(graph.node)
    sources = {node.output[0]: node for node in nodes}
    constants, numbers = {tensor.name: tensor for tensor in graph.initializer}, itertools.count(_FIRST_NAME)
    for node in list(nodes):
        if node.op_type == "QuantizeLinear":
            _quantise_earlier(node, nodes, sources)
        elif node.op_type == "Resize":
            b, conv = Builder(numbers), sources[node.input[0]]
            b.named(_doubled(b, conv, constants[conv.input[3]].dims[0]), node.output[0])
            at, new = nodes.index(node), b.graph()
            nodes[at : at + 1] = new.node
            graph.initializer.extend(new.initializer)
    return _with_nodes(integers, nodes)


def in_pairs(integers: onnx.ModelProto) -> onnx.ModelProto:
    """`integers`, changed in place so that each narrow convolution computes two neighbours along x at once.

    Their outputs must have an even width.
    """
    graph, b, nodes = integers.graph, Builder(itertools.count(2 * _FIRST_NAME)), []
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type != "QLinearConv" or len(constants[node.input[3]]) > _NARROW or "group" in options:
            nodes.append(node)
            continue
        kernel, *each_output = (constants[name] for name in (*node.input[3:6], *node.input[8:]))
        down, along = options.get("strides", (1, 1))
        both = np.concatenate([np.pad(kernel, [(0, 0)] * 3 + [ends]) for ends in ((0, along), (along, 0))])
        step, zero, *bias = (np.tile(values, 2) for values in each_output)
        done, options["strides"] = len(b.graph().node), [down, 2 * along]
        x = b.op("QLinearConv", *node.input[:3], both, step, zero, *node.input[6:8], *bias, **options)
        x = b.op("Reshape", b.op("Transpose", x, perm=[0, 2, 3, 1]), [0, 0, -1, len(kernel)])
        b.named(b.op("Transpose", x, perm=[0, 3, 1, 2]), node.output[0])
        nodes += b.graph().node[done:]
    graph.initializer.extend(b.graph().initializer)
    return _with_nodes(integers, nodes)


def _with_nodes(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> onnx.ModelProto:
    graph, used = model.graph, {name for node in nodes for name in node.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    return model


def _quantise_earlier(
    quantise: onnx.NodeProto, nodes: list[onnx.NodeProto], sources: dict[str, onnx.NodeProto]
) -> None:
    """Move the node ahead of the copies that feed only it, which then handle a quarter of the bytes."""
    while (
        (copy := sources.get(quantise.input[0]))
        and copy.op_type in _MOVING
        and sum(copy.output[0] in node.input for node in nodes) == 1
    ):
        between = copy.output[0]
        quantise.input[0], copy.output[0] = copy.input[0], quantise.output[0]
        quantise.output[0] = copy.input[0] = between
        nodes.remove(quantise)
        nodes.insert(nodes.index(copy), quantise)


def _doubled(b: Builder, conv: onnx.NodeProto, channels: int) -> str:
    """The bilinear `Resize` of a convolution's output, but for the outermost cells, which lie in the halo."""
    x, step_and_zero = conv.output[0], conv.input[6:8]
    x = b.op("Transpose", x, perm=[0, 2, 3, 1])  # As ONNX Runtime stores it, so this costs nothing.
    x = b.op("Reshape", b.op("Concat", x, x, axis=3), [0, 0, -1, channels])
    twice = b.op("Mul", b.op("Shape", x), [1, 2, 1, 1])
    x = b.op("Transpose", b.op("Reshape", b.op("Concat", x, x, axis=2), twice), perm=[0, 3, 1, 2])
    tent = np.tile(_TENT, (channels, 1, 1, 1)), 1 / 16, np.array(0, np.int8)
    return b.op("QLinearConv", x, *step_and_zero, *tent, *step_and_zero, group=channels, pads=[1] * 4)
