"""What a command shows while it works and when it is done."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from octa_rt.core.job import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar on stderr for each stage; in a log file, only their final state."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(file=sys.stderr), redirect_stdout=False) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def show(stage: str, fraction: float) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=1.0)
            elif fraction == 0:
                bars.reset(tasks[stage])
            bars.update(tasks[stage], completed=fraction)

        yield show


def describe(summary: Mapping[str, Any], folder: Path) -> str:
    """A line on a finished result."""
    line = (
        f"{summary['n_segments']:,} segments, {summary['total_length_um'] / 1000:,.2f} mm of vessel, "
        f"{summary['vessel_volume_fraction']:.1%} of the volume, "
        f"in {sum(summary['timings_s'].values()):.1f} s on {summary['device']}: {folder}"
    )
    return with_review_notice(line, folder)


def with_review_notice(text: str, folder: Path) -> str:
    """`text`, and a line if saving in `folder` has set a review aside."""
    notice = any(folder.glob("reviewed*")) and import_module("octa_rt.results.journal").notice(folder)
    return f"{text}\n{notice}" if notice else text
