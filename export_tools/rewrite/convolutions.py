"""3D convolutions as unpadded 2D ones, on one block of slices.

A *phased* slice has half the height and width, with the 2×2 phases as channels in the order (y, x, channel).
"""

import numpy as np

from export_tools.onnx_builder import Builder
from export_tools.rewrite.slices import BLOCK, Stack, Step
from octa_rt.arrays import Array

_WIDE = 32
"""From this many input channels on, the products that Winograd's method saves outweigh the sums it adds."""


def convolve(step: Step, source: Stack, trim: int, weight: Array, bias: Array) -> list[str]:
    """A block of a convolution with `weight` (out, in, k, k, k)."""
    b, size = step.b, weight.shape[2]
    if size != 3 or source.channels < _WIDE:
        return [
            b.op("Conv", step.read(source, z, size, trim=trim), _as_2d(weight), bias) for z in range(BLOCK)
        ]
    # Winograd's F(2, 3) along depth: four 2D convolutions for two slices instead of six.
    g0, g1, g2 = np.moveaxis(weight, 2, 0)
    x = [step.read(source, z, trim=trim) for z in range(BLOCK + 2)]
    block = []
    for z in range(0, BLOCK, 2):
        even = b.op("Conv", b.op("Add", x[z + 1], x[z + 2]), (g0 + g1 + g2) / 2, bias)
        odd = b.op("Conv", b.op("Sub", x[z + 2], x[z + 1]), (g0 - g1 + g2) / 2)
        above = b.op("Conv", b.op("Sub", x[z], x[z + 2]), g0)
        below = b.op("Conv", b.op("Sub", x[z + 3], x[z + 1]), g2)
        block += [b.op("Add", b.op("Add", even, odd), above), b.op("Add", b.op("Sub", even, odd), below)]
    return block


def up_phases(weight: Array) -> Array:
    """A transposed 4×4×4 kernel (in, out, ...) of stride 2 as a 2×2×2 one to 8 phases: (8 out, in, 2, 2, 2).

    The phases are the voxels that lie between two inputs, so that all of them read the same inputs.
    """
    inputs, outputs = weight.shape[:2]
    taps = weight.reshape(inputs, outputs, 2, 2, 2, 2, 2, 2)[:, :, ::-1, :, ::-1, :, ::-1, :]
    return taps.transpose(3, 5, 7, 1, 0, 2, 4, 6).reshape(8 * outputs, inputs, 2, 2, 2)


def upsample(step: Step, source: Stack, trim: int, weight: Array, bias: Array) -> list[str]:
    """A phased block of a transposed convolution, given as by `up_phases`."""
    b = step.b
    halves = list(zip(np.split(weight, 2), np.split(bias, 2), strict=True))
    if source.channels < _WIDE:
        pairs = [step.read(source, z, 2, stride=BLOCK // 2, trim=trim) for z in range(2)]
        return [b.op("Conv", pair, _as_2d(w), offset) for pair in pairs for w, offset in halves]
    # F(2, 2) along depth: three 2D convolutions for two slices instead of four.
    x = [step.read(source, z, stride=BLOCK // 2, trim=trim) for z in range(3)]
    shared = [b.op("Conv", x[1], w.sum(axis=2), offset) for w, offset in halves]
    changes = [b.op("Sub", x[0], x[1]), b.op("Sub", x[2], x[1])]
    return [
        b.op("Add", b.op("Conv", change, w[:, :, tap]), common)
        for tap, change in enumerate(changes)
        for (w, _), common in zip(halves, shared, strict=True)
    ]


def scatter(b: Builder, x: str, weight: Array, phased: bool) -> str:
    """What one slice adds to three slices of a 3×3×3 convolution: three phased slices, as channels.

    With one or two outputs this fills the 16 channels of a vector register, which they alone would waste.
    """
    outputs, inputs = weight.shape[:2]
    spread = np.zeros((3, 2, 2, outputs, inputs, 4, 4))
    for row, column in np.ndindex(2, 2):
        spread[:, row, column, :, :, row : row + 3, column : column + 3] = np.moveaxis(weight, 2, 0)
    if not phased:
        return b.op("Conv", x, spread.reshape(-1, inputs, 4, 4), strides=[2, 2])
    by_phase = spread.reshape(-1, inputs, 2, 2, 2, 2).transpose(0, 3, 5, 1, 2, 4)
    return b.op("Conv", x, by_phase.reshape(-1, 4 * inputs, 2, 2))


def gather(step: Step, scattered: Stack, bias: Array) -> list[str]:
    """The phased block that a stack of `scatter`'s results adds up to."""
    b, size = step.b, scattered.channels // 3
    thirds = [b.ops("Split", 3, step.read(scattered, z), [size] * 3, axis=1) for z in range(BLOCK + 2)]
    sums = [b.op("Sum", *(thirds[z + tap][tap] for tap in range(3))) for z in range(BLOCK)]
    return [b.op("Add", total, np.tile(bias, 4)[:, None, None]) for total in sums]


def _as_2d(weight: Array) -> Array:
    """For an input whose channels are (slice, channel)."""
    return weight.swapaxes(1, 2).reshape(len(weight), -1, *weight.shape[3:])
