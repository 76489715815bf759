"""Turn cortical angiograms into measured vessel graphs.

With one input the results go in DIR. With several they go in DIR/<name>/, beside a cohort.csv.
"""

import argparse
import glob
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from octa_rt.cli import options
from octa_rt.cli.graph_options import add_graph_options
from octa_rt.cli.progress import describe, progress_bars
from octa_rt.cli.read_options import add_read_options, read_keywords
from octa_rt.core.errors import InputError

if TYPE_CHECKING:
    from octa_rt.pipelines.base import BasePipeline
    from octa_rt.pipelines.cortex import Pipeline
    from octa_rt.study.batch.task import Outcome, Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a file, or a folder of slices")
    add_recipe_options(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="spread the scans over this Dask cluster")


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    options.add_output_options(parser)
    add_read_options(parser)
    options.add_scan_options(parser)
    options.add_pipeline_options(parser)
    add_graph_options(parser)


def recipe_of(args: argparse.Namespace) -> "Recipe":
    from octa_rt.study.batch.task import Recipe

    keywords = read_keywords(args) | options.settings_keywords(args)
    return Recipe(options.pipeline_keywords(args), keywords, tuple(args.exports or ()), args.overwrite)


def open_pipeline(recipe: "Recipe") -> "Pipeline":
    """Load the networks, and say where they will run."""
    from octa_rt.pipelines.cortex import Pipeline

    pipeline = Pipeline(**recipe.pipeline)
    print_device(pipeline)
    return pipeline


def print_device(pipeline: "BasePipeline") -> None:
    reason = f" (CUDA does not work: {pipeline.why_not_cuda})" if pipeline.why_not_cuda else ""
    print(f"Device: {pipeline.device}{reason}", file=sys.stderr, flush=True)


def run(args: argparse.Namespace) -> int:
    from octa_rt.study.batch.task import Task, plan

    recipe = recipe_of(args)
    sources = [source for given in args.inputs for source in _matches(given)]
    single = len(args.inputs) == 1 and sources == args.inputs
    if single and not args.scheduler:
        return _run_one(sources[0], args.output, recipe)
    tasks = [Task(sources[0].absolute(), args.output.absolute())] if single else plan(sources, args.output)
    tally = Tally(None if single else args.output)
    if args.scheduler:
        from octa_rt.study.batch.cluster import run_on_cluster

        run_on_cluster(tasks, recipe, tally.report, args.scheduler)
    else:
        from octa_rt.study.batch.local import run_locally

        with open_pipeline(recipe) as pipeline, progress_bars() as progress:
            run_locally(pipeline, tasks, recipe, tally.report, progress)
    return tally.finish()


def _matches(given: Path) -> list[Path]:
    """Windows shells leave wildcards to the program."""
    if given.exists() or not {"*", "?"} & set(str(given)):
        return [given]
    if found := sorted(glob.glob(str(given).replace("[", "[[]"))):  # noqa: PTH207
        return [Path(name) for name in found]
    raise InputError(f"No file matches {given}.")


def _run_one(source: Path, output: Path, recipe: "Recipe") -> int:
    from octa_rt.results.folder import check_target
    from octa_rt.study.batch.task import Task, analyse

    check_target(output, recipe.overwrite, [source])
    with open_pipeline(recipe) as pipeline, progress_bars() as progress:
        result = analyse(pipeline, Task(source, output), recipe, progress)
    print(describe(result.summary, output))
    return 0


class Tally:
    """Tells of each scan of many as it ends, and keeps cohort.csv in `folder` up to date."""

    def __init__(self, folder: Path | None) -> None:
        from octa_rt.study.batch.cohort import Cohort

        self._cohort = Cohort(folder) if folder else None
        self._last: dict[Path, Outcome] = {}

    def report(self, outcome: "Outcome") -> None:
        from octa_rt.results.summary import read_summary

        task = outcome.task
        self._last[task.source] = outcome
        if outcome.status == "failed":
            print(f"octa-rt: error: {task.source.name}: {outcome.error}", file=sys.stderr, flush=True)
        elif outcome.status == "skipped":
            print(f"{task.source.name}: skipped, finished before: {task.folder}", flush=True)
        else:
            print(f"{task.source.name}: {describe(read_summary(task.folder), task.folder)}", flush=True)
        if self._cohort:
            self._cohort.add(outcome)
            try:
                self._cohort.write()
            except (OSError, InputError) as error:  # Windows locks a file while a spreadsheet shows it.
                print(f"octa-rt: {self._cohort.path} is not up to date yet: {error}", file=sys.stderr)

    def finish(self) -> int:
        """The exit status."""
        failed = [outcome for outcome in self._last.values() if outcome.status == "failed"]
        if self._cohort:
            self._cohort.write()
            print(f"{len(self._last) - len(failed)} of {len(self._last)} scans finished: {self._cohort.path}")
        return 0 if not failed else 2 if all(outcome.bad_input for outcome in failed) else 1
