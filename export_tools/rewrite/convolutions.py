"""3D convolutions as unpadded 2D ones, on one block of slices.

A *phased* slice has half the height and width, with the 2×2 phases as channels in the order (y, x, channel).
"""

import numpy as np

from export_tools.onnx_builder import Builder
from export_tools.rewrite.slices import BLOCK, Stack, Step
from octa_rt.core.arrays import Array

WIDE = 32
"""From this many input channels on, the products that Winograd's method saves outweigh the sums it adds."""

# Winograd's F(4, 3) along depth (Lavin and Gray 2016): polynomials are multiplied by their values at these
# points and at infinity. The points are spread so that float32 loses little.
_POINTS = np.array([0, 1, -1, 0.5, -2])


class Direct:
    """Each slice is one 2D convolution, with the slices that it reads as channels."""

    def convolve(self, step: Step, source: Stack, trim: int, weight: Array, bias: Array) -> list[str]:
        """A block of a convolution with `weight` (out, in, z, y, x)."""
        inputs = [step.read(source, z, weight.shape[2], trim=trim) for z in range(BLOCK)]
        return [step.b.op("Conv", x, _as_2d(weight), bias) for x in inputs]

    def upsample(self, step: Step, source: Stack, trim: int, weight: Array, bias: Array) -> list[str]:
        """A phased block of a transposed convolution, given as by `up_phases`."""
        pairs = [step.read(source, z, 2, stride=BLOCK // 2, trim=trim) for z in range(2)]
        halves = list(zip(np.split(weight, 2), np.split(bias, 2), strict=True))
        return [step.b.op("Conv", pair, _as_2d(w), offset) for pair in pairs for w, offset in halves]

    def scatter(self, b: Builder, x: str, kernel: Array, phased: bool) -> str:
        """A slice convolved with a `scatter_kernel`."""
        if not phased:
            return b.op("Conv", x, kernel, strides=[2, 2])
        by_phase = kernel.reshape(len(kernel), -1, 2, 2, 2).transpose(0, 3, 4, 1, 2)
        return b.op("Conv", x, by_phase.reshape(len(kernel), -1, 2, 1))


class Winograd(Direct):
    """Fewer 2D convolutions where they are wide, for sums of slices before and after. It needs float32."""

    def convolve(self, step: Step, source: Stack, trim: int, weight: Array, bias: Array) -> list[str]:
        """Six convolutions for four slices, instead of twelve."""
        if weight.shape[2] != 3 or source.channels < WIDE:
            return super().convolve(step, source, trim, weight, bias)
        b = step.b
        slices = _combine(b, np.linalg.inv(_evaluation(6)).T, step.read(source, 0, BLOCK + 2, trim=trim))
        weights = np.einsum("pz,oizyx->poiyx", _evaluation(3), weight)
        biases = np.outer(np.arange(6) == 1, bias)  # Each output takes the second product once.
        products = [b.op("Conv", *operands) for operands in zip(slices, weights, biases, strict=True)]
        return _combine(b, _evaluation(4).T, b.op("Concat", *products, axis=1))

    def upsample(self, step: Step, source: Stack, trim: int, weight: Array, bias: Array) -> list[str]:
        """F(2, 2): three convolutions for two slices, instead of four."""
        if source.channels < WIDE:
            return super().upsample(step, source, trim, weight, bias)
        b, weights = step.b, np.split(weight, 2)
        x = [step.read(source, z, stride=BLOCK // 2, trim=trim) for z in range(3)]
        shared = [
            b.op("Conv", x[1], w.sum(axis=2), offset)
            for w, offset in zip(weights, np.split(bias, 2), strict=True)
        ]
        changes = [b.op("Sub", x[0], x[1]), b.op("Sub", x[2], x[1])]
        return [
            b.op("Add", b.op("Conv", change, w[:, :, tap]), common)
            for tap, change in enumerate(changes)
            for w, common in zip(weights, shared, strict=True)
        ]


def up_phases(weight: Array) -> Array:
    """A transposed 4×4×4 kernel (in, out, ...) of stride 2 as a 2×2×2 one to 8 phases: (8 out, in, 2, 2, 2).

    The phases are the voxels that lie between two inputs, so that all of them read the same inputs.
    """
    inputs, outputs = weight.shape[:2]
    taps = weight.reshape(inputs, outputs, 2, 2, 2, 2, 2, 2)[:, :, ::-1, :, ::-1, :, ::-1, :]
    return taps.transpose(3, 5, 7, 1, 0, 2, 4, 6).reshape(8 * outputs, inputs, 2, 2, 2)


def scatter_kernel(weight: Array) -> Array:
    """A 3×3×3 kernel as a 4×2 one of stride 2, whose outputs are (x tap, z tap, y phase, x phase, out).

    One or two outputs would waste most of a vector register. `add_x_taps` and `add_z_taps` finish the sum.
    """
    outputs, inputs = weight.shape[:2]
    window = np.zeros((3, 2, 2, outputs, inputs, 4, 4))
    for row, column in np.ndindex(2, 2):
        window[:, row, column, :, :, row : row + 3, column : column + 3] = np.moveaxis(weight, 2, 0)
    return np.concatenate(np.split(window.reshape(-1, inputs, 4, 4), 2, axis=3))


def add_x_taps(b: Builder, terms: list[str], size: int) -> str:
    total = b.op("Sum", *terms) if len(terms) > 1 else terms[0]
    return b.op("Add", b.trim(total, {1: (0, size), 3: (0, 1)}), b.trim(total, {1: (size, 0), 3: (1, 0)}))


def add_z_taps(step: Step, scattered: Stack, bias: Array) -> list[str]:
    b, size = step.b, scattered.channels // 3
    thirds = [b.ops("Split", 3, step.read(scattered, z), [size] * 3, axis=1) for z in range(BLOCK + 2)]
    sums = [b.op("Sum", *(thirds[z + tap][tap] for tap in range(3))) for z in range(BLOCK)]
    return [b.op("Add", total, np.tile(bias, 4)[:, None, None]) for total in sums]


def _evaluation(terms: int) -> Array:
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _combine(b: Builder, matrix: Array, slices: str) -> list[str]:
    """One weighted sum of the slices, given as channels, for each row of `matrix`."""
    sums = b.op("MatMul", matrix, b.op("Reshape", slices, [0, matrix.shape[1], -1]))
    shape = b.op("Concat", [0, -1], b.op("Shape", slices, start=2), axis=0)
    return b.ops("Split", len(matrix), b.op("Reshape", sums, shape), axis=1)


def _as_2d(weight: Array) -> Array:
    """For an input whose channels are (slice, channel)."""
    return weight.swapaxes(1, 2).reshape(len(weight), -1, *weight.shape[3:])
