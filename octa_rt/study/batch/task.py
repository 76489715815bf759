"""One scan of many: whether its result is there already, making it, and how that ended."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Progress
from octa_rt.core.words import times
from octa_rt.measure.checks import Caveat
from octa_rt.pipelines.base import BasePipeline
from octa_rt.results import folder as folders
from octa_rt.results.journal import REVIEWED
from octa_rt.results.result import Result
from octa_rt.results.summary import read_summary
from octa_rt.study.batch.recipe import Recipe, split_choices
from octa_rt.study.batch.source import SOURCE, is_result_of, recorded_source, source_writer, stamp
from octa_rt.study.mixing import scanner_voxel_um, voxels_agree
from octa_rt.version import __version__


@dataclass(frozen=True)
class Task:
    source: Path
    folder: Path

    resume: bool = True
    """A result of this scan that is there counts, and only the files that it has lost are made again."""

    caveats: tuple[Caveat, ...] = ()
    """Warnings to add to the result."""


@dataclass(frozen=True)
class Outcome:
    task: Task
    status: Literal["done", "skipped", "waiting", "failed"]
    message: str = ""
    bad_input: bool = False


def failure(task: Task, error: BaseException) -> Outcome:
    bad_input = isinstance(error, InputError)
    return Outcome(task, "failed", str(error) if bad_input else f"{type(error).__name__}: {error}", bad_input)


def summary_in(folder: Path) -> dict[str, Any]:
    """Empty if there is no summary of a scan."""
    with suppress(InputError):
        summary = read_summary(folder)
        return summary if "input" in summary else {}
    return {}


def version_of(folder: Path) -> str | None:
    """Of octa_rt, when it made the result."""
    version: str | None = summary_in(folder).get("versions", {}).get("octa_rt")
    return version or recorded_source(folder).get("version")


def is_finished(task: Task, recipe: Recipe) -> bool:
    """Whether the scan can be skipped. Raises if its folder holds something that must not be replaced."""
    folder, recipe = task.folder, recipe.of(task.source)
    folders.check_target(folder, overwrite=True, inputs=[task.source, *recipe.files])
    if recipe.overwrite or not folders.our_files(folder):
        return False
    made, way_out = recorded_source(folder).get("choices"), "Name another folder, or give --overwrite."
    if made is None:
        raise InputError(f"{folder} holds a result with no record of its scan's content. {way_out}")
    if task.source.exists() and not is_result_of(folder, task.source):
        raise InputError(
            f"{folder} holds a result of another scan, or of {task.source.name} before it changed. {way_out}"
        )
    (method, rest), (wanted_method, wanted_rest) = split_choices(made), split_choices(recipe.choices)
    is_current = version_of(folder) == __version__
    same_set = recipe.models and summary_in(folder).get("models", {}).get("name") == recipe.models.name
    if same_set and not is_current:  # The models changed with the version, not by the user's choice.
        method["the models"] = wanted_method["the models"]
    if rest != wanted_rest or (method != wanted_method and not recipe.allow_mixed):
        keep = " To keep it as it is, give --allow-mixed." * (rest == wanted_rest)
        raise InputError(f"{folder} holds a result made with other options or models. {way_out}{keep}")
    if folders.is_whole(folder) or (method == wanted_method and is_current):
        return folders.is_whole(folder)
    if recipe.allow_mixed and summary_in(folder):
        return True
    raise InputError(f"{folder} has lost files, and was made in a way that cannot be repeated now. {way_out}")


def save(result: Result, task: Task, recipe: Recipe, stamp_read: list[int]) -> None:
    """`stamp_read` is the scan's stamp from before it was read."""
    from octa_rt.output.saving import save_result

    mend = task.resume and not recipe.overwrite and bool(folders.our_files(task.folder))
    if mend:
        if is_finished(task, recipe):  # Another process was quicker.
            return
        before = summary_in(task.folder)
        counts = {key: result.measures[key] for key in ("n_segments", "n_nodes") if key in result.measures}
        if any(before.get(key, count) != count for key, count in counts.items()):
            raise InputError(
                f"{task.folder} has lost files, but the scan now gives another graph, as another device can. "
                "Give --overwrite."
            )
    else:
        check_voxel(scanner_voxel_um(result.summary), recipe)
    more_files = {**result.more_files, SOURCE: source_writer(task.source, stamp_read, recipe.choices)}
    result = replace(result, more_files=more_files, caveats=(*result.caveats, *task.caveats))
    # Not `result.save`, which would renew cohort.csv for every scan.
    save_result(result, task.folder, recipe.overwrite, recipe.exports, only_missing=mend)
    _renew_review(task.folder)


def check_voxel(voxel_um: tuple[float, ...], recipe: Recipe) -> None:
    if (earlier := recipe.earlier_voxels_um) and not any(voxels_agree(voxel_um, each) for each in earlier):
        raise InputError(
            f"The voxel size is {times(voxel_um)} µm, but the results that the folder holds have "
            f"{times(earlier[0])} µm, which changes diameters and densities. Name another folder, or give "
            "--allow-mixed."
        )


def analyse(
    pipeline: BasePipeline,
    task: Task,
    recipe: Recipe,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Result:
    """Read, compute and write, one after the other."""
    stamp_read, recipe = stamp(task.source), recipe.of(task.source)
    result = pipeline.run(task.source, progress=progress, cancel=cancel, **recipe.run)
    save(result, task, recipe, stamp_read)
    return result


def attempt(task: Task, recipe: Recipe, work: Callable[[], object]) -> Outcome:
    """Do `work` unless the task is finished. No scan's fault stops the others."""
    try:
        if is_finished(task, recipe):
            return skip(task)
        work()
    except Exception as error:
        with suppress(Exception):  # Another process may have saved this scan's result meanwhile.
            if is_finished(task, recipe):
                return skip(task)
        return failure(task, error)
    return Outcome(task, "done")


def skip(task: Task) -> Outcome:
    """A review that was ended before its tables were remade gets them now."""
    _renew_review(task.folder)
    return Outcome(task, "skipped")


def _renew_review(folder: Path) -> None:
    if (folder / REVIEWED).exists():
        from octa_rt.review.editor import renew_review

        renew_review(folder)
