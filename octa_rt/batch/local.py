"""Many scans on this computer. While one is computed, the next is read and the last is written."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from octa_rt.batch.task import (
    Outcome,
    Recipe,
    Task,
    analyse,
    attempt,
    describe_source,
    failure,
    is_finished,
    save,
)
from octa_rt.cortex import Pipeline
from octa_rt.io.options import split_keywords
from octa_rt.io.scan import load_scan
from octa_rt.io.volume import Volume
from octa_rt.job import Job, Progress, thread_count
from octa_rt.settings import Settings


@dataclass(frozen=True)
class _Loaded:
    volume: Volume
    source: Mapping[str, Any]
    seconds: float


def run_locally(
    tasks: Sequence[Task],
    recipe: Recipe,
    report: Callable[[Outcome], object],
    progress: Progress | None = None,
) -> None:
    """Analyse each task that is not finished, and `report` how it ended: in order, one at a time."""
    with Pipeline(**recipe.pipeline) as pipeline:
        # Overlapping takes further threads, and the memory of a second scan and a second result.
        if recipe.pipeline.get("memory_gib") is None and thread_count(recipe.pipeline.get("threads")) > 1:
            _overlap(pipeline, tasks, recipe, report, progress)
        else:
            for task in tasks:
                report(attempt(task, recipe, partial(analyse, pipeline, task, recipe, progress)))


def _overlap(
    pipeline: Pipeline,
    tasks: Sequence[Task],
    recipe: Recipe,
    report: Callable[[Outcome], object],
    progress: Progress | None,
) -> None:
    reading, settings = split_keywords(recipe.run)
    reading_keywords: dict[str, Any] = {key: settings.pop(key, None) for key in ("spacing_um", "axes")}
    stop = threading.Event()

    def read(task: Task) -> _Loaded | None:
        if is_finished(task, recipe):
            return None
        source, job = describe_source(task, recipe), Job(threads=1, cancel=stop)
        # Default settings, since the pipeline applies the refractive index.
        volume = load_scan(task.source, settings=Settings(), job=job, **reading_keywords, **reading)
        return _Loaded(volume, source, job.timings_s["read"])

    def compute(task: Task, scan: Future[_Loaded | None]) -> Callable[[], Outcome]:
        """Returns what is left for the writing thread."""
        try:
            if (loaded := scan.result()) is None:
                return partial(Outcome, task, "skipped")
            result = pipeline.run(loaded.volume, progress=progress, **settings)
        except Exception as error:
            outcome = failure(task, error)
            return lambda: outcome
        timings = {**result.summary["timings_s"], "read": loaded.seconds}
        result = replace(result, summary={**result.summary, "timings_s": timings})
        return partial(attempt, task, recipe, partial(save, result, task, recipe, loaded.source))

    # Leaving the block waits for the writer, so Ctrl-C loses no result that has been computed.
    with ThreadPoolExecutor(1, "octa_rt-read") as reader, ThreadPoolExecutor(1, "octa_rt-write") as writer:
        try:
            scans = [reader.submit(read, task) for task in tasks[:1]]
            written = writer.submit(lambda: object())
            for number, task in enumerate(tasks):
                scans += [reader.submit(read, following) for following in tasks[number + 1 : number + 2]]
                finish = compute(task, scans.pop(0))
                written.result()
                written = writer.submit(lambda finish: report(finish()), finish)
                del finish
            written.result()
        finally:
            stop.set()
