"""Helm from upstream's release archive, apart from any that the site has."""

from __future__ import annotations

import hashlib
import io
import re
import tarfile
from pathlib import Path

from .. import download, files
from ..shell import HostError, attempt

PROGRAM = Path("/usr/local/lib/bootstrap/helm")
LINK = Path("/usr/local/bin/helm")


def installed_version() -> str:
    if not PROGRAM.is_file() or not PROGRAM.stat().st_mode & 0o100:
        return ""
    found = re.match(r"v(\d+\.\d+\.\d+)", attempt([str(PROGRAM), "version", "--short"]).out)
    return found[1] if found else ""


def install(url: str, sha256: str, proxy: download.Proxy) -> None:
    archive = download.fetch(url, proxy)
    if (found := hashlib.sha256(archive).hexdigest()) != sha256.lower():
        raise HostError(
            f"{download.without_login(url)} has the checksum {found}, not {sha256}. "
            "Check the mirror, and helm_sha256."
        )
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        content = next((tar.extractfile(entry) for entry in tar if Path(entry.name).name == "helm"), None)
        if not content:
            raise HostError(f"{download.without_login(url)} holds no program named helm.")
        files.write(PROGRAM, content.read(), 0o755)
    if not LINK.exists() and not LINK.is_symlink():
        LINK.symlink_to(PROGRAM)
