"""Analysing scans as an instrument writes them.

The folder is polled, since network shares send no reliable notice of changes. The results are the only
state, so a restart carries on where the last run stopped.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from natsort import natsorted

from octa_rt.core.errors import InputError
from octa_rt.io.files import is_being_written
from octa_rt.io.formats.opening import is_hidden, is_slice, is_zarr, known_ending
from octa_rt.measure.checks import Caveat
from octa_rt.pipelines.base import BasePipeline
from octa_rt.results import folder as folders
from octa_rt.study.batch import task as tasks
from octa_rt.study.batch.naming import SUPERSEDED, plan
from octa_rt.study.batch.recipe import Recipe
from octa_rt.study.batch.resuming import resumed
from octa_rt.study.batch.shapes import Shape, Shapes
from octa_rt.study.batch.source import is_result_of, recorded_source, stamp
from octa_rt.study.batch.task import Outcome, Task
from octa_rt.version import __version__

_LONGEST_PAUSE_S = 3600.0
"""The pause before another try at a failed scan doubles up to this."""


@dataclass
class _Seen:
    stamp: list[int]
    since: float

    due: float
    """When to try it, if it does not change before."""

    pause_s: float = 30.0
    message: str = ""


class Watcher:
    """A scan is read once it has not changed for `settle_s`, or for `patience_s` if it is smaller than it should be."""

    def __init__(
        self,
        pipeline: BasePipeline,
        folder: Path,
        output: Path,
        recipe: Recipe,
        settle_s: float,
        patience_s: float = 600.0,
        expected_shape: Shape | None = None,
    ) -> None:
        self._pipeline, self._recipe = pipeline, recipe
        self._settle_s, self._patience_s = settle_s, patience_s
        self._folder, self._output = folder.resolve(), output.resolve()
        self._recipe = resumed(recipe, self._output, plan(self._scans(), self._output), more_to_come=True)
        self._shapes = Shapes(self._output, recipe, expected_shape)
        self._seen: dict[Path, _Seen] = {}
        self.unsettled = 0
        """How many scans the last look found still being written."""

    def run(
        self, report: Callable[[Outcome], object], idle: Callable[[], object], once: bool = False
    ) -> None:
        """Watch for ever or, with `once`, until the scans that are there have been dealt with."""
        while True:
            start = time.process_time()
            outcomes = 0
            for outcome in self.look(once):
                report(outcome)
                outcomes += 1
            if once and not self.unsettled:
                return
            idle()
            # A folder of many thousand slices is looked at less often.
            time.sleep(0.5 if outcomes else min(0.5 + 20 * (time.process_time() - start), 10))

    def look(self, once: bool = False) -> Iterator[Outcome]:
        """Analyse each scan that has not changed for a while and that no program is writing."""
        self.unsettled = 0
        due = [path for path in self._scans() if self._is_due(path)]
        try:
            planned = plan(due, self._output) if due else []
        except (OSError, InputError):  # The results' share may be away for a while.
            if once:
                raise
            return
        for path in due:
            self._shapes.note(path)
        for task in planned:
            seen = self._seen[task.source]
            # While the others were analysed, the instrument may have gone on.
            if stamp(task.source) != seen.stamp:
                self.unsettled += 1
                continue
            # A single pass has no time to wait, and goes by the file's own clock.
            still_s = time.time() - seen.stamp[1] / 1e9 if once else time.monotonic() - seen.since
            outcome = self._analyse(task, may_grow=still_s < self._patience_s)
            if outcome.status == "waiting":
                seen.due = math.inf if once else seen.since + self._patience_s
            else:
                # A full disk, a lock or a lack of memory may pass, so no failure is final.
                seen.pause_s = min(2 * seen.pause_s, _LONGEST_PAUSE_S) if outcome.message else math.inf
                seen.due = time.monotonic() + self._settle_s + seen.pause_s
            if not outcome.message or outcome.message != seen.message:
                seen.message = outcome.message
                yield outcome

    def _is_due(self, path: Path) -> bool:
        if not (present := stamp(path)):
            return False
        seen, now = self._seen.get(path), time.monotonic()
        if seen is None or seen.stamp != present:
            seen = self._seen[path] = _Seen(present, now, now + self._settle_s)
        if seen.due > now + self._settle_s:
            return False
        is_due = seen.due <= now and not is_being_written(path)
        self.unsettled += not is_due
        return is_due

    def _scans(self) -> list[Path]:
        with suppress(OSError):  # A network share may be away for a while.
            return natsorted((path for path in self._folder.iterdir() if self._is_scan(path)), key=str)
        return []

    def _is_scan(self, path: Path) -> bool:
        if is_hidden(path) or self._output.is_relative_to(path):
            return False
        with suppress(OSError):
            if path.is_dir():
                return is_zarr(path) or (any(map(is_slice, path.iterdir())) and not folders.our_files(path))
            if known := known_ending(path):
                wanted = {
                    "raw binary": "raw_shape" in self._recipe.run,
                    "picture": self._recipe.name != "cortex",
                }
                return wanted.get(known[0], True)
            if not path.suffix.strip(".0123456789") and path.is_file():
                from pydicom.misc import is_dicom

                return is_dicom(path)
        return False

    def _analyse(self, task: Task, may_grow: bool) -> Outcome:
        recipe, folder = self._recipe, task.folder
        try:
            # A restart repeats the command line, so --overwrite must not mean starting from the beginning.
            with suppress(InputError):
                if tasks.is_finished(task, replace(recipe, overwrite=False)) and (
                    not recipe.overwrite or recipe.allow_mixed or tasks.version_of(folder) == __version__
                ):
                    return tasks.skip(task)
            if shortfall := self._shapes.shortfall(task.source):
                if may_grow:
                    until = f"It waits until it grows, or has been unchanged for {self._patience_s:g} s."
                    return Outcome(task, "waiting", f"{shortfall} {until}")
                message = f"{shortfall} Check that the instrument has written all of it."
                task = replace(task, caveats=(Caveat("smaller_than_expected", message),))
            if not recipe.overwrite and recorded_source(folder) and not is_result_of(folder, task.source):
                folders.move(folder, folders.first_free(self._output / SUPERSEDED, f"{folder.name}-"))
        except OSError as error:
            return tasks.failure(task, error)
        return tasks.attempt(task, recipe, partial(tasks.analyse, self._pipeline, task, recipe))
