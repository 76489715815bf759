"""Writing a result folder whole or not at all, without touching files that are not ours.

The files are written in a hidden work folder beside the target. A new folder then appears in one rename.
A folder that exists stays where it is, with the user's own files, and ours are exchanged by renames:
the summary leaves first and arrives last. An exchange that was interrupted is undone, at once or, after
a kill, by the next save or load.
"""

import hashlib
import json
import os
import platform
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from octa_rt.core.errors import InputError

SUMMARY = "summary.json"
CONTENTS = "contents.json"
"""Lists the files that we wrote. Nothing else is ever replaced or removed."""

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

_WORK_ENDING = ".partial"
_ABANDONED_AFTER_S = 24 * 3600
_PAUSES_S = (0.05, 0.2, 0.5, 1, 2, 4) if sys.platform == "win32" else ()
_exchanging = threading.RLock()


def our_files(folder: Path) -> list[str]:
    """The files of the result in `folder`, as relative paths with forward slashes. Empty if there is none."""
    try:
        names = json.loads((folder / CONTENTS).read_bytes())["octa_rt_files"]
        root = folder.resolve()
        return [
            name
            for name in names
            if (root / name).parent.resolve().is_relative_to(root) and Path(name).name != ".."
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def is_whole(folder: Path) -> bool:
    """Whether `folder` holds a result with all its files."""
    recover(folder)
    names = our_files(folder)
    return bool(names) and all((folder / name).is_file() for name in names)


def check_target(
    folder: str | os.PathLike[str],
    overwrite: bool,
    inputs: Iterable[str | os.PathLike[str]] = (),
    names: Iterable[str] = ALWAYS_WRITTEN,
) -> None:
    """Refuse a folder that files with these `names` cannot be saved in. Worth calling before a long job."""
    folder = Path(folder)
    nearest = next(filter(os.path.lexists, (folder.absolute(), *folder.absolute().parents)), None)
    if nearest is None:
        raise InputError(
            f"The drive or share of {folder} is not there. Connect it, or save the result elsewhere."
        )
    if not nearest.is_dir():
        raise InputError(f"The result cannot be saved in {folder}, since {nearest} is a file. Name a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"The folder {nearest} is not writable. Save the result elsewhere.")
    with _exchanging:
        _check_contents(folder, overwrite, inputs, names)


def _check_contents(
    folder: Path, overwrite: bool, inputs: Iterable[str | os.PathLike[str]], names: Iterable[str]
) -> None:
    recover(folder)
    ours = our_files(folder)
    for path in (Path(path).resolve() for path in inputs):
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
def writing(folder: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """An empty folder to write in. Its files, a summary among them, go to `folder` if the block succeeds."""
    inputs = list(inputs)
    check_target(folder, overwrite, inputs)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    name = f"{_prefix(folder)}{_host()}-{os.getpid()}-{uuid.uuid4().hex[:6]}{_WORK_ENDING}"
    work = folder.parent / name
    # A rename cannot cross into another file system.
    if folder.exists() and (os.path.ismount(folder) or not _make(work)):
        work = folder / name
    new = work / "new"
    try:
        new.mkdir(parents=True)
        yield new
        names = sorted(
            {CONTENTS, *(path.relative_to(new).as_posix() for path in new.rglob("*") if path.is_file())}
        )
        (new / CONTENTS).write_text(json.dumps({"octa_rt_files": names}, indent=2) + "\n", encoding="utf-8")
        for name in names:
            with (new / name).open("r+b") as file:
                os.fsync(file.fileno())
        with _exchanging:
            check_target(folder, overwrite, inputs, names)
            if folder.exists():
                _exchange(folder, work, names)
            else:
                move(new, folder)
    except OSError as error:
        # NumPy reports a full disk as no more than a short write.
        free = f"{shutil.disk_usage(work.parent).free / 2**20:,.0f} MiB of disk space was left"
        message = f"The result could not be saved in {folder}: {error.strerror or error} ({free})."
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from error
    finally:
        _clear(folder, work)


def _make(folder: Path) -> bool:
    """Whether it could be made. On Windows, `os.access` calls every folder writable."""
    with suppress(OSError):
        folder.mkdir()
    return folder.is_dir()


def _exchange(folder: Path, work: Path, names: list[str]) -> None:
    old = sorted(our_files(folder), key=lambda name: name != SUMMARY)
    (work / "plan").write_text(json.dumps(names), encoding="utf-8")
    move(work / "plan", work / "plan.json")
    for name in old:
        if (folder / name).is_file():
            move(folder / name, work / "old" / name)
    for name in sorted(names, key=lambda name: name == SUMMARY):
        move(work / "new" / name, folder / name)


def _clear(folder: Path, work: Path) -> None:
    """Undo an unfinished exchange and remove the work folder. If undoing fails, it stays for another try."""
    plan, new, old = work / "plan.json", work / "new", work / "old"
    if plan.exists() and (new / SUMMARY).exists():
        for name in json.loads(plan.read_bytes()):
            if not (new / name).exists() and (folder / name).exists():
                move(folder / name, new / name)
        for path in sorted(old.rglob("*"), key=lambda path: path.name == SUMMARY):
            if path.is_file():
                move(path, folder / path.relative_to(old))
    plan.unlink(missing_ok=True)
    shutil.rmtree(work, ignore_errors=True)


def move(source: Path, target: Path) -> None:
    """Rename, with patience: Windows refuses while a virus scanner or the indexer looks at a new file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for pause_s in _PAUSES_S:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause_s)
    source.replace(target)


def recover(folder: Path) -> None:
    """Clear up after saves to `folder` whose process has died."""
    folder = folder.resolve()
    pattern = f"{_prefix(folder)}*-*-*{_WORK_ENDING}"
    for work in (*folder.parent.glob(pattern), *folder.glob(pattern)):
        with suppress(OSError, ValueError):  # Read-only, or another process is clearing it too.
            host, pid, _ = work.name.removeprefix(_prefix(folder)).split("-")
            dead = host == _host() and not _is_running(int(pid))
            if dead or time.time() - work.stat().st_mtime > _ABANDONED_AFTER_S:
                _clear(folder, work)


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _prefix(folder: Path) -> str:
    return f".octa_rt-{_digest(folder.name)}-"


def _host() -> str:
    return _digest(platform.node())


def _digest(text: str) -> str:
    """Short, so that long names stay within the limits on paths."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:10]
