"""A volume in memory, with what its file said about it."""

from dataclasses import dataclass

from octa_rt.arrays import Array, Spacing


@dataclass(frozen=True)
class Volume:
    data: Array
    """(z, y, x)."""

    spacing_um: Spacing | None
    """None if unknown."""
