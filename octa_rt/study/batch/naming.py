"""A folder for each scan of a study, which stays the same whatever is added, renamed or moved later."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from octa_rt.core.errors import InputError
from octa_rt.io.formats.opening import bare_name
from octa_rt.output.cohort import COHORT
from octa_rt.results import folder as folders
from octa_rt.results.register import Register, RegisteredScan, changing_register, path_from, read_register
from octa_rt.results.summary import read_summary
from octa_rt.study.batch.source import checksum_of, recorded_source, stamp
from octa_rt.study.batch.task import Task

SUPERSEDED = "superseded"
"""Where a result goes when the instrument has written another scan under the same name."""


def check_study(study: Path) -> None:
    folders.check_target(study, overwrite=True, names=())
    if folders.our_files(study):
        raise InputError(f"{study} holds the result of a single scan. Name another folder for several.")


def plan(sources: Iterable[Path], study: Path) -> list[Task]:
    """Each scan's task. The names are entered in the study's register, so that no other process gives them out."""
    check_study(study)
    scans: dict[str, Path] = {}
    for source in (Path(os.path.abspath(source)) for source in sources):  # noqa: PTH100 - a link keeps its name.
        scans.setdefault(os.path.normcase(path_from(study, source)), source)
    checksum = cache(checksum_of)
    _known_names(scans, study, read_register(study), checksum)  # Reads the files while no other has to wait.
    with changing_register(study) as register:
        names = _known_names(scans, study, register, checksum)
        names |= _new_names([source for source in scans.values() if source not in names], study, register)
        paths = {name: path_from(study, source) for source, name in names.items()}
        given = set(paths.values())
        # A path leads to one folder, and the failure of a file that is gone is no longer of interest.
        for name, entry in list(register.scans.items()):
            if name in paths or (study / name).exists():
                continue
            if entry.path in given or not os.path.lexists(os.path.normpath(study.resolve() / entry.path)):
                del register.scans[name]
        for name, path in paths.items():
            register.scans.setdefault(name, RegisteredScan(path)).path = path
    return [Task(source, study.absolute() / names[source]) for source in scans.values()]


def _known_names(
    scans: dict[str, Path], study: Path, register: Register, checksum: Callable[[Path], int | None]
) -> dict[Path, str]:
    """A scan is known by its path or, if it or its result has moved, by its name and content."""
    by_path = {os.path.normcase(entry.path): name for name, entry in register.scans.items()}
    by_path |= {
        os.path.normcase(entry.path): name
        for name, entry in register.scans.items()
        if (study / name).exists()
    }
    promised = {source: by_path[path] for path, source in scans.items() if path in by_path}
    names = {source: name for source, name in promised.items() if (study / name).exists()}
    if len(names) == len(scans) or not study.exists():
        return names
    wanted = {source.name.casefold() for source in scans.values() if source not in names}
    of_others = (
        name for name, entry in register.scans.items() if Path(entry.path).name.casefold() not in wanted
    )
    free = defaultdict(list)
    for name in sorted({path.name for path in folders.entries_of(study)} - {*names.values(), *of_others}):
        if record := _record(study / name, register):
            free[record[0].casefold()].append((name, *record[1:]))
    sizes = {size for candidates in free.values() for _, size, _ in candidates}
    for source in (source for source in scans.values() if source not in names):
        candidates = free[source.name.casefold()]
        if not candidates:
            continue
        size = (stamp(source) or [-1])[0]
        content = size, checksum(source) if size in sizes else -1
        same_content = [each for each in candidates if each[1:] == content]
        same_name = [each for each in candidates if each[1] is None and each[0] == _name(source, 0)]
        if own := same_content or same_name:
            likely = {_name(source, depth) for depth in range(len(source.parts))}
            candidates.remove(best := min(own, key=lambda each: each[0] not in likely))
            names[source] = best[0]
    used = set(names.values())
    return {source: name for source, name in promised.items() if name not in used} | names


def _record(folder: Path, register: Register) -> tuple[str, int | None, int | None] | None:
    """The name, size and checksum of a result's input. Of one that was saved in Python, only the name is known."""
    with suppress(KeyError, IndexError, TypeError):
        source = recorded_source(folder)
        return source["name"], source["stamp"][0], source["crc32"]
    with suppress(InputError, KeyError):
        if folder.name not in register.scans:
            return read_summary(folder)["input"]["name"] or "", None, None
    return None


def _new_names(sources: Sequence[Path], study: Path, register: Register) -> dict[Path, str]:
    """Namesakes get their endings or their parent folders' names. Case does not count, as on Windows and macOS."""
    if not sources:
        return {}
    unlisted = [path for path in folders.entries_of(study) if path.name not in register.scans]
    present = (path.name for path in unlisted if not path.is_dir() or folders.our_files(path))
    taken = {name.casefold() for name in (COHORT, SUPERSEDED, *register.scans, *present)}
    earlier = [Path(os.path.normpath(study.resolve() / entry.path)) for entry in register.scans.values()]
    # Release 0.2.0 kept only the inputs' names.
    earlier += [path / record[0] for path in unlisted if (record := _record(path, register))]
    bare = {path: _name(path, 0).casefold() for path in (*earlier, *sources)}
    homes = {path: path.parent.resolve() for path in sources}
    namesakes = Counter(bare.values())
    siblings = Counter((homes.get(path, path.parent), name) for path, name in bare.items())
    names: dict[Path, str] = {}
    for depth in itertools.count():
        wanted = {}
        for path in (path for path in sources if path not in names):
            alike = siblings[homes[path], bare[path]]
            if depth or namesakes[bare[path]] == alike:
                wanted[path] = _name(path, depth, alike > 1)
        counts = Counter(name.casefold() for name in wanted.values())
        for path, name in wanted.items():
            if name.casefold() not in taken and (counts[name.casefold()] == 1 or depth >= len(path.parts)):
                names[path] = name
                taken.add(name.casefold())
        if len(names) == len(sources):
            break
    return names


def _name(path: Path, depth: int, with_ending: bool = False) -> str:
    """With the names of `depth` parent folders in front, and a number behind once they have run out."""
    own = path.name.replace(".", "_") if with_ending else bare_name(path)
    parents = path.parts[1:-1]
    number = [str(depth - len(parents) + 1)] * (depth > len(parents))
    # Windows drops dots and spaces from the end of a folder's name.
    return "_".join((*parents[max(len(parents) - depth, 0) :], own.rstrip(". ") or "scan", *number))
