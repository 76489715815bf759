"""Batches of crops. A step's batch depends only on the seed and the step, so a resumed run repeats exactly."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from export_tools.training.examples import Example
from octa_rt.core.arrays import Array
from octa_rt.inference.tiling import cut, mirrored

Place = tuple[Array, Array]
"""An example's (channel, z, y, x) volume, and the corner of a crop in it."""

CROP = (56, 56, 56)
MARGIN = np.array([48, 24, 24])
"""What EnhVess sees of a crop's surroundings."""
_OVERHANG = 8
"""A crop may reach this far past a face, mirrored as in analysis, so that the networks learn the faces too."""
_AT_FACES = 10
"""Crops are drawn from this much further out and pulled back, since they would otherwise seldom hold a face."""
_POOL, _FIRST_POOL = 64, 24
"""Crops come from the newest so many simulated scans, since making a scan takes far longer than a step."""


class Crops:
    """Crops of a pool of simulated examples, one of which is renewed every few steps.

    An example's channels are the scan, the ideal enhancement, the centrelines, whatever `annotate` adds, and a weight.
    Half of the crops come from `labelled`, if there are any.
    """

    def __init__(
        self,
        simulate: Callable[[int], Example],
        labelled: Sequence[Example] = (),
        annotate: Callable[[Example], list[Array]] = lambda example: [],
        steps_per_example: int = 12,
    ) -> None:
        self._simulate, self._annotate, self._steps_per_example = simulate, annotate, steps_per_example
        self._labelled = [(self._stacked(example), _anchors(example)) for example in labelled]
        self._pool: dict[int, Array] = {}

    def _stacked(self, example: Example) -> Array:
        channels = [
            example.scan,
            example.enhanced,
            example.centrelines,
            *self._annotate(example),
            example.known,
        ]
        return np.array(channels, np.float32, order="C")

    def _simulated(self, step: int, rng: Generator) -> Array:
        newest = step // self._steps_per_example + _FIRST_POOL
        index = int(rng.integers(max(newest - _POOL, 0), newest + 1))
        if index not in self._pool:
            self._pool = {i: kept for i, kept in self._pool.items() if i >= newest - _POOL}
            self._pool[index] = self._stacked(self._simulate(index))
        return self._pool[index]

    def _place(self, step: int, rng: Generator) -> Place:
        corner = None
        if self._labelled and rng.random() < 0.5:
            volume, anchors = self._labelled[rng.integers(len(self._labelled))]
            corner = rng.choice(anchors) - rng.integers(CROP)
            if rng.random() < 0.5:
                volume, corner = volume.swapaxes(2, 3), corner[[0, 2, 1]]
        else:
            volume = self._simulated(step, rng)
        size = np.array(volume.shape[1:])
        most = np.minimum((size - CROP).clip(0) + _OVERHANG, size)
        if corner is None:
            corner = rng.integers(-_OVERHANG - _AT_FACES, most + _AT_FACES)
        return volume, corner.clip(-_OVERHANG, most - 1)

    def places(self, step: int, rng: Generator, count: int) -> list[Place]:
        return [self._place(step, rng) for _ in range(count)]


def _anchors(example: Example) -> Array:
    """(n, 3) a sample of the labelled voxels. Each crop holds one, however sparse the labels are."""
    labelled = np.flatnonzero(example.known)
    return np.column_stack(np.unravel_index(labelled[:: len(labelled) // 10_000 + 1], example.known.shape))


def _window(volume: Array, start: Array, out: Array) -> None:
    indices = (
        mirrored(np.arange(a, a + n), size) for a, n, size in zip(start, out.shape, volume.shape, strict=True)
    )
    z, y, x = indices
    cut(volume, np.float32(1), z, y, x, out)


def crops_at(places: Sequence[Place]) -> Tensor:
    """(channel, place, 1, z, y, x): the examples' channels. The last, their weight, is 0 outside the volume."""
    batch = np.empty((len(places[0][0]), len(places), 1, *CROP), np.float32)
    for n, (volume, start) in enumerate(places):
        for channel, values in enumerate(volume):
            _window(values, start, batch[channel, n, 0])
        inside = np.zeros(CROP, bool)
        inside[*map(slice, (-start).clip(0), (volume.shape[1:] - start).clip(0))] = True
        batch[-1, n, 0] *= inside
    return torch.from_numpy(batch)


def wider_scans_at(places: Sequence[Place]) -> Tensor:
    """(place, 1, z, y, x): the scan of each crop with its surroundings."""
    batch = np.empty((len(places), 1, *(CROP + 2 * MARGIN)), np.float32)
    for n, (volume, start) in enumerate(places):
        _window(volume[0], start - MARGIN, batch[n, 0])
    return torch.from_numpy(batch)
