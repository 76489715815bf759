"""What every pipeline returns, and its folder on disk."""

import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Job
from octa_rt.core.settings import Settings
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.io.read import read_image
from octa_rt.io.stacks import read_stack, write_overlay, write_picture, write_stack
from octa_rt.io.tables import read_graph, write_graph
from octa_rt.io.volume import Volume
from octa_rt.results import folder as folders
from octa_rt.results.summary import FORMAT_VERSION, plain, read_summary, versions, write_summary

if TYPE_CHECKING:
    from octa_rt.output.report.content import Extras

Writer = Callable[[Path], object]

_REPORT = "report.html"
_ENHANCED, _PREVIEW, _TISSUE = "enhanced.tif", "scan_preview.tif", "tissue.npy"
_ENFACE, _LAYERS = "enface_mask.png", "layers.npy"
_OPTIONAL_ARRAYS = _ENHANCED, _PREVIEW, _TISSUE, _ENFACE, _LAYERS


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The arrays are (z, y, x) on the input's grid, or on the part of it that `summary["roi"]` names."""

    mask: Array
    skeleton: Array
    graph: VesselGraph
    summary: Mapping[str, Any]

    enhanced: Array | None = None
    """None where the result was made from a mask."""

    more_files: Mapping[str, Writer] = field(default_factory=dict)
    """Further files of the folder, by relative path, each with the function that writes it."""

    inputs: tuple[Path, ...] = ()
    """The files that were read, which `save` refuses to replace."""

    preview: Array | None = None
    """The scan in 8 bits, for the report and the review page."""

    tissue: Array | None = None
    """(2, y, x): each A-line's first tissue voxel and one past its last. None where all is tissue."""

    extras: "Callable[[], Extras] | None" = None
    """What the pipeline adds to the report."""

    enface_mask: Array | None = None
    """A retina's (y, x) vessels, segmented in its en-face image."""

    layers: Array | None = None
    """A retina's (3, y, x) first voxels under the ILM, the IPL and the OPL. All are 0 in A-lines left out."""

    def _repr_html_(self) -> str:
        return str(import_module("octa_rt.output.report.notebook").notebook_html(self))

    def __repr__(self) -> str:
        segments = len(self.graph.segments["segment_id"])
        return f"<Result of {'×'.join(map(str, self.mask.shape))} voxels with {segments:,} segments>"

    def save(
        self,
        directory: str | os.PathLike[str],
        overwrite: bool = False,
        *,
        exports: Iterable[str] = (),
        cancel: Event | None = None,
    ) -> None:
        """Write the result folder, whole or not at all.

        An earlier result there needs `overwrite`, and stays until the new one is complete. Files that are
        not ours are left as they are. `exports` names optional formats to add, such as "xlsx".
        """
        job = Job(self.summary.get("threads"), cancel=cancel)
        with folders.writing(Path(directory), overwrite, self.inputs) as folder:
            job.map(lambda write: write(), self._writers(folder, job))
            if kinds := list(exports):
                import_module("octa_rt.output.exports").write_exports(self, kinds, folder)
            job.check()
        if Path(directory, "reviewed").exists():
            import_module("octa_rt.results.journal").set_aside_if_stale(Path(directory), self.graph)

    def _writers(self, folder: Path, job: Job) -> list[Callable[[], object]]:
        """Everything that a result folder holds. They run side by side."""
        from octa_rt.output.report.page import write_report

        files: dict[str, Writer] = {_REPORT: partial(write_report, self), **self.more_files}
        for name, bounds in ((_TISSUE, self.tissue), (_LAYERS, self.layers)):
            if bounds is not None:
                files[name] = partial(np.save, arr=bounds)
        if self.enface_mask is not None:
            files[_ENFACE] = partial(write_picture, self.enface_mask)
        stacks = {
            _ENHANCED: self.enhanced,
            _PREVIEW: self.preview,
            "mask.tif": self.mask,
            "skeleton.tif": self.skeleton,
        }
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return [
            *(partial(write, folder / name) for name, write in files.items()),
            *(
                partial(write_stack, data, self.summary["spacing_um"], folder / name, job)
                for name, data in stacks.items()
                if data is not None
            ),
            partial(write_graph, self.graph, folder),
            partial(write_summary, self.summary, folder),
        ]


