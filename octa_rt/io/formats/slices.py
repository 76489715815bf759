"""Single pictures, and folders of numbered slices."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import imageio.v3 as imageio
import numpy as np
from natsort import natsorted, ns

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.opening import is_slice, opened
from octa_rt.io.formats.stored import Stored, choose_variable
from octa_rt.io.layout import find_layout, shape_text
from octa_rt.io.options import ReadOptions

_NUMBER = re.compile(r"\d+")


@contextmanager
def open_picture(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    with path.open("rb") as stream, imageio.imopen(stream, "r", plugin="pillow") as file:
        data = np.asarray(file.read(index=0))
    if data.ndim == 3 and path.suffix.lower() == ".png":  # Pillow cuts 16-bit colour down to 8 bits.
        data = imagecodecs.png_decode(path.read_bytes())
    yield Stored(data.shape, data.dtype, lambda: data, channel_axis=2 if data.ndim == 3 else None)


@contextmanager
def open_slices(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    files = _series(path, options.get("variable"))
    _check_numbering(files)
    first = _read_slice(files[0], options)

    def read() -> Array:
        out = np.empty((len(files), *first.shape), first.dtype)

        def fill(number: int) -> None:
            image = _read_slice(files[number], options)
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"The slices in {path.name} differ: {files[0].name} is {shape_text(first.shape)} "
                    f"{first.dtype}, but {files[number].name} is {shape_text(image.shape)} {image.dtype}."
                )
            out[number] = image

        job.map(fill, range(len(files)))
        return out

    yield Stored((len(files), *first.shape), first.dtype, read, axes=None)


def _read_slice(path: Path, options: ReadOptions) -> Array:
    with opened(path, {}, Job(threads=1)) as stored:
        if sum(size > 4 for size in stored.shape) > 2:
            raise InputError(
                f"{path.name} is a whole stack, so the folder {path.parent.name} is not one scan's slices. "
                f"To analyse each scan in it, give {path.parent / ('*' + path.suffix)}."
            )
        layout = find_layout(stored.shape, stored.channel_axis, options.get("channel"), path.name, ndim=2)
        return layout.view(stored.read(), options.get("channel"), path.name)


def _series(folder: Path, wanted: str | None) -> list[Path]:
    """The pictures whose names differ only in their numbers, in natural order. Others are strays."""
    groups: dict[str, list[Path]] = {}
    for path in natsorted(folder.iterdir(), key=lambda path: path.name, alg=ns.IGNORECASE):
        if is_slice(path):
            pattern = _NUMBER.sub("#", path.stem) + path.suffix[:4]  # ".tiff" is ".tif".
            groups.setdefault(pattern.lower(), []).append(path)
    longest = max(map(len, groups.values()), default=0)
    if longest < 2:
        raise InputError(
            f"The folder {folder.name} holds no series of numbered TIFF, PNG or BMP slices. "
            "If it holds whole scans, give those files."
        )
    rivals = {key: (len(files),) for key, files in groups.items() if len(files) >= max(2, longest / 2)}
    return groups[choose_variable(rivals, wanted if len(rivals) > 1 else None, folder.name)]


def _check_numbering(files: list[Path]) -> None:
    """Refuse a series with a hole. Names may hold other numbers beside the counter, such as a time."""
    numbers = np.array([[int(text) for text in _NUMBER.findall(path.name)] for path in files], object)
    moves, folder = np.diff(numbers, axis=0), files[0].parent.name
    for at in np.flatnonzero(~moves.astype(bool).any(axis=1))[:1]:
        raise InputError(
            f"The folder {folder} has the same slice twice, as {files[at].name} and {files[at + 1].name}. "
            "Remove one."
        )
    changing = [steps for steps in moves.T if steps.any()]
    if len(changing) > 1:
        counters = [steps for steps in changing if (steps > 0).all()]
        if not counters:
            raise InputError(
                f"The folder {folder} mixes several series, or no number in its names counts the slices "
                f"({files[0].name}, {files[1].name}, … {files[-1].name}). Keep one series in a folder."
            )
        changing = [steps for steps in counters if np.mean(steps == 1) > 0.6]
    for steps in changing:
        for at in np.flatnonzero(steps != steps.min())[:1]:
            raise InputError(
                f"The folder {folder} is missing a slice between {files[at].name} and {files[at + 1].name}. "
                "Copy or export the scan again."
            )
