"""Finds and fetches the packages of each kind of host, with all that they depend on."""

import contextlib
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from bootstrap.bundle.gathering import Gathering, NotFound, ProgramFailed, in_parallel, run_program
from bootstrap.bundle.packages.indexes import Indexes, Suite
from bootstrap.bundle.packages.private_apt import Deb, PrivateApt
from bootstrap.bundle.plan import apt_choices
from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host.packages import apt_families, dpkg
from bootstrap.host.packages.manager import PackageSet, Source
from bootstrap.inventory import offline_settings
from bootstrap.offline.plan.manifest import Profile, digest
from bootstrap.offline.plan.systems import System
from bootstrap.waits import waiting


def _sources_of(sets: Iterable[PackageSet]) -> list[Source]:
    return list({source["uri"]: source for each in sets for source in each.get("sources", ())}.values())


def _exact_request(apt: PrivateApt, packages: dict[str, str]) -> list[str]:
    """Returns apt's arguments for the packages, with the same choice of versions as on a host."""
    offered = apt.offered([name for name, version in packages.items() if version])
    request = []
    for name, wanted in packages.items():
        matching = [version for version in offered.get(name, ()) if dpkg.satisfies(version, wanted)]
        if wanted and not matching:
            others = ", ".join(list(dict.fromkeys(map(dpkg.upstream, offered[name])))[:8]) or "no version"
            raise NotFound(f"{name} {wanted} is not in the apt sources, which offer {others}.")
        request.append(f"{name}={matching[0]}" if matching else name)
    return request


