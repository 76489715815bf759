"""Training examples: en-face images as they are, redrawn with simulated capillaries, and cut to depth slices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy import ndimage

from export_tools.retina.datasets import Labelled
from export_tools.retina.degradation import degraded
from octa_rt.core.arrays import Array
from octa_rt.segment.retina.brightness import normalised
from octa_rt.simulate.retina_mesh import capillary_mesh, smooth_field

SIZE = 128
_EMPTY, _SLICES, _DRAWN = 0.02, 0.14, 0.1
"""The shares of examples. The rest, and the share of a source that is missing, are simulated en-face images."""
_HEALTHY = 0.85
"""The share of simulated images with the dense mesh that the plexuses of a healthy eye add up to."""
_DEEP = 0.2
"""The share of simulated images that show a deep plexus, which has no large vessels but their faint projections."""
_DEGRADED = {True: 0.65, False: 0.4}
"""The share of en-face images that are degraded, with and without capillaries. Large vessels suffer less."""
_CAPILLARY_RADIUS = 0.72
"""In pixels: what a scan shows is set by its sampling, more than by the capillary."""


@dataclass(frozen=True)
class Sources:
    trees: Sequence[Labelled]
    """Real images with their large vessels, which simulated images borrow."""

    real: Sequence[Labelled] = ()
    """Real images with the labels that the network should give."""

    drawn: Sequence[Labelled] = ()
    """Others' simulations, with every vessel at its true width."""

    real_share: float = 0.72
    """Of the examples."""


