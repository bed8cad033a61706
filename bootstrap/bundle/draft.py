"""A bundle that is being written. The bundle that was in the folder stays valid until the new manifest replaces it."""

import contextlib
import copy
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bootstrap.errors import Failed, Problem, Refused
from bootstrap.host import files
from bootstrap.offline.plan import manifest
from bootstrap.offline.plan.manifest import File
from bootstrap.offline.stored_bundle import INCOMING, MANIFEST, StoredBundle, sha256_of

_LOCK = ".lock"
_SCRATCH = ".scratch"


class Draft:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / _SCRATCH
        self.manifest = manifest.empty()
        # The paths of the earlier bundle's files that were missing or damaged.
        self.damaged: list[str] = []
        if (folder / MANIFEST).exists():
            earlier = StoredBundle(folder)
            self.manifest = earlier.manifest
            self._move_into_place()
            self.damaged = list(earlier.faults())
        self._earlier_files = copy.copy(self.manifest["files"])
        for path in self.damaged:
            del self.manifest["files"][path]
            (folder / path).unlink(missing_ok=True)

    @property
    def new_bytes(self) -> int:
        """The size of the files that this run has added or replaced."""
        now = self.manifest["files"]
        return sum(now[p]["size"] for p in now if now[p] != self._earlier_files.get(p) or p in self.damaged)

    def _place_for(self, path: str, sha256: str) -> Path:
        """Returns where the content stays until the commit. A file of the earlier bundle is not overwritten yet."""
        if not manifest.is_plain_path(path):
            raise Failed(Problem(f"A repository names the file {path}, which is outside the bundle."))
        earlier = self._earlier_files.get(path)
        return (
            self.folder / INCOMING / sha256 if earlier and earlier["sha256"] != sha256 else self.folder / path
        )

    def locate(self, path: str) -> Path:
        return self._place_for(path, self.manifest["files"][path]["sha256"])

    def has(self, path: str, sha256: str = "") -> bool:
        """Whether the bundle has the file. If `sha256` is given, a file that a killed run left is adopted too."""
        if (listed := self.manifest["files"].get(path)) and sha256 in ("", listed["sha256"]):
            return True
        if not (sha256 and (place := self._place_for(path, sha256)).is_file() and sha256_of(place) == sha256):
            return False
        self.manifest["files"][path] = File(sha256=sha256, size=place.stat().st_size)
        return True

    def add(self, path: str, source: Path) -> None:
        """Moves `source`, which must be in `scratch`, into the bundle."""
        file = File(sha256=sha256_of(source), size=source.stat().st_size)
        place = self._place_for(path, file["sha256"])
        place.parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb") as content:
            os.fsync(content.fileno())
        source.replace(place)
        self.manifest["files"][path] = file

    def add_bytes(self, path: str, content: bytes) -> None:
        with self.temporary_folder() as folder:
            (folder / "content").write_bytes(content)
            self.add(path, folder / "content")

    def forget(self, path: str) -> None:
        self.manifest["files"].pop(path, None)

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        """Yields a folder on the bundle's file system. Never put a secret there: a killed run would leave it behind."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield Path(folder)

    def commit(self) -> None:
        files.write(self.folder / MANIFEST, manifest.dump(self.manifest), 0o644)
        self._move_into_place()
        files.remove_tree(self.folder / INCOMING)
        for path in self._earlier_files.keys() - self.manifest["files"].keys():
            (self.folder / path).unlink(missing_ok=True)

    def _move_into_place(self) -> None:
        moved = set()
        for path, file in self.manifest["files"].items():
            if (waiting := self.folder / INCOMING / file["sha256"]).is_file():
                # The file is copied, since several paths may have this content. Readers use INCOMING meanwhile.
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(waiting, self.folder / path)
                with (self.folder / path).open("rb") as content:
                    os.fsync(content.fileno())
                moved.add(waiting)
        for waiting in moved:
            waiting.unlink()


@contextlib.contextmanager
def open_draft(folder: Path) -> Iterator[Draft]:
    """Locks the folder and yields its draft. Refuses a folder that holds anything but a bundle."""
    if folder.exists() and not folder.is_dir():
        raise Refused(Problem(f"{folder} is not a folder.", "Choose another --output."))
    names = {path.name for path in folder.glob("*")} - {"lost+found"}
    if names and names.isdisjoint([MANIFEST, _LOCK]):
        raise Refused(Problem(f"{folder} is not empty, and holds no bundle.", "Choose another --output."))
    if MANIFEST in names:
        StoredBundle(folder)  # Refuses another program's manifest.json before anything is written here.
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(
                Problem(f"Another run is writing to {folder}.", "Wait until it has ended.")
            ) from None
        files.remove_tree(folder / _SCRATCH)
        (folder / _SCRATCH).mkdir()
        try:
            yield Draft(folder)
        finally:
            shutil.rmtree(folder / _SCRATCH)
