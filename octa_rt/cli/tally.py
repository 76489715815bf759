"""Telling of each scan of many as it ends, and keeping cohort.csv up to date."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from octa_rt.cli.progress import print_result, print_stand_in
from octa_rt.core.errors import InputError
from octa_rt.output.cohort import COHORT, write_cohort
from octa_rt.output.overview_file import overview_in
from octa_rt.study.batch.task import Outcome, summary_in

# Renewing the table costs more with every row. Beyond a first second, it gets a twentieth of the time.
_UNNOTICED_S, _WAIT_FACTOR = 1.0, 20
_RETRY_S = 10.0


class Tally:
    """`study` is the folder of cohort.csv, or None for a single scan."""

    def __init__(self, study: Path | None) -> None:
        self._study = study
        self._last: dict[Path, Outcome] = {}
        self._news: dict[str, str] = {}
        self._table: Path | None = None
        self._due, self._problem = 0.0, ""
        self._paid_until = time.monotonic() - _WAIT_FACTOR * _UNNOTICED_S
        self._write()  # A table that cannot be merged is refused before any scan is analysed.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._news:
            with suppress(OSError, InputError):
                self._write()

    def report(self, outcome: Outcome) -> None:
        task, name = outcome.task, outcome.task.source.name
        self._last[task.source] = outcome
        if outcome.status == "failed":
            print(f"octa-rt: error: {name}: {outcome.message}", file=sys.stderr, flush=True)
        elif outcome.status == "waiting":
            print(f"{name}: {outcome.message}", flush=True)
        elif outcome.status == "skipped":
            print(f"{name}: skipped, finished before: {task.folder}", flush=True)
        elif summary := summary_in(task.folder):
            print_result(summary, task.folder, f"{name}: ")
        self._news[task.folder.name] = outcome.message if outcome.status == "failed" else ""
        if outcome.status != "skipped":
            self.renew()

    def renew(self) -> None:
        """Write the table if it is behind and its turn has come."""
        is_behind = self._news or (self._table and self._table.name != COHORT)
        if is_behind and time.monotonic() >= self._due:
            try:
                self._write()
            except (OSError, InputError) as error:
                self._due = time.monotonic() + _RETRY_S
                if self._problem != (problem := str(error)):
                    self._problem = problem
                    print(f"octa-rt: {COHORT} is not up to date yet: {problem}", file=sys.stderr)

    def finish(self) -> int:
        """The exit status."""
        outcomes = self._last.values()
        failed = [outcome for outcome in outcomes if outcome.status == "failed"]
        if self._study:
            self._write()
            finished = sum(outcome.status in ("done", "skipped") for outcome in outcomes)
            print(f"{finished} of {len(outcomes)} scans finished: {self._table}")
            if overview := overview_in(self._study):
                print(f"Check them in {overview}")
        return 0 if not failed else 2 if all(outcome.bad_input for outcome in failed) else 1

    def _write(self) -> None:
        if self._study:
            start = time.monotonic()
            table = write_cohort(self._study, self._news)
            self._paid_until += _WAIT_FACTOR * (time.monotonic() - start)
            due = max(self._paid_until, start + _RETRY_S * (table.name != COHORT))
            if table != self._table:
                print_stand_in(table)
            self._table, self._due, self._news = table, due, {}
