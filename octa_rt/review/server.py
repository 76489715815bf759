"""The review page's server: on loopback, behind a token, and with no route that takes a file's name."""

import hmac
import json
import secrets
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from octa_rt.core.errors import InputError
from octa_rt.review.editor import Review
from octa_rt.review.page import Reply, Request, ReviewPage

_HOST = "127.0.0.1"
_MOST_REQUEST_BYTES = 2**20
_PAGES = ("/", "/report")


class ReviewServer(socketserver.ThreadingTCPServer):
    """Listens from its making. `serve_forever` answers; `address` is what to open in a browser."""

    daemon_threads = True
    # On Windows this option would let another program take over the port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, review: Review, port: int = 0) -> None:
        self.review, self.token = review, secrets.token_urlsafe(24)
        self.routes = ReviewPage(review).routes
        try:
            super().__init__((_HOST, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"Port {port} cannot be used ({error}). Leave out --port to take a free one."
            ) from None
        self.address = f"http://{_HOST}:{self.server_address[1]}/?token={self.token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A closed tab is no fault.
            super().handle_error(request, client_address)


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
