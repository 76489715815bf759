"""Small scans side by side, each on one core.

They get processes, since much of a small scan's time goes to Python itself, which threads would have to take in turns.
This module imports little, so that a new process is deaf to Ctrl-C before it loads the libraries.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from multiprocessing import connection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from octa_rt.pipelines.base import BasePipeline
    from octa_rt.study.batch.recipe import Recipe
    from octa_rt.study.batch.task import Outcome, Task

_AHEAD = 4
"""Scans handed out for each process, so that none idles while a slow one is waited for."""

_recipe: "Recipe"
_cancel = threading.Event()


def run_side_by_side(
    tasks: Sequence["Task"],
    recipe: "Recipe",
    count: int,
    run_here: Callable[["Task"], "Outcome"],
    report: Callable[["Outcome"], object],
) -> None:
    """Spread `tasks` over `count` processes, and `report` them in order.

    What fails there is left to `run_here`, once the processes are idle. It may only have needed more than its share of
    the memory, and a process that dies loses nothing.
    """
    waiting, given = deque(tasks[1:]), deque[Future["Outcome"]]()
    try:
        with _processes(recipe, count) as pool:
            # The first scan fills the time in which they start, and compiles the kernels for them if need be.
            report(run_here(tasks[0]))
            for task in tasks[1:]:
                with suppress(RuntimeError, OSError):  # A process has died, and the pool with it.
                    while pool and waiting and len(given) < _AHEAD * count:
                        given.append(pool.submit(_attempt, waiting[0]))
                        waiting.popleft()
                outcome = _success(given[0]) if given else None
                if outcome is None:
                    wait(given)
                (given or waiting).popleft()
                report(outcome or run_here(task))
    except KeyboardInterrupt:
        for future in given:  # These may have been saved meanwhile.
            if future.done() and not future.cancelled() and (outcome := _success(future)):
                report(outcome)
        raise


def _success(future: Future["Outcome"]) -> "Outcome | None":
    return None if future.exception() or future.result().status == "failed" else future.result()


@contextmanager
def _processes(recipe: "Recipe", count: int) -> Iterator[ProcessPoolExecutor | None]:
    """None if the system allows none. Leaving cancels the analyses, and waits for the results that are being saved."""
    with ExitStack() as stack:
        listening, stopping = map(stack.enter_context, multiprocessing.Pipe(duplex=False))
        try:
            arguments = (pickle.dumps(recipe), listening)
            pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start, arguments)
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(stopping.close)
            for _ in range(count):
                pool.submit(int)  # A process starts only when there is something for it to do.
        except (OSError, RuntimeError):
            pool = None
        yield pool


def _start(recipe: bytes, listening: Any) -> None:
    """The batch's own process hears Ctrl-C, and closes the pipe. If it is killed, this one ends too."""
    global _recipe

    def follow() -> None:
        connection.wait([listening])
        _cancel.set()
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, name="octa_rt-follow", daemon=True).start()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Or each process would keep threads spinning on every core.
    _recipe = pickle.loads(recipe)


@cache
def _pipeline() -> "BasePipeline":
    return _recipe.open()


def _attempt(task: "Task") -> "Outcome":
    from octa_rt.study.batch.task import analyse, attempt

    return attempt(task, _recipe, lambda: analyse(_pipeline(), task, _recipe, cancel=_cancel))
