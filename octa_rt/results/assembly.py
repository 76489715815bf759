"""From measured vessels to a result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from octa_rt.core import boxes
from octa_rt.core.arrays import Box
from octa_rt.core.job import Job
from octa_rt.core.kind import Kind
from octa_rt.core.settings import Settings
from octa_rt.io.volume import Volume
from octa_rt.measure.catalogue import measure_all, with_parts
from octa_rt.measure.checks import Caveat, graph_caveats
from octa_rt.measure.definition import GRAPHS
from octa_rt.measure.vasculature import Vasculature
from octa_rt.results.provenance import Provenance, versions
from octa_rt.results.summary import plain


def measured_fields(kind: Kind, vessels: Vasculature, of_scan: Iterable[Caveat] = ()) -> dict[str, Any]:
    """The fields of a `Result` that follow from its vessels. What a caveat withholds is emptied."""
    with vessels.job.stage("measuring"):
        measures = plain(measure_all(kind, vessels))
        caveats = [*of_scan, *(graph_caveats(kind, vessels, measures) if kind in GRAPHS else ())]
    caveats = [replace(each, withholds=with_parts(each.withholds, measures)) for each in caveats]
    for name in {name for caveat in caveats for name in caveat.withholds}:
        measures[name] = None
        if name in (layers := measures.get("by_depth", {})):
            layers[name] = [None] * len(layers[name])
    fields = {"kind": kind, "graph": vessels.graph, "measures": measures, "caveats": tuple(caveats)}
    fields["stalls"] = vessels.stalls
    if eye := vessels.findings:
        fields |= {"eye": eye, "graph": eye.with_plexuses(vessels.graph)}
    return fields


def origin_fields(
    volume: Volume,
    box: Box,
    settings: Settings,
    job: Job,
    companions: Mapping[str, Volume | None] | None = None,
    inputs: Iterable[Path] = (),
    **facts: Any,
) -> dict[str, Any]:
    """The fields of a `Result` that say where it came from. Its arrays cover `box` of the loaded `volume`.

    `companions` are the other scans and `facts` all else, both by their names in `Provenance`. `inputs` are any
    further files that were read.
    """
    assert volume.spacing_um is not None
    record, others = dict(volume.record), {name: other for name, other in (companions or {}).items() if other}
    shape = boxes.extent(box)
    made = {
        "shape": shape,
        "spacing_um": volume.spacing_um,
        "roi": None if shape == tuple(record["shape"]) else boxes.ranges(box),
        "origin_um": [side.start * step for side, step in zip(box, volume.spacing_um, strict=True)],
        **{
            key: record.pop(key)
            for key in ("spacing_source", "stated_spacing_um", "refractive_index", "missing_voxels")
        },
        "input": record,
        **{name: other.record for name, other in others.items()},
        "device": "cpu",
        "threads": job.threads,
        "settings": settings,
        "timings_s": job.timings_s,
        "versions": versions(),
    }
    return {
        "provenance": msgspec.convert(plain(made | facts), Provenance),
        "geometry": volume.geometry,
        "inputs": (*(source.path for source in (volume, *others.values()) if source.path), *inputs),
    }
