"""Whether results were made alike, so that a difference between them is one between their vessels."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from octa_rt.core.words import counted, times

Facts = Mapping[str, Any]

# Calibration and rounding move a scanner's stated voxel size by less, and another protocol by more.
_SAME_VOXEL_RATIO = 1.05


def scanner_voxel_um(summary: Facts) -> tuple[float, ...]:
    """(z, y, x), or (y, x) for an image. An eye's own axial length is undone, since it is no other way to scan."""
    (z, y, x), factor = summary["spacing_um"], summary.get("lateral_scale", {}).get("factor", 1)
    return (z, y / factor, x / factor)[summary.get("shape", [0])[0] == 1 :]


def voxels_agree(a: Sequence[float], b: Sequence[float]) -> bool:
    return all(max(pair) <= _SAME_VOXEL_RATIO * min(pair) for pair in zip(a[::-1], b[::-1], strict=False))


def voxel_sizes(summaries: Iterable[Facts]) -> list[str]:
    """Each result's voxel size in words, which are the same for sizes that agree."""
    kinds: list[tuple[float, ...]] = []
    sizes = []
    for voxel in map(scanner_voxel_um, summaries):
        if (kind := next((kind for kind in kinds if voxels_agree(kind, voxel)), None)) is None:
            kinds.append(kind := voxel)
        sizes.append(f"{times(kind)} µm")
    return sizes


def differences(recipes: Sequence[tuple[str, Facts]]) -> list[str]:
    """A sentence for each fact on which the named recipes disagree. One that lacks a fact has no say on it."""
    sentences = []
    for fact in dict.fromkeys(fact for _, recipe in recipes for fact in recipe):
        holders = defaultdict(list)
        for name, recipe in recipes:
            if fact in recipe:
                holders[json.dumps(recipe[fact], sort_keys=True, ensure_ascii=False)].append(name)
        if len(holders) > 1:
            sides = (f"{_short(value)} for {some(names)}" for value, names in holders.items())
            sentences.append(f"{fact[0].upper()}{fact[1:]}: {'; '.join(sides)}.")
    return sentences


def some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {counted(len(names) - 1, 'other')}"


def _short(text: str) -> str:
    return "none" if text == "null" else text.strip('"') if len(text) <= 44 else f"{text[:40]}…"