def _as_many_as_resolve(apt: PrivateApt, names: Sequence[str], recommends: bool) -> set[Deb]:
    """Returns the files for all of `names` that can be installed. The packages may conflict with each other."""
    try:
        return apt.with_dependencies(names, recommends)
    except ProgramFailed:
        if len(names) == 1:
            return set()
    halves = (names[: len(names) // 2], names[len(names) // 2 :])
    return set().union(*(_as_many_as_resolve(apt, half, recommends) for half in halves))


class Resolver:
    def __init__(self, gathering: Gathering) -> None:
        self._gathering = gathering
        self._indexes = Indexes(gathering)
        self._apts: dict[tuple[tuple[Suite, ...], str, str], PrivateApt] = {}
        self._resolved: dict[tuple[PrivateApt, str], set[Deb]] = {}
        # Maps each system to the packages that have been chosen for it.
        self._chosen: dict[System, set[Deb]] = {}

    def _apt(self, suites: Sequence[Suite], arch: str, preferences: str = "") -> PrivateApt:
        key = (tuple(suites), arch, preferences)
        if key not in self._apts:
            folder = Path(tempfile.mkdtemp(dir=self._gathering.private))
            self._apts[key] = PrivateApt(folder, self._indexes, suites, arch, preferences)
        return self._apts[key]

    def _os_suites(self, system: System) -> list[Suite]:
        suites = [
            Suite(archive["path"], name, tuple(archive["components"]), Path(archive["keyring"]))
            for archive in system.archives
            for name in archive["suites"]
        ]
        if not suites[0].keyring.is_file():
            found = f"This machine lacks {suites[0].keyring}, which verifies the packages of {system}."
            raise Refused(
                Problem(
                    found,
                    f"Install the package {'ubuntu' if system.os == 'ubuntu' else 'debian-archive'}-keyring.",
                )
            )
        return suites

    def _host_apt(self, system: System, sets: Iterable[PackageSet], preferences: str = "") -> PrivateApt:
        added = map(self._indexes.suite_of, _sources_of(sets))
        return self._apt([*self._os_suites(system), *added], system.arch, preferences)

    def unpacked(self, package_set: PackageSet, name: str, arch: str) -> Path:
        """Returns a temporary folder in which one package of the set's own repositories is unpacked."""
        apt = self._apt(list(map(self._indexes.suite_of, package_set["sources"])), arch)
        (deb,) = apt.without_dependencies(_exact_request(apt, {name: package_set["packages"][name]}))
        folder = self._gathering.private / deb.sha256
        if not folder.exists():
            self._gathering.fetch(deb.path, deb.sha256)
            run_program(
                f"unpack {name}", ["dpkg-deb", "--extract", self._gathering.draft.locate(deb.path), folder]
            )
        return folder

    def _pin(self, system: System, sets: Sequence[PackageSet]) -> tuple[str, set[str]]:
        """Returns the apt preferences of the driver's pinning package, and that package if a host builds it itself."""
        for package_set in (each for each in sets if each.get("pin", {}).get("package")):
            pin = package_set["pin"]
            own_apt = self._apt(list(map(self._indexes.suite_of, package_set["sources"])), system.arch)
            if not own_apt.offered([pin["package"]])[pin["package"]]:
                return apt_families.pin_preferences([package_set["family"]]), {pin["package"]}
            folder = self.unpacked(package_set, pin["package"], system.arch) / "etc/apt/preferences.d"
            return "\n\n".join(path.read_text() for path in sorted(folder.glob("*"))), set()
        return "", set()

    def _resolve(self, apt: PrivateApt, package_set: PackageSet, built_on_host: set[str]) -> set[Deb]:
        key = (apt, digest(package_set))
        if key in self._resolved:
            return self._resolved[key]
        packages = {name: v for name, v in package_set["packages"].items() if name not in built_on_host}
        request = _exact_request(apt, packages)
        found = apt.with_dependencies(request)
        # A host chooses one package for each program, depending on what it has installed. So all of them are needed.
        for holders in package_set.get("programs", {}).values():
            first, version = next(iter(packages.items()))
            for holder in apt_families.released_with(first, version, holders, apt.offered([first, *holders])):
                found |= _as_many_as_resolve(apt, [holder], recommends=False)
        self._resolved[key] = found
        return found

    def _driver_release(self, system: System, sets: Sequence[PackageSet]) -> set[Deb]:
        """Returns all packages of the driver's release. A host moves its other driver packages to that release too."""
        found: set[Deb] = set()
        for package_set in [each for each in sets if each.get("family") and each.get("sources")][:1]:
            apt, family = (
                self._apt(list(map(self._indexes.suite_of, package_set["sources"])), system.arch),
                package_set["family"],
            )
            members = {
                each["package"]
                for each in apt.candidates
                if apt_families.is_member(each["package"], [family])
            }
            request = [
                f"{name}={matching[0]}"
                for name, versions in apt.offered(sorted(members)).items()
                if (matching := [each for each in versions if dpkg.satisfies(each, family["version"])])
            ]
            found |= apt.without_dependencies(request)
        return found

    def add(self, profile: Profile, is_current: bool) -> Profile:
        """Chooses the profile's packages, and returns the profile without the roles whose packages are unavailable.

        `is_current` is False for a profile of an earlier run. Such a profile is resolved again, because the new indexes
        may lead to newer dependencies. For a current profile, a role with no available package set raises `Failed`.
        For an earlier profile, each role that is left out gets a warning.
        """
        system = System.named(profile["system"])
        by_owner = {
            owner: sets
            for owner, sets in profile["sets"].items()
            if all(
                self._gathering.knows_upstream(offline_settings.path_of(each["uri"]))
                for each in _sources_of(sets)
            )
        }
        if not is_current:
            for owner in (each for each in profile["sets"] if each not in by_owner):
                self._warn_of_loss(owner, system, "The inventory no longer has their repository's URL.")
        all_sets = [each for sets in by_owner.values() for each in sets]
        preferences, built_on_host = self._pin(system, all_sets)
        with_all_sources = self._host_apt(system, all_sets, preferences)
        chosen = self._chosen.setdefault(system, set())
        for owner, sets in list(by_owner.items()):
            failures = []
            for package_set in sets:
                try:
                    chosen |= self._resolve(with_all_sources, package_set, built_on_host)
                except (NotFound, ProgramFailed) as error:
                    failures.append(error.found)
                    continue
                # A role may run before later roles have added their sources. apt may then choose other versions.
                with contextlib.suppress(NotFound, ProgramFailed):
                    chosen |= self._resolve(
                        self._host_apt(system, [package_set], preferences), package_set, built_on_host
                    )
            if len(failures) == len(sets):
                if is_current:
                    raise Failed(f"The packages of {owner} are not available for {system}. {failures[0]}")
                del by_owner[owner]
                self._warn_of_loss(owner, system, failures[0])
            elif is_current:
                start = f"The bundle has no packages of {owner} for some hardware or kernels on {system}."
                self._gathering.warnings += [f"{start} {failure}" for failure in failures]
            else:
                # A failure that the current inventory shares has been reported already.
                reported = "\n".join(self._gathering.warnings)
                for failure in (each for each in failures if each not in reported):
                    self._warn_of_loss(f"{owner} for some hardware or kernels", system, failure)
        chosen |= self._driver_release(system, all_sets)
        if profile["installer"]:
            chosen |= self._installer_packages(system)
        return {**profile, "sets": by_owner}

    def _warn_of_loss(self, owner: str, system: System, reason: str) -> None:
        self._gathering.warnings.append(
            f"The bundle no longer covers an earlier inventory. It lacks the packages of {owner} on {system}. {reason}"
        )

    def _installer_packages(self, system: System) -> set[Deb]:
        suites, found = self._os_suites(system), set[Deb]()
        for suite in suites:
            self._indexes.fetch(suite, apt_choices.installer_indexes(suite.components, system.arch))
        # An installer starts with the release alone, and then applies the updates.
        for apt in (self._apt(suites[:1], system.arch), self._apt(suites, system.arch)):
            available = {each["package"] for each in apt.candidates}
            extras = sorted(available.intersection(system.installer_packages))
            for names in (apt_choices.base_system(apt.candidates), extras):
                for recommends in (False, True):
                    found |= _as_many_as_resolve(apt, names, recommends)
        return found | (
            self._installer_components(suites[0], system.arch) if system.os == "debian" else set()
        )

    def _installer_components(self, suite: Suite, arch: str) -> set[Deb]:
        """Returns the udebs, which a Debian installer loads from the archive if its own image lacks them."""
        names = [f"{component}/debian-installer/binary-{arch}/Packages" for component in suite.components]
        try:
            indexes = self._indexes.fetch(suite, names)
        except Failed as error:
            self._gathering.warnings.append(
                f"The bundle lacks the installer's components, which a netinst image does not need. {error.found}"
            )
            return set()
        udebs = [each for index in indexes for each in apt_choices.entries(index.read_bytes(), index.suffix)]
        return {Deb(each["package"], f"{suite.path}/{each['filename']}", each["sha256"]) for each in udebs}

    def fetch_chosen(self) -> None:
        debs: set[Deb] = set()
        for system, chosen in self._chosen.items():
            apt = self._apt(self._os_suites(system), system.arch)
            names = {deb.name for deb in chosen if deb.path.startswith("os/")}
            debs |= chosen | apt.without_dependencies(sorted(apt_choices.companions(names, apt.candidates)))
        by_path = {deb.path: deb.sha256 for deb in debs}
        with waiting(f"the download of {len(by_path)} packages"):
            in_parallel(lambda path: self._gathering.include("package", path, by_path[path]), sorted(by_path))
