"""Reads the roles to learn what each one depends on, so that no list of inputs can go stale."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from bootstrap.content_paths import PACKAGE, ROLES
from bootstrap.observation import RoleCatalog, RoleSource

# These steer one run, and leave no trace on the host.
_TRANSIENT = {
    "bootstrap_credentials",
    "bootstrap_drained",
    "bootstrap_init",
    "bootstrap_receipts",
    "dpkg_lock_timeout",
    "reboot_timeout",
}
_SHARED_ROLES = ("common", "nvidia_common")
_WORD = re.compile(r"(?<![\w./-])\w+")
_COMMENT = re.compile(r"^\s*#.*|^\s*- name: [^{\n]*$", re.MULTILINE)


def _load(path: Path) -> dict[str, Any]:
    return (yaml.load(path.read_bytes(), Loader=yaml.CSafeLoader) if path.exists() else None) or {}


def _digest(paths: Iterable[Path], seed: str = "") -> str:
    digest = hashlib.sha256(seed.encode())
    for path in sorted(paths):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def _files(role: Path, *folders: str) -> list[Path]:
    return [path for folder in folders for path in role.glob(f"{folder}/*") if path.is_file()]


@cache
def catalog() -> RoleCatalog:
    options = {
        name: option
        for spec in ROLES.glob("*/meta/argument_specs.yml")
        for name, option in _load(spec)["argument_specs"]["main"]["options"].items()
    }
    shared_vars = {k: v for name in _SHARED_ROLES for k, v in _load(ROLES / name / "vars/main.yml").items()}
    shared_files = [path for name in _SHARED_ROLES for path in _files(ROLES / name, "library", "vars")]
    shared_code = _digest([*PACKAGE.glob("host/**/*.py"), *shared_files])
    roles = {}
    for role in (spec.parents[1] for spec in ROLES.glob("*/tasks/main.yml")):
        text = "\n".join(path.read_text() for path in _files(role, "tasks", "templates", "vars"))
        words = set(_WORD.findall(_COMMENT.sub("", text)))
        while (
            more := {w for name in words & set(shared_vars) for w in _WORD.findall(str(shared_vars[name]))}
            - words
        ):
            words |= more
        roles[role.name] = RoleSource(
            digest=_digest(_files(role, "tasks", "templates", "vars", "files", "library"), shared_code),
            inputs=frozenset((words & set(options)) - _TRANSIENT),
            data=shared_vars | _load(role / "vars/main.yml"),
        )
    return roles
