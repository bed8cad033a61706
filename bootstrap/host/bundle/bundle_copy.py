"""A control plane's copy of the offline bundle. Each file in the copy is named after its SHA-256."""

from __future__ import annotations

import base64
import hashlib
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from .. import files
from ..shell import HostError
from . import bundle_service


def folder() -> Path:
    return bundle_service.FOLDER / "blobs"


def make_folders(*paths: Path) -> None:
    for path in paths:
        path.mkdir(exist_ok=True)
        path.chmod(0o755)  # The service runs as the user nobody.


def _sha256(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            total.update(chunk)
    return total.hexdigest()


def lacking(digests: Sequence[str]) -> list[str]:
    """Returns the digests whose content is missing from the copy, or damaged."""
    return [
        each for each in digests if not ((folder() / each).is_file() and _sha256(folder() / each) == each)
    ]


def free_bytes() -> int:
    return shutil.disk_usage(files.nearest_existing(folder())).free


def receive(pieces: Sequence[tuple[str, int, str, bool]]) -> None:
    """Stores pieces of files. Each piece is a file's digest, an offset, base64 data, and whether the file ends there.

    A file gets its name only when it is complete and its digest matches.
    """
    make_folders(bundle_service.FOLDER, folder())
    for digest, offset, data, is_last in pieces:
        draft = folder() / f"{digest}.partial"
        with draft.open("ab" if offset else "wb") as file:
            file.write(base64.b64decode(data))
        if is_last:
            if _sha256(draft) != digest:
                draft.unlink()
                raise HostError(f"The file with the SHA-256 {digest} arrived damaged. Run this again.")
            draft.chmod(0o644)
            draft.replace(folder() / digest)


def keep_only(digests: Collection[str]) -> None:
    kept = set(digests)
    for path in folder().glob("*"):
        if path.name not in kept:
            path.unlink()


def flush() -> None:
    """Writes the received files to disk, so that a power cut cannot leave a receipt for a copy with gaps."""
    for path in folder().glob("*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
