"""Results that do not depend on how an en-face image is mirrored or turned.

Networks and thinning treat the directions a little differently. So an image is first laid in the one of its eight
orientations that its own content picks, and the result is turned back.
"""

from itertools import product
from typing import NamedTuple, Self

import numpy as np

from octa_rt.core.arrays import Array


class Turn(NamedTuple):
    """Of the last two axes, (y, x), in this order."""

    transposes: bool
    flips_y: bool
    flips_x: bool

    @classmethod
    def picked_by(cls, images: Array) -> Self:
        """Brings the centre of brightness of (..., y, x) `images` under the middle, and less far to its right."""
        image = images.reshape(-1, *images.shape[-2:]).sum(axis=0, dtype=float)
        y, x = (image.sum(axis=1 - axis) @ (np.arange(n) - (n - 1) / 2) for axis, n in enumerate(image.shape))
        down, right = sorted((y, x), key=abs, reverse=True)
        return cls(bool(abs(x) > abs(y)), bool(down < 0), bool(right < 0))

    def of(self, images: Array) -> Array:
        """A view, as is `back`."""
        return self._flipped(self._transposed(images))

    def back(self, images: Array) -> Array:
        return self._transposed(self._flipped(images))

    def _transposed(self, images: Array) -> Array:
        return images.swapaxes(-2, -1) if self.transposes else images

    def _flipped(self, images: Array) -> Array:
        return images[..., :: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]


TURNS = tuple(Turn(*steps) for steps in product((False, True), repeat=3))
"""The first changes nothing."""
