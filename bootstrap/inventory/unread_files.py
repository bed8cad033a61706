"""Warns of files in group_vars and host_vars that Ansible never reads."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from bootstrap.errors import name_hosts
from bootstrap.inventory.files import Files
from bootstrap.inventory.findings import Findings

_LOOKALIKE_FOLDER = re.compile(r"(?i)(group|host)s?[-_ .]?vars?")
_NOT_VARIABLES = re.compile(r"(?i)\..*|.*~|readme.*|.*\.md")


def report_unread(
    folder: Path, groups: Collection[str], hosts: Collection[str], files: Files, warnings: Findings
) -> None:
    for entry in sorted(folder.iterdir()):
        if (named := _LOOKALIKE_FOLDER.fullmatch(entry.name)) and entry.is_dir():
            owner = named[1].lower()
            if entry.name == f"{owner}_vars":
                _report_folder(entry, owner, groups if owner == "group" else hosts, files, warnings)
            else:
                warnings.add(f"The folder {entry.name} is never read.", f"Rename it to {owner}_vars.")


def _report_folder(
    folder: Path, owner: str, names: Collection[str], files: Files, warnings: Findings
) -> None:
    folder = folder.absolute()
    nameless, wrong_ending = [], []
    for entry in _entries(folder):
        shown = f"{folder.name}/{entry.name}"
        name = entry.name if entry.name in names else entry.stem
        if name not in names:
            nameless.append(shown)
            continue
        read = [Path(file) for file in files.find_vars_files(str(folder), name)]
        if entry.is_dir():
            unread = (file for file in _files_under(entry) if file not in read)
            wrong_ending += [str(file.relative_to(folder.parent)) for file in unread]
        elif not read or entry.suffix not in (".yml", ".yaml", ".json"):
            wrong_ending += [] if entry in read else [shown]
        elif entry not in read:
            winner = read[0].relative_to(folder.parent).parts[:2]
            warnings.add(
                f"{shown} is never read, since {'/'.join(winner)} is read in its place.", "Merge them."
            )
    if nameless:
        warnings.add(
            f"These are never read, since no {owner} has such a name: {name_hosts(nameless, 20)}.",
            f"A file's name is the {owner}'s exact inventory name, letter case included, and then .yml.",
        )
    if wrong_ending:
        warnings.add(
            f"These are never read, because of how their names end: {name_hosts(wrong_ending, 20)}.",
            "A file's name must end in .yml, .yaml or .json, and a folder's name must have no extension.",
        )


def _entries(folder: Path) -> list[Path]:
    return [entry for entry in sorted(folder.iterdir()) if not _NOT_VARIABLES.fullmatch(entry.name)]


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        yield from _files_under(entry) if entry.is_dir() else [entry]
