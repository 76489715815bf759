"""Tubes whose length, tortuosity and diameter are known, and their masks."""

import numpy as np
from scipy.spatial.transform import Rotation

from octa_rt.core.arrays import Array, Spacing
from octa_rt.simulate import VesselNetwork, draw_mask

KINDS = ("straight", "bent", "helical")


def tube(kind: str, radius_um: float, rng: np.random.Generator) -> VesselNetwork:
    """One vessel at a random angle, at least 60 µm and 10 radii long, that bends no tighter than 3 radii."""
    length, bend = max(60.0, 10 * radius_um), max(12.0, 3 * radius_um)
    t = np.linspace(0, 1, 60)
    if kind == "straight":
        points = np.stack([0 * t, 0 * t, length * t], axis=1)
    elif kind == "bent":
        points = length / 2 * np.stack([0 * t, np.cos(2 * t), np.sin(2 * t)], axis=1)
    else:
        turn = 3 * np.pi * t
        points = bend * np.stack([0.6 * turn, np.cos(turn), np.sin(turn)], axis=1)
    return polyline(Rotation.from_quat(rng.normal(size=4)).apply(points), radius_um)


def polyline(points_um: Array, radius_um: float) -> VesselNetwork:
    count = len(points_um)
    edges = np.stack([np.arange(count - 1), np.arange(1, count)], axis=1)
    return VesselNetwork(np.asarray(points_um, float), np.full(count, float(radius_um)), edges)


def framed_mask(
    network: VesselNetwork, spacing_um: Spacing, shift_um: Array | float = 0.0, *, flat_ends: bool = False
) -> Array:
    """The network's mask in a volume just large enough to keep it clear of the faces.

    `flat_ends` cuts the round caps off a `polyline`.
    """
    radii, margin = network.radii_um[:, None], 3 * np.array(spacing_um)
    network = network.moved(margin + shift_um - (network.points_um - radii).min(axis=0))
    shape = np.ceil(((network.points_um + radii).max(axis=0) + margin) / spacing_um).astype(int)
    mask = draw_mask(network, tuple(shape.tolist()), spacing_um)
    for tip, before, next_before in (network.points_um[:3], network.points_um[:-4:-1]) if flat_ends else ():
        voxels, heading = np.argwhere(mask), 3 * tip - 4 * before + next_before
        offsets = voxels * spacing_um - tip
        on_cap = (offsets @ heading > 0) & (np.linalg.norm(offsets, axis=1) < 1.05 * radii.max())
        mask[tuple(voxels[on_cap].T)] = False
    return mask
