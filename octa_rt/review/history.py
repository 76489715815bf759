"""The edits that are in force and those that were undone, and what follows from them beside the graph."""

from dataclasses import replace

from octa_rt.core.errors import InputError
from octa_rt.core.settings import Settings
from octa_rt.measure.tissue import Tissue
from octa_rt.results.journal import Entry
from octa_rt.review.network import Change, Segment
from octa_rt.review.outlines import trimmed
from octa_rt.review.volumes import Volumes


class History:
    def __init__(self, volumes: Volumes) -> None:
        self.done: list[tuple[Entry, Change]] = []
        self.undone: list[tuple[Entry, Change]] = []
        self.last: tuple[Entry, Change] = {}, Change({}, {})
        """The edit that was last made, undone or redone, and what that did to the graph."""

        self._volumes = volumes
        self._tissue: Tissue | None = None

    def change_of(self, step: str) -> Change:
        """What "undo" or "redo" would do."""
        if not (stack := self.done if step == "undo" else self.undone):
            raise InputError(f"There is nothing to {step}.")
        return stack[-1][1].undone() if step == "undo" else stack[-1][1]

    def record(self, entry: Entry, change: Change) -> None:
        if entry["edit"] == "undo":
            self.undone.append(self.done.pop())
        elif entry["edit"] == "redo":
            self.done.append(self.undone.pop())
        else:
            self.done.append((entry, change))
            self.undone.clear()
        self.last = (self.undone if entry["edit"] == "undo" else self.done)[-1][0], change
        if self.last[0]["edit"] == "trim":
            self._tissue = None

    def entries(self, kind: str | None = None) -> list[Entry]:
        """Those in force, or those of one `kind`."""
        return [entry for entry, _ in self.done if kind in (None, entry["edit"])]

    @property
    def settings(self) -> Settings:
        chosen, settings = self.entries("order_from"), self._volumes.settings
        return replace(settings, order_from=chosen[-1]["value"], order_points_um=None) if chosen else settings

    @property
    def deleted(self) -> list[Segment]:
        deletions = ((entry, change) for entry, change in self.done if entry["edit"] == "delete")
        return [change.removed[key] for entry, change in deletions for key in entry["segments"]]

    @property
    def tissue(self) -> Tissue:
        """Without what was trimmed."""
        self._tissue = self._tissue or trimmed(self._volumes.tissue, self.entries("trim"))
        return self._tissue
