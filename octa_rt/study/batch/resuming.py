"""Carrying on in a folder that holds results, without mixing in others that were made differently."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from octa_rt.core.errors import InputError
from octa_rt.results import folder as folders
from octa_rt.study.batch.recipe import Recipe, split_choices
from octa_rt.study.batch.source import recorded_source
from octa_rt.study.batch.task import Task, check_voxel, summary_in
from octa_rt.study.mixing import differences, scanner_voxel_um
from octa_rt.version import __version__

_VERSION = "the version of octa_rt"


def resumed(recipe: Recipe, study: Path, tasks: Sequence[Task], more_to_come: bool = False) -> Recipe:
    """`recipe`, held to the voxel sizes in `study`. Raises if `tasks` would leave results of two methods there."""
    if recipe.allow_mixed:
        return recipe
    replaced = {task.folder.name for task in tasks if recipe.overwrite}
    methods, voxels = [], []
    for folder in folders.entries_of(study):
        if folder.name in replaced:
            continue
        if summary := summary_in(folder):
            choices = recorded_source(folder).get("choices")
            method = split_choices(choices)[0] if choices else {}
            methods.append((folder.name, {_VERSION: summary["versions"]["octa_rt"], **method}))
            voxels.append(scanner_voxel_um(summary))
    recipe = replace(recipe, earlier_voxels_um=list(dict.fromkeys(voxels)))
    makes_new = more_to_come or recipe.overwrite or not all(folders.is_whole(task.folder) for task in tasks)
    if makes_new:
        methods.append(("this run", {_VERSION: __version__, **split_choices(recipe.choices)[0]}))
    if mixed := differences(methods):
        raise InputError(
            f"{study} would hold results that were not made alike. {' '.join(mixed)} Analyse them all again with "
            "--overwrite, name another folder, or give --allow-mixed."
        )
    if makes_new and len(spacing := recipe.run.get("spacing_um", ())) > 1 and not recipe.table:
        depth = [step / (recipe.run.get("refractive_index") or 1) for step in spacing[:-2]]
        check_voxel((*depth, *spacing[-2:]), recipe)
    return recipe
