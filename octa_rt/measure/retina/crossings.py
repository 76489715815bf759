"""Where arteries and veins cross, and which of them lies on top."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.segment.retina.orientation import TURNS, Turn

KINDS = ("artery", "vein")
UNTOLD = "cannot be told"

_TURNS = ("transposed", "flipped in y", "flipped in x")
_ARM_UM = 75.0
"""A crossing hides the lower vessel, so both are measured this far to either side of it."""
_LEAST_DIFFERENCE_UM = 5.0
_FAINTEST = 40
"""An A-line whose flow stays under this grey value gives no depth."""


@dataclass(frozen=True)
class Crossing:
    y_um: float
    x_um: float

    on_top: str
    """`artery`, `vein` or `cannot be told`."""

    difference_um: float
    """How far the upper vessel's centre lies above the other's. NaN where that cannot be told."""

    artery_depth_um: float
    vein_depth_um: float
    """Under the ILM."""


@dataclass(frozen=True)
class Crossings:
    found: Sequence[Crossing]

    labels: Array
    """(2, y, x) bool: arteries and veins, with each crossing given to the upper vessel."""

    orientation: str
    """How the given labels had to be turned to fit the scan."""

    turn_back: Callable[[Array], Array]


def find_crossings(
    labels: Array, flow: Array, ilm: Array, projection: Array, spacing_um: Spacing
) -> Crossings:
    """`labels` are the (2, y, x) arteries and veins. They may overlap at a crossing, or one may cut the other.

    `flow` is the uint8 (z, y, x) angiogram without its tails, and `projection` its en-face image.
    """
    from scipy import ndimage

    labels, orientation, turn_back = _oriented(labels, projection)
    contacts, _ = ndimage.label(_contacts(labels), np.ones((3, 3)))
    reach = max(_ARM_UM, 4 * max(spacing_um[1:]))
    margin = math.ceil(reach / min(spacing_um[1:])) + 1
    found, corrected = [], labels.copy()
    for number, box in enumerate(ndimage.find_objects(contacts), 1):
        window = tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in box)
        contact = contacts[window] == number
        distance = ndimage.distance_transform_edt(~contact, spacing_um[1:]) / reach
        arms = [_arms(label[window], distance) for label in labels]
        centre = np.argwhere(contact).mean(0)
        if not _interleave(arms, centre):
            continue
        depths = [
            [_depth(flow[:, *window][:, arm], ilm[window][arm]) * spacing_um[0] for arm in own]
            for own in arms
        ]
        y_um, x_um = ((centre + [side.start for side in window]) * spacing_um[1:]).tolist()
        found.append(crossing := _judged(y_um, x_um, depths, spacing_um[0]))
        if crossing.on_top != UNTOLD:
            _lay_over(corrected[:, *window], KINDS.index(crossing.on_top), distance < 0.35)
    return Crossings(found, corrected, orientation, turn_back)


def from_picture(found: Sequence[Crossing], labels: Array, orientation: str) -> Crossings:
    """From corrected `labels` as they were written, which is as they were given."""
    turn = Turn(*(step in orientation for step in _TURNS))
    return Crossings(found, turn.of(labels), orientation, turn.back)


def _oriented(labels: Array, projection: Array) -> tuple[Array, str, Callable[[Array], Array]]:
    """The labels turned to lie on the vessels. OCTA-500's are flipped or transposed against its volumes."""
    either, fits = labels[0] | labels[1], {}
    for way in TURNS:
        if (mask := way.of(either)).shape == projection.shape:
            excess = projection[mask].mean() - projection.mean() if mask.any() else np.inf
            fits[way] = excess / (projection.std() or 1)
    best = max(fits, key=lambda way: fits[way] * (1 if any(way) else 1.25))
    if fits[best] < 0.5:
        raise InputError(
            "The artery and vein labels do not lie on this scan's vessels, however they are flipped or transposed. "
            "Give the labels of this scan, with 0 for the background."
        )
    steps = [name for name, done in zip(_TURNS, best, strict=True) if done]
    return best.of(labels), ", ".join(steps) or "as given", best.back


def _contacts(labels: Array) -> Array:
    """Where the two meet, grown across the wider vessel so as to join the halves of one that it cuts."""
    from scipy import ndimage

    near, either = ndimage.binary_dilation(labels, np.ones((1, 3, 3))), labels.any(0)
    meeting = near[0] & near[1]
    if not meeting.any():
        return np.asarray(meeting)
    to_wall = np.maximum(*(ndimage.distance_transform_edt(label) for label in labels))
    half_width = ndimage.maximum_filter(to_wall * ~labels.all(0), 9)
    return np.asarray(meeting | (either & (ndimage.distance_transform_edt(~meeting) <= half_width + 0.5)))


def _arms(label: Array, distance: Array) -> list[Array]:
    """The pieces of a vessel that lead away from a contact. `distance` from that is 1 at their ends."""
    from scipy import ndimage

    pieces, count = ndimage.label(label & (distance > 0) & (distance <= 1), np.ones((3, 3)))
    arms = (pieces == number for number in range(1, count + 1))
    return [arm for arm in arms if distance[arm].min() < 0.45 and distance[arm].max() > 0.6]


def _interleave(arms: Sequence[Sequence[Array]], centre: Array) -> bool:
    """Whether the two vessels' arms alternate around the centre. Those of vessels that only touch do not."""
    around = sorted(
        (math.atan2(*(np.argwhere(arm).mean(0) - centre)), kind)
        for kind, own in enumerate(arms)
        for arm in own
    )
    kinds = np.array([kind for _, kind in around])
    return bool(np.count_nonzero(kinds != np.roll(kinds, 1)) >= 4)


def _depth(lines: Array, ilm: Array) -> float:
    """The median depth, in voxels under the ILM, of the brighter half of the flow in (z, n) A-lines."""
    peaks = lines.max(0)
    lit = peaks >= max(_FAINTEST, 0.5 * peaks.max())
    weights = np.maximum(lines[:, lit] - peaks[lit] / 2, 0)
    depths = (np.arange(len(lines)) + 0.5) @ weights / weights.sum(0) - ilm[lit]
    return float(np.median(depths)) if len(depths) > 1 else math.nan


def _judged(y_um: float, x_um: float, depths: Sequence[Sequence[float]], voxel_um: float) -> Crossing:
    """A vessel is on top if it is so by more than a voxel, and each of its arms is above each of the other's."""
    artery, vein = (float(np.mean(own)) for own in depths)
    upper = int(vein < artery)
    clear = abs(artery - vein) >= max(_LEAST_DIFFERENCE_UM, voxel_um) and max(depths[upper]) < min(
        depths[1 - upper]
    )
    return Crossing(
        y_um, x_um, KINDS[upper] if clear else UNTOLD, abs(artery - vein) if clear else math.nan, artery, vein
    )


def _lay_over(labels: Array, upper: int, close: Array) -> None:
    """Carry the upper vessel across the other, within `close`."""
    from skimage.morphology import convex_hull_image

    covered = convex_hull_image(labels[upper] & close) & labels[1 - upper] & close
    labels[upper] |= covered
    labels[1 - upper] &= ~covered
