"""What a caller can say about a file that the file does not say itself."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast


class ReadOptions(TypedDict, total=False):
    """Each is ignored by the formats that have no use for it, so one set serves a mixed batch."""

    variable: str | None
    """Which of a file's arrays, or of a folder's series of slices, to read."""

    channel: int | None
    """Which channel to read, from 0."""

    raw_shape: Sequence[int] | None
    """The shape of a raw binary file, slowest axis first."""

    raw_dtype: str | None
    """Its NumPy type, such as "uint16" or, for big-endian, ">u2"."""

    raw_offset: int | None
    """The bytes before its first voxel."""


def split_keywords(keywords: Mapping[str, Any]) -> tuple[ReadOptions, dict[str, Any]]:
    """The keywords that are `ReadOptions`, and the others."""
    others = dict(keywords)
    reading = {name: others.pop(name) for name in ReadOptions.__annotations__ if name in others}
    return cast(ReadOptions, reading), others
