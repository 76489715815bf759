"""The measures of one slab's en-face mask. Every scale is in µm, so that none depends on the size of a pixel."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.graph.lumen import Lumen
from octa_rt.graph.pruning import prune_short
from octa_rt.graph.tracing import link_voxels
from octa_rt.measure.retina.faz import Faz
from octa_rt.segment.retina.orientation import Turn
from octa_rt.skeleton.thinning import thin

_STAIRCASE = 0.948
"""A line's length over that of its chain of pixels, averaged over all directions (Kulpa 1977)."""
_SMOOTHING_PIXELS = 1.5
"""Enough to take the staircase out of a traced line, whose tortuosity it would raise by 5%."""
_TWIG_PIXELS = 2.0
"""A free branch that is no longer than this and the vessels' mean radius is a bump on a wall."""
_PERFUSED_UM = 30.0
"""Retina farther than this from any vessel is a geometric perfusion deficit, as Nesper, Ong and Fawzi define it."""
_FOVEAL_RING_UM = 300.0
_BOX_SIDES_UM = (25.0, 50.0, 100.0, 200.0, 400.0)
"""From under a capillary mesh to several of them."""
_LARGEST_AREAS = 10


@dataclass(frozen=True)
class Slab:
    vessels: Array
    analysed: Array
    """Both (y, x) bool."""

    spacing_um: Spacing
    faz: Faz | None

    @property
    def pixel_mm2(self) -> float:
        return math.prod(self.spacing_um[1:]) / 1e6

    @cached_property
    def centreline_um(self) -> Array:
        """(y, x) the length of skeleton in each pixel."""
        shape, spacing_um = self._upright.mask.shape, self._upright.spacing
        ends = self._skeleton[self._links]
        halves = np.repeat(_STAIRCASE * norms(np.diff(ends, axis=1)[:, 0] * spacing_um) / 2, 2)
        pixels = np.ravel_multi_index(tuple(ends.reshape(-1, 3).T), shape)
        return self._turn.back(np.bincount(pixels, halves, self.vessels.size).reshape(shape[1:]))

    @cached_property
    def outside_faz(self) -> Array:
        return self.analysed & ~self.faz.mask if self.faz else self.analysed

    @cached_property
    def nonperfused(self) -> Array:
        """(y, x) what lies far from every vessel and outside the FAZ. A vessel may hide in what was left out."""
        return np.asarray(
            self.outside_faz & (self._distance_um(self.vessels | ~self.analysed) > _PERFUSED_UM)
        )

    @cached_property
    def intercapillary_areas_mm2(self) -> Array:
        """Of the spaces that vessels enclose, without the FAZ, from the largest down. One NaN if there are none."""
        from scipy import ndimage

        spaces, _ = ndimage.label(np.pad(~(self.vessels & self.analysed), 1, constant_values=True))
        pixels = np.bincount(spaces.ravel())
        pixels[0] = pixels[spaces[np.pad(~self.outside_faz, 1, constant_values=True)]] = 0
        return np.sort(pixels[pixels > 0])[::-1] * self.pixel_mm2 if pixels.any() else np.array([np.nan])

    def largest_intercapillary_areas_mm2(self) -> float:
        return float(self.intercapillary_areas_mm2[:_LARGEST_AREAS].mean())

    @cached_property
    def deficit_areas_um2(self) -> Array:
        """In the choriocapillaris, whose `vessels` are all but its flow deficits: the area of each."""
        from scipy import ndimage

        spots, _ = ndimage.label(self.analysed & ~self.vessels, np.ones((3, 3)))
        return np.asarray(np.bincount(spots.ravel())[1:] * self.pixel_mm2 * 1e6)

    def foveal_density(self) -> float:
        """FD-300: the vessels' share of a ring around the FAZ."""
        if not self.faz:
            return math.nan
        return float(
            self.vessels[self.outside_faz & (self._distance_um(self.faz.mask) <= _FOVEAL_RING_UM)].mean()
        )

    def tortuosity(self) -> float:
        """The segments' length over the straight distance between their ends, without rings."""
        chords = norms(np.diff(self._lines.points[self._lines.tips], axis=1)[:, 0])
        return float(self._lines.lengths[chords > 0].sum() / chords.sum()) if chords.any() else math.nan

    def branch_points_per_mm(self) -> float:
        count, length_um = (
            np.count_nonzero(np.bincount(self._lines.ends.ravel()) > 2),
            self._lines.lengths.sum(),
        )
        return float(1000 * count / length_um) if length_um else math.nan

    def fractal_dimension(self) -> float:
        """Of the centrelines. The share of boxes that they meet grows with the boxes' side to the power 2 − D."""
        if not len(self._lines):
            return math.nan
        analysed, pixel_um = self._turn.of(self.analysed), self._upright.spacing[1:]
        points, shares = self._lines.resampled(_BOX_SIDES_UM[0] / 4).points[:, 1:] + pixel_um / 2, []
        for side in _BOX_SIDES_UM:
            counts = np.maximum(pixel_um * analysed.shape // side, 1).astype(int)
            met = np.zeros(counts + 1, bool)  # The last row and column take what is left over.
            met[tuple(np.minimum((points / side).astype(int), counts).T)] = True
            middles = (
                ((np.arange(n) + 0.5) * side / step).astype(int).clip(0, size - 1)
                for n, step, size in zip(counts, pixel_um, analysed.shape, strict=True)
            )
            counted = analysed[np.ix_(*middles)]
            shares.append(met[:-1, :-1][counted].sum() / max(counted.sum(), 1))
        return float(2 - np.polyfit(np.log(_BOX_SIDES_UM), np.log(shares), 1)[0]) if all(shares) else math.nan

    def lacunarity(self) -> float:
        """The variance over the squared mean of the vessel density in a gliding box, averaged over the boxes' sides."""
        from scipy import ndimage

        values = []
        for side in _BOX_SIDES_UM[1:]:
            size = [max(round(side / step), 1) for step in self.spacing_um[1:]]
            inside = ndimage.minimum_filter(self.analysed, size, mode="constant")
            density = ndimage.uniform_filter(self.vessels.astype(np.float32), size)[inside]
            values.append(density.var() / density.mean() ** 2 if density.any() else math.nan)
        return float(np.mean(values))

    @cached_property
    def _turn(self) -> Turn:
        return Turn.picked_by(self.vessels)

    @cached_property
    def _upright(self) -> Lumen:
        """The vessels as they are thinned and traced, whichever way the image lies."""
        y, x = self.spacing_um[:0:-1] if self._turn.transposes else self.spacing_um[1:]
        return Lumen(self._turn.of(self.vessels)[None].copy(), (math.sqrt(y * x), y, x), Job(1))

    @cached_property
    def _skeleton(self) -> Array:
        return thin(self._upright.mask, tuple(self._upright.spacing), Job(1))

    @cached_property
    def _links(self) -> Array:
        return link_voxels(self._skeleton, self._upright.mask.shape)

    @cached_property
    def _lines(self) -> Centrelines:
        lumen, pixel_um = self._upright, self._upright.pitch
        lines = Centrelines.traced(self._skeleton * lumen.spacing, self._links, {})
        radius_um = self.vessels.sum() * pixel_um**2 / max(2 * self.centreline_um.sum(), pixel_um)
        lines = prune_short(lines, lumen, radius_um + _TWIG_PIXELS * pixel_um).resampled(pixel_um)
        return lines.smoothed(np.full(len(lines), _SMOOTHING_PIXELS * pixel_um))

    def _distance_um(self, mask: Array) -> Array:
        """From each pixel's centre to the edge of `mask`."""
        from scipy import ndimage

        if not mask.any():
            return np.full(mask.shape, np.inf)
        return np.asarray(
            ndimage.distance_transform_edt(~mask, self.spacing_um[1:]) - min(self.spacing_um[1:]) / 2
        )


PER_PIXEL: dict[str, Callable[[Slab], tuple[Array, Array, float]]] = {
    "length_density_2d_per_mm": lambda slab: (slab.centreline_um, slab.analysed, 1e-3 / slab.pixel_mm2),
    "vessel_calibre_um": lambda slab: (slab.vessels, slab.centreline_um, 1e6 * slab.pixel_mm2),
    "nonperfused_fraction": lambda slab: (slab.nonperfused, slab.outside_faz, 1.0),
}
"""The measures that are a ratio of two sums over (y, x) pixels times a factor, and so can be given for each sector."""
