"""The read-only HTTP service through which a host downloads from the offline bundle.

Every host runs the service on its loopback address, for apt, Helm and containerd. The service looks up each file name
and image tag in an index that bootstrap sent over SSH. It then reads the content by its SHA-256, from this host's copy
of the bundle or from any control plane, and checks that digest. So the network between the hosts need not be trusted.

A control plane also listens on its node address. There it serves content by digest only, and reveals no names.

This file is installed on hosts as a program, so it imports nothing from bootstrap.
"""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import json
import posixpath
import random
import re
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import parse_qs, unquote, urlsplit

PORT = 5580
LOCAL_URL = f"http://127.0.0.1:{PORT}"
FOLDER = Path("/var/lib/bootstrap-bundle")
# The service creates this file when it finds damage in this host's copy. The next `cluster` then repairs the copy.
DAMAGE_MARKER = Path("/run/bootstrap-bundle/damage-marker")
_CHUNK = 1 << 20
_CONNECT_SECONDS = 3
_READ_SECONDS = 20
# After a source has failed, the other sources are tried first for this long.
_AVOID_SECONDS = 60
_OWN_COPY = ""
# The Linux socket option that allows listening on an address before the network is up.
_IP_FREEBIND = 15
_REGISTRY_PATH = re.compile(r"v2/(.+)/(manifests|blobs)/([^/]+)")


class Index(TypedDict):
    """The bundle's contents. Each digest is a SHA-256 in hexadecimal, without a prefix."""

    # Maps each file's path to its digest.
    files: dict[str, str]
    # Maps each REGISTRY/REPOSITORY:TAG to the digest of its image manifest.
    images: dict[str, str]
    # Maps each image manifest's digest to its media type.
    media_types: dict[str, str]
    sizes: dict[str, int]
    # The ADDRESS:PORT of each other host that has a copy.
    servers: list[str]


class DamagedContent(OSError):
    pass


def _checked_chunks(read: Callable[[int], bytes], digest: str, size: int) -> Iterator[bytes]:
    """Yields the content. The last chunk is held back until the digest has matched, so no client gets a bad file."""
    total, left = hashlib.sha256(), size
    while True:
        chunk = read(min(_CHUNK, left))
        total.update(chunk)
        left -= len(chunk)
        if not (left and chunk):
            break
        yield chunk
    if total.hexdigest() != digest:
        raise DamagedContent(f"the content does not have the SHA-256 {digest}")
    yield chunk


