"""Where a study's overview page is kept. It ends with its own checksum, which tells it from any file of the user's."""

import itertools
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from octa_rt.results import folder as folders
from octa_rt.results.register import draft_of

OVERVIEW = "overview.html"

_STAND_IN = "overview-new-{}.html"
_SEAL = b"\n<!-- octa_rt %08x -->\n"


def write_overview(study: Path, page: bytes) -> None:
    """As overview.html, or beside it if that is the user's. Only one page of ours is left, so none is out of date."""
    page += _SEAL % zlib.crc32(page)
    path = next(path for path in _places(study) if not os.path.lexists(path) or _is_ours(path))
    with suppress(PermissionError):  # Another program holds it open, and the next renewal tries again.
        if not path.exists() or path.read_bytes() != page:
            with draft_of(path, page) as draft:
                folders.move(draft, path, tries=2)
        for other in study.glob(_STAND_IN.format("[0-9]*")):
            if other != path and _is_ours(other):
                other.unlink()


def overview_in(study: Path) -> Path | None:
    return next(filter(_is_ours, itertools.takewhile(os.path.lexists, _places(study))), None)


def _places(study: Path) -> Iterator[Path]:
    yield study / OVERVIEW
    yield from (study / _STAND_IN.format(number) for number in itertools.count(1))


def _is_ours(path: Path) -> bool:
    with suppress(OSError):
        content = path.read_bytes()
        return content.endswith(_SEAL % zlib.crc32(content[: -len(_SEAL % 0)])) and not path.is_symlink()
    return False
