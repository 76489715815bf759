"""Writing and reading a result folder whole or not at all, without losing a file that the user changed or added.

The files are written in a hidden work folder, under a lock. For a new folder that lies beside it, and the folder
appears in one rename. A folder that exists stays where it is and holds the work folder itself, so that the two are
moved, copied and deleted together. Our files in it are exchanged by renames: the summary leaves first and arrives
last. An exchange that was interrupted is undone, at once or, after a kill, by the next save or load.
"""

import hashlib
import itertools
import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.results.contents import CONTENTS, Contents, is_inside, read_contents, signature
from octa_rt.results.lock import locked

SUMMARY = "summary.json"

ALWAYS_WRITTEN = (
    SUMMARY,
    CONTENTS,
    "nodes.csv",
    "segments.csv",
    "graph.graphml",
    "graph.npz",
    "mask.tif",
    "skeleton.tif",
    "report.html",
)

_WORK = ".octa_rt.partial"
_NEW, _OLD, _PLAN = (f"{_WORK}/{name}" for name in ("new", "old", "plan.json"))
_SET_ASIDE = "earlier-files-"
_PAUSES_S = (0.05, 0.2, 0.5, 1, 2, 4) if sys.platform == "win32" else ()
_MOST_PATH = 259 if sys.platform == "win32" else sys.maxsize
"""Characters, unless long paths have been turned on."""
_FORBIDDEN = '<>:"|?*' if sys.platform == "win32" else ""
"""In a name. A quote is what a command line makes of a quoted path that ends in a backslash."""
_PATH_ROOM = 70
"""Characters for the longest name in a result, within its work folder."""

T = TypeVar("T")
_Files = Mapping[str, Callable[[Path], object]]


def our_files(folder: Path) -> list[str]:
    """The files of the result in `folder`, as relative paths with forward slashes. Empty if there is none."""
    return read_whole(folder, lambda: read_contents(folder).octa_rt_files)


