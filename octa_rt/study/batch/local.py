"""Many scans on this computer: small ones side by side, and large ones in turn on all cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from msgspec import structs

from octa_rt.core.arrays import Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.free_memory import available_bytes
from octa_rt.core.job import Job, Progress
from octa_rt.core.memory import GIB, MIB, has_room_to_read_ahead
from octa_rt.core.settings import Settings
from octa_rt.io.options import split_keywords
from octa_rt.io.scan import load_scan
from octa_rt.io.volume import Volume
from octa_rt.pipelines.base import BasePipeline
from octa_rt.study.batch.processes import run_side_by_side
from octa_rt.study.batch.recipe import Recipe
from octa_rt.study.batch.source import stamp
from octa_rt.study.batch.task import Outcome, Task, analyse, attempt, failure, is_finished, save

_SMALL_BYTES = 16 * MIB
"""A scan in a larger file keeps several cores busy by itself."""
_SCANS_PER_PROCESS = 6
"""Fewer would not make up for the seconds in which it starts."""
_PROCESS_BYTES, _LIBRARY_BYTES = GIB, 200 * MIB
"""The least memory for a process, and how much of that it needs before it has a scan."""
_MOST_ON_A_CPU, _MOST_ON_A_GPU = 61, 4
"""Windows can wait for no more processes, and each takes about half a GiB of a card's memory."""


@dataclass(frozen=True)
class _Loaded:
    volume: Volume
    stamp: list[int]
    seconds: float


def run_locally(
    pipeline: BasePipeline,
    tasks: Sequence[Task],
    recipe: Recipe,
    report: Callable[[Outcome], object],
    progress: Progress | None = None,
) -> None:
    """Analyse each task that is not finished, and `report` how it ended: in order, one at a time."""

    def run_here(task: Task) -> Outcome:
        return attempt(task, recipe, partial(analyse, pipeline, task, recipe, progress))

    in_turn: list[Task] = []
    for is_small, group in groupby(tasks, lambda task: sum(stamp(task.source)[:1]) <= _SMALL_BYTES):
        alike = list(group)
        if is_small and (shared := _shared_out(pipeline, alike, recipe)):
            _run_in_turn(pipeline, in_turn, recipe, run_here, report, progress)
            run_side_by_side(alike, *shared, run_here, report)
            in_turn = []
        else:
            in_turn += alike
    _run_in_turn(pipeline, in_turn, recipe, run_here, report, progress)


def _shared_out(pipeline: BasePipeline, tasks: Sequence[Task], recipe: Recipe) -> tuple[Recipe, int] | None:
    """The recipe for one process with its share of the memory, and how many to start. None if under two would pay."""
    if pipeline.memory_gib is not None or pipeline.threads == 1:
        return None
    left = sum(recipe.overwrite or not task.folder.exists() for task in tasks)
    free = available_bytes() - _PROCESS_BYTES
    count = min(pipeline.threads, left // _SCANS_PER_PROCESS, free // _PROCESS_BYTES)
    count = min(count, _MOST_ON_A_CPU if pipeline.device == "cpu" else _MOST_ON_A_GPU)
    if count < 2:
        return None
    own = {"device": pipeline.device, "threads": 1, "memory_gib": (free / count - _LIBRARY_BYTES) / GIB}
    return replace(recipe, pipeline={**recipe.pipeline, **own}), count


def _run_in_turn(
    pipeline: BasePipeline,
    tasks: Sequence[Task],
    recipe: Recipe,
    run_here: Callable[[Task], Outcome],
    report: Callable[[Outcome], object],
    progress: Progress | None,
) -> None:
    """While one scan is computed, the next is read and the last is written."""
    _, settings = split_keywords(recipe.run)
    settings = {key: value for key, value in settings.items() if key not in ("spacing_um", "axes")}
    reading = {key: value for key, value in recipe.run.items() if key not in settings}
    # The other pipelines read in their own ways: an image or a volume, and with companions.
    may_overlap = pipeline.name == "cortex" and pipeline.memory_gib is None and pipeline.threads > 1
    stop = threading.Event()

    def read_ahead(task: Task) -> _Loaded | None:
        """None leaves the scan to `attempt`, which skips it, says what is wrong, or reads it in its turn."""
        try:
            if not may_overlap or is_finished(task, recipe):
                return None
            before, job = stamp(task.source), Job(threads=1, cancel=stop)
            # Default settings, since the pipeline applies the refractive index.
            volume = load_scan(
                task.source, settings=Settings(), job=job, check_memory=_check_memory, **reading
            )
        except Exception:
            return None
        return _Loaded(volume, before, job.timings_s["read"])

    def compute(task: Task, loaded: _Loaded | None, written: Future[Any]) -> Callable[[], Outcome]:
        """Returns what is left for the writing thread."""
        if loaded is None:
            written.result()
            outcome = run_here(task)
            return lambda: outcome
        try:
            result = pipeline.run(loaded.volume, progress=progress, **settings)
        except Exception as error:
            outcome = failure(task, error)
            return lambda: outcome
        timings = {**result.provenance.timings_s, "read": loaded.seconds}
        result = replace(result, provenance=structs.replace(result.provenance, timings_s=timings))
        return partial(attempt, task, recipe, partial(save, result, task, recipe, loaded.stamp))

    # Leaving the block waits for the writer, so Ctrl-C loses no result that has been computed.
    with ThreadPoolExecutor(1, "octa_rt-read") as reader, ThreadPoolExecutor(1, "octa_rt-write") as writer:
        try:
            scans = [reader.submit(read_ahead, task) for task in tasks[:1]]
            written = writer.submit(object)
            for number, task in enumerate(tasks):
                scans += [
                    reader.submit(read_ahead, following) for following in tasks[number + 1 : number + 2]
                ]
                finish = compute(task, scans.pop(0).result(), written)
                previous, written = written, writer.submit(lambda finish: report(finish()), finish)
                del finish
                previous.result()
            written.result()
        finally:
            stop.set()


def _check_memory(shape: tuple[int, ...], spacing_um: Spacing) -> None:
    if not has_room_to_read_ahead(shape):
        raise InputError("The scan must wait for its turn.")
