"""A result's headline measures, charts and tables."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.words import label, shown, times
from octa_rt.output.report.content import Chart, Table
from octa_rt.output.report.packing import LABELS
from octa_rt.results.result import Result

# Each with the factor to its unit.
_HEADLINES = {
    "vessel_volume_fraction": ("Vessel volume fraction", 100, "%"),
    "total_length_um": ("Total length", 1e-3, "mm"),
    "length_density_mm_per_mm3": ("Length density", 1, "mm/mm³"),
    "mean_diameter_um": ("Mean diameter", 1, "µm"),
    "n_segments": ("Segments", 1, ""),
    "n_junctions": ("Junctions", 1, ""),
    "mean_tortuosity": ("Mean tortuosity", 1, ""),
    "mean_vessel_distance_um": ("Mean distance to a vessel", 1, "µm"),
}
_PROFILES = ("vessel_volume_fraction", "length_density_mm_per_mm3", "junction_density_per_mm3")
_NOT_MEASURES = ("format_version", "threads", "refractive_index", "missing_voxels", "centrality_sources")
_SOURCES = {"user": "given by the user", "file": "read from the file"}


def measures_of(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """The summary's numbers that describe the vessels, and not the job."""
    return {
        key: value
        for key, value in summary.items()
        if key not in _NOT_MEASURES
        and not key.endswith("_relative_error")
        and (type(value) in (int, float) or (value is None and key not in ("roi", "why_not_cuda", "eye")))
    }


def headlines(summary: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: "–" if summary[key] is None else f"{shown(summary[key] * factor)} {unit}".strip()
        for key, (name, factor, unit) in _HEADLINES.items()
        if key in summary
    }


def worth_showing(result: Result, columns: Iterable[str]) -> list[str]:
    """Those of the segments' `columns` that have values and, for a single image, a meaning."""
    return [
        name
        for name in columns
        if np.isfinite(result.graph.segments.get(name, [])).any()
        and (len(result.mask) > 1 or name in ("length_um", "tortuosity"))
    ]


def charts(result: Result) -> list[Chart]:
    segments, by_depth = result.graph.segments, result.summary.get("by_depth") or {}
    columns = ("diameter_um", "fwhm_um", "length_um", "tortuosity", "branch_order", "angle_deg")
    found = [_histogram(name, segments[name]) for name in worth_showing(result, columns)]
    tissue = np.array(by_depth.get("tissue_volume_mm3", ()), float)
    # A sliver of tissue at the bottom holds a vessel or none by chance.
    if len(bins := np.flatnonzero(tissue > 0.05 * tissue.max(initial=0))) > 1:
        for key in _PROFILES:
            title = f"{label(key).partition(' (')[0]} by depth"
            values, depths = ([by_depth[name][n] for n in bins] for name in (key, "depth_um"))
            found.append(Chart(title, label(key), "Depth (µm)", values, depths, is_profile=True))
    return found


def colour_range(values: Array) -> tuple[float, float]:
    """Without the few extremes, which would leave all other segments one colour."""
    known = np.sort(values[np.isfinite(values)])
    low, high = (
        (float(known[len(known) // 50]), float(known[-1 - len(known) // 50])) if len(known) else (0.0, 1.0)
    )
    return low, high if high > low + 1e-6 else low + 1


def measures_table(summary: Mapping[str, Any]) -> Table:
    return Table(
        "Measures", (), [(label(key), shown(value, 4)) for key, value in measures_of(summary).items()]
    )


def record_tables(summary: Mapping[str, Any]) -> list[Table]:
    """How the result was made."""
    timings = [(stage, f"{seconds:.2f} s") for stage, seconds in summary["timings_s"].items()]
    timings.append(("All, before writing", f"{sum(summary['timings_s'].values()):.2f} s"))
    keys = ("device", "why_not_cuda", "precision", "threads")
    computer = {key: summary[key] for key in keys if summary.get(key) is not None}
    models = summary.get("models") or {}
    hashes = {f"{name} SHA-256": digest[:16] + "…" for name, digest in models.get("sha256", {}).items()}
    computer |= {"models": models["name"], **hashes} if models else {}
    return [
        Table("Input", (), list(_input_rows(summary))),
        Table("Timings", (), timings),
        Table("Device and software", (), _rows(computer | summary["versions"])),
        Table("Settings", (), _rows(summary["settings"])),
    ]


def _histogram(column: str, values: Array) -> Chart:
    values = np.sort(values[np.isfinite(values)])
    name, unit = LABELS.get(column, ("Angle to the beam", "°"))
    # A long tail would squeeze the bulk into one bar.
    top = values[-1 - len(values) // 50] if column in ("tortuosity", "length_um") else values[-1]
    if column == "branch_order":
        edges = np.arange(0.5, top + 1)
    else:
        span = (values[0], top) if top - values[0] > 1e-3 else (top - 0.05, top + 0.05)
        edges = np.linspace(*span, int(np.clip(len(values) ** 0.5 * 1.3, 5, 40)) + 1)
    counts = np.histogram(values, edges)[0]
    title = name + (
        f" ({beyond:,} above {shown(float(top))} not shown)" if (beyond := (values > top).sum()) else ""
    )
    middles = (edges[:-1] + edges[1:]) / 2
    return Chart(title, f"{name} ({unit})" if unit else name, "Segments", middles.tolist(), counts.tolist())


def _input_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    record = summary["input"]
    yield "File", record.get("name") or "an array"
    yield "Voxels (z, y, x)", times(record["shape"])
    yield (
        "Order of the file's axes",
        f"{record['axes']}, {'given' if record.get('axes_given') else 'not given'}",
    )
    yield "Spacing (z, y, x)", f"{times(summary['spacing_um'])} µm"
    yield "Source of the spacing", _SOURCES.get(summary["spacing_source"], summary["spacing_source"])
    if index := summary.get("refractive_index"):
        yield (
            "Correction",
            f"{summary['stated_spacing_um'][0]:g} µm in air, divided by a refractive index of {index:g}",
        )
    if roi := summary.get("roi"):
        yield "Region of interest", ", ".join(f"{start}:{stop}" for start, stop in roi)
    for key, value in (summary.get("preprocessing") or {}).items():
        if value is not None:
            yield "Preprocessing" if key == "method" else label(key), value


def _rows(values: Mapping[str, Any]) -> list[tuple[str, object]]:
    return [(key, shown(value, 6)) for key, value in values.items()]
