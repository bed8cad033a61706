"""Puts this bootstrap and the exact versions of its dependencies into the bundle, as wheels."""

import base64
import hashlib
import io
import os
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from bootstrap.bundle.gathering import Gathering, run_program
from bootstrap.content_paths import PACKAGE, PLAYBOOKS, ROLES

_NAME = "bootstrap"
_WHEEL = "Wheel-Version: 1.0\nGenerator: bootstrap\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def installed_dependencies() -> list[str]:
    """Returns NAME==VERSION for each installed package that bootstrap needs, directly or not."""
    seen, todo = set(), [(_NAME, "")]
    while todo:
        name, extra = todo.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        for needed in map(Requirement, metadata.requires(name) or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                todo += [(canonicalize_name(needed.name), each) for each in ("", *needed.extras)]
    return sorted({f"{name}=={metadata.version(name)}" for name, _ in seen if name != _NAME})


def _tree(folder: Path, prefix: str) -> dict[str, bytes]:
    found = {}
    # The roles reach the host code through a symbolic link, which a wheel cannot hold.
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (Path(parent, name) for name in names):
            found[f"{prefix}/{path.relative_to(folder)}"] = path.read_bytes()
    return found


def own_wheel() -> tuple[str, bytes]:
    """Packs the running bootstrap as a wheel, and returns its file name and content.

    The wheel is not downloaded, because a package index may have another version, or another project of this name.
    """
    installed = metadata.distribution(_NAME)
    stem = f"{_NAME}-{installed.version}"
    members = (
        _tree(PACKAGE, _NAME)
        | _tree(ROLES, f"{_NAME}/content/roles")
        | _tree(PLAYBOOKS, f"{_NAME}/content/playbooks")
    )
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            members[f"{stem}.dist-info/{name}"] = text.encode()
    members[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = [
        f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for name, data in sorted(members.items())
    ]
    members[f"{stem}.dist-info/RECORD"] = "".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for name, data in sorted(members.items()):
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", archive.getvalue()


def include(gathering: Gathering) -> None:
    draft, dependencies = gathering.draft, installed_dependencies()
    pins = [f"{_NAME}=={metadata.version(_NAME)}", *dependencies]
    for pin in pins:
        gathering.note("wheel", pin)
    if gathering.only_lists:
        return
    names = [Path(path).name for path in draft.manifest["files"] if Path(path).match("wheels/*.whl")]
    present = {f"{name}=={version}" for name, version, *_ in map(parse_wheel_filename, names)}
    if missing := [pin for pin in dependencies if pin not in present]:
        with draft.temporary_folder() as folder:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
            run_program("download the wheels (--no-wheels skips them)", [*pip, f"--dest={folder}", *missing])
            for wheel in sorted(folder.glob("*.whl")):
                draft.add(f"wheels/{wheel.name}", wheel)
    name, content = own_wheel()
    draft.add_bytes(f"wheels/{name}", content)
    draft.add_bytes("wheels/requirements.txt", "".join(f"{pin}\n" for pin in pins).encode())
