"""Many scans on a Dask cluster whose workers see the same files as this computer."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from octa_rt.core.errors import InputError
from octa_rt.pipelines.base import BasePipeline, pipeline_class
from octa_rt.study.batch.recipe import Recipe
from octa_rt.study.batch.task import Outcome, Task, analyse, attempt, failure

_loading = threading.Lock()


def run_on_cluster(
    tasks: Sequence[Task], recipe: Recipe, report: Callable[[Outcome], object], address: str
) -> None:
    """Each worker reads and writes for itself. Dask hands the scans of a lost worker to another."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError('--scheduler needs Dask. Install it with: pip install "octa_rt[cluster]"') from None
    # Dask runs a task on each of a worker's threads, and so has shared out the cores already.
    keywords = {**recipe.pipeline, "threads": recipe.pipeline.get("threads") or 1}
    if keywords.get("models") and Path(keywords["models"]).is_dir():
        keywords["models"] = str(Path(keywords["models"]).absolute())
    run = {key: each.absolute() if isinstance(each, Path) else each for key, each in recipe.run.items()}
    recipe = replace(recipe, pipeline=keywords, run=run)
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Check --scheduler.") from error
    with client:
        futures = {client.submit(_run, task, recipe, pure=False): task for task in tasks}
        for future in as_completed(list(futures), loop=client.loop):
            task = futures.pop(future)
            try:
                outcome = future.result()
            except Exception as error:  # Such as a scan that killed every worker it was given to.
                outcome = failure(task, error)
            future.release()
            report(outcome)


def _run(task: Task, recipe: Recipe) -> Outcome:
    def work() -> None:
        with _loading:
            pipeline = _pipeline(recipe.name, **recipe.pipeline)
        analyse(pipeline, task, recipe)

    return attempt(task, recipe, work)


@lru_cache(maxsize=1)
def _pipeline(name: str, **keywords: Any) -> BasePipeline:
    """A worker loads the networks once."""
    return pipeline_class(name)(**keywords)