def make_result(
    volume: Volume,
    mask: Array,
    skeleton: Array,
    graph: VesselGraph,
    measures: Mapping[str, Any],
    *,
    settings: Settings,
    job: Job,
    enhanced: Array | None = None,
    preview: Array | None = None,
    tissue: Array | None = None,
    extras: "Callable[[], Extras] | None" = None,
    start: tuple[int, ...] = (0, 0, 0),
    companions: Mapping[str, Volume] | None = None,
    **more_summary: Any,
) -> Result:
    """Assemble a result and its summary.

    `volume` is what `load_scan` returned. `start` is the voxel of it at which `mask` begins. `companions`
    are the other inputs, by their names in the summary, such as {"image": volume}.
    """
    assert volume.spacing_um is not None
    record, companions = dict(volume.record), companions or {}
    whole = not any(start) and mask.shape == tuple(record["shape"])
    summary = {
        "format_version": FORMAT_VERSION,
        "n_segments": len(graph.segments["segment_id"]),
        "n_nodes": len(graph.nodes["node_id"]),
        **measures,
        "shape": mask.shape,
        "spacing_um": volume.spacing_um,
        **{key: record.pop(key) for key in ("spacing_source", "stated_spacing_um", "refractive_index")},
        "roi": None if whole else [(at, at + size) for at, size in zip(start, mask.shape, strict=True)],
        "origin_um": [at * step for at, step in zip(start, volume.spacing_um, strict=True)],
        "missing_voxels": record.pop("missing_voxels"),
        "input": record,
        **{name: other.record for name, other in companions.items()},
        "device": "cpu",
        "threads": job.threads,
        **more_summary,
        "settings": settings,
        "timings_s": job.timings_s,
        "versions": versions(),
    }
    more_files = {}
    if geometry := volume.geometry:
        overlay = partial(write_overlay, mask, start, record["shape"], record["axes"], geometry)
        more_files[geometry.file_name] = overlay
    inputs = tuple(source.path for source in (volume, *companions.values()) if source.path)
    return Result(
        mask, skeleton, graph, plain(summary), enhanced, more_files, inputs, preview, tissue, extras
    )


def _retina_extras(summary: Mapping[str, Any]) -> "Extras":
    from octa_rt.output.report.retina import summary_extras

    return summary_extras(summary)


def load_result(directory: str | os.PathLike[str]) -> Result:
    """Open a saved result. Saving it again carries along the folder's further files, such as exports."""
    folder = Path(directory).absolute()
    folders.recover(folder)
    summary, names = read_summary(folder), folders.our_files(folder)
    # A copy of a result may lack its list of contents.
    names = names or [name for name in _OPTIONAL_ARRAYS if (folder / name).exists()]
    further = set(names) - {*folders.ALWAYS_WRITTEN, *_OPTIONAL_ARRAYS} | {_REPORT}
    try:
        stack = partial(read_stack, shape=summary["shape"])
        return Result(
            stack(folder / "mask.tif", is_mask=True),
            stack(folder / "skeleton.tif", is_mask=True),
            read_graph(folder),
            summary,
            enhanced=stack(folder / _ENHANCED, is_mask=False) if _ENHANCED in names else None,
            preview=stack(folder / _PREVIEW, is_mask=False) if _PREVIEW in names else None,
            tissue=np.load(folder / _TISSUE, allow_pickle=False) if _TISSUE in names else None,
            layers=np.load(folder / _LAYERS, allow_pickle=False) if _LAYERS in names else None,
            extras=partial(_retina_extras, summary) if "fovea" in summary else None,
            enface_mask=read_image(folder / _ENFACE) > 0 if _ENFACE in names else None,
            # Read now, since the folder may be gone or replaced when the result is saved again.
            more_files={
                name: partial(Path.write_bytes, data=(folder / name).read_bytes())
                for name in sorted(further)
                if (folder / name).is_file()
            },
        )
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"The result in {folder} is damaged or incomplete: {error}") from error
