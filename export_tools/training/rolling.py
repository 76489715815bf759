"""A network's rolling form, which goes down a column in slabs and so computes no halo between them.

Each convolution along z hands its last slices on to the next slab. The sums are those of one tall tile.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from export_tools.onnx_builder import END
from octa_rt.inference.model_set import Window

_WEIGHT_OPERAND = {"Conv": 1, "QLinearConv": 3}


def rolling(whole: onnx.ModelProto, windows: Sequence[Window]) -> onnx.ModelProto:
    """From a model of `to_onnx`, or its 8-bit form, with its `windows`. docs/model-sets.md gives the tensors."""
    images = [f"images_{level}" for level in range(len(windows))]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *[None] * 4]) for name in images]
    outputs, nodes = [*whole.graph.output], list[onnx.NodeProto]()
    constants = {tensor.name: tensor for tensor in whole.graph.initializer}

    def op(kind: str, *operands: str | list[int], **attributes: int) -> str:
        name, names = f"rolling_{len(nodes)}", list[str]()
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"{name}_{len(names)}")
            if not isinstance(operand, str):
                constants[names[-1]] = numpy_helper.from_array(np.array(operand, np.int64), names[-1])
        nodes.append(helper.make_node(kind, names, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    for original in whole.graph.node:
        node = onnx.NodeProto.FromString(original.SerializeToString())
        if node.op_type in _WEIGHT_OPERAND:
            _, channels, taps, width = constants[node.input[_WEIGHT_OPERAND[node.op_type]]].dims
            if taps > width == 1:
                gap = next((each.ints[0] for each in node.attribute if each.name == "dilations"), 1)
                kind = TensorProto.FLOAT if node.op_type == "Conv" else constants[node.input[2]].data_type
                inputs.append(helper.make_tensor_value_info(f"kept_{len(outputs)}", kind, [None]))
                shape = op("Concat", [1, channels, -1], op("Shape", node.input[0], start=3), axis=0)
                node.input[0] = op("Concat", op("Reshape", inputs[-1].name, shape), node.input[0], axis=2)
                last = op("Slice", node.input[0], [(1 - taps) * gap], [END], [2])
                outputs.append(helper.make_tensor_value_info(op("Reshape", last, [-1]), kind, [None]))
        if node.output[0] not in images:
            nodes.append(node)

    needed, kept = {output.name for output in outputs}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    model: onnx.ModelProto = onnx.ModelProto.FromString(whole.SerializeToString())
    # Only the sums' shapes are kept. Those that the quantiser inferred hold for one tall tile alone.
    summed = {name for node in kept if node.op_type == "Add" for name in node.input}
    shapes = [info for info in whole.graph.value_info if info.name in summed]
    weights = [tensor for name, tensor in constants.items() if name in needed]
    model.graph.CopyFrom(
        helper.make_graph(kept[::-1], "rolling", inputs, outputs, weights, value_info=shapes)
    )
    onnx.checker.check_model(model)
    return model
