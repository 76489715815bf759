"""A cortex scan that is analysed while it is acquired."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from octa_rt.core import boxes
from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import Cancelled, InputError
from octa_rt.core.job import Event, Job, Progress
from octa_rt.core.paging import paging_out
from octa_rt.core.settings import Settings
from octa_rt.core.zone import Zone
from octa_rt.filters.levels import canonical
from octa_rt.filters.region import find_region
from octa_rt.io.layout import shape_text
from octa_rt.io.options import flipped_axes
from octa_rt.io.padding import unpadded_box
from octa_rt.io.scan import load_scan, settings_for
from octa_rt.io.volume import Volume
from octa_rt.pipelines.regions import RegionChoice
from octa_rt.results.result import Result
from octa_rt.segment.cortex import working_shape
from octa_rt.segment.head_start import HeadStart
from octa_rt.segment.preparation import network_input

if TYPE_CHECKING:
    from octa_rt.pipelines.cortex import Pipeline

_LEAST_B_SCANS = 128
"""Fewer tell too little of the scan's brightness, and are mostly the networks' halo."""
_ROUND_B_SCANS, _MOST_ROUNDS = 160, 6
"""Work begins anew after so many B-scans. Each round costs a halo, and a look at all B-scans so far."""
_LAST_ROUND = 7 / 8
"""The share of the scan at which the last round begins, so that it can end with the scan."""
_OF_THE_WHOLE_SCAN = ("oct", "oct_variable", "region", "exclude")


@dataclass
class _Stop:
    """The host's `cancel`, or the scan's closing."""

    cancel: Event | None
    closed: bool = False

    def is_set(self) -> bool:
        return self.closed or (self.cancel is not None and self.cancel.is_set())


class Acquisition:
    """What `Pipeline.start` returns. Use it in a `with` block, which stops the work if the scan is given up."""

    def __init__(
        self,
        pipeline: "Pipeline",
        shape: Sequence[int],
        spacing_um: Sequence[float],
        axes: str,
        progress: Progress | None,
        cancel: Event | None,
        options: Mapping[str, Any],
    ) -> None:
        if not (isinstance(axes, str) and axes.lower().startswith("y")):
            raise InputError(
                f"B-scans are pushed along y, so the axes must begin with it, as yzx does, not {axes!r}."
            )
        if not (np.shape(shape) == (len(axes),) and all(isinstance(n, Integral) and n > 0 for n in shape)):
            raise InputError(f"The shape must be the scan's size along each of {axes}, not {shape!r}.")
        blank = np.broadcast_to(np.uint8(0), shape)
        self._pipeline, self._options, self._shape = pipeline, options, blank.shape
        self._progress, self._stop = progress, _Stop(cancel)
        own = {key: value for key, value in options.items() if key not in _OF_THE_WHOLE_SCAN}
        reading, self._settings = pipeline._split(own, Settings)
        self._loading: dict[str, Any] = {
            "spacing_um": spacing_um,
            "axes": axes,
            "settings": self._settings,
            **reading,
        }
        self._job = Job(pipeline.threads, cancel=self._stop, memory_gib=pipeline.memory_gib)
        self._job.cores.release()  # The caller only pushes.
        self._b_scans: Array | None = None
        self.pushed = 0
        """The number of B-scans so far."""
        self._head_start, self._rounds = HeadStart(pipeline.models), list[Future[None]]()
        # Preparing a round is largely serial, so it is done beside the networks of the round before.
        self._pool = ThreadPoolExecutor(min(self._job.threads, 2), thread_name_prefix="octa_rt-acquisition")
        shape, spacing = self._checked_grid(blank)
        self._due, self._choice = (
            self._plan(shape, spacing),
            self._checked_choice(shape, flipped_axes(reading)),
        )
        if "y" in flipped_axes(reading):  # The first B-scans are then the scan's last.
            self._due = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def push(self, b_scans: ArrayLike) -> None:
        """Add the next B-scan, or a stack of them. They are copied, and the call does not wait for any analysis."""
        self._check_open()
        given, total, each = np.asarray(b_scans), self._shape[0], self._shape[1:]
        stack = given[None] if given.shape == each else given
        if stack.shape[1:] != each or stack.dtype.kind not in "buifc":
            raise InputError(
                f"A B-scan of this scan is {shape_text(each)} numbers, but {shape_text(given.shape)} of {given.dtype} "
                "were pushed. Check the shape and the axes that it was started with."
            )
        if self.pushed + len(stack) > total:
            raise InputError(
                f"The scan was started with {total} B-scans, but {self.pushed + len(stack)} were pushed."
            )
        if self._b_scans is None:
            # Stored as (z, y, x), in which order it is analysed without another copy.
            order = np.argsort(["rzyx".index(letter) for letter in self._loading["axes"].lower()])
            stored = self._job.memory.zeros(np.take(self._shape, order).tolist(), stack.dtype)
            self._b_scans = stored.transpose(np.argsort(order))
        if not np.can_cast(stack.dtype, self._b_scans.dtype):
            raise InputError(
                f"The first B-scans were {self._b_scans.dtype}, so the others cannot be {stack.dtype}."
            )
        self._b_scans[self.pushed : self.pushed + len(stack)] = stack
        self.pushed += len(stack)
        while self._due and self._due[0] <= self.pushed:
            so_far = self._b_scans[: self._due.pop(0)]
            self._rounds.append(
                self._pool.submit(self._job.on_a_core, self._advance, so_far, tuple(self._rounds))
            )

    def finish(self) -> Result:
        """Wait for the result, once all B-scans have been pushed."""
        self._check_open()
        if self.pushed < self._shape[0]:
            raise InputError(
                f"Only {self.pushed} of the scan's {self._shape[0]} B-scans were pushed. Push the rest."
            )
        with self, paging_out():
            for each in self._rounds:
                each.result()
            job = Job(self._job.threads, self._progress, self._stop, self._pipeline.memory_gib)
            spacing_um, axes = self._loading["spacing_um"], self._loading["axes"]
            return self._pipeline._run(
                self._taken(), spacing_um, job, self._head_start, axes=axes, **self._options
            )

    def close(self) -> None:
        """Stop the work and free its memory."""
        self._stop.closed = True
        self._pool.shutdown(cancel_futures=True)
        self._b_scans, self._head_start, self._rounds = None, HeadStart(self._pipeline.models), []
        self._choice = RegionChoice()

    def _check_open(self) -> None:
        if self._stop.closed:
            raise RuntimeError("This scan has been finished or closed.")
        self._job.check()

    def _taken(self) -> Array:
        b_scans, self._b_scans = self._b_scans, None
        assert b_scans is not None
        return b_scans

    def _checked_grid(self, blank: Array) -> tuple[tuple[int, ...], Spacing]:
        """The scan's (z, y, x) shape and spacing. What is wrong with the options is refused now, before the scan."""
        grids = []

        def check(shape: tuple[int, ...], spacing: Spacing) -> None:
            self._pipeline._check_memory(self._job, self._settings, shape, spacing, pushed=True)
            grids.append((shape, spacing))
            raise Cancelled  # There are no voxels to read yet.

        with suppress(Cancelled):
            load_scan(blank, job=self._job, check_memory=check, **self._loading)
        self._job.check()
        return grids[0]

    def _checked_choice(self, shape: Sequence[int], flip: str) -> RegionChoice:
        axes = "".join(letter for letter in self._loading["axes"].lower() if letter in "zyx")
        scan = Volume(np.empty(0), None, {"shape": shape, "axes": axes, "axes_given": True, "flip": flip})
        return RegionChoice.load(self._options.get("region"), self._options.get("exclude"), scan, self._job)

    def _plan(self, shape: Sequence[int], spacing: Spacing) -> list[int]:
        """After how many B-scans each round begins."""
        last = int(_LAST_ROUND * shape[1])
        scale = working_shape(shape, spacing, self._pipeline.models)[1] / shape[1]
        step = max(math.ceil(_ROUND_B_SCANS / scale), last // _MOST_ROUNDS)
        counts = range(last, math.ceil(_LEAST_B_SCANS / scale) - 1, -step)
        # If y is resampled, a round must end where both grids have an edge.
        return sorted(
            min(range(n, n - step // 3, -1), key=lambda n: abs(math.remainder(n * scale, 1))) for n in counts
        )

    def _advance(self, b_scans: Array, before: Sequence[Future[None]]) -> None:
        job, models = self._job, self._pipeline.models
        # What is wrong with the first B-scans alone, such as that they are blank, is left for the whole scan to judge.
        with suppress(InputError), paging_out():
            reading = Job(job.threads, cancel=self._stop)  # With a memory plan of its own.
            reading.cores = job.cores
            volume = load_scan(b_scans, job=reading, **self._loading)
            assert volume.spacing_um is not None
            spacing, content = volume.spacing_um, unpadded_box(volume.data)
            stored = canonical(volume.data[content], settings_for(volume, self._settings).scale, job)
            bounds = self._choice.bounds(find_region(stored, spacing, job).bounds, content)
            scan, _ = network_input(stored, spacing, models, job, bounds)
            depths, _, width = boxes.extent(content)
            rows = working_shape((depths, self._shape[0] - content[1].start, width), spacing, models)[1]
            zone = Zone.of(bounds).resampled(stored.shape, scan.shape)
            del volume, stored
            with job.waiting():
                wait(before)
            runner = self._pipeline._open_engine().runner(scan.shape, job.memory.workspace(), job)
            self._head_start.advance(scan, zone, rows, runner, job)
