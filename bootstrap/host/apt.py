"""Installing exact packages from signed sources without ever leaving apt broken."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from . import apt_sources, download, dpkg, files
from .apt_sources import Source
from .shell import HostError, attempt, last_lines, run

_HOUR = 3600
_LAST_UPDATE = Path("/run/bootstrap/apt-update.json")
_SIGNATURE_FAILURE = re.compile(r"signature|NO_PUBKEY|not signed|EXPKEYSIG|Missing key", re.IGNORECASE)


class PackageSet(TypedDict, total=False):
    sources: list[Source]
    # By name, the exact version, which is then held; or "" for any version, left free.
    packages: dict[str, str]


class Apt:
    def __init__(self, sets: Sequence[PackageSet], proxy: download.Proxy, lock_timeout: int) -> None:
        self.sources = list({s["name"]: s for each in sets for s in each.get("sources", [])}.values())
        self.wanted = {name: version for each in sets for name, version in each.get("packages", {}).items()}
        self.proxy = proxy
        self.lock_timeout = lock_timeout
        self.present = dpkg.installed()
        self.options = ["-o", "Acquire::Retries=3", "-o", f"DPkg::Lock::Timeout={lock_timeout}"]

    @property
    def missing(self) -> dict[str, str]:
        return {
            name: version
            for name, version in self.wanted.items()
            if name not in self.present or not dpkg.satisfies(self.present[name].version, version)
        }

    @property
    def replaced(self) -> list[str]:
        return [f"{n} {self.present[n].version} to {v}" for n, v in self.missing.items() if n in self.present]

    @property
    def unheld(self) -> list[str]:
        return [n for n, v in self.wanted.items() if v and not (n in self.present and self.present[n].held)]

    @property
    def source_files(self) -> list[str]:
        names = [source["name"] for source in self.sources]
        return [
            str(path(name)) for name in names for path in (apt_sources.source_file, apt_sources.keyring_file)
        ]

    @property
    def is_current(self) -> bool:
        return not self.missing and not self.unheld and all(map(apt_sources.is_current, self.sources))

    def check(self) -> None:
        """Proves that the packages can be installed together. Only apt's index cache changes."""
        if self.missing:
            with self._trial_sources():
                self._install("--simulate")

    def install(self) -> None:
        if not self.missing and all(map(apt_sources.is_current, self.sources)):
            self._hold()
            return
        with self._trial_sources() as keyrings:
            apt_sources.place(self.sources, keyrings, apt_sources.APT)
            if self.missing:
                if dpkg.interrupted():
                    dpkg.wait_for_locks(self.lock_timeout)
                    # What this cannot configure, the install below mends or reports.
                    attempt(["dpkg", "--configure", "--pending", "--force-confold"], _HOUR, self._environment)
                self._install("--fix-broken")
                self.present = dpkg.installed()
            if self.missing:
                raise HostError(f"apt reported success, but did not install {', '.join(self.missing)}.")
            self._hold()

    def _hold(self) -> None:
        if self.unheld:
            dpkg.wait_for_locks(self.lock_timeout)
            run(["apt-mark", *self.options, "hold", *self.unheld], 300)

    @property
    def _environment(self) -> dict[str, str]:
        proxies = {name: value for name, value in self.proxy.items() if value}
        # needrestart would otherwise restart services of its own choosing.
        return {**proxies, "DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}

    @contextlib.contextmanager
    def _trial_sources(self) -> Iterator[dict[str, bytes]]:
        """Refreshes the indexes with the new sources in a scratch copy, so a bad one never reaches /etc."""
        keyrings = {
            source["name"]: apt_sources.fetch_keyring(source, self.proxy)
            for source in self.sources
            if not apt_sources.site_entry(source)
        }
        usual = self.options
        with tempfile.TemporaryDirectory(prefix="bootstrap-apt-") as scratch:
            root = Path(scratch)
            root.chmod(0o755)  # apt checks signatures as an unprivileged user
            (root / "sources.list.d").mkdir()
            for file in apt_sources.APT.glob("sources.list*/*"):
                if file.is_file():
                    shutil.copy2(file, root / "sources.list.d")
            files.write(root / "sources.list", files.read(apt_sources.APT / "sources.list"))
            apt_sources.place(self.sources, keyrings, root)
            # apt spends seconds on rebuilding its cache whenever a source file is newer than it.
            for path in root.glob("sources.list.d/*"):
                os.utime(path, (0, 0))
            self.options = [*usual, "-o", f"Dir::Etc::SourceParts={root}/sources.list.d"]
            try:
                self._update(root, keyrings)
                yield keyrings
            finally:
                self.options = usual

    def _update(self, root: Path, keyrings: dict[str, bytes]) -> None:
        listed = {download.without_login(entry.release_url) for entry in apt_sources.entries(root)}
        listed |= {f"{name}:{hash(tuple(keyring))}" for name, keyring in keyrings.items()}
        # The roles of one run share a refresh, unless it did not offer what they want.
        last = files.load_record(_LAST_UPDATE)
        if last and listed <= set(last["sources"]) and 0 <= time.time() - last["at"] < 600:
            with contextlib.suppress(HostError):
                self._exact_versions()
                return
        command = ["apt-get", "update", "--error-on=any", "-o", "APT::Get::List-Cleanup=0", *self.options]
        for pause in (2, 5, None):
            dpkg.wait_for_locks(self.lock_timeout)
            code, _, err = attempt(command, 900, self._environment)
            if not code:
                files.save_record(_LAST_UPDATE, {"sources": sorted(listed), "at": time.time()})
                return
            if pause is None or _SIGNATURE_FAILURE.search(err):
                break
            time.sleep(pause)
        raise HostError(
            f"apt cannot refresh its indexes.{_files_named_in(err)} Mend that source, and run this again."
            + last_lines(err, 4)
        )

    def _exact_versions(self) -> list[str]:
        exact = [name for name, version in self.missing.items() if version]
        offered: dict[str, list[str]] = {name: [] for name in exact}
        for line in run(["apt-cache", *self.options, "madison", *exact], 300).splitlines() if exact else ():
            name, version, origin = (part.strip() for part in line.split("|"))
            if name in offered and origin.endswith("Packages"):
                offered[name].append(version)
        chosen, lacking = [], []
        for name, wanted in self.missing.items():
            matching = [version for version in offered.get(name, ()) if dpkg.satisfies(version, wanted)]
            if wanted and not matching:
                others = ", ".join(list(dict.fromkeys(map(dpkg.upstream, offered[name])))[:8])
                lacking.append(
                    f"{name} {wanted} is not in the apt sources, which offer {others or 'no version'}."
                )
            chosen.append(f"{name}={matching[0]}" if matching else name)
        if lacking:
            raise HostError(" ".join(lacking) + " Choose a version or a source that has it.")
        return chosen

    def _install(self, mode: str) -> None:
        packages = self._exact_versions()
        command = ["apt-get", "install", mode, "--yes", "--quiet", "--no-install-recommends", "--no-remove"]
        command += ["--allow-downgrades", "--allow-change-held-packages", *self.options]
        command += ["-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold"]
        dpkg.wait_for_locks(self.lock_timeout)
        code, out, err = attempt([*command, *packages], _HOUR, self._environment)
        if code:
            _LAST_UPDATE.unlink(missing_ok=True)
            raise HostError(f"apt cannot install {' '.join(packages)}:{last_lines(out + err)}")


def _files_named_in(complaint: str) -> str:
    named = {str(entry.file) for entry in apt_sources.entries() if entry.uri.rstrip("/") in complaint}
    return f" The source is in {', '.join(sorted(named))}." if named else ""
