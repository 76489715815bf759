"""A layer's output while a network is rewritten: slices still to be computed, and a linear map still to apply."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from export_tools.onnx_builder import Builder
from export_tools.rewrite.slices import BLOCK, Stack, Step
from octa_rt.core.arrays import Array


@dataclass(frozen=True)
class Part:
    """Computed channels. `block(step, margin)` gives their slices; `mix` maps them to the layer's channels."""

    block: Callable[[Step, int], list[str]]
    mix: Array
    phased_margin: int | None = None
    """Set for phased slices, which come with this margin only."""
    stack: Stack | None = None
    """Set once the slices are stored."""

    @property
    def channels(self) -> int:
        return int(self.mix.shape[1])


@dataclass(frozen=True)
class Value:
    """A layer's output: the sum of its parts, each mixed, plus `shift`."""

    parts: tuple[Part, ...]
    shift: Array


def reading(stack: Stack, mix: Array) -> Part:
    def block(step: Step, margin: int) -> list[str]:
        return [step.read(stack, z, trim=stack.margin - margin) for z in range(BLOCK)]

    return Part(block, mix, stack=stack)


def then(part: Part, operator: Callable[[Builder, str], str]) -> Part:
    return replace(
        part, block=lambda step, margin: [operator(step.b, x) for x in part.block(step, margin)], stack=None
    )


def mapped(value: Value, matrix: Array, bias: Array | float = 0.0) -> Value:
    return Value(
        tuple(replace(part, mix=matrix @ part.mix) for part in value.parts), matrix @ value.shift + bias
    )
