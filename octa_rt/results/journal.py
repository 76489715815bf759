"""The file of edits: JSON lines that are only ever appended, and belong to one graph."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from octa_rt.core.errors import InputError
from octa_rt.graph.vessel_graph import VesselGraph, positions
from octa_rt.results import folder as folders
from octa_rt.results.contents import kept_notice
from octa_rt.results.graph_files import read_graph
from octa_rt.results.lock import locked
from octa_rt.results.summary import read_summary

FORMAT_VERSION = 1

REVIEWED = "reviewed"
"""The folder, within a result's, of the journal and the corrected result."""

_NAME = "journal.jsonl"
_EARLIER = f"{REVIEWED}-earlier-"

Entry = dict[str, Any]


def fingerprint(graph: VesselGraph) -> str:
    """Changes with any segment's id, nodes or points."""
    digest = hashlib.sha256()
    for name in ("segment_id", "node_a", "node_b"):
        digest.update(graph.segments[name].astype("<i8").tobytes())
    digest.update(positions(graph.points).astype("<f8").tobytes())
    return digest.hexdigest()


class Journal:
    """The journal of the result in `folder`. The file comes into being with the first entry."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / REVIEWED / _NAME
        self.graph_sha256: str | None = None
        self.entries: list[Entry] = []
        content = self.path.read_bytes() if self.path.exists() else b""
        self._size = len(content)
        lines = content.split(b"\n")
        self._torn = 0
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    self._take(dict(json.loads(line)))
            except InputError:
                raise
            except (ValueError, TypeError, KeyError) as error:
                if number < len(lines):
                    raise InputError(
                        f"Line {number} of {self.path} is damaged ({error}). Restore the file, or remove that "
                        "line and those after it."
                    ) from None
                self._torn = len(line)  # A crash cut it short, so its edit was never confirmed.
        self._unended = bool(lines[-1]) and not self._torn

    def append(self, entry: Entry, graph_sha256: str) -> None:
        """On the disk when this returns. After an error, the journal is as it was."""
        self.check_unchanged()
        self.path.parent.mkdir(exist_ok=True)
        with locked(self.path.with_name(".journal.lock")):
            self._append(entry, graph_sha256)

    def _append(self, entry: Entry, graph_sha256: str) -> None:
        self.check_unchanged()
        entry = {**entry, "time": datetime.now(UTC).isoformat(timespec="seconds")}
        header = (
            [] if self.graph_sha256 else [{"format_version": FORMAT_VERSION, "graph_sha256": graph_sha256}]
        )
        text = "\n" * self._unended + "".join(json.dumps(line) + "\n" for line in (*header, entry))
        with self.path.open("ab", buffering=0) as file:
            self._size, self._torn = file.truncate(self._size - self._torn), 0
            try:
                if file.write(text.encode()) < len(text):
                    raise OSError(f"The disk of {self.path} is full.")
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._size)
                raise
        self._size, self._unended, self.graph_sha256 = self._size + len(text), False, graph_sha256
        self.entries.append(entry)

    def check_unchanged(self) -> None:
        if (self.path.stat().st_size if self.path.exists() else 0) != self._size:
            raise InputError(
                f"{self.path} has been changed by another review or a new analysis since this review began. "
                "Open the review again."
            )

    def _take(self, line: Entry) -> None:
        if self.graph_sha256:
            self.entries.append(line)
        elif line["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a newer octa_rt. Upgrade octa_rt.")
        else:
            self.graph_sha256 = str(line["graph_sha256"])


def digest(entries: list[Entry]) -> str:
    """What a corrected result records of the entries that it was made from."""
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()


def stamps(folder: Path) -> tuple[object, ...]:
    """Change whenever the review of `folder` does."""
    with suppress(OSError):
        return (folder / REVIEWED / _NAME).stat().st_size, folders.summary_stamp(folder / REVIEWED)
    return ()


def has_edits(folder: Path) -> bool:
    """Whether the result in `folder` has a review with entries, which is of its present graph."""
    journal = Journal(folder)
    try:
        return bool(journal.entries) and journal.graph_sha256 == present_graph(folder)
    except (OSError, ValueError, BadZipFile) as error:
        raise InputError(f"The result in {folder} is damaged or incomplete: {error}") from error


def corrected_summary(folder: Path) -> dict[str, Any] | None:
    """That of the corrected result, if it was made from the present automatic one and from all of the journal."""
    with suppress(InputError):
        automatic, corrected = read_summary(folder), read_summary(folder / REVIEWED)
        has_all = corrected.get("review", {}).get("journal_sha256") == digest(Journal(folder).entries)
        if has_all and stems_from(corrected, automatic):
            return corrected
    return None


def stems_from(summary: Mapping[str, Any], automatic: Mapping[str, Any]) -> bool:
    """Whether `summary` is that of the analysis `automatic`, or of a correction of it, which inherits these entries.

    The timings are as good as a serial number. The order's settings are left out, since an edit can change them.
    """
    entries = ("timings_s", "versions", "models", "input", "spacing_um", "eye")
    settings = (key for key in automatic.get("settings", ()) if not key.startswith("order_"))
    return all(summary.get(key) == automatic.get(key) for key in entries) and all(
        summary["settings"].get(key) == automatic["settings"][key] for key in settings
    )


def set_aside_if_stale(folder: Path) -> None:
    """Rename a review of another graph than `folder`'s, so that it is neither lost nor taken for this one's."""

    def is_stale() -> bool:
        return (reviewed := _reviewed_graph(folder)) is not None and reviewed != present_graph(folder)

    if is_stale():
        with folders.writer_of(folder):
            if is_stale():
                folders.move(folder / REVIEWED, folders.first_free(folder, _EARLIER))


def present_graph(folder: Path) -> str:
    """The fingerprint of the graph that is saved in `folder`."""
    return fingerprint(folders.read_whole(folder, partial(read_graph, folder)))


def _reviewed_graph(folder: Path) -> str | None:
    """The fingerprint of the graph that `folder`'s review is of. A damaged one is refused when it is opened."""
    with suppress(InputError):
        of_journal = Journal(folder).graph_sha256
        return of_journal or read_summary(folder / REVIEWED).get("review", {}).get("automatic_graph_sha256")
    return None


def notice(folder: Path) -> str:
    """What somebody who has just replaced the result in `folder` should know of their changes and reviews."""
    still = f"The corrections in {folder / REVIEWED} still apply, since the graph is the same."
    if (folder / REVIEWED).exists() and not corrected_summary(folder):
        still = (
            f"The tables in {folder / REVIEWED} are out of date. To remake them, run: octa-rt review {folder}"
        )
    of_review = still if _reviewed_graph(folder) else earlier_notice(folder)
    return "\n".join(filter(None, (kept_notice(folder), of_review, kept_notice(folder / REVIEWED))))


def earlier_notice(folder: Path) -> str:
    earlier = ", ".join(sorted(map(str, folder.glob(f"{_EARLIER}*"))))
    return earlier and f"Corrections of an earlier graph do not apply to this one, and are kept in {earlier}."
