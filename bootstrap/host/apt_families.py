"""Packages that change as a set: those of one driver version, and the package that pins them."""

from __future__ import annotations

import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict

from . import dpkg
from .shell import HostError, run

_PREFERENCES = Path("/etc/apt/preferences.d")


class Pin(TypedDict):
    # It brings apt preferences, so it is installed first, by itself. Empty to have none.
    package: str
    # A pattern for the packages that it replaces.
    rivals: str


class Family(TypedDict):
    """The only packages that an install may remove."""

    names: list[str]
    spared: list[str]
    # Members whose version has this form belong to one release, which `version` names.
    version_form: str
    version: str


def is_member(name: str, families: Sequence[Family]) -> bool:
    return any(
        any(fnmatchcase(name, pattern) for pattern in family["names"])
        and not any(fnmatchcase(name, pattern) for pattern in family["spared"])
        for family in families
    )


def leftovers(present: Mapping[str, dpkg.Package], families: Sequence[Family]) -> dict[str, str]:
    """The members of another release, each with the version that it should have."""
    return {
        name: family["version"]
        for name, package in present.items()
        for family in families
        if is_member(name, [family])
        and re.fullmatch(family["version_form"], version := dpkg.upstream(package.version))
        and version != family["version"]
    }


def trial_preferences(scratch: Path, archives: Sequence[str], rivals: Sequence[str]) -> Path:
    """A copy of apt's preferences as they will be once these pinning packages have replaced their rivals."""
    folder = scratch / _PREFERENCES.relative_to("/")
    folder.mkdir(parents=True)
    going = run(["dpkg", "--listfiles", *rivals]).splitlines() if rivals else []
    for file in _PREFERENCES.glob("*"):
        if file.is_file() and str(file) not in going:
            shutil.copy(file, folder)
    for archive in archives:
        run(["dpkg-deb", "--extract", archive, str(scratch)])
    return folder


def check_simulation(
    simulation: str, present: Mapping[str, dpkg.Package], families: Sequence[Family], named: Collection[str]
) -> None:
    """Refuses a transaction that would remove a stranger, or move one that is held."""
    harmed = [
        name
        for verb, name in re.findall(r"^(Inst|Remv|Purg) ([^\s:]+)", simulation, re.MULTILINE)
        if name not in named
        and not is_member(name, families)
        and (verb != "Inst" or (name in present and present[name].held))
    ]
    if harmed:
        raise HostError(
            f"apt would have to remove or change {', '.join(dict.fromkeys(harmed))}, which bootstrap leaves alone. "
            "Remove or upgrade that yourself, and run this again."
        )
