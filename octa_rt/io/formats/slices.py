"""A folder of numbered pictures, or of single-frame DICOM files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.io.formats.opening import PICTURE_ENDINGS, is_slice, opened
from octa_rt.io.formats.stored import Stored, choose_series, whole_stack_error
from octa_rt.io.layout import find_layout, shape_text
from octa_rt.io.options import ReadOptions
from octa_rt.io.shading import Shading

_NUMBER = re.compile(r"\d+")
_CHANNEL_WORD = re.compile(r"(?<![a-z])(c|ch|chan|channel|w)[ _=-]?$", re.IGNORECASE)
_MOST_UNNAMED_CHANNELS = 4
_LEAST_COUNTING = 0.6
"""A number in the names counts slices if it rises by 1 in more than this share of the steps. A time does not."""


@contextmanager
def open_slices(path: Path, options: ReadOptions, job: Job) -> Iterator[Stored]:
    files = natsorted(filter(is_slice, path.iterdir()), key=lambda file: file.name, alg=ns.IGNORECASE)
    series = _by_name([file for file in files if file.suffix.lower() in PICTURE_ENDINGS])
    dicoms = [file for file in files if file.suffix.lower() not in PICTURE_ENDINGS]
    if len(dicoms) > max(map(len, series.values()), default=0):
        from octa_rt.io.formats.dicom_series import stored_series

        yield stored_series(dicoms, options, job)
    else:
        yield _stored_pictures(path, series, options, job)


def _stored_pictures(
    folder: Path, series: Mapping[str, list[Path]], options: ReadOptions, job: Job
) -> Stored:
    channel = options.get("channel")
    variable, by_channel = choose_series(series, options, folder)
    files = series[variable]
    if by_channel and _has_colours(
        files[0]
    ):  # Then --channel means the colour, and the series is still open.
        choose_series(series, {}, folder)
    if len(channels := _by_channel(files)) > 1:
        if not isinstance(channel, int) or not 0 <= channel < len(channels):
            raise InputError(
                f"The folder {folder.name} holds several series, {len(channels)} channels that begin with "
                f"{', '.join(own[0].name for own in channels)}. Pick one with --channel, counted from 0."
            )
        files, by_channel = channels[channel], True
    _check_numbering(files)
    colour: ReadOptions = {} if by_channel else {"channel": channel}
    of_slices = Job(threads=1)  # One for all, since it asks the system for its free memory.
    first, shading = _read_slice(files[0], colour, of_slices)

    def describe(image: Array, shading: Shading) -> str:
        return f"{shape_text(image.shape)} {image.dtype}{', inverted' * (shading.kind == 'inverted')}"

    def read() -> Array:
        out = np.empty((len(files), *first.shape), first.dtype)

        def fill(number: int) -> None:
            image, own = _read_slice(files[number], colour, of_slices)
            if describe(image, own) != describe(first, shading):
                raise InputError(
                    f"The slices in {folder.name} differ: {files[0].name} is {describe(first, shading)}, but "
                    f"{files[number].name} is {describe(image, own)}."
                )
            out[number] = image

        job.map(fill, range(len(files)))
        return out

    stored = Stored(
        (len(files), *first.shape), first.dtype, read, axes=None, shading=shading, channel_picked=True
    )
    return replace(stored, variable=variable) if by_channel or options.get("variable") == variable else stored


def _has_colours(path: Path) -> bool:
    with opened(path, {}, Job(threads=1), as_slice=True) as stored:
        return len(stored.shape) > 2


def _read_slice(path: Path, options: ReadOptions, job: Job) -> tuple[Array, Shading]:
    with opened(path, options, job, as_slice=True) as stored:
        if sum(size > 4 for size in stored.shape) > 2:
            raise whole_stack_error(path)
        layout = find_layout(stored.shape, stored.channel_axis, options.get("channel"), path.name, ndim=2)
        image = layout.view(stored.read(), options.get("channel"), path.name, stored.has_alpha)
        # An optimiser saves a slice of black and white in one bit, among others in eight.
        is_white = image.dtype == bool and stored.shading.kind == "plain"
        return image * np.uint8(255) if is_white else image, stored.shading


def _by_name(files: list[Path]) -> dict[str, list[Path]]:
    """The pictures whose names differ only in their numbers. JPEG copies of a lossless series are previews."""
    series: dict[str, list[Path]] = {}
    for path in files:
        ending = path.suffix.lower().replace("tiff", "tif").replace("jpeg", "jpg")
        series.setdefault(_NUMBER.sub("#", path.stem.lower()) + ending, []).append(path)
    lossless = max((len(own) for name, own in series.items() if not name.endswith(".jpg")), default=0)
    return {name: own for name, own in series.items() if len(own) > lossless or not name.endswith(".jpg")}


def _numbers(files: list[Path]) -> Array:
    """(file, place): the numbers in each name."""
    return np.array([[int(text) for text in _NUMBER.findall(path.name)] for path in files], object)


def _by_channel(files: list[Path]) -> list[list[Path]]:
    """The files of each channel, where one number of the names tells the channel and another the slice."""
    numbers, before = _numbers(files).T, _NUMBER.split(files[0].name)
    counts = [len(set(column)) for column in numbers]
    repeating = [place for place, count in enumerate(counts) if 1 < count < len(files)]
    named = [place for place in repeating if _CHANNEL_WORD.search(before[place])]
    few = [place for place in repeating if counts[place] <= _MOST_UNNAMED_CHANNELS]
    # A number that repeats may also be a clock's, but then no other repeats in step with it.
    places = named or (few if len(few) == 1 and len(repeating) > 1 and max(counts) < len(files) else [])
    if len(places) != 1:
        return [files]
    column = numbers[places[0]]
    channels = [[files[at] for at in np.flatnonzero(column == value)] for value in sorted(set(column))]
    if len({len(own) for own in channels}) > 1:
        raise InputError(
            f"The channels in the folder {files[0].parent.name} have {', '.join(str(len(own)) for own in channels)} "
            "slices, so it is missing a slice. Copy or export the scan again."
        )
    return channels


def _check_numbering(files: list[Path]) -> None:
    """Refuse a series with a hole. Names may hold other numbers beside the counter, such as a time."""
    moves, folder = np.diff(_numbers(files), axis=0), files[0].parent.name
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
        changing = [steps for steps in counters if np.mean(steps == 1) > _LEAST_COUNTING]
    for steps in changing:
        for at in np.flatnonzero(steps != steps.min())[:1]:
            raise InputError(
                f"The folder {folder} is missing a slice between {files[at].name} and {files[at + 1].name}. "
                "Copy or export the scan again."
            )
