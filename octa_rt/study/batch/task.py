"""One scan of many: where its result goes, whether that is there already, and how it ended."""

import hashlib
import json
import os
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from octa_rt.core.errors import InputError
from octa_rt.core.job import Progress
from octa_rt.inference.model_set import MANIFEST, load_model_set
from octa_rt.io.files import files_of
from octa_rt.io.formats.opening import known_ending
from octa_rt.results import folder as folders
from octa_rt.results.result import Result
from octa_rt.results.summary import plain

if TYPE_CHECKING:
    from octa_rt.pipelines.cortex import Pipeline

SOURCE = "source.json"
"""In a result folder: which file and options it was made from, so that a rerun can tell it is finished."""


@dataclass(frozen=True)
class Recipe:
    """What is done to every scan."""

    pipeline: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `Pipeline`."""

    run: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `Pipeline.run`."""

    exports: Sequence[str] = ()
    overwrite: bool = False

    def choices(self) -> Any:
        """Those that change what the folder holds."""
        manifest = load_model_set(self.pipeline.get("models") or "bundled").folder / MANIFEST
        networks = {
            "manifest_sha256": hashlib.sha256(manifest.read_bytes()).hexdigest(),
            "precision": self.pipeline.get("precision", "exact"),
        }
        return plain({**networks, **self.run, "exports": sorted(self.exports)})


@dataclass(frozen=True)
class Task:
    source: Path
    folder: Path


@dataclass(frozen=True)
class Outcome:
    task: Task
    status: Literal["done", "skipped", "failed"]
    error: str = ""
    bad_input: bool = False


def failure(task: Task, error: BaseException) -> Outcome:
    bad_input = isinstance(error, InputError)
    return Outcome(task, "failed", str(error) if bad_input else f"{type(error).__name__}: {error}", bad_input)


def bare_name(path: Path) -> str:
    """A scan's name without its ending, which may be double, as in "scan.nii.gz"."""
    known = None if path.is_dir() else known_ending(path)
    # Windows drops dots and spaces from the end of a folder's name.
    return (path.name[: -len(known[1])] if known else path.name).rstrip(". ") or "scan"


def full_name(path: Path) -> str:
    return path.name.replace(".", "_")


def plan(sources: Sequence[Path], output: Path) -> list[Task]:
    """A folder for each scan, by its name. Namesakes get their parent folders' names, or their endings."""
    paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in sources))  # noqa: PTH100
    names = {path: bare_name(path) for path in paths}
    for depth in range(max(len(path.parts) for path in paths) + 1):
        # Compared without case, as Windows and macOS do.
        counts = Counter(name.casefold() for name in (*names.values(), "cohort.csv"))
        namesakes = [path for path in paths if counts[names[path].casefold()] > 1]
        if not namesakes:
            return [Task(path, output.absolute() / name) for path, name in names.items()]
        siblings = Counter((path.parent, bare_name(path).casefold()) for path in namesakes)
        for path in namesakes:
            own = (
                full_name(path) if siblings[path.parent, bare_name(path).casefold()] > 1 else bare_name(path)
            )
            names[path] = "_".join((*path.parts[1:-1][::-1][:depth][::-1], own))
    raise InputError(f"The results of {' and '.join(map(str, namesakes))} would share a folder. Rename one.")


def stamp(source: Path) -> list[int]:
    """The size and the time of the last change, or nothing if there is no scan."""
    try:
        stats = [path.stat() for path in files_of(source)]
    except Exception:  # Gone, or a header without its data. The reader says what is wrong.
        return []
    return [sum(stat.st_size for stat in stats), max((stat.st_mtime_ns for stat in stats), default=0)]


def _checksum(source: Path) -> int:
    checksum = 0
    for path in files_of(source):
        with path.open("rb") as file:
            while block := file.read(2**20):
                checksum = zlib.crc32(block, checksum)
    return checksum


def recorded_source(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / SOURCE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def is_same_scan(task: Task) -> bool:
    """Whether the result in the task's folder is of its scan. A copy of the file is the same scan."""
    before = recorded_source(task.folder)
    return before.get("stamp") == stamp(task.source) or before.get("crc32") == _checksum(task.source)


def is_finished(task: Task, recipe: Recipe) -> bool:
    """Whether the scan can be skipped. Raises if its folder holds something that must not be replaced."""
    folders.check_target(task.folder, overwrite=True, inputs=[task.source])
    if recipe.overwrite or not folders.our_files(task.folder):
        return False
    if recorded_source(task.folder).get("choices") != recipe.choices():
        other = "made with other options or models"
    elif task.source.exists() and not is_same_scan(task):
        other = f"of another scan, or of {task.source.name} before it changed"
    else:
        return folders.is_whole(task.folder)
    raise InputError(f"{task.folder} holds a result {other}. Name another folder, or give --overwrite.")


def save(result: Result, task: Task, recipe: Recipe, stamp_read: list[int]) -> None:
    """`stamp_read` is the scan's stamp from before it was read, so that a change since then always shows."""

    def write_source(path: Path) -> None:
        checksum = None
        with suppress(OSError):
            if stamp(task.source) == stamp_read:
                checksum = _checksum(task.source)
        source = {
            "name": task.source.name,
            "stamp": stamp_read,
            "crc32": checksum,
            "choices": recipe.choices(),
        }
        path.write_text(json.dumps(source, indent=2) + "\n", "ascii")

    overwrite = recipe.overwrite or not folders.is_whole(task.folder)
    result = replace(result, more_files={**result.more_files, SOURCE: write_source})
    result.save(task.folder, overwrite, exports=recipe.exports)


def analyse(pipeline: "Pipeline", task: Task, recipe: Recipe, progress: Progress | None = None) -> Result:
    """Read, compute and write, one after the other."""
    stamp_read = stamp(task.source)
    result = pipeline.run(task.source, progress=progress, **recipe.run)
    save(result, task, recipe, stamp_read)
    return result


def attempt(task: Task, recipe: Recipe, work: Callable[[], object]) -> Outcome:
    """Do `work` unless the task is finished. No scan's fault stops the others."""
    try:
        if is_finished(task, recipe):
            return Outcome(task, "skipped")
        work()
    except Exception as error:
        return failure(task, error)
    return Outcome(task, "done")
