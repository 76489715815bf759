"""Any network's 8-bit form, for `--precision fast` on a CPU, by ONNX Runtime's static quantisation."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from octa_rt.core.arrays import Array
from octa_rt.inference.sessions import ort

_LANE = 4
"""The fast integer convolution takes its input channels in fours."""
_SMALLEST_RANGE = 1e-4
"""With a smaller range, a dead channel's bias overflows 32 bits, which ONNX Runtime 1.26 fails to correct."""
_IN_INTEGERS = ["Conv", "Relu", "Add", "Resize", "MaxPool", "Pad", "Reshape", "Transpose", "Gather", "Slice"]


def to_int8(model: onnx.ModelProto, samples: Iterable[Array]) -> onnx.ModelProto:
    """`model`, which has no loop, with each tensor's range taken from the (C, Z, Y, X) `samples`."""
    quantization = import_module(f"{ort.__name__}.quantization")
    model, in_floats = _with_full_lanes(model)
    feeds = ({"input": np.ascontiguousarray(sample[None], np.float32)} for sample in samples)
    with TemporaryDirectory() as folder:
        plain, quantised = Path(folder, "plain.onnx"), Path(folder, "int8.onnx")
        quantization.quant_pre_process(model, plain, skip_optimization=True, skip_symbolic_shape=True)
        quantization.quantize_static(
            plain,
            quantised,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=_IN_INTEGERS,
            nodes_to_exclude=in_floats,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"MinimumRealRange": _SMALLEST_RANGE},
        )
        return onnx.load(quantised)


def _with_full_lanes(original: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """A copy whose convolutions read a multiple of `_LANE` channels, and the nodes to leave in float32.

    Those are the convolutions too narrow to gain, and the arithmetic on shapes.
    """
    model = onnx.shape_inference.infer_shapes(original)
    graph, nodes, in_floats = model.graph, [], []
    constants = {tensor.name: tensor for tensor in graph.initializer}
    shapes = {x.name for x in graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.INT64}
    for node in graph.node:
        outputs, inputs = constants[node.input[1]].dims[:2] if node.op_type == "Conv" else (np.inf, _LANE)
        if inputs == 1 or outputs <= _LANE or node.output[0] in shapes:
            in_floats.append(node.name)
        elif spare := -int(inputs) % _LANE:
            weight, padded, pads = constants[node.input[1]], f"{node.name}_padded", f"{node.name}_pads"
            wider = np.pad(numpy_helper.to_array(weight), [(0, 0), (0, spare), (0, 0), (0, 0)])
            weight.CopyFrom(numpy_helper.from_array(wider, weight.name))
            graph.initializer.append(numpy_helper.from_array(np.array([0, 0, 0, 0, 0, spare, 0, 0]), pads))
            nodes.append(helper.make_node("Pad", [node.input[0], pads], [padded], padded))
            node.input[0] = padded
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model, in_floats
