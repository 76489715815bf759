"""Where a vessel stops: a bent tube with a round or a flat cap, fitted to the voxels on either side of its wall.

An end has its own frame, with `s` ahead along the vessel and `u`, `v` across it. The model is eight numbers in µm:
the axis as a parabola in `s / scale` for each of `u` and `v`, the radius, and the `s` at which the axis stops.
"""

import math

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import inline, vector_kernel
from octa_rt.graph.lumen import Lumen, section_axes

_RADIUS, _STOP = 6, 7
_STEPS = 6  # Of Gauss–Newton, which starts within a voxel or two.
_MARGIN_VOXELS = 0.15  # How clearly a voxel should be on its own side of the wall.
_DAMPING, _PULL_TO_GUESS = 0.15, 0.01  # Against the weight of 1 that a voxel has.
_NO_MISFIT = 0.01  # In voxels²: two caps that both fit better than this cannot be told apart.
_ALONG_AXIS, _WHOLE_LAYER = (
    0.995,
    0.9,
)  # The cosine of 6°, and the share of a section that a bar's last layer holds.
_SAME_LAYER_VOXELS = 0.4  # Under half, so that the layer before does not count.
_OUTER_RADII, _OUTER_VOXELS = 1.15, 0.8  # From the axis: the wall and one layer of tissue, but no neighbour.
_DOME_LENGTH = 2 / 3  # In radii: of the cylinder that has a round cap's volume.


def fit_caps(
    lumen: Lumen, points: Array, directions: Array, behind: Array, radii: Array, search: Array
) -> Array:
    """The (n, 3) ends of vessels that come from `behind`, pass `points` in `directions`, and stop within `search`.

    A round end is the centre of its cap, and a flat one that of its end face.
    """
    frames = np.stack([directions, *section_axes(directions)], axis=1)
    back = np.einsum("nij,nj->ni", frames, behind - points)
    areas = lumen.section_area(radii)
    found, last = np.empty((len(points), 2, 4)), np.zeros((len(points), 2))

    def piece(start: int, stop: int) -> None:
        ends = (array[start:stop] for array in (points, frames, back, radii, areas, search, found, last))
        _fit_ends(*lumen.for_kernels, lumen.pitch, *ends)

    lumen.job.map_range(piece, len(points), 128)
    dome, flat = found[:, 0], found[:, 1]
    # An end is round unless the voxels say otherwise. The change is gradual, so that no length jumps.
    flatness = np.clip((dome[:, 3] + _NO_MISFIT) / (flat[:, 3] + _NO_MISFIT) - 1, 0, 1)
    place = (dome + flatness[:, None] * (flat - dome))[:, :3]
    # A bar along an axis, whose last layer is whole, ends on that layer's centres like a line of single voxels.
    along = np.abs(directions)
    layer = lumen.spacing[along.argmax(axis=1)]
    bar = (along.max(axis=1) > _ALONG_AXIS) & (last[:, 1] * lumen.pitch**3 / layer > _WHOLE_LAYER * areas)
    place[bar, 0] = last[bar, 0]
    return np.asarray(points + np.einsum("ni,nij->nj", place, frames))


