"""What the review page is sent, and what its requests do. server.py carries them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.graph.centrelines import norms
from octa_rt.output.report import document, numbers
from octa_rt.output.report.colouring import TYPE_COLOURS, colourings
from octa_rt.output.report.packing import labels_of, pack_graph
from octa_rt.results.journal import REVIEWED, corrected_summary
from octa_rt.results.loading import REPORT
from octa_rt.results.summary import plain
from octa_rt.review import edits
from octa_rt.review.editor import Review
from octa_rt.review.marks import FLAGS
from octa_rt.review.network import Segment
from octa_rt.review.outlines import faz_zone
from octa_rt.review.queue import doubts
from octa_rt.review.volumes import projection
from octa_rt.review.voxels import edited_voxels

_ASSETS = Path(__file__).with_name("assets")
_DARK_SHARE = 0.5
"""A place on a new line is dark under this share of the usual segment's brightness."""
_COLUMNS = ("diameter_um", "length_um", "tortuosity", "depth_um", "fwhm_um", *FLAGS)
_COLOURINGS = ("branch_order", "diameter_um")
_EDITS = (
    "delete",
    "join",
    "draw",
    "mark",
    "accept",
    "trim_region",
    "correct_faz",
    "count_order_from",
    "undo",
    "redo",
)

Request = dict[str, Any]
Reply = bytes | dict[str, Any]


