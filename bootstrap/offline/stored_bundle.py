"""Reads a bundle's folder on this machine, and checks its files against its manifest."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from pathlib import Path

from bootstrap.errors import Problem, Refused
from bootstrap.offline.plan import manifest
from bootstrap.offline.plan.manifest import File

MANIFEST = "manifest.json"
# A file that replaces another waits in this folder, named after its digest, until the new manifest has been written.
INCOMING = ".incoming"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _sha256_while_unchanged(path: Path, version: tuple[int, ...]) -> str:
    """Caches the digest for one version of the file, since a run may check the bundle once for each node."""
    return sha256_of(path)


class StoredBundle:
    def __init__(self, folder: Path) -> None:
        """Raises `Refused` if the folder has no usable manifest."""
        self.folder = folder
        try:
            self.manifest = manifest.parse((folder / MANIFEST).read_bytes())
        except OSError as error:
            step = "Correct offline_bundle, or make the bundle with `bootstrap bundle`."
            raise Refused(Problem(f"Cannot read {folder / MANIFEST}: {error.strerror}.", step)) from None
        except ValueError as error:
            step = (
                "Copy the bundle again, or make a new one in an empty folder with this version of bootstrap."
            )
            raise Refused(Problem(f"{folder / MANIFEST} {error}.", step)) from None

    def locate(self, path: str) -> Path:
        """Returns the file that has the content of `path`. A killed `bootstrap bundle` may have left it in INCOMING."""
        waiting = self.folder / INCOMING / self.manifest["files"][path]["sha256"]
        return waiting if waiting.is_file() else self.folder / path

    @cached_property
    def _paths_by_digest(self) -> dict[str, str]:
        return {file["sha256"]: path for path, file in self.manifest["files"].items()}

    def locate_digest(self, sha256: str) -> Path:
        return self.locate(self._paths_by_digest[sha256])

    @cached_property
    def os_archives(self) -> dict[str, Path]:
        """Maps the path of each file in the distributions' own apt repositories to the local file."""
        return {path: self.locate(path) for path in self.manifest["files"] if path.startswith("os/")}

    def _fault(self, path: str, expected: File) -> str:
        file = self.locate(path)
        try:
            status = file.stat()
            version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
            is_whole = (
                status.st_size == expected["size"]
                and _sha256_while_unchanged(file, version) == expected["sha256"]
            )
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        return "" if is_whole else "has other content than the manifest says"

    def faults(self) -> dict[str, str]:
        """Reads every file. Maps the path of each missing or damaged file to what is wrong with it."""
        files = self.manifest["files"]
        with ThreadPoolExecutor(4) as pool:
            return {
                path: fault
                for path, fault in zip(files, pool.map(self._fault, files, files.values()), strict=True)
                if fault
            }
