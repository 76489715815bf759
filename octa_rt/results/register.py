"""What a study's folder remembers beside its results: where each scan came from, and what of cohort.csv is ours.

Paths may be private, so they are kept here and in cohort.csv, and never in a result, which is passed on more often.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from octa_rt.results import folder as folders

_NAME = ".octa_rt-study.json"


class RegisteredScan(msgspec.Struct, omit_defaults=True):
    path: str
    """The input, as `path_from` gives it."""

    error: str = ""
    """Why the last attempt on it failed."""


class Register(msgspec.Struct):
    scans: dict[str, RegisteredScan] = {}
    """By the name of the result's folder, which is given out before the result is made."""

    columns: list[str] = []
    """Those that we have written to cohort.csv."""

    stand_ins: dict[str, list[int]] = {}
    """The signatures of the tables that were written while cohort.csv was open in another program."""


def read_register(study: Path) -> Register:
    """A register that is lost is rebuilt from the results and the next run's inputs."""
    with suppress(FileNotFoundError, ValueError, msgspec.ValidationError):
        return msgspec.convert(json.loads((study / _NAME).read_bytes()), Register)
    return Register()


@contextmanager
def changing_register(study: Path) -> Iterator[Register]:
    """The register, for one process at a time. It is saved if the block succeeds."""
    study.mkdir(parents=True, exist_ok=True)
    with folders.writer_of(study):
        register = read_register(study)
        yield register
        with draft_of(study / _NAME, json.dumps(msgspec.to_builtins(register)).encode()) as draft:
            folders.move(draft, study / _NAME)


@contextmanager
def draft_of(path: Path, content: bytes) -> Iterator[Path]:
    """A hidden file with `content`, to be renamed to `path`."""
    draft = path.with_name(".octa_rt.draft")
    try:
        draft.write_bytes(content)
        folders.flush(draft)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def path_from(study: Path, source: Path) -> str:
    """Relative where both lie in one tree, so that it holds when they are moved together."""
    study, source = study.resolve(), source.absolute().parent.resolve() / source.name
    with suppress(ValueError):  # They are on two drives.
        if Path(os.path.commonpath([study, source])).name:
            return Path(os.path.relpath(source, study)).as_posix()
    return source.as_posix()
