"""Batches of crops. A step's batch depends only on the seed and the step, so a resumed run repeats exactly."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from export_tools.training.examples import Example
from octa_rt.arrays import Array

CROP = (80, 48, 48)
_OVERHANG = 8
"""A crop may reach this far past a face, mirrored as in analysis, so that the networks learn the faces too."""
_POOL = 64


class Crops:
    """Crops of a pool of simulated examples, one of which is renewed every few steps.

    A crop's channels are the scan, the ideal enhancement, the centrelines, whatever `annotate` adds, and
    last a weight that is 0 outside the volume. Half of the crops come from `labelled`, if there are any.
    """

    def __init__(
        self,
        simulate: Callable[[int], Example],
        labelled: Sequence[Example] = (),
        annotate: Callable[[Array], list[Array]] = lambda scan: [],
        steps_per_example: int = 8,
    ) -> None:
        self._simulate, self._annotate, self._steps_per_example = simulate, annotate, steps_per_example
        self._labelled = [self._stacked(example) for example in labelled]
        self._pool: dict[int, Array] = {}

    def _stacked(self, example: Example) -> Array:
        channels = [example.scan, example.enhanced, example.centrelines, *self._annotate(example.scan)]
        return np.stack(channels, dtype=np.float32)

    def _volume(self, step: int, rng: Generator) -> Array:
        if self._labelled and rng.random() < 0.5:
            volume: Array = self._labelled[rng.integers(len(self._labelled))]
            return volume.swapaxes(2, 3) if rng.random() < 0.5 else volume
        newest = step // self._steps_per_example + 3
        index = int(rng.integers(max(newest - _POOL, 0), newest + 1))
        if index not in self._pool:
            self._pool = {i: kept for i, kept in self._pool.items() if i >= newest - _POOL}
            self._pool[index] = self._stacked(self._simulate(index))
        return self._pool[index]

    def batch(self, step: int, rng: Generator, count: int, shift: Sequence[int] | None = None) -> Tensor:
        """(count, channel, z, y, x). With `shift`, followed by the same crops taken that much further on."""
        volumes = [self._volume(step, rng) for _ in range(count)]
        starts = [
            rng.integers(-_OVERHANG, (np.array(volume.shape[1:]) - CROP).clip(0) + _OVERHANG)
            for volume in volumes
        ]
        if shift is not None:
            volumes, starts = volumes * 2, starts + [start + shift for start in starts]
        return torch.from_numpy(np.stack([_crop(*place) for place in zip(volumes, starts, strict=True)]))


def _crop(volume: Array, start: Array) -> Array:
    low, high = start.clip(0, np.array(volume.shape[1:]) - 1), np.minimum(start + CROP, volume.shape[1:])
    inside = volume[:, *map(slice, low, high)]
    before = (-start).clip(0)
    margins = [(0, 0), *zip(before, np.array(CROP) - before - inside.shape[1:], strict=True)]
    weight = np.pad(np.ones((1, *inside.shape[1:]), np.float32), margins)
    return np.concatenate([np.pad(inside, margins, mode="symmetric"), weight])


def cut_gaps(centrelines: Array, rng: Generator, per_voxel: float = 0.025) -> Array:
    """Boxes and slabs centred on centrelines: the (z, y, x) voxels to clear from a mask."""
    gaps = np.zeros(centrelines.shape, bool)
    places = np.argwhere(centrelines)
    for place in places[rng.random(len(places)) < per_voxel]:
        size = np.full(3, rng.integers(1, 7))
        if rng.random() < 0.5:
            size = np.where(np.arange(3) == rng.integers(3), size, rng.integers(6, 14))
        low = place - (size - rng.integers(2, size=3)) // 2
        gaps[*map(slice, low.clip(0), low + size)] = True
    return gaps
