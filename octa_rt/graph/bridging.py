"""Bridging of gaps by tensor voting (Guy and Medioni 1997; for vessels, Risser, Plouraboué and Descombes 2008)."""

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.centrelines import Centrelines, norms, unit
from octa_rt.graph.lumen import Lumen, section_axes

_CONE = np.radians(45)  # The usual aperture of a stick vote: beyond it, no smooth arc leads on.
_SIDE_CONE = np.radians(25)  # Narrower, since a vessel's side does not vote back.
_MIN_CONTRAST = 0.2  # Of that at the bridge's ends. A vessel that the mask lost is dim, but tissue has none.
_CURVATURE_COST = 4.0  # A turn of 30° weakens a vote as much as the longest gap does.
_BACKGROUND_RADII = 2.5  # From the axis, which clears the vessel's blur.


def bridge_gaps(lines: Centrelines, lumen: Lumen, image: Array | None, gap_um: float) -> Centrelines:
    """Join dead ends to each other, or else to a vessel's side, across at most `gap_um` from wall to wall.

    Each end casts a stick vote, which falls with the length and the curvature of the arc to its receiver. Two ends
    must vote for each other. The strongest votes are served first, each end once, and only where `image` is brighter
    along the bridge than beside it. A bridge's points are `bridged` and have nothing measured.
    """
    row, side = np.nonzero((lines.degrees == 1) & ~lines.values["at_face"][lines.tips])
    if not len(row):
        return lines
    voters, radius = lines.tips[row, side], np.nan_to_num(lines.values["radius_um"])
    heading = np.zeros_like(lines.points)
    heading[voters] = lines.tangents[voters] * (2 * side - 1)[:, None]
    near = kd_tree(lines.points).query_ball_point(
        lines.points[voters], gap_um + radius[voters] + radius.max()
    )
    voter, receiver = np.repeat(voters, [len(found) for found in near]), np.concatenate(near).astype(np.int64)

    offset = lines.points[receiver] - lines.points[voter]
    distance, direction = norms(offset), unit(offset)
    scale = gap_um + radius[voter] + radius[receiver]
    to_end = heading[receiver].any(axis=1)
    cone = _SIDE_CONE + (_CONE - _SIDE_CONE) * np.asarray(to_end)
    vote = _stick_vote(heading[voter], direction, distance / scale, cone)
    vote *= np.where(to_end, _stick_vote(heading[receiver], -direction, distance / scale, _CONE), 1)
    # A vessel that runs on the same way is this one's other half: its end is the place to join it.
    vote *= to_end | (np.abs(np.einsum("nk,nk->n", lines.tangents[receiver], direction)) < np.cos(_SIDE_CONE))
    along = np.abs(lines.arc[receiver] - lines.arc[voter])
    vote *= (distance <= scale) & ((lines.line[voter] != lines.line[receiver]) | (along > 2 * distance))

    order = np.lexsort((-vote, ~to_end))
    served: set[int] = set()
    pairs = []
    for a, b in zip(*(column[order[vote[order] > 0]].tolist() for column in (voter, receiver)), strict=True):
        if a in served or b in served:
            continue
        lumen.job.check()
        width = max(min(radius[a], radius[b]), lumen.pitch)
        if image is None or _is_bright(image, lumen, lines.points[a], lines.points[b], width):
            served.update((a, b))
            pairs.append((a, b))
    return _with_bridges(lines, np.array(pairs), lumen.pitch) if pairs else lines


def _stick_vote(heading: Array, direction: Array, distance: Array, cone: Array | float) -> Array:
    """`distance` is in units of the voting scale."""
    angle = np.arccos(np.clip(np.einsum("nk,nk->n", heading, direction), -1, 1))
    arc = distance / np.maximum(np.sinc(angle / np.pi), 1e-3)
    return np.where(angle <= cone, np.exp(-(arc**2) - _CURVATURE_COST * np.sin(angle) ** 2), 0.0)


def _is_bright(image: Array, lumen: Lumen, start: Array, stop: Array, radius: float) -> bool:
    """Whether the dimmest third of the way keeps some of the contrast that its ends have."""
    way = np.linspace(start, stop, 15)
    first, second = section_axes(unit((stop - start)[None]))
    cross = np.concatenate([first, -first, second, -second])

    def around(distance: float) -> Array:
        voxels = np.rint((way[:, None] + distance * cross) / lumen.spacing).astype(np.int64)
        return np.asarray(image[tuple(np.clip(voxels, 0, np.array(image.shape) - 1).T)])

    contrast = around(radius / 3).mean(axis=0) - np.median(around(_BACKGROUND_RADII * radius))
    at_ends = (contrast[0] + contrast[-1]) / 2
    return bool(
        at_ends > 0 and np.convolve(contrast, np.ones(5) / 5, "valid").min() >= _MIN_CONTRAST * at_ends
    )


def _with_bridges(lines: Centrelines, pairs: Array, pitch_um: float) -> Centrelines:
    cut, nodes = lines.split(pairs.ravel())
    straight = Centrelines(lines.points[pairs.ravel()], np.arange(0, pairs.size + 1, 2), nodes.reshape(-1, 2))
    bridges = straight.resampled(pitch_um)
    values = {
        name: np.full(len(bridges.points), np.nan if column.dtype.kind == "f" else 0, column.dtype)
        for name, column in lines.values.items()
    }
    values["bridged"][:] = True
    own_radius = lines.values["radius_um"][pairs[:, 0]]
    values["radius_um"] = own_radius[bridges.line]
    values["source"] = lines.values["source"][pairs[:, 0]][bridges.line]
    return cut.plus(bridges.with_values(**values)).merged()