class Examples:
    def __init__(self, sources: Sources, with_capillaries: bool, seed: int, meshes: int = 64) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._with_capillaries = with_capillaries
        trees, real, drawn = (
            [replace(pair, image=normalised(pair.image)) for pair in pairs]
            for pairs in (sources.trees, sources.real, sources.drawn)
        )
        self._sources = Sources(trees, real, drawn, sources.real_share)
        self._dense, self._sparse = (
            [
                np.stack(capillary_mesh((192, 192), cell, rng))
                for cell in np.geomspace(least, most, meshes // 2)
            ]
            for least, most in ((3.9, 5.0), (5.0, 16))
        )
        self._fields = {sigma: smooth_field((768, 768), sigma, rng) for sigma in (0, 0.5, 0.8, 3, 12, 30)}

    def batch(self, count: int, rng: np.random.Generator) -> Array:
        """(2, count, 1, y, x): the images and their labels."""
        self._rng = rng
        return np.stack([self._example() for _ in range(count)], axis=1, dtype=np.float32)[:, :, None]

    def _example(self) -> tuple[Array, Array]:
        shares = np.cumsum([_EMPTY, _SLICES, self._sources.real_share, _DRAWN])
        kind, u = np.searchsorted(shares, self._rng.random()), self._rng.uniform
        if kind == 0:
            return self._noise().clip(0, 1), np.zeros((SIZE, SIZE), np.float32)
        if kind == 1:
            image, label = self._slice()
            return image.clip(0, 1), label
        if kind == 2 and self._sources.real:
            image, label = self._crop(self._sources.real)
            if u() < 0.15 and not self._with_capillaries:  # Deeper plexuses add their capillaries.
                image = np.maximum(image, u(0.3, 0.55) * self._capillaries(dense=True)[0])
        elif kind == 3 and self._sources.drawn:
            image, label = self._crop(self._sources.drawn)
            label = _as_seen(image, label - 0.25, ndimage.maximum_filter(label, 5) > 0)
        else:
            image, label = self._simulated()
            if u() < 0.15:  # A scan with fewer A-lines than the networks' grid, or with wider capillaries.
                side = SIZE * u(0.6, 0.95)
                image, label = (_enlarged(values, side) for values in (image, label))
            if u() < 0.6:
                image = normalised(image)
        image = image.clip(0, 1)
        if u() < _DEGRADED[self._with_capillaries]:
            image = normalised(degraded(image, self._rng, self._field))
        return (image ** np.exp(u(-0.15, 0.15)) * u(0.92, 1.08)).clip(0, 1), label.clip(0, 1)

    def _perfused(self) -> Array:
        """1 where capillaries have flow: not in a FAZ, nor in the patches and single loops that disease closes."""
        u, perfused = self._rng.uniform, np.ones((SIZE, SIZE), np.float32)
        if u() < 0.4:
            patches = self._field(12 if u() < 0.7 else 30) + u(0, 0.6) * self._field(3)
            perfused *= _ramp(patches - np.quantile(patches[::4, ::4], u(0.03, 0.5)), 0.02)
        if u() < 0.12:
            perfused *= _ramp(self._field(3) + u(0.8, 2), 0.05)
        return perfused

    def _simulated(self) -> tuple[Array, Array]:
        u = self._rng.uniform
        vessels, large = self._large_vessels()
        if is_deep := u() < _DEEP:
            vessels, large = vessels * 0, large * 0
        lines, distance = self._capillaries(is_dense := u() < (0.7 if is_deep else _HEALTHY))
        perfused, from_fovea = self._perfused(), None
        # Where one plexus is lost, the haze of the others may stay.
        haze = np.maximum(perfused, u(0.2, 0.8) * (u() < 0.6))
        if u() < 0.3:
            y, x = np.ogrid[:SIZE, :SIZE]
            from_fovea = np.hypot(y - u(0, SIZE), x - u(0, SIZE)) - u(10, 38) + u(1, 4) * self._field(12)
            perfused, haze = (values * _ramp(from_fovea, 1) for values in (perfused, haze))
            vessels, large = (values * _ramp(from_fovea - 14, 10) for values in (vessels, large))
        floor = u(0.01, 0.12) + u(0.03, 0.22 if is_dense else 0.08) * ndimage.uniform_filter(haze, 7)
        if self._with_capillaries and (from_fovea is not None or u() < 0.15):
            # Towards the fovea one plexus is left, on a dark ground.
            thinning = self._field(30) + u(-1, 1) if from_fovea is None else from_fovea / u(8, 25) - 0.7
            single, its_distance = self._capillaries(dense=False)
            lines, distance = np.where(thinning < 0, (single, its_distance), (lines, distance))
            outside, darkest, faintest = _ramp(thinning, 1.5), u(0.15, 0.7), u(0.5, 1)
            floor, lines = (
                floor * (darkest + (1 - darkest) * outside),
                lines * (faintest + (1 - faintest) * outside),
            )
        beside = ndimage.gaussian_filter(large, 0.8)
        perfused *= 1 - _ramp(beside - u(0.05, 0.25) * np.exp(0.5 * self._field(3)), 0.05)
        beads = np.exp(u(0.1, 0.35) * self._speckle() + u(0, 0.25) * self._field(3))
        bed = floor * np.exp(u(0, 0.2) * self._field(3)) + u(0.13, 0.4) * lines * perfused * beads
        bed *= u(0.55, 1.1) * np.exp(u(0.03, 0.18) * self._speckle() + u(0, 0.3) * self._field(30))
        image = (bed * (1 - beside) + vessels) * self._stripes() + u(0, 0.025) * self._speckle()
        if not self._with_capillaries:
            return image, large
        small = _as_seen(image, _CAPILLARY_RADIUS - distance, (perfused > 0.5) & (distance < 1.5))
        return image, np.maximum(large, small)

    def _slice(self) -> tuple[Array, Array]:
        """Vessels dip in and out of a slice, and lie as dark shadows in the slices under them."""
        u = self._rng.uniform
        vessels, large = self._large_vessels()
        lines, distance = self._capillaries(dense=u() < 0.4)
        seen = _ramp(self._field(12 if u() < 0.5 else 30) + u(-1.5, 1.5), u(0.5, 1.5))
        patches = self._field(3) + u(0, 0.7) * self._field(0.8) + u(0, 1) * self._field(30)
        lines = (
            u(0.3, 0.55) * lines * _ramp(patches + u(-2, 1), u(1, 3)) * np.exp(u(0.1, 0.3) * self._speckle())
        )
        haze = u(0, 0.1) * np.exp(u(0.2, 0.5) * self._speckle())
        lit = 1 - u(0.5, 1) * np.minimum(2 * ndimage.gaussian_filter(large, 0.8), 1)
        image = np.maximum(
            (haze + lines) * lit, u(0.8, 1.2) * vessels * seen * np.exp(u(0, 0.2) * self._speckle())
        )
        if u() < 0.7:  # Removing projections leaves holes.
            image *= self._speckle() + 6 * image > u(-1, 1.5)
        label = large * _ramp(seen - 0.5, 0.1)
        if self._with_capillaries:
            # A capillary counts where about half its usual brightness is in the slice.
            shown = np.minimum(lines * lit, image) + 0.1 * (_CAPILLARY_RADIUS - distance)
            label = np.maximum(label, _ramp(shown - 0.19, 0.08) * (distance < 1.3))
        return image, label

    def _noise(self) -> Array:
        """A slice with no flow."""
        noise = self._speckle()
        shapes = (0.5 + noise / 5.2, np.abs(noise) / 2.8, (noise**2 + self._field(0) ** 2) / 10.6)
        return np.asarray(shapes[self._rng.integers(3)] * self._rng.uniform(0, 0.25))

    def _large_vessels(self) -> tuple[Array, Array]:
        """Real vessels without their surroundings, and their label, whose edge lies at half their brightness."""
        image, label = self._crop(self._sources.trees)
        u = self._rng.uniform
        brightness = ndimage.maximum_filter(np.maximum(image, 0), 3) ** u(0.5, 1.1) * u(0.85, 1.05)
        sharpness = (0.8, 1.15) if self._with_capillaries else (1, 1.4)
        profile = ndimage.gaussian_filter(label, u(0.5, 0.9)) ** u(*sharpness)
        return brightness * np.exp(u(0, 0.1) * self._speckle()) * profile, label

    def _capillaries(self, dense: bool) -> tuple[Array, Array]:
        """A plexus with a brightness of about 1, and the distance from its centre lines."""
        meshes, blur = self._dense if dense else self._sparse, self._rng.uniform(0.25, 0.8)
        lines, distance = self._cut(meshes[self._rng.integers(len(meshes))])
        return np.tanh(ndimage.gaussian_filter(lines, blur) * 2.5 * (blur + 0.15)) * 1.3, distance

    def _crop(self, pairs: Sequence[Labelled]) -> tuple[Array, Array]:
        """Half the crops keep their pixels, since turning and scaling blur them."""
        pair, u = pairs[int(self._rng.integers(len(pairs)))], self._rng.uniform
        if u() < 0.5 and min(pair.image.shape) >= SIZE:
            image, label = self._cut(np.stack([pair.image, pair.label]))
            return image, label
        step, angle = np.exp(u(-0.55, 0.2)), u(0, 2 * np.pi)
        turn = step * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        centre = np.array(pair.image.shape[::-1]) * u(0.25, 0.75, 2)
        matrix = np.column_stack([turn, centre - turn.sum(axis=1) * SIZE / 2]).ravel().tolist()
        image, label = (
            np.array(Image.fromarray(values).transform((SIZE, SIZE), Image.Transform.AFFINE, matrix, method))
            for values, method in (
                (pair.image, Image.Resampling.BICUBIC),
                (pair.label, Image.Resampling.BILINEAR),
            )
        )
        return image, _ramp(label - 0.5, 0.6)

    def _cut(self, images: Array) -> Array:
        """A random square of (..., y, x) images in one of its eight orientations, the borders getting their share."""
        y, x = (min(max(self._rng.integers(-16, n - SIZE + 17), 0), n - SIZE) for n in images.shape[-2:])
        up, right, across = self._rng.integers(2, size=3) * 2 - 1
        square = images[..., y : y + SIZE, x : x + SIZE][..., ::up, ::right]
        return (square.swapaxes(-1, -2) if across > 0 else square).copy()

    def _field(self, sigma: float) -> Array:
        return self._cut(self._fields[sigma])

    def _speckle(self) -> Array:
        return self._field((0, 0.5, 0.8)[self._rng.integers(3)])

    def _stripes(self) -> Array:
        """Eye movements brighten and darken whole B-scans."""
        gains = np.exp(self._rng.uniform(0, 0.06) * self._rng.standard_normal(SIZE, np.float32))
        return np.asarray(gains[:, None] if self._rng.random() < 0.5 else gains)


def _as_seen(image: Array, inside: Array, possible: Array | bool = True) -> Array:
    """Label capillaries as one would on the image: wider where they stand out, and not at all where they fade.

    `inside` is how many pixels within a true wall each pixel lies.
    """
    image = image.clip(0, 1)
    contrast = ndimage.gaussian_filter(image, 0.4) - ndimage.gaussian_filter(image, 2.5)
    usual = 1.5 * np.median(np.abs(contrast)) + 0.01
    return np.asarray(_ramp((contrast - 0.004) / usual + 1.4 * inside, 0.8) * possible)


def _enlarged(image: Array, side: float) -> Array:
    picture = Image.fromarray(image.astype(np.float32))
    return np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.LANCZOS, (0, 0, side, side)))


def _ramp(values: Array, width: float) -> Array:
    """From 0 to 1 over `width` around zero."""
    return np.clip(values / width + 0.5, 0, 1)
