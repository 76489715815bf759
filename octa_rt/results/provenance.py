"""How a result was made: from what, on which grid, with which settings and software."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from octa_rt.core.arrays import Spacing
from octa_rt.version import __version__

Facts = dict[str, Any]
Ranges = tuple[tuple[int, int], ...]

_LIBRARIES = ("numpy", "scipy", "numba", "onnxruntime", "onnxruntime-gpu")


class Provenance(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Each field is the summary's entry of that name. Those with a default are left out where they do not apply."""

    shape: tuple[int, int, int]
    spacing_um: Spacing
    spacing_source: str
    stated_spacing_um: Spacing
    refractive_index: float | None
    roi: Ranges | None
    origin_um: Spacing
    measured_box: Ranges | None = None
    """The part of the result's arrays that the graph was traced in."""

    region: Facts | None = None
    """Where the measured region came from, and the names of the files that set or trimmed it."""

    missing_voxels: int
    input: Facts
    image: Facts | None = None
    oct: Facts | None = None
    preprocessing: Facts | None = None
    diameters: Facts | None = None
    """The `DiameterFit`, if the radii were fitted to a scan."""

    eye: str | UnsetType | None = UNSET
    slab: str | None = None
    corrections: Facts | None = None
    """The names of the files that replaced the en-face mask or the FAZ."""

    measuring_grid: Facts | None = None
    """The `shape`, `spacing_um` and `origin_um` of the grid on which an image was measured, if not on its own."""

    lateral_scale: Facts | None = None
    layers: Facts | None = None
    projection_removal: Facts | None = None
    brightness: Facts | None = None

    device: str
    why_not_cuda: str | UnsetType | None = UNSET
    threads: int
    precision: str | None = None
    models: Facts | None = None
    settings: Facts
    timings_s: dict[str, float]
    versions: dict[str, str]
    review: Facts | None = None
    """In a corrected result: the edits, and what they were made to."""


@cache
def versions() -> Mapping[str, str]:
    found = {"octa_rt": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
