"""An HTTP connection that reaches only one BMC, and turns its errors into messages for the operator."""

import contextlib
import hashlib
import logging
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
import sushy
from requests.adapters import HTTPAdapter
from sushy import exceptions
from sushy.auth import SessionOrBasicAuth
from sushy.connector import Connector

from bootstrap.adapters.bmc.target import Busy, NoAnswer, Target
from bootstrap.errors import Failed
from bootstrap.host.deadline import within

R = TypeVar("R")

_CONNECT_SECONDS = 5
_READ_SECONDS = 30
_TRIES = 2
_MOST_BYTES = 8 << 20
_BUSY = re.compile(
    # Error codes after which a request is worth repeating. Dell's codes mean: not ready, a job is running, the last
    # eject has not ended. HPE's mean that the host is starting.
    "SYS518|RAC0679|VRM0012|MaxVirtualMediaConnectionEstablished"
    "|InvalidOperationForSystemState|UnableToModifyDuringSystemPOST|ResourceInUse"
)
# sushy raises one of these when an answer is not valid Redfish.
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError)

# sushy's log is silenced, because it quotes requests and answers, including the secret URLs of images.
logging.getLogger("sushy").setLevel(logging.CRITICAL + 1)


class Rejected(Failed):
    """The BMC understood the request and refused it."""


