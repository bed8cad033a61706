"""Refreshes apt's indexes from a temporary copy of the sources, so that a bad new source never reaches /etc."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import download, files
from ..shell import HostError, attempt, last_lines
from . import apt_keys, apt_sources, dpkg
from .apt_sources import Source

_FULL_DISK = "No space left on device"
# The texts by which an error shows a full disk. apt prints the second if it lacks the room to begin a download.
FULL_DISK_SIGNS = (_FULL_DISK, "You don't have enough free space in")
LAST_UPDATE = Path("/run/bootstrap/apt-update.json")
_RECENT_SECONDS = 600
_LISTS = "/var/lib/apt/lists"
_ROOM_FOR_LISTS_MIB = 100
_SIGNATURE_FAILURE = re.compile(r"signature|NO_PUBKEY|not signed|EXPKEYSIG|Missing key", re.IGNORECASE)


class SourcesCopy:
    """A copy of the host's apt sources in the folder `root`, with the new `sources` and their keyrings added."""

    def __init__(
        self, root: Path, sources: Sequence[Source], keyrings: dict[str, bytes], proxy: download.Proxy
    ) -> None:
        self.root, self.keyrings = root, keyrings
        self._sources, self._proxy = sources, proxy
        self._listed = {download.without_login(entry.release_url) for entry in apt_sources.entries(root)}
        self._listed |= {f"{name}:{hash(tuple(keyring))}" for name, keyring in keyrings.items()}

    def was_refreshed_recently(self) -> bool:
        last = files.load_record(LAST_UPDATE)
        return bool(
            last and self._listed <= set(last["sources"]) and 0 <= time.time() - last["at"] < _RECENT_SECONDS
        )

    def refresh(self, options: Sequence[str], environment: dict[str, str], lock_timeout: int) -> None:
        """Runs `apt-get update`, up to three times. `options` must point apt at this copy."""
        command = ["apt-get", "update", "--error-on=any", "-o", "APT::Get::List-Cleanup=0", *options]
        for pause in (2, 5, None):
            dpkg.wait_for_locks(lock_timeout)
            code, _, err = attempt(command, 900, environment)
            if not code:
                files.save_record(LAST_UPDATE, {"sources": sorted(self._listed), "at": time.time()})
                return
            # After a failed write, apt tries another compression and reports only that file's 404.
            # So a full disk has to be detected here.
            if (free := shutil.disk_usage(_LISTS).free >> 20) < _ROOM_FOR_LISTS_MIB:
                raise HostError(
                    f"apt cannot refresh its indexes. {_FULL_DISK}: {_LISTS} has {free} MiB free."
                )
            if pause is None or (_SIGNATURE_FAILURE.search(err) and not self._fix_keys()):
                break
            time.sleep(pause)
        if expiry := apt_keys.explain_expiry(err, self.root):
            raise HostError(f"apt cannot refresh its indexes. {expiry}{last_lines(err, 4)}")
        raise HostError(
            f"apt cannot refresh its indexes.{_files_named_in(err)} Fix that source, and run this again."
            + last_lines(err, 4)
        )

    def _fix_keys(self) -> bool:
        """Refetches the keys of bootstrap's apt sources. Returns whether a retry of `apt-get update` may succeed.

        A source of bootstrap's whose key is still expired is dropped from this copy, unless this install needs it.
        """
        renewed = apt_keys.refresh(self._proxy)
        return apt_keys.leave_out_expired(self._sources, self.root) or renewed


@contextlib.contextmanager
def trial_copy(sources: Sequence[Source], proxy: download.Proxy) -> Iterator[SourcesCopy]:
    keyrings = {
        source["name"]: apt_keys.fetch(source, proxy)
        for source in sources
        if not apt_sources.site_entry(source)
    }
    with tempfile.TemporaryDirectory(prefix="bootstrap-apt-") as scratch:
        root = Path(scratch)
        root.chmod(0o755)  # apt checks signatures as an unprivileged user
        (root / "sources.list.d").mkdir()
        for file in apt_sources.APT.glob("sources.list*/*"):
            if file.is_file():
                shutil.copy2(file, root / "sources.list.d")
        files.write(root / "sources.list", files.read(apt_sources.APT / "sources.list"))
        apt_sources.place(sources, keyrings, root)
        # Backdate the copies, because apt spends seconds on rebuilding its cache if a source file is newer.
        for path in root.glob("sources.list.d/*"):
            os.utime(path, (0, 0))
        yield SourcesCopy(root, sources, keyrings, proxy)


def _files_named_in(complaint: str) -> str:
    named = {str(entry.file) for entry in apt_sources.entries() if entry.uri.rstrip("/") in complaint}
    return f" The source is in {', '.join(sorted(named))}." if named else ""
