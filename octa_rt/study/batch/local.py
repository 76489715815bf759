"""Many scans on this computer. While one is computed, the next is read and the last is written."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import structs

from octa_rt.core.arrays import Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job, Progress
from octa_rt.core.memory import has_room_to_read_ahead
from octa_rt.core.settings import Settings
from octa_rt.io.options import split_keywords
from octa_rt.io.scan import load_scan
from octa_rt.io.volume import Volume
from octa_rt.pipelines.base import BasePipeline
from octa_rt.study.batch.recipe import Recipe
from octa_rt.study.batch.source import stamp
from octa_rt.study.batch.task import Outcome, Task, analyse, attempt, failure, is_finished, save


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
            outcome = attempt(task, recipe, partial(analyse, pipeline, task, recipe, progress))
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
