"""Replaces the host's apt sources with those of the offline bundle, and puts the host's own sources back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypedDict

from .. import files
from . import apt_indexes, apt_sources

# apt ignores a file whose name ends with .disabled.
_DISABLED = ".offline-bundle.disabled"
_SOURCES = "sources.list.d/offline-bundle.sources"
_OPTIONS = "apt.conf.d/90bootstrap-offline-bundle"
_OPTIONS_TEXT = """\
// Managed by bootstrap.
// The bundle's indexes are signed, but soon pass their Valid-Until date. Nobody can replay an old index, because the
// bundle service checks each file against a digest that came over SSH.
Acquire::Check-Valid-Until "false";
// The bundle has each index whole and under its usual name, and has no translations.
Acquire::By-Hash "no";
Acquire::PDiffs "false";
Acquire::Languages "none";
Acquire::http::Proxy::127.0.0.1 "DIRECT";
// The bundle has the newest version of each package, including updates that Ubuntu gives only to some hosts at first.
APT::Get::Always-Include-Phased-Updates "true";
"""


class Archive(TypedDict):
    """One of the distribution's own apt repositories."""

    # The repository's folder in the bundle.
    path: str
    suites: list[str]
    components: list[str]
    # The distribution's keyring, which every host has.
    keyring: str


def render(base_url: str, archives: Sequence[Archive]) -> str:
    return "\n".join(
        f"Types: deb\nURIs: {base_url}/{archive['path']}\nSuites: {' '.join(archive['suites'])}\n"
        f"Components: {' '.join(archive['components'])}\nSigned-By: {archive['keyring']}\nTargets: Packages\n"
        for archive in archives
    )


def _disabled_files(root: Path) -> list[Path]:
    return [*root.glob(f"sources.list{_DISABLED}"), *root.glob(f"sources.list.d/*{_DISABLED}")]


def _enable(disabled: Path) -> None:
    """Gives a disabled file its name back, unless someone has since written a new file with that name."""
    original = disabled.with_name(disabled.name[: -len(_DISABLED)])
    if not original.exists():
        disabled.rename(original)


def switch_on(
    base_url: str, archives: Sequence[Archive], kept: Collection[str], root: Path = apt_sources.APT
) -> list[Path]:
    """Disables each source file that `kept` does not name, and adds the bundle's. Returns the files to watch.

    A source that the host cannot reach would make every `apt-get update` fail.
    """
    for disabled in _disabled_files(root):
        if disabled.name[: -len(_DISABLED)] in kept:
            _enable(disabled)
    files.write(root / _OPTIONS, _OPTIONS_TEXT, 0o644)
    for file in {entry.file for entry in apt_sources.entries(root)} - {root / _SOURCES}:
        if file.match("bootstrap-*.sources"):
            # The role that added this source adds it again, with the bundle's URL.
            if base_url not in files.read(file):
                file.unlink()
        elif file.name not in kept:
            file.replace(file.with_name(file.name + _DISABLED))
    files.write(root / _SOURCES, "# Managed by bootstrap.\n" + render(base_url, archives), 0o644)
    _forget_last_update(root)
    return [root / _SOURCES, root / _OPTIONS]


def switch_off(base_url: str, root: Path = apt_sources.APT) -> None:
    for file in root.glob("sources.list.d/bootstrap-*.sources"):
        if base_url in files.read(file):
            file.unlink()
    for path in (_SOURCES, _OPTIONS):
        (root / path).unlink(missing_ok=True)
    for disabled in _disabled_files(root):
        _enable(disabled)
    _forget_last_update(root)


def _forget_last_update(root: Path) -> None:
    """Makes the next install refresh apt's indexes, however recently that was done."""
    if root == apt_sources.APT:
        apt_indexes.LAST_UPDATE.unlink(missing_ok=True)
