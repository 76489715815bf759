"""The review page's server: on loopback, behind a token, and with no route that takes a file's name."""

import hmac
import json
import secrets
import socketserver
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.graph.centrelines import norms
from octa_rt.output.report import document
from octa_rt.output.report.packing import LABELS, pack_graph
from octa_rt.results.journal import REVIEWED
from octa_rt.results.loading import REPORT
from octa_rt.results.summary import plain
from octa_rt.review import edits
from octa_rt.review.editor import Review
from octa_rt.review.network import Segment
from octa_rt.review.queue import doubts
from octa_rt.review.remake import edited_graph, edited_voxels

_ASSETS = Path(__file__).with_name("assets")
_HOST = "127.0.0.1"
_MOST_REQUEST_BYTES = 2**20
_PAGES = ("/", "/report")
_DARK_SHARE = 0.5
"""A place on a new line is dark under this share of the usual segment's brightness."""
_COLUMNS = (
    "diameter_um",
    "length_um",
    "tortuosity",
    "depth_um",
    "fwhm_um",
    "penetrating",
    "drawn",
    "accepted",
)
_EDITS = ("delete", "join", "draw", "mark_penetrating", "accept", "count_order_from", "undo", "redo")

Request = dict[str, Any]
Reply = bytes | dict[str, Any]


class ReviewServer(socketserver.ThreadingTCPServer):
    """Listens from its making. `serve_forever` answers; `address` is what to open in a browser."""

    daemon_threads = True
    # On Windows this option would let another program take over the port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, review: Review, port: int = 0) -> None:
        self.review, self.token = review, secrets.token_urlsafe(24)
        self._mask_revision = 0
        _rehearse(review)
        try:
            super().__init__((_HOST, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Port {port} cannot be used ({error}). Leave out --port to take a free one."
            ) from None
        self.address = f"http://{_HOST}:{self.server_address[1]}/?token={self.token}"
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

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A closed tab is no fault.
            super().handle_error(request, client_address)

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
                "labels": LABELS,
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
        layers = request["layers"].split(",")[:2]
        if "mask" in layers:
            self._renew_mask()
        return b"".join(self.review.volumes.projection(layer, *slab).tobytes() for layer in layers)

    def _renew_mask(self) -> None:
        review = self.review
        with review.lock:
            if self._mask_revision != (revision := len(review.journal.entries)):
                mask = edited_voxels(review.volumes, review.network.segments, review.deleted)[0]
                review.volumes.layers["mask"], self._mask_revision = mask * np.uint8(255), revision

    def _queue(self, request: Request) -> Reply:
        """The first doubts, and what else depends on the whole graph."""
        review = self.review
        with review.lock:
            first, count = doubts(review.network, review.volumes.origin, int(request.get("rows", 200)))
            segments, settings = dict(review.network.segments), review.settings
        table = edited_graph(review.volumes, segments, settings).segments
        columns = {
            name: table[name] for name in ("segment_id", "branch_order", "vessel_class") if name in table
        }
        return {"doubts": list(map(asdict, first)), "count": count, "columns": plain(columns)}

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
            change = self.review.last_change
            return {
                "entry": self.review.last_entry,
                "removed": list(change.removed),
                "added": self._packed(change.added),
                "state": self._state(),
            }

    def _save(self, _: Request) -> Reply:
        if not self.review.is_saved:
            self.review.save()
        return {"state": self._state()}

    def _state(self) -> dict[str, Any]:
        review = self.review
        return {
            "revision": len(review.journal.entries),
            "edits": review.n_edits,
            "undone": review.n_undone,
            "saved": review.is_saved,
            "order_from": "points" if review.settings.order_points_um else review.settings.order_from,
        }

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


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # It would hold each reply back for 40 ms.

    def do_GET(self) -> None:
        self._send(*self._answer())

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing, since each line would hold the token."""

    def _answer(self) -> tuple[HTTPStatus, Reply]:
        try:
            address = urlsplit(self.path)
            request: Request = dict(parse_qsl(address.query))
            # Another site's name that resolves to this computer must not count as ours.
            local = urlsplit(f"//{self.headers['Host']}").hostname in (_HOST, "localhost")
            token = request.pop("token", "")
            if not (local and hmac.compare_digest(token.encode(), self.server.token.encode())):
                return HTTPStatus.FORBIDDEN, {
                    "error": "This address is incomplete, or of a review that has ended. Open the whole address that "
                    "octa-rt review printed last. All edits are saved."
                }
            if not (route := self.server.routes.get((self.command, address.path))):
                return HTTPStatus.NOT_FOUND, {"error": "There is no such page."}
            if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= _MOST_REQUEST_BYTES:
                return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"error": "The request is too large."}
            return HTTPStatus.OK, route(request | dict(json.loads(self.rfile.read(size) or "{}")))
        except InputError as error:
            # An ordinary outcome of a click, which browsers would log as a fault under any other status.
            return HTTPStatus.OK if self.command == "POST" else HTTPStatus.BAD_REQUEST, {"error": str(error)}
        except (KeyError, TypeError, ValueError, IndexError) as error:
            return HTTPStatus.BAD_REQUEST, {"error": f"The request was not understood: {error!r}"}
        except OSError as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"That could not be saved: {error}"}

    def _send(self, status: HTTPStatus, reply: Reply) -> None:
        if isinstance(reply, dict) and self.path.partition("?")[0] in _PAGES:
            content, kind = str(reply["error"]).encode(), "text/plain; charset=utf-8"
        elif isinstance(reply, dict):
            content, kind = json.dumps(reply).encode(), "application/json"
        else:
            is_slab = urlsplit(self.path).path == "/slab"
            content, kind = reply, "application/octet-stream" if is_slab else "text/html; charset=utf-8"
        self.send_response(status)
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(content)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "X-Frame-Options": "DENY",
            # A refused request's body has not been read, and would be taken for the next request.
            "Connection": "keep-alive" if status == HTTPStatus.OK else "close",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
