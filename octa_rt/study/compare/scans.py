"""Finding the result of each row of the groups table, and whether those results may be compared."""

import difflib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from natsort import natsorted

from octa_rt.core.errors import InputError
from octa_rt.core.words import counted
from octa_rt.results import folder as folders
from octa_rt.results.graph_files import read_graph
from octa_rt.results.journal import REVIEWED, Journal, fingerprint
from octa_rt.results.summary import read_summary
from octa_rt.review.editor import Review, is_remade
from octa_rt.study.compare.groups import Member, tidy


@dataclass(frozen=True)
class Scan:
    member: Member
    folder: Path
    summary: Mapping[str, Any]


def find_results(directories: Iterable[Path]) -> dict[Path, Mapping[str, Any]]:
    """The summary of each folder that is a result, or else of each result directly in it."""
    found: dict[Path, Mapping[str, Any]] = {}
    for directory in directories:
        if directory.is_file():  # A wildcard also matches cohort.csv.
            continue
        if not directory.is_dir():
            raise InputError(f"There is no folder {directory}.")
        own = (directory / folders.SUMMARY).exists()
        candidates = (
            [directory] if own else natsorted(path.parent for path in directory.glob(f"*/{folders.SUMMARY}"))
        )
        if not candidates:
            raise InputError(f"{directory} is not a result folder, and holds none.")
        found |= {path.resolve(): read_summary(path) for path in candidates}
    return {path: summary for path, summary in found.items() if "spacing_um" in summary}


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
    journal = Journal(scan.folder)
    if not journal.entries or journal.graph_sha256 != fingerprint(read_graph(scan.folder)):
        return scan
    is_current = is_remade(scan.folder, journal)
    summary = read_summary(scan.folder / REVIEWED) if is_current else Review(scan.folder).result().summary
    return Scan(scan.member, scan.folder, summary)


def differences(scans: Sequence[Scan]) -> list[str]:
    """A sentence for each thing that should have been the same for all scans, and was not."""
    recipes = [_recipe(scan.summary) for scan in scans]
    sentences = []
    for name in dict.fromkeys(name for recipe in recipes for name in recipe):
        holders = defaultdict(list)
        for scan, recipe in zip(scans, recipes, strict=True):
            if name in recipe or not name.startswith("the model files"):
                holders[json.dumps(recipe.get(name), sort_keys=True, ensure_ascii=False)].append(
                    scan.member.scan
                )
        if len(holders) > 1:
            sides = (f"{_short(value)} for {_some(names)}" for value, names in holders.items())
            sentences.append(f"{name[0].upper()}{name[1:]}: {'; '.join(sides)}.")
    return sentences


def _recipe(summary: Mapping[str, Any]) -> dict[str, Any]:
    models, settings = summary.get("models") or {}, dict(summary["settings"])
    if settings.get("order_points_um"):  # The same vessels lie elsewhere in each scan.
        settings["order_points_um"] = "given"
    return {
        "the kind of analysis": summary["kind"],
        "the models": models.get("name"),
        "the models' origin": models.get("origin"),
        # A model set has a file for each device, so hashes tell sets apart only within one.
        f"the model files on {summary['device']}": models.get("sha256"),
        "the precision": summary.get("precision"),
        "the projection removal": (summary.get("projection_removal") or {}).get("method"),
        "the layers' source": (summary.get("layers") or {}).get("source"),
        "the use of an image": "image" in summary,
        **{f"the setting {name}": value for name, value in settings.items()},
    }


def _key(name: str) -> str:
    return "/".join(
        part for part in tidy(name).casefold().replace("\\", "/").split("/") if part not in ("", ".")
    )


def _loose(key: str) -> str:
    """A spreadsheet saves the name 007 as 7."""
    return key.lstrip("0") or "0" if key.isdecimal() else key


def _short(text: str) -> str:
    return "none" if text == "null" else text if len(text) <= 44 else f"{text[:40]}…"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {counted(len(names) - 1, 'other')}"
