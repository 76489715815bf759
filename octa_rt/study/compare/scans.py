"""Finding the result of each row of the groups table."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from natsort import natsorted

from octa_rt.core.errors import InputError
from octa_rt.measure.catalogue import measures_of
from octa_rt.measure.layers import measures_by_layer
from octa_rt.results import folder as folders
from octa_rt.results.journal import corrected_summary, has_edits
from octa_rt.results.summary import read_summary
from octa_rt.review.editor import Review
from octa_rt.study.compare.groups import Member
from octa_rt.study.typed_table import tidy


@dataclass(frozen=True)
class Scan:
    member: Member
    folder: Path
    summary: Mapping[str, Any]

    @cached_property
    def values(self) -> dict[str, float | None]:
        """Its measures, of the whole scan and of each layer of depth."""
        return measures_of(self.summary) | measures_by_layer(self.summary)


def find_results(directories: Iterable[Path]) -> dict[Path, Mapping[str, Any]]:
    """The summary of each folder that is a result, or else of each result directly in it.

    A tracking's scans count as if they were folders in it.
    """
    found: dict[Path, Mapping[str, Any]] = {}
    for directory in directories:
        if directory.is_file():  # A wildcard also matches cohort.csv.
            continue
        if not directory.is_dir():
            raise InputError(f"There is no folder {directory}.")
        own = _is_result(directory)
        candidates = [directory] if own else natsorted(filter(_is_result, folders.entries_of(directory)))
        if not candidates:
            raise InputError(f"{directory} is not a result folder, and holds none.")
        found |= {path.resolve(): read_summary(path) for path in candidates}
    for folder, summary in list(found.items()):
        if summary.get("kind") == "tracking":
            found |= {folder / name: own | {"place": str(folder)} for name, own in summary["scans"].items()}
    return {path: summary for path, summary in found.items() if "spacing_um" in summary}


def _is_result(folder: Path) -> bool:
    return folders.read_whole(folder, (folder / folders.SUMMARY).exists)


def match(members: Sequence[Member], results: Mapping[Path, Mapping[str, Any]], table: Path) -> list[Scan]:
    """A scan is named by its result's folder, by the end of that folder's path, or by the file that was analysed."""
    by_path, by_input, by_likeness = defaultdict(list), defaultdict(list), defaultdict(list)
    for folder, summary in results.items():
        for start in range(len(folder.parts)):
            by_path[_key("/".join(folder.parts[start:]))].append(folder)
        analysed = _key(summary["input"].get("name") or "")
        by_input[analysed].append(folder)
        for name in {_loose(_key(folder.name)), _loose(analysed.rpartition(".")[0] or analysed)}:
            by_likeness[name].append(folder)
    scans: dict[Path, Scan] = {}
    for member in members:
        where, key = f"Line {member.line} of {table.name}", _key(member.scan)
        found = by_path[key] or by_input[key] or by_path[_key(str((table.parent / member.scan).resolve()))]
        found = (
            [folder for folder in found if tidy(folder.name) == member.scan]
            or found
            or by_likeness[_loose(key)]
        )
        # The table of the results serves for their trackings too.
        found = found or [folder for folder in by_path[key.rpartition("/")[2]] if "place" in results[folder]]
        if not found:
            close = difflib.get_close_matches(member.scan, [folder.name for folder in results], 1, 0.4)
            hint = f"Is it {close[0]!r}?" if close else "Give its folder too, or remove the line."
            raise InputError(
                f"{where} names the scan {member.scan!r}, which is not among the results. {hint}"
            )
        if len(found) > 1:
            raise InputError(
                f"{where}: {member.scan!r} could be {found[0]} or {found[1]}. Write more of its path."
            )
        if other := scans.get(found[0]):
            raise InputError(
                f"{where} repeats the scan {member.scan!r} of line {other.member.line}. Remove one."
            )
        scans[found[0]] = Scan(member, found[0], results[found[0]])
    return list(scans.values())


def corrected(scan: Scan) -> Scan:
    """With the measures of its review, if it has had one."""
    if "place" in scan.summary or not has_edits(scan.folder):
        return scan
    return replace(scan, summary=corrected_summary(scan.folder) or Review(scan.folder).result().summary)


def _key(name: str) -> str:
    return "/".join(
        part for part in tidy(name).casefold().replace("\\", "/").split("/") if part not in ("", ".")
    )


def _loose(key: str) -> str:
    """A spreadsheet saves the name 007 as 7."""
    return key.lstrip("0") or "0" if key.isdecimal() else key
