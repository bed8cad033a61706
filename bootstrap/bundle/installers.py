"""Copies the hosts' installer images into the bundle, and finds out which system each image installs."""

import shutil
from pathlib import Path

from bootstrap.bundle.gathering import Gathering
from bootstrap.errors import Problem, Refused
from bootstrap.host.download import without_login
from bootstrap.model import Inventory
from bootstrap.offline.inventory_needs import installer_of
from bootstrap.offline.plan.systems import System
from bootstrap.offline.stored_bundle import sha256_of
from bootstrap.os_install.installer.medium import recognise
from bootstrap.os_install.media import iso
from bootstrap.os_install.media.image_store import require_checksum
from bootstrap.waits import waiting


def _copy_local(gathering: Gathering, source: Path, path: str, sha256: str) -> None:
    if not source.is_file():
        raise Refused(Problem(f"{source} is no file that can be read.", "Correct reimage_image."))
    with gathering.draft.temporary_folder() as folder:
        shutil.copyfile(source, folder / "image")
        require_checksum(str(source), sha256_of(folder / "image"), sha256)
        gathering.draft.add(path, folder / "image")


def include(gathering: Gathering, inventory: Inventory) -> None:
    """Even --list fetches the images, because only an image's content tells which OS it installs."""
    draft = gathering.draft
    for path in sorted(set(filter(None, map(installer_of, inventory.hosts.values())))):
        source, sha256 = gathering.upstream(path), Path(path).stem
        gathering.note("installer", without_login(source))
        if source.lower().startswith(("http://", "https://")):
            with waiting(f"the download of {without_login(source)}"):
                gathering.fetch(path, sha256)
        elif not draft.has(path, sha256):
            _copy_local(gathering, inventory.folder / Path(source).expanduser(), path, sha256)
        if path not in draft.manifest["installers"]:
            if not shutil.which("xorriso"):
                raise Refused(Problem("Reading reimage_image needs xorriso on this machine.", "Install it."))
            try:
                with draft.temporary_folder() as scratch:
                    medium = recognise(*iso.contents(draft.locate(path), scratch))
            except ValueError as error:
                step = "Set it to an Ubuntu live server or Debian netinst ISO."
                raise Refused(Problem(f"reimage_image {error}.", step)) from None
            draft.manifest["installers"][path] = str(System(medium.os, medium.os_version, medium.arch))
