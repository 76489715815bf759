"""The automatic result's volumes, cut to the box that was measured. Points are in µm from its first voxel."""

import dataclasses
from functools import cached_property
from pathlib import Path

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.filters.preview import make_preview
from octa_rt.graph.lumen import Lumen
from octa_rt.measure.definition import GRAPHS
from octa_rt.measure.tissue import Tissue
from octa_rt.results.result import Result


def check_correctable(result: Result, folder: Path) -> None:
    if result.kind not in GRAPHS:
        raise InputError(
            f"{folder} has no graph to review. Correct it with `octa-rt retina --enface-mask` or `--exclude`."
        )
    if result.kind.is_eye and result.eye is None:
        raise InputError(f"Some of the eye's pictures in {folder} are missing or changed. Analyse it again.")


class Volumes:
    def __init__(self, result: Result, job: Job) -> None:
        made, self.result, self.job = result.provenance, result, job
        self.box = boxes.roi_box(made.measured_box, result.mask.shape)
        self.tissue = Tissue.of(
            self.box, made.spacing_um, result.tissue, result.region[self.box], made.origin_um
        )
        self.origin = np.array(self.tissue.origin_um)
        self.lumen = Lumen(result.mask[self.box], made.spacing_um, job)
        self.enhanced = None
        if result.enhanced is not None:
            self.enhanced = np.ascontiguousarray(result.enhanced[self.box], np.float32)
        names = {field.name for field in dataclasses.fields(Settings)}
        self.settings = Settings(**{name: value for name, value in made.settings.items() if name in names})

    @cached_property
    def layers(self) -> dict[str, Array]:
        """What there is to look at and to draw on, as uint8. The first shows the vessels best."""
        layers = {}
        if self.enhanced is not None:
            layers["enhanced"] = make_preview(self.enhanced, "log", self.job)
        if self.result.preview is not None:
            layers["scan"] = self.result.preview[self.box]
        layers["mask"] = self.result.mask[self.box] * np.uint8(255)
        return layers

    @cached_property
    def _blend(self) -> Array:
        """A vessel that the networks missed shows only in the scan, and the scan alone has tails."""
        greys = [volume for name, volume in self.layers.items() if name != "mask"] or [self.layers["mask"]]
        return greys[0] if len(greys) == 1 else np.asarray((greys[0] >> 1) + (greys[1] >> 1))

    def layer(self, name: str | None) -> Array:
        """One of `layers`, or for None the one that is best to draw on."""
        if name is not None and name not in self.layers:
            raise InputError(f"This result has no {name!r} to draw on, only {', '.join(self.layers)}.")
        return self._blend if name is None else self.layers[name]

    def whole(self, part: Array) -> Array:
        """An array of the measured box on the result's grid."""
        return boxes.pasted(part, self.box, boxes.whole(self.result.mask.shape))

    def voxels(self, points: Array) -> Array:
        """(n, 3) the voxel nearest to each point."""
        return np.asarray(np.rint(np.clip(points, 0, self.lumen.corner) / self.lumen.spacing), np.int64)

    def brightness(self, points: Array) -> Array:
        return np.asarray(next(iter(self.layers.values()))[tuple(self.voxels(points).T)], float)

    def brightest(self, layer: str, axis: int, start: int, stop: int, point: Array) -> Array:
        """`point`, moved along `axis` to the vessel that a projection of those slices shows there."""
        row, column = np.delete(self.voxels(point), axis)
        slab = _slab(self.layer(layer), axis, start, stop)
        ray = slab[:, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].mean(axis=(1, 2))
        # The middle of the peak, since a mask and a wide vessel are flat on top.
        peak, dim = np.argmax(ray), np.flatnonzero(ray < 0.8 * ray.max())
        middle = (dim[dim < peak].max(initial=-1) + dim[dim > peak].min(initial=len(ray))) / 2
        moved = np.clip(point, 0, self.lumen.corner)
        moved[axis] = (start + middle) * self.lumen.spacing[axis]
        return moved


def projection(volume: Array, axis: int, start: int, stop: int) -> Array:
    """The maximum of the slices from `start` to `stop` along `axis`."""
    slab = _slab(volume, axis, start, stop)
    if axis < 2:
        return np.asarray(slab.max(axis=0))
    # NumPy is slow to reduce short rows. In blocks that fit the cache, columns are several times faster.
    return np.concatenate([slab[:, z : z + 2].copy().max(axis=0) for z in range(0, slab.shape[1], 2)])


def _slab(volume: Array, axis: int, start: int, stop: int) -> Array:
    if axis not in range(3) or not 0 <= start < stop <= volume.shape[axis]:
        raise InputError(f"There are no slices {start} to {stop} along axis {axis}.")
    return np.moveaxis(volume, axis, 0)[start:stop]
