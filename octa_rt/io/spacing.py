"""Voxel spacings: their units, and which of them are believable."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from octa_rt.core.arrays import Spacing
from octa_rt.core.errors import InputError
from octa_rt.io.volume import Volume

# No OCT system or microscope lies outside this range, while the same spacing in mm or nm does.
SMALLEST_UM, LARGEST_UM = 0.05, 500.0
_FIELDS_MM = (0.5, 30)  # A width outside these is most likely in another unit.

_UM_PER_UNIT = {"nm": 1e-3, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_PREFIXES = {"nano": "n", "micro": "u", "milli": "m", "centi": "c", "": ""}
_SPELLED_OUT = {
    f"{word}{metre}": f"{letter}m" for word, letter in _PREFIXES.items() for metre in ("meter", "metre")
}
# µ is the only prefix outside ASCII, so whatever an encoding or an escape made of it is µ.
_MICROMETRE = re.compile(r"micron|([^\0-\x7f]+|(\\+[ux][\da-f]+)+|&#?\w+;|\?+)m")


def metric_unit(unit: object) -> str | None:
    """A length's unit in any spelling as "nm", "um", "mm", "cm" or "m"."""
    name = str(unit).strip().lower().removesuffix("s")
    name = "um" if _MICROMETRE.fullmatch(name) else _SPELLED_OUT.get(name, name)
    return name if name in _UM_PER_UNIT else None


def to_um(step: float | str | None, unit: str | None) -> float | None:
    """A stored step in µm, or None where the file gives no step or no metric unit."""
    factor = _UM_PER_UNIT.get(metric_unit(unit) or "")
    if step is None or factor is None or not 0 < abs(float(step)) < math.inf:
        return None
    # Headers hold float32 or fractions; six digits give back the number that was typed.
    return float(f"{abs(float(step)) * factor:.6g}")


@dataclass(frozen=True)
class FieldWidth:
    """A spacing as eye clinics state it. An image has square pixels, and a volume a square field."""

    width_mm: float
    depth_um: float | None = None

    def spacing_of(self, volume: Volume) -> Spacing:
        if not (isinstance(self.width_mm, Real) and _FIELDS_MM[0] <= self.width_mm <= _FIELDS_MM[1]):
            raise InputError(
                f"--field-mm is the image's width, from {_FIELDS_MM[0]} to {_FIELDS_MM[1]} mm, not {self.width_mm!r}."
            )
        (depths, rows, columns), width_um = volume.data.shape, 1000 * float(self.width_mm)
        if depths == 1:
            return width_um / columns, width_um / columns, width_um / columns
        if not (depth_um := self.depth_um or (volume.spacing_um and volume.spacing_um[0])):
            raise InputError(
                f"The depth spacing of {volume.name} is not stored. Give it in µm beside --field-mm, as --spacing Z."
            )
        return depth_um, width_um / rows, width_um / columns


def settle_spacing(
    volume: Volume, spacing_um: Sequence[float] | FieldWidth | None, refractive_index: float | None
) -> Volume:
    """`volume` with the user's spacing or else its own, checked, and converted from air to tissue."""
    record, is_flat = dict(volume.record), len(volume.data) == 1
    if isinstance(spacing_um, FieldWidth):
        record["field_mm"], spacing_um = spacing_um.width_mm, spacing_um.spacing_of(volume)
    if spacing_um is not None:
        if is_flat and isinstance(spacing_um, list | tuple | np.ndarray) and len(spacing_um) == 2:
            spacing_um = (spacing_um[0], *spacing_um)  # The one slice is as thick as a pixel.
        stated, record["spacing_source"] = checked_spacing(spacing_um, "The spacing"), "user"
    elif volume.spacing_um is not None:
        stated = checked_spacing(volume.spacing_um, f"The spacing stored in {volume.name}")
        record.setdefault("spacing_source", "user")
    else:
        raise InputError(
            f"The voxel spacing of {volume.name} is not stored with a unit for every axis. "
            f"Give it in µm with --spacing {'Y X' if is_flat else 'Z Y X'} (spacing_um in Python)."
        )
    if refractive_index is not None and not (
        isinstance(refractive_index, Real) and 1 <= float(refractive_index) <= 2
    ):
        raise InputError(
            f"A refractive index of {refractive_index!r} is not a number between 1 and 2. Tissue has about 1.35."
        )
    if refractive_index and record["spacing_source"] == "file":  # The user's index replaces the file's.
        stated = (stated[0] * record.get("file_refractive_index", 1), *stated[1:])
    record |= {"stated_spacing_um": stated, "refractive_index": refractive_index}
    return replace(volume, spacing_um=(stated[0] / (refractive_index or 1), *stated[1:]), record=record)


def checked_spacing(spacing_um: Sequence[float], what: str) -> Spacing:
    try:
        z, y, x = () if isinstance(spacing_um, str) else map(float, spacing_um)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be three numbers, Z Y X in µm, not {spacing_um!r}.") from None
    shown = f"{what}, {z:g} × {y:g} × {x:g} µm,"
    if not all(0 < step < math.inf for step in (z, y, x)):
        raise InputError(f"{shown} must be three positive numbers.")
    if min(z, y, x) < SMALLEST_UM or max(z, y, x) > LARGEST_UM:
        likely = "mm" if min(z, y, x) < SMALLEST_UM else "nm"
        raise InputError(
            f"{shown} is outside {SMALLEST_UM:g} to {LARGEST_UM:g} µm and probably in the wrong unit, "
            f"such as {likely}. Give it in µm with --spacing Z Y X."
        )
    return z, y, x