@vector_kernel
def _fit_ends(
    mask: Array,
    shape: tuple[int, ...],
    spacing: Array,
    pitch: float,
    points: Array,
    frames: Array,
    back: Array,
    radii: Array,
    areas: Array,
    search: Array,
    found: Array,
    last: Array,
) -> None:
    """Fill `found` with the (s, u, v) and the misfit of each end's round cap and of its flat one.

    The arguments are those of `fit_caps`, in µm, with (n, 3, 3) `frames`. `found` is (n, 2, 4).
    The (n, 2) `last` gets the `s` of the vessel's last layer of voxels, and their number.
    """
    for i, radius in enumerate(radii):
        scale, guess = radius + 2 * pitch, np.zeros(8)
        bend = (scale / max(-back[i, 0], scale)) ** 2
        guess[2], guess[5], guess[_RADIUS] = bend * back[i, 1], bend * back[i, 2], radius
        window = (min(back[i, 0], -radius), search[i])
        wall, ahead = _wall_voxels(mask, shape, spacing, points[i], frames[i], guess, scale, window)
        guess[_STOP] = min(ahead * pitch**3 / areas[i], search[i]) - _DOME_LENGTH * radius
        for n in range(len(wall)):
            last[i, 0] = max(last[i, 0], wall[n, 0] * (wall[n, 3] > 0))
        for n in range(len(wall)):
            last[i, 1] += wall[n, 3] > 0 and wall[n, 0] > last[i, 0] - _SAME_LAYER_VOXELS * pitch
        model = guess.copy()
        for flat in range(2):
            _descend(wall, model, guess, scale, pitch, flat == 1, last[i, 0] + flat * pitch, found[i, flat])
            model[_STOP] += _DOME_LENGTH * model[_RADIUS]
            guess[_STOP] = model[_STOP]


@inline
def _axis(model: Array, t: float) -> tuple[float, float]:
    """The axis's (u, v) in µm at `t = s / scale`."""
    return model[0] + t * (model[1] + t * model[2]), model[3] + t * (model[4] + t * model[5])


@inline
def _slope(model: Array, t: float, scale: float) -> tuple[float, float]:
    """The axis's du/ds and dv/ds at `t`."""
    return (model[1] + 2 * t * model[2]) / scale, (model[4] + 2 * t * model[5]) / scale


@inline
def _is_set(mask: Array, z: int, y: int, x: int) -> bool:
    """Whether a voxel is vessel, in a `BitMask`'s `padded` bytes. None outside the volume is."""
    return mask[np.uint64(z + 1), np.uint64(y + 1), np.uint64((x >> 3) + 1)] >> (x & 7) & 1 != 0  # type: ignore[no-any-return]


@vector_kernel
def _wall_voxels(
    mask: Array,
    shape: tuple[int, ...],
    spacing: Array,
    point: Array,
    frame: Array,
    model: Array,
    scale: float,
    window: tuple[float, float],
) -> tuple[Array, int]:
    """The (s, u, v, side) of the voxels beside the wall whose `s` is in `window`: side 1 is vessel, and -1 tissue.

    Also counts the vessel's voxels that lie ahead.
    """
    outer = _OUTER_RADII * model[_RADIUS] + _OUTER_VOXELS * max(spacing[0], spacing[1], spacing[2])
    low, high = np.empty(3, np.int64), np.empty(3, np.int64)
    for k in range(3):
        least = most = point[k]
        for s in window:
            u, v = _axis(model, s / scale)
            place = point[k] + s * frame[0, k] + u * frame[1, k] + v * frame[2, k]
            least, most = min(least, place), max(most, place)
        low[k] = max(math.ceil((least - outer) / spacing[k]), 0)
        high[k] = max(min(math.floor((most + outer) / spacing[k]) + 1, shape[k]), low[k])
    wall = np.empty(((high[0] - low[0]) * (high[1] - low[1]) * (high[2] - low[2]), 4))
    count = ahead = 0
    for z in range(low[0], high[0]):
        for y in range(low[1], high[1]):
            for x in range(low[2], high[2]):
                dz, dy, dx = z * spacing[0] - point[0], y * spacing[1] - point[1], x * spacing[2] - point[2]
                for k in range(3):
                    wall[count, k] = dz * frame[k, 0] + dy * frame[k, 1] + dx * frame[k, 2]
                s, (u, v) = wall[count, 0], _axis(model, wall[count, 0] / scale)
                square = (wall[count, 1] - u) ** 2 + (wall[count, 2] - v) ** 2
                # Voxels often lie exactly on these bounds, where rounding errors must not decide.
                if square > outer**2 or not window[0] < s + 1e-6 < window[1]:
                    continue
                own, alike = _is_set(mask, z, y, x), 0
                ahead += own and s > 1e-6
                for step in (-1, 1):
                    alike += _is_set(mask, z + step, y, x) == own
                    alike += _is_set(mask, z, y + step, x) == own
                    alike += _is_set(mask, z, y, x + step) == own
                wall[count, 3] = 1.0 if own else -1.0
                count += alike < 6
    return wall[:count], ahead


