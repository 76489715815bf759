"""Corrections to a saved result, for Python and for the review page alike."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.core.words import listed
from octa_rt.output.cohort import renew_cohort_of
from octa_rt.output.exports import EXPORTS, write_exports
from octa_rt.output.saving import page_files, save_result
from octa_rt.results import folder as folders
from octa_rt.results import journal
from octa_rt.results.journal import REVIEWED, Entry, Journal
from octa_rt.results.loading import load_result
from octa_rt.results.result import Result, Writer
from octa_rt.results.summary import read_summary
from octa_rt.review import edits, outlines
from octa_rt.review.history import History
from octa_rt.review.marks import with_trunks
from octa_rt.review.network import MARKS, Change
from octa_rt.review.queue import Doubt, doubts
from octa_rt.review.remake import Corrections, remake
from octa_rt.review.routes import Route, drawn_route, join_route
from octa_rt.review.volumes import Volumes, check_correctable
from octa_rt.version import __version__

_LEAST_IN_REGION = 0.8
"""The share of a new centreline that must be measured. The rest allows for one that grazes the region's edge."""

Places = Sequence[Sequence[float]] | Array


class Review:
    """Opens the result in `directory`, with the edits made so far. Several threads may use it at once.

    Each edit is in the journal when its method returns. `save`, or the end of a `with` block, writes the corrected
    result to `directory`/reviewed. The automatic result is never changed.

    Segments are named by their `segment_id`, and places are (z, y, x) in µm as in nodes.csv. A segment that an edit
    cuts or merges is replaced by new ones, whose ids the edit returns.
    """

    def __init__(self, directory: str | os.PathLike[str], *, threads: int | None = None) -> None:
        self.folder = automatic_folder(Path(directory))
        self.automatic = load_result(self.folder)
        check_correctable(self.automatic, self.folder)
        self.volumes = Volumes(self.automatic, Job(threads))
        self.network = edits.open_network(self.volumes)
        self.lock = threading.RLock()
        self.cohort: Path | None = None
        """Where the last save renewed the table of the study that the result is part of."""

        self._saving = threading.RLock()
        self.history = History(self.volumes)
        self._fingerprint = journal.fingerprint(self.automatic.graph)
        journal.set_aside_if_stale(self.folder)
        self.journal = Journal(self.folder)
        self._replay()
        self._saved = len(self.journal.entries) if _is_remade(self.folder) else -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.save_if_behind()

    def delete(self, *segment_ids: int) -> list[int]:
        """Remove segments. Two others that are left alone at a node become one."""
        with self.lock:
            return self._edit({"edit": "delete", "segments": self._known(segment_ids), "keeps_marks": True})

    def join(self, a: int, b: int, *, on: str | None = None) -> list[int]:
        """Connect two segments across the gap between them. `on` is as for `draw`."""
        with self.lock:
            return self._add("join", self.joining_route(a, b, on=on))

    def draw(self, points_um: Places, *, snap: bool = True, on: str | None = None) -> list[int]:
        """Add a vessel through two or more places. An end that lies on a segment is connected to it.

        With `snap` it follows the brightest path in `on`: "enhanced", "scan" or "mask". The default is the mean of
        the first two, as far as the result has them.
        """
        with self.lock:
            return self._add("draw", self.route(points_um, snap=snap, on=on))

    def mark(self, name: str, *segment_ids: int, value: bool = True, trunk: bool = True) -> list[int]:
        """Set or clear the column "arteriole", "venule" or "penetrating", and return the segments that this reached.

        With `trunk`, the mark runs on through junctions for as long as the vessel keeps its course and its width.
        """
        if name not in MARKS:
            raise InputError(f"The marks are {listed(MARKS)}. There is no {name!r}.")
        with self.lock:
            chosen = self._known(segment_ids)
            return self._mark(with_trunks(self.network, chosen, name) if trunk else chosen, name, value)

    def mark_penetrating(self, *segment_ids: int, value: bool = True) -> None:
        """Set or clear the column `penetrating` of just these segments."""
        self._mark(segment_ids, "penetrating", value)

    def accept(self, *segment_ids: int, value: bool = True) -> None:
        """Take segments off the queue as right."""
        self._mark(segment_ids, "accepted", value)

    def trim_region(self, outline_um: Places, *, keep: str = "outside", axis: int = 0) -> list[int]:
        """Leave a part of the scan out of every measure, and `keep` only what is "outside" or "inside" an outline.

        The outline is seen along `axis`, and cuts through the whole scan. Its corners are (y, x) for axis 0, (z, x)
        for 1 and (z, y) for 2, in µm. A vessel that crosses it ends there, as at a face of the scan.
        """
        entry = {"edit": "trim", "axis": axis, "outline_um": outlines.corners(outline_um), "keep": keep}
        with self.lock:
            before = self.history.tissue
            left = np.count_nonzero(outlines.trimmed(before, [entry]).region)
            if not 0 < left < np.count_nonzero(before.region):
                effect = "take nothing from" if left else "leave nothing of"
                raise InputError(f"That outline would {effect} the measured region.")
            return self._edit(entry | {"keeps_marks": True})

    def correct_faz(self, outline_um: Places, *, mode: str = "replace") -> None:
        """Let an outline of (y, x) corners in µm "replace" an eye's FAZ, "add" to it, or "remove" a part of it.

        The FAZ stays one piece: of several, the largest is kept.
        """
        if not (eye := self.automatic.eye):
            raise InputError("Only a retina has a FAZ.")
        entry = {"edit": "faz", "outline_um": outlines.corners(outline_um), "mode": mode}
        with self.lock:
            outlines.check_faz(eye, self.history.entries("faz"), entry)
            self._edit(entry)

    def count_order_from(self, vessels: str) -> None:
        """Let the "surface" or the "penetrating" vessels have branching order 1."""
        self._edit({"edit": "order_from", "value": vessels})

    def undo(self) -> None:
        """Take back the last edit."""
        self._edit({"edit": "undo"})

    def redo(self) -> None:
        """Make the edit again that was last taken back."""
        self._edit({"edit": "redo"})

    def queue(self) -> list[Doubt]:
        """The doubtful places that are left, worst first."""
        with self.lock:
            return doubts(self.network, self.volumes.origin, None)[0]

    def result(self) -> Result:
        """The corrected result, measured anew."""
        with self.lock:
            corrections = self.corrections()
            record = {
                "edits": Counter(entry.get("as", entry["edit"]) for entry in self.history.entries()),
                "journal_entries": len(self.journal.entries),
                "journal_sha256": journal.digest(self.journal.entries),
                "automatic_graph_sha256": self._fingerprint,
                "version": __version__,
            }
        return remake(corrections, record)

    def save(self) -> Result:
        """Write the corrected result, with its report and the exports that the automatic one has, and return it.

        If the result is part of a study, its row in cohort.csv gets the corrected numbers.
        """
        with self._saving:
            result = self._write()
            self.cohort = renew_cohort_of(self.folder)
            self._saved = result.summary["review"]["journal_entries"]
        return result

    def save_if_behind(self) -> None:
        """Wait for a save that is under way, and save again unless `is_saved`."""
        with self._saving:
            if not self.is_saved:
                self.save()

    def _write(self) -> Result:
        result = self.result()
        # The grey volumes are large, and the same as one folder up.
        slim = replace(result, enhanced=None, preview=None, more_files=self._writers(result))
        with folders.writer_of(self.folder):
            self.check_current()
            save_result(slim, self.folder / REVIEWED, overwrite=True)
        return result

    def corrections(self) -> Corrections:
        """The edits as they now stand, which later ones do not change."""
        with self.lock:
            history, segments = self.history, dict(self.network.segments)
            drawn = history.entries("trim"), history.entries("faz")
            return Corrections(
                self.volumes, segments, history.deleted, history.settings, history.tissue, *drawn
            )

    @property
    def n_edits(self) -> int:
        """How many edits are in force, and so can be undone."""
        return len(self.history.done)

    @property
    def n_undone(self) -> int:
        return len(self.history.undone)

    @property
    def is_saved(self) -> bool:
        """Whether the corrected result on disk has all the edits."""
        return len(self.journal.entries) in (0, self._saved)

    def route(self, points_um: Places, *, snap: bool = True, on: str | None = None) -> Route:
        """What `draw` would add."""
        lumen, origin = self.volumes.lumen, self.volumes.origin
        try:
            places = np.array([(z, y, x) for z, y, x in points_um], float).reshape(-1, 3) - origin
        except (TypeError, ValueError):
            places = np.empty((0, 3))
        if len(places) < 2:
            raise InputError("A vessel needs two or more points, each (z, y, x) in µm.")
        if not (np.abs(places - lumen.corner / 2) <= lumen.corner / 2 + lumen.spacing).all():
            extent = ", ".join(
                f"{low:g} to {high:g}" for low, high in zip(origin, origin + lumen.corner, strict=True)
            )
            raise InputError(f"A point is outside the volume, whose z, y and x run {extent} µm.")
        image = self.volumes.layer(on) if snap else None
        with self.lock:
            return drawn_route(self.network, self.volumes, places.clip(0, lumen.corner), image)

    def joining_route(self, a: int, b: int, *, on: str | None = None) -> Route:
        """What `join` would add."""
        with self.lock:
            a, b = (self._known([key])[0] for key in (a, b))
            return join_route(self.network, self.volumes, a, b, self.volumes.layer(on))

    def check_current(self) -> None:
        """Refuse to go on if another review or a new analysis has changed the folder."""
        with self.lock:
            self._check_result_unchanged()
            self.journal.check_unchanged()

    def _known(self, segment_ids: Sequence[int]) -> list[int]:
        if not segment_ids:
            raise InputError("Name at least one segment.")
        return sorted({int(key) for key in segment_ids if self.network[key]})

    def _mark(self, segment_ids: Sequence[int], flag: str, value: bool) -> list[int]:
        with self.lock:
            return self._edit(
                {"edit": "mark", "segments": self._known(segment_ids), "as": flag, "value": bool(value)}
            )

    def _add(self, kind: str, route: Route) -> list[int]:
        has_region = self.automatic.provenance.region or self.history.entries("trim")
        if has_region and self.history.tissue.contains(route.points).mean() < _LEAST_IN_REGION:
            raise InputError(
                "That vessel runs outside the measured region, where no length is counted. Draw only its part inside, "
                "or analyse the scan again with a wider --region."
            )
        points = (route.points + self.volumes.origin).round(4).tolist()
        return self._edit(
            {"edit": kind, "attached": list(route.attached), "points_um": points, "keeps_marks": True}
        )

    def _edit(self, entry: Entry) -> list[int]:
        """The journal comes first, so that the graph never shows an edit that a crash would lose."""
        with self.lock:
            change = self._change(entry)
            self._check_orders_remain(entry, change)
            if not self.journal.entries:
                self._check_result_unchanged()
            self.journal.append({**entry, "added": list(change.added)}, self._fingerprint)
            self._apply(entry, change)
            return list(change.added)

    def _check_orders_remain(self, entry: Entry, change: Change) -> None:
        """Refuse to count the order from the penetrating vessels without any, or to take the last of them away."""
        settings = self.history.settings
        if entry["edit"] == "order_from":
            is_at_stake = entry["value"] == "penetrating"
        else:
            is_in_use = settings.order_from == "penetrating" and not settings.order_points_um
            is_new = entry["edit"] not in ("undo", "redo")
            is_at_stake = (
                is_in_use and is_new and any(old.facts["penetrating"] for old in change.removed.values())
            )
        kept = (segment for key, segment in self.network.segments.items() if key not in change.removed)
        if is_at_stake and not any(each.facts["penetrating"] for each in (*kept, *change.added.values())):
            raise InputError(
                "No segment is marked as penetrating after that, so none would have an order. Mark one first, or count "
                "the order from the surface."
            )

    def _replay(self) -> None:
        for number, entry in enumerate(self.journal.entries, 1):
            try:
                change = self._change(entry)
                if list(change.added) != entry["added"]:
                    raise InputError(
                        f"It made the segments {entry['added']}, but now makes {list(change.added)}."
                    )
            except (KeyError, TypeError, ValueError, IndexError) as error:
                raise InputError(
                    f"Edit {number} in {self.journal.path} cannot be repeated: {error} "
                    "Restore the file, or remove that line and those after it."
                ) from error
            self._apply(entry, change)

    def _change(self, entry: Entry) -> Change:
        if entry["edit"] in ("undo", "redo"):
            return self.history.change_of(entry["edit"])
        change = edits.change_of(entry, self.network, self.volumes)
        edits.note_facts(list(change.added.values()), self.volumes)
        return change

    def _apply(self, entry: Entry, change: Change) -> None:
        self.network.apply(change)
        self.history.record(entry, change)

    def _writers(self, result: Result) -> dict[str, Writer]:
        def export(kind: str, path: Path) -> None:
            write_exports(result, [kind], path.parent)

        present = {name.partition("/")[0] for name in folders.our_files(self.folder)}
        names = {entry.file_name or kind: kind for kind, entry in EXPORTS.items()}
        exports = {name: partial(export, kind) for name, kind in names.items() if name in present}
        return {**page_files(result), **exports}

    def _check_result_unchanged(self) -> None:
        same_run = journal.stems_from(self.automatic.summary, read_summary(self.folder))
        if not same_run or journal.present_graph(self.folder) != self._fingerprint:
            raise InputError(f"{self.folder} has been analysed again since this review began. Open it again.")


def automatic_folder(folder: Path) -> Path:
    """`folder` itself, or the result whose review it holds."""
    folder = folder.resolve()
    return folder.parent if folder.name == REVIEWED and (folder.parent / folders.SUMMARY).exists() else folder


def renew_review(folder: Path) -> None:
    """Remake the corrected result if it is behind its journal, or was made from an earlier analysis of this graph."""
    with suppress(InputError):  # It stays marked as out of date, and opening the review says what is wrong.
        if journal.has_edits(folder) and not journal.corrected_summary(folder):
            Review(folder)._write()


def _is_remade(folder: Path) -> bool:
    return folders.is_whole(folder / REVIEWED) and journal.corrected_summary(folder) is not None
