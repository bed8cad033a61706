"""Folders for a run's keys and sockets. The next run deletes those that a killed one left."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

# A run holds a lock on this file for as long as it lives.
_LOCK = ".in-use"


def state_folder() -> Path:
    """Where this machine keeps what outlives a run."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "bootstrap")


def installer_folders() -> tuple[Path, str]:
    """Where installer images are kept, and how the names of the private folders there start."""
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bootstrap/installers"
    ), "private-"


def sweep(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        # It may be in use, another user's, or gone since it was listed.
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.geteuid() and not folder.is_symlink():
                with (folder / _LOCK).open() as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)


@contextlib.contextmanager
def private_folder(parent: Path, prefix: str, ignore_cleanup_errors: bool = False) -> Iterator[Path]:
    sweep(parent, prefix)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    # The file gets its name once it is locked, so that no sweep takes a new folder for a dead run's.
    with (folder / "unlocked").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "unlocked").rename(folder / _LOCK)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=ignore_cleanup_errors)
