"""What the steps of `bootstrap bundle` share: the draft, the upstream URLs, downloads, and the list of items."""

import os
import ssl
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import quote
from urllib.request import getproxies

import requests

from bootstrap.bundle.draft import Draft
from bootstrap.errors import Failed, Problem
from bootstrap.host.download import without_login
from bootstrap.host.shell import last_lines
from bootstrap.offline.stored_bundle import sha256_of
from bootstrap.waits import waiting

T = TypeVar("T")
Kind = Literal["package", "file", "chart", "image", "installer", "wheel"]
_ATTEMPTS = 4
_DOWNLOADS_AT_ONCE = 6
_LARGEST = 16 << 30
_PROGRAM_SECONDS = 4 * 3600


class NotFound(Failed):
    """The server or registry says that it does not have the thing."""


class ProgramFailed(Failed):
    def __init__(self, what: str, output: str) -> None:
        super().__init__(Problem(f"Cannot {what}:{last_lines(output, 5)}"))
        self.output = output


def run_program(what: str, argv: Sequence[str | Path], environment: Mapping[str, str] = {}) -> bytes:
    """Runs a program on this machine, and returns its output. `what` completes "Cannot ..." in the error."""
    try:
        with waiting(f"{Path(argv[0]).name} to {what}"):
            done = subprocess.run(
                list(map(str, argv)),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={**os.environ, "LC_ALL": "C.UTF-8", **environment},
                timeout=_PROGRAM_SECONDS,
                check=False,
            )
    except subprocess.TimeoutExpired:
        raise ProgramFailed(what, f"{argv[0]} did not finish within {_PROGRAM_SECONDS} s") from None
    if done.returncode:
        raise ProgramFailed(what, (done.stdout[-4000:] + done.stderr).decode(errors="replace"))
    return done.stdout


def in_parallel(work: Callable[[T], object], items: Iterable[T]) -> None:
    pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
    try:
        list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def proxies() -> dict[str, str]:
    """Returns this machine's proxy variables. The inventory's proxy settings are for the hosts, and do not apply."""
    return {f"{scheme}_proxy": value for scheme, value in getproxies().items()}


def _download_once(url: str, destination: Path) -> None:
    # Like apt, trust the system's CAs. And ask for the bytes as they are stored, since their digest is checked.
    trusted = os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile or True
    headers = {"Accept-Encoding": "identity"}
    with requests.get(url, stream=True, timeout=60, headers=headers, verify=trusted) as response:
        # Some object stores answer 403 for a file that does not exist.
        if response.status_code in (403, 404, 410):
            raise NotFound(f"Cannot fetch {without_login(url)}: HTTP {response.status_code}.")
        response.raise_for_status()
        with destination.open("wb") as file:
            for chunk in response.iter_content(1 << 20):
                file.write(chunk)
                if file.tell() > _LARGEST:
                    raise Failed(f"{without_login(url)} is larger than {_LARGEST >> 30} GiB.")


def download(url: str, destination: Path) -> None:
    """Downloads the URL. Retries after a network error, HTTP 429 or HTTP 5xx."""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            _download_once(url, destination)
            return
        except requests.RequestException as error:
            status = error.response.status_code if error.response is not None else 0
            if attempt == _ATTEMPTS or (0 < status < 500 and status != 429):
                reason = f"HTTP {status}" if status else str(error).replace(url, without_login(url))
                raise Failed(Problem(f"Cannot fetch {without_login(url)}: {reason}.")) from None
            time.sleep(attempt)


class Gathering:
    def __init__(self, draft: Draft, upstreams: Mapping[str, str], private: Path, only_lists: bool) -> None:
        self.draft = draft
        # A temporary folder outside the bundle, which only this user can read.
        self.private = private
        # With --list, only the indexes, charts and programs that the list depends on are downloaded.
        self.only_lists = only_lists
        self._upstreams = upstreams
        # Maps each kind to the URLs or names of the things of that kind that the inventory needs.
        self.items: dict[Kind, set[str]] = {}
        self.warnings: list[str] = []

    def note(self, kind: Kind, name: str) -> None:
        self.items.setdefault(kind, set()).add(name)

    def knows_upstream(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{folder}/") for folder in self._upstreams)

    def upstream(self, path: str) -> str:
        """Returns the URL, with any login, that a path in the bundle is a copy of."""
        for folder, url in self._upstreams.items():
            if f"{path}/".startswith(f"{folder}/"):
                return url + quote(path.removeprefix(folder), safe="/:+~")
        raise Failed(
            f"A repository names the file {path}, which is outside every repository of the inventory."
        )

    def fetch(self, path: str, sha256: str = "", url: str = "") -> None:
        """Downloads a file into the bundle, unless the bundle has it. An empty `sha256` accepts any content."""
        if self.draft.has(path, sha256):
            return
        url = url or self.upstream(path)
        with self.draft.temporary_folder() as folder:
            download(url, folder / "download")
            if sha256 and (found := sha256_of(folder / "download")) != sha256:
                step = "Run this again. If that does not help, check the mirror and the checksum in the inventory."
                raise Failed(Problem(f"{without_login(url)} has the SHA-256 {found}, not {sha256}.", step))
            self.draft.add(path, folder / "download")

    def include(self, kind: Kind, path: str, sha256: str = "") -> None:
        """Lists the file, and downloads it unless this run only lists."""
        self.note(kind, without_login(self.upstream(path)))
        if not self.only_lists:
            self.fetch(path, sha256)
