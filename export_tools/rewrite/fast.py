"""Rewrite a network as unpadded 2D convolutions over blocks of slices.

Layers are lazy: a layer's slices are computed inside the loop of whichever later layer reads them, so the
wide full-resolution tensors never exist whole. Normalisation and dead channels are carried along as a
linear map, and vanish into the next convolution.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from export_tools.onnx_builder import Builder
from export_tools.rewrite import convolutions
from export_tools.rewrite.layers import Layer, live_channels, margins
from export_tools.rewrite.slices import BLOCK, Stack, Step, for_each_block
from export_tools.rewrite.values import Part, Value, mapped, reading, then
from octa_rt.core.arrays import Array

_LANES = 16
"""The channels in one block of ONNX Runtime's fast float32 layout."""


def fast_model(network: list[Layer], *, looped: bool) -> onnx.ModelProto:
    """(N, C, Z + 2 halo, Y + 2 halo, X + 2 halo) to (N, 1, Z, Y, X). `looped` suits a CPU, and its absence a GPU."""
    return Rewriter(network, looped).model()


def _fold_softmax(network: list[Layer]) -> list[Layer]:
    """Only the difference of a softmax's inputs matters, so a convolution before it needs one output."""
    *body, before, last = network
    if last.kind != "softmax" or before.kind != "conv":
        return network
    weight, bias = np.diff(before.weight, axis=0), np.diff(before.bias)
    difference = replace(before, channels=1, weight=weight, bias=bias)
    return [*body, difference, replace(last, inputs=(difference,))]


