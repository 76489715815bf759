"""Polylines that meet at nodes: the graph while it is being made or edited."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.jit import kernel
from octa_rt.core.job import Job
from octa_rt.graph.tracing import chains, incidence, offsets

T = TypeVar("T")

_POINTS_PER_PART = (
    16384  # Their columns fit the cache, and numpy spends far longer on them than on its calls.
)

_STIFFEST = 20  # In points: smoothing over more would lose its digits.

_BAND = 4  # The points in a difference of the highest order.

HALF = 0.463
"""For rounding to a number of points. Half voxels are common lengths, which rounding errors must not decide."""


def norms(vectors: Array) -> Array:
    """The lengths of (..., 3) vectors."""
    return np.asarray(np.sqrt(dots(vectors, vectors)))


def dots(a: Array, b: Array) -> Array:
    """The dot products of (..., 3) vectors. numpy's own are slow along so short an axis."""
    return np.asarray(a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2])


def unit(vectors: Array) -> Array:
    """(n, 3) vectors scaled to length 1. One of no length points along z."""
    length = norms(vectors)
    scaled = np.asarray(vectors / np.maximum(length, 1e-9)[:, None])
    scaled[length <= 1e-9] = (1.0, 0.0, 0.0)
    return scaled


@dataclass(frozen=True)
class Centrelines:
    """Every method returns new lines. A line has two points or more, and lines that meet repeat the point."""

    points: Array
    """(n, 3) in µm, line after line."""

    starts: Array
    """(lines + 1,) line `i` is `points[starts[i] : starts[i + 1]]`."""

    ends: Array
    """(lines, 2) the nodes at each line's first and last point. Their numbers need not be consecutive."""

    values: dict[str, Array] = field(default_factory=dict)
    """Columns of (n,) values that follow the points."""

    @classmethod
    def traced(cls, points: Array, links: Array, values: dict[str, Array]) -> "Centrelines":
        """The chains of (m, 2) `links` between `points`. A node's number is that of its point."""
        pairs = links.ravel()
        columns = {name: column[pairs] for name, column in values.items()}
        return cls(points.take(pairs, axis=0), np.arange(0, len(pairs) + 1, 2), links, columns).merged()

    def __len__(self) -> int:
        return len(self.ends)

    @cached_property
    def line(self) -> Array:
        """(n,) the line of each point."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def place(self) -> Array:
        """(n,) the number of each point within its line."""
        return np.asarray(np.arange(len(self.points)) - self.starts[self.line])

    @cached_property
    def tips(self) -> Array:
        """(lines, 2) each line's first and last point, as indices."""
        return np.stack([self.starts[:-1], self.starts[1:] - 1], axis=1)

    @cached_property
    def quartiles(self) -> Array:
        """(lines, 3) the points a quarter, half and three quarters of the way along, as indices."""
        return np.asarray((self.tips @ np.array([[3, 2, 1], [1, 2, 3]]) + 2) // 4)

    @cached_property
    def degrees(self) -> Array:
        """(lines, 2) the degree of the node at each end."""
        return np.asarray(np.bincount(self.ends.ravel())[self.ends])

    @cached_property
    def incidence(self) -> tuple[Array, Array]:
        """The lines' ends at each node."""
        return incidence(self.ends)

    @cached_property
    def steps(self) -> Array:
        """(n,) the distance from the point before, and 0 at a line's start."""
        return self._measured[0]

    @cached_property
    def _measured(self) -> tuple[Array, Array]:
        return _measure(np.require(self.points, float, ["C", "W"]), self.starts)

    @cached_property
    def shares(self) -> Array:
        """(n,) the length that each point stands for."""
        return np.asarray((self.steps + np.roll(self.steps, -1)) / 2)

    @cached_property
    def arc(self) -> Array:
        """(n,) the length from the line's start."""
        return self._measured[1]

    @cached_property
    def lengths(self) -> Array:
        return np.asarray(self.arc[self.starts[1:] - 1])

    @cached_property
    def tangents(self) -> Array:
        """(n, 3) unit vectors along the lines."""
        return self.tangents_at(np.arange(len(self.points)), self.line)

    def tangents_at(self, at: Array, line: Array) -> Array:
        """Those at the (m,) points `at`, which lie on `line`."""
        return _tangents(
            np.require(self.points, float, ["C", "W"]), self.starts, at, np.ascontiguousarray(line)
        )

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts[:-1], dtype=float)

    def mean(self, values: Array, weights: Array | float = 1.0) -> Array:
        """Each line's mean of the values that are not NaN, or NaN if there are none."""
        if (unknown := np.isnan(values)).any():
            values, weights = np.where(unknown, 0.0, values), weights * ~unknown
        total = self.sum(np.broadcast_to(weights, len(values)))
        return np.asarray(self.sum(values * weights) / np.where(total > 0, total, np.nan))

    def span(self, chosen: Array) -> Array:
        """(lines, 2) the first and last of each line's `chosen` points. Without any, the first is past the last."""
        index = np.concatenate([[-1], np.flatnonzero(chosen), [len(chosen)]])
        bounds = np.searchsorted(index, self.starts)
        return np.stack([index[bounds[:-1]], index[bounds[1:] - 1]], axis=1)

    def within(self, span: Array) -> Array:
        """(n,) which points lie in their line's (lines, 2) `span`, its last point included."""
        index = np.arange(len(self.points))
        return np.asarray((index >= span[:, 0][self.line]) & (index <= span[:, 1][self.line]))

    def with_values(self, **columns: Array) -> "Centrelines":
        lines = copy(self)  # With what has been worked out from the points.
        vars(lines)["values"] = {**self.values, **columns}
        return lines

    def gathered(self, index: Array, starts: Array, ends: Array) -> "Centrelines":
        """Other lines, made of the points `index`."""
        values = {name: column[index] for name, column in self.values.items()}
        return Centrelines(self.points.take(index, axis=0), starts, ends, values)

    def select(self, keep: Array) -> "Centrelines":
        """The lines for which the bool array `keep` holds."""
        index = np.flatnonzero(keep[self.line])
        return self.gathered(index, offsets(np.diff(self.starts)[keep]), self.ends[keep])

    def without(self, rows: Array) -> "Centrelines":
        """With the lines `rows` removed, and the rest `merged`."""
        return self.merged(np.bincount(rows, minlength=len(self)) == 0) if len(rows) else self

    def merged(self, keep: Array | slice = slice(None)) -> "Centrelines":
        """The lines to `keep`, with those that meet at a node of degree 2 joined into one."""
        ends, tips = self.ends[keep], self.tips[keep].ravel()
        entered, bounds = chains(ends)
        index, starts = _run_through(tips[entered], tips[entered ^ 1], bounds)
        outermost = np.stack([entered[bounds[:-1]], entered[bounds[1:] - 1] ^ 1], axis=1)
        return self.gathered(index, starts, ends.ravel()[outermost])

    def split(self, at: Array) -> tuple["Centrelines", Array]:
        """Cut at the points `at`. Also returns the node at each, which is a new one unless it is a line's end."""
        inner = np.setdiff1d(at, self.tips)
        node = np.zeros(len(self.points), np.int64)
        node[inner] = self.ends.max(initial=-1) + 1 + np.arange(len(inner))
        node[self.tips] = self.ends
        tips = np.sort(np.concatenate([self.tips.ravel(), inner, inner])).reshape(-1, 2)
        index = np.sort(np.concatenate([np.arange(len(self.points)), inner]))
        return self.gathered(index, offsets(tips[:, 1] - tips[:, 0] + 1), node[tips]), node[at]

    def plus(self, *others: "Centrelines") -> "Centrelines":
        """These lines and `others`, which have the same columns and number their nodes alike."""
        parts = (self, *others)
        return Centrelines(
            np.concatenate([part.points for part in parts]),
            offsets(np.concatenate([np.diff(part.starts) for part in parts])),
            np.concatenate([part.ends for part in parts]),
            {name: np.concatenate([part.values[name] for part in parts]) for name in self.values},
        )

    def map(self, function: Callable[["Part"], T], job: Job) -> list[T]:
        """`function` of one or more parts that hold all lines between them, whatever the job's threads."""
        count = len(self.points) // _POINTS_PER_PART + 1
        firsts = np.unique(np.searchsorted(self.starts[:-2], np.arange(count) * len(self.points) // count))

        def of_rows(rows: tuple[int, int]) -> T:
            first, stop = rows
            span = slice(self.starts[first], self.starts[stop])
            values = {name: column[span] for name, column in self.values.items()}
            own = self.points[span], self.starts[first : stop + 1] - span.start, self.ends[first:stop], values
            return function(Part(*own, whole=self, rows=slice(first, stop), at=span))

        return job.map(of_rows, pairwise([*firsts, len(self)]))

    def remade(self, function: Callable[["Part"], "Centrelines"], job: Job) -> "Centrelines":
        """The lines that `function` makes of each part."""
        return Centrelines.plus(*self.map(function, job))

    def resampled(self, pitch_um: float) -> "Centrelines":
        """With three or more evenly spaced points a line, about `pitch_um` apart, with the nearest old values."""
        intervals = np.maximum(np.floor(self.lengths / pitch_um + 1 - HALF), 2).astype(np.int64)
        starts = offsets(intervals + 1)
        points, nearest = _interpolate(self.points, self.starts, self.arc, starts)
        return Centrelines(
            points, starts, self.ends, {name: column[nearest] for name, column in self.values.items()}
        )

    def smoothed(
        self, scale_um: Array, towards: tuple[Array, Array] | None = None, order: int = 3
    ) -> "Centrelines":
        """Evenly spaced lines without their wiggles below each line's `scale_um`.

        This is Whittaker's smoother, which unlike a moving average hardly shrinks a bend. The ends stay where
        they are, unless `towards` gives (n, 3) targets for the points and (n,) weights. Where the weights are low, a
        line runs on straight with `order` 2, and keeps its curvature with 3.
        """
        pitch = np.maximum(self.lengths / (np.diff(self.starts) - 1), scale_um / _STIFFEST)
        stiffness, difference = (scale_um / pitch) ** (2 * order), np.diff(np.eye(_BAND), order, axis=0)[0]
        pinned = np.ones(len(self.points))
        pinned[self.tips] = 1e12
        targets, weights = towards or (self.points, pinned)
        points = _whittaker(targets, self.starts, weights, stiffness, difference, order)
        if towards is None:
            points[self.tips] = self.points[self.tips]
        return replace(self, points=points)


@dataclass(frozen=True, kw_only=True)
class Part(Centrelines):
    """One thread's share of some lines."""

    whole: Centrelines
    rows: slice
    """Its lines among those of the `whole`."""
    at: slice
    """Its points among them."""

    @cached_property
    def degrees(self) -> Array:
        return self.whole.degrees[self.rows]


@kernel
def _measure(points: Array, starts: Array) -> tuple[Array, Array]:
    """The `steps` and the `arc` of lines through (n, 3) `points` in µm."""
    steps, arc = np.zeros(len(points)), np.zeros(len(points))
    for line in range(len(starts) - 1):
        total = 0.0
        for i in range(starts[line] + 1, starts[line + 1]):
            square = 0.0
            for k in range(3):
                square += (points[i, k] - points[i - 1, k]) ** 2
            total += math.sqrt(square)
            steps[i], arc[i] = math.sqrt(square), total
    return steps, arc


@kernel
def _tangents(points: Array, starts: Array, at: Array, line: Array) -> Array:
    """(m, 3) unit vectors along the chord between the neighbours of each point `at` on its `line`, or else along z."""
    tangents = np.empty((len(at), 3))
    for i, point in enumerate(at):
        before, after = max(point - 1, starts[line[i]]), min(point + 1, starts[line[i] + 1] - 1)
        square = 0.0
        for k in range(3):
            square += (points[after, k] - points[before, k]) ** 2
        per_um = 1 / math.sqrt(square)
        for k in range(3):
            tangents[i, k] = (points[after, k] - points[before, k]) * per_um if square > 1e-18 else k == 0
    return tangents


@kernel
def _run_through(firsts: Array, lasts: Array, bounds: Array) -> tuple[Array, Array]:
    """The points of joined lines, and their `starts`. Line `i` is the runs `bounds[i] : bounds[i + 1]`, each of which
    goes up or down from one of the (n,) `firsts` to its last point. A point that two runs share is taken once."""
    count = len(bounds) - 1
    for run in range(len(firsts)):
        count += abs(lasts[run] - firsts[run])
    index, starts, count = np.empty(count, np.int64), np.zeros(len(bounds), np.int64), 0
    for line in range(len(bounds) - 1):
        for run in range(bounds[line], bounds[line + 1]):
            step = 1 if lasts[run] > firsts[run] else -1
            for along in range(int(run > bounds[line]), abs(lasts[run] - firsts[run]) + 1):
                index[count] = firsts[run] + step * along
                count += 1
        starts[line + 1] = count
    return index, starts


@kernel
def _interpolate(points: Array, starts: Array, arc: Array, new_starts: Array) -> tuple[Array, Array]:
    """Evenly spaced (m, 3) points in µm along each line, as many as `new_starts` says, and the nearest old ones."""
    result, nearest = np.empty((new_starts[-1], 3)), np.empty(new_starts[-1], np.int64)
    for line in range(len(starts) - 1):
        before, last = starts[line], starts[line + 1] - 1
        intervals = new_starts[line + 1] - new_starts[line] - 1
        for place in range(intervals + 1):
            wanted, new = arc[last] * place / intervals, new_starts[line] + place
            while before < last - 1 and (arc[before + 1] < wanted or place == intervals):
                before += 1
            step = max(arc[before + 1] - arc[before], 1e-12)
            part = 1.0 if place == intervals else (wanted - arc[before]) / step
            nearest[new] = before + (part > 0.5)
            for k in range(3):
                result[new, k] = (1 - part) * points[before, k] + part * points[before + 1, k]
    return result, nearest


@kernel
def _whittaker(
    points: Array, starts: Array, weights: Array, stiffness: Array, difference: Array, order: int
) -> Array:
    """Minimise Σ weight |x − point|² + stiffness Σ |difference ∗ x|² for each line, by banded elimination.

    `points` and the result are (n, 3) in µm, `weights` is (n,) and `stiffness` (lines,). The `difference` of that
    `order` is padded to `_BAND` with zeros, and so is each line, so that all inner loops have a fixed length.
    """
    result = np.empty((len(points), 3))
    rows = np.empty((len(points) + _BAND, _BAND + 3))  # One line's band, and its three right-hand sides.
    for line in range(len(starts) - 1):
        start, count = starts[line], starts[line + 1] - starts[line]
        rows[: count + _BAND] = 0.0
        for i in range(count):
            rows[i, 0] += weights[start + i]
            for k in range(3):  # Far from 0, the large weights would cost digits.
                rows[i, _BAND + k] += weights[start + i] * (points[start + i, k] - points[start, k])
            own = stiffness[line] * (i + order < count)
            for a in range(_BAND):
                for b in range(a, _BAND):
                    rows[i + a, b - a] += own * difference[a] * difference[b]
            rows[i, 0] = inverse = 1 / rows[i, 0]
            for a in range(1, _BAND):
                factor = rows[i, a] * inverse
                for b in range(a, _BAND):
                    rows[i + a, b - a] -= factor * rows[i, b]
                for k in range(_BAND, _BAND + 3):
                    rows[i + a, k] -= factor * rows[i, k]
        for back in range(count):
            i = max(count - 1 - back, 0)
            for k in range(3):
                value = rows[i, _BAND + k]
                for a in range(1, _BAND):
                    value -= rows[i, a] * rows[i + a, _BAND + k]
                rows[i, _BAND + k] = value * rows[i, 0]
                result[start + i, k] = rows[i, _BAND + k] + points[start, k]
    return result
