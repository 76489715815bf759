"""cohort.csv: a row for each result in a study's folder, and for each scan that failed, and its overview page."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from octa_rt.core.errors import InputError
from octa_rt.output.overview_file import write_overview
from octa_rt.output.report.study_page import ScanRow, row_of, study_page
from octa_rt.results import folder as folders
from octa_rt.results import journal
from octa_rt.results.cohort_file import FIRST_COLUMNS, has_row, merged_table
from octa_rt.results.contents import signature
from octa_rt.results.register import (
    Register,
    RegisteredScan,
    changing_register,
    draft_of,
    path_from,
    read_register,
)
from octa_rt.results.summary import read_summary

COHORT = "cohort.csv"


def write_cohort(study: Path, errors: Mapping[str, str] | None = None) -> Path:
    """Make the table and the page true of the folder.

    `errors` are those of new attempts, by name, and empty for a success.
    Returns the table's path, which is another than cohort.csv while a spreadsheet holds that open.
    """
    with changing_register(study) as register:
        for name, error in (errors or {}).items():
            if name in register.scans:
                register.scans[name].error = error
        (rows, shown), path = _rows(study, register), study / COHORT
        columns = list(dict.fromkeys([*FIRST_COLUMNS, *(key for row in rows for key in row)]))
        for name, written in register.stand_ins.items():
            with suppress(OSError):
                if signature(study / name) == written:
                    (study / name).unlink()
        register.stand_ins = {
            name: each for name, each in register.stand_ins.items() if (study / name).exists()
        }
        table = None
        try:
            table = merged_table(path, columns, rows, register.columns)
            if not path.exists() or path.read_bytes() != table:
                with draft_of(path, table) as draft:
                    folders.move(draft, path, tries=2)
            register.columns = list(dict.fromkeys([*register.columns, *columns]))
        except PermissionError:
            path = folders.first_free(study, "cohort-new-", ".csv")
            path.write_bytes(table or merged_table(path, columns, rows, ()))
            register.stand_ins[path.name] = signature(path)
        write_overview(study, study_page(study.resolve().name, shown))
    return path


def renew_cohort_of(result: Path, source: Path | None = None) -> Path | None:
    """Renew the table of the study that `result` is part of. None if it is part of none, or that cannot be done.

    `source` is the input, if the result has just been made.
    """
    study, name = result.resolve().parent, result.resolve().name
    with suppress(OSError, InputError):  # The next batch says what is wrong with the table.
        # Release 0.2.0 kept no register, and a table without this row may be a copy from elsewhere.
        if read_register(study).columns or has_row(study / COHORT, name):
            if source:
                with changing_register(study) as register:
                    register.scans[name] = RegisteredScan(path_from(study, source))
            return write_cohort(study)
    return None


def _rows(study: Path, register: Register) -> tuple[list[dict[str, Any]], list[ScanRow]]:
    """Of the table, and of the page."""
    from natsort import natsorted

    rows, on_page = [], []
    for name in natsorted({*register.scans, *(path.name for path in folders.entries_of(study))}):
        entry, folder = register.scans.get(name), study / name
        row = dict.fromkeys(FIRST_COLUMNS, "") | {"name": name}
        try:
            stamp = folders.summary_stamp(folder) or folders.our_files(folder) != []
            found, shown = _result_row(folder, (stamp, *journal.stamps(folder)))
        except InputError as error:
            found, shown = {"status": "failed", "error": str(error)}, ScanRow(name, str(error))
        if entry:
            row |= {"input": Path(entry.path).name, "input_path": entry.path}
        failure = {"status": "failed", "error": entry.error} if entry and entry.error else {}
        if found or failure:
            rows.append(row | found | failure)
            on_page.append(replace(shown, error=failure["error"]) if failure else shown)
    return rows, on_page


@lru_cache(maxsize=2**15)
def _result_row(folder: Path, _stamps: object) -> tuple[dict[str, Any], ScanRow]:
    """Empty if `folder` holds no scan's result. It is read again only when `_stamps` change."""
    if "graph.npz" not in folders.our_files(folder):
        return {}, ScanRow(folder.name)
    summary, home = read_summary(folder), folder
    reviewed = "yes" if "review" in summary else "no"  # Its mask was corrected in napari.
    if journal.has_edits(folder):
        corrected = journal.corrected_summary(folder)
        if corrected is None:
            reviewed = "pending"
        elif corrected["review"]["edits"]:
            summary, home, reviewed = corrected, folder / journal.REVIEWED, "yes"
    try:
        return {
            "input": summary["input"].get("name") or "",
            "status": "done",
            "warnings": " ".join(dict.fromkeys(each["code"] for each in summary.get("warnings", ()))),
            "reviewed": reviewed,
            **{key: value for key, value in summary.items() if not isinstance(value, dict | list)},
            **{f"spacing_{axis}_um": step for axis, step in zip("zyx", summary["spacing_um"], strict=True)},
            "seconds": round(sum(summary["timings_s"].values()), 2),
            "version": summary["versions"]["octa_rt"],
        }, row_of(folder.parent, home, summary, reviewed)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The summary in {folder.name} is damaged ({error!r}). Analyse the scan again."
        ) from error
