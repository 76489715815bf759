"""Names and numbers as a reader should see them."""

import math
from collections.abc import Iterable, Sequence


def label(key: str) -> str:
    """A key of the summary as a heading."""
    return key.replace("_", " ").capitalize()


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


def voxel_size(shape: Sequence[int], spacing_um: Sequence[float]) -> str:
    """A single image has no depth spacing to speak of."""
    return f"pixels of {times(spacing_um[1:])} µm" if shape[0] == 1 else f"voxels of {times(spacing_um)} µm"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
