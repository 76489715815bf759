"""A tracking's report: the scans over each other, and what changed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from octa_rt.core.arrays import Array
from octa_rt.core.words import counted, shown
from octa_rt.graph.centrelines import Centrelines
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.tracked import OF_TRACKS
from octa_rt.output.report import document
from octa_rt.output.report.content import Picture, Table
from octa_rt.output.report.pictures import encoded
from octa_rt.study.track.evidence import ABSENT, PRESENT, UNSEEN
from octa_rt.study.track.paths import part_within
from octa_rt.study.track.summaries import outcome
from octa_rt.study.track.tracking import Tracking
from octa_rt.study.track.tracks import CHANGES

_COLOURS = {UNSEEN: "#262c36", PRESENT: "#7d8794"} | dict(
    zip(CHANGES, ("#ff5a36", "#35d6a4", "#ffd84a", "#58a6ff"), strict=True)
)
"""In the order of drawing."""
_PIXELS = 800
_DRAWN_RADII = 1.4
"""A vessel is drawn a little thinner than it is, so that it hides fewer others."""
_SLAB_UM, _MOST_SLABS = 160.0, 4
"""A thicker slab of cortex is a thicket from above."""


def page(tracking: Tracking) -> bytes:
    first, *later = tracking.scans
    return document.render(
        "tracking.html",
        Path(__file__).parent,
        title=f"{first} to {later[-1]}",
        subtitle=f"{counted(len(tracking.followed.paths), 'vessel')} followed through {len(tracking.scans)} scans",
        notes=tracking.notes,
        first=first,
        colours={("unchanged" if name == PRESENT else name): colour for name, colour in _COLOURS.items()},
        scans=[
            {
                "name": name,
                "outcome": outcome(tracking.summaries[name]),
                "rows": list(_pictures(tracking, scan)),
            }
            for scan, name in enumerate(later, 1)
        ],
        tables=list(_tables(tracking)),
    )


@dataclass(frozen=True)
class _View:
    """The first scan's coordinates, seen from above."""

    corner_um: Array
    size: tuple[int, int]
    pixel_um: float

    @classmethod
    def around(cls, points: Array) -> "_View":
        low, extent = points[:, 1:].min(axis=0), np.ptp(points[:, 1:], axis=0)
        pixel_um = float(extent.max() / _PIXELS)
        height, width = np.ceil(extent / pixel_um).astype(int) + 1
        return cls(low, (width, height), pixel_um)

    def drawn(self, lines: Centrelines, colours: Sequence[str], top_um: float, bottom_um: float) -> Array:
        """The parts of `lines` between two depths. Their value `layer` picks the colour, and later ones lie on top."""
        inside = (top_um <= lines.points[:, 0]) & (lines.points[:, 0] < bottom_um)
        lines = part_within(lines, inside)
        pen = ImageDraw.Draw(image := Image.new("RGB", self.size))
        pixels = ((lines.points[:, 1:] - self.corner_um) / self.pixel_um)[:, ::-1]
        widths = (
            np.rint(_DRAWN_RADII * lines.mean(lines.values["radius_um"]) / self.pixel_um).astype(int).clip(1)
        )
        layers = lines.values["layer"][lines.starts[:-1]]
        for line in np.argsort(layers):
            own, width = pixels[lines.starts[line] : lines.starts[line + 1]], int(widths[line])
            corners = [*own[: -1 : 1 + width // 4].ravel().tolist(), *own[-1].tolist()]
            pen.line(corners, colours[layers[line]], width, "curve" if width > 10 else None)
        return np.asarray(image)


def _pictures(tracking: Tracking, scan: int) -> Iterator[list[dict[str, object]]]:
    """For each slab of depth, the overlay and the changes."""
    tracks, paths = tracking.followed, tracking.followed.paths
    view, depths, change = _View.around(paths.points), paths.points[:, 0], tracks.changes_in(scan)["change"]
    state = np.where(change == "", tracks.status[scan], change)
    layer = (state[:, None] == list(_COLOURS)).argmax(axis=1)
    changes = paths.with_values(layer=layer[paths.line]).select(state != ABSENT)
    own = [
        replace(visit.lines, points=tracking.transforms[visit.name].forward(visit.lines.points)).with_values(
            layer=0 * visit.lines.line
        )
        for visit in (tracking.visits[0], tracking.visits[scan])
    ]
    count = min(max(math.ceil(np.ptp(depths) / _SLAB_UM), 1), _MOST_SLABS)
    for slab in pairwise(np.linspace(depths.min() - 1e-3, depths.max() + 1e-3, count + 1)):
        overlay = view.drawn(own[0], ["#f0f"], *slab) | view.drawn(own[1], ["#0f0"], *slab)
        pictures = {"Overlay": overlay, "Changes": view.drawn(changes, list(_COLOURS.values()), *slab)}
        where = f"z from {round(slab[0])} to {round(slab[1])} µm" if count > 1 else ""
        yield [
            encoded(Picture(title, pixels, (view.pixel_um,) * 2, where)) for title, pixels in pictures.items()
        ]


def _tables(tracking: Tracking) -> Iterator[Table]:
    summaries = list(tracking.summaries.values())

    def table(title: str, rows: dict[str, list[object]]) -> Table:
        return Table(title, ("", *tracking.scans), [(name, *row) for name, row in rows.items()])

    def entries(part: str, titles: dict[str, str]) -> dict[str, list[object]]:
        rows = {title: [summary[part].get(key) for summary in summaries] for key, title in titles.items()}
        return {title: row for title, row in rows.items() if any(value is not None for value in row)}

    def measures(names: Sequence[str]) -> dict[str, list[object]]:
        return {MEASURES[n].label: [each.get(n) for each in summaries] for n in names if n in summaries[0]}

    tracked = [measure.name for measure in OF_TRACKS]
    counts = {name: name.capitalize() for name in (PRESENT, ABSENT, UNSEEN, *CHANGES)}
    yield table("Tracks", entries("tracks", counts) | measures(tracked))
    pose = {
        "rotation_deg": "Rotation about the beam (°)",
        "tilt_deg": "Tilt (°)",
        "shift_um": "Shift of the middle, z, y, x (µm)",
        "deformation_um": "Deformation (µm)",
        "matched_fraction": "Share of centrelines matched",
        "residual_um": "Their median distance (µm)",
    }
    quality = {"signal_to_noise": "Signal to noise", "blur_fwhm_um": "Blur, FWHM (µm)"}
    shared: dict[str, list[object]] = {
        "Share in all scans": [shown(each["shared_fraction"], 2) for each in summaries]
    }
    yield table(
        "Registration and image quality", entries("registration", pose) | shared | entries("quality", quality)
    )
    yield table(
        "Each scan's own graph in the shared region", measures([n for n in MEASURES if n not in tracked])
    )