class _OneHost(HTTPAdapter):
    """Refuses any request to another address than the BMC's, including one that follows a link or a redirect."""

    def __init__(self, target: Target, fingerprint: str) -> None:
        self._target, self._fingerprint = target, fingerprint
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        if self._fingerprint:
            kwargs["assert_fingerprint"] = self._fingerprint
        super().init_poolmanager(*args, **kwargs)

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        address, url = self._target.address, urlsplit(request.url or "")
        port = url.port or {"https": 443, "http": 80}[url.scheme]
        if (url.scheme, url.hostname, port) != (address.scheme, address.name, address.port):
            elsewhere = self._target.quote(f"{url.scheme}://{url.hostname}:{port}")
            step = "The login goes nowhere else. If that is the BMC, put it in bmc_address."
            raise self._target.failure(f"points to another address, {elsewhere}.", step)
        timeout = kwargs["timeout"]
        seconds = sum(timeout) if isinstance(timeout, tuple) else timeout
        try:
            return within(seconds, lambda: self._exchange(request, *args, **kwargs))
        except TimeoutError as error:
            raise requests.ReadTimeout(str(error)) from None

    def _exchange(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        response = super().send(request, *args, **kwargs)
        body = bytearray()
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > _MOST_BYTES:
                response.close()
                raise self._target.failure(f"sent more than {_MOST_BYTES >> 20} MiB.", "Check bmc_address.")
        response._content = bytes(body)
        return response


class _Connector(Connector):  # type: ignore[misc]
    def __init__(self, target: Target) -> None:
        is_https = target.address.scheme == "https"
        pin = target.settings["bmc_fingerprint"] if is_https else ""
        pin = re.sub("[: ]", "", pin)[-64:].lower()
        super().__init__(
            str(target.address),
            verify=_authorities(target) if is_https and not pin else False,
            server_side_retries=_TRIES,
            server_side_retries_delay=0.5,
            default_request_timeout=min(_READ_SECONDS, target.timeout),
            connect_timeout=_CONNECT_SECONDS,
        )
        # Stops the requests library from taking a proxy, a .netrc login or a CA bundle from the environment.
        self._session.trust_env = False
        for scheme in ("https://", "http://"):
            self._session.mount(scheme, _OneHost(target, pin))
        self._action_seconds = target.timeout

    def set_http_basic_auth(self, username: str, password: str) -> None:
        # Passes UTF-8 bytes, because the requests library would encode text as Latin-1.
        super().set_http_basic_auth(username.encode(), password.encode())

    def post(self, path: str = "", **options: Any) -> Any:
        # A POST may take all of bmc_timeout, because some BMCs answer InsertMedia only after fetching the image.
        return super().post(path, **{"timeout": self._action_seconds, **options})


class _Login(SessionOrBasicAuth):  # type: ignore[misc]
    def refresh_session(self) -> None:
        # sushy also logs in again after a 403. The old session is then still open, and a BMC allows few sessions, so
        # log out of it first.
        self._log_out()
        super().refresh_session()

    def close(self) -> None:
        self._log_out()
        if self.get_session_key():
            self.reset_session_attrs()

    def _log_out(self) -> None:
        if session := self.get_session_resource_id():
            # A failed logout is ignored: the session expires anyway, and the error must not hide the command's
            # result.
            with contextlib.suppress(exceptions.SushyError, Failed, *_MALFORMED):
                # Only the path is used, because behind NAT the BMC's URL for the session has an address that we do
                # not use.
                self._connector.delete(urlsplit(session).path, allow_reauth=False)


def _authorities(target: Target) -> str | bool:
    if not target.settings["bmc_verify_certificate"]:
        return False
    if not target.settings["bmc_ca_file"]:
        system = ssl.get_default_verify_paths()
        return system.cafile or system.capath or True
    path = Path(target.settings["bmc_ca_file"]).expanduser()
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise target.failure(f"cannot be verified with {path}: {reason}.", "Correct bmc_ca_file.") from None
    return str(path)


class Connection:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.http = _Connector(target)
        self._auth = _Login(target.username, target.password)

    def log_in(self) -> Any:
        """Logs in to the BMC, and returns sushy's object for the Redfish service root."""
        address = str(self._target.address)
        return self.do("log in", lambda: sushy.Sushy(address, auth=self._auth, connector=self.http))

    def close(self) -> None:
        self._auth.close()
        self.http.close()

    def do(self, what: str, action: Callable[[], R]) -> R:
        """Runs the action and returns its result. Retries for up to bmc_timeout while the BMC says it is busy."""
        return self._target.when_free(lambda: self.attempt(what, action))

    def attempt(self, what: str, action: Callable[[], R]) -> R:
        try:
            return action()
        except (exceptions.SushyError, *_MALFORMED) as error:
            # sushy raises TypeError while it inspects an HTTP error that has no message. Report the HTTP error.
            hides_http_error = isinstance(error, TypeError) and isinstance(
                error.__context__, exceptions.HTTPError
            )
            raise self._explain(what, error.__context__ if hides_http_error else error) from None

    def _explain(self, what: str, error: Any) -> Failed:
        target = self._target
        if isinstance(error, exceptions.ConnectionError):
            return self._unreached(error.__context__ or error)
        if isinstance(error, exceptions.HTTPError):
            return self._refusal(what, error)
        said = (
            target.quote(error) if isinstance(error, exceptions.SushyError) else "its answer is not Redfish"
        )
        return target.failure(
            f"cannot be used to {what}: {said}.", "Check bmc_address and the BMC's firmware."
        )

    def _refusal(self, what: str, error: Any) -> Failed:
        target, whole = self._target, f"{error.code} {error.body}"
        info = error.extended_info if isinstance(error.extended_info, list) else []
        ids = [str(entry.get("MessageId", "")) for entry in info if isinstance(entry, dict)]
        said = target.quote(" ".join(filter(None, [f"HTTP {error.status_code}", *ids[:2], error.detail])))
        found = f"refused to {what} ({said})."
        if re.search("licen[sc]e", whole, re.IGNORECASE):
            return target.failure(found, "Install the BMC's licence for this, or reinstall by pxe.")
        if "SessionLimitExceeded" in whole:
            return target.failure(found, "End some of its sessions, or let them expire.")
        if error.status_code == 401:
            step = "Check bmc_username and the password. More tries may lock the account."
            return target.failure(f"rejects the login of {target.username}.", step)
        if error.status_code == 403:
            return target.failure(found, f"Give {target.username} the right to do that.")
        if error.status_code in (429, 503) or _BUSY.search(whole):
            return target.failure(found, "It stayed busy: run this again, or raise bmc_timeout.", Busy)
        if "LC068" in whole:
            return target.failure(found, "Apply or delete the iDRAC's pending configuration jobs.")
        if what == "log in":
            return target.failure(found, "Check that bmc_address is a BMC with Redfish enabled.")
        return target.failure(found, "Look at its event log.", Rejected)

    def _unreached(self, cause: BaseException) -> Failed:
        target = self._target
        if not isinstance(cause, requests.exceptions.SSLError):
            named = re.search(r"\[Errno -?\d+\] ([\w ]+)", str(cause))
            reason = "timed out" if isinstance(cause, requests.Timeout) else named[1] if named else cause
            step = "Check bmc_address, and that this machine reaches the BMC's network."
            return target.failure(f"does not answer: {target.quote(reason)}.", step, NoAnswer)
        try:
            pem = ssl.get_server_certificate(
                (target.address.name, target.address.port), timeout=_CONNECT_SECONDS
            )
        except OSError as error:
            step = "Check bmc_address, and that the BMC's firmware offers TLS 1.2 or later."
            return target.failure(f"does not complete a TLS handshake: {target.quote(error)}.", step)
        shown = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
        if target.settings["bmc_fingerprint"]:
            found = f"shows the certificate {shown}, which is not the one in bmc_fingerprint."
            return target.failure(
                found, "Check bmc_address; if the certificate was replaced, pin the new one."
            )
        named = re.search(r"certificate verify failed: (.*?)\.? \(_ssl", str(cause))
        return target.failure(
            f"shows a certificate that is not trusted: {target.quote(named[1] if named else cause)}.",
            f"Set bmc_ca_file to its CA, or compare {shown} with the BMC's own page and set it as bmc_fingerprint.",
        )
