"""The ETDRS grid: circles of 1, 3 and 6 mm around the fovea, the two rings cut into quadrants."""

import math
from collections.abc import Sequence

import numpy as np

from octa_rt.core.arrays import Array

RADII_UM = (500.0, 1500.0, 3000.0)
_PARTS = ("ring", "superior", "inferior", "nasal", "temporal")
SECTORS = ("centre", *(f"{ring}_{part}" for ring in ("inner", "outer") for part in _PARTS))
_LEAST_COVERED = 0.8
"""A sector has no density unless this share of it was analysed."""


def polar(shape: Sequence[int], pixel_um: Sequence[float], centre_um: Sequence[float]) -> tuple[Array, Array]:
    """Each pixel's distance from the centre, and its quadrant: 0 right, 1 below, 2 left, 3 above."""
    y, x = (np.arange(n) * step - at for n, step, at in zip(shape, pixel_um, centre_um, strict=True))
    return np.hypot(y[:, None], x), np.rint(np.arctan2(y[:, None], x) / (np.pi / 2)).astype(int) % 4


def quadrants(eye: str | None) -> dict[str, int]:
    """The quadrants' numbers by name. Nasal and temporal need the eye, "od" or "os".

    The image is taken as a fundus photograph shows it: superior on top, and a right eye's nose on the right.
    """
    sides = {"od": {"nasal": 0, "temporal": 2}, "os": {"nasal": 2, "temporal": 0}}
    return {"superior": 3, "inferior": 1} | (sides[eye] if eye else {})


def sectors(
    analysed: Array, pixel_um: Sequence[float], centre_um: Sequence[float], eye: str | None
) -> dict[str, Array | None]:
    """Each sector's analysed pixels, or None if they are too few."""
    distance, quadrant = polar(analysed.shape, pixel_um, centre_um)
    names = quadrants(eye)
    parts = {"centre": (distance < RADII_UM[0], math.pi * RADII_UM[0] ** 2)}
    for name, inside, outside in zip(("inner", "outer"), RADII_UM, RADII_UM[1:], strict=False):
        ring, area = (distance >= inside) & (distance < outside), math.pi * (outside**2 - inside**2)
        parts[f"{name}_ring"] = ring, area
        parts |= {f"{name}_{side}": (ring & (quadrant == number), area / 4) for side, number in names.items()}
    return {
        name: part & analysed
        if (part & analysed).sum() * math.prod(pixel_um) >= _LEAST_COVERED * area
        else None
        for name, (part, area) in parts.items()
    }
