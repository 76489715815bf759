"""Network outputs from the B-scans that have arrived, kept for when the scan is whole.

They rest on the brightness and the region of only a part of the scan. So they are used only where the whole scan gives
the networks nearly the same input, and computed again elsewhere.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Box
from octa_rt.core.job import Job
from octa_rt.core.zone import Zone
from octa_rt.inference.blocks import Block
from octa_rt.inference.host_runner import Runner
from octa_rt.inference.model_set import ModelSet
from octa_rt.segment.cortex import Compute, Stage, stage_zones, stages_of

_MOST_CHANGE = 0.15
"""The mean change of the input, as a share of its mean, up to which B-scans are kept. Chance gives up to a tenth, which
moved simulated scans' lengths and diameters by under 0.5%. Strong vignetting gives more, and moved diameters by 2%."""
_MOST_SHIFT = 2
"""The voxels by which the region's top or bottom may have moved. The region is not found more exactly."""
_SEAM = 24
"""The voxels around a larger move that are computed again, since the networks saw a mirror image there."""
_SAMPLE = (3, 3, 7)
"""The steps between the voxels at which the inputs are compared."""


class HeadStart:
    """Boxes and zones are on the networks' grid. The last stage is left out, since it judges the mask as a whole."""

    def __init__(self, models: ModelSet) -> None:
        self._stages = stages_of(models)
        self.facts: dict[str, Any] = {}
        """What the summary says."""
        self._begin(())

    def advance(self, scan: Block, zone: Zone, rows: int, runner: Runner, job: Job) -> None:
        """Compute what is new in `scan` and its `zone`, which are the first of so many `rows`."""
        depths, arrived, width = scan.shape
        if (shape := (depths, rows, width)) != self._shape:
            self._begin(shape)
        first = self._done[0]
        self._bounds[:, first:arrived] = zone.first[first:], zone.stop[first:]
        zones = stage_zones(self._stages, Zone.of(self._bounds).grown([_MOST_SHIFT] * 3))
        blocks, stop = {"scan": Block(scan.values, scan.box, shape)}, arrived
        for number, (stage, own) in enumerate(zip(self._stages[:-1], zones, strict=False)):
            known, start, step = stop, self._done[number], stage.network.alignment[1]
            stop -= stop % step
            while stop > start and stage.reach(self._rows(start, stop), shape)[1].stop > known:
                stop -= step
            if number not in self._outputs:
                dtype = np.float32 if stage.network.threshold is None else bool
                self._outputs[number] = Block.whole(
                    job.memory.zeros(shape, dtype, boxes.extent(own.around(scan.box) or scan.box)[0])
                )
            if stop > start and (box := own.around(self._rows(start, stop))):
                self._outputs[number].within(box)[:] = stage.compute(blocks, box, runner, job, own).values
            blocks[stage.output], self._done[number] = self._outputs[number], max(start, stop)
        if self._done[0] > first:
            self._samples.append((first, self._done[0], self._sample(scan, first, self._done[0]).copy()))

    def resumed(self, scan: Block, zone: Zone) -> Compute:
        """What stands in for `Stage.compute` on the whole `scan`. It takes over the outputs, and completes them."""
        self.facts = {"share_done_while_scanning": 0.0}
        if scan.shape != self._shape:  # Padding at the scan's end has moved the grid.
            self._begin(())
            return Stage.compute
        early, outputs, kept = Zone.of(self._bounds), self._outputs, np.zeros(scan.shape[1], bool)
        depths = np.arange(0, scan.shape[0], _SAMPLE[0])[:, None, None]
        for first, stop, sample in self._samples:
            lines = np.s_[first : stop : _SAMPLE[1], :: _SAMPLE[2]]
            both = (depths >= np.maximum(early.first, zone.first)[lines]) & (
                depths < np.minimum(early.stop, zone.stop)[lines]
            )
            now = self._sample(scan, first, stop)[both].astype(np.int64)
            kept[first:stop] = np.abs(now - sample[both]).sum() <= _MOST_CHANGE * now.sum()
        self.facts["share_done_while_scanning"] = round(float(kept.mean()), 3)
        # An A-line that the early region lacked is one long move of its top.
        ends = np.where(early.stop > early.first, self._bounds, zone.stop), np.stack([zone.first, zone.stop])
        moved = (np.abs(ends[0] - ends[1]) > _MOST_SHIFT) & (zone.stop > zone.first) & kept[:, None]
        moves = np.stack([np.minimum(*ends), np.maximum(*ends)], 1) * moved[:, None]
        seams, done = [Zone.of(bounds).grown([_SEAM] * 3) for bounds in moves], self._done
        self._begin(())

        def compute(
            stage: Stage, blocks: Mapping[str, Block], box: Box, runner: Runner, job: Job, own: Zone
        ) -> Block:
            if (number := self._stages.index(stage)) not in outputs:
                return stage.compute(blocks, box, runner, job, own)
            output, reused = outputs.pop(number), (kept & (np.arange(len(kept)) < done[number]))[:, None]
            parts = [
                np.stack([np.maximum(own.first, s.first), np.minimum(own.stop, s.stop)]) * reused
                for s in seams
            ]
            for part in map(Zone.of, [np.stack([own.first, own.stop]) * ~reused, *parts]):
                if inner := part.around(box):
                    _paste(stage.compute(blocks, inner, runner, job, part), part, output, job)
            output.clear_outside(own, job)
            return Block(output.values, output.box, output.shape, in_volume=output.values)

        return compute

    def _begin(self, shape: tuple[int, ...]) -> None:
        self._shape, self._done = shape, [0] * len(self._stages)
        self._bounds = np.zeros((2, *shape[1:]), np.int32)
        self._outputs: dict[int, Block] = {}
        self._samples: list[tuple[int, int, Array]] = []

    def _rows(self, first: int, stop: int) -> Box:
        return slice(0, self._shape[0]), slice(first, stop), slice(0, self._shape[2])

    @staticmethod
    def _sample(scan: Block, first: int, stop: int) -> Array:
        return scan.values[:: _SAMPLE[0], first : stop : _SAMPLE[1], :: _SAMPLE[2]]


def _paste(block: Block, zone: Zone, onto: Block, job: Job) -> None:
    target, first = onto.within(block.box), block.box[0].start
    job.map(
        lambda z: np.copyto(target[z], block.values[z], where=zone.plane(first + z, block.box)),
        range(len(target)),
    )
