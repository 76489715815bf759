"""Any network's 8-bit form, for `--precision fast` on a CPU, by ONNX Runtime's static quantisation."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.special import logit

from octa_rt.core.arrays import Array
from octa_rt.inference.sessions import ort

_LANE = 4
"""The fast integer convolution takes its input channels in fours."""
_SMALLEST_RANGE = 1e-4
"""With a smaller range, a dead channel's bias overflows 32 bits, which ONNX Runtime 1.26 fails to correct."""
_WALL = 0.2
"""An output this near to a half is at a wall."""
_IN_INTEGERS = ["Conv", "Relu", "Add", "Resize", "MaxPool", "Pad", "Reshape", "Transpose", "Gather", "Slice"]


def to_int8(model: onnx.ModelProto, samples: Iterable[Array], *, diffuse: bool = False) -> onnx.ModelProto:
    """`model`, which has no loop, with each tensor's range taken from the (C, Z, Y, X) `samples`.

    `diffuse` passes each weight's rounding error on to the next. That helps where features are smooth.
    """
    quantization = import_module(f"{ort.__name__}.quantization")
    model, in_floats = _prepared(model, diffuse)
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


def unbiased(integers: onnx.ModelProto, floats: onnx.ModelProto, samples: Sequence[Array]) -> onnx.ModelProto:
    """`integers`, with the logits before its one sigmoid shifted to agree with `floats` at the vessels' walls.

    Rounding moves all walls the same way, which would change a mask's volume by up to 1%.
    """
    sessions = [
        ort.InferenceSession(each.SerializeToString(), providers=["CPUExecutionProvider"])
        for each in (floats, integers)
    ]
    errors = []
    for sample in samples:
        true, found = (each.run(None, {"input": sample[None].astype(np.float32)})[0] for each in sessions)
        at_wall = np.abs(true - 0.5) < _WALL
        errors.append(logit(true[at_wall]) - logit(found[at_wall].clip(1e-3, 1 - 1e-3)))
    if len(all_errors := np.concatenate(errors)):
        graph = integers.graph
        (at,) = (number for number, node in enumerate(graph.node) if node.op_type == "Sigmoid")
        graph.initializer.append(
            numpy_helper.from_array(np.array(all_errors.mean(), np.float32), "rounding_bias")
        )
        shift = helper.make_node("Add", [graph.node[at].input[0], "rounding_bias"], ["unbiased"], "unbiased")
        graph.node[at].input[0] = "unbiased"
        graph.node.insert(at, shift)
    return integers


def _prepared(original: onnx.ModelProto, diffuse: bool) -> tuple[onnx.ModelProto, list[str]]:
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
        elif node.op_type == "Conv":
            weight, spare = constants[node.input[1]], -int(inputs) % _LANE
            values = numpy_helper.to_array(weight)
            wider = np.pad(_diffused(values) if diffuse else values, [(0, 0), (0, spare), (0, 0), (0, 0)])
            weight.CopyFrom(numpy_helper.from_array(wider, weight.name))
            if spare:
                padded, pads = f"{node.name}_padded", f"{node.name}_pads"
                graph.initializer.append(
                    numpy_helper.from_array(np.array([0, 0, 0, 0, 0, spare, 0, 0]), pads)
                )
                nodes.append(helper.make_node("Pad", [node.input[0], pads], [padded], padded))
                node.input[0] = padded
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model, in_floats


def _diffused(weight: Array) -> Array:
    """An (out, in, y, x) kernel, already on the quantiser's grid of 127 steps up to each output's largest weight."""
    taps = weight.reshape(*weight.shape[:2], -1).astype(float)
    tops = np.abs(taps).max(axis=(1, 2), keepdims=True).clip(1e-12)
    whole = np.diff(np.rint((127 * taps / tops).cumsum(axis=2)), axis=2, prepend=0).clip(-127, 127)
    return np.asarray(np.where(np.abs(taps) == tops, taps, whole * tops / 127), np.float32).reshape(
        weight.shape
    )
