"""Write ONNX graphs one call an operator."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from octa_rt.core.arrays import Array

OPSET = 17
END = np.iinfo(np.int64).max

Operand = str | Array | Sequence[int] | float
"""A tensor's name, or a constant: floats become float32, and integers int64 unless 8 or 32 bits wide."""


class Builder:
    """`b.op("Relu", b.op("Conv", x, weight, bias, strides=[2, 2]))`: tensors are their names."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or itertools.count()
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._shapes: list[onnx.ValueInfoProto] = []

    def subgraph(self) -> "Builder":
        """A builder for the body of a loop, whose names do not clash with this one's."""
        return Builder(self._numbers)

    def input(
        self, name: str | None, shape: Sequence[int | str | None], kind: int = TensorProto.FLOAT
    ) -> str:
        name = name or self._name("input")
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        return self.ops(kind, 1, *operands, **attributes)[0]

    def ops(self, kind: str, outputs: int, *operands: Operand, **attributes: Any) -> list[str]:
        """An operator with several outputs."""
        inputs = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        names = [self._name(kind) for _ in range(outputs)]
        self._nodes.append(helper.make_node(kind, inputs, names, name=names[0], **attributes))
        return names

    def named(self, tensor: str, name: str) -> str:
        """The same tensor under a name that later passes can find."""
        self._nodes.append(helper.make_node("Identity", [tensor], [name], name=name))
        return name

    def add_alike(self, first: str, second: str) -> str:
        """The sum of two 4D tensors. Told that they have one shape, ONNX Runtime adds inside a convolution."""
        shape = [self._name("size") for _ in range(4)]
        self._shapes += [helper.make_tensor_value_info(x, TensorProto.FLOAT, shape) for x in (first, second)]
        return self.op("Add", first, second)

    def trim(self, tensor: str, margins: Mapping[int, tuple[int, int]]) -> str:
        """Cut (before, after) elements from each axis named in `margins`."""
        cuts = {axis: margin for axis, margin in margins.items() if any(margin)}
        if not cuts:
            return tensor
        starts, ends = [cut[0] for cut in cuts.values()], [-cut[1] or END for cut in cuts.values()]
        return self.op("Slice", tensor, starts, ends, list(cuts))

    def graph(self, *outputs: str) -> onnx.GraphProto:
        """The graph so far, as the body of a loop."""
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(
            self._nodes, self._name("graph"), self._inputs, infos, self._constants, value_info=self._shapes
        )

    def model(
        self,
        output: str,
        shape: Sequence[int | str | None] = (None, 1, None, None, None),
        kind: int = TensorProto.FLOAT,
    ) -> onnx.ModelProto:
        """The finished model, whose one output is named `output`."""
        self._nodes.append(helper.make_node("Identity", [output], ["output"]))
        opsets = [helper.make_opsetid("", OPSET)]
        graph = self.graph()
        graph.output.append(helper.make_tensor_value_info("output", kind, shape))
        model = helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="octa_rt",
        )
        onnx.checker.check_model(model)
        return model

    def _name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def _constant(self, value: Array | Sequence[int] | float) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            # Denormal weights change nothing, and slow some processors a hundredfold.
            array = np.where(np.abs(array) < 1e-30, 0, array).astype(np.float32)
        elif array.dtype not in (np.int8, np.uint8, np.int32):
            array = array.astype(np.int64)
        self._constants.append(numpy_helper.from_array(array, self._name("constant")))
        return self._constants[-1].name
