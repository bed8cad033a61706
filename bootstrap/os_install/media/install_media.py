"""Installer images for reimage_method=image: checked before any change, then built and served for each host."""

import contextlib
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from bootstrap.adapters.session import Session
from bootstrap.adapters.ssh import Ssh
from bootstrap.errors import Failed, Problem
from bootstrap.host.os import install_facts
from bootstrap.host.os.install_facts import InstallFacts
from bootstrap.model import Host, Inventory
from bootstrap.offline.plan.systems import System
from bootstrap.offline.stored_bundle import StoredBundle
from bootstrap.os_install.installer.installation import Installation, Secrets, from_bundle, plan_installation
from bootstrap.os_install.installer.medium import Medium, files_for, recognise
from bootstrap.os_install.installer.network import left_out
from bootstrap.os_install.media import iso
from bootstrap.os_install.media.image_server import ImageServer, serve_here, serve_through
from bootstrap.os_install.media.image_store import ImageStore
from bootstrap.os_install.media.install_keys import HostKey, offered_keys, password_hash

# A host's copy of an image is a little larger than the original.
_SPACE_MARGIN = 1.05


def read_facts(session: Session) -> InstallFacts:
    return session.call(60, install_facts.describe, *left_out(session.host.settings))


class InstallMedia(contextlib.AbstractContextManager["InstallMedia"]):
    """A run's installer images and image servers. Threads may share it. Leaving the context stops the servers."""

    def __init__(self, inventory: Inventory, ssh: Ssh, bundle: StoredBundle | None = None) -> None:
        self._inventory, self._ssh, self._bundle = inventory, ssh, bundle
        self._store = ImageStore()
        self._images: dict[tuple[str, str], tuple[Path, Medium] | Failed] = {}
        self._servers: dict[tuple[str, str], ImageServer] = {}
        self._stack = contextlib.ExitStack()
        self._lock = threading.Lock()

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def installation(self, host: Host, facts: InstallFacts | None) -> Installation | list[Problem]:
        """Returns the host's installation, or all of its problems. `facts` is None for an unreachable host."""
        return plan_installation(host, facts, offered_keys(self._ssh, host))

    def medium(self, host: Host) -> Medium:
        """Describes the installer image that the host will boot. Raises `Failed` if the image is unusable."""
        return self._image(host)[1]

    def preflight(self, installations: Mapping[str, Installation], at_once: int) -> list[Problem]:
        """Fetches and verifies the images, starts the servers, and returns every problem found.

        `installations` is keyed by host name. `at_once` is the most hosts whose images need disk space at the same
        time.
        """
        programs = ["xorriso"]
        if any(installation.login["sudo_asks_password"] for installation in installations.values()):
            programs.append("openssl")
        if missing := [program for program in programs if not shutil.which(program)]:
            return [
                Problem(f"The image method needs {' and '.join(missing)} on this machine.", "Install it.")
            ]
        try:
            self._store.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            step = "Set XDG_CACHE_HOME to a folder that you can write to."
            return [Problem(f"Cannot use {self._store.folder}: {error.strerror}.", step)]
        hosts: dict[Problem, list[str]] = {}
        sizes = []
        for name, installation in installations.items():
            host = self._inventory.hosts[name]
            found: list[Problem] = []
            with _collecting_problems(found):
                path, medium = self._image(host)
                sizes.append(path.stat().st_size)
                if installation.arch not in ("", medium.arch):
                    step = f"Set reimage_image to one for {installation.arch}."
                    found.append(Problem(f"Its installer is for {medium.arch}.", step))
            with _collecting_problems(found):
                if (relay := host.settings["reimage_serve_host"]) in installations:
                    step = "Install it in a run of its own, with another reimage_serve_host."
                    raise Failed(
                        Problem(f"{relay} cannot relay images while its own OS is being installed.", step)
                    )
                self._server(host)
            for problem in found:
                hosts.setdefault(problem, []).append(name)
        problems = [Problem(p.found, p.next_step, p.hosts or tuple(names)) for p, names in hosts.items()]
        return problems + self._lack_of_space(sum(sorted(sizes, reverse=True)[:at_once]))

    def room(self, hosts: Iterable[Host]) -> int:
        """Returns how many of these hosts' images fit on this machine's disk at the same time."""
        largest = max(self._image(host)[0].stat().st_size for host in hosts)
        return int(shutil.disk_usage(self._store.folder).free / (largest * _SPACE_MARGIN))

    @contextlib.contextmanager
    def serve(self, host: Host, installation: Installation, key: HostKey) -> Iterator[str]:
        """Builds an installer image for this host alone, and yields its URL. The image is deleted after the block."""
        source, medium = self._image(host)
        if self._bundle:
            system = System(medium.os, medium.os_version, medium.arch)
            installation = from_bundle(
                installation, system, self._server(host).publish(self._bundle.os_archives)
            )
        password = host.connection.sudo_password if installation.login["sudo_asks_password"] else None
        secrets = Secrets(key.private, key.public, password_hash(password) if password else "*")
        with self._store.private_folder() as folder:
            image = iso.rebuild(source, files_for(medium, installation, secrets), folder)
            scheme = "http" if host.settings["reimage_serve_http"] else "https"
            with self._server(host).offer(image, scheme) as url:
                yield url

    def _lack_of_space(self, needed: int) -> list[Problem]:
        free = shutil.disk_usage(self._store.folder).free
        found = f"{self._store.folder} has {free >> 20} MiB free, and the images need {needed >> 20} MiB."
        step = "Make room, set XDG_CACHE_HOME to another disk, or install fewer hosts at once."
        return [Problem(found, step)] if free < needed * _SPACE_MARGIN else []

    def _image(self, host: Host) -> tuple[Path, Medium]:
        source = host.settings["reimage_image"], host.settings["reimage_image_sha256"]
        with self._lock:
            if source not in self._images:
                try:
                    self._images[source] = self._fetch(*source)
                except Failed as failure:
                    self._images[source] = failure
        if isinstance(image := self._images[source], Failed):
            raise image
        return image

    def _fetch(self, source: str, sha256: str) -> tuple[Path, Medium]:
        if not source or not sha256:
            step = "Set reimage_image and reimage_image_sha256."
            raise Failed(Problem("The image method needs an installer and its checksum.", step))
        path = self._store.verified(source, sha256, self._inventory.folder)
        try:
            with self._store.private_folder() as scratch:
                return path, recognise(*iso.contents(path, scratch))
        except ValueError as error:
            step = "Set it to an Ubuntu live server or Debian netinst ISO."
            raise Failed(Problem(f"reimage_image {error}.", step)) from None

    def _server(self, host: Host) -> ImageServer:
        place = host.settings["reimage_serve_host"], host.settings["reimage_serve_address"]
        with self._lock:
            if place not in self._servers:
                self._servers[place] = self._stack.enter_context(self._start(*place))
            return self._servers[place]

    def _start(self, relay_name: str, written: str) -> contextlib.AbstractContextManager[ImageServer]:
        relay = self._inventory.hosts.get(relay_name)
        if relay_name and not relay:
            found = f"reimage_serve_host is {relay_name}, which is no host of the cluster."
            raise Failed(Problem(found, "Write its name as the inventory does."))
        address, _, port = (written or (self._ssh.resolved(relay)["hostname"][0] if relay else "")).partition(
            ":"
        )
        if address in ("", "0.0.0.0") or not (port or "0").isdecimal() or int(port or 0) > 65535:
            step = "Set reimage_serve_address to an IPv4 address that they reach, with a port up to 65535 or none."
            raise Failed(Problem("BMCs need an address to fetch the image from.", step))
        if relay:
            return serve_through(self._ssh, relay, address, int(port or 0))
        return serve_here(address, int(port or 0))


@contextlib.contextmanager
def _collecting_problems(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except Failed as failure:
        problems += failure.problems
