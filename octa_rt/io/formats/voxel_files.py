"""The voxels that follow a text header, or lie in files beside it, as in NRRD and MetaImage."""

import bz2
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.stored import fill_from_stream


class _ZlibReader(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater = (
            file,
            zlib.decompressobj(zlib.MAX_WBITS | 32),
        )  # With either kind of header.

    def readinto(self, buffer: Any) -> int:
        block = b""
        while not block and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(2**20)
            block = self._inflater.decompress(packed, len(buffer))
            if not block and not packed:
                raise EOFError("its compressed voxels break off")
        buffer[: len(block)] = block
        return len(block)


_STREAMS: dict[str, Any] = {"raw": nullcontext, "gzip": gzip.open, "bzip2": bz2.open, "zlib": _ZlibReader}


@dataclass(frozen=True)
class VoxelFiles:
    files: Sequence[Path]
    """Each holds an equal part of the voxels."""

    encoding: str
    """ "text", or a key of `_STREAMS`."""

    start: int = 0
    skipped_lines: int = 0

    skipped_bytes: int = 0
    """Counted after decompression. -1 means that the voxels are the file's last bytes."""

    def read(self, sizes: Sequence[int], dtype: np.dtype[Any], job: Job) -> Array:
        """The array of `sizes`, whose first axis is the fastest."""
        if self.encoding not in (*_STREAMS, "text"):
            raise InputError(
                f"Voxels in the encoding {self.encoding} cannot be read. Save them raw, or with gzip."
            )
        job.check()
        out = np.empty(math.prod(sizes), dtype)
        for path, part in zip(self.files, out.reshape(len(self.files), -1), strict=True):
            if not path.is_file():
                raise ValueError(f"its data file {path.name} does not exist in {path.parent}")
            with path.open("rb") as file:
                file.seek(self.start)
                for _ in range(self.skipped_lines):
                    file.readline()
                if self.skipped_bytes == -1 and self.encoding == "raw":
                    file.seek(max(file.tell(), path.stat().st_size - part.nbytes))
                self._fill(part, file, job)
        return out.reshape(sizes[::-1]).T

    def _fill(self, part: Array, file: IO[bytes], job: Job) -> None:
        with _STREAMS.get(self.encoding, nullcontext)(file) as stream:
            if self.skipped_bytes > 0:
                stream.read(self.skipped_bytes)
            if self.encoding == "text":
                text = stream.read()
                words = text.replace(b",", b" ").split()
                if (
                    len(words) != part.size or not text[-1:].isspace()
                ):  # The last number may have lost digits.
                    raise ValueError(f"it does not hold {part.size:,} numbers and a final line end")
                part[:] = np.array(words, float)
                return
            fill_from_stream(part, stream, job)
            if stream.read(1):
                raise ValueError("it holds more voxels than its header says")


def header_lines(file: IO[bytes]) -> Iterator[str]:
    """Bytes that are not UTF-8 are kept as they are, for they may be the µ of a unit or part of a file's name."""
    while line := file.readline(2**20):
        yield line.decode("utf-8", "surrogateescape").strip()


def named_files(field: str, following: Iterator[str], folder: Path) -> list[Path]:
    """`field` is a name, a numbered pattern such as "%03d.raw 1 80 1", or "LIST" before the `following` names."""
    if field.split()[0] == "LIST":
        return [folder / name for name in following if name]
    if numbered := re.fullmatch(r"(.*%\d*d\S*) +(\d{1,6}) +(\d{1,6}) +(-?\d+)(?: +\d)?", field):
        first, last, step = map(int, numbered.groups()[1:])
        return [folder / (numbered[1] % number) for number in range(first, last + np.sign(step), step)]
    return [folder / field]
