"""Chooses the index files of an apt repository to copy, and the packages to add to what apt has resolved."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from bootstrap.host.packages.manager import stanzas

Stanza = Mapping[str, str]
# In apt's order of preference.
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".xz": lzma.decompress,
    ".bz2": bz2.decompress,
    ".gz": gzip.decompress,
    "": bytes,
}
_BASE_PRIORITIES = ("required", "important", "standard")
_EXACT_DEPENDENCY = re.compile(r"([a-z0-9][a-z0-9+.-]+)(?::\w+)? \((?:=|<<|<=)")
_LARGEST_COMPANION = 6 << 20
_UNUSUAL_ON_SERVERS = re.compile(r"-(dbg|dbgsym|doc|cross|multilib|source|tests?)\b|^libx?32|^linux-")


def index_digests(release: str) -> tuple[dict[str, str], bool]:
    """Reads a Release file. Returns each index's SHA-256 by path, and whether the indexes can be fetched by hash."""
    fields = next((each for each in stanzas(release) if "sha256" in each), {})
    rows = (line.split() for line in fields.get("sha256", "").splitlines())
    digests = {row[2]: row[0] for row in rows if len(row) == 3}
    # In these two cases, each architecture's index also has the packages for all architectures, and apt reads no other.
    is_merged = "Packages" in fields.get("no-support-for-architecture-all", "")
    if is_merged or "all" not in fields.get("architectures", "all").split():
        digests = {path: sha256 for path, sha256 in digests.items() if "/binary-all/" not in path}
    return digests, fields.get("acquire-by-hash") == "yes"


def variants(index: str, listed: Collection[str]) -> list[str]:
    """Returns the compressed and plain forms of an index that the Release file lists, best first."""
    return [index + suffix for suffix in _DECOMPRESSORS if index + suffix in listed]


def entries(content: bytes, suffix: str) -> list[dict[str, str]]:
    """Parses a Packages index. `suffix` is the end of its file name, such as .xz."""
    return list(stanzas(_DECOMPRESSORS[suffix](content).decode(errors="replace")))


def package_indexes(components: Collection[str], arch: str) -> list[str]:
    """Returns the indexes that apt reads. A flat repository has no components."""
    return [f"{each}/binary-{kind}/Packages" for each in components for kind in (arch, "all")] or ["Packages"]


def installer_indexes(components: Iterable[str], arch: str) -> list[str]:
    """Returns the further indexes that apt reads with its default options, as it does in an OS installer."""
    names = ("i18n/Translation-en", f"cnf/Commands-{arch}", f"dep11/Components-{arch}.yml")
    return [f"{component}/{name}" for component in components for name in names]


def base_system(available: Iterable[Stanza]) -> list[str]:
    """Returns the packages that every installation has, and the firmware that has had a security update."""
    return [
        each["package"]
        for each in available
        if each.get("priority") in _BASE_PRIORITIES
        or each.get("essential") == "yes"
        or (each["package"].startswith("firmware-") and each["filename"].startswith("pool/updates/"))
    ]


def _source(stanza: Stanza) -> str:
    return stanza.get("source", stanza["package"]).split()[0]


def companions(chosen: Collection[str], available: Iterable[Stanza]) -> set[str]:
    """Returns the packages that a host may have to upgrade along with the `chosen` ones.

    A host that was installed some time ago has older versions. If apt upgrades libsystemd0 there, it must also upgrade
    each installed package that depends on the exact version of libsystemd0, or that the new libsystemd0 breaks. Such
    packages are built from the same source. Large ones, and those that servers seldom have, are left out.
    """
    by_name = {each["package"]: each for each in available}
    sources = {_source(by_name[name]) for name in chosen if name in by_name}
    related = {name: each for name, each in by_name.items() if _source(each) in sources}
    tied: dict[str, set[str]] = {name: set() for name in related}
    for name, stanza in related.items():
        relations = ", ".join(stanza.get(field, "") for field in ("pre-depends", "depends", "breaks"))
        for other in _EXACT_DEPENDENCY.findall(relations):
            if other in related and _source(related[other]) == _source(stanza):
                tied[name].add(other)
                tied[other].add(name)
    found = new = set(chosen).intersection(related)
    while new:
        new = {
            other
            for name in new
            for other in tied[name] - found
            if int(related[other]["size"]) <= _LARGEST_COMPANION and not _UNUSUAL_ON_SERVERS.search(other)
        }
        found = found | new
    return found.difference(chosen)
