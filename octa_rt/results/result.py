"""What every pipeline returns."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from octa_rt.core.arrays import Array
from octa_rt.core.job import Event
from octa_rt.core.kind import Kind
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.io.volume import Geometry
from octa_rt.measure.checks import Caveat
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.stalls import Stalls
from octa_rt.results.journal import REVIEWED
from octa_rt.results.provenance import Provenance
from octa_rt.results.summary import FORMAT_VERSION, plain

Writer = Callable[[Path], object]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """The vessels of one scan. The arrays are (z, y, x) on the input's grid, or on the part that the ROI names."""

    kind: Kind
    """Whether it is of a cortex scan, a retina's volume, an en-face image or a given mask."""

    mask: Array
    """True in the vessels."""

    skeleton: Array
    """True on the vessels' centrelines."""

    region: Array
    """True in the voxels that were measured. `tissue_volume_mm3` is their volume."""

    graph: VesselGraph
    """The tables of nodes, segments and centreline points."""

    measures: Mapping[str, Any]
    """The numbers of the whole scan, by name. None is a value that could not be measured or was withheld."""

    provenance: Provenance
    """How the result was made."""

    caveats: tuple[Caveat, ...] = ()
    quality: Mapping[str, Any] = field(default_factory=dict)
    """Figures on the scan itself, such as its signal to noise."""

    enhanced: Array | None = None
    """The scan without tails and noise. None where the result was made from a mask."""

    preview: Array | None = None
    """The scan in 8 bits, for the report and the review page."""

    tissue: Array | None = None
    """(2, y, x): each A-line's surface and the end of its tissue, in voxels of the provenance's `measured_box`."""

    enface_mask: Array | None = None
    """A retina's (y, x) vessels, segmented in its en-face image."""

    layers: Array | None = None
    """A retina's (3, y, x) first voxels under the ILM, the IPL and the OPL. All are 0 in A-lines left out."""

    stalls: Stalls | None = None
    """Of volumes in time: when each capillary was stalled."""

    eye: Eye | None = None
    geometry: Geometry | None = None
    inputs: tuple[Path, ...] = ()
    more_files: Mapping[str, Writer] = field(default_factory=dict)

    @property
    def warnings(self) -> list[dict[str, str]]:
        """A `code` and a `message` for each thing that is doubtful. The list is empty for a clean scan."""
        return [{"code": caveat.code, "message": caveat.message} for caveat in self.caveats]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The measures, the warnings and the provenance in one dictionary, as in summary.json."""
        withheld = {name: caveat.code for caveat in self.caveats for name in caveat.withholds}
        doubts = {"warnings": self.warnings, "withheld": withheld, "quality": self.quality}
        record = {"format_version": FORMAT_VERSION, "kind": self.kind.value, **self.measures, **doubts}
        return dict(plain(record | msgspec.to_builtins(self.provenance)))

    def save(
        self,
        directory: str | os.PathLike[str],
        overwrite: bool = False,
        *,
        exports: Iterable[str] = (),
        cancel: Event | None = None,
    ) -> None:
        """Write the result folder, whole or not at all.

        An earlier result there needs `overwrite`, and stays until the new one is complete. Files that you
        have added or changed are kept, and a review of the same graph is remade. In a study's folder, so is cohort.csv.
        `exports` names optional formats to add, such as "xlsx".
        """
        from octa_rt.output.cohort import renew_cohort_of
        from octa_rt.output.saving import save_result

        save_result(self, Path(directory), overwrite, list(exports), cancel)
        if Path(directory, REVIEWED).exists():
            from octa_rt.review.editor import renew_review

            renew_review(Path(directory))
        renew_cohort_of(Path(directory))

    def _repr_html_(self) -> str:
        from octa_rt.output.report.notebook import notebook_html

        return notebook_html(self)

    def __repr__(self) -> str:
        segments = len(self.graph.segments["segment_id"])
        return f"<Result of {'×'.join(map(str, self.mask.shape))} voxels with {segments:,} segments>"
