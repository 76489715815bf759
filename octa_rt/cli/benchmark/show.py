"""Benchmark records as a table and a chart, one column or bar for each configuration of each computer."""

from collections.abc import Mapping
from pathlib import Path

from rich.console import Console
from rich.table import Table

from octa_rt.cli.benchmark.record import Record, Timing

_FIGURES = {
    "loading the models (s)": ("load_s", 1, ".2f"),
    "million voxels a second": ("voxels_per_s", 1e6, ".1f"),
    "volumes an hour": ("volumes_per_hour", 1, ".0f"),
    "peak host memory (GiB)": ("peak_host_gib", 1, ".2f"),
    "peak GPU memory (GiB)": ("peak_gpu_gib", 1, ".2f"),
    "Dice with cpu exact": ("dice_with_exact", 1, ".4f"),
}


def print_table(records: Mapping[str, Record]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width, 28 + 24 * len(_columns(records)))
    for name, record in records.items():
        computer = record.computer
        gpu = computer.gpu or f"no GPU ({computer.why_not_cuda})"
        console.print(f"{name}: {computer.cpu}, {computer.cores} cores, {computer.memory_gib:.0f} GiB, {gpu}")
        console.print(
            ", ".join([computer.system, *(f"{key} {value}" for key, value in record.versions.items())])
        )
    console.print(f"{record.job}. Seconds: median of the warm runs, their range, and (the first run).")
    console.print(_table(records))
    for name, record in records.items():
        if scaling := record.scaling:
            expected = (f"{n}: {s:.1f} s ({scaling.host_s[n]:.1f} s)" for n, s in scaling.total_s.items())
            console.print(
                f"{name}: the stages that a GPU does not run are {scaling.serial_share:.0%} serial. Expected from file "
                f"to graph, by number of cores (and without the networks): {', '.join(expected)}."
            )


def write_chart(records: Mapping[str, Record], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    columns = _columns(records)
    figure = Figure((10, 2.2 + 0.55 * len(columns)), layout="constrained")
    axes, starts = figure.subplots(), [0.0] * len(columns)
    for i, stage in enumerate(stage for stage in _stages(columns) if stage != "total"):
        times = [row.median_s.get(stage, 0.0) for row in columns.values()]
        bars = axes.barh(
            range(len(columns)), times, left=starts, label=stage, color=colormaps["tab20"](i % 20)
        )
        starts = [start + seconds for start, seconds in zip(starts, times, strict=True)]
    axes.bar_label(bars, [f" {row.median_s['total']:.1f} s" for row in columns.values()])
    axes.set_yticks(range(len(columns)), list(columns), parse_math=False)
    axes.set(xlabel="seconds, median of the warm runs", xlim=(0, 1.12 * max(starts)))
    axes.set_title(next(iter(records.values())).job, parse_math=False)
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=7, frameon=False, fontsize="small")
    figure.savefig(path, dpi=120)


def _columns(records: Mapping[str, Record]) -> dict[str, Timing]:
    return {
        f"{name if len(records) > 1 else ''} {row.device} {row.precision}".strip(): row
        for name, record in records.items()
        for row in record.configurations
    }


def _stages(columns: Mapping[str, Timing]) -> list[str]:
    return list(dict.fromkeys(stage for row in columns.values() for stage in row.median_s))


def _table(records: Mapping[str, Record]) -> Table:
    columns, table = _columns(records), Table("stage")
    for name in columns:
        table.add_column(name, justify="right")

    def seconds(row: Timing, stage: str) -> str:
        if stage not in row.median_s:
            return ""
        return f"{row.median_s[stage]:.2f} ±{row.spread_s[stage] / 2:.2f} ({row.first_run_s[stage]:.2f})"

    for stage in _stages(columns):
        table.add_row(stage, *(seconds(row, stage) for row in columns.values()), end_section=stage == "total")
    for label, (key, unit, style) in _FIGURES.items():
        table.add_row(
            label,
            *(
                "" if getattr(row, key) is None else format(getattr(row, key) / unit, style)
                for row in columns.values()
            ),
        )
    reduced = ([n for n, file in row.model_files.items() if "-fast." in file] for row in columns.values())
    table.add_row("in int8 or float16", *("\n".join(names) or "none" for names in reduced))
    return table
