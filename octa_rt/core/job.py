"""One run's threads, memory, progress, cancellation and stage timings."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from pathlib import Path
from threading import Semaphore
from typing import Protocol, TypeVar

from octa_rt.core.errors import Cancelled, InputError
from octa_rt.core.memory import MemoryPlan

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[str, float], object]
"""Called on the caller's thread with a stage's name and the fraction of it that is done."""


class Event(Protocol):
    def is_set(self) -> bool: ...


def thread_count(threads: int | None) -> int:
    """`threads`, or by default the cores that this process may use."""
    if threads is None:
        return _usable_cores()
    if threads < 1:
        raise InputError(f"The number of threads must be 1 or more, not {threads}.")
    return threads


def _usable_cores() -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        with suppress(OSError, ValueError):  # A container's share. Without one it is absent, or "max".
            quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
            cores = min(cores, math.ceil(quota / period))
    return cores


class Job:
    """Passed to every stage. A stage cuts its work into pieces of well under a second for `map`."""

    def __init__(
        self,
        threads: int | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
        memory_gib: float | None = None,
    ) -> None:
        self.threads = thread_count(threads)
        self.memory = MemoryPlan(memory_gib, self.threads)
        self.cores = Semaphore(self.threads - 1)
        """A thread holds one while it works, so that tasks side by side keep to `threads`. The caller has the last."""
        self.timings_s: dict[str, float] = {}
        self._progress = progress
        self._cancel = cancel
        self._stage: str | None = None
        self._done = 0.0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Time and report a stage. Stages do not nest; the times of a repeated name add up."""
        self._stage, self._done = name, 0.0
        start = time.perf_counter()
        self.report(0.0)
        yield
        self.timings_s[name] = self.timings_s.get(name, 0.0) + time.perf_counter() - start
        self.report(1.0)
        self._stage = None

    def check(self) -> None:
        """Raise `Cancelled` if the caller asked for it."""
        if self._cancel is not None and self._cancel.is_set():
            raise Cancelled("The job was cancelled.")

    def report(self, fraction: float) -> None:
        """Say how much of the current stage is done. What the caller sees never goes back."""
        self.check()
        if self._progress is not None and self._stage is not None and fraction >= self._done:
            self._done = fraction
            self._progress(self._stage, fraction)

    def map(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        *,
        threads: int | None = None,
        report: bool = False,
    ) -> list[R]:
        """`function` of each item, in order, on the job's threads or on at most `threads` of them.

        `report` says that these items are the bulk of the stage, so that they drive its progress.
        """
        pieces = list(items)
        workers = min(threads or self.threads, self.threads, len(pieces))

        def run(piece: T) -> R:
            self.check()
            return function(piece)

        def gathered(results: Iterator[R]) -> Iterator[R]:
            for done, result in enumerate(results, 1):
                if report and done < len(pieces):
                    self.report(done / len(pieces))
                yield result

        if workers <= 1:
            return list(gathered(map(run, pieces)))
        pool = ThreadPoolExecutor(workers, thread_name_prefix="octa_rt")
        with self.waiting():
            try:
                return list(gathered(pool.map(partial(self.on_a_core, run), pieces)))
            finally:
                pool.shutdown(cancel_futures=True)

    def on_a_core(self, function: Callable[..., R], *arguments: object) -> R:
        """Call `function` from a further thread, once one of the job's cores is free."""
        with self.cores:
            return function(*arguments)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Leave this thread's core to the job's other threads."""
        self.cores.release()
        try:
            yield
        finally:
            self.cores.acquire()

    @contextmanager
    def meanwhile(self, task: Callable[["Job"], R]) -> Iterator[Callable[[], R]]:
        """Do `task` beside a block that leaves cores idle, or else when its result is asked for."""
        if self.threads == 1:
            yield partial(task, self)
            return
        pool = ThreadPoolExecutor(1, thread_name_prefix="octa_rt")
        future = pool.submit(self.on_a_core, task, copy(self))

        def result() -> R:
            with self.waiting():
                return future.result()

        try:
            yield result
        finally:
            with self.waiting():
                pool.shutdown()

    def map_range(
        self, function: Callable[[int, int], R], length: int, step: int, *, report: bool = False
    ) -> list[R]:
        """`function(start, stop)` over `range(length)` in pieces of `step`, whatever the thread count."""
        return self.map(lambda i: function(i, min(i + step, length)), range(0, length, step), report=report)

    def map_slabs(
        self, function: Callable[[int, int], R], shape: tuple[int, ...], *, report: bool = False
    ) -> list[R]:
        """`function(z0, z1)` over the depth slices of a volume, a few million voxels at a time."""
        return self.map_range(function, shape[0], max(1, 2**22 // (shape[1] * shape[2])), report=report)