class Library:
    """Finds content by digest, in this host's copy and on the control planes."""

    def __init__(
        self, index: Callable[[], Index], own_file: Callable[[str], Path], on_damage: Callable[[], object]
    ) -> None:
        self.index = index
        self._own_file, self._on_damage = own_file, on_damage
        self._failed_at: dict[str, float] = {}

    def sources(self, digest: str, own_copy_only: bool) -> list[str]:
        servers = [] if own_copy_only else list(self.index()["servers"])
        random.shuffle(servers)
        sources = [_OWN_COPY, *servers] if self._own_file(digest).is_file() else servers
        since = time.monotonic() - _AVOID_SECONDS
        return sorted(sources, key=lambda source: max(self._failed_at.get(source, since), since))

    def chunks(self, source: str, digest: str, size: int) -> Iterator[bytes]:
        try:
            with contextlib.ExitStack() as stack:
                yield from _checked_chunks(self._open(source, digest, stack), digest, size)
        except (OSError, http.client.HTTPException) as error:
            self._failed_at[source] = time.monotonic()
            print(f"Cannot read {digest} from {source or 'this host'}: {error}", file=sys.stderr, flush=True)
            if source == _OWN_COPY:
                self._on_damage()
            raise OSError(str(error)) from None

    def _open(self, source: str, digest: str, stack: contextlib.ExitStack) -> Callable[[int], bytes]:
        if source == _OWN_COPY:
            return stack.enter_context(self._own_file(digest).open("rb")).read
        connection = http.client.HTTPConnection(source, timeout=_CONNECT_SECONDS)
        stack.callback(connection.close)
        connection.connect()
        connection.sock.settimeout(_READ_SECONDS)
        connection.request("GET", f"/blobs/{digest}")
        response = connection.getresponse()
        if response.status != HTTPStatus.OK:
            raise OSError(f"HTTP {response.status}")
        return response.read


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    # An idle or stalled client gives up its thread after this many seconds.
    timeout = 600

    def do_GET(self) -> None:
        url, index = urlsplit(self.path), self.server.library.index()
        path = posixpath.normpath(unquote(url.path)).strip("/")
        headers = {"Content-Type": "application/octet-stream"}
        if not self.server.serves_names:
            digest = path[len("blobs/") :] if path.startswith("blobs/") else ""
        elif path == "v2":
            return self._send_head(HTTPStatus.OK, 0, {"Docker-Distribution-Api-Version": "registry/2.0"})
        elif match := _REGISTRY_PATH.fullmatch(path):
            repository, _, reference = match.groups()
            # containerd names the image's own registry in `ns`. Other clients put the registry into the path.
            name = "/".join([*parse_qs(url.query).get("ns", [])[:1], repository])
            is_digest = reference.startswith("sha256:")
            digest = (
                reference[len("sha256:") :] if is_digest else index["images"].get(f"{name}:{reference}", "")
            )
            headers["Content-Type"] = index["media_types"].get(digest, headers["Content-Type"])
            headers["Docker-Content-Digest"] = f"sha256:{digest}"
        else:
            digest = index["files"].get(path, "")
        if digest not in index["sizes"]:
            return self._send_head(HTTPStatus.NOT_FOUND, 0, {})
        if self.command == "HEAD":
            return self._send_head(HTTPStatus.OK, index["sizes"][digest], headers)
        return self._send_content(digest, index["sizes"][digest], headers)

    do_HEAD = do_GET

    def _send_content(self, digest: str, size: int, headers: dict[str, str]) -> None:
        library = self.server.library
        for source in library.sources(digest, own_copy_only=not self.server.serves_names):
            chunks = library.chunks(source, digest, size)
            try:
                first = next(chunks)
            except OSError:
                continue
            try:
                self._send_head(HTTPStatus.OK, size, headers)
                self.wfile.write(first)
                for chunk in chunks:
                    self.wfile.write(chunk)
            except OSError:
                # The client sees a download that was cut short. Its retry goes to another source.
                self.close_connection = True
            return
        self._send_head(HTTPStatus.SERVICE_UNAVAILABLE, 0, {})

    def _send_head(self, status: HTTPStatus, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(length)}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address: tuple[str, int], library: Library, serves_names: bool) -> None:
        self.library, self.serves_names = library, serves_names
        super().__init__(address, _Handler)

    def server_bind(self) -> None:
        if not self.serves_names:
            self.socket.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
        super().server_bind()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _IndexFile:
    """Reads the index again whenever bootstrap has replaced it. A restart would break the downloads under way."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded: tuple[tuple[int, int], Index] | None = None

    def __call__(self) -> Index:
        status = self._path.stat()
        version = (status.st_ino, status.st_mtime_ns)
        if not self._loaded or self._loaded[0] != version:
            self._loaded = (version, json.loads(self._path.read_bytes()))
        return self._loaded[1]


def _mark_damage() -> None:
    with contextlib.suppress(OSError):
        DAMAGE_MARKER.touch()


def library_in(folder: Path) -> Library:
    return Library(_IndexFile(folder / "index.json"), (folder / "blobs").joinpath, _mark_damage)


def main(node_addresses: list[str]) -> None:
    library = library_in(FOLDER)
    for address in node_addresses:
        for_other_hosts = Server((address, PORT), library, serves_names=False)
        threading.Thread(target=for_other_hosts.serve_forever, daemon=True).start()
    Server(("127.0.0.1", PORT), library, serves_names=True).serve_forever()


if __name__ == "__main__":
    main(sys.argv[1:])
