"""Copies the signed indexes and the keys of apt repositories into the bundle, byte for byte."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bootstrap.bundle.gathering import Gathering, NotFound, proxies
from bootstrap.bundle.plan import apt_choices
from bootstrap.errors import Failed, Problem
from bootstrap.host.download import without_login
from bootstrap.host.packages import apt_keys
from bootstrap.host.packages.manager import Source
from bootstrap.host.shell import HostError
from bootstrap.inventory import offline_settings

_RELEASE_FILES = ("InRelease", "Release", "Release.gpg")
_FLAT_INDEX = re.compile(r"(In)?Release(\.gpg)?|Packages(\.\w+)?")


class Suite(NamedTuple):
    """One line of a sources.list, for a repository in the bundle."""

    path: str
    name: str
    # Empty for a flat repository.
    components: tuple[str, ...]
    keyring: Path

    @property
    def folder(self) -> str:
        """The folder of the Release file."""
        return posixpath.normpath(
            f"{self.path}/{self.name}" if not self.components else f"{self.path}/dists/{self.name}"
        )


class Indexes:
    """Fetches each index once in a run. `root` has links to the fetched files, laid out as in the bundle, for apt."""

    def __init__(self, gathering: Gathering) -> None:
        self._gathering, self._draft = gathering, gathering.draft
        self.root = gathering.private / "indexes"
        self._releases: dict[str, tuple[dict[str, str], bool]] = {}
        self._keys: set[str] = set()

    def suite_of(self, source: Source) -> Suite:
        """Returns the suite of a source that a role adds, once its key is in the bundle."""
        key_path = offline_settings.path_of(source["key_url"])
        if key_path not in self._keys:
            url = self._gathering.upstream(key_path)
            try:
                self._draft.add_bytes(key_path, apt_keys.fetch({**source, "key_url": url}, proxies()))
            except HostError as error:
                raise Failed(str(error)) from None
            self._gathering.note("file", without_login(url))
            self._keys.add(key_path)
        # apt takes a keyring's format from the end of its name, and finds no keyring whose path has a colon.
        keyring = self._link(key_path, f"keys/{self._draft.manifest['files'][key_path]['sha256']}.gpg")
        path = offline_settings.path_of(source["uri"]).rstrip("/")
        return Suite(path, source["suite"], tuple(source["components"].split()), keyring)

    def _link(self, path: str, name: str = "") -> Path:
        link = self.root / (name or path)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(self._draft.locate(path))
        return link

    def _release(self, suite: Suite) -> tuple[dict[str, str], bool]:
        if suite.folder not in self._releases:
            # The earlier indexes do not match the new Release file. Those that are unchanged are adopted again below.
            for path in list(self._draft.manifest["files"]):
                name = path.removeprefix(f"{suite.folder}/")
                if name != path and (suite.components or _FLAT_INDEX.fullmatch(name)):
                    self._draft.forget(path)
            found = []
            for path in (f"{suite.folder}/{name}" for name in _RELEASE_FILES):
                with contextlib.suppress(NotFound):
                    self._gathering.fetch(path)
                    found.append(self._link(path))
            if not found:
                url = without_login(self._gathering.upstream(suite.folder))
                raise NotFound(
                    Problem(f"{url} has no Release file.", "Check the version and the repository's URL.")
                )
            self._releases[suite.folder] = apt_choices.index_digests(found[0].read_text(errors="replace"))
        return self._releases[suite.folder]

    def fetch(self, suite: Suite, indexes: Sequence[str]) -> list[Path]:
        """Fetches those of the indexes that the repository has, and returns them. apt checks their signature later."""
        digests, has_hashes = self._release(suite)
        fetched = []
        for index in indexes:
            for name in apt_choices.variants(index, digests):
                path = f"{suite.folder}/{name}"
                if self._fetch_index(path, digests[name], has_hashes):
                    fetched.append(self._link(path))
                    break
        return fetched

    def _fetch_index(self, path: str, sha256: str, has_hashes: bool) -> bool:
        # The name by hash still gives the right index if the repository has been updated since its Release was read.
        by_hash = [f"{posixpath.dirname(path)}/by-hash/SHA256/{sha256}"] if has_hashes else []
        for name in (*by_hash, path):
            with contextlib.suppress(NotFound):
                self._gathering.fetch(path, sha256, self._gathering.upstream(name))
                return True
        return False
