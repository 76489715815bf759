"""The small graphs with which the runtime tries a device and handles tensors on it.

`python -m export_tools.glue` writes them.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

import octa_rt.inference
from export_tools.onnx_builder import Builder

_TENSOR = (None,) * 5


def glue_models() -> dict[str, onnx.ModelProto]:
    return {
        "cut": _cut(),
        "join": _join(),
        "above": _above(),
        "from_bool": _to_float(TensorProto.BOOL),
        "from_uint16": _to_float(TensorProto.UINT16),
        "from_float32": _to_float(TensorProto.FLOAT),
        "probe": _probe(),
        "int8_probe": _int8_probe(),
    }


def _cut() -> onnx.ModelProto:
    b = Builder()
    tensor = b.input("tensor", _TENSOR)
    for name, axis in {"n": 0, "z": 2, "y": 3, "x": 4}.items():
        tensor = b.op("Gather", tensor, b.input(name, [None], TensorProto.INT64), axis=axis)
    return b.model(tensor, _TENSOR)


def _join() -> onnx.ModelProto:
    """Along any axis: `rows` is (the product of the axes before it, -1), and `shape` the result's."""
    b = Builder()
    halves = b.input("first", _TENSOR), b.input("second", _TENSOR)
    rows, shape = b.input("rows", [2], TensorProto.INT64), b.input("shape", [5], TensorProto.INT64)
    joined = b.op("Concat", *(b.op("Reshape", half, rows) for half in halves), axis=1)
    return b.model(b.op("Reshape", joined, shape), _TENSOR)


def _above() -> onnx.ModelProto:
    b = Builder()
    return b.model(
        b.op("Greater", b.input("tensor", _TENSOR), b.input("threshold", [1])), _TENSOR, TensorProto.BOOL
    )


def _to_float(kind: int) -> onnx.ModelProto:
    b = Builder()
    floats = b.op("Cast", b.input("tensor", _TENSOR, kind), to=TensorProto.FLOAT)
    return b.model(b.op("Mul", floats, b.input("unit", [1])), _TENSOR)


def _probe() -> onnx.ModelProto:
    b = Builder()
    return b.model(b.op("Conv", b.input("input", [1, 1, 4, 4, 4]), np.ones((1, 1, 3, 3, 3))))


def _int8_probe() -> onnx.ModelProto:
    """Gives 200 for an input of 255, unless sums of products saturate."""
    b, zero = Builder(), np.array(0, np.uint8)
    x, weights = b.input("input", [1, 64, 4, 4], TensorProto.UINT8), np.full((64, 64, 3, 3), 127, np.int8)
    y = b.op("QLinearConv", x, 1.0, zero, weights, 1.0, np.array(0, np.int8), 255 * 127 * 64 * 9 / 200, zero)
    return b.model(y, (None,) * 4, TensorProto.UINT8)


if __name__ == "__main__":
    for stem, graph in glue_models().items():
        onnx.save(graph, Path(octa_rt.inference.__file__).parent / "glue" / f"{stem}.onnx")
