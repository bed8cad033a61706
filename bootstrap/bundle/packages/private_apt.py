"""This machine's apt, run on a private state folder as if on a host that has nothing installed."""

import getpass
import posixpath
import re
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from bootstrap.bundle.gathering import run_program
from bootstrap.bundle.packages.indexes import Indexes, Suite
from bootstrap.bundle.plan import apt_choices
from bootstrap.errors import Failed
from bootstrap.host.packages import dpkg

_FOLDERS = (
    "etc/apt/apt.conf.d",
    "etc/apt/preferences.d",
    "var/lib/apt/lists/partial",
    "var/cache/apt/archives/partial",
)
_DOWNLOAD_LINE = re.compile(r"^'copy:(\S+)' ([^_ ]+)_\S+ \d+ ?(\S*)", re.MULTILINE)


class Deb(NamedTuple):
    name: str
    # The package's path in the bundle.
    path: str
    sha256: str


@cache
def _date_checks() -> list[str]:
    """Returns this machine's own apt options about outdated indexes, which a site with a snapshot mirror has set."""
    names = ("Acquire::Check-Valid-Until", "Acquire::Check-Date")
    return run_program("read apt's options", ["apt-config", "dump", *names]).decode().splitlines()


class PrivateApt:
    """apt with these suites and preferences. It reads the indexes that are in the bundle, and uses no network."""

    def __init__(
        self, folder: Path, indexes: Indexes, suites: Sequence[Suite], arch: str, preferences: str
    ) -> None:
        self._root = indexes.root
        self._environment = {"APT_CONFIG": str(folder / "apt.conf")}
        for name in _FOLDERS:
            (folder / name).mkdir(parents=True)
        lines = []
        for suite in suites:
            indexes.fetch(suite, apt_choices.package_indexes(suite.components, arch))
            uri = f"copy:{quote(str(self._root / suite.path), safe='/:')}"
            lines.append(
                f"deb [signed-by={suite.keyring} target=Packages] {uri} {suite.name} {' '.join(suite.components)}\n"
            )
        (folder / "etc/apt/sources.list").write_text("".join(lines))
        (folder / "etc/apt/preferences").write_text(preferences)
        (folder / "status").touch()
        options = {
            "Dir": f"{folder}/",
            "Dir::State::status": folder / "status",
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "APT::Sandbox::User": getpass.getuser(),
            "APT::Get::Always-Include-Phased-Updates": "true",
            "Acquire::By-Hash": "no",
            "Acquire::ForceHash": "SHA256",
            "Acquire::Languages": "none",
            "Debug::NoLocking": "true",
        }
        lines = [*(f'{name} "{value}";' for name, value in options.items()), *_date_checks()]
        (folder / "apt.conf").write_text("\n".join(lines) + "\n")
        self._run(
            "verify the repositories' signed indexes", "apt-get", "update", "--error-on=any", "--quiet=2"
        )

    def _run(self, what: str, *argv: str) -> str:
        return run_program(what, argv, self._environment).decode(errors="replace")

    def offered(self, names: Sequence[str]) -> dict[str, dict[str, set[str]]]:
        """Maps each package to its available versions, newest first, and each version to its repositories."""
        offered: dict[str, dict[str, set[str]]] = {name: {} for name in names}
        for line in (
            self._run("list versions", "apt-cache", "madison", "--", *names).splitlines() if names else ()
        ):
            name, version, origin = (part.strip() for part in line.split("|"))
            if name in offered:
                offered[name].setdefault(version, set()).add(origin)
        return offered

    @cached_property
    def candidates(self) -> list[dict[str, str]]:
        """The index entry of each package, in the version that apt would choose."""
        return list(dpkg.stanzas(self._run("list the packages", "apt-cache", "dumpavail")))

    def _debs(self, output: str) -> set[Deb]:
        found = set()
        for uri, name, checksum in _DOWNLOAD_LINE.findall(output):
            if not checksum.startswith("SHA256:"):
                raise Failed(f"The repository gives no SHA-256 for the package {name}.")
            path = posixpath.relpath(posixpath.normpath(unquote(uri)), self._root)
            found.add(Deb(name, path, checksum.removeprefix("SHA256:")))
        return found

    def with_dependencies(self, request: Sequence[str], recommends: bool = False) -> set[Deb]:
        """Returns the files that an install of `request` downloads. Raises `ProgramFailed` if apt finds no way."""
        mode = "--install-recommends" if recommends else "--no-install-recommends"
        command = ("apt-get", "install", "--print-uris", "--yes", "--quiet", mode, "--", *request)
        return self._debs(self._run(f"resolve {' '.join(request[:6])}", *command)) if request else set()

    def without_dependencies(self, request: Sequence[str]) -> set[Deb]:
        # `apt-get download` leaves out a package that is in the current folder, so it runs in one without packages.
        command = ("env", "--chdir", str(self._root), "apt-get", "download", "--print-uris", "--", *request)
        return self._debs(self._run(f"find {' '.join(request[:6])}", *command)) if request else set()
