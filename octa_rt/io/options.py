"""What a caller can say about a file that the file does not say itself."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypedDict, cast

import numpy as np

from octa_rt.core.errors import InputError


class ReadOptions(TypedDict, total=False):
    """`variable` and the raw options are ignored by formats with no use for them, so one set serves a mixed batch."""

    variable: str | None
    """Which of a file's arrays, or of a folder's series of slices, to read."""

    channel: int | None
    """Which channel to read, from 0."""

    flip: str | None
    """The axes that are stored reversed, such as "z" or "yx"."""

    label: int | Sequence[int] | None
    """The values of a mask that are vessel."""

    invert: bool | None
    """Whether the vessels of a mask are its zeros."""

    frame_interval_s: float | None
    """The seconds from one volume to the next, where `axes` has t. Without it, only a TIFF's header can tell."""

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


def flipped_axes(options: ReadOptions) -> str:
    """The checked `flip`, in the order z, y, x."""
    flip = options.get("flip")
    given = [] if flip is None else flip if isinstance(flip, list | tuple) else [flip]
    letters = "".join(map(str, given)).lower().replace(",", "").replace(" ", "")
    axes = "".join(letter for letter in "zyx" if letter in letters)
    if len(axes) != len(letters):
        raise InputError(f"--flip takes z, y or x, each at most once (such as z or yx), not {flip!r}.")
    return axes


def frame_interval(options: ReadOptions) -> float | None:
    """The checked `frame_interval_s`."""
    seconds: Any = options.get("frame_interval_s")
    if seconds is not None and not (isinstance(seconds, Real) and 0 < float(seconds) < np.inf):
        raise InputError(f"--frame-interval takes a positive number of seconds, not {seconds!r}.")
    return None if seconds is None else float(seconds)


def vessel_choice(options: ReadOptions) -> dict[str, Any]:
    """The checked `label` or `invert`, as the summary records it. Empty if neither was given."""
    label, invert = options.get("label"), options.get("invert")
    if not isinstance(invert, bool | np.bool_ | None):
        raise InputError(f"invert is true or false, not {invert!r}.")
    if label is None:
        return {"invert": True} if invert else {}
    if invert:
        raise InputError("Give --label or --invert, not both: each says which values are vessel.")
    labels: list[Any] = [*label] if isinstance(label, list | tuple | set | range | np.ndarray) else [label]
    if not labels or not all(isinstance(value, int | np.integer) for value in labels):
        raise InputError(f"--label takes one or more whole numbers, not {label!r}.")
    return {"label": sorted(set(map(int, labels)))}


def refuse_mask_options(options: ReadOptions) -> None:
    for name in vessel_choice(options):
        raise InputError(
            f"--{name} says which values of a mask are vessel, so it does not apply to a scan. Leave it out, or "
            "give the mask to `octa-rt graph`."
        )
