"""Analysing scans as an instrument writes them.

The folder is polled, since network shares send no reliable notice of changes. The results are the only
state, so a restart carries on where the last run stopped.
"""

import ctypes
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil
from natsort import natsorted

from octa_rt.core.errors import InputError
from octa_rt.io.files import files_of
from octa_rt.io.formats.opening import is_hidden, is_slice, known_ending
from octa_rt.pipelines.cortex import Pipeline
from octa_rt.results import folder as folders
from octa_rt.study.batch import task as tasks
from octa_rt.study.batch.task import Outcome, Recipe, Task

SUPERSEDED = "superseded"
"""Where a result goes when the instrument has written another scan under the same name."""

_LONGEST_PAUSE_S = 3600.0


@dataclass
class _Seen:
    stamp: list[int]
    due: float
    """When to try it, if it does not change before."""

    pause_s: float = 30.0
    error: str = ""


class Watcher:
    def __init__(
        self, pipeline: Pipeline, folder: Path, output: Path, recipe: Recipe, settle_s: float
    ) -> None:
        self._pipeline, self._recipe, self._settle_s = pipeline, recipe, settle_s
        self._folder, self._output = folder.resolve(), output.resolve()
        self._seen: dict[Path, _Seen] = {}
        self.unsettled = 0
        """How many scans the last look found still being written."""

    def run(self, report: Callable[[Outcome], object], once: bool = False) -> None:
        """Watch for ever or, with `once`, until the scans that are there have been dealt with."""
        while True:
            start = time.process_time()
            outcomes = 0
            for outcome in self.look():
                report(outcome)
                outcomes += 1
            if once and not self.unsettled:
                return
            # A folder of many thousand slices is looked at less often.
            time.sleep(0.5 if outcomes else min(0.5 + 20 * (time.process_time() - start), 10))

    def look(self) -> Iterator[Outcome]:
        """Analyse each scan that has not changed for a while and that no program is writing."""
        self.unsettled = 0
        for path in self._scans():
            if not (stamp := tasks.stamp(path)):
                continue
            seen, now = self._seen.get(path), time.monotonic()
            if seen is None or seen.stamp != stamp:
                seen = self._seen[path] = _Seen(stamp, now + self._settle_s)
            if seen.due > now + self._settle_s:
                continue
            if seen.due > now or _is_being_written(path):
                self.unsettled += 1
                continue
            outcome = self._analyse(path)
            # A full disk, a lock or a lack of memory may pass, so no failure is final.
            seen.pause_s = min(2 * seen.pause_s, _LONGEST_PAUSE_S) if outcome.error else math.inf
            seen.due = time.monotonic() + self._settle_s + seen.pause_s
            if not outcome.error or outcome.error != seen.error:
                seen.error = outcome.error
                yield outcome

    def _scans(self) -> list[Path]:
        with suppress(OSError):  # A network share may be away for a while.
            return natsorted((path for path in self._folder.iterdir() if self._is_scan(path)), key=str)
        return []

    def _is_scan(self, path: Path) -> bool:
        if is_hidden(path) or self._output.is_relative_to(path):
            return False
        with suppress(OSError):
            if path.is_dir():
                return any(map(is_slice, path.iterdir())) and not folders.our_files(path)
            if known := known_ending(path):
                return "raw_shape" in self._recipe.run if known[0] == "raw binary" else known[0] != "picture"
            if not path.suffix.strip(".0123456789") and path.is_file():
                from pydicom.misc import is_dicom

                return is_dicom(path)
        return False

    def _analyse(self, path: Path) -> Outcome:
        task = Task(path, self._output / tasks.bare_name(path))
        owner = tasks.recorded_source(task.folder).get("name", path.name)
        if owner != path.name or task.folder.name == SUPERSEDED:
            task = Task(path, self._output / f"{tasks.full_name(path)}{'_' * (not path.suffix)}")
        recipe = self._recipe
        try:
            # A restart repeats the command line, so --overwrite must not mean starting from the beginning.
            with suppress(InputError):
                if tasks.is_finished(task, replace(recipe, overwrite=False)):
                    return Outcome(task, "skipped")
            if not recipe.overwrite and tasks.recorded_source(task.folder) and not tasks.is_same_scan(task):
                self._set_aside(task.folder)
        except OSError as error:
            return tasks.failure(task, error)
        return tasks.attempt(task, recipe, partial(tasks.analyse, self._pipeline, task, recipe))

    def _set_aside(self, result: Path) -> None:
        places = (self._output / SUPERSEDED / f"{result.name}-{number}" for number in itertools.count(1))
        folders.move(result, next(place for place in places if not place.exists()))


def _is_being_written(source: Path) -> bool:
    """Whether a program on this computer has the scan open for writing, as far as the system tells."""
    if sys.platform == "win32":
        # Opening for reading, while sharing only reading, fails if the file is open for writing.
        reading, share_reading, existing, sharing_violation = 0x80000000, 1, 3, 32
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateFileW.restype = ctypes.c_ssize_t
        with suppress(OSError):
            for path in files_of(source):
                handle = kernel.CreateFileW(
                    str(path), ctypes.c_uint32(reading), share_reading, None, existing, 0, None
                )
                if handle == -1:
                    return ctypes.get_last_error() == sharing_violation
                kernel.CloseHandle(ctypes.c_ssize_t(handle))
        return False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                if getattr(file, "mode", "r") != "r" and source in (Path(file.path), Path(file.path).parent):
                    return True
    return False