class Rewriter:
    """Has a method for each kind of layer, which gives that layer's `Value`."""

    def __init__(self, network: list[Layer], looped: bool) -> None:
        network = _fold_softmax(network)
        self.network, self.looped = network, looped
        self.method = convolutions.Winograd() if looped else convolutions.Direct()
        self.margins, self.live = margins(network), live_channels(network)
        self.b = b = Builder()
        self.input = b.input("input", ["n", network[0].channels, "z", "y", "x"])
        self.batch = b.op("Shape", self.input, end=1)
        self.core_depth = b.op(
            "Sub", b.op("Shape", self.input, start=2, end=3), [2 * self.margins[network[0]]]
        )
        self.values: dict[Layer, Value] = {}

    def model(self) -> onnx.ModelProto:
        b, last = self.b, self.network[-1]
        for layer in self.network:
            self.values[layer] = getattr(self, f"_{layer.kind}")(layer)
        part = self._settled(last)
        stack = self._stored(part, last)
        whole = b.trim(stack.tensor, dict.fromkeys((1, 3, 4), (stack.margin, stack.margin)))
        return b.model(
            b.op("Unsqueeze", b.op("Squeeze", b.op("Slice", whole, [0], self.core_depth, [1]), [2]), [1])
        )

    def _input(self, layer: Layer) -> Value:
        slices = self.b.op("Transpose", self.input, perm=[0, 2, 1, 3, 4])
        part = reading(Stack(slices, layer.channels, self.margins[layer]), np.eye(layer.channels))
        return Value((part,), np.zeros(layer.channels))

    def _affine(self, layer: Layer) -> Value:
        return mapped(self.values[layer.inputs[0]], np.diag(layer.weight), layer.bias)

    def _concat(self, layer: Layer) -> Value:
        places = np.split(np.eye(layer.channels), np.cumsum([x.channels for x in layer.inputs])[:-1], axis=1)
        values = [mapped(self.values[x], place) for x, place in zip(layer.inputs, places, strict=True)]
        return Value(sum((value.parts for value in values), ()), np.sum([v.shift for v in values], axis=0))

    def _relu(self, layer: Layer) -> Value:
        return self._pointwise(layer.inputs[0], lambda b, x: b.op("Relu", x), lambda v: np.maximum(v, 0))

    def _clip(self, layer: Layer) -> Value:
        top = layer.ceiling
        return self._pointwise(
            layer.inputs[0], lambda b, x: b.op("Clip", x, 0.0, top), lambda v: v.clip(0, top)
        )

    def _softmax(self, layer: Layer) -> Value:
        (source,) = layer.inputs
        self.values[layer] = mapped(self.values[source], np.array([[-1.0, 1.0]])[:, -source.channels :])
        return self._pointwise(layer, lambda b, x: b.op("Sigmoid", x), lambda v: (1 + np.tanh(v / 2)) / 2)

    def _pointwise(
        self, source: Layer, operator: Callable[[Builder, str], str], on_constants: Callable[[Array], Array]
    ) -> Value:
        value = self.values[source]
        part = value.parts[0]
        dead = ~part.mix.any(axis=1)
        if len(value.parts) > 1 or value.shift[~dead].any() or not _only_selects(part.mix):
            part, dead = self._settled(source), np.zeros_like(dead)
        return Value((then(part, operator),), np.where(dead, on_constants(value.shift), 0))

    def _pool(self, layer: Layer) -> Value:
        (source,) = layer.inputs
        value, margin = self.values[source], self.margins[layer]
        part = self._joined(source, phased=False)
        # The maximum commutes with a positive factor only, so a negative one's sign goes first.
        signs = np.where((part.mix < 0).any(axis=0), -1.0, 1.0)
        if (signs < 0).any():
            part = then(part, lambda b, x: b.op("Conv", x, signs.reshape(-1, 1, 1, 1), group=len(signs)))

        def body(step: Step) -> list[str]:
            halved = [
                step.b.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
                for x in part.block(step, 2 * margin)
            ]
            return [step.b.op("Max", *halved[z : z + 2]) for z in range(0, BLOCK, 2)]

        stack = Stack(self._loop(source, 2 * margin, body, part.channels), part.channels, margin)
        return Value((reading(stack, part.mix * signs),), value.shift)

    def _conv(self, layer: Layer) -> Value:
        (source,) = layer.inputs
        value, margin = self.values[source], self.margins[layer]
        bias = layer.bias + layer.weight.sum(axis=(2, 3, 4)) @ value.shift
        aligned = all(part.phased_margin in (None, margin + 1) for part in value.parts)
        if layer.channels <= 2 and layer.radius == 1 and layer.level == 0 and aligned:
            return self._narrow_conv(layer, bias)
        part = self._joined(source)
        stack = self._stored(part, source)
        keep = self._kept(layer, _LANES if layer.channels > _LANES else 1)
        weight = np.einsum("ok,oizyx,ij->kjzyx", keep, layer.weight, part.mix, optimize=True)

        def block(step: Step, wanted: int) -> list[str]:
            return self.method.convolve(
                step, stack, stack.margin - wanted - layer.radius, weight, bias @ keep
            )

        return Value((Part(block, keep),), np.where(keep.any(axis=1), 0, bias))

    def _narrow_conv(self, layer: Layer, bias: Array) -> Value:
        margin, size = self.margins[layer], 12 * layer.channels
        terms = [
            self._scattered(
                part, convolutions.scatter_kernel(np.einsum("oizyx,ij->ojzyx", layer.weight, part.mix))
            )
            for part in self.values[layer.inputs[0]].parts
        ]

        def body(step: Step) -> list[str]:
            blocks = [part.block(step, margin + 1) for part in terms]
            return [convolutions.add_x_taps(step.b, list(same), size) for same in zip(*blocks, strict=True)]

        scattered = Stack(self._loop(layer, margin + 1, body, size), size, margin)
        part = Part(
            lambda step, _: convolutions.add_z_taps(step, scattered, bias), np.eye(layer.channels), margin
        )
        return Value((part,), np.zeros(layer.channels))

    def _scattered(self, part: Part, kernel: Array) -> Part:
        return then(part, lambda b, x: self.method.scatter(b, x, kernel, part.phased_margin is not None))

    def _up(self, layer: Layer) -> Value:
        (source,) = layer.inputs
        part, keep = self._joined(source), self._kept(layer, 4)
        stack = self._stored(part, source)
        phases = convolutions.up_phases(np.einsum("iozyx,ok->ikzyx", layer.weight, keep))
        bias = np.tile(layer.bias @ keep, 8) + phases.sum(axis=(2, 3, 4)) @ self.values[source].shift
        weight = np.einsum("oizyx,ij->ojzyx", phases, part.mix)
        margin = self.margins[layer] | 1
        trim = stack.margin - (margin + 1) // 2
        phased = Part(lambda step, _: self.method.upsample(step, stack, trim, weight, bias), keep, margin)
        return Value((phased,), np.where(keep.any(axis=1), 0, layer.bias))

    def _kept(self, layer: Layer, multiple: int) -> Array:
        """The columns of the identity for the live channels, and empty ones up to a `multiple`."""
        live = self.live[layer]
        return np.pad(np.eye(layer.channels)[:, live], ((0, 0), (0, -len(live) % multiple)))

    def _joined(self, layer: Layer, phased: bool = True) -> Part:
        """The layer's parts as one."""
        parts = self.values[layer].parts
        if len(parts) == 1 and (phased or parts[0].phased_margin is None):
            return parts[0]
        plain = [p if p.phased_margin is None else reading(self._stored(p, layer), p.mix) for p in parts]

        def block(step: Step, margin: int) -> list[str]:
            slices = zip(*(part.block(step, margin) for part in plain), strict=True)
            return [step.b.op("Concat", *same, axis=1) for same in slices]

        return Part(block, np.hstack([part.mix for part in parts]))

    def _settled(self, layer: Layer) -> Part:
        """The layer's own channels, with the linear map applied."""
        part, shift = self._joined(layer), self.values[layer].shift
        if not shift.any() and np.array_equal(part.mix, np.eye(len(shift))):
            return part
        phases = 1 if part.phased_margin is None else 4
        weight = np.kron(np.eye(phases), part.mix)[:, :, None, None]
        mixed = then(part, lambda b, x: b.op("Conv", x, weight, np.tile(shift, phases)))
        return replace(mixed, mix=np.eye(len(shift)))

    def _stored(self, part: Part, layer: Layer) -> Stack:
        if part.stack is not None:
            return part.stack
        margin = self.margins[layer]
        if part.phased_margin is not None:
            margin, part = part.phased_margin, then(part, lambda b, x: b.op("DepthToSpace", x, blocksize=2))
        tensor = self._loop(layer, margin, lambda step: part.block(step, margin), part.channels)
        return Stack(tensor, part.channels, margin)

    def _loop(self, layer: Layer, margin: int, body: Callable[[Step], list[str]], channels: int) -> str:
        depth = self.b.op("Add", self.b.op("Div", self.core_depth, [2**layer.level]), [2 * margin])
        return for_each_block(self.b, depth, body, channels, self.batch, looped=self.looped)


def _only_selects(mix: Array) -> bool:
    return bool(np.isin(mix, (0, 1)).all() and (mix.sum(axis=1) <= 1).all())
