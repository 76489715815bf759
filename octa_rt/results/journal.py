"""The file of edits: JSON lines that are only ever appended, and belong to one graph."""

import hashlib
import itertools
import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from octa_rt.core.errors import InputError
from octa_rt.graph.vessel_graph import VesselGraph, positions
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
        entry = {**entry, "time": datetime.now(UTC).isoformat(timespec="seconds")}
        header = (
            [] if self.graph_sha256 else [{"format_version": FORMAT_VERSION, "graph_sha256": graph_sha256}]
        )
        text = "\n" * self._unended + "".join(json.dumps(line) + "\n" for line in (*header, entry))
        self.path.parent.mkdir(exist_ok=True)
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


def set_aside_if_stale(folder: Path, graph: VesselGraph) -> None:
    """Rename a review of another graph than `graph`, so that it is neither lost nor taken for this one's."""
    if _reviewed_graph(folder) not in (None, fingerprint(graph)):
        names = (folder / f"{_EARLIER}{number}" for number in itertools.count(1))
        (folder / REVIEWED).rename(next(name for name in names if not name.exists()))


def _reviewed_graph(folder: Path) -> str | None:
    """The fingerprint of the graph that `folder`'s review is of. A damaged one is refused when it is opened."""
    with suppress(InputError):
        return Journal(folder).graph_sha256 or read_summary(folder / REVIEWED).get("review", {}).get(
            "automatic_graph_sha256"
        )
    return None


def notice(folder: Path) -> str:
    """What somebody who has just replaced the result in `folder` should know of its reviews."""
    if _reviewed_graph(folder):
        return f"The corrections in {folder / REVIEWED} still apply, since the graph is the same."
    return earlier_notice(folder)


def earlier_notice(folder: Path) -> str:
    earlier = ", ".join(sorted(map(str, folder.glob(f"{_EARLIER}*"))))
    return earlier and f"Corrections of an earlier graph do not apply to this one, and are kept in {earlier}."
