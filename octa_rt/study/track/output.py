"""A tracking's folder: its tables, its transforms and a page."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.io.tables import write_csv
from octa_rt.measure.catalogue import MEASURES
from octa_rt.results import folder as folders
from octa_rt.results.provenance import versions
from octa_rt.results.summary import FORMAT_VERSION, plain, read_summary, write_summary
from octa_rt.study.track.page import page
from octa_rt.study.track.tracking import Tracking

_KIND = "tracking"
_FILES = ("tracks.csv", "changes.csv", "measures.csv", "transforms.json", "transforms.npz", "report.html")


def check_folder(directory: Path, overwrite: bool, results: Iterable[Path]) -> None:
    """Refuse a folder that the tracking of these `results` must not be saved in."""
    has_result = folders.our_files(directory) and (directory / folders.SUMMARY).exists()
    if has_result and read_summary(directory).get("kind") != _KIND:
        raise InputError(f"{directory} holds another kind of result. Save the tracking in another folder.")
    if directory.resolve() in {path.resolve().parent for path in results}:
        raise InputError(
            f"{directory} holds the results that are tracked. Name another folder, or one inside it."
        )
    folders.check_target(directory, overwrite, names=(folders.SUMMARY, *_FILES))


def write_tracking(tracking: Tracking, directory: Path, overwrite: bool) -> None:
    check_folder(directory, overwrite, [visit.folder for visit in tracking.visits if visit.folder])
    summaries = tracking.summaries.values()
    measures = {"scan": np.array(tracking.scans)} | {
        name: np.array([summary.get(name) for summary in summaries], float)
        for name in MEASURES
        if any(name in summary for summary in summaries)
    }
    with folders.writing(directory, overwrite) as folder:
        for name, table in (
            ("tracks", tracking.tracks),
            ("changes", tracking.changes),
            ("measures", measures),
        ):
            write_csv(table, folder / f"{name}.csv")
        _write_transforms(tracking, folder)
        (folder / "report.html").write_bytes(page(tracking))
        record = {"format_version": FORMAT_VERSION, "kind": _KIND, "n_tracks": len(tracking.followed.paths)}
        write_summary(
            record | {"notes": tracking.notes, "scans": tracking.summaries, "versions": versions()}, folder
        )


def _write_transforms(tracking: Tracking, folder: Path) -> None:
    entries, grids = {}, dict[str, Any]()
    for number, (name, transform) in enumerate(tracking.transforms.items()):
        grids[key := f"displacement_um_{number}"] = transform.displacement_um.astype(np.float32)
        entries[name] = {
            "matrix": np.vstack([np.column_stack([transform.linear, transform.shift_um]), [0, 0, 0, 1]]),
            "displacement": {"array": key, "corner_um": transform.corner_um, "step_um": transform.step_um},
        }
    record = {"to": tracking.scans[0], "axes": "zyx", "unit": "um", "scans": entries}
    (folder / "transforms.json").write_text(json.dumps(plain(record), indent=2) + "\n", "ascii")
    np.savez(folder / "transforms.npz", **grids)
