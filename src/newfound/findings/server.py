"""Serves the review page on loopback. No address names a file: each stands for a finding or an input."""

import json
import re
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from typing import Any

from newfound.core.errors import NewfoundError, one_line
from newfound.findings import views
from newfound.findings.store import FILE_NAME, open_findings

_PAGE = {"/": ("index.html", "text/html"), "/style.css": ("style.css", "text/css")}
_PAGE |= {f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("app", "gallery", "map", "viewer")}
_VIEWS = {
    "thumbnail": (views.thumbnail, "image/png"),
    "overview": (views.overview, "image/png"),
    "scene": (views.scene_bytes, "application/octet-stream"),
}
_LONGEST_REQUEST = 16 << 20
LONGEST_NAME = 80


class ReviewServer(ThreadingHTTPServer):
    def __init__(self, folder: Path, port: int = 0) -> None:
        self.findings = folder if folder.name == FILE_NAME else folder / FILE_NAME
        with open_findings(self.findings):
            pass
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise NewfoundError(f"port {port} cannot be used ({one_line(error)}); leave out --port") from error
        self.url = f"http://127.0.0.1:{self.server_port}/"


def serve(folder: Path, port: int, browser: bool) -> None:
    with ReviewServer(folder, port) as server, suppress(KeyboardInterrupt):
        print(f"Reviewing at {server.url} (Ctrl-C stops it; every decision is saved at once)", flush=True)
        if browser:
            webbrowser.open(server.url)
        server.serve_forever()


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer

    def do_GET(self) -> None:
        self._answer(self._get)

    def do_POST(self) -> None:
        self._answer(self._post)

    def _get(self) -> tuple[bytes, str] | None:
        if self.path in _PAGE:
            name, kind = _PAGE[self.path]
            return (files(__package__) / "page" / name).read_bytes(), f"{kind}; charset=utf-8"
        if self.path == "/findings":
            return _json(views.listing(self.server.findings))
        if (asked := re.fullmatch(r"/(\w+)/([0-9]{1,15})", self.path)) and asked[1] in _VIEWS:
            view, kind = _VIEWS[asked[1]]
            return view(self.server.findings, int(asked[2])), kind
        return None

    def _post(self) -> tuple[bytes, str] | None:
        if self.path not in ("/label", "/separate", "/undo"):
            return None
        length = int(self.headers.get("Content-Length", 0))
        if self.headers.get_content_type() != "application/json" or not 0 < length <= _LONGEST_REQUEST:
            raise ValueError("send JSON")
        asked = json.loads(self.rfile.read(length))
        with open_findings(self.server.findings, write=True) as store:
            if self.path == "/undo":
                return _json(store.undo())
            ids = [int(number) for number in asked["ids"]]
            if self.path == "/separate":
                return _json(store.separate(ids))
            label = " ".join(str.split(asked["label"]))
            if len(label) > LONGEST_NAME:
                raise NewfoundError(f"a name has at most {LONGEST_NAME} characters")
            return _json(store.decide(ids, "label", label))

    def _is_ours(self) -> bool:
        """Other sites must not reach the page through the user's browser, even by pointing a name at loopback."""
        host = self.headers.get("Host", "")
        local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:[0-9]+)?", host)  # a forwarded port may differ
        foreign = self.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and self.path != "/"
        return bool(local) and self.headers.get("Origin") in (None, f"http://{host}") and not foreign

    def _answer(self, respond: Any) -> None:
        status, (body, kind) = HTTPStatus.FORBIDDEN, _json("only this machine's review page may ask")
        try:
            if self._is_ours():
                found = respond()
                status, (body, kind) = (
                    (HTTPStatus.OK, found) if found else (HTTPStatus.NOT_FOUND, _json("no such page"))
                )
        except (NewfoundError, ValueError, KeyError, TypeError, OverflowError) as error:
            status, (body, kind) = HTTPStatus.BAD_REQUEST, _json(one_line(error))
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header(
                "Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
            )
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-cache")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not worth a line each."""


def _json(value: Any) -> tuple[bytes, str]:
    return json.dumps(value).encode(), "application/json"
