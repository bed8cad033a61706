"""A web server from which BMCs fetch installer images.

An image is available only while it is offered, and only at a URL that cannot be guessed. With offline_bundle, the
server is also the installers' apt mirror.
"""

import contextlib
import posixpath
import re
import secrets
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import paramiko

from bootstrap.adapters.session import Session
from bootstrap.adapters.ssh import Ssh
from bootstrap.adapters.tunnel import connect
from bootstrap.errors import Failed, Problem
from bootstrap.host.os import relay
from bootstrap.model import Host
from bootstrap.os_install.media import throwaway_tls

_TLS_HANDSHAKE = b"\x16"


def byte_range(header: str, size: int) -> range | None:
    """Parses an HTTP Range header.

    Returns None, meaning the whole file, if the header is missing or not understood. Returns an empty range if the
    requested bytes are past the end of the file.
    """
    asked = re.fullmatch(r"bytes=(\d{0,18})-(\d{0,18})", header.strip().lower(), re.ASCII)
    if not asked or not any(asked.groups()):
        return None
    first, last = asked.groups()
    if not first:
        return range(max(0, size - int(last)), size)
    return range(int(first), min(size, int(last) + 1) if last else size)


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    # A BMC reads the image in many small requests. HTTP/1.1 keeps the connection open between them, and turning off
    # Nagle's algorithm sends each small reply without delay.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 600

    def setup(self) -> None:
        """Starts TLS if the client's first byte is a TLS handshake, so that one port serves both HTTP and HTTPS.

        Some BMCs of a run may need HTTP and others HTTPS, while the site's firewall may open only one port.
        """
        self.request.settimeout(self.timeout)
        if self.request.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self) -> None:
        with self.request:
            super().finish()

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, because the URL is a secret."""

    def _answer(self, status: HTTPStatus, length: int, content_range: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(length))
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Cache-Control", "no-store")
        if content_range:
            self.send_header("Content-Range", f"bytes {content_range}")
        self.end_headers()

    def do_GET(self) -> None:
        scheme = "https" if isinstance(self.request, ssl.SSLSocket) else "http"
        if not (path := self.server.offered.get((scheme, posixpath.normpath(unquote(self.path))))):
            self._answer(HTTPStatus.NOT_FOUND, 0)
            return
        size = path.stat().st_size
        part = byte_range(self.headers.get("Range", ""), size)
        if part is None:
            part = range(size)
            self._answer(HTTPStatus.OK, size)
        elif part:
            self._answer(HTTPStatus.PARTIAL_CONTENT, len(part), f"{part[0]}-{part[-1]}/{size}")
        else:
            self._answer(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, 0, f"*/{size}")
        if part and self.command == "GET":
            with path.open("rb") as file:
                self.connection.sendfile(file, part.start, len(part))

    do_HEAD = do_GET


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: str, port: int) -> None:
        super().__init__((address, port), _Handler)
        self.tls = throwaway_tls.server_context()
        # Maps each offered URL, as its scheme and path, to the file.
        self.offered: dict[tuple[str, str], Path] = {}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignores errors, because BMCs routinely disconnect in the middle of a file."""


class ImageServer:
    def __init__(self, server: _Server, address: str, port: int) -> None:
        self._offered = server.offered
        self._origin = f"{address}:{port}"

    def publish(self, files: Mapping[str, Path]) -> str:
        """Serves public files over HTTP until the server stops. `files` is keyed by the path below the returned URL."""
        self._offered.update({("http", f"/{path}"): file for path, file in files.items()})
        return f"http://{self._origin}"

    @contextlib.contextmanager
    def offer(self, image: Path, scheme: str) -> Iterator[str]:
        # Some BMCs accept only a URL that ends in .iso and has no special characters.
        path = f"/{secrets.token_hex(16)}/installer.iso"
        self._offered[scheme, path] = image
        try:
            yield f"{scheme}://{self._origin}{path}"
        finally:
            del self._offered[scheme, path]


@contextlib.contextmanager
def _running(address: str, port: int) -> Iterator[_Server]:
    try:
        server = _Server(address, port)
    except OSError as error:
        step = "Set reimage_serve_address to an address of this machine with a free port, or set reimage_serve_host."
        raise Failed(Problem(f"Cannot listen on {address}:{port}: {error.strerror}.", step)) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def serve_here(address: str, port: int) -> Iterator[ImageServer]:
    with _running(address, port) as server:
        yield ImageServer(server, address, server.server_address[1])


@contextlib.contextmanager
def serve_through(ssh: Ssh, host: Host, address: str, port: int) -> Iterator[ImageServer]:
    """Serves images from this machine through `host`, over an SSH port forward.

    sshd listens for forwarded connections only on its loopback address, so a relay on the host accepts the BMCs'
    connections.
    """
    with _running("127.0.0.1", 0) as server, connect(ssh, host) as connection:

        def pass_on(channel: paramiko.Channel) -> None:
            here = ("127.0.0.1", server.server_address[1])
            with contextlib.suppress(OSError, EOFError), channel, socket.create_connection(here) as onward:
                relay.pump(channel, onward)

        def accept(channel: paramiko.Channel, *_: object) -> None:
            threading.Thread(target=pass_on, args=(channel,), daemon=True).start()

        try:
            forwarded = connection.transport.request_port_forward("127.0.0.1", 0, accept)
        except paramiko.SSHException as error:
            step = "Check AllowTcpForwarding in its sshd_config."
            raise Failed(Problem(f"It cannot relay the image: {error}.", step, (host.name,))) from None
        with contextlib.closing(Session(ssh, host)) as session:
            yield ImageServer(server, address, session.call(30, relay.listen, address, port, forwarded))
