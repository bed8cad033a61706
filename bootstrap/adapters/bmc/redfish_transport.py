"""A light HTTP client for reading many BMCs at once. It reaches one address, and accepts one certificate.

sushy's client is not used for this. It opens a TLS connection for each request, repeats a login that got no answer, and
needs more processor time than a thousand BMCs allow. The errors are sushy's, so that `Connection` can explain them.
"""

import base64
import hashlib
import http.client
import io
import json
import socket
import ssl
import threading
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from cryptography import x509
from sushy import exceptions

from bootstrap.adapters.bmc.redfish_connection import Connection
from bootstrap.adapters.bmc.target import NoAnswer, Target
from bootstrap.errors import Failed

_MOST_BYTES = 8 << 20
_MOST_REDIRECTS = 3
_PORTS = {"https": 443, "http": 80}
_loading = threading.Lock()


@cache
def _context(ca_file: str | None) -> ssl.SSLContext:
    """Returns TLS settings that trust this CA file, or the system's CAs for "", or any certificate for None."""
    if ca_file is not None:
        return ssl.create_default_context(cafile=Path(ca_file).expanduser() if ca_file else None)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _is_self_signed(certificate: bytes) -> bool:
    try:
        parsed = x509.load_der_x509_certificate(certificate)
        return parsed.issuer == parsed.subject
    except (ValueError, x509.InvalidVersion):
        return False


@dataclass(frozen=True)
class Response:
    status_code: int
    headers: http.client.HTTPMessage
    content: bytes

    def json(self) -> Any:
        return json.loads(self.content.decode("utf-8-sig", errors="replace"))


class _Receiver(io.RawIOBase):
    """Reads one answer within a time limit. A socket's own timeout would start again with every byte."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self._connection, self._deadline = connection, time.monotonic() + seconds

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self, 1 << 16)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # Data that has arrived is read even after the deadline, since this process may have been the slow one.
        self._connection.settimeout(max(self._deadline - time.monotonic(), 0.001))
        return self._connection.recv_into(buffer)


class Transport(Connection):
    """Call `open` first, and check the certificate that it returns. No request is sent to any other certificate."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._socket: socket.socket | None = None
        self._certificate = b""
        self._headers = {
            "Host": str(target.address).partition("://")[2],
            "Accept": "application/json",
            "OData-Version": "4.0",
        }

    def open(self) -> tuple[str, bool]:
        """Returns the certificate's SHA-256 fingerprint, or "" without TLS, and whether a trusted CA signed it."""
        if self._target.address.scheme == "http":
            return "", False
        try:
            self._certificate = self._connect(_context(None))
            is_signed = self._is_signed()
        except OSError as error:
            raise self._unreached(error) from None
        return hashlib.sha256(self._certificate).hexdigest(), is_signed

    def _is_signed(self) -> bool:
        ca_file = self._target.settings["bmc_ca_file"]
        # Most BMCs sign their own certificates. Seeing that saves a second handshake, which is slow.
        if not ca_file and _is_self_signed(self._certificate):
            return False
        try:
            # Loading the CAs is slow. The lock stops every thread from loading them before the first has finished.
            with _loading:
                verifying = _context(ca_file)
        except OSError:
            found = f"cannot be verified, since {ca_file} is no readable PEM file."
            raise self._target.failure(found, "Correct bmc_ca_file.") from None
        try:
            self._certificate = self._connect(verifying)
        except ssl.SSLCertVerificationError:
            self.close()
            return False
        return True

    def _connect(self, context: ssl.SSLContext) -> bytes:
        """Opens a new connection, and returns the BMC's certificate. That is empty without TLS."""
        self.close()
        address = self._target.address
        self._socket = socket.create_connection((address.name, address.port), self._target.timeout)
        if address.scheme == "http":
            return b""
        self._socket = context.wrap_socket(self._socket, server_hostname=address.name)
        return self._socket.getpeercert(binary_form=True) or b""

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _unreached(self, cause: BaseException) -> Failed:
        target = self._target
        if isinstance(cause, ssl.SSLError):
            step = "Check its address, and that the BMC's firmware offers TLS 1.2 or later."
            return target.failure(f"does not complete a TLS handshake: {target.quote(cause)}.", step)
        reason = "timed out" if isinstance(cause, TimeoutError) else getattr(cause, "strerror", None) or cause
        step = "Check its address, and that this machine reaches the BMC's network. For a slow BMC, raise bmc_timeout."
        return target.failure(f"does not answer: {target.quote(reason)}.", step, NoAnswer)

    def use_token(self, token: str) -> None:
        self._target.keep_secret(token)
        self._headers["X-Auth-Token"] = "".join(token.split())

    def use_password(self) -> None:
        login = f"{self._target.username}:{self._target.password}".encode(errors="surrogateescape")
        self._target.keep_secret(encoded := base64.b64encode(login).decode())
        self._headers["Authorization"] = f"Basic {encoded}"

    def request(self, method: str, url: str, body: object = None, seconds: float = 0) -> Response:
        """Returns the answer, or raises one of sushy's HTTP errors. `url` is a path, or a URL of this BMC."""
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                response = self._send(method, self._path(url), body, seconds or self._target.timeout)
            except (OSError, http.client.HTTPException) as error:
                self.close()
                raise self._unreached(error) from None
            redirects = (301, 302, 303, 307, 308) if method == "GET" else (307, 308)
            if response.status_code not in redirects:
                break
            url = response.headers.get("Location", url)
        exceptions.raise_for_response(method, url, response)
        return response

    def _path(self, url: str) -> str:
        address, parts = self._target.address, urlsplit(url)
        place = (parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme))
        if parts.netloc and place != (address.scheme, address.name, address.port):
            elsewhere = self._target.quote("{}://{}:{}".format(*place))
            step = "The login goes nowhere else. If that is the BMC, list that address."
            raise self._target.failure(f"points to another address, {elsewhere}.", step)
        path = "/" + parts.path.lstrip("/") + (f"?{parts.query}" if parts.query else "")
        return quote(path, safe="/%?$&=:@+,;()*!'~")

    def _send(self, method: str, path: str, body: object, seconds: float) -> Response:
        # A BMC may drop an open connection at any time. A read is then sent again. A login must not be, so it gets a
        # new connection.
        if self._socket and method != "POST":
            try:
                return self._exchange(method, path, body, seconds)
            except (ConnectionError, ssl.SSLEOFError):
                pass
        if self._connect(_context(None)) != self._certificate:
            self.close()
            step = "Check that no other device has its address, and run this again."
            raise self._target.failure("changed its certificate while it was being read.", step)
        return self._exchange(method, path, body, seconds)

    def _exchange(self, method: str, path: str, body: object, seconds: float) -> Response:
        assert self._socket
        content, headers = None, self._headers
        if body is not None:
            content, headers = json.dumps(body).encode(), headers | {"Content-Type": "application/json"}
        self._socket.settimeout(seconds)
        # The request goes over the socket whose certificate was checked. http.client opens no connection itself.
        sender = http.client.HTTPConnection(self._target.address.name, self._target.address.port)
        sender.sock = self._socket
        sender.request(method, path, content, headers)
        receiver: Any = _Receiver(self._socket, seconds)
        with http.client.HTTPResponse(receiver, method=method) as answer:
            answer.begin()
            received = answer.read(_MOST_BYTES + 1)
        if answer.will_close or len(received) > _MOST_BYTES:
            self.close()
        if len(received) > _MOST_BYTES:
            raise self._target.failure(f"sent more than {_MOST_BYTES >> 20} MiB.", "Check its address.")
        return Response(answer.status, answer.headers, received)
