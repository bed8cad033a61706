import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

from bootstrap.lab import gateway
from bootstrap.lab.mirror import Mirror


@contextmanager
def serving(handler: Any) -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class Site:
    """A gateway in front of an upstream that the test controls."""

    def __init__(self) -> None:
        self.port, self.requests, self.status, self.body, self.missing_bytes = 0, 0, 200, b"one", 0

    def get(self, path: str) -> tuple[int, bytes]:
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", path)
        with connection.getresponse() as response:
            result = response.status, response.read()
        connection.close()
        return result


@pytest.fixture
def site(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Site]:
    monkeypatch.setenv("no_proxy", "*")
    site = Site()

    class Upstream(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            site.requests += 1
            self.send_response(site.status)
            self.send_header("Content-Length", str(len(site.body) + site.missing_bytes))
            self.end_headers()
            self.wfile.write(site.body)

    (tmp_path / "repository").mkdir()
    with serving(Upstream) as upstream:
        mirror = Mirror({"debian": f"http://127.0.0.1:{upstream}"}, tmp_path)
        with serving(partial(gateway.Handler, mirror, {"own": tmp_path / "repository"})) as site.port:
            yield site


def test_concurrent_requests_fetch_once(site: Site) -> None:
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(site.get, ["/debian/pool/a%2bb.deb"] * 8)) == {(200, b"one")}
    assert site.requests == 1


def test_an_old_index_is_refreshed_or_else_kept(site: Site, tmp_path: Path) -> None:
    site.get("/debian/dists/x/InRelease")
    os.utime(tmp_path / "debian/dists/x/InRelease", (0, 0))
    site.status, site.body = 503, b"two"
    assert site.get("/debian/dists/x/InRelease") == (200, b"one")
    site.status = 200
    assert site.get("/debian/dists/x/InRelease") == (200, b"two")


def test_failures_are_passed_on_and_not_cached(site: Site) -> None:
    site.status = 404
    assert site.get("/debian/pool/a.deb")[0] == 404
    site.status, site.missing_bytes = 200, 5
    assert site.get("/debian/pool/a.deb")[0] == 502
    site.missing_bytes = 0
    assert site.get("/debian/pool/a.deb") == (200, b"one")


def test_only_files_inside_a_repository_are_served(site: Site, tmp_path: Path) -> None:
    (tmp_path / "repository/inside").write_text("in")
    (tmp_path / "outside").write_text("out")
    assert site.get("/own/./inside") == (200, b"in")
    assert site.get("/own/%2e%2e/outside")[0] == 404
