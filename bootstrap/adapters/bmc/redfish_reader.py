"""Reads Redfish resources as plain JSON, after a single attempt to log in.

The only requests other than GET open and close the session.
"""

import contextlib
import re
import time
from typing import Any
from urllib.parse import urlsplit

from sushy import exceptions

from bootstrap.adapters.bmc.redfish_connection import Rejected
from bootstrap.adapters.bmc.redfish_logs import Resource, link
from bootstrap.adapters.bmc.redfish_transport import Transport
from bootstrap.adapters.bmc.target import Busy, NoAnswer, Target
from bootstrap.errors import Failed

_MOST_REQUESTS = 2000
# The whole reading may take this many times the limit for one request.
_MOST_TIMEOUTS = 40
_LOGOUT_SECONDS = 3
_LONGEST_TEXT = 120
# A shorter password also occurs by chance in serials and models, so masking it would corrupt them.
_SHORTEST_MASKED = 6
_NOT_OFFERED = (404, 405, 501)
_NO_VALUE = re.compile(r"n/?a|nil|null|none|unknown|not (available|specified|present)", re.IGNORECASE)


class LoginRefused(Failed):
    """The BMC did not accept the user name and password."""


class Unreadable(Failed):
    """One resource could not be read. The BMC's other resources may still be readable."""


class Missing(Unreadable):
    """The BMC links to a resource that it does not have."""


def field(resource: Any, *names: str) -> Any:
    """Returns a nested property, or None if any level is missing or is not an object."""
    for name in names:
        resource = resource.get(name) if isinstance(resource, dict) else None
    return resource


def objects(value: Any) -> list[Resource]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def number(value: Any) -> int:
    is_usable = re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", str(value))
    return int(str(value).partition(".")[0]) if is_usable else 0


def is_present(resource: Resource) -> bool:
    return bool(field(resource, "Status", "State") != "Absent")


