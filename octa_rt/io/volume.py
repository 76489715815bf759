"""A volume in memory, with what its file said about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from octa_rt.core.arrays import Array, Spacing

if TYPE_CHECKING:
    from octa_rt.io.series import Series


@dataclass(frozen=True)
class Geometry:
    """How to write a mask so that it overlays the NIfTI or NRRD file that was read."""

    file_name: str

    write: Callable[[Array, Path], None]
    """Takes a 3D mask with its axes in the file's order."""


@dataclass(frozen=True)
class Volume:
    data: Array
    """(z, y, x)."""

    spacing_um: Spacing | None
    """None if unknown."""

    record: Mapping[str, Any] = field(default_factory=dict)
    """Facts about the input for the summary: its name, axes, where the spacing came from, and so on."""

    path: Path | None = None
    """The file or folder that was read. A result never replaces it."""

    geometry: Geometry | None = None

    structure: Array | None = None
    """The structural OCT on the same grid, where the angiogram was computed from repeated B-scans."""

    series: "Series | None" = None
    """The volumes in time, where `data` is their aligned mean."""

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return self.path.name if self.path else "the array"