class ReviewPage:
    def __init__(self, review: Review) -> None:
        self.review, self._mask_revision = review, 0
        self._is_flat = len(review.automatic.mask) == 1
        self.routes: dict[tuple[str, str], Callable[[Request], Reply]] = {
            ("GET", "/"): self._page,
            ("GET", "/report"): self._report,
            ("GET", "/slab"): self._slab,
            ("GET", "/queue"): self._queue,
            ("POST", "/locate"): self._locate,
            ("POST", "/route"): self._route,
            ("POST", "/joining"): self._joining,
            ("POST", "/edit"): self._edit,
            ("POST", "/save"): self._save,
        }
        _rehearse(review)

    def _page(self, _: Request) -> Reply:
        review, volumes = self.review, self.review.volumes
        with review.lock:
            review.check_current()
            data = {
                "graph": self._packed(review.network.segments),
                "state": self._state(),
                "shape": volumes.lumen.mask.shape,
                "spacing": volumes.lumen.spacing.tolist(),
                "origin": volumes.origin.tolist(),
                "layers": sorted(volumes.layers, key=("scan", "enhanced", "mask").index),
                "labels": labels_of(self._is_flat),
                "is_flat": self._is_flat,
                "is_eye": review.automatic.kind.is_eye,
                "type_colours": TYPE_COLOURS,
                "findings": self._findings(),
            }
        return document.render("review.html", _ASSETS, title=review.folder.name, data=data)

    def _report(self, request: Request) -> Reply:
        self._save(request)
        folder = self.review.folder
        path = (folder / REVIEWED if self.review.journal.entries else folder) / REPORT
        if not (path.is_file() and path.resolve().is_relative_to(folder)):
            raise InputError("This result has no report.")
        return path.read_bytes()

    def _slab(self, request: Request) -> Reply:
        """The bytes of a projection of each of the `layers`, one after the other."""
        slab = [int(request[name]) for name in ("axis", "start", "stop")]
        layers = request["layers"].split(",")[:3]
        return b"".join(projection(self._volume(layer), *slab).tobytes() for layer in layers)

    def _volume(self, layer: str) -> Array:
        """As the edits have left it."""
        review = self.review
        with review.lock:
            if layer == "region":
                return review.history.tissue.region
            if layer == "mask" and self._mask_revision != (revision := len(review.journal.entries)):
                now = review.corrections()
                mask = edited_voxels(review.volumes, now.lines, now.deleted)[0] & now.tissue.region
                review.volumes.layers["mask"], self._mask_revision = mask * np.uint8(255), revision
            return review.volumes.layer(layer)

    def _queue(self, request: Request) -> Reply:
        """The first doubts, and what else depends on the whole graph."""
        review = self.review
        with review.lock:
            first, count = doubts(review.network, review.volumes.origin, int(request.get("rows", 200)))
            corrections, eye = review.corrections(), review.automatic.eye
        graph = corrections.graph()
        table = (eye.with_plexuses(graph) if eye else graph).segments
        columns, scales = colourings(table, _COLOURINGS, self._is_flat)
        columns |= {name: table[name] for name in ("segment_id", "branch_order")}
        return {
            "doubts": list(map(asdict, first)),
            "count": count,
            "columns": plain(columns),
            "scales": scales,
        }

    def _joining(self, request: Request) -> Reply:
        """The line that a join would add, and how much of it runs through dark tissue."""
        volumes, points = self.review.volumes, self.review.joining_route(**request).points
        usual = np.median(
            [segment.facts["brightness"] for segment in list(self.review.network.segments.values())]
        )
        is_dark = volumes.brightness(points[1:]) < _DARK_SHARE * usual
        return {
            "points": (points + volumes.origin).ravel().tolist(),
            "dark_um": float(norms(np.diff(points, axis=0)) @ is_dark),
        }

    def _locate(self, request: Request) -> Reply:
        volumes = self.review.volumes
        point = np.array(request.pop("point"), float) - volumes.origin
        return {"point": (volumes.brightest(point=point, **request) + volumes.origin).tolist()}

    def _route(self, request: Request) -> Reply:
        return {"points": (self.review.route(**request).points + self.review.volumes.origin).ravel().tolist()}

    def _edit(self, request: Request) -> Reply:
        if request["edit"] not in _EDITS:
            raise InputError(f"There is no edit {request['edit']!r}.")
        with self.review.lock:
            if request["revision"] != len(self.review.journal.entries):
                raise InputError("The graph has been edited in another tab. Reload this page.")
            getattr(self.review, request["edit"])(*request.get("arguments", ()), **request.get("options", {}))
            entry, change = self.review.history.last
            return {
                "entry": entry,
                "removed": list(change.removed),
                "added": self._packed(change.added),
                "state": self._state(),
            }

    def _save(self, _: Request) -> Reply:
        self.review.save_if_behind()
        with self.review.lock:
            return {"state": self._state(), "findings": self._findings()}

    def _findings(self) -> dict[str, Any]:
        """The measures, quality and warnings as they were last saved."""
        summary = corrected_summary(self.review.folder) or self.review.automatic.summary
        figures = numbers.headlines(summary) | numbers.quality_figures(summary["quality"])
        return {
            "figures": [(figure.title, figure.text) for figure in figures.values()],
            "warnings": [warning["message"] for warning in summary["warnings"]],
        }

    def _state(self) -> dict[str, Any]:
        review, settings = self.review, self.review.history.settings
        return {
            "revision": len(review.journal.entries),
            "edits": review.n_edits,
            "undone": review.n_undone,
            "saved": review.is_saved,
            "order_from": "points" if settings.order_points_um else settings.order_from,
            "faz": self._faz_outlines(),
        }

    def _faz_outlines(self) -> list[list[float]]:
        """Each as flat (z, y, x) points in µm."""
        if not (eye := self.review.automatic.eye):
            return []
        from skimage.measure import find_contours

        outlines = find_contours(np.pad(faz_zone(eye, self.review.history.entries("faz")), 1), 0.5)
        in_voxels = (np.pad(outline - 1, ((0, 0), (1, 0))) for outline in outlines)
        return [(each * eye.spacing_um + eye.origin_um).round(2).ravel().tolist() for each in in_voxels]

    def _packed(self, segments: Mapping[int, Segment]) -> dict[str, Any]:
        lines = list(segments.values())
        points = (
            np.concatenate([np.empty((0, 3)), *(line.points for line in lines)]) + self.review.volumes.origin
        )
        ends = np.array([line.ends for line in lines]).reshape(-1, 2)
        faces = np.array([line.values["at_face"][[0, -1]] for line in lines]).reshape(-1, 2)
        columns = {
            "segment_id": np.array(list(segments)),
            **dict(zip(("node_a", "node_b", "face_a", "face_b"), (*ends.T, *faces.T), strict=True)),
            **{name: np.array([line.facts[name] for line in lines]) for name in _COLUMNS},
        }
        return pack_graph(points, np.array([len(line.points) for line in lines], np.int64), columns, 2)


def _rehearse(review: Review) -> None:
    """Work out an edit without making it, so that the user's first one does not wait for kernels to load."""
    volumes = review.volumes
    corner = np.minimum(volumes.lumen.corner, 10 * volumes.lumen.spacing)
    with suppress(InputError):
        route = review.route(np.array([volumes.origin, volumes.origin + corner]), on="mask")
        entry = {"edit": "draw", "attached": [None, None], "points_um": route.points + volumes.origin}
        edits.change_of(entry, review.network, volumes)
