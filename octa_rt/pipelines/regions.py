"""The user's say in the measured region, and the region that a mask inherits from its result folder."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.regions import Drawing, load_drawing
from octa_rt.io.volume import Volume
from octa_rt.results.summary import read_summary

_OUR_VOLUMES = ("mask", "enhanced", "region", "enface", "faz")
"""A file in a result folder whose name begins with one of these is that result's, or an edited copy of it."""


def result_folder_of(source: object) -> Path | None:
    """The result folder that `source` is a volume of, if any."""
    if isinstance(source, str | os.PathLike) and Path(source).name.lower().startswith(_OUR_VOLUMES):
        with suppress(InputError):
            return folder if "shape" in read_summary(folder := Path(source).absolute().parent) else None
    return None


@dataclass(frozen=True)
class RegionChoice:
    """What `--region` and `--exclude` name, each on the whole scan's grid or as one slice for all depths."""

    region: Volume | None = None
    exclude: Volume | None = None

    @classmethod
    def load(cls, region: Drawing | None, exclude: Drawing | None, scan: Volume, job: Job) -> Self:
        def load(source: Drawing | None, option: str) -> Volume | None:
            if source is None:
                return None
            with job.stage("read"):
                return load_drawing(source, scan, option, job, upright=result_folder_of(source) is not None)

        return cls(load(region, "--region"), load(exclude, "--exclude"))

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(drawn.path for drawn in (self.region, self.exclude) if drawn and drawn.path)

    @property
    def a_lines(self) -> Array | None:
        """(y, x) where the user's own region has any voxel."""
        return np.asarray(self.region.data.any(axis=0)) if self.region else None

    def record(self, source: str) -> dict[str, Any]:
        """For the summary. `source` says where the region comes from if the user gave none."""
        names = {"file": self.region, "exclude": self.exclude}
        return {"source": "user" if self.region else source} | {
            key: v and v.record["name"] for key, v in names.items()
        }

    def apply(self, found: Array, box: Box) -> Array:
        """The region within `box` of the scan, where `found` is the one that holds without the user's say."""
        region = found
        if self.region:
            region = _within(self.region, box)
            if len(region) < len(found):
                region = region & _filled(found)
        if self.exclude:
            region = region & ~_within(self.exclude, box)
        if region is not found and not region.any():
            raise InputError(
                "--region and --exclude leave nothing of the scan to measure. Their masks must be 0 except where "
                "the scan is to be measured, or left out."
            )
        return region

    def bounds(self, found: Array, box: Box) -> Array:
        """The (2, y, x) depths between which the region lies in `box`, where `found` are those of the found one."""
        if not self.region:
            return found
        region = replace(self, exclude=None).apply(boxes.between(found, boxes.extent(box)), box)
        first, last = region.argmax(axis=0), len(region) - region[::-1].argmax(axis=0)
        return np.asarray(np.stack([first, last]) * region.any(axis=0), np.int32)


def _within(drawn: Volume, box: Box) -> Array:
    return drawn.data[:, box[1], box[2]] if len(drawn.data) == 1 else drawn.data[box]


def _filled(found: Array) -> Array:
    """A picture says which A-lines count, but not how deep. Those that `found` lacks get its usual depths."""
    lacking = ~found.any(axis=0)
    if not lacking.any():
        return found
    usual = 2 * np.count_nonzero(found, axis=(1, 2)) >= np.count_nonzero(~lacking)
    return np.asarray(found | (usual[:, None, None] & lacking))
