"""A result's headline measures, charts and tables."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.kind import Kind
from octa_rt.core.words import label, shown, times
from octa_rt.measure.catalogue import MEASURES, measures_of
from octa_rt.output.report.content import Chart, Table
from octa_rt.output.report.packing import LABELS, labels_of
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result
from octa_rt.results.summary import plain

_HEADLINES = (
    "vessel_volume_fraction", "total_length_um", "length_density_mm_per_mm3", "mean_diameter_um", "n_segments",
    "n_junctions", "mean_tortuosity", "mean_vessel_distance_um", "stalled_fraction",
)  # fmt: skip
# A volume's densities would only reflect the thickness that is assumed for the slice.
_FLAT_HEADLINES = ("vessel_area_fraction", "total_length_um", *_HEADLINES[3:])
_EYE_HEADLINES = (
    "vessel_density_2d",
    "vessel_density_3d",
    "length_density_2d_per_mm",
    "faz_area_mm2",
    "faz_acircularity",
    "vessel_calibre_um",
    "nonperfused_fraction",
    "fd_300",
    "flow_deficit_fraction",
    "n_flow_deficits",
    "mean_flow_deficit_um2",
)
_PROFILES = (
    "vessel_volume_fraction",
    "length_density_mm_per_mm3",
    "junction_density_per_mm3",
    "capillary_length_density_mm_per_mm3",
)
EYES: dict[object, str] = {"od": "Right eye (OD)", "os": "Left eye (OS)"}
_SOURCES = {"user": "given by the user", "file": "read from the file"}


class Figure(NamedTuple):
    """One number of a whole scan."""

    title: str
    value: float | None
    number: str
    unit: str = ""

    @property
    def text(self) -> str:
        return self.number if self.value is None else f"{self.number} {self.unit}".strip()

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


def headlines(summary: Mapping[str, Any]) -> dict[str, Figure]:
    def figure(name: str, value: float | None) -> Figure:
        title, unit = MEASURES[name].title, MEASURES[name].unit
        if name == "total_length_um":
            return Figure(title, value, shown(value and value / 1000), "mm")
        is_share = not unit and ("fraction" in name or "density" in name or name == "fd_300")
        return Figure(title, value, f"{value:.1%}" if is_share and value is not None else shown(value), unit)

    is_eye, is_flat = Kind(summary["kind"]).is_eye, summary.get("shape", [0])[0] == 1
    names = _EYE_HEADLINES if is_eye else _FLAT_HEADLINES if is_flat else _HEADLINES
    return {name: figure(name, summary[name]) for name in names if name in summary}


def quality_figures(quality: Mapping[str, float | None]) -> dict[str, Figure]:
    def figure(name: str, value: float | None) -> Figure:
        is_share = name.endswith("_share") and value is not None
        title, unit = ("Blur, FWHM", "µm") if name == "blur_fwhm_um" else (label(name), "")
        return Figure(title, value, f"{value:.1%}" if is_share else shown(value), unit)

    return {name: figure(name, value) for name, value in quality.items()}


def charts(result: Result) -> list[Chart]:
    segments, by_depth = result.graph.segments, result.measures.get("by_depth", {})
    columns: tuple[str, ...] = (
        "diameter_um",
        "fwhm_um",
        "length_um",
        "tortuosity",
        "branch_order",
        "angle_deg",
    )
    columns = (
        tuple(filter(labels_of(is_flat=True).__contains__, columns)) if len(result.mask) == 1 else columns
    )
    found = [_histogram(name, segments[name]) for name in columns if np.isfinite(segments[name]).any()]
    if result.stalls:
        by_time, step = result.stalls.by_time, result.stalls.interval_s
        when, shares = plain([by_time["time_s" if step else "frame"], 100 * by_time["stalled_fraction"]])
        found.append(Chart("Stalled capillaries", "Time (s)" if step else "Frame", "Share (%)", when, shares))
    tissue = np.array(by_depth.get("tissue_volume_mm3", ()), float)
    # A sliver of tissue at the bottom holds a vessel or none by chance.
    if len(bins := np.flatnonzero(tissue > 0.05 * tissue.max(initial=0))) > 1:
        for key in filter(by_depth.__contains__, _PROFILES):
            title = f"{MEASURES[key].title} by depth"
            values, depths = ([by_depth[name][n] for n in bins] for name in (key, "depth_um"))
            found.append(Chart(title, MEASURES[key].label, "Depth (µm)", values, depths, is_profile=True))
    return found


def measures_table(result: Result) -> Table:
    """Without the many of the ETDRS sectors that lie beyond the scan."""
    rows = [
        (MEASURES[name].label, shown(value, 4))
        for name, value in measures_of(result.measures).items()
        if value is not None or not name.startswith("etdrs_")
    ]
    return Table("Measures", (), rows)


def quality_tables(result: Result) -> list[Table]:
    """None for a mask that came without a scan."""
    rows = [(figure.title, figure.text) for figure in quality_figures(result.quality).values()]
    return [Table("Quality of the scan", (), rows)] if rows else []


def record_tables(made: Provenance) -> list[Table]:
    """How the result was made."""
    timings = {**made.timings_s, "All, before writing": sum(made.timings_s.values())}
    computer = {
        key: value
        for key in ("device", "why_not_cuda", "precision", "threads")
        if (value := getattr(made, key))
    }
    if made.models:
        hashes = {f"{name} SHA-256": digest[:16] + "…" for name, digest in made.models["sha256"].items()}
        computer |= {"models": made.models["name"], **hashes}
    return [
        Table("Input", (), list(_input_rows(made))),
        Table("Timings", (), [(stage, f"{seconds:.2f} s") for stage, seconds in timings.items()]),
        Table("Device and software", (), _rows(computer | made.versions)),
        Table("Settings", (), _rows(made.settings)),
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


def _input_rows(made: Provenance) -> Iterator[tuple[str, object]]:
    yield "File", made.input.get("name") or "an array"
    yield from (row for row in (("Eye", EYES.get(made.eye)), ("Slab", made.slab)) if row[1])
    if made.input["shape"][0] == 1:
        yield "Pixels (y, x)", times(made.input["shape"][1:])
        yield "Spacing (y, x)", f"{times(made.spacing_um[1:])} µm"
    else:
        given = "given" if made.input["axes_given"] else "not given"
        yield "Voxels (z, y, x)", times(made.input["shape"])
        yield "Order of the file's axes", f"{made.input['axes']}, {given}"
        yield "Spacing (z, y, x)", f"{times(made.spacing_um)} µm"
    yield "Source of the spacing", _SOURCES.get(made.spacing_source, made.spacing_source)
    if index := made.refractive_index:
        yield (
            "Correction",
            f"{made.stated_spacing_um[0]:g} µm in air, divided by a refractive index of {index:g}",
        )
    if (scale := made.lateral_scale) and (length := scale["axial_length_mm"]):
        yield (
            "Lateral correction",
            f"{times(made.stated_spacing_um[1:])} µm as stated, for an eye {length:g} mm long",
        )
    if made.roi:
        yield "Region of interest", ", ".join(f"{start}:{stop}" for start, stop in made.roi)
    for key, value in (made.preprocessing or {}).items():
        if value is not None:
            yield (
                {"method": "Preprocessing", "resampled_to_um": "Resampled to (µm)"}.get(key, label(key)),
                value,
            )


def _rows(values: Mapping[str, Any]) -> list[tuple[str, object]]:
    return [(key, shown(value, 6)) for key, value in values.items()]
