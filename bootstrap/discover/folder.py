"""The files that `discover` keeps in its output folder.

A file is replaced in one step, or only appended to, so a killed run leaves no file half written. Ansible ignores files
that start with a dot or end in .txt, so the whole folder can be used as an inventory.
"""

import contextlib
import fcntl
import itertools
import json
import os
import stat
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from bootstrap.bmc_address import BmcAddress
from bootstrap.bmc_hardware import Server
from bootstrap.discover.plan.known import Reading
from bootstrap.discover.plan.logins import CERTIFICATES_FILE, Visit
from bootstrap.errors import Problem, Refused

RECORD_FILE = ".discovered.json"
_FORMAT = 1


def _replace(path: Path, content: bytes, mode: int = 0o644) -> None:
    path = path.resolve()
    draft = path.with_name(f".{path.name}.draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        if path.exists():
            os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.inventory = path / "inventory.ini"
        self._vault_folder = path / "group_vars/all"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the folder, and keeps other runs out of it. A new folder that stays empty is removed again."""
        is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise Refused(
                Problem(f"Cannot use {self.path}: {error.strerror}.", "Name another directory.")
            ) from None
        try:
            if not os.access(self.path, os.W_OK):
                raise Refused(Problem(f"{self.path} is not writable.", "Name another directory."))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                is_new = False
                raise Refused(
                    Problem(f"Another discover is writing to {self.path}.", "Wait for it.")
                ) from None
            yield
        finally:
            if is_new and not any(self.path.iterdir()):
                self.path.rmdir()
            os.close(descriptor)

    def check_room_for_vault(self) -> None:
        for file in self.path.glob("group_vars/all*"):
            if file.stem == "all" and file.is_file():
                found = (
                    f"Passwords go in the folder {self._vault_folder}, and Ansible would then ignore {file}."
                )
                raise Refused(Problem(found, "Move that file into the folder."))

    def check_inventory_is_plain(self) -> None:
        if self.inventory.is_file() and b"$ANSIBLE_VAULT" in self.inventory.read_bytes()[:20]:
            found = f"{self.inventory} is encrypted, so hosts cannot be added to it."
            raise Refused(Problem(found, "Decrypt it for this run."))

    def readings(self) -> list[Reading]:
        path = self.path / RECORD_FILE
        if not path.exists():
            return []
        try:
            record = json.loads(path.read_bytes())
            if record["format"] > _FORMAT:
                raise Refused(Problem(f"A newer bootstrap wrote {path}.", "Use that version."))
            readings: list[Reading] = record["servers"]
            for reading in readings:
                BmcAddress.parse(reading["bmc_address"])
                if (
                    reading.keys() < Reading.__required_keys__
                    or reading["server"].keys() < Server.__required_keys__
                ):
                    raise ValueError
        except (ValueError, TypeError, KeyError, AttributeError):
            step = "Restore it, or delete it. Without it, servers that you took out of the inventory are added again."
            raise Refused(Problem(f"{path} is damaged.", step)) from None
        return readings

    def save_readings(self, readings: list[Reading]) -> None:
        # One line for each server keeps a diff of the file readable.
        servers = ",\n".join(map(json.dumps, readings))
        _replace(self.path / RECORD_FILE, f'{{"format": {_FORMAT}, "servers": [\n{servers}\n]}}\n'.encode())

    def add_vault_file(self, encrypted: bytes) -> None:
        self._vault_folder.mkdir(parents=True, exist_ok=True)
        paths = (self._vault_folder / f"bmc_passwords_{number}.yml" for number in itertools.count(1))
        _replace(next(path for path in paths if not path.exists()), encrypted, 0o600)

    def add_to_inventory(self, text: str) -> None:
        # The file is read again here, since the person may have saved an edit while the BMCs were being asked.
        current = self.inventory.read_bytes() if self.inventory.exists() else b""
        if b"\r\n" in current:
            text = text.replace("\n", "\r\n")
        _replace(self.inventory, current + text.encode())


class Certificates:
    """The certificate that each BMC showed when it first got a password. Like known_hosts, it has one BMC a line."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / CERTIFICATES_FILE
        self._writing = threading.Lock()
        text = self._path.read_text(errors="replace") if self._path.exists() else ""
        self._line_break = "\n" if text and not text.endswith("\n") else ""
        self._recorded: Mapping[str, str] = {
            place: words[2]
            for words in map(str.split, text.splitlines())
            if len(words) == 3
            for place in words[:2]
        }

    @staticmethod
    def _places(visit: Visit) -> tuple[str, str]:
        return str(visit.bmc).partition("://")[2], visit.endpoint

    def recorded(self, visit: Visit) -> str:
        return next(filter(None, map(self._recorded.get, self._places(visit))), "")

    def record(self, visit: Visit, certificate: str) -> None:
        if certificate != self._recorded.get(self._places(visit)[0]):
            with self._writing, self._path.open("a") as file:
                file.write(self._line_break + " ".join([*self._places(visit), certificate]) + "\n")
                self._line_break = ""
