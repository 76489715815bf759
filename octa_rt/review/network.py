"""A graph that can be changed in a time that does not grow with its size.

An id always names the same centreline: a segment that is cut or merged gives way to new ones.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.graph.centrelines import Centrelines, norms
from octa_rt.graph.tracing import offsets

MARKS = {"penetrating": "", "arteriole": "venule", "venule": "arteriole"}
"""The flags that belong to a whole vessel, each with the one that it rules out."""


@dataclass(frozen=True, eq=False)
class Segment:
    ends: tuple[int, int]
    points: Array
    values: Mapping[str, Array]

    facts: dict[str, Any] = field(default_factory=dict, init=False)
    """Its measures, filled in when it enters the graph."""

    def part(self, rows: slice, ends: tuple[int, int]) -> "Segment":
        return Segment(ends, self.points[rows], {name: column[rows] for name, column in self.values.items()})

    def starting_at(self, node: int) -> "Segment":
        return self if self.ends[0] == node else self.turned()

    def turned(self) -> "Segment":
        return self.part(slice(None, None, -1), (self.ends[1], self.ends[0]))

    def flagged(self, name: str, value: bool) -> "Segment":
        flags = {name: value} | ({MARKS[name]: False} if value and MARKS.get(name) else {})
        return replace(
            self, values={**self.values, **{key: np.full(len(self.points), on) for key, on in flags.items()}}
        )


def as_lines(segments: Sequence[Segment]) -> Centrelines:
    return Centrelines(
        np.concatenate([segment.points for segment in segments]),
        offsets(np.array([len(segment.points) for segment in segments], np.int64)),
        np.array([segment.ends for segment in segments], np.int64),
        {name: np.concatenate([segment.values[name] for segment in segments]) for name in segments[0].values},
    )


def as_segments(lines: Centrelines) -> list[Segment]:
    whole, starts = Segment((0, 0), lines.points, lines.values), lines.starts.tolist()
    return [
        whole.part(slice(starts[i], starts[i + 1]), (a, b)) for i, (a, b) in enumerate(lines.ends.tolist())
    ]


@dataclass(frozen=True)
class Change:
    """Segments by their ids. One that was only marked is on both sides."""

    removed: Mapping[int, Segment]
    added: Mapping[int, Segment]

    def undone(self) -> "Change":
        return Change(self.added, self.removed)


class EditableGraph:
    def __init__(self, segments: Mapping[int, Segment], first_free_node: int) -> None:
        self.segments: dict[int, Segment] = {}
        self.at_node: defaultdict[int, list[int]] = defaultdict(list)
        """The segment of each end that is at a node."""

        self.next_id, self.next_node = 0, first_free_node
        self._boxes = np.empty((0, 2, 3))
        self._successors: dict[int, list[int]] = {}
        self.apply(Change({}, segments))

    def __getitem__(self, segment_id: int) -> Segment:
        try:
            return self.segments[operator.index(segment_id)]
        except TypeError:
            raise InputError(f"A segment's id is a whole number, not {segment_id!r}.") from None
        except KeyError:
            pass
        if segment_id not in self._successors:
            raise InputError(f"There is no segment {segment_id}.")
        made = ", ".join(map(str, self._successors[segment_id]))
        raise InputError(
            f"An edit has removed segment {segment_id}" + (f", and made {made}." if made else ".")
        )

    def apply(self, change: Change) -> None:
        self.next_id = max(self.next_id, max(change.added, default=-1) + 1)
        if self.next_id > len(self._boxes):
            self._boxes = np.concatenate([self._boxes, np.full((self.next_id, 2, 3), np.inf)])
        for key in change.removed:
            for node in self.segments.pop(key).ends:
                self.at_node[node].remove(key)
            self._boxes[key], self._successors[key] = np.inf, list(change.added)
        for key, segment in change.added.items():
            self.segments[key] = segment
            self._boxes[key] = segment.points.min(axis=0), segment.points.max(axis=0)
            for node in segment.ends:
                self.at_node[node].append(key)
                self.next_node = max(self.next_node, node + 1)

    def free_ends(self, segment: Segment) -> list[int]:
        """The rows, 0 or -1, of those of its ends that meet no other."""
        return [row for row, node in zip((0, -1), segment.ends, strict=True) if len(self.at_node[node]) == 1]

    def within(self, low: Array, high: Array) -> list[int]:
        """The segments whose bounding boxes meet this box."""
        meets = (self._boxes[:, 0] <= high) & (self._boxes[:, 1] >= low)
        return list(np.flatnonzero(meets.all(axis=1)).tolist())


class Draft:
    """A change in the making. The network stays as it is."""

    def __init__(self, network: EditableGraph) -> None:
        self._network = network
        self._removed: dict[int, Segment] = {}
        self._added: list[Segment] = []
        self._next_node = network.next_node

    def remove(self, segment_id: int) -> None:
        self._removed[segment_id] = self._network[segment_id]

    def add(self, segment: Segment) -> None:
        self._added.append(segment)

    def new_node(self) -> int:
        self._next_node += 1
        return self._next_node - 1

    def cut(self, segment_id: int, places: Collection[Array]) -> list[tuple[int, Array]]:
        """The node and the point of a segment that are nearest to each place. It is cut where there is none yet."""
        segment = self._network[segment_id]
        rows = [int(np.argmin(norms(segment.points - place))) for place in places]
        nodes = {0: segment.ends[0], len(segment.points) - 1: segment.ends[1]}
        if inner := sorted(set(rows) - set(nodes)):
            nodes |= {row: self.new_node() for row in inner}
            self.remove(segment_id)
            at_face = segment.values["at_face"].copy()
            at_face[inner] = False
            segment = replace(segment, values={**segment.values, "at_face": at_face})
            for first, last in itertools.pairwise(sorted(nodes)):
                self.add(segment.part(slice(first, last + 1), (nodes[first], nodes[last])))
        return [(nodes[row], segment.points[row]) for row in rows]

    def trim(self, segment_id: int, kept: Array) -> None:
        """Leave of a segment the runs of its points that are `kept`. Each ends at a face, half a step past its last."""
        segment = self._network[segment_id]
        self.remove(segment_id)
        for start, stop in np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2):
            is_cut = np.array([start > 0, stop < len(kept)])
            rows, tips = np.arange(start - is_cut[0], stop + is_cut[1]), np.array([0, -1])[is_cut]
            own = rows.clip(start, stop - 1)
            values = {name: column[own] for name, column in segment.values.items()}
            values["at_face"][tips], values["measured"][tips] = True, False
            a, b = (self.new_node() if cut else end for cut, end in zip(is_cut, segment.ends, strict=True))
            self.add(Segment((a, b), (segment.points[rows] + segment.points[own]) / 2, values))

    def meeting(self, node: int) -> list[Segment]:
        """The segment of each end that would be at `node`."""
        kept = [self._network[key] for key in self._network.at_node.get(node, ()) if key not in self._removed]
        return kept + [segment for segment in self._added for end in segment.ends if end == node]

    def finish(self, keep_marks: bool) -> Change:
        """Merge the segments that now meet in twos, as tracing would, and number the new ones.

        With `keep_marks`, a merged segment has a mark if either part had it and neither its opposite. Otherwise it
        has the mark if most of it had.
        """
        touched = {node for segment in (*self._removed.values(), *self._added) for node in segment.ends}
        for node in sorted(touched):
            pair = self.meeting(node)
            if len(pair) == 2 and pair[0] is not pair[1]:
                for key in self._network.at_node.get(node, ()):
                    self.remove(key)
                self._added = [segment for segment in self._added if segment not in pair]
                merged = _merged(node, pair)
                marks = {name for name in MARKS for part in pair if part.values[name].mean() > 0.5}
                for name in marks if keep_marks else ():
                    merged = merged if MARKS[name] in marks else merged.flagged(name, True)
                self.add(merged)
        ordered = sorted(self._added, key=lambda segment: (sorted(segment.ends), len(segment.points)))
        return Change(self._removed, dict(enumerate(ordered, self._network.next_id)))


def _merged(node: int, pair: Iterable[Segment]) -> Segment:
    first, second = sorted(
        (segment.starting_at(node) for segment in pair), key=lambda part: (part.ends[1], len(part.points))
    )
    lines = as_lines([first.turned(), second.part(slice(1, None), second.ends)])
    return Segment((first.ends[1], second.ends[1]), lines.points, lines.values)
