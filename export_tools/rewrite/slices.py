"""A tile as a stack of 2D slices, worked through a few at a time.

ONNX Runtime's CPU provider has fast kernels only for 2D convolutions. In a loop over depth, the wide
tensors of a few slices stay in the processor's cache, and a tile can be as deep as the volume.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from export_tools.onnx_builder import Builder

BLOCK = 4
"""Slices in one step of a loop."""


@dataclass(frozen=True)
class Stack:
    """A tensor (N, Z, channels, Y, X) that reaches `margin` voxels beyond each face of the tile's core.

    Slices of no meaning may follow the last one.
    """

    tensor: str
    channels: int
    margin: int


class Step:
    """One step of a loop, or all of them at once. Its slices are (batch, channels, Y, X)."""

    def __init__(self, b: Builder, index: str) -> None:
        self.b = b
        self._index = index

    def read(self, stack: Stack, first: int, count: int = 1, *, stride: int = BLOCK, trim: int = 0) -> str:
        """`count` slices as channels, from slice `stride * step + first` of the stack cut by `trim` voxels."""
        b = self.b
        wanted = b.op("Add", b.op("Mul", self._index, [stride]), np.arange(count)[None] + first + trim)
        last = b.op("Sub", b.op("Shape", stack.tensor, start=1, end=2), [1])
        slices = b.op("Gather", stack.tensor, b.op("Min", wanted, last), axis=1)
        shape = b.op("Concat", [-1, count * stack.channels], b.op("Shape", stack.tensor, start=3), axis=0)
        return b.trim(b.op("Reshape", slices, shape), {2: (trim, trim), 3: (trim, trim)})


def for_each_block(
    b: Builder, depth: str, body: Callable[[Step], list[str]], channels: int, batch: str, *, looped: bool
) -> str:
    """Stack what `body` gives for each block of `depth` slices: (N, Z, channels, Y, X).

    Not `looped`, the blocks form one batch, which suits a GPU.
    """
    count = b.op("Squeeze", b.op("Div", b.op("Add", depth, [BLOCK - 1]), [BLOCK]))
    indices = b.op("Unsqueeze", b.op("Range", np.array(0), count, np.array(1)), [1])
    if looped:
        inner = b.subgraph()
        block = inner.op("Concat", *body(Step(inner, inner.input(None, [1], TensorProto.INT64))), axis=1)
        graph = inner.graph(block)
        blocks = b.op("Scan", indices, body=graph, num_scan_inputs=1, scan_output_axes=[1])
    else:
        blocks = b.op("Concat", *body(Step(b, indices)), axis=1)
    return b.op(
        "Reshape", blocks, b.op("Concat", batch, [-1, channels], b.op("Shape", blocks, start=-2), axis=0)
    )
