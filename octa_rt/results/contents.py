"""contents.json: which files of a folder we wrote, and whether they are still as we wrote them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from octa_rt.core.words import listed

CONTENTS = "contents.json"


@dataclass(frozen=True)
class Contents:
    """Names are relative paths with forward slashes."""

    octa_rt_files: list[str] = field(default_factory=list)

    written: dict[str, list[int]] = field(default_factory=dict)
    """The `signature` that each file had when we wrote it, also of those in `left`. Release 0.2.0 has none."""

    left: list[str] = field(default_factory=list)
    """Changed files of an earlier result, which this one has no file in place of."""

    set_aside: list[str] = field(default_factory=list)
    """Where the changed files went that this result took the place of."""

    def is_intact(self, folder: Path, name: str) -> bool:
        """Whether the file is known to be as we wrote it. Times play no part, since copying changes them."""
        written, path = self.written.get(name), folder / name
        return written is not None and written[0] == path.stat().st_size and written == signature(path)

    def write(self, folder: Path) -> None:
        (folder / CONTENTS).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="ascii")


def read_contents(folder: Path) -> Contents:
    """Empty if `folder` holds no result."""
    try:
        record = json.loads((folder / CONTENTS).read_bytes())
        files, left, set_aside = (
            [name for name in record.get(key, ()) if is_inside(folder, name)]
            for key in ("octa_rt_files", "left", "set_aside")
        )
        return Contents(files, dict(record.get("written", {})), left, set_aside)
    except (OSError, ValueError, TypeError, AttributeError):
        return Contents()


def is_inside(folder: Path, name: str) -> bool:
    """A folder may come from anyone, so the names that it lists must not lead out of it."""
    path = Path(name)
    return path.name not in ("", "..") and (
        path.name == name or (folder / path).parent.resolve().is_relative_to(folder.resolve())
    )


def signature(path: Path) -> list[int]:
    return [path.stat().st_size, checksum([path])]


def checksum(paths: Iterable[Path]) -> int:
    """The CRC-32 of these files, one after the other."""
    from imagecodecs import deflate_crc32  # The same value as zlib's, ten times as fast.

    crc = 0
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**20):
                crc = deflate_crc32(block, crc)
    return crc


def kept_notice(folder: Path) -> str:
    """What the last save in `folder` did with the files that the user had changed. Empty if there were none."""
    contents, sentences = read_contents(folder), []
    if moved := [name.partition("/") for name in contents.set_aside if (folder / name).exists()]:
        sentences.append(
            f"Earlier files that were changed, or may have been, are kept in {folder / moved[0][0]}: "
            f"{listed(name for _, _, name in moved)}."
        )
    if left := [name for name in contents.left if (folder / name).exists()]:
        sentences.append(f"Changed files of an earlier result are left in {folder}: {listed(left)}.")
    return " ".join(sentences)
