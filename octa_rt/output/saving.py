"""A result as a folder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.job import Event, Job
from octa_rt.core.paging import paging_out
from octa_rt.io.stacks import write_overlay, write_picture, write_stack
from octa_rt.io.tables import write_csv
from octa_rt.output.exports import EXPORTS, write_exports
from octa_rt.output.report.page import write_report
from octa_rt.output.report.thumbnail import THUMBNAIL, write_thumbnail
from octa_rt.output.retina_files import eye_files
from octa_rt.results import folder as folders
from octa_rt.results.graph_files import write_graph
from octa_rt.results.journal import REVIEWED, set_aside_if_stale
from octa_rt.results.loading import ARRAY_FILES, REPORT, STALL_STATES
from octa_rt.results.result import Result, Writer
from octa_rt.results.summary import write_summary


def save_result(
    result: Result,
    target: Path,
    overwrite: bool,
    exports: Sequence[str] = (),
    cancel: Event | None = None,
    only_missing: bool = False,
) -> None:
    job = Job(result.provenance.threads, cancel=cancel)
    # A loaded result carries its earlier exports along, unless they are asked for anew.
    anew = {EXPORTS[kind].file_name or kind for kind in exports if kind in EXPORTS}
    files = {name: write for name, write in _files(result, job).items() if Path(name).parts[0] not in anew}
    with paging_out(), folders.writing(target, overwrite, result.inputs, only_missing, files, job) as folder:
        write_summary(result.summary, folder)
        write_exports(result, exports, folder)
        job.check()
    if (target / REVIEWED).exists():
        set_aside_if_stale(target)


def page_files(result: Result) -> dict[str, Writer]:
    return {REPORT: partial(write_report, result), THUMBNAIL: partial(write_thumbnail, result)}


def _files(result: Result, job: Job) -> dict[str, Writer]:
    """By name, in the order in which threads take them up.

    The enhanced volume keeps the disk busy longest. The tables and the report keep Python busy, so each gets a
    volume for company.
    """
    made = result.provenance
    arrays = [
        (name, partial(_write_array, array, made.spacing_um, job))
        for field, name in ARRAY_FILES.items()
        if (array := getattr(result, field)) is not None
    ]
    files: dict[str, Writer] = dict(arrays[:1])
    files["graph.npz"] = lambda path: write_graph(result.graph, path.parent)
    files |= dict(arrays[1:2]) | page_files(result) | dict(result.more_files) | dict(arrays)
    files |= eye_files(result.eye, result) if result.eye else {}
    if stalls := result.stalls:
        files[STALL_STATES] = partial(_write_array, stalls.states, made.spacing_um, job)
        files["stalls.csv"] = partial(write_csv, stalls.events)
        files["stalls_by_time.csv"] = partial(write_csv, stalls.by_time)
    if geometry := result.geometry:
        start = [first for first, _ in made.roi or [(0, 0)] * 3]
        overlay = partial(
            write_overlay, result.mask, start, made.input["shape"], made.input["axes"], geometry
        )
        files[geometry.file_name] = overlay
    return {**files, **result.more_files}


def _write_array(array: Array, spacing_um: Spacing, job: Job, path: Path) -> None:
    if path.suffix == ".tif":
        write_stack(array, spacing_um, path, job)
    elif path.suffix == ".png":
        write_picture(array, path)
    else:
        np.save(path, array)
