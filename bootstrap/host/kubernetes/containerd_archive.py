"""containerd from upstream's release archive."""

from __future__ import annotations

import hashlib
import io
import tarfile
from pathlib import Path

from .. import download, files
from ..shell import HostError
from . import containerd

BINARIES = Path("/usr/local/bin")


def installed_version() -> str:
    is_whole = (BINARIES / "containerd-shim-runc-v2").exists()
    return containerd.version_of(str(BINARIES / "containerd")) if is_whole else ""


def install(url: str, sha256: str, proxy: download.Proxy) -> None:
    archive = download.fetch(url, proxy)
    expected = sha256.lower() or download.fetch(f"{url}.sha256sum", proxy).decode(errors="replace")[:64]
    found = hashlib.sha256(archive).hexdigest()
    if found != expected:
        raise HostError(
            f"{download.without_login(url)} has the checksum {found}, not {expected}. "
            "Check the mirror. For an archive of your own making, set containerd_archive_sha256."
        )
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        programs = {Path(entry.name).name: entry for entry in tar if entry.isfile()}
        # The daemon goes last, since its version is how a later run knows that all arrived.
        for name in sorted(programs, key=lambda name: name == "containerd"):
            content = tar.extractfile(programs[name])
            assert content
            files.write(BINARIES / name, content.read(), 0o755)
