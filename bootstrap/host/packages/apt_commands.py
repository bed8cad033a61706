"""Runs apt's programs with bootstrap's options. `apt.py` decides what to ask of them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from .. import download
from ..os import module_cache
from ..shell import HostError, Output, attempt, last_lines, run
from . import dpkg

HOUR = 3600
ARCHIVES = "/var/cache/apt/archives"


class AptCommands:
    def __init__(self, proxy: download.Proxy, lock_timeout: int, ignores_holds: bool) -> None:
        self._lock_timeout, self._ignores_holds = lock_timeout, ignores_holds
        self.options = ["-o", "Acquire::Retries=3", "-o", f"DPkg::Lock::Timeout={lock_timeout}"]
        proxies = {name: value for name, value in proxy.items() if value}
        # needrestart would otherwise restart services of its own choosing.
        self.environment = {**proxies, "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}

    @contextlib.contextmanager
    def configured(self, name: str, value: Path) -> Iterator[None]:
        """Inside this context, every command gets one more of apt's configuration options."""
        usual, self.options = self.options, [*self.options, "-o", f"{name}={value}"]
        try:
            yield
        finally:
            self.options = usual

    def offered(self, names: list[str]) -> dict[str, dict[str, set[str]]]:
        """Maps each package to its available versions, newest first, and each version to its repositories."""
        offered: dict[str, dict[str, set[str]]] = {name: {} for name in names}
        for line in run(["apt-cache", *self.options, "madison", *names], 300).splitlines() if names else ():
            name, version, origin = (part.strip() for part in line.split("|"))
            if name in offered and origin.endswith("Packages"):
                offered[name].setdefault(version, set()).add(origin)
        return offered

    def download(self, packages: list[str], folder: str, purpose: str = "") -> None:
        command = ["env", "--chdir", folder, "apt-get", "download", *self.options, *packages]
        code, _, err = attempt(command, HOUR, self.environment)
        if code:
            raise HostError(f"apt cannot fetch {' '.join(packages[:6])}{purpose}:{last_lines(err, 3)}")

    def downloaded(self, versions: dict[str, str]) -> list[Path]:
        """Returns the packages' files. apt leaves the files of a repository on this host where they are."""
        command = ["apt-get", "download", "--print-uris", *self.options]
        listed = run(["env", "--chdir", "/", *command, *(f"{n}={v}" for n, v in versions.items())], 300)
        return [
            Path(unquote(uri.removeprefix("file:"))) if uri.startswith("file:") else Path(ARCHIVES, name)
            for uri, name in re.findall(r"^'(\S+)' (\S+)", listed, re.MULTILINE)
        ]

    def install(self, mode: str, packages: list[str]) -> Output:
        """Runs `apt-get install`. `mode` is one more flag, such as --simulate."""
        command = ["apt-get", "install", mode, "--yes", "--quiet", "--no-install-recommends"]
        command += ["--ignore-hold" if self._ignores_holds else "--no-remove"]
        command += ["--allow-downgrades", "--allow-change-held-packages", *self.options]
        command += ["-o", f"DPkg::Path={module_cache.search_path()}"]
        command += ["-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold"]
        return attempt([*command, *packages], HOUR, self.environment)

    def hold(self, names: list[str]) -> None:
        if names:
            dpkg.wait_for_locks(self._lock_timeout)
            run(["apt-mark", *self.options, "hold", *names], 300)


def causes(output: str) -> str:
    """Cuts the output after dpkg's first error and its explanation. Later lines would bury the cause."""
    error = re.search(r"dpkg: error processing.*(\n .*)*", output)
    return output[: error.end()] if error else output
