"""A scan's files, and source.json, in which a result records the content and options that it was made from."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from octa_rt.io.files import files_of
from octa_rt.results.contents import checksum
from octa_rt.results.folder import read_whole
from octa_rt.version import __version__

SOURCE = "source.json"


def stamp(source: Path) -> list[int]:
    """The size and the time of the last change, or nothing if there is no scan."""
    try:
        stats = [path.stat() for path in files_of(source)]
    except Exception:  # Gone, or a header without its data. The reader says what is wrong.
        return []
    return [sum(stat.st_size for stat in stats), max((stat.st_mtime_ns for stat in stats), default=0)]


def checksum_of(source: Path) -> int | None:
    with suppress(OSError):
        return checksum(files_of(source)) if stamp(source) else None
    return None


def source_writer(source: Path, stamp_read: list[int], choices: object) -> Callable[[Path], None]:
    """`stamp_read` is the scan's stamp from before it was read, so that a change since then always shows."""

    def write(path: Path) -> None:
        crc32 = checksum_of(source)
        record = {
            "name": source.name,
            "stamp": stamp_read,
            "crc32": crc32 if stamp(source) == stamp_read else None,
            "choices": choices,
            "version": __version__,
        }
        path.write_text(json.dumps(record, indent=2) + "\n", "ascii")

    return write


def recorded_source(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_whole(folder, partial(Path.read_bytes, folder / SOURCE))))
    except (OSError, ValueError, TypeError):
        return {}


def is_result_of(folder: Path, source: Path) -> bool:
    """Whether the result in `folder` is of the scan as it is now. A copy of the file is the same scan."""
    before = recorded_source(folder)
    return before.get("stamp") == stamp(source) or (
        before.get("crc32") is not None and before["crc32"] == checksum_of(source)
    )
