"""What `analyze`, `retina`, `graph` and `watch` share: one scan goes in DIR, and several beside a cohort.csv."""

import argparse
import glob
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from octa_rt.cli import options
from octa_rt.cli.progress import print_result, print_stand_in, progress_bars
from octa_rt.cli.read_options import inputs_of, read_keywords
from octa_rt.core.errors import InputError

if TYPE_CHECKING:
    from octa_rt.pipelines.base import BasePipeline
    from octa_rt.study.batch.recipe import Recipe


def add_batch_options(parser: argparse.ArgumentParser, metavar: str, what: str) -> None:
    parser.add_argument("inputs", nargs="*", type=Path, metavar=metavar, help=what)
    options.add_output_options(parser)
    options.add_allow_mixed_option(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="spread the scans over this Dask cluster")


def recipe_of(args: argparse.Namespace, pipeline: str, more: Mapping[str, Any]) -> "Recipe":
    """`more` are further keywords of the pipeline's `run`, as far as they are not None."""
    from octa_rt.study.batch.eye_table import EyeTable
    from octa_rt.study.batch.recipe import Recipe

    keywords = read_keywords(args) | options.settings_keywords(args)
    keywords |= {name: value for name, value in more.items() if value is not None}
    exports = tuple(args.exports or ())
    table = EyeTable(args.table) if getattr(args, "table", None) else None
    if table and pipeline != "retina":
        raise InputError("--table describes eyes, so it needs --pipeline retina.")
    if table and table.unused_columns:
        print(f"Not used from {table.path.name}: {', '.join(table.unused_columns)}", file=sys.stderr)
    return Recipe(
        options.pipeline_keywords(args),
        keywords,
        exports,
        args.overwrite,
        pipeline,
        args.allow_mixed,
        table=table,
    )


def open_pipeline(recipe: "Recipe") -> "BasePipeline":
    """Load the networks, and say where they will run."""
    pipeline = recipe.open()
    if pipeline.default_models:
        reason = f" (CUDA does not work: {pipeline.why_not_cuda})" if pipeline.why_not_cuda else ""
        print(f"Device: {pipeline.device}{reason}", file=sys.stderr, flush=True)
    return pipeline


def run_batch(args: argparse.Namespace, recipe: "Recipe") -> int:
    from octa_rt.cli.tally import Tally
    from octa_rt.pipelines.base import COMPANIONS
    from octa_rt.study.batch.naming import plan
    from octa_rt.study.batch.resuming import resumed
    from octa_rt.study.batch.task import Task

    from_table = recipe.table if not (args.inputs or args.after_numbers) else None
    given = from_table.files if from_table else inputs_of(args)
    sources = [source for each in given for source in _matches(each)]
    single = len(given) == 1 and sources == given and not from_table
    if single and not args.scheduler:
        return _run_one(sources[0], args.output, recipe)
    if len(sources) > 1 and (own := [name for name in COMPANIONS if name in recipe.run]):
        raise InputError(
            f"--{own[0].replace('_', '-')} belongs to one scan. Run the command once for each, or leave it out."
        )
    if single:
        tasks = [Task(sources[0].absolute(), args.output.absolute())]
    else:
        tasks = plan(sources, args.output)
        recipe = resumed(recipe, args.output, tasks)
    with Tally(None if single else args.output) as tally:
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
    from octa_rt.output.cohort import renew_cohort_of
    from octa_rt.results.folder import check_target
    from octa_rt.study.batch.task import Task, analyse

    check_target(output, recipe.overwrite, [source, *recipe.of(source).files])
    with open_pipeline(recipe) as pipeline, progress_bars() as progress:
        result = analyse(pipeline, Task(source, output, resume=False), recipe, progress)
    print_result(result.summary, output)
    print_stand_in(renew_cohort_of(output, source))
    return 0
