"""Asks all the BMCs at once."""

import contextlib
import resource
import socket
import sys
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from bootstrap.adapters.bmc.redfish_hardware import read_servers
from bootstrap.adapters.bmc.redfish_reader import LoginRefused, Reader
from bootstrap.adapters.bmc.target import Target
from bootstrap.bmc_address import BmcAddress
from bootstrap.discover.folder import Certificates
from bootstrap.discover.plan.identity import is_usable
from bootstrap.discover.plan.logins import SIGNED, Answer, Visit, distrust
from bootstrap.errors import Failed
from bootstrap.model import Connection, Host
from bootstrap.waits import waiting

_SPARE_FILES = 64


@contextlib.contextmanager
def _threads(wanted: int) -> Iterator[ThreadPoolExecutor]:
    """Yields a pool of as many threads as wanted, or as the limit on open files allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * wanted + _SPARE_FILES
    with contextlib.suppress(ValueError, OSError):
        if 0 <= soft < needed:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    pool = ThreadPoolExecutor(max(1, min(wanted, (soft - _SPARE_FILES) // 2) if soft >= 0 else wanted))
    # Each thread that waits for Python's interpreter lock wakes up once per interval. With the default of 5 ms and
    # hundreds of threads, those wake-ups take more time than the work.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.5)
    try:
        yield pool
    finally:
        sys.setswitchinterval(interval)
        pool.shutdown(wait=False, cancel_futures=True)


def resolve(addresses: Collection[BmcAddress], forks: int) -> dict[BmcAddress, str]:
    """Maps each address to its IP address and port, so that a BMC is recognized under two names."""

    def endpoint(address: BmcAddress) -> str:
        with contextlib.suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(address.name, address.port, type=socket.SOCK_STREAM)
            address = replace(address, name=str(min(found, key=lambda entry: (entry[0], entry[4]))[4][0]))
        return str(address).partition("://")[2]

    with _threads(min(forks, 64)) as pool, waiting("the BMCs' names to resolve"):
        return dict(zip(addresses, pool.map(endpoint, addresses), strict=True))


class _Asking:
    """One run's requests.

    A BMC with two network ports may be listed under two IP addresses. Before a login, only its UUID and its certificate
    show that. So of the addresses that share these and a login, one logs in first, and the others wait for the result.
    """

    def __init__(self, certificates: Certificates) -> None:
        self._certificates = certificates
        self._lock = threading.Lock()
        # Maps each BMC and login to the first visit that tried it, and to whether the BMC refused the login.
        self._first_logins: dict[tuple[str, ...], tuple[Visit, Future[bool]]] = {}
        self._sharing: Counter[tuple[str, ...]] = Counter()
        # Maps the endpoint of each visit that did not log in, because the first was refused, to its BMC and login.
        self._held_back: dict[str, tuple[str, ...]] = {}

    def is_another_bmc(self, visit: Visit) -> bool:
        """Whether the visit was held back by mistake. Firmware may give a whole fleet one UUID and one certificate."""
        return visit.endpoint in self._held_back and self._sharing[self._held_back[visit.endpoint]] > 2

    def ask(self, visit: Visit) -> Answer:
        try:
            return self._read(visit)
        except Failed as error:
            return Answer(error=error.detail)

    def _read(self, visit: Visit) -> Answer:
        if visit.bmc.scheme == "ipmi":
            return Answer(
                error="IPMI does not list a server's disks and NICs. Give the BMC's Redfish address."
            )
        name = visit.rows[0].label
        host = Host(name, name, False, False, Connection(name), visit.settings)
        with contextlib.closing(Reader(Target(host))) as reader:
            fingerprint, is_signed = reader.open()
            if problem := distrust(visit, self._certificates.recorded(visit), fingerprint, is_signed):
                return Answer(error=problem.detail)
            if fingerprint:
                is_pinned = not is_signed or visit.settings["bmc_fingerprint"]
                self._certificates.record(visit, fingerprint if is_pinned else SIGNED)
            reader.greet()
            paths = self._log_in(visit, reader, fingerprint)
            servers = read_servers(reader, paths, {row.system.lower() for row in visit.rows})
        return Answer(servers, fingerprint, is_signed)

    def _log_in(self, visit: Visit, reader: Reader, fingerprint: str) -> list[str]:
        uuid, target = reader.text(reader.root.get("UUID")), reader.target
        if not is_usable(uuid) or visit.endpoint in self._held_back:
            return reader.log_in()
        key = (uuid, fingerprint, target.username, target.password)
        with self._lock:
            self._sharing[key] += 1
            first, is_refused = self._first_logins.setdefault(key, (visit, Future()))
        if first is not visit:
            if is_refused.result():
                self._held_back[visit.endpoint] = key
                found = f"appears twice: it has the UUID of {first.bmc}, which rejected the login."
                raise target.failure(found, "The password was not tried again. Correct or remove one row.")
            return reader.log_in()
        try:
            return reader.log_in()
        except LoginRefused:
            is_refused.set_result(True)
            raise
        finally:
            if not is_refused.done():
                is_refused.set_result(False)


def ask_all(visits: Sequence[Visit], certificates: Certificates, forks: int) -> list[tuple[Visit, Answer]]:
    asking = _Asking(certificates)
    unanswered = {visit.rows[0].label for visit in visits}

    def ask(visit: Visit) -> tuple[str, Answer]:
        answer = asking.ask(visit)
        unanswered.discard(visit.rows[0].label)
        return visit.endpoint, answer

    with _threads(min(forks, len(visits))) as pool, waiting("the BMC to list the hardware", unanswered):
        answers = dict(pool.map(ask, visits))
        answers |= pool.map(ask, list(filter(asking.is_another_bmc, visits)))
    return [(visit, answers[visit.endpoint]) for visit in visits]
