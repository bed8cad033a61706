"""Installer images on this machine: verified downloads, and private folders for what is built from them."""

import contextlib
import hashlib
import os
from pathlib import Path

import requests

from bootstrap.adapters import private_folders
from bootstrap.errors import Failed, Problem
from bootstrap.host.deadline import within
from bootstrap.host.download import without_login
from bootstrap.offline.stored_bundle import sha256_of
from bootstrap.waits import waiting

_DOWNLOAD_SECONDS = 4 * 3600
_LARGEST = 16 << 30


class ImageStore:
    def __init__(self) -> None:
        self.folder, self._prefix = private_folders.installer_folders()

    def private_folder(self) -> contextlib.AbstractContextManager[Path]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return private_folders.private_folder(self.folder, self._prefix)

    def verified(self, source: str, sha256: str, base: Path) -> Path:
        """Returns the image as a local file whose checksum matches. Raises `Failed` otherwise.

        `source` is a URL, which is downloaded once and cached, or a path. A relative path starts at `base`.
        """
        sha256 = sha256.lower()
        if not source.lower().startswith(("http://", "https://")):
            path = base / Path(source).expanduser()
            if not path.is_file() or not os.access(path, os.R_OK):
                raise Failed(Problem(f"{path} is no file that can be read.", "Correct reimage_image."))
            require_checksum(str(path), sha256_of(path), sha256)
            return path.resolve()
        cached = self.folder / f"{sha256}.iso"
        if not cached.is_file() or sha256_of(cached) != sha256:
            with self.private_folder() as folder:
                require_checksum(without_login(source), _download(source, folder / "download"), sha256)
                (folder / "download").replace(cached)
        return cached


def require_checksum(source: str, found: str, wanted: str) -> None:
    if found != wanted:
        step = "Check reimage_image and reimage_image_sha256 against the distribution's SHA256SUMS."
        raise Failed(Problem(f"{source} has the SHA-256 {found}, not {wanted}.", step))


def _download(url: str, path: Path) -> str:
    digest = hashlib.sha256()

    def fetch() -> None:
        with requests.get(url, stream=True, timeout=30) as response, path.open("wb") as file:
            response.raise_for_status()
            for chunk in response.iter_content(1 << 20):
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > _LARGEST:
                    raise OSError(f"it is larger than {_LARGEST >> 30} GiB")

    try:
        with waiting(f"the download of {without_login(url)}"):
            within(_DOWNLOAD_SECONDS, fetch)
    except OSError as error:
        reason = str(error).replace(url, without_login(url))
        step = "Check reimage_image, or download it yourself and give its path."
        raise Failed(Problem(f"Cannot fetch {without_login(url)}: {reason}.", step)) from None
    return digest.hexdigest()
