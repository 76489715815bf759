"""Names and numbers as a reader should see them."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

_UNITS = {
    "_mm_per_mm3": "mm/mm³",
    "_mm_per_mm2": "mm/mm²",
    "_mm2_per_mm3": "mm²/mm³",
    "_per_mm3": "per mm³",
    "_per_mm2": "per mm²",
    "_per_mm": "per mm",
    "_um3": "µm³",
    "_um2": "µm²",
    "_um": "µm",
    "_mm3": "mm³",
    "_mm2": "mm²",
    "_mm": "mm",
    "_deg": "°",
}
_CAPITALS = re.compile(r"\b(fwhm|faz|etdrs|roi|oct|[23]d)\b")


def name_and_unit(key: str) -> tuple[str, str]:
    """("Total length", "µm") for "total_length_um"."""
    ending = next((ending for ending in _UNITS if key.endswith(ending)), "")
    name = re.sub(r"^n_", "", key.removesuffix(ending)).replace("_", " ").replace(".", ": ")
    name = _CAPITALS.sub(lambda match: match[0].upper(), name)
    return name[:1].upper() + name[1:], _UNITS.get(ending, "")


def label(key: str) -> str:
    name, unit = name_and_unit(key)
    return f"{name} ({unit})" if unit else name


def shown(value: object, digits: int = 3) -> str:
    """Any value of a summary. Numbers get `digits` significant digits, and keep all before the point."""
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if not math.isfinite(value):
            return "–"
        case float():
            return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
        case list() | tuple():
            parts = (f"({shown(v, digits)})" if isinstance(v, list) else shown(v, digits) for v in value)
            return ", ".join(parts) or "–"
    return str(value)


def times(values: Iterable[float]) -> str:
    return " × ".join(f"{value:.5g}" for value in values)


def voxel_size(summary: Mapping[str, Any]) -> str:
    """A single image has no depth spacing to speak of."""
    if summary["shape"][0] == 1:
        return f"pixels of {times(summary['spacing_um'][1:])} µm"
    return f"voxels of {times(summary['spacing_um'])} µm"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
