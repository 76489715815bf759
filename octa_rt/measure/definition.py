"""What the list of measures holds of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from octa_rt.core.kind import Kind
from octa_rt.measure.vasculature import Vasculature

GRAPHS = (Kind.CORTEX, Kind.MASK, Kind.RETINA, Kind.EN_FACE)
VOLUMES = (Kind.CORTEX, Kind.MASK, Kind.RETINA)


@dataclass(frozen=True)
class Measure:
    name: str
    """Its key in the summary."""

    title: str
    unit: str
    definition: str

    function: Callable[[Vasculature], Any]
    """Gives a number, NaN if it cannot be measured, or None if it does not apply to this scan."""

    kinds: tuple[Kind, ...] = GRAPHS

    is_total: bool = False
    """It grows with the size of the region, so it compares only between equal regions."""

    part_of: str | None = None
    """The measure that this one repeats for one class, or for the mask. What withholds that one withholds this one."""

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


total = partial(Measure, is_total=True)
