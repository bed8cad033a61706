"""Installs exact package versions from signed sources.

A new source is tried in a temporary copy before it is written to /etc, so that a bad one cannot break apt.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict

from .. import download, files
from ..os import kernel_boot, module_cache
from ..shell import HostError, attempt, last_lines, run
from . import apt_families, apt_indexes, apt_sources, dpkg, module_prebuild
from .apt_commands import ARCHIVES, HOUR, AptCommands, causes
from .apt_sources import Source

_STAGED = Path("/var/cache/bootstrap/staged.json")


class PackageSet(TypedDict, total=False):
    """Packages that a role wants installed, and the sources that they come from."""

    sources: list[Source]
    # Maps each package to an exact version, which is then held. "" accepts any version, and sets no hold.
    packages: dict[str, str]
    pin: apt_families.Pin
    family: apt_families.Family
    # Packages that must be removed if they are installed. They must belong to `family`, the packages of one driver.
    absent: list[str]
    # Programs that move between packages from release to release.
    # Maps each program's path to the packages that may contain it, best first.
    programs: dict[str, list[str]]
    # Whether DKMS builds modules from these packages.
    dkms: bool
    # Advice that is added to the error when the sources lack a package.
    hint: str


class Apt:
    """One transaction, which checks, downloads or installs the packages of `sets` together."""

    def __init__(self, sets: Sequence[PackageSet], proxy: download.Proxy, lock_timeout: int) -> None:
        self.sources = list({s["name"]: s for each in sets for s in each.get("sources", [])}.values())
        self.wanted = {name: version for each in sets for name, version in each.get("packages", {}).items()}
        self.sets = sets
        self.pins = [each["pin"] for each in sets if "pin" in each]
        self.families = [each["family"] for each in sets if "family" in each]
        self.uses_dkms = any(each.get("dkms") for each in sets)
        self.proxy = proxy
        self.lock_timeout = lock_timeout
        self.present = dpkg.installed()
        # The packages of one driver (a family) must change version together, even those on hold. So holds are ignored
        # if there is a family, and `_simulate` checks that no unrelated package is removed, or changed while held.
        self._apt = AptCommands(proxy, lock_timeout, ignores_holds=bool(self.families))

    @property
    def missing(self) -> dict[str, str]:
        return {
            name: version
            for name, version in self.wanted.items()
            if name not in self.present or not dpkg.satisfies(self.present[name].version, version)
        }

    @property
    def unwanted(self) -> list[str]:
        return [name for each in self.sets for name in each.get("absent", ()) if name in self.present]

    @property
    def _rival_pins(self) -> list[str]:
        others = [name for name in self.present if name not in self.wanted]
        return [name for name in others if any(fnmatchcase(name, pin["rivals"]) for pin in self.pins)]

    @property
    def _lacking_programs(self) -> list[str]:
        return [path for each in self.sets for path in each.get("programs", ()) if not Path(path).exists()]

    @property
    def _needs_changes(self) -> bool:
        return bool(self.missing or self.unwanted or self._rival_pins or self._lacking_programs)

    @property
    def replaced(self) -> list[str]:
        moved = [
            f"{n} {self.present[n].version} to {v}" for n, v in self.missing.items() if n in self.present
        ]
        return moved + [f"{name} (removed)" for name in self.unwanted]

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
        return not self._needs_changes and not self.unheld and all(map(apt_sources.is_current, self.sources))

    def check(self) -> None:
        """Checks by a simulation that the packages can be installed together. Installs nothing.

        apt's indexes may be refreshed, and so may the signing keys of the sources that bootstrap added earlier.
        """
        if self._needs_changes:
            with self._trial() as request:
                self._simulate(request)

    def stage(self, keep_old: bool, build_for: str = "") -> None:
        """Downloads the new packages, so that the install needs no mirror.

        With `keep_old`, also downloads the versions that they replace, so that a rollback needs no mirror either.
        With `build_for`, the kernel that the host is to run, also compiles the NVIDIA modules that the install needs,
        and raises NotBuilt if it has to leave that to the install.
        """
        if not self._needs_changes:
            return
        with self._trial() as request:
            simulation = self._simulate(request)
            touched = re.findall(r"^(?:Inst|Remv|Purg) ([^\s:]+)", simulation, re.MULTILINE)
            touched += apt_families.leftovers(self.present, self.families)
            self._install("--download-only", request)
            old = {name: self.present[name].version for name in touched if keep_old and name in self.present}
            if set(old.values()) - {apt_families.OWN_PIN}:
                purpose = ", which a rollback would need. Add a source that has it, or pass --no-rollback"
                fetched = [f"{n}={version}" for n, version in old.items() if version != apt_families.OWN_PIN]
                self._apt.download(fetched, ARCHIVES, purpose)
            files.save_record(_STAGED, {"new": self.missing, "old": old})
            if build_for:
                new = dict(re.findall(r"^Inst (\S+) (?:\[\S+\] )?\((\S+)", simulation, re.MULTILINE))
                module_prebuild.build_ahead(new, lambda: self._apt.downloaded(new), build_for, keep_old)

    @property
    def _is_staged(self) -> bool:
        if self._lacking_programs and not self.missing:
            return False
        staged = files.load_record(_STAGED) or {"new": {}, "old": {}}
        return all(
            staged["new"].get(name) == version
            or (name in staged["old"] and dpkg.satisfies(staged["old"][name], version))
            for name, version in self.missing.items()
        )

    @contextlib.contextmanager
    def _trial(self) -> Iterator[list[str]]:
        """Points apt at temporary copies of the new sources and pins, and yields the arguments for the install."""
        with self._release_preferred(), self._trial_sources(), contextlib.ExitStack() as stack:
            scratch, archives = stack.enter_context(self._new_pins())
            if archives or self._rival_pins:
                preferences = apt_families.trial_preferences(scratch, archives, self._rival_pins)
                stack.enter_context(self._apt.configured("Dir::Etc::PreferencesParts", preferences))
            yield self._request([*self.unwanted, *self._rival_pins])

    def install(self) -> None:
        with self._release_preferred(), contextlib.ExitStack() as stack:
            if not (self._is_staged and all(map(apt_sources.is_current, self.sources))):
                apt_sources.place(self.sources, stack.enter_context(self._trial_sources()), apt_sources.APT)
            if self._needs_changes:
                if self.uses_dkms:
                    # The modules that this install compiles are cached, for the rollback of a later upgrade.
                    module_cache.install()
                if dpkg.interrupted():
                    dpkg.wait_for_locks(self.lock_timeout)
                    # If dpkg cannot configure a package here, the install below fixes or reports that.
                    attempt(
                        ["dpkg", "--configure", "--pending", "--force-confold"], HOUR, self._apt.environment
                    )
                self._swap_pins()
                self._change(self._request(self.unwanted))
                self._settle_leftovers()
            if self.missing:
                raise HostError(f"apt reported success, but did not install {', '.join(self.missing)}.")
            if lacking := self._lacking_programs:
                raise HostError(
                    f"The packages are installed, but {' and '.join(lacking)} did not come with them. "
                    "Install or reinstall the package that holds it, and run this again."
                )
            self._apt.hold(self.unheld)

    @contextlib.contextmanager
    def _release_preferred(self) -> Iterator[None]:
        """Makes apt prefer the wanted release of a driver that has no pinning package, such as the distribution's.

        Otherwise apt takes the newest release of each dependency, and so cannot install an older driver or roll back.
        """
        unpinned = [each["family"] for each in self.sets if "pin" in each and not each["pin"]["package"]]
        with tempfile.TemporaryDirectory(prefix="bootstrap-pin-") as scratch, contextlib.ExitStack() as stack:
            if unpinned:
                preferences = apt_families.with_site_preferences(Path(scratch), unpinned)
                stack.enter_context(self._apt.configured("Dir::Etc::Preferences", preferences))
            yield

    @contextlib.contextmanager
    def _new_pins(self) -> Iterator[tuple[Path, list[str]]]:
        """Yields a temporary folder, and the paths in that folder of the pinning packages to be installed.

        A pinning package holds apt preferences that select one release of the driver.
        """
        names = [pin["package"] for pin in self.pins if pin["package"] in self.missing]
        with tempfile.TemporaryDirectory(prefix="bootstrap-pin-") as scratch:
            staged = [path for name in names for path in Path(ARCHIVES).glob(f"{name}_*.deb")]
            if names and self._is_staged and len(staged) == len(names):
                for path in staged:  # `apt-get download` would contact the mirror even for these.
                    shutil.copy(path, scratch)
            elif names:
                self._exact_versions()  # If a wanted version is unavailable, this error lists the others.
                unoffered = self._unoffered_pins()
                for pin in (pin for pin in self.pins if pin["package"] in unoffered):
                    apt_families.build_pin(pin, self.families, Path(scratch))
                if offered := [name for name in names if name not in unoffered]:
                    self._apt.download(offered, scratch)
            yield Path(scratch), [str(path) for path in Path(scratch).glob("*.deb")]

    def _swap_pins(self) -> None:
        """Replaces the pinning packages.

        A pinning package holds the apt preferences that select one driver release. dpkg does the swap, because apt
        would first fix any broken install under the old pin.
        """
        with self._new_pins() as (_, archives):
            for action, targets in (("--purge", self._rival_pins), ("--install", archives)):
                if targets:
                    dpkg.wait_for_locks(self.lock_timeout)
                    run(
                        ["dpkg", "--force-hold,confnew,confmiss", action, *targets],
                        900,
                        self._apt.environment,
                    )
                    self.present = dpkg.installed()

    def _settle_leftovers(self) -> None:
        """Moves packages that are left from another driver release to the wanted release, or else removes them.

        A held package is removed and never moved; the role that owns it installs it again. If a simulation shows that
        apt cannot do all this without harming other packages, nothing is changed.
        """
        found = apt_families.leftovers(self.present, self.families)
        leftovers = {name: version for name, version in found.items() if name not in self.wanted}
        if not leftovers:
            return
        offered = self._apt.offered([name for name in leftovers if not self.present[name].held])
        request = [f"{name}={self.present[name].version}" for name in self.wanted if name in self.present]
        for name, wanted in leftovers.items():
            matching = [version for version in offered.get(name, ()) if dpkg.satisfies(version, wanted)]
            request.append(f"{name}={matching[0]}" if matching else f"{name}-")
        try:
            self._simulate(request)
        except HostError:
            return  # Another package still depends on the leftovers, so they stay.
        self._install("--fix-broken", request)

    @contextlib.contextmanager
    def _trial_sources(self) -> Iterator[dict[str, bytes]]:
        """Points apt at a temporary copy of the sources, and refreshes the indexes. Yields the new keyrings."""
        with (
            apt_indexes.trial_copy(self.sources, self.proxy) as copy,
            self._apt.configured("Dir::Etc::SourceParts", copy.root / "sources.list.d"),
        ):
            # The roles of one run share a recent index refresh, unless those indexes lack a wanted version.
            if not (copy.was_refreshed_recently() and self._offers_wanted_versions()):
                copy.refresh(self._apt.options, self._apt.environment, self.lock_timeout)
            yield copy.keyrings

    def _offers_wanted_versions(self) -> bool:
        try:
            self._exact_versions()
        except HostError:
            return False
        return True

    def _unoffered_pins(self) -> list[str]:
        offered = self._apt.offered([pin["package"] for pin in self.pins if pin["package"] in self.missing])
        return [name for name, versions in offered.items() if not versions]

    def _request(self, removed: list[str]) -> list[str]:
        """Returns the arguments for apt: the wanted packages, removals, compilers and packages of needed programs."""
        unoffered = self._unoffered_pins()
        request = [word for word in self._exact_versions() if word not in unoffered]
        request += [*_removals(removed), *self._compilers()]
        for holders in self._program_holders():
            # Only one package is chosen for each program, because the packages that may contain it conflict.
            request += next(([holder] for holder in holders if self._resolves([*request, holder])), [])
        return request

    def _compilers(self) -> list[str]:
        """Returns the compilers that DKMS needs and that are not installed yet.

        A third-party kernel may name a compiler that no source has. That compiler is skipped, and DKMS tries its
        default compiler.
        """
        if not self.uses_dkms:
            return []
        lacking = [name for name in kernel_boot.compilers(os.uname().release) if name not in self.present]
        return [name for name, versions in self._apt.offered(lacking).items() if versions]

    def _program_holders(self) -> Iterator[list[str]]:
        """Yields, for each program that is missing or about to change, the packages that may contain the program."""
        for each in (each for each in self.sets if each.get("programs")):
            first, version = next(iter(each["packages"].items()))
            for path, names in each["programs"].items():
                if first in self.missing or path in self._lacking_programs:
                    yield apt_families.released_with(
                        first, version, names, self._apt.offered([first, *names])
                    )

    def _resolves(self, request: list[str]) -> bool:
        # The installed packages are named too, so that apt cannot resolve a conflict by removing them.
        kept = [f"{name}={self.present[name].version}" for name in self.wanted if name not in self.missing]
        return not self._apt.install("--simulate", ["--fix-broken", *kept, *request]).code

    def _exact_versions(self) -> list[str]:
        offered = self._apt.offered([name for name, version in self.missing.items() if version])
        chosen, lacking, unoffered = [], [], []
        for name, wanted in self.missing.items():
            matching = [version for version in offered.get(name, ()) if dpkg.satisfies(version, wanted)]
            if wanted and not matching:
                others = ", ".join(list(dict.fromkeys(map(dpkg.upstream, offered[name])))[:8])
                unoffered.append(name)
                lacking.append(
                    f"{name} {wanted} is not in the apt sources, which offer {others or 'no version'}."
                )
            chosen.append(f"{name}={matching[0]}" if matching else name)
        if lacking:
            hints = [
                s.get("hint", "") for s in self.sets if any(n in s.get("packages", ()) for n in unoffered)
            ]
            raise HostError(" ".join([*lacking, "Choose a version or a source that has it.", *hints]).strip())
        return chosen

    def _simulate(self, packages: list[str]) -> str:
        # The real install always uses --fix-broken. The simulation of a driver's packages (a family) needs that flag
        # too, or it would always fail after an interrupted install.
        simulation = self._install("--simulate", ["--fix-broken", *packages] if self.families else packages)
        apt_families.check_simulation(simulation, self.present, self.families, self.wanted)
        return simulation

    def _change(self, packages: list[str]) -> None:
        if packages and self.families:
            self._simulate(packages)
        if packages:
            self._install("--fix-broken", packages)

    def _install(self, mode: str, packages: list[str]) -> str:
        dpkg.wait_for_locks(self.lock_timeout)
        code, out, err = self._apt.install(mode, packages)
        if code:
            # Stale indexes may have caused the failure, so make the next attempt refresh them.
            for record in (apt_indexes.LAST_UPDATE, _STAGED):
                record.unlink(missing_ok=True)
            named = " ".join(word for word in packages if not word.startswith("-"))
            raise HostError(f"apt cannot install {named}:{last_lines(causes(out + err))}")
        self.present = dpkg.installed()
        return out


def _removals(names: Sequence[str]) -> list[str]:
    return [f"{name}-" for name in names]
