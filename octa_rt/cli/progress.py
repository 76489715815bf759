"""What a command shows while it works and when it is done."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from octa_rt.core.kind import Kind

if TYPE_CHECKING:
    from octa_rt.core.job import Progress


@contextmanager
def progress_bars() -> Iterator["Progress"]:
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


def print_result(summary: Mapping[str, Any], folder: Path, prefix: str = "") -> None:
    """A line on a result that has just been saved, and what else the user should know of it."""
    if (kind := Kind(summary["kind"])) is Kind.CHORIOCAPILLARIS:
        parts = [_figure("flow deficits {:.1%}", summary["flow_deficit_fraction"])]
    elif kind.is_eye:
        parts = [_figure("vessel density {:.1%} in 2D", summary["vessel_density_2d"])]
        if layers := summary.get("layers"):
            parts += [_figure("{:.1%} in 3D", summary["vessel_density_3d"])]
            parts += [f"{layers['a_lines_left_out']:,} A-lines left out"]
        parts += [_figure("FAZ {:.3f} mm²", summary["faz_area_mm2"]) or "no FAZ measured"]
    else:
        length_um = summary["total_length_um"]
        parts = [
            _figure("{:,} segments", summary["n_segments"]),
            _figure("{:,.2f} mm of vessel", length_um and length_um / 1000),
            _figure("{:.1%} of the volume", summary.get("vessel_volume_fraction")),
        ]
    parts += [f"in {sum(summary['timings_s'].values()):.1f} s on {summary['device']}: {folder}"]
    print(prefix + ", ".join(filter(None, parts)), flush=True)
    print_notices(summary, folder, prefix)


def _figure(style: str, value: float | None) -> str:
    """Empty for a value that was withheld."""
    return "" if value is None else style.format(value)


def print_notices(summary: Mapping[str, Any], folder: Path, prefix: str = "") -> None:
    """What the save did with the user's changes and reviews, and the result's warnings."""
    from octa_rt.results.journal import notice

    if text := notice(folder):
        print(text, flush=True)
    for warning in summary["warnings"]:
        print(
            f"octa-rt: warning: {prefix}{warning['message']} ({warning['code']})", file=sys.stderr, flush=True
        )


def print_stand_in(table: Path | None) -> None:
    """`table` is where the cohort's table has been written."""
    if table and table.name != "cohort.csv":
        print(
            f"octa-rt: cohort.csv cannot be replaced, as happens while it is open in Excel. The new table is kept "
            f"beside it as {table}. Close cohort.csv, and the next run brings it up to date.",
            file=sys.stderr,
            flush=True,
        )
