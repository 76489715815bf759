"""One result of a series, with only as much of it in memory as tracking needs."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.kind import Kind
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.measure.checks import Caveat
from octa_rt.measure.definition import GRAPHS
from octa_rt.measure.tissue import Tissue
from octa_rt.results import folder as folders
from octa_rt.results.journal import REVIEWED, corrected_summary, has_edits
from octa_rt.results.loading import load_preview, load_vessels
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result
from octa_rt.results.summary import read_summary

Source = str | os.PathLike[str] | Result

_LEAST_SEGMENTS = 5


@dataclass(frozen=True)
class Visit:
    """Coordinates are those of the result's tables. Its mask and region are kept as bits."""

    name: str
    folder: Path | None
    kind: Kind
    graph: VesselGraph
    made: Provenance
    summary: Mapping[str, Any]
    caveats: tuple[Caveat, ...]
    bounds: Array | None
    mask_bits: Array
    region_bits: Array
    preview: Callable[[], Array | None]

    @property
    def is_flat(self) -> bool:
        return self.made.shape[0] == 1

    @property
    def voxel_um(self) -> float:
        """One length for how exactly the scan places a vessel."""
        steps = self.made.spacing_um[self.is_flat :]
        return float(max(math.prod(steps) ** (1 / len(steps)), max(steps) / 2))

    @cached_property
    def lines(self) -> Centrelines:
        points = self.graph.points
        radii = {
            "radius_um": points["radius_um"],
            "mask_radius_um": points.get("mask_radius_um", points["radius_um"]),
        }
        values = {name: np.nan_to_num(radius, nan=self.voxel_um / 2) for name, radius in radii.items()}
        places = positions(points) * (not self.is_flat, 1, 1)
        values |= {"measured": points["measured"]}
        return Centrelines(places, self.graph.starts, self.graph.end_rows, values)

    @property
    def origin_um(self) -> Array:
        return np.multiply(self.made.origin_um, (not self.is_flat, 1, 1))

    @property
    def middle_um(self) -> Array:
        return np.asarray(self.origin_um + (np.array(self.made.shape) - 1) * self.made.spacing_um / 2)

    def voxels(self, points: Array) -> Array:
        """(n, 3) points as fractional indices of the result's arrays."""
        return np.asarray((points - self.origin_um) / self.made.spacing_um)

    def unpacked(self, bits: Array) -> Array:
        return np.unpackbits(bits, axis=2, count=self.made.shape[2]).view(bool)

    def is_set(self, bits: Array, points: Array) -> Array:
        """(n,) the packed volume at the voxel nearest to each point, and False outside it."""
        voxels = np.rint(self.voxels(points)).astype(np.int64)
        z, y, x = clipped = voxels.clip(0, np.array(self.made.shape) - 1).T
        return np.asarray((bits[z, y, x >> 3] & (128 >> (x & 7)) > 0) & (clipped == voxels.T).all(axis=0))

    def measured_part(self, region: Array) -> tuple[Array, Tissue]:
        """The mask and the tissue within a `region` on the result's grid."""
        box = boxes.roi_box(self.made.measured_box, self.made.shape)
        tissue = Tissue.of(box, self.made.spacing_um, self.bounds, region[box], self.made.origin_um)
        return self.unpacked(self.mask_bits)[box] & tissue.region, tissue


def named(sources: Iterable[Source]) -> dict[str, Path | Result]:
    """A folder goes by its name, and by as much more of its path as tells it from the others."""
    given = [each if isinstance(each, Result) else Path(os.path.abspath(each)) for each in sources]  # noqa: PTH100
    # A wildcard also matches a study's table and page.
    given = [
        each
        for each in given
        if isinstance(each, Result) or each.suffix not in (".csv", ".html") or each.is_dir()
    ]
    if len(given) < 2:
        raise InputError(
            "Tracking takes two or more results of one place. Name each folder, in the order of time."
        )
    paths = [each.resolve() for each in given if isinstance(each, Path)]
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{twice[0]} is given twice. Name each result once.")
    parts = [each.parts if isinstance(each, Path) else (f"scan-{n}",) for n, each in enumerate(given, 1)]

    def name(own: Sequence[str]) -> str:
        unique = (n for n in range(1, len(own)) if sum(other[-n:] == own[-n:] for other in parts) == 1)
        return Path(*own[-next(unique, len(own)) :]).as_posix()

    return dict(zip(map(name, parts), given, strict=True))


def open_visit(name: str, source: Path | Result, automatic: bool) -> Visit:
    """A reviewed result is taken as corrected, unless `automatic`."""
    if isinstance(source, Result):
        return _visit(name, None, source, lambda: source.preview)
    if "spacing_um" not in read_summary(source):
        raise InputError(
            f"{source} is not the result of a scan. Name folders that analyze, graph or retina wrote."
        )
    of_scan = (
        source.parent if source.name == REVIEWED and (source.parent / folders.SUMMARY).exists() else source
    )
    stamp = folders.summary_stamp(of_scan)
    if automatic or source != of_scan or not has_edits(source):
        result = load_vessels(source)
    elif corrected_summary(source):
        result = load_vessels(source / REVIEWED)
    else:
        from octa_rt.review.editor import Review

        result = Review(source).result()
    shape = result.provenance.shape

    def preview() -> Array | None:
        grey = load_preview(of_scan, shape)
        if folders.summary_stamp(of_scan) != stamp:
            raise InputError(f"{of_scan} was replaced while it was tracked. Track it again.")
        return grey

    return _visit(name, source, result, preview)


def _visit(name: str, folder: Path | None, result: Result, preview: Callable[[], Array | None]) -> Visit:
    if result.kind not in GRAPHS:
        raise InputError(
            f"{name} is of a choriocapillaris, which has no vessels to follow. Use octa-rt compare."
        )
    if (count := len(result.graph.segments["segment_id"])) < _LEAST_SEGMENTS:
        raise InputError(
            f"{name} has too few vessels to be registered ({count} segments). Look at its report, or leave it out."
        )
    mask, region = (np.packbits(array, axis=2) for array in (result.mask, result.region))
    facts = result.kind, result.graph, result.provenance, result.summary, result.caveats, result.tissue
    return Visit(name, folder, *facts, mask, region, preview)
