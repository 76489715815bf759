"""The fast form in 8-bit integers, for `--precision fast` on a CPU.

Each channel gets its own step, from its range on calibration volumes. The steps travel in the parts' linear
maps, so that ONNX Runtime sees a scale of 1 on every tensor.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from export_tools.onnx_builder import Builder
from export_tools.rewrite import convolutions
from export_tools.rewrite.fast import Rewriter
from export_tools.rewrite.layers import Layer
from export_tools.rewrite.plain import plain_model
from export_tools.rewrite.slices import Stack, Step
from export_tools.rewrite.values import Part, Value, mapped, then
from octa_rt.core.arrays import Array
from octa_rt.inference.sessions import open_session

_HEADROOM = 1.05
_ZERO = np.array(0, np.uint8)


def int8_model(network: list[Layer], volumes: Array) -> onnx.ModelProto | None:
    """For inputs between 0 and 1 like `volumes` (N, C, Z, Y, X).

    None unless a ReLU alone follows each convolution but the last, and that one is narrow.
    """
    *hidden, last = (layer for layer in network if layer.kind in ("conv", "up"))
    followers = {layer: [other.kind for other in network if layer in other.inputs] for layer in hidden}
    if any(kinds != ["relu"] for kinds in followers.values()) or last.channels > 2 or last.radius != 1:
        return None
    try:
        return _Int8Rewriter(network, volumes).model()
    except NotImplementedError:
        return None


def integer_conv(b: Builder, x: str, weight: Array, bias: Array, **attributes: Any) -> str:
    """A convolution from uint8 to uint8, whose rounding is the ReLU too."""
    taps = weight.reshape(*weight.shape[:2], -1)
    steps = np.maximum(np.abs(taps).max(axis=(1, 2)) / 126, np.maximum(np.abs(bias) / 2**30, 1e-12))
    # Neighbouring voxels are alike, so each tap's rounding error is passed on to the next.
    whole = np.diff(np.rint((taps / steps[:, None, None]).cumsum(axis=2)), axis=2, prepend=0)
    weights = (whole.reshape(weight.shape).astype(np.int8), steps, np.zeros(len(weight), np.int8))
    whole_bias = np.rint(bias / steps).astype(np.int32)
    return b.op("QLinearConv", x, 1.0, _ZERO, *weights, 1.0, _ZERO, whole_bias, **attributes)


class _Integers(convolutions.Direct):
    def conv2d(self, b: Builder, x: str, weight: Array, bias: Array | None = None, **attributes: Any) -> str:
        return integer_conv(b, x, weight, np.zeros(len(weight)) if bias is None else bias, **attributes)

    def convolve(self, step: Step, source: Stack, trim: int, weight: Array, bias: Array) -> list[str]:
        """The fast kernels need a multiple of four channels, so they may read slices that count for nothing."""
        while weight.shape[1] * weight.shape[2] % 4:
            weight = np.pad(weight, [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)])
        return super().convolve(step, source, trim, weight, bias)


class _Int8Rewriter(Rewriter):
    def __init__(self, network: list[Layer], volumes: Array) -> None:
        super().__init__(network, _Integers(), looped=True)
        self._volumes = volumes
        self._in_integers = True

    def _outputs(self, layer: Layer) -> Array:
        plain = plain_model(self.network[: self.network.index(layer) + 1])
        return np.asarray(
            open_session(plain.SerializeToString(), "cpu").run(None, {"input": self._volumes})[0]
        )

    def _input(self, layer: Layer) -> Value:
        self.input = self.b.op("QuantizeLinear", self.input, 1 / 255, _ZERO)
        return mapped(super()._input(layer), np.eye(layer.channels) / 255)

    def _in_steps(self, layer: Layer) -> tuple[Layer, Array]:
        """The layer with its outputs divided so that they fill 0 to 255, and those divisors."""
        tops = self._outputs(layer).max(axis=(0, 2, 3, 4))
        steps = np.maximum(tops, 0.01 * tops.max()) * _HEADROOM / 255
        weight = layer.weight / steps.reshape((-1, 1, 1, 1, 1) if layer.kind == "conv" else (-1, 1, 1, 1))
        divided = replace(layer, weight=weight, bias=layer.bias / steps)
        self.margins[divided], self.live[divided] = self.margins[layer], self.live[layer]
        return divided, np.diag(steps)

    def _conv(self, layer: Layer) -> Value:
        if any(later.kind in ("conv", "up") for later in self.network[self.network.index(layer) + 1 :]):
            divided, steps = self._in_steps(layer)
            return mapped(super()._conv(divided), steps)
        value = super()._conv(layer)
        if self._in_integers:
            raise NotImplementedError
        return value

    def _up(self, layer: Layer) -> Value:
        divided, steps = self._in_steps(layer)
        return mapped(super()._up(divided), steps)

    def _relu(self, layer: Layer) -> Value:
        if not self._in_integers:
            return super()._relu(layer)
        if layer.inputs[0].kind not in ("conv", "up"):
            raise NotImplementedError
        value = self.values[layer.inputs[0]]
        return replace(value, shift=np.maximum(value.shift, 0))

    def _settled(self, layer: Layer) -> Part:
        if self._in_integers:
            raise NotImplementedError
        return super()._settled(layer)

    def _negated(self, part: Part, signs: Array) -> Part:
        raise NotImplementedError

    def _scattered(self, layer: Layer, part: Part, kernel: Array) -> Part:
        """Sums of either sign, which come back as floats."""
        self._in_integers = False
        (source,) = layer.inputs
        shifted = np.moveaxis(self._outputs(source), 1, -1) - self.values[source].shift
        windows = np.lib.stride_tricks.sliding_window_view(
            shifted @ np.linalg.pinv(part.mix).T, (4, 2), (2, 3)
        )
        # An odd step meets every phase of a transposed convolution.
        sums = windows[:, :, ::3, ::3].reshape(-1, kernel[0].size) @ kernel.reshape(len(kernel), -1).T
        low, high = sums.min(axis=0, initial=0), sums.max(axis=0, initial=0)
        steps = np.maximum(high - low, 1e-9) * _HEADROOM / 255
        zeros = np.rint(128 - (low + high) / 2 / steps).clip(0, 255)

        def convolve(b: Builder, x: str) -> str:
            phased = part.phased_margin is not None
            rounded = self.method.scatter(b, x, kernel / steps[:, None, None, None], phased, bias=zeros)
            return b.op("DequantizeLinear", rounded, steps, zeros.astype(np.uint8), axis=1)

        return then(part, convolve)