def entries_of(folder: Path) -> list[Path]:
    """What `folder` holds, without our locks, drafts and work folders, which can look like finished results."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".octa_rt"))


def is_whole(folder: Path) -> bool:
    """Whether `folder` holds a result with all its files."""

    def has_all() -> bool:
        names = read_contents(folder).octa_rt_files
        return bool(names) and all((folder / name).is_file() for name in names)

    return read_whole(folder, has_all)


def read_whole(folder: Path, read: Callable[[], T]) -> T:
    """What `read` makes of one result's files. It is called again if a save exchanged them meanwhile.

    This takes no lock and writes nothing, except to clear up after a killed save where it can.
    """

    def was_exchanged() -> bool:
        if before is None and (folder / _PLAN).exists():
            with suppress(OSError), writer_of(folder):  # Waits for the writer, or clears up after it.
                return True
        return summary_stamp(folder) != before

    if (folder / _WORK).exists():
        with suppress(OSError), writer_of(folder, wait=False):
            pass
    while True:
        before = summary_stamp(folder)
        try:
            found = read()
            if not was_exchanged():
                return found
        except Exception:
            if not was_exchanged():
                raise


def summary_stamp(folder: Path) -> tuple[int, ...] | None:
    """Changes whenever the result does. None if there is no summary."""
    with suppress(OSError):
        stat = (folder / SUMMARY).stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return None


@contextmanager
def writer_of(folder: Path, wait: bool = True) -> Iterator[None]:
    """Be the only one to write in `folder`, which exists. Whatever a killed writer left there is cleared first."""
    with locked((folder / _WORK).with_suffix(".lock"), wait):
        _undo(folder)
        yield


def check_target(
    folder: str | os.PathLike[str],
    overwrite: bool,
    inputs: Iterable[str | os.PathLike[str]] = (),
    names: Iterable[str] = ALWAYS_WRITTEN,
) -> None:
    """Refuse a folder that files with these `names` cannot be saved in. Worth calling before a long job."""
    target = Path(folder)
    if signs := [sign for sign in _FORBIDDEN if sign in str(target).removeprefix(target.drive)]:
        raise InputError(
            f"Windows allows no {signs[0]} in a name, so the result cannot be saved in {target}. Name another "
            "folder, and end no quoted path with a backslash."
        )
    nearest = next(filter(os.path.lexists, (target.absolute(), *target.absolute().parents)), None)
    if nearest is None:
        raise InputError(
            f"The drive or share of {target} is not there. Connect it, or save the result elsewhere."
        )
    if not nearest.is_dir():
        raise InputError(f"The result cannot be saved in {target}, since {nearest} is a file. Name a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"The folder {nearest} is not writable. Save the result elsewhere.")
    _check_length(target.absolute(), nearest)
    sources, names = [Path(path).resolve() for path in inputs], list(names)
    read_whole(target, lambda: _check_contents(target, overwrite, sources, names))


def _check_length(target: Path, nearest: Path) -> None:
    """Windows reports a path that is too long as one that does not exist. Only a try shows whether it has the limit."""
    if len(str(target)) + _PATH_ROOM <= _MOST_PATH:
        return
    probe = nearest / f".octa_rt-{uuid.uuid4().hex[:8]}".ljust(min(_MOST_PATH - len(str(nearest)), 255), "-")
    try:
        probe.touch()
    except OSError:
        raise InputError(
            f"The path {target} is too long for Windows to hold a result's files. Keep it within "
            f"{_MOST_PATH - _PATH_ROOM} characters, or have an administrator turn on LongPathsEnabled."
        ) from None
    with suppress(OSError):  # A virus scanner may hold it.
        probe.unlink()


def _check_contents(folder: Path, overwrite: bool, inputs: list[Path], names: list[str]) -> None:
    contents = read_contents(folder)
    ours = [*contents.octa_rt_files, *contents.left]
    for path in inputs:
        if folder.resolve() == path or any(_same_file(path, folder / name) for name in ours):
            raise InputError(f"Saving in {folder} would change the input {path.name}. Name another folder.")
    if ours and not overwrite:
        raise InputError(
            f"{folder} holds a result already. Name another folder, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )
    for name in names:
        path = folder / name
        if path.is_dir() or (name not in ours and os.path.lexists(path)):
            raise InputError(
                f"{path} exists and is not part of an octa_rt result, so not even --overwrite replaces it. "
                "Move it, or name another folder."
            )


def _same_file(a: Path, b: Path) -> bool:
    return a.exists() and b.exists() and a.samefile(b)


@contextmanager
def writing(
    folder: Path,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    only_missing: bool = False,
    files: _Files | None = None,
    job: Job | None = None,
) -> Iterator[Path]:
    """A new folder to write in. Its files, a summary among them, go to `folder` if the block succeeds.

    It starts with `files`, which are written side by side on the threads of `job`, and must then stay as they are.
    With `only_missing`, a result that is there keeps all its files, and gets back those that it has lost.
    """
    inputs, overwrite = list(inputs), overwrite or only_missing
    check_target(folder, overwrite, inputs)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _work_folder(folder) as new:
            with _sealed(new, files or {}, job or Job(threads=1)):
                yield new
            contents = read_contents(new)
            if not folder.exists():
                move(new, folder)
                return
            with ExitStack() as stack:
                if new != folder / _NEW:  # Somebody has made the folder meanwhile.
                    stack.enter_context(writer_of(folder))
                    stack.callback(_undo, folder)
                    move(new, folder / _NEW)
                check_target(folder, overwrite, inputs, contents.octa_rt_files)
                (_fill_in if only_missing and our_files(folder) else _exchange)(folder, contents)
    except OSError as error:
        # NumPy reports a full disk as no more than a short write.
        free = f"{shutil.disk_usage(folder.parent).free / 2**20:,.0f} MiB of disk space was left"
        cause = f"{error.strerror or error} ({free})"
        if isinstance(error, PermissionError) and error.filename:
            cause = (
                f"{Path(error.filename).name} is open in another program, or protected ({error.strerror}). "
                "Close it and try again"
            )
        message = f"The result could not be saved in {folder}: {cause}."
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from error


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    # A digest, so that long names stay within the limits on paths.
    digest = hashlib.sha256(os.fsencode(folder.name.casefold())).hexdigest()[:10]
    beside = folder.parent / f".octa_rt-{digest}.partial"
    with ExitStack() as stack:
        if not folder.exists() or beside.exists():
            stack.enter_context(locked(beside.with_suffix(".lock")))
            shutil.rmtree(beside, ignore_errors=True)
            stack.callback(shutil.rmtree, beside, ignore_errors=True)
        if exists := folder.exists():
            stack.enter_context(writer_of(folder))
            stack.callback(_undo, folder)
        (new := folder / _NEW if exists else beside).mkdir(parents=True)
        yield new


@contextmanager
def _sealed(new: Path, files: _Files, job: Job) -> Iterator[None]:
    """Write `files`, and after the block list all that `new` holds. The disk takes each while the next is made."""
    flushes: list[Future[None]] = []
    written: dict[str, list[int]] = {}
    with ThreadPoolExecutor(1, "octa_rt-flush") as flusher:

        def seal(name: str) -> None:
            flushes.append(flusher.submit(flush, new / name))
            written[name] = signature(new / name)

        def write(name: str) -> None:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            files[name](new / name)
            if (new / name).is_file():  # An export may be a folder.
                seal(name)

        job.map(write, files)
        yield
        names = {path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file()} - {CONTENTS}
        job.map(seal, names - written.keys())
        for each in flushes:
            each.result()
    Contents(sorted({CONTENTS, *names}), dict(sorted(written.items()))).write(new)
    flush(new / CONTENTS)


def _fill_in(folder: Path, new: Contents) -> None:
    old = read_contents(folder)
    lost = [name for name in old.octa_rt_files if not os.path.lexists(folder / name)]
    found = {name: new.written[name] for name in lost if name in new.written}
    names = [name for name in old.octa_rt_files if name in found or name not in lost]
    replace(old, octa_rt_files=names, written=old.written | found, set_aside=[]).write(folder / _NEW)
    for name in (CONTENTS, *found):
        move(folder / _NEW / name, folder / name)


def _exchange(folder: Path, new: Contents) -> None:
    old = read_contents(folder)
    aside = first_free(folder, _SET_ASIDE).name
    leaving, left = {}, []
    for name in sorted({*old.octa_rt_files, *old.left}, key=lambda name: (name != SUMMARY, name)):
        path, replaced = folder / name, name in new.octa_rt_files
        if not path.is_file():
            continue
        # Of a file by release 0.2.0 we know only that it is no loss if the new one is the same.
        if name == CONTENTS or (old if name in old.written else new).is_intact(folder, name):
            leaving[name] = f"{_OLD}/{name}"
        elif replaced or (name not in old.written and name not in old.left and not _is_newer(path, folder)):
            leaving[name] = f"{aside}/{name}"
        else:
            left.append(name)
    written = {name: old.written[name] for name in left if name in old.written} | new.written
    set_aside = [place for place in leaving.values() if place.startswith(aside)]
    if left or set_aside:
        replace(new, written=written, left=left, set_aside=set_aside).write(folder / _NEW)
    arriving = sorted(new.octa_rt_files, key=lambda name: name == SUMMARY)
    moves = [*leaving.items(), *((f"{_NEW}/{name}", name) for name in arriving)]
    draft = (folder / _PLAN).with_suffix("")
    draft.write_text(json.dumps({"moves": moves, "written": new.written}), encoding="ascii")
    flush(draft)
    move(draft, folder / _PLAN)
    for source, target in moves:
        move(folder / source, folder / target)
    for parent in sorted({parent for name in leaving for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # Only a folder that is empty goes.
            (folder / parent).rmdir()


def _is_newer(path: Path, folder: Path) -> bool:
    """Than the list of contents, which is written last."""
    return path.stat().st_mtime_ns > (folder / CONTENTS).stat().st_mtime_ns


def _undo(folder: Path) -> None:
    """Undo an unfinished exchange and remove the work folder. If undoing fails, it stays for another try."""
    if (folder / _PLAN).exists() and not (folder / SUMMARY).exists():
        plan = json.loads((folder / _PLAN).read_bytes())
        new = Contents(written=plan["written"])
        for source, target in reversed(plan["moves"]):
            if not (is_inside(folder, source) and is_inside(folder, target)):
                continue
            done = (folder / target).is_file() and not os.path.lexists(folder / source)
            # A new file may have been changed since the kill, and then it is the user's.
            if done and (target not in new.written or new.is_intact(folder, target)):
                move(folder / target, folder / source)
                for parent in Path(target).parents[:-1]:
                    with suppress(OSError):
                        (folder / parent).rmdir()
    (folder / _PLAN).unlink(missing_ok=True)
    shutil.rmtree(folder / _WORK, ignore_errors=True)


def first_free(folder: Path, prefix: str, ending: str = "") -> Path:
    """The first of prefix1, prefix2, ... that `folder` lacks."""
    paths = (folder / f"{prefix}{number}{ending}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def move(source: Path, target: Path, tries: int | None = None) -> None:
    """Rename, with patience: Windows refuses while a virus scanner or the indexer looks at a new file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for pause_s in _PAUSES_S[:tries]:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause_s)
    source.replace(target)
