"""Benchmark records as a table and a chart, one column or bar for each configuration of each computer."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from octa_rt.cli.benchmark.measure import FORMAT_VERSION
from octa_rt.core.errors import InputError

Record = Mapping[str, Any]

_FIGURES = {
    "loading the models (s)": ("load_s", 1, ".2f"),
    "million voxels a second": ("voxels_per_s", 1e6, ".1f"),
    "volumes an hour": ("volumes_per_hour", 1, ".0f"),
    "peak host memory (GiB)": ("peak_host_gib", 1, ".2f"),
    "peak GPU memory (GiB)": ("peak_gpu_gib", 1, ".2f"),
    "Dice with cpu exact": ("dice_with_exact", 1, ".4f"),
}


def read_records(paths: Sequence[Path]) -> dict[str, Record]:
    """By file name. They must have timed the same job."""
    records, jobs = {}, {}
    for path in paths:
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] != FORMAT_VERSION:
                raise ValueError(f"it has format {record['format_version']}")
            jobs[path] = _job(record)
            _table({"": record})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} cannot be read as the JSON of `octa-rt bench`: {error}") from None
        records[path.stem if len({p.stem for p in paths}) == len(paths) else str(path)] = record
    if len(set(jobs.values())) > 1:
        raise InputError(
            "These files timed different jobs: " + "; ".join(f"{p}: {job}" for p, job in jobs.items())
        )
    return records


def print_table(records: Mapping[str, Record]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width, 28 + 24 * len(_columns(records)))
    for name, record in records.items():
        computer = record["computer"]
        gpu = computer["gpu"] or f"no GPU ({computer['why_not_cuda']})"
        console.print(
            f"{name}: {computer['cpu']}, {computer['cores']} cores, {computer['memory_gib']:.0f} GiB, {gpu}"
        )
        console.print(
            ", ".join([computer["system"], *(f"{key} {value}" for key, value in record["versions"].items())])
        )
    console.print(f"{_job(record)}. Seconds: median of the warm runs, their range, and (the first run).")
    console.print(_table(records))


def write_chart(records: Mapping[str, Record], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    columns = _columns(records)
    figure = Figure((10, 2.2 + 0.55 * len(columns)), layout="constrained")
    axes, starts = figure.subplots(), [0.0] * len(columns)
    for i, stage in enumerate(stage for stage in _stages(columns) if stage != "total"):
        times = [row["median_s"].get(stage, 0.0) for row in columns.values()]
        bars = axes.barh(
            range(len(columns)), times, left=starts, label=stage, color=colormaps["tab20"](i % 20)
        )
        starts = [start + seconds for start, seconds in zip(starts, times, strict=True)]
    axes.bar_label(bars, [f" {row['median_s']['total']:.1f} s" for row in columns.values()])
    axes.set_yticks(range(len(columns)), list(columns), parse_math=False)
    axes.set(xlabel="seconds, median of the warm runs", xlim=(0, 1.12 * max(starts)))
    axes.set_title(_job(next(iter(records.values()))), parse_math=False)
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=7, frameon=False, fontsize="small")
    figure.savefig(path, dpi=120)


def _job(record: Record) -> str:
    scan = record["scan"]
    shape, spacing = ("×".join(f"{n:g}" for n in scan[key]) for key in ("shape", "spacing_um"))
    return f"{scan['name']}, {shape} voxels of {spacing} µm, {record['models']} networks"


def _columns(records: Mapping[str, Record]) -> dict[str, Record]:
    return {
        f"{name if len(records) > 1 else ''} {row['device']} {row['precision']}".strip(): row
        for name, record in records.items()
        for row in record["configurations"]
    }


def _stages(columns: Mapping[str, Record]) -> list[str]:
    return list(dict.fromkeys(stage for row in columns.values() for stage in row["median_s"]))


def _table(records: Mapping[str, Record]) -> Table:
    columns, table = _columns(records), Table("stage")
    for name in columns:
        table.add_column(name, justify="right")

    def seconds(row: Record, stage: str) -> str:
        if stage not in row["median_s"]:
            return ""
        return f"{row['median_s'][stage]:.2f} ±{row['spread_s'][stage] / 2:.2f} ({row['first_run_s'][stage]:.2f})"

    for stage in _stages(columns):
        table.add_row(stage, *(seconds(row, stage) for row in columns.values()), end_section=stage == "total")
    for label, (key, unit, style) in _FIGURES.items():
        table.add_row(
            label, *("" if row[key] is None else format(row[key] / unit, style) for row in columns.values())
        )
    reduced = ([n for n, file in row["model_files"].items() if "-fast." in file] for row in columns.values())
    table.add_row("in int8 or float16", *("\n".join(names) or "none" for names in reduced))
    return table