class Reader:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._transport = Transport(target)
        self._session = ""
        self._can_expand = False
        self._requests_left = _MOST_REQUESTS
        self._deadline = time.monotonic() + _MOST_TIMEOUTS * target.timeout
        self.root: Resource = {}

    def open(self) -> tuple[str, bool]:
        """Returns the certificate's fingerprint, or "" without TLS, and whether a CA signed it. Sends no request."""
        return self._transport.open()

    def greet(self) -> None:
        """Reads the service root, which needs no login."""
        self.root = self._transport.attempt(
            "log in", lambda: dict(self._transport.request("GET", "/redfish/v1/").json())
        )
        if not link(self.root.get("Systems")):
            raise self.target.failure("lists no servers over Redfish.", "Check that the address is a BMC's.")

    def log_in(self) -> list[str]:
        """Sends the password once, and returns the paths of the BMC's systems."""
        if sessions := link(field(self.root, "Links", "Sessions")):
            self._transport.attempt("log in", lambda: self._open_session(sessions))
        else:
            self._transport.use_password()
        paths = [link(member) for member in self._listed(link(self.root["Systems"]))]
        self._can_expand = field(self.root, "ProtocolFeaturesSupported", "ExpandQuery", "NoLinks") is True
        return list(dict.fromkeys(filter(None, paths)))

    def _open_session(self, sessions: str) -> None:
        login = {"UserName": self.target.username, "Password": self.target.password}
        try:
            answer = self._transport.request("POST", sessions, login)
        except exceptions.HTTPError as error:
            # An iLO answers a wrong password with 400.
            if error.status_code in (400, 401, 403) and "SessionLimitExceeded" not in str(error.body):
                raise self._refused(error) from None
            if error.status_code not in _NOT_OFFERED:
                raise
        else:
            if token := answer.headers.get("X-Auth-Token"):
                self._transport.use_token(token)
                with contextlib.suppress(ValueError):
                    self._session = answer.headers.get("Location") or link(answer.json())
                return
        # The BMC offers no sessions, and has not rejected the password.
        self._transport.use_password()

    def _refused(self, error: Any) -> Failed:
        user = self.target.username
        if "PasswordChangeRequired" in str(error.body):
            found = f"requires a new password for {user}."
            return self.target.failure(found, "Change it on the BMC's own page.", LoginRefused)
        step = "Check the user and the password. No second try was made, since more may lock the account."
        return self.target.failure(f"rejects the login of {user}.", step, LoginRefused)

    def close(self) -> None:
        if self._session:
            # A session that cannot be closed expires by itself. Only the path is used, because behind NAT the BMC's URL
            # for the session has another address.
            with contextlib.suppress(Failed):
                self._transport.attempt(
                    "log out",
                    lambda: self._transport.request(
                        "DELETE", urlsplit(self._session).path, seconds=_LOGOUT_SECONDS
                    ),
                )
        self._transport.close()

    def text(self, *values: Any) -> str:
        """Returns the first of the values that says something, as one short line of printable characters."""
        for value in values:
            if isinstance(value, str | int) and not isinstance(value, bool):
                text = str(value)
                if len(self.target.password) >= _SHORTEST_MASKED:
                    text = text.replace(self.target.password, "********")
                if not text.isprintable():
                    text = "".join(character if character.isprintable() else " " for character in text[:1000])
                text = " ".join(text.split())
                if text and not _NO_VALUE.fullmatch(text):
                    return text[:_LONGEST_TEXT]
        return ""

    def get(self, path: str) -> Resource:
        self._requests_left -= 1
        if self._requests_left < 0 or time.monotonic() > self._deadline:
            found = f"was not read within {_MOST_REQUESTS} requests and {_MOST_TIMEOUTS} times bmc_timeout."
            raise self.target.failure(found, "Restart the BMC, or raise bmc_timeout.")
        try:
            return self._transport.do("list its hardware", lambda: self._fetch(path))
        except (Rejected, Busy) as error:
            raise Unreadable(*error.problems) from None

    def _fetch(self, path: str) -> Resource:
        try:
            return dict(self._transport.request("GET", path).json())
        except exceptions.HTTPError as error:
            if error.status_code == 401 or "PasswordChangeRequired" in str(error.body):
                raise self._refused(error) from None
            if error.status_code in (429, 503):
                raise
            kind = Missing if error.status_code in _NOT_OFFERED else Unreadable
            found = f"answers HTTP {error.status_code} for {self.target.quote(path)}."
            step = f"Check that {self.target.username} may read it, or restart the BMC."
        except (ValueError, TypeError, AttributeError, RecursionError):
            kind = Unreadable
            found, step = f"gives no Redfish answer for {self.target.quote(path)}.", "Restart the BMC."
        raise self.target.failure(found, step, kind)

    def follow(self, reference: Resource) -> Resource:
        """Returns the resource that a link points to. A resource that the BMC has sent inline costs no request."""
        is_inline = "Id" in reference and "@odata.type" in reference
        return reference if is_inline or not link(reference) else self.get(link(reference))

    def references(self, collection: Any) -> list[Resource]:
        """Returns the members, as links or inline, of a linked collection or of a list of links."""
        if not (path := link(collection)):
            return objects(collection)
        if self._can_expand:
            with contextlib.suppress(Unreadable, NoAnswer):
                return self._listed(f"{path}?$expand=.")
            self._can_expand = False
        return self._listed(path)

    def _listed(self, path: str) -> list[Resource]:
        members: dict[object, Resource] = {}
        visited = set()
        while path and path not in visited:
            visited.add(path)
            page = self.get(path)
            if "Members" not in page and page.get("Members@odata.count") != 0:
                found = f"lists nothing in {self.target.quote(path)}."
                raise self.target.failure(found, "Restart the BMC.", Unreadable)
            members |= {link(member) or id(member): member for member in objects(page.get("Members"))}
            path = str(page.get("Members@odata.nextLink") or page.get("@odata.nextLink") or "")
        return list(members.values())