@vector_kernel
def _descend(
    wall: Array,
    model: Array,
    guess: Array,
    scale: float,
    pitch: float,
    flat: bool,
    furthest: float,
    found: Array,
) -> None:
    """Improve `model` by Gauss–Newton steps on the (m, 4) `wall`, and fill its row `found`, in µm."""
    system = np.empty((8, 9))
    for step in range(_STEPS + 1):
        # A thin tube could slip on between the voxels of tissue.
        model[_STOP] = min(model[_STOP], furthest)
        for a in range(8):
            for b in range(8):
                system[a, b] = (_DAMPING + _PULL_TO_GUESS) * (a == b)
            system[a, 8] = _PULL_TO_GUESS * (guess[a] - model[a])
        margin = pitch * _MARGIN_VOXELS * (2 if step < 2 else 1)
        found[3] = _linearise(wall, model, scale, pitch, margin, flat, system)
        found[0], (found[1], found[2]) = model[_STOP], _axis(model, model[_STOP] / scale)
        for a in range(8):
            for row in range(8):
                factor = system[row, a] / system[a, a] * (row != a)
                for b in range(9):
                    system[row, b] -= factor * system[a, b]
        for a in range(8 * (step < _STEPS)):
            model[a] += system[a, 8] / system[a, a]


@vector_kernel
def _linearise(
    wall: Array, model: Array, scale: float, pitch: float, margin: float, flat: bool, system: Array
) -> float:
    """Add the voxels that are not `margin` within their own side to the normal equations. Returns the cap's misfit.

    Cauchy's weights keep another vessel from drawing the model away.
    """
    slopes, misfit, last = np.empty(9), 0.0, model[_STOP] / scale
    end, tilt = _axis(model, last), _slope(model, last, scale)
    cosine = 1 / math.sqrt(1 + tilt[0] ** 2 + tilt[1] ** 2)
    for n in range(len(wall)):
        s, u, v, side = wall[n, 0], wall[n, 1], wall[n, 2], wall[n, 3]
        axis, slope = _axis(model, s / scale), _slope(model, s / scale, scale)
        foot = s + ((u - axis[0]) * slope[0] + (v - axis[1]) * slope[1]) / (1 + slope[0] ** 2 + slope[1] ** 2)
        beyond = cosine * (s - model[_STOP] + (u - end[0]) * tilt[0] + (v - end[1]) * tilt[1])
        on_dome = beyond > 0 and not flat
        t = last if on_dome else foot / scale
        axis = _axis(model, t)
        distance = math.sqrt((s - t * scale) ** 2 + (u - axis[0]) ** 2 + (v - axis[1]) ** 2 + 1e-6)
        on_face = flat and beyond > distance - model[_RADIUS] + 1e-6
        wrong = side * (beyond if on_face else distance - model[_RADIUS]) + margin
        if wrong <= 1e-6:
            continue
        for k in range(2):
            shift = cosine * tilt[k] if on_face else (wall[n, 1 + k] - axis[k]) / distance
            lever, at = (cosine * (wall[n, 1 + k] - end[k]) / scale, last) if on_face else (0.0, t)
            slopes[3 * k] = shift
            slopes[3 * k + 1] = shift * at - lever
            slopes[3 * k + 2] = (shift * at - 2 * lever) * at
        slopes[_RADIUS] = not on_face
        slopes[_STOP] = (1.0 if on_face else on_dome * beyond / distance) / cosine
        slopes[8] = side * wrong
        weight = 1 / (1 + (wrong / pitch) ** 2)
        if beyond > -(1 + flat) * _DOME_LENGTH * model[_RADIUS] - pitch:
            misfit += weight * (max(wrong - 0.8 * margin, 0.0) / pitch) ** 2
        for a in range(8):
            factor = weight * slopes[a]
            for b in range(9):
                system[a, b] += factor * slopes[b]
    return misfit
